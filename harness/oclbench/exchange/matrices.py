"""From rows of cells to an accuracy matrix in percent, whose row j is after task j and holds tasks 1..j."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from oclbench.base.errors import InputError
from oclbench.exchange.grids import Grid

Floats = NDArray[np.float64]
Unit = Literal["fraction", "percent"]
RowsAre = Literal["after", "tested"]

_BLANKS = {"", "-", "--", "–", "—", ".", "nan", "na", "n/a", "#n/a", "none", "null"}
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?%?")
_SUMMARY = re.compile(r"\b(mean|avg|average|totals?|overall|std|forgetting)\b|^(mean|avg)_", re.IGNORECASE)
_AFTER = re.compile(r"after|train|learn", re.IGNORECASE)
_UNSEEN_AT_MOST, _SEEN_AT_LEAST = 5, 20  # percent: a class that was never trained is almost never predicted


@dataclass(frozen=True)
class Cell:
    text: str
    place: str

    @property
    def plain(self) -> str:
        return "".join(unicodedata.normalize("NFKC", self.text).lower().split()).lstrip("'")

    @property
    def is_blank(self) -> bool:
        return self.plain in _BLANKS

    @property
    def is_number(self) -> bool:
        return bool(_NUMBER.fullmatch(self.plain))

    @property
    def value(self) -> float:
        return float(self.plain.rstrip("%").replace(",", ".")) if self.is_number else np.nan


Cells = list[list[Cell]]


@dataclass(frozen=True)
class Matrix:
    rows: list[list[float]]
    unit: Unit
    rows_are: RowsAre


def read_matrix(grid: Grid, unit: Unit | None, rows_are: RowsAre | None, tasks: int | None) -> Matrix:
    """Whatever is None is found from the file, or asked for."""
    header, body = _table(grid)
    labels, cells = _square(body, tasks)
    if wrong := next((cell for row in cells for cell in row if not (cell.is_number or cell.is_blank)), None):
        raise InputError(f"{wrong.place} holds '{wrong.text}', which is not a number. Correct it, or leave it empty.")
    values = np.array([[cell.value for cell in row] for row in cells])
    unit = unit or _unit([cell for row in cells for cell in row if cell.is_number])
    values *= [[100 if unit == "fraction" and "%" not in cell.text else 1 for cell in row] for row in cells]
    rows_are = rows_are or _orientation(values, labels, header)

    rows = []
    for after in range(len(cells)):
        places = [(after, task) if rows_are == "after" else (task, after) for task in range(after + 1)]
        for row, column in places:
            if not 0 <= values[row, column] <= 100 + 1e-4:
                cell = cells[row][column]
                problem = "is empty" if cell.is_blank else f"holds {cell.text}, which is no accuracy as a {unit}"
                raise InputError(f"{cell.place} {problem}. Check it, and --rows and --unit.")
        rows.append([round(min(float(values[place]), 100), 4) for place in places])
    return Matrix(rows, unit, rows_are)


def _table(grid: Grid) -> tuple[list[str], Cells]:
    """The text above the columns, and the rows with numbers: no titles, comments, empty columns or summaries."""
    width = max(map(len, grid), default=0)
    rows = [
        [Cell(text, f"row {number}, column {column}") for column, text in enumerate(row + [""] * (width - len(row)), 1)]
        for number, row in enumerate(grid, 1)
        if any(text.strip() for text in row)
    ]
    numbered = [row for row in rows if any(cell.is_number for cell in row) and not re.match(r"#\s", row[0].text)]
    if not numbered:
        raise InputError("it holds no numbers. It should have a row of accuracies for each task learned.")
    above = rows[: rows.index(numbered[0])]
    header = [cell.text for cell in above[-1]] if above and sum(not cell.is_blank for cell in above[-1]) > 1 else []
    body = [row for row in numbered if not _SUMMARY.search(row[0].text)]
    kept = [
        column
        for column in range(width)
        if any(not row[column].is_blank for row in body)
        and not any(_SUMMARY.search(text) for text in (*header[column : column + 1], numbered[0][column].text))
    ]
    return [header[column] for column in kept if header], [[row[column] for column in kept] for row in body]


def _square(body: Cells, tasks: int | None) -> tuple[list[str], Cells]:
    """Takes off headers that are numbers and the rows' labels, in whichever way leaves a square."""
    found: dict[int, tuple[list[str], Cells]] = {}
    for top, left in ((top, left) for top in (0, 1) for left in (0, 1, 2)):
        cells = [row[left:] for row in body[top:]]
        if not cells or len(cells) != len(cells[0]) or tasks not in (None, len(cells)):
            continue
        edges = [*([body[0][left:]] if top else []), *([row[at] for row in body[top:]] for at in range(left))]
        if all(map(_are_labels, edges)):
            found[len(cells)] = [row[0].text for row in body[top:] if left], cells
    has_corner = len(found) > 1 and not body[0][0].is_number  # a blank or a word, where an accuracy would be
    if len(found) == 1 or has_corner:
        return found[min(found)]
    if found:
        raise InputError(
            f"its first row and column may be headers. Say which with --tasks {' or '.join(map(str, found))}."
        )
    size = f"{tasks} × {tasks}" if tasks else "square"
    raise InputError(
        f"its {len(body)} rows and {len(body[0]) if body else 0} columns are not a {size} matrix. "
        "Keep one run: a row for each task learned, and a column for each task tested."
    )


def _are_labels(cells: list[Cell]) -> bool:
    """Words, or a count from 0 or 1."""
    if not any(cell.is_number for cell in cells):
        return not all(cell.is_blank for cell in cells)
    return [cell.value for cell in cells] in (list(range(len(cells))), list(range(1, len(cells) + 1)))


def _unit(cells: list[Cell]) -> Unit:
    bare = [cell for cell in cells if "%" not in cell.text and cell.value > 0]
    above_one = sum(cell.value > 1 + 1e-6 for cell in bare)
    if bare and not above_one and any("%" in cell.text for cell in cells):
        raise InputError(f"some cells are percents, but {bare[0].place} may be a fraction. Say which with --unit.")
    if 0 < above_one < len(bare) / 2 and np.nanmax([cell.value for cell in bare]) < _UNSEEN_AT_MOST:
        odd = max(bare, key=lambda cell: cell.value)
        raise InputError(
            f"most cells are fractions, but {odd.place} holds {odd.text}. Correct it, or give --unit percent."
        )
    return "fraction" if bare and not above_one else "percent"


def _orientation(values: Floats, labels: list[str], header: list[str]) -> RowsAre:
    """The side of the diagonal that is empty, or next to nothing, is the tasks not yet seen."""
    above = np.triu_indices(len(values), 1)
    sides: dict[RowsAre, tuple[Floats, Floats]] = {
        "after": (values[above], values.T[above]),
        "tested": (values.T[above], values[above]),
    }
    for rows_are, (unseen, _) in sides.items():
        if np.isnan(unseen).all() or (unseen < 0).all():
            return rows_are
    by_labels, by_header = (
        bool(texts) and all(map(_AFTER.search, texts)) for texts in (labels, header[-len(values) :])
    )
    if by_labels != by_header:
        return "after" if by_labels else "tested"
    for rows_are, (unseen, seen) in sides.items():
        highest = np.nan_to_num(unseen).max()
        if highest == 0 or (highest <= _UNSEEN_AT_MOST and np.nan_to_num(seen).mean() >= _SEEN_AT_LEAST):
            return rows_are
    raise InputError(
        "both sides of the diagonal are filled, so it could be read either way. "
        "Give --rows after if each row is a point in training, or --rows tested if each row is one task."
    )
