"""Reads a plain table: finds its square of numbers, and their direction, order and unit. What is open is refused."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oclbench.exchange.matrix import Choices, Matrix, Order, RowsAre, Unit, unfinished
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, shortened
from oclbench.support.tabular import Rows, is_comment

Floats = NDArray[np.float64]

_BLANKS = {"", "-", "--", "–", "—", ".", "nan", "na", "n/a", "#n/a", "none", "null"}
_NO_RESULT = re.compile(r"nan|#.*[!?]")
_NUMBER = re.compile(r"[-+]?(\d++[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?")
_SUMMARY = re.compile(r"\b(mean|avg|average|totals?|overall|std|forgetting)\b|^(mean|avg)_", re.IGNORECASE)
_LAYOUT = "a row for each task learned, and a column for each task tested"
Places = NDArray[np.intp]  # a row after each task: where in the flattened square each task's accuracy is

_TURNED: dict[RowsAre, str] = {"after": "a row after each task", "tested": "a column after each task"}
# These are matched against lower-case words, without their numbers.
_AFTER = re.compile(r"\bafter(task|t)?\b")
_TASK = re.compile(r"(.* )?(task|t|exp|experience)\b.*")
_RUN = re.compile(r"(random )?(seed|run|trial|fold|rep|repeat|repetition|method|model)s?( id| no)?")
_MEASURE = re.compile(r"loss(es)?|err(ors?)?|forg(etting)?|fgts?|confusion|bwt|fwt|backward|forward|entropy")
_SETTING = re.compile(r"seed|lr|epochs?|buffer|time|seconds")
_PRINTED_ARRAY = re.compile(r"\[(?:\s*+\[[^][]*+][\s,.]*+)++]")
_FILLER = re.compile(r"matrix|table|tasks?|t|test|train|val|eval|rates?|per|after|each|on|of|seed|run|transfer|cross")


class Cell(NamedTuple):
    """One cell of a table. Rows and columns count from 1, and `value` is NaN unless it holds a number."""

    text: str
    value: float
    row: int
    column: int

    @property
    def place(self) -> str:
        return f"row {self.row}, column {self.column}"

    @property
    def is_number(self) -> bool:
        return not math.isnan(self.value)

    @property
    def is_blank(self) -> bool:
        return not self.is_number and (not self.text or _plain(self.text) in _BLANKS)


Cells = list[list[Cell]]


@dataclass(frozen=True)
class Square:
    """A table's numbers, and the words around them."""

    cells: Cells
    header: list[str]  # of each column; empty texts if there is none
    labels: list[str]  # of each row, likewise
    titles: list[str]  # the other texts above the numbers


def filled_rows(grid: Rows) -> Cells:
    """The rows that are neither empty nor comments, all of one length."""
    kept = [(at, row) for at, row in enumerate(grid, 1) if any(row) and not is_comment(row)]
    width = max((len(row) for _, row in kept), default=0)
    return [
        [Cell(text, _number(text), at, column) for column, text in enumerate(row + [""] * (width - len(row)), 1)]
        for at, row in kept
    ]


