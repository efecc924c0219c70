"""Probed accuracy."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Metric, TestedModel

_PASSES, _ITERATIONS = 3, 200


class ProbedAccuracy(Metric):
    """The test accuracy of a linear classifier that is fitted on the network's frozen features, with all the data.

    It shows what the features hold, whatever the head has forgotten (Soutif-Cormerais et al., ICCV workshops 2023).
    The features of three augmented passes over the stream are standardised, and a logistic regression is fitted.
    """

    name = "probe_acc"

    def measure(self, model: TestedModel) -> float:
        def augmented(images: Tensor) -> Tensor:
            return model.network.features(model.augment(images))

        features, labels = _joined(augmented, (batch for _ in range(_PASSES) for batch in model.train_batches()))
        test_features, test_labels = _joined(model.network.features, model.test_batches())
        deviation, mean = torch.std_mean(features, dim=0, correction=0)
        deviation = deviation.where(deviation > 0, 1)
        classes, targets = labels.unique(return_inverse=True)
        weight, bias = logistic_regression((features - mean) / deviation, targets)
        predicted = classes[F.linear((test_features - mean) / deviation, weight, bias).argmax(1)]
        return 100 * int((predicted == test_labels).sum()) / len(test_labels)


def _joined(features_of: Callable[[Tensor], Tensor], batches: Iterable[Batch]) -> tuple[Tensor, Tensor]:
    features, labels = zip(*((features_of(batch.images), batch.labels) for batch in batches), strict=True)
    return torch.cat(features), torch.cat(labels)


def logistic_regression(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The weight and bias that minimise the summed cross-entropy plus ½‖weight‖², as scikit-learn's do by default."""
    weight = features.new_zeros(int(labels.max()) + 1, features.shape[1], requires_grad=True)
    bias = features.new_zeros(len(weight), requires_grad=True)
    solver = torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        solver.zero_grad()
        loss = F.cross_entropy(F.linear(features, weight, bias), labels) + weight.square().sum() / (2 * len(labels))
        loss.backward()
        return loss

    solver.step(objective)
    return weight.detach(), bias.detach()
