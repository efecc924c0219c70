"""What the numbers of a plain table mean: their direction, their order and their unit. What is left open is refused."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from oclbench.exchange.matrix import Choices, Matrix, RowsAre, Unit, unfinished
from oclbench.exchange.readers.square import Cell, Cells, Floats, Square, find_square
from oclbench.support.errors import InputError

_TURNED: dict[RowsAre, str] = {"after": "a row after each task", "tested": "a column after each task"}
# These are matched against lower-case words, without their numbers.
_AFTER = re.compile(r"\bafter(task|t)?\b")
_TASK = re.compile(r"(.* )?(task|t|exp|experience)\b.*")
_RUN = re.compile(r"(random )?(seed|run|trial|fold|rep|repeat|repetition|method|model)s?( id| no)?")
_MEASURE = re.compile(r"loss(es)?|err(ors?)?|forg(etting)?|fgts?|confusion|bwt|fwt|backward|forward|entropy")
_SETTING = re.compile(r"seed|lr|epochs?|buffer|time|seconds")
_FILLER = re.compile(r"matrix|table|tasks?|t|test|train|val|eval|rates?|per|after|each|on|of|seed|run|transfer|cross")


class _Layout(NamedTuple):
    """What the file's rows are, and its rows and columns from the first task to the last."""

    rows: RowsAre
    down: tuple[int, ...]
    across: tuple[int, ...]

    def of(self, values: Floats) -> Floats:
        """With a row after each task."""
        ordered = values[np.ix_(self.down, self.across)]
        return ordered if self.rows == "after" else ordered.T

    def cell(self, cells: Cells, after: int, task: int) -> Cell:
        row, column = (after, task) if self.rows == "after" else (task, after)
        return cells[self.down[row]][self.across[column]]


def read_table(table: Cells, path: Path, choices: Choices, source: str = "a table") -> Matrix:
    square = find_square(table, choices.tasks)
    if not choices.unit:
        _require_no_other_name(square, (choices.key or "").rpartition(".")[2], path.stem)
    written = np.array([[cell.value for cell in row] for row in square.cells])
    if not choices.unit and _has_one_sum(written):
        raise _doubt("its rows or its columns all have one sum, as in a confusion matrix")
    layout = _layout(written, square, choices)
    seen = [[layout.cell(square.cells, after, task) for task in range(after + 1)] for after in range(len(written))]

    is_filled = [any(cell.value > 0 for cell in row) for row in seen]
    if is_filled[0] and not is_filled[-1]:
        raise unfinished(len(seen) - is_filled[::-1].index(True), len(seen))
    unit = choices.unit or _unit(seen)
    rows = [[_percent(cell, unit) for cell in row] for row in seen]
    if not choices.unit:
        _require_no_rise(rows)
    return Matrix(rows, f"{source} in {unit}s, with {_TURNED[layout.rows]}")


def _layout(values: Floats, square: Square, choices: Choices) -> _Layout:
    """The one layout in which the tasks not yet seen are an empty triangle; or else that which flags or labels give."""
    names: dict[RowsAre, list[str]] = {"after": square.labels, "tested": square.header}
    worded = [side for side in names if all(_AFTER.search(_words(name)) for name in names[side])]
    sides = [choices.rows] if choices.rows else worded or list(names)
    layouts = list(dict.fromkeys(each for side in sides for each in _orders(side, square, choices)))
    if triangles := [each for each in layouts if _is_triangle(each.of(values))]:
        # One with a gap is only of use for naming the gap.
        layouts = [each for each in triangles if (np.tril(each.of(values)) >= 0).all()] or triangles[:1]
    else:
        _require_one_run(values, square, choices.tasks)
        tested = square.header if worded == ["after"] else square.labels
        is_labelled = len(worded) == 1 and all(_TASK.fullmatch(_words(name)) for name in tested)
        if not choices.rows and (not is_labelled or any(_is_triangle(each.of(values).T) for each in layouts)):
            raise InputError(
                "neither an empty triangle nor its labels say beyond doubt which tasks were not yet seen. If it holds "
                "one run, give --rows after if each row is a point in training, or --rows tested if each is one task."
            )
        layouts = layouts[:1] if choices.order else layouts
    if len({np.nan_to_num(np.tril(each.of(values))).tobytes() for each in layouts}) > 1:
        raise InputError(
            "its tasks are not in the order of their numbers. Give --order file if they were learned in the file's "
            "order, or --order number if in that of their numbers."
        )
    return layouts[0]


def _orders(rows: RowsAre, square: Square, choices: Choices) -> Iterator[_Layout]:
    """A number in a label is a task's place in a file that was sorted, and only its name in one that was not."""
    written, down, across = tuple(range(len(square.cells))), _by_number(square.labels), _by_number(square.header)
    if choices.order != "file":
        yield _Layout(rows, down or written, across or written)
    if choices.order != "number":
        if down and across:  # training went in the file's order, and the other side names the same tasks
            training, tested = (down, across) if rows == "after" else (across, down)
            matched = tuple(at for _, at in sorted(zip(training, tested, strict=True)))
            yield _Layout(rows, written, matched) if rows == "after" else _Layout(rows, matched, written)
        yield _Layout(rows, written, written)