def find_square(rows: Cells, tasks: int | None) -> Square:
    """The square of accuracies among a table's titles, headers, labels and margins."""
    numbered = [at for at, row in enumerate(rows) if _has_number(row) and not _SUMMARY.search(row[0].text)]
    if numbered and _counts(rows[numbered[0]]):  # a header, as pandas writes for unnamed columns
        del numbered[0]
    if not numbered:
        raise InputError(f"it holds no numbers. It should have {_LAYOUT}.")
    above, body, below = rows[: numbered[0]], [rows[at] for at in numbered], rows[numbered[-1] + 1 :]
    next_row = next((row for row in below[:1] if not _SUMMARY.search(row[0].text)), [])
    if failed := next((cell for cell in next_row if _NO_RESULT.fullmatch(_plain(cell.text))), None):
        raise InputError(f"{failed.place} holds '{failed.text}'. If the run did not finish, leave it out.")
    columns = list(zip(*body, strict=True))
    has_header = bool(above) and any(cell.text for cell in above[-1][1:])  # one text alone is a title
    heads = _aligned(above[-1], body) if has_header else [""] * len(columns)

    kept, namings = list[int](), []
    for at, column in enumerate(columns):
        if _counts(column) and (not kept or len(column) > 2):  # in two rows, 0 and 1 may be the second task's fractions
            namings.append([f"{heads[at]} {cell.text}".strip() for cell in column])
        elif not any(cell.is_number or cell.is_blank for cell in column[1:] or column):
            namings.append([cell.text for cell in column])
        elif _has_number(column) and not _SUMMARY.search(f"{heads[at]} {column[0].text}".strip()):
            kept.append(at)
    if not kept:
        raise InputError(f"its only numbers are summaries or counters. It should have {_LAYOUT}.")
    # A bare index, or a note that every row shares, says least about the rows.
    labels = max(namings, key=lambda names: (len(set(names)), not names[0].isdecimal()), default=[""] * len(body))
    if tasks is None:  # a stopped run leaves a row or a column that awaits the next task
        for at in range(kept[-1] + 1, len(columns))[:1]:
            _require_no_next_task(heads[kept[-1]], heads[at], columns[at], min(len(body), len(kept)))
        for row in below[:1]:
            label = next((cell.text for cell in row if not cell.is_blank), "")
            _require_no_next_task(labels[-1], label, [row[at] for at in kept], len(body))

    down, across = _inside_margins([[row[at] for at in kept] for row in body], tasks)
    cells = [[row[at] for at in kept[across]] for row in body[down]]
    if wrong := next((cell for row in cells for cell in row if not (cell.is_number or cell.is_blank)), None):
        raise InputError(
            f"{wrong.place} holds '{shortened(wrong.text)}', which is not a number. Correct it, or leave it empty."
        )
    titles = [cell.text for row in above[: len(above) - has_header] for cell in row] + heads[: kept[0]]
    return Square(cells, [heads[at] for at in kept[across]], labels[down], list(filter(None, titles)))


def _aligned(header: list[Cell], body: Cells) -> list[str]:
    """The header's texts by column. One that ends in a summary is aligned by its end, as it may lack a corner."""
    texts = [cell.text for cell in header]
    own, width = (max(cell.column for row in rows for cell in row if cell.text) for rows in ([header], body))
    if own == width or not _SUMMARY.search(texts[own - 1]):
        return texts
    return ([""] * width + texts[:own])[-width:] + [""] * (len(texts) - width)


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).lower()
    return (text if text.isprintable() else "".join(filter(str.isprintable, text))).replace(" ", "").lstrip("'")


@lru_cache(maxsize=4096)
def _number(text: str) -> float:
    return float(word.rstrip("%").replace(",", ".")) if _NUMBER.fullmatch(word := _plain(text)) else math.nan


def _has_number(cells: Sequence[Cell]) -> bool:
    return any(cell.is_number for cell in cells)


def _counts(cells: Sequence[Cell]) -> bool:
    """Whether its numbers count up from 0 or 1."""
    values = [cell.value for cell in cells if cell.is_number]
    return len(values) > 1 and values in (list(range(len(values))), list(range(1, len(values) + 1)))


def _require_no_next_task(last_name: str, name: str, cells: Sequence[Cell], size: int) -> None:
    is_named_alike = name != last_name and re.sub(r"\d+", "0", name) == re.sub(r"\d+", "0", last_name)
    is_reserved = is_named_alike if name else all(cell.text for cell in cells)
    if is_reserved and all(cell.is_blank for cell in cells):
        raise InputError(
            f"it has room for a further task, at {cells[0].place}, with no results. If the run did not finish, "
            f"leave it out. If it had only {size} tasks, give {flag('tasks', size)}."
        )


