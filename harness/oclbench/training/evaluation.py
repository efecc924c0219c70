"""Evaluation on the tasks seen so far. Predictions range over all classes, unless `mask_unseen` is set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from oclbench.networks.network import evaluating
from oclbench.training.feed import Feed
from oclbench.training.interface.method import Method, Predictor
from oclbench.training.interface.metric import Metric, TestedModel
from oclbench.training.learner import Learner
from oclbench.training.randomness import generator, seeded
from oclbench.training.state.walk import held, settle
from oclbench.training.stream import Rows

_PIXELS_PER_BATCH = 256 * 32 * 32
_HUGE_WEIGHT = 1e4
MAIN, WITHIN_TASK = "", " within task"  # beside the names of a method's other predictors

Answers = dict[str, list[int]]  # for each way to predict, the class given to each image


class DivergedError(Exception):
    """Training produced a value that is not finite."""


@dataclass(frozen=True)
class Evaluation:
    """The scores of one evaluation on the tasks seen so far."""

    accuracy: list[float]  # percent, for each task seen
    task_confusion: list[list[int]]  # true task (those seen) × predicted task (all)
    class_correct: list[int]
    other_accuracy: dict[str, list[float]] = field(default_factory=dict)


def mixed(rows: Rows) -> Rows:
    """The rows in one fixed shuffle. Test images are stored by class, so neighbours would give their task away."""
    return generator(0, "evaluation").permutation(rows)


def batch_size_for(image_size: int) -> int:
    return max(32, _PIXELS_PER_BATCH // image_size**2)


def classify(
    method: Method, test: Feed, rows: Rows, size: int, task_of_class: Rows, seen: int, must_pause: Callable[[], bool]
) -> Answers:
    """Each predictor's classes for `rows`, or for their first batches if it must pause."""
    with predicting(method) as predict:
        predictors = {MAIN: predict} | method.other_predictors()
        batches: dict[str, list[torch.Tensor]] = {name: [] for name in predictors}
        for batch in test.batches(rows, size):
            for name, each in predictors.items():
                batches[name].append(each(batch.images))
            if must_pause():
                break
    allowed = task_of_class < seen if method.settings.mask_unseen else np.ones(len(task_of_class), bool)
    scores = {name: torch.cat(each).cpu().double().numpy() for name, each in batches.items()}
    if not all(np.isfinite(each.max(1)).all() for each in scores.values()):
        raise DivergedError(_why_not_finite(method, seen))
    own_task = task_of_class == task_of_class[test.labels[rows[: len(scores[MAIN])]]][:, None]
    return {name: _best(each, allowed) for name, each in scores.items()} | {WITHIN_TASK: _best(scores[MAIN], own_task)}


def _best(scores: NDArray[Any], allowed: NDArray[np.bool_]) -> list[int]:
    """The best allowed class for each image, even if the predictor scores only the first classes, or gives -inf."""
    full = np.full((len(scores), allowed.shape[-1]), -np.inf)
    full[:, : scores.shape[1]] = scores[:, : full.shape[1]]
    best: list[int] = np.where(allowed, np.nan_to_num(full), -np.inf).argmax(1).tolist()
    return best


def _why_not_finite(method: Method, seen: int) -> str:
    cause = f"the predictions after task {seen} are not finite"
    if not all((weights.abs() < _HUGE_WEIGHT).all() for weights in method.network.parameters()):
        return f"{cause}. Try a lower lr"
    advice = "A predictor should score a class without samples as -inf, not 0/0"
    return f"{cause}, though the network's weights are. {advice}"


def tally(labels: Rows, predicted: Rows, task_of_class: Rows, tasks_seen: int) -> Evaluation:
    confusion = np.zeros((tasks_seen, task_of_class.max() + 1), np.int64)
    np.add.at(confusion, (task_of_class[labels], task_of_class[predicted]), 1)
    hits = labels[labels == predicted]
    accuracy = 100 * np.bincount(task_of_class[hits], minlength=tasks_seen) / confusion.sum(axis=1)
    return Evaluation(accuracy.tolist(), confusion.tolist(), np.bincount(hits, minlength=len(task_of_class)).tolist())


def class_confusion(labels: Rows, predicted: Rows, classes: int) -> list[list[int]]:
    counts: list[list[int]] = (
        np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, -1).tolist()
    )
    return counts


def measured(metric: type[Metric], learner: Learner, test: Feed, rows: Rows) -> float | None:
    """The metric's value for the learner as it is now, given the test rows so far. None if that is not finite."""
    context, size = learner.context, batch_size_for(learner.context.spec.setup.data.size)
    streamed = np.unique(np.concatenate([each for phase in learner.stream.phases[: context.task] for each in phase]))
    purpose = f"{metric.name} after task {context.task}"
    augment = context.augmentation(learner.method.settings.augmentation, purpose)
    with seeded(context.spec.seed, purpose, context.device), predicting(learner.method) as predict:
        batches = partial(learner.feed.batches, mixed(streamed), size), partial(test.batches, rows, size)
        model = TestedModel(learner.method.network, predict, augment, *batches)
        found = torch.as_tensor(metric().measure(model), dtype=torch.float64)
    if found.numel() != 1:
        raise TypeError(f"the metric {metric.name} must return one number, not {found.numel()}")
    return float(found) if found.isfinite() else None


@contextmanager
def predicting(method: Method) -> Iterator[Predictor]:
    """The method's predictor, with every module that it holds in evaluation mode."""
    settle(method)
    layers = (value for _, value in held(method) if isinstance(value, nn.Module))
    with evaluating(layers), torch.no_grad(), method._under_test():
        predict = method.predictor()
        with evaluating(predict.modules() if isinstance(predict, nn.Module) else ()):
            yield predict
