"""Streaming NCM."""

from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Options, Predictor, option
from oclbench_methods.parts.class_statistics import ClassMeans, OnFixedFeatures


class NCMOptions(Options):
    """Streaming NCM's options."""

    distance: Literal["euclidean", "cosine"] = option("euclidean", "what the nearest mean is nearest by")


class NCM(OnFixedFeatures):
    """The nearest class mean classifier, on fixed features (Mensink et al., TPAMI 2013).

    It has no loss to descend. It keeps each class's mean feature over the whole stream, and predicts the nearest.
    """

    name = "ncm"
    title = "NCM"
    paper = "Mensink et al., TPAMI 2013"
    options: NCMOptions

    def setup(self) -> None:
        self.statistics = ClassMeans(self.classes, self.network.head.in_features, self.device)

    def step(self, batch: Batch) -> Tensor:
        deviations, _ = self.statistics.add(self.features(self.augment(batch.images)), batch.labels)
        return deviations.square().mean().float()

    def predictor(self) -> Predictor:
        means = self.statistics.means

        def predict(images: Tensor) -> Tensor:
            features = self.features(images).double()
            if self.options.distance == "cosine":
                return self.statistics.among_seen(F.normalize(features) @ F.normalize(means).T)
            return self.statistics.among_seen(features @ means.T - means.square().sum(1) / 2)

        return predict
