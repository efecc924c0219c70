"""The papers' metrics, from an accuracy matrix whose row j is after task j and holds tasks 1..j.

Each is None where the matrix cannot give it.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from oclbench.base.errors import unknown
from oclbench.base.records import Record

Matrix = Sequence[Sequence[float]]


def acc(matrix: Matrix) -> float:
    """Mean accuracy over all tasks after the last."""
    return fmean(matrix[-1])


def aaa(matrix: Matrix) -> float | None:
    """POCL's average anytime accuracy: Acc after each task, averaged."""
    return fmean(fmean(row) for row in matrix) if _has_every_row(matrix) else None


def forgetting(matrix: Matrix) -> float | None:
    """FairOCL's F: each past task's best earlier accuracy less its last. Lower is better."""
    return fmean(drops(matrix)) if len(matrix) > 1 else None


def fm(matrix: Matrix) -> float | None:
    """POCL's FM: each task's last accuracy less its best, the last task included. Never positive."""
    return fmean(final_less_best(matrix)) if _has_every_row(matrix) else None


def acc_after(matrix: Matrix, task: int, *, past_only: bool) -> float | None:
    """Mean accuracy after task number `task` (from 1), on tasks 1..task or on those before it."""
    row = next((row for row in matrix if len(row) == task), [])
    row = row[:-1] if past_only else row
    return fmean(row) if row else None


def worst_past(matrix: Matrix) -> float | None:
    """The lowest final accuracy among the past tasks."""
    return min(matrix[-1][:-1], default=None)


def jain_past(matrix: Matrix) -> float | None:
    """Jain's index of the past tasks' final accuracies: 1 if they are equal, 1/K if one of K has it all."""
    past = matrix[-1][:-1]
    return sum(past) ** 2 / (len(past) * sum(value**2 for value in past)) if any(past) else None


def drops(matrix: Matrix) -> list[float]:
    """For each past task, its best earlier accuracy less its last."""
    return [_best(matrix[:-1], task) - matrix[-1][task] for task in range(len(matrix) - 1)]


def final_less_best(matrix: Matrix) -> list[float]:
    return [matrix[-1][task] - _best(matrix, task) for task in range(len(matrix))]


def _best(matrix: Matrix, task: int) -> float:
    return max(row[task] for row in matrix[task:])


def _has_every_row(matrix: Matrix) -> bool:
    return len(matrix) == len(matrix[-1])


@dataclass(frozen=True)
class Metric:
    label: str
    higher_is_better: bool
    of: Callable[[Record], float | None]
    group: str = ""  # a heading that neighbouring metrics share
    is_timing: bool = False
    decimals: int = 2


_METRICS = {
    "acc": Metric("Acc", True, lambda record: acc(record.accuracy)),
    "aaa": Metric("AAA", True, lambda record: aaa(record.accuracy)),
    "forgetting": Metric("F", False, lambda record: forgetting(record.accuracy)),
    "fm": Metric("FM", True, lambda record: fm(record.accuracy)),
    "train_seconds": Metric("Time (s)", False, lambda record: record.cost.train_seconds, is_timing=True, decimals=1),
    "past_acc": Metric(
        "Past tasks", True, lambda record: acc_after(record.accuracy, len(record.class_order), past_only=True)
    ),
    "worst_past_acc": Metric("Worst past task", True, lambda record: worst_past(record.accuracy)),
    "jain_past": Metric("Jain's index", True, lambda record: jain_past(record.accuracy), decimals=3),
    "images_forward": Metric(
        "Forward", False, lambda record: record.cost.images_forward / 1e3, "Images (1000s)", decimals=1
    ),
    "images_backward": Metric(
        "Backward", False, lambda record: record.cost.images_backward / 1e3, "Images (1000s)", decimals=1
    ),
    "kept_megabytes": Metric("Kept (MB)", False, lambda record: record.cost.kept_bytes / 1e6),
}


def metric(name: str) -> Metric:
    if name in _METRICS:
        return _METRICS[name]
    if match := re.fullmatch(r"(past_)?acc_after_task_([1-9]\d*)", name):
        past_only, task = bool(match[1]), int(match[2])
        return Metric(
            "Past tasks" if past_only else "All tasks",
            True,
            lambda record: acc_after(record.accuracy, task, past_only=past_only),
            group=f"After task {task}",
        )
    raise unknown("metric", name, [*_METRICS, "acc_after_task_N", "past_acc_after_task_N"])
