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
    if len(matrix) < 2:
        return None
    return fmean(_best(matrix[:-1], task) - matrix[-1][task] for task in range(len(matrix) - 1))


def fm(matrix: Matrix) -> float | None:
    """POCL's FM: each task's last accuracy less its best, the last task included. Never positive."""
    if not _has_every_row(matrix):
        return None
    return fmean(matrix[-1][task] - _best(matrix, task) for task in range(len(matrix)))


def acc_after(matrix: Matrix, task: int, *, past_only: bool) -> float | None:
    """Mean accuracy after task number `task` (from 1), on tasks 1..task or on those before it."""
    row = next((row for row in matrix if len(row) == task), [])
    row = row[:-1] if past_only else row
    return fmean(row) if row else None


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


_METRICS = {
    "acc": Metric("Acc", True, lambda record: acc(record.accuracy)),
    "aaa": Metric("AAA", True, lambda record: aaa(record.accuracy)),
    "forgetting": Metric("F", False, lambda record: forgetting(record.accuracy)),
    "fm": Metric("FM", True, lambda record: fm(record.accuracy)),
    "train_seconds": Metric("Time (s)", False, lambda record: record.cost.train_seconds, is_timing=True),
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
