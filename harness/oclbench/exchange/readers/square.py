"""Finds the square of numbers among a table's titles, headers, labels and margins."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oclbench.support.errors import InputError, shortened
from oclbench.support.tabular import Rows, is_comment

Floats = NDArray[np.float64]

_BLANKS = {"", "-", "--", "–", "—", ".", "nan", "na", "n/a", "#n/a", "none", "null"}
_NO_RESULT = re.compile(r"nan|#.*[!?]")
_NUMBER = re.compile(r"[-+]?(\d++[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?")
_SUMMARY = re.compile(r"\b(mean|avg|average|totals?|overall|std|forgetting)\b|^(mean|avg)_", re.IGNORECASE)
_LAYOUT = "a row for each task learned, and a column for each task tested"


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
    """A header that ends in a summary ends where the numbers do. Printed, it may lack a corner or split its names."""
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
            f"leave it out. If it had only {size} tasks, give --tasks {size}."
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
