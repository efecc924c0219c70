"""RanDumb."""

import math
from typing import Any

import torch
from torch import Tensor

from oclbench import Batch, Options, Predictor, option
from oclbench_methods.parts.class_statistics import Discriminant, OnFixedFeatures

_ON_DIGITS = {"dimension": 300, "mirror": False}  # mirrored digits are not digits
_TINY = 1e-12


class RanDumbOptions(Options):
    """RanDumb's options."""

    dimension: int = option(25_000, "D, the random features; their covariance takes 4·D² bytes", ge=2, le=100_000)
    mirror: bool = option(True, "also learn from each image's mirror image")


class RanDumb(OnFixedFeatures):
    """Streaming LDA on random Fourier features of the pixels (Prabhu et al., NeurIPS 2024).

    It has no loss to descend. The covariance of its 25,000 features takes 2.5 GB; `dimension` lowers that.
    """

    name = "randumb"
    title = "RanDumb"
    paper = "Prabhu et al., NeurIPS 2024"
    cheaper = {"dimension": 2000}
    options: RanDumbOptions

    @classmethod
    def defaults_for(cls, protocol: str, dataset: str, buffer: int) -> dict[str, Any]:
        small = _ON_DIGITS if dataset in ("digits", "micro") else {}
        return super().defaults_for(protocol, dataset, buffer) | {"network": "pixels"} | small

    def setup(self) -> None:
        width, dimension = self.network.head.in_features, self.options.dimension
        self.frequencies = torch.randn(width, dimension).mul_(math.sqrt(2 / width)).to(self.device)
        self.phases = (2 * math.pi * torch.rand(dimension)).to(self.device)
        self.spread = torch.zeros((), device=self.device)
        self.statistics = Discriminant(self.classes, dimension, self.device, self.frequencies.dtype)

    def step(self, batch: Batch) -> Tensor:
        images = self.augment(batch.images)
        views = [images, images.flip(3)] if self.options.mirror else [images]
        features = torch.cat([self.features(view) for view in views])
        # The kernel's width, γ = 1/(d·Var x), must not move, so the first batch fixes it.
        self.spread.copy_(torch.where(self.spread > 0, self.spread, features.std(correction=0)))
        deviations, counts = self.statistics.add(self._embedded(features), batch.labels.repeat(len(views)))
        self.statistics.add_scatter(deviations, counts)
        return deviations.square().sum(1).mean().float()

    def _embedded(self, features: Tensor) -> Tensor:
        scaled = (features / self.spread.clamp(min=_TINY)).to(self.frequencies.dtype)
        return math.sqrt(2 / self.options.dimension) * torch.addmm(self.phases, scaled, self.frequencies).cos()

    def predictor(self) -> Predictor:
        weights, biases = self.statistics.solved(*self._oracle_shrinkage())
        return lambda images: self.statistics.among_seen(self._embedded(self.features(images)) @ weights + biases)

    def _oracle_shrinkage(self) -> tuple[Tensor, Tensor]:
        """OAS (Chen et al., 2010), towards the mean variance. Its n is a class's, as in the authors' code."""
        scatter, counts, width = self.statistics.scatter, self.statistics.counts, self.options.dimension
        total = counts.sum()
        variance = (scatter.diagonal().mean() / total).clamp(min=_TINY)
        mean_square = (scatter.norm(dim=1).norm() / (width * total)).square()
        excess = (total / (counts > 0).sum() + 1) * (mean_square - variance**2 / width)
        return ((mean_square + variance**2) / excess.clamp(min=_TINY**3)).clamp(max=1), variance
