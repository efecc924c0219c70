"""Running class means and their shared covariance, for the controls that take no gradient step."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from oclbench import Method


class OnFixedFeatures(Method):
    """Base class of a method that takes no gradient step. Its `features(images)` are the frozen network's."""

    replays: ClassVar[bool] = False

    @classmethod
    def defaults_for(cls, protocol: str, dataset: str, buffer: int) -> dict[str, Any]:
        return {"frozen": True, "augmentation": "none"}

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        with self.network.evaluating():
            return self.network.features(images)


class ClassMeans:
    """The running mean of each class's features, with `add`, `means` and `among_seen`."""

    def __init__(self, classes: int, width: int, device: torch.device) -> None:
        self.sums = torch.zeros(classes, width, dtype=torch.float64, device=device)
        self.counts = torch.zeros(classes, dtype=torch.float64, device=device)

    @property
    def means(self) -> Tensor:
        return self.sums / self.counts.clamp(min=1)[:, None]

    def add(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Adds samples in turn. Returns each one minus its class's mean so far, and the count behind that mean."""
        features = features.double()
        earlier = (labels[:, None] == labels).tril(-1).double()
        counts = self.counts[labels] + earlier.sum(1)
        deviations = features - (self.sums[labels] + earlier @ features) / counts.clamp(min=1)[:, None]
        members = (labels == torch.arange(len(self.counts), device=labels.device)[:, None]).double()
        self.sums.addmm_(members, features)
        self.counts += members.sum(1)
        return deviations, counts

    def among_seen(self, scores: Tensor) -> Tensor:
        """The scores, with −∞ for each class that has not come."""
        return scores.masked_fill(self.counts == 0, -torch.inf)


class Discriminant(ClassMeans):
    """`ClassMeans` and one shared covariance, for LDA with equal priors, with `add_scatter` and `solved`."""

    def __init__(self, classes: int, width: int, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(classes, width, device)
        self.scatter = torch.zeros(width, width, dtype=dtype, device=device)

    def add_scatter(self, deviations: Tensor, counts: Tensor) -> None:
        """Updates the covariance from what `add` returned. This is Welford's update, and exact."""
        weighted = (deviations * (counts / (counts + 1)).sqrt()[:, None]).to(self.scatter.dtype)
        self.scatter.addmm_(weighted.T, weighted)

    def solved(self, shrinkage: float | Tensor, target: float | Tensor) -> tuple[Tensor, Tensor]:
        """The weights Λμ and biases −½μᵀΛμ, where Λ is the inverse of (1 − shrinkage)·Σ + shrinkage·target·I."""
        shrunk = self.scatter * ((1 - shrinkage) / self.counts.sum())
        shrunk.diagonal().add_(shrinkage * target)
        means = self.means.to(shrunk.dtype)
        weights = torch.linalg.solve_ex(shrunk, means.T).result  # a singular Σ shows as a diverged run
        return weights, -(means * weights.T).sum(1) / 2