def _by_number(names: list[str]) -> tuple[int, ...]:
    """The places of the names, sorted by the numbers in them. Empty unless each has a number."""
    numbers = [list(map(int, re.findall(r"\d{1,18}", name))) for name in names]
    return tuple(sorted(range(len(names)), key=numbers.__getitem__)) if all(numbers) else ()


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W\d_]+", name.lower()))


def _is_triangle(values: Floats) -> bool:
    """Whether all above the diagonal is empty, zero or negative."""
    return not (np.triu(values, 1) > 0).any()


def _is_full(values: Floats) -> bool:
    return not (_is_triangle(values) or _is_triangle(values.T))


def _require_one_run(values: Floats, square: Square, tasks: int | None) -> None:
    """For a square with numbers on both sides of its diagonal, which many other tables are as well."""
    for names in (square.labels, square.header):
        if len(set(names)) > 1 and all(_RUN.fullmatch(_words(name)) for name in names):
            raise InputError(
                f"'{names[0]}' and '{names[1]}' are separate runs. Import one run at a time, "
                "with its accuracy on each task after each task."
            )
    for row, column in product((0, -1), repeat=2) if tasks is None and len(values) > 3 and _is_full(values) else ():
        inner = np.delete(np.delete(values, row, 0), column, 1)
        zeros = max((line <= 0).sum() for line in (values[row], values[:, column]))  # one number has no spread
        if zeros <= 1 and not _is_full(inner) and (inner.diagonal() > 0).all():
            raise InputError(
                "a row and a column at its edge look like summaries, since the rest is a triangle. "
                f"Remove them or, if they are tasks, give --tasks {len(values)}."
            )


def _unit(seen: Cells) -> Unit:
    """Numbers that are all at most 1 are fractions. Among percents, a task that was just learned scores over 1."""
    positive = [cell for row in seen for cell in row if cell.value > 0]
    bare = [cell for cell in positive if "%" not in cell.text]
    small = [cell for cell in bare if cell.value <= 1 + 1e-6]
    if positive and small == positive:
        return "fraction"
    if doubtful := small if small == bare else sorted({row[-1] for row in seen}.intersection(small)):
        raise InputError(
            f"some cells are percents, but {doubtful[-1].place} holds {doubtful[-1].text}, which may be a fraction. "
            "Write all in one unit or, if they are in one, name it with --unit."
        )
    return "percent"


def _percent(cell: Cell, unit: Unit) -> float:
    value = cell.value * (100 if unit == "fraction" and "%" not in cell.text else 1)
    if not 0 <= value <= 100 + 1e-4:
        problem = "is empty" if cell.is_blank else f"holds {cell.text}, which is no accuracy as a {unit}"
        raise InputError(f"{cell.place} {problem}. Check it, and --rows and --unit.")
    return min(value, 100.0)


def _doubt(sign: str) -> InputError:
    return InputError(
        f"it may not hold accuracies: {sign}. Import the run's accuracies or, if these are they, "
        "give --unit, as percent or fraction."
    )


def _require_no_other_name(square: Square, entry: str, file: str) -> None:
    """Only a name that says nothing else counts: "Learning without Forgetting" is a method."""
    is_called_accuracy = any("acc" in name.lower() for name in (*square.titles, entry, *square.header))
    edges = [*square.header, *square.labels]
    for name in edges if is_called_accuracy else [*square.titles, entry, file, *edges]:
        words = [word for word in _words(name).split() if not _FILLER.fullmatch(word)]
        is_setting = name in edges and _SETTING.fullmatch(name.strip(" []").lower())
        if is_setting or (words and all(map(_MEASURE.fullmatch, words))):
            raise _doubt(f"it says '{name.strip(' []')}'")


def _has_one_sum(values: Floats) -> bool:
    is_varied = _is_full(values) and len(np.unique(values)) > 1
    return is_varied and any(np.ptp(sums) <= 0.002 * sums.max() for sums in (values.sum(0), values.sum(1)))


def _require_no_rise(rows: list[list[float]]) -> None:
    """Losses and error rates are lowest when a task is learned. A loss is also a small number, read as percent."""
    learned = [row[-1] for row in rows]
    pairs = [(learned[task], later) for row in rows for task, later in enumerate(row[:-1])]
    is_small = max(learned) < 5 and sum(later - first for first, later in pairs) > 0
    if any(learned) and (is_small or all(later > 1.5 * first for first, later in pairs)):
        raise _doubt("tasks score higher later than when they are learned, as with losses or error rates")
