"""An accuracy matrix that other code produced: the checks that it must pass, and its record."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from oclbench.data.catalogue import dataset_name
from oclbench.records.record import Record
from oclbench.specs.runs import DatasetInfo
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.values import digest
from oclbench.support.wording import spelling_key

Unit = Literal["fraction", "percent"]
RowsAre = Literal["after", "tested"]
Order = Literal["file", "number"]

MOST_TASKS = 1000
_MOST_LISTED = 20
# How the field splits the public datasets. A log that just ends after as many tasks is taken to be whole.
USUAL_TASKS = {"cifar10": (5,), "cifar100": (10,), "tinyimagenet": (20, 100), "imagenet100": (10,)}


@dataclass(frozen=True)
class Choices:
    """The user's answers to what a file may leave open. The seed and buffer size pick a run out of a log."""

    unit: Unit | None = None
    rows: RowsAre | None = None
    order: Order | None = None
    tasks: int | None = None
    key: str | None = None
    seed: int | None = None
    buffer: int | None = None


@dataclass(frozen=True)
class Matrix:
    """One run's accuracies, and what its file says about them."""

    rows: list[list[float]]  # in percent; row j is after task j and holds tasks 1..j
    source: str  # what the file was taken for
    task_aware: bool = False  # the model was told each test image's task
    task_sizes: tuple[int, ...] = ()  # each task's number of classes, where the file shows that they differ
    may_be_cut_short: bool = False  # a stopped run would have left a file just like it


def chosen(entries: Collection[str], key: str | None, what: str = "entry is the accuracy matrix") -> str:
    """The entry that `key` names, or the only one."""
    if not entries:
        raise InputError("it holds no matrix. Save a list of rows, one for each task learned.")
    if key in entries or (key is None and len(entries) == 1):
        return next(iter(entries)) if key is None else key
    names = ", ".join(list(entries)[:_MOST_LISTED]) + ", …" * (len(entries) > _MOST_LISTED)
    raise InputError(f"say which {what}, with {flag('key')} and one of: {names}.")


def unfinished(done: int, planned: int) -> InputError:
    return InputError(
        f"the run did not finish: it has results after {done} of its {planned} tasks. Finish it, or leave it out."
    )


def require_whole(rows: Sequence[Sequence[float]], tasks: int | None) -> None:
    """Refuses a matrix that is not a whole run's accuracies, such as one whose last rows are still zeros."""
    if not 2 <= len(rows) <= MOST_TASKS:
        raise InputError(f"a matrix needs from 2 to {MOST_TASKS:,} tasks, and it has {len(rows):,}.")
    for task, row in enumerate(rows, 1):
        if len(row) != task:
            raise InputError(f"after task {task} it has {len(row)} accuracies, and not one for each task so far.")
        if wrong := [value for value in row if not 0 <= value <= 100]:
            raise InputError(f"after task {task} it has {wrong[0]:g}%, which is no accuracy.")
    if not any(row[-1] for row in rows):
        raise InputError(
            "every task scores 0 just after it is learned, as in a table of forgetting. Import the run's accuracies."
        )
    if empty := [task for task, row in enumerate(rows, 1) if not any(row)]:
        if empty[0] + len(empty) > len(rows):
            raise unfinished(empty[0] - 1, len(rows))
        raise InputError(f"every accuracy after task {empty[0]} is 0, so it was not tested then. Import a whole run.")
    if tasks and len(rows) < tasks:
        raise unfinished(len(rows), tasks)
    if tasks and len(rows) > tasks:
        raise InputError(f"it has {len(rows)} tasks, and not {tasks}. Check {flag('tasks')}.")


def _identity(label: str) -> str:
    return spelling_key(unicodedata.normalize("NFC", label))


def _names(label: str, earlier: Collection[Record]) -> tuple[str, str]:
    """The label and `method`. A name keeps those that it was first given, and shares `method` with no other name."""
    method = re.sub(r"[^\w+]+", "-", label.lower()).strip("-")[:64]
    if not method:
        raise InputError(f"'{label}' cannot name a method. Give {flag('method')} a name with a letter or a digit.")
    if namesakes := [each for each in earlier if _identity(each.label) == _identity(label)]:
        # The id depends on the spelling key, so one that has it comes first.
        kept = min(namesakes, key=lambda each: (spelling_key(each.label) != spelling_key(label), each.method))
        return kept.label, kept.method
    is_taken = any(spelling_key(each.method) == spelling_key(method) for each in earlier)
    return label, f"{method}-{digest(_identity(label))[:6]}" if is_taken else method


def imported_record(
    accuracy: list[list[float]],
    label: str,
    dataset: str,
    buffer: int,
    seed: int,
    earlier: Collection[Record] = (),
    *,
    task_aware: bool = False,
    task_sizes: Collection[int] = (),
) -> Record:
    """The record of an imported run, whose id no run of ours can have. `earlier` are those imported before."""
    (label, method), dataset = _names(label, earlier), dataset_name(dataset)
    setup = digest({"imported": spelling_key(label), "dataset": dataset, "buffer": buffer, "tasks": len(accuracy)})
    return Record(
        id=digest({"setup": setup, "seed": seed}),
        status="done",
        method=method,
        dataset=dataset,
        buffer=buffer,
        seed=seed,
        accuracy=accuracy,
        setup=setup,
        revisions={},
        imported=True,
        label=label,
        task_aware=task_aware,
        settings={"task_sizes": list(task_sizes)} if task_sizes else {},
        options={},
        data=DatasetInfo(name=dataset, classes=0, size=0, train_images=0, test_images=0),
    )


def save_alone(record: Record, results: Path) -> None:
    """Saves the record, and removes any copy that was filed under another spelling of its name."""
    if path := record.save(results):
        for copy in path.parent.parent.glob(f"*/*-{record.id}.json"):
            if not copy.samefile(path):
                copy.unlink()
