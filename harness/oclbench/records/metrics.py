"""The papers' metrics, from an accuracy matrix whose row j is after task j and holds tasks 1..j.

Each is None where the matrix cannot give it.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from oclbench.records.record import Record
from oclbench.specs.tables import AFTER_TASK

AccuracyMatrix = Sequence[Sequence[float]]


def acc(matrix: AccuracyMatrix) -> float:
    """Mean accuracy over all tasks after the last."""
    return fmean(matrix[-1])


def aaa(matrix: AccuracyMatrix) -> float | None:
    """POCL's average anytime accuracy: Acc after each task, averaged."""
    return fmean(fmean(row) for row in matrix) if _has_every_row(matrix) else None


def forgetting(matrix: AccuracyMatrix) -> float | None:
    """FairOCL's F: each past task's best earlier accuracy minus its last. Lower is better."""
    return fmean(drops(matrix)) if len(matrix) > 1 else None


def fm(matrix: AccuracyMatrix) -> float | None:
    """POCL's FM: each task's last accuracy minus its best, the last task included. Never positive."""
    return fmean(final_less_best(matrix)) if _has_every_row(matrix) else None


def forgetting_all(matrix: AccuracyMatrix) -> float | None:
    """The forgetting of MOSE's code and of RAR's, which is minus FM. Never negative."""
    return None if (negated := fm(matrix)) is None else abs(negated)


def learning_acc(matrix: AccuracyMatrix) -> float | None:
    """Learning accuracy: each task's accuracy just after it was learnt, averaged."""
    return fmean(row[-1] for row in matrix) if _has_every_row(matrix) else None


def backward_transfer(matrix: AccuracyMatrix) -> float | None:
    """Lopez-Paz and Ranzato's BWT: each past task's last accuracy minus that just after it was learnt."""
    return fmean(matrix[-1][task] - row[-1] for task, row in enumerate(matrix[:-1])) if len(matrix) > 1 else None


def relative_forgetting(matrix: AccuracyMatrix) -> float | None:
    """CCL-DC's RF: the percentage of its best accuracy that each task has lost, the last task included."""
    if not _has_every_row(matrix):
        return None
    bests = (_best(matrix, task) for task in range(len(matrix)))
    return fmean(100 * (1 - last / best) if best else 0 for last, best in zip(matrix[-1], bests, strict=True))


def task_incremental_acc(record: Record) -> float | None:
    """Acc when each image's answer is chosen among the classes of its own task."""
    return acc(record.within_task) if record.within_task else None


def image_acc(record: Record) -> float | None:
    """The final accuracy over all test images, so that a task counts by its size."""
    sizes = images_by_task(record)
    return fmean(record.accuracy[-1], sizes) if any(sizes) else None


def area_under_curve(record: Record) -> float | None:
    """Moon et al.'s A_AUC: the accuracy over the test images of the tasks begun, averaged over the evaluations."""
    sizes = images_by_task(record)
    if not record.anytime or not sizes or not all(sizes):
        return None
    return fmean(fmean(each.accuracy, sizes[: len(each.accuracy)]) for each in record.anytime)


def images_by_task(record: Record) -> list[int]:
    """Each task's number of test images."""
    totals = dict(enumerate(record.class_total))
    return [sum(totals.get(label, 0) for label in task) for task in record.class_order]


def acc_after(matrix: AccuracyMatrix, task: int, *, past_only: bool) -> float | None:
    """Mean accuracy after task number `task` (from 1), on tasks 1..task or on those before it."""
    row = next((row for row in matrix if len(row) == task), [])
    row = row[:-1] if past_only else row
    return fmean(row) if row else None


def worst_past(matrix: AccuracyMatrix) -> float | None:
    """The lowest final accuracy among the past tasks."""
    return min(matrix[-1][:-1], default=None)


def jain_past(matrix: AccuracyMatrix) -> float | None:
    """Jain's index of the past tasks' final accuracies: 1 if they are equal, 1/K if one of K has it all."""
    past = matrix[-1][:-1]
    return sum(past) ** 2 / (len(past) * sum(value**2 for value in past)) if any(past) else None


def anytime_acc(record: Record) -> float | None:
    """Mean accuracy on the tasks begun so far, averaged over the evaluations every k steps."""
    return fmean(fmean(each.accuracy) for each in record.anytime) if record.anytime else None


def min_acc(record: Record) -> float | None:
    """De Lange et al.'s min-ACC: the mean of each past task's lowest accuracy since it ended."""
    return fmean(lowest) if (lowest := _lowest_since_ending(record)) else None


def worst_case_acc(record: Record) -> float | None:
    """De Lange et al.'s WC-ACC: as min-ACC, with the last task's final accuracy in the mean too."""
    lowest = _lowest_since_ending(record)
    return None if lowest is None else fmean([*lowest, record.accuracy[-1][-1]])


def _lowest_since_ending(record: Record) -> list[float] | None:
    if not record.anytime or not _has_every_row(record.accuracy):
        return None
    rows = [*record.accuracy, *(each.accuracy for each in record.anytime)]
    return [min(row[task] for row in rows if len(row) > task + 1) for task in range(record.tasks - 1)]


def last_measured(name: str, record: Record) -> float | None:
    """The final value of a metric that was taken from the model."""
    return record.measured[name].values[-1] if name in record.measured else None