def _inside_margins(cells: Cells, tasks: int | None) -> tuple[slice, slice]:
    """The rows and columns that form a square, less a first or last one that holds the means of the others."""
    values = np.array([[cell.value for cell in row] for row in cells])
    edges = ((slice(None, -1), -1), (slice(1, None), 0), (slice(None), None))
    for (down, row), (across, column) in product(edges, edges):
        inner = values[down, across]
        if (
            len(inner) == inner.shape[1] > 1
            and tasks in (None, len(inner))
            and (row is None or _are_means(values[row, across], inner.T))
            and (column is None or _are_means(values[down, column], inner))
        ):
            return down, across
    (height, width), start = values.shape, cells[0][0].row
    size = f"{tasks} × {tasks}" if tasks else "square"
    lost = f" Is a number missing in row {start - 1}?" if start > 1 and height < width else ""
    raise InputError(
        f"its numbers, {height} rows by {width} columns, are not a {size} matrix.{lost} If the run did not finish, "
        f"leave it out. Otherwise keep just one run's accuracies: {_LAYOUT}."
    )


def _are_means(margin: Floats, lines: Floats) -> bool:
    """Whether it holds each line's mean, to within rounding: over all its numbers, or over the tasks seen."""
    seen = np.tri(len(lines), dtype=bool)
    return np.unique(lines).size > 1 and any(
        np.allclose(np.where(counted, lines, 0).sum(1) / counted.sum(1).clip(1), margin, rtol=0.01)
        for counted in (lines >= 0, lines > 0, seen, seen.T)
    )


def printed_array(text: str) -> Rows | None:
    """The array that `text` starts with, as Python or NumPy prints it."""
    if not (found := _PRINTED_ARRAY.match(text)):
        return None
    if "..." in found[0]:
        raise InputError("NumPy printed only the corners of its matrix. Import a file that has all of it.")
    return [row.split() for row in re.findall(r"\[([^][]*)]", re.sub(r"np\.\w+|[(),]", " ", found[0]))]


def read_table(table: Cells, path: Path, choices: Choices) -> Matrix:
    """The matrix in a table of no known format."""
    square = find_square(table, choices.tasks)
    if not choices.unit:
        _require_no_other_name(square, (choices.key or "").rpartition(".")[2], path.stem)
    written = np.array([[cell.value for cell in row] for row in square.cells])
    if not choices.unit and _has_one_sum(written):
        raise _doubt("its rows or its columns all have one sum, as in a confusion matrix")
    side, places = _layout(written, square, choices)
    cells = [cell for row in square.cells for cell in row]
    seen = [[cells[at] for at in row[:task]] for task, row in enumerate(places, 1)]

    is_filled = [any(cell.value > 0 for cell in row) for row in seen]
    if is_filled[0] and not is_filled[-1]:
        raise unfinished(len(seen) - is_filled[::-1].index(True), len(seen))
    unit = choices.unit or _unit(seen)
    rows = [[_percent(cell, unit) for cell in row] for row in seen]
    if not choices.unit:
        _require_no_rise(rows)
    return Matrix(rows, f"a table in {unit}s, with {_TURNED[side]}")


