"""MVP."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench import Batch, Network, Predictor, option
from oclbench_methods.dualprompt import DualPromptOptions, Experts
from oclbench_methods.parts.prompts import Prompting, Prompts, cosine_distances


class MVPOptions(DualPromptOptions):
    """MVP's options."""

    margin: float = option(0.5, "m: features are divided by m plus their cosine distance from their class", gt=0)
    focal_weight: float = option(0.5, "α, the share of the cross-entropy that the focal weight scales", ge=0, le=1)
    focal_power: float = option(2.0, "γ, the power in the focal weight", gt=0)


class _MaskedExperts(Experts):
    def __init__(self, width: int, classes: int, options: MVPOptions) -> None:
        super().__init__(*(torch.randn(*shape, width) for shape in [(options.experts,), *options.shapes()]))
        self.masks = nn.Parameter(torch.full((options.experts, classes), -1.0))
        # One more than each expert's training images. As a parameter, it follows into a teacher with the keys.
        self.counts = nn.Parameter(torch.ones(options.experts), requires_grad=False)

    def query(self, tokens: Tensor) -> Tensor:
        queries: Tensor = self.blocks[:-1](tokens)[:, 0]
        return queries

    def choose(self, distances: Tensor) -> Tensor:
        return super().choose(distances * self.counts)

    def class_masks(self) -> Tensor:
        """For each image of the latest pass, its expert's factor on each logit."""
        return 2 * self.masks[self.chosen[:, 0]].sigmoid()

    def key_loss(self) -> Tensor:
        """Draws the chosen keys to their queries, and away from the other keys; the more so, the less they are used."""
        counts = self.counts[self.chosen]
        to_queries = self.distances().gather(1, self.chosen)
        to_keys = cosine_distances(self.keys[self.chosen[:, 0]], self.keys)
        # As in the authors' code, each distance is divided by every image's count in turn.
        near, apart = ((each.flatten() / counts).exp().mean() for each in (to_queries, to_keys))
        return -(apart / (near + apart) + 1e-6).log()

    def count(self, chosen: Tensor) -> None:
        self.counts.add_((chosen == torch.arange(len(self.counts), device=chosen.device)).sum(0))


class MVP(Prompting):
    """Mask and visual prompt tuning (Moon et al., ICCV 2023).

    It has DualPrompt's layout, favours the experts that are seldom chosen, and scales the logits by each expert's
    learnt class mask. The loss is a focal cross-entropy on rescaled features, plus a contrastive loss on the keys.
    """

    name = "mvp"
    title = "MVP"
    paper = "Moon et al., ICCV 2023"
    options: MVPOptions
    prompts: _MaskedExperts

    def new_prompts(self, vit: Any) -> Prompts:
        return _MaskedExperts(vit.embed_dim, self.classes, self.options)

    def loss(self, batch: Batch) -> Tensor:
        network, options = self.network, self.options
        features = network.features(self.augment(batch.images))
        with torch.no_grad():
            scales = 1 + options.margin - F.cosine_similarity(network.head.weight[batch.labels], features)
            focus = self._ignored(features, batch.labels).pow(options.focal_power).mean()
        plain = F.cross_entropy(self.read_out(network, features / scales[:, None]), batch.labels)
        key_loss = self.prompts.key_loss()
        self.prompts.count(self.prompts.chosen)
        return (1 + options.focal_weight * (focus - 1)) * plain + options.key_weight * key_loss

    def _ignored(self, features: Tensor, labels: Tensor) -> Tensor:
        """The cosine distance of each sample's gradient from the batch's, on its own class's row of the head."""
        is_own = labels[:, None] == torch.arange(self.classes, device=self.device)
        errors = (self.read_out(self.network, features).softmax(1) - is_own.to(features)) * self.prompts.class_masks()
        own = errors.gather(1, labels[:, None]) * features
        together = (errors.T @ features / len(labels))[labels]
        return (1 - F.cosine_similarity(own, together)).clamp(min=0)  # rounding below 0 has no fractional power

    def read_out(self, network: Network, features: Tensor) -> Tensor:
        """The logits of the features from the network's latest pass."""
        return network.masked(network.head(features) * Prompts.of(network).class_masks())

    def predictor(self) -> Predictor:
        return lambda images: self.read_out(self.network, self.network.features(images))
