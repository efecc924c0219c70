"""DVC."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench import Batch, Method, Network, option
from oclbench_methods.parts.losses import TwoMeansOptions, batch_weights


class DVCOptions(TwoMeansOptions):
    """DVC's options."""

    consistency_weight: float = option(
        2.0, "λ, the weight of the views' distance from their joint prediction", ge=0, tune=(0.4, 10)
    )
    candidates: int = option(50, "samples drawn from the buffer, of which a replay batch is chosen", ge=1)
    scoring_statistics: bool = option(
        False, "let the pass that scores the candidates move BatchNorm's running statistics", neutral=True
    )


class DVC(Method):
    """Dual view consistency (Gu et al., CVPR 2022), in the form that mkd_ocl has.

    For the stream batch and for a replay batch, the loss is cross-entropy on the unit-length logits of the raw and
    the augmented view, minus the entropy of the mean predictions, plus λ times the views' L1 distance from a combined
    prediction. It replays the candidates whose gradient on the head a step on the stream batch would enlarge most.
    """

    name = "dvc"
    title = "DVC"
    paper = "Gu et al., CVPR 2022, as in mkd_ocl"
    options: DVCOptions

    def setup(self) -> None:
        layers = nn.Linear(2 * self.classes, 128), nn.ReLU(), nn.Linear(128, self.classes)
        self.combiner = self.trained(nn.Sequential(*layers))

    def step(self, batch: Batch) -> Tensor:
        self.optimiser.zero_grad()
        loss = self._loss(self._both_views(batch), batch.labels)
        loss.backward()
        if candidates := self.buffer.draw(self.options.candidates):
            views, labels = self._both_views(candidates), candidates.labels
            takes_all = len(candidates) <= self.settings.replay_batch
            if not takes_all:
                chosen = self._disturbance(views, labels).topk(self.settings.replay_batch).indices
                views, labels = views[:, chosen], labels[chosen]
            stream_weight, replay_weight = batch_weights(self.options, len(batch), len(labels))
            for group in self.optimiser.param_groups:
                torch._foreach_mul_([each.grad for each in group["params"] if each.grad is not None], stream_weight)
            # Scoring is then skipped. Its pass would have seen this very batch, at these very weights.
            with _counted_twice(self.network) if takes_all and self.options.scoring_statistics else nullcontext():
                replay_loss = replay_weight * self._loss(views, labels)
            replay_loss.backward()
            loss = stream_weight * loss + replay_loss
        self.optimiser.step()
        self.buffer.add(batch)
        return loss

    def _both_views(self, batch: Batch) -> Tensor:
        return torch.stack([batch.images, self.augment(batch.images)])

    def _loss(self, views: Tensor, labels: Tensor) -> Tensor:
        logits = F.normalize(self.network(views.flatten(0, 1)), dim=1)
        raw, augmented = logits.chunk(2)
        combined = self.combiner(torch.cat([raw, augmented], dim=1))
        predictions = torch.stack([raw, augmented, combined]).softmax(2)
        marginals = predictions.mean(1).clamp_min(2.2e-16)
        negative_entropy = (marginals * marginals.log()).sum(1).mean()
        distance = (predictions[:2] - predictions[2]).abs().mean()
        return F.cross_entropy(logits, labels.repeat(2)) + negative_entropy + self.options.consistency_weight * distance

    @torch.no_grad()
    def _disturbance(self, views: Tensor, labels: Tensor) -> Tensor:
        """How much a step on the stream batch alone would enlarge each sample's gradient at the head."""
        one_hot = labels[:, None] == torch.arange(self.classes, device=self.device)

        def gradient_size(network: Network) -> Tensor:
            features = network.features(views.flatten(0, 1))[: len(labels)]
            errors = F.normalize(network.head(features), dim=1).softmax(1) - one_hot.to(features.dtype)
            return errors.abs().sum(1) * F.normalize(features, dim=1).abs().sum(1)

        stepped = deepcopy(self.network)
        gradients = {name: each.grad for name, each in self.network.named_parameters() if each.grad is not None}
        torch._foreach_add_([*map(stepped.get_parameter, gradients)], [*gradients.values()], alpha=-self.settings.lr)
        with nullcontext() if self.options.scoring_statistics else self.network.frozen_statistics():
            return gradient_size(stepped) - gradient_size(self.network)


@contextmanager
def _counted_twice(network: Network) -> Iterator[None]:
    """Inside, one pass moves BatchNorm's exponential averages as far as two passes of the same batch would."""
    layers = (layer for layer in network.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d))
    momenta = {layer: layer.momentum for layer in layers if layer.momentum is not None}
    for layer, momentum in momenta.items():
        layer.momentum = 1 - (1 - momentum) ** 2
    try:
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
