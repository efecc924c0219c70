"""An accuracy matrix as a reader understood it, what the user said about its file, and the checks that all pass."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from oclbench.support.errors import InputError

Unit = Literal["fraction", "percent"]
RowsAre = Literal["after", "tested"]
Order = Literal["file", "number"]

MOST_TASKS = 1000
_MOST_LISTED = 20


@dataclass(frozen=True)
class Choices:
    """Whatever is None is found from the file, or asked for. The seed and buffer size pick a run out of a log."""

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
    raise InputError(f"say which {what}, with --key and one of: {names}.")


def unfinished(done: int, planned: int) -> InputError:
    return InputError(
        f"the run did not finish: it has results after {done} of its {planned} tasks. Finish it, or leave it out."
    )


def require_whole(rows: Sequence[Sequence[float]], tasks: int | None) -> None:
    """Code that starts from a matrix of zeros, and is stopped, leaves rows that no model would score."""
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
        raise InputError(f"it has {len(rows)} tasks, and not {tasks}. Check --tasks.")
