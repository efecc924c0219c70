"""OCM's contrastive loss, which OnPro takes over: each rotated version of a class is a class of its own."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench import Method, Need, option
from oclbench_methods.parts.contrastive import ContrastiveOptions, mean_among
from oclbench_methods.parts.views import rotated, views_of

_EPSILON = 1e-8  # part of the loss: at a low temperature, a row's largest term can push all others below it


class RotationOptions(ContrastiveOptions):
    """The options of a `RotationContrast`."""

    versions: int = option(16, "rotated versions of each image; 4 are whole turns alone, and 1 is none", ge=1, le=16)
    views: Literal["light", "protocol"] = option("light", "the authors' crop, flip and grey, or `augmentation`")
    replay_per_class: int = option(7, "the most that is replayed for each class seen; 0 for no such limit", ge=0)
    feature_slice: bool = option(True, "also compare each projection with a random slice of the others' features")
    similarity_scale: float = option(1.0, "multiplies the similarities after the first task", gt=0, tune=(0.25, 2))
    class_weight: float = option(2.0, "the weight of a stream image's classmates, beside its other view", ge=0)
    adam_beta2: float = option(0.99, "the decay of Adam's second moment, where the optimiser is Adam", ge=0, lt=1)


class Versions(NamedTuple):
    """A batch's rotated versions. The unrotated one comes first."""

    images: Tensor
    labels: Tensor


class RotationContrast(Method):
    """Base class of OCM and OnPro: adds `projection`, `view`, `versions(images, labels)` and the loss `contrast`."""

    needs = frozenset({Need.TASKS})
    options: RotationOptions

    def setup(self) -> None:
        features = self.network.head.in_features
        self.projection = self.trained(nn.Linear(features, min(features, self.options.projection_size)))
        self.view = views_of(self, self.options.views)
        self.offsets = self.new_draws("offsets")
        if "betas" in self.optimiser.defaults:
            for group in (self.optimiser.defaults, *self.optimiser.param_groups):
                group["betas"] = group["betas"][0], self.options.adam_beta2

    def versions(self, images: Tensor, labels: Tensor) -> Versions:
        shifts = self.classes * torch.arange(self.options.versions, device=self.device)
        return Versions(rotated(images, self.options.versions), (shifts[:, None] + labels).flatten())

    def contrast(self, stream: Versions, replay: Versions | None = None) -> tuple[Tensor, list[Tensor]]:
        """The loss, from one pass. Also each set's unit projections: of its images, and then of their views."""
        pairs = [torch.cat([each.images, self.view(each.images)]) for each in (stream, replay) if each]
        features = self.network.features(torch.cat(pairs)).split([len(pair) for pair in pairs])
        units = [F.normalize(self.projection(each)) for each in features]
        losses = self.pair_losses(self._similarities(units[0], features[0]), with_self=False)
        twins = torch.cat([losses.diagonal(len(stream.labels)), losses.diagonal(-len(stream.labels))])
        loss = twins.mean() + self.options.class_weight * among_classmates(losses, stream.labels.repeat(2))
        if replay:
            losses = self.pair_losses(self._similarities(units[1], features[1]))
            loss = loss + among_classmates(losses, replay.labels.repeat(2))
        return loss, units

    def pair_losses(self, similarities: Tensor, *, with_self: bool = True) -> Tensor:
        """−log of each row's softmax. A row's similarity with itself counts in its maximum even if it is left out."""
        terms = ((similarities - similarities.detach().amax(1, keepdim=True)) / self.options.contrast_temperature).exp()
        if not with_self:
            terms = terms.masked_fill(torch.eye(len(terms), dtype=torch.bool, device=self.device), 0)
        return -(terms / (terms.sum(1, keepdim=True) + _EPSILON) + _EPSILON).log()

    def _similarities(self, units: Tensor, features: Tensor) -> Tensor:
        keys, size = units, units.shape[1]
        if self.options.feature_slice:
            offsets = max(1, features.shape[1] - size)
            columns = self.offsets(lambda random: random.integers(offsets, size=1))
            keys = keys + F.normalize(features).index_select(1, columns + torch.arange(size, device=self.device))
        return units @ (self.options.similarity_scale * keys if self.task else keys).T


def among_classmates(losses: Tensor, labels: Tensor) -> Tensor:
    return mean_among(losses, labels[:, None] == labels)