def _layout(values: Floats, square: Square, choices: Choices) -> tuple[RowsAre, Places]:
    """The one layout in which the tasks not yet seen are an empty triangle; or else that which flags or labels give."""
    names: dict[RowsAre, list[str]] = {"after": square.labels, "tested": square.header}
    worded = [side for side in names if all(_AFTER.search(_words(name)) for name in names[side])]
    sides = [choices.rows] if choices.rows else worded or list(names)
    layouts = [(side, places) for side in sides for places in _orders(side, square, choices.order)]
    if triangles := [(side, places) for side, places in layouts if _is_triangle(values.take(places))]:
        # One with a gap is only of use for naming the gap.
        layouts = [(side, places) for side, places in triangles if (np.tril(values.take(places)) >= 0).all()]
        layouts = layouts or triangles[:1]
    else:
        _require_one_run(values, square, choices.tasks)
        tested = square.header if worded == ["after"] else square.labels
        is_labelled = len(worded) == 1 and all(_TASK.fullmatch(_words(name)) for name in tested)
        if not choices.rows and (not is_labelled or any(_is_triangle(values.take(at).T) for _, at in layouts)):
            raise InputError(
                "neither an empty triangle nor its labels say beyond doubt which tasks were not yet seen. If it holds "
                f"one run, give {flag('rows', 'after')} if each row is a point in training, or "
                f"{flag('rows', 'tested')} if each is one task."
            )
        layouts = layouts[:1] if choices.order else layouts
    if len({np.nan_to_num(np.tril(values.take(places))).tobytes() for _, places in layouts}) > 1:
        raise InputError(
            "its tasks are not in the order of their numbers. Give "
            f"{flag('order', 'file')} if they were learned in the file's "
            f"order, or {flag('order', 'number')} if in that of their numbers."
        )
    return layouts[0]


def _orders(rows: RowsAre, square: Square, order: Order | None) -> Iterator[Places]:
    """The orders that the tasks may have had. A label's number is a task's place if the file was sorted."""
    written = tuple(range(len(square.cells)))
    places = np.arange(len(written) ** 2).reshape(len(written), -1)
    training, tested = _by_number(square.labels), _by_number(square.header)
    if rows == "tested":
        places, training, tested = places.T, tested, training
    if order != "file":
        yield places[np.ix_(training or written, tested or written)]
    if order != "number":
        if training and tested:  # training went in the file's order, and the other side names the same tasks
            yield places[:, [at for _, at in sorted(zip(training, tested, strict=True))]]
        yield places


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
    """Refuses a full square whose rows or columns are separate runs, or whose edges are summaries."""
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
                f"Remove them or, if they are tasks, give {flag('tasks', len(values))}."
            )


def _unit(seen: Cells) -> Unit:
    """The table's unit: fractions if all values are at most 1. A possible mix of units is refused."""
    positive = [cell for row in seen for cell in row if cell.value > 0]
    bare = [cell for cell in positive if "%" not in cell.text]
    small = [cell for cell in bare if cell.value <= 1 + 1e-6]
    if positive and small == positive:
        return "fraction"
    if doubtful := small if small == bare else sorted({row[-1] for row in seen}.intersection(small)):
        raise InputError(
            f"some cells are percents, but {doubtful[-1].place} holds {doubtful[-1].text}, which may be a fraction. "
            f"Write all in one unit or, if they are in one, name it with {flag('unit')}."
        )
    return "percent"


def _percent(cell: Cell, unit: Unit) -> float:
    value = cell.value * (100 if unit == "fraction" and "%" not in cell.text else 1)
    if not 0 <= value <= 100 + 1e-4:
        problem = "is empty" if cell.is_blank else f"holds {cell.text}, which is no accuracy as a {unit}"
        raise InputError(f"{cell.place} {problem}. Check it, and {flag('rows')} and {flag('unit')}.")
    return min(value, 100.0)


def _doubt(sign: str) -> InputError:
    return InputError(
        f"it may not hold accuracies: {sign}. Import the run's accuracies or, if these are they, "
        f"give {flag('unit')}, as percent or fraction."
    )


def _require_no_other_name(square: Square, entry: str, file: str) -> None:
    """Refuses a table that is named as another measure. "Learning without Forgetting" names a method."""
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
    """Refuses numbers that are lowest when a task is learned, as losses and error rates are."""
    learned = [row[-1] for row in rows]
    pairs = [(learned[task], later) for row in rows for task, later in enumerate(row[:-1])]
    is_small = max(learned) < 5 and sum(later - first for first, later in pairs) > 0
    if any(learned) and (is_small or all(later > 1.5 * first for first, later in pairs)):
        raise _doubt("tasks score higher later than when they are learned, as with losses or error rates")
