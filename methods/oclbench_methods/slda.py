"""SLDA.

On the frozen ResNet-18's features for CIFAR-10, scikit-learn's LDA scores 85.35, which is 0.01 points from ours.
"""

from typing import Literal

import torch
from torch import Tensor

from oclbench import Batch, Options, Predictor, option
from oclbench_methods.parts.class_statistics import Discriminant, OnFixedFeatures


class SLDAOptions(Options):
    """SLDA's options."""

    shrinkage: float = option(1e-4, "ε, in (1 − ε)·Σ + ε·I", gt=0, le=1, tune=(1e-6, 0.1))
    covariance: Literal["exact", "paper"] = option(
        "exact", "the pooled covariance within classes, or the paper's estimate, which depends on the order"
    )


class SLDA(OnFixedFeatures):
    """Streaming linear discriminant analysis (LDA), on fixed features (Hayes and Kanan, CVPR workshops 2020).

    It has no loss to descend. Sample by sample, it updates each class's mean and one covariance that all share.
    """

    name = "slda"
    title = "SLDA"
    paper = "Hayes and Kanan, CVPR workshops 2020"
    options: SLDAOptions

    def setup(self) -> None:
        self.statistics = Discriminant(self.classes, self.network.head.in_features, self.device, torch.float64)

    def step(self, batch: Batch) -> Tensor:
        overall = self.statistics.counts.sum() + torch.arange(len(batch), device=self.device)
        deviations, in_class = self.statistics.add(self.features(self.augment(batch.images)), batch.labels)
        self.statistics.add_scatter(deviations, in_class if self.options.covariance == "exact" else overall)
        return deviations.square().mean().float()

    def predictor(self) -> Predictor:
        weights, biases = self.statistics.solved(self.options.shrinkage, 1.0)
        return lambda images: self.statistics.among_seen(self.features(images).double() @ weights + biases)