def drops(matrix: AccuracyMatrix) -> list[float]:
    """For each past task, its best earlier accuracy minus its last."""
    return [_best(matrix[:-1], task) - matrix[-1][task] for task in range(len(matrix) - 1)]


def final_less_best(matrix: AccuracyMatrix) -> list[float]:
    return [matrix[-1][task] - _best(matrix, task) for task in range(len(matrix))]


def _best(matrix: AccuracyMatrix, task: int) -> float:
    return max(row[task] for row in matrix[task:])


def _has_every_row(matrix: AccuracyMatrix) -> bool:
    return len(matrix) == len(matrix[-1])


@dataclass(frozen=True)
class Metric:
    """A number that is derived from a record, and how tables show it."""

    label: str
    higher_is_better: bool
    of: Callable[[Record], float | None]
    group: str = ""  # a heading that neighbouring metrics share
    is_timing: bool = False
    decimals: int = 2
    is_percent: bool = True
    words: str = ""  # for a reader who has not met the papers' abbreviation

    @property
    def title(self) -> str:
        return ": ".join(filter(None, (self.group, self.label)))


def _cost(label: str, name: str, unit: float, group: str = "", decimals: int = 1) -> Metric:
    def of(record: Record) -> float | None:
        return None if record.imported or (spent := getattr(record.cost, name)) is None else spent / unit

    return Metric(label, False, of, group, is_timing=name == "train_seconds", decimals=decimals, is_percent=False)


ANYTIME_METRICS = ["anytime_acc", "worst_case_acc", "min_acc"]
_METRICS = {
    "acc": Metric("Acc", True, lambda record: acc(record.accuracy), words="final accuracy"),
    "aaa": Metric("AAA", True, lambda record: aaa(record.accuracy), words="anytime accuracy"),
    "forgetting": Metric("F", False, lambda record: forgetting(record.accuracy), words="forgetting"),
    "fm": Metric("FM", True, lambda record: fm(record.accuracy), words="negated forgetting"),
    "forgetting_all": Metric("F (all tasks)", False, lambda record: forgetting_all(record.accuracy)),
    "anytime_acc": Metric("Anytime", True, anytime_acc),
    "worst_case_acc": Metric("Worst case", True, worst_case_acc),
    "train_seconds": _cost("Time (s)", "train_seconds", 1),
    "past_acc": Metric("Past tasks", True, lambda record: acc_after(record.accuracy, record.tasks, past_only=True)),
    "worst_past_acc": Metric("Worst past task", True, lambda record: worst_past(record.accuracy)),
    "jain_past": Metric("Jain's index", True, lambda record: jain_past(record.accuracy), decimals=3, is_percent=False),
    "images_forward": _cost("Forward", "images_forward", 1e3, "Images (1000s)"),
    "images_backward": _cost("Backward", "images_backward", 1e3, "Images (1000s)"),
    "kept_megabytes": _cost("Kept (MB)", "kept_bytes", 1e6, decimals=2),
    "learning_acc": Metric("LA", True, lambda record: learning_acc(record.accuracy)),
    "backward_transfer": Metric("BWT", True, lambda record: backward_transfer(record.accuracy)),
    "relative_forgetting": Metric("RF", False, lambda record: relative_forgetting(record.accuracy)),
    "task_incremental_acc": Metric("Task-IL Acc", True, task_incremental_acc),
    "image_acc": Metric("Acc (images)", True, image_acc),
    "auc": Metric("AUC", True, area_under_curve),
    "min_acc": Metric("Min Acc", True, min_acc),
    "probe_acc": Metric("Probed Acc", True, partial(last_measured, "probe_acc")),
    "flops": _cost("TFLOPs", "flops", 1e12, decimals=3),
}


def anytime_metrics(streams: Iterable[object]) -> list[str]:
    """The metrics that `evaluate_every` adds to a table, given the `stream` setting of its runs."""
    return [*ANYTIME_METRICS, *["auc"] * ("si-blurry" in streams)]


def metric_names(tasks: int) -> list[str]:
    """Every metric that a run of so many tasks may have."""
    after = [f"acc_after_task_{task}" for task in range(1, tasks + 1)]
    return [*_METRICS, *after, *(f"past_{name}" for name in after[1:])]


def metric(name: str, records: Iterable[Record] = ()) -> Metric:
    """The metric of that name. A plug-in's has the heading and the direction that one of `records` gives it."""
    if name in _METRICS:
        return _METRICS[name]
    if not (match := AFTER_TASK.fullmatch(name)):
        own = next((record.measured[name] for record in records if name in record.measured), None)
        title, higher_is_better = (own.title, own.higher_is_better) if own else (name, True)
        return Metric(title, higher_is_better, partial(last_measured, name), decimals=3, is_percent=False)
    past_only, task = bool(match[1]), int(match[2])
    return Metric(
        "Past tasks" if past_only else "All tasks",
        True,
        lambda record: acc_after(record.accuracy, task, past_only=past_only),
        group=f"After task {task}",
    )


def abbreviations(used: Collection[str]) -> list[Metric]:
    """Those of the metrics whose label needs explaining, in their usual order."""
    return [each for name, each in _METRICS.items() if name in used and each.words]
