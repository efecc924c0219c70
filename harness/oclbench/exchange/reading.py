"""Reads an accuracy matrix from a file: a library's log, or a table as text, JSON, NumPy's arrays or a workbook."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oclbench.exchange import libraries
from oclbench.exchange.matrix import Choices, Matrix, chosen, require_whole
from oclbench.exchange.tables import filled_rows, printed_array, read_table
from oclbench.support.errors import InputError, first_line, shortened
from oclbench.support.tabular import Rows, TableFile, delimiter_of, require_at_most

_OF_LOGS = (libraries.read_mammoth, libraries.read_pycil, libraries.read_facil_log, libraries.read_avalanche_log)
_DAMAGE = (ValueError, EOFError, LookupError, SyntaxError, MemoryError, RecursionError, zipfile.BadZipFile, zlib.error)
# Both are matched against lower-case words with one space between them.
_TASK_AWARE = re.compile(
    r"\b(task ?(il|aware|inc|incremental|oracle)|taw|til|multi ?head(ed)?|(with|given|known|oracle) task (id|label)\w*"
    r"|task (id|label)\w* (given|known))\b"
)
_TASK_AGNOSTIC = re.compile(r"\b(not?|non|without) (task|multi) ?\w*")
_MOST_JSON_PARTS = 200_000
_INVISIBLE = r"[\s\x00-\x1f\ufeff]*+"
_JSON = re.compile(rf"{_INVISIBLE}(?:(?:array|tensor)\()?([\[{{](?:.*[^\s\x00-\x1f])?){_INVISIBLE}", re.DOTALL)
_NUMBERS = re.compile(r"""\d(?:[\d.,;|\t \xa0%"']|[eE][-+]?\d)*+""")  # a run of them, with whatever divides them


def read_matrix(path: Path, choices: Choices) -> Matrix:
    """The whole run that a file holds. Errors call the file "it", for the caller to name."""
    if (suffix := path.suffix.lower()) in (".pt", ".pth", ".pkl", ".pickle", ".xls", ".ods"):
        raise InputError(f"{suffix} files are not read. Save the matrix as CSV, TSV, JSON, .npy or .xlsx.")
    try:
        matrix, names = _read(TableFile(path), choices)
    except _DAMAGE as error:
        reason = shortened(first_line(error))
        raise InputError(f"it cannot be read ({reason}). Correct it, or save the matrix as plain CSV.") from None
    rows = [[round(value, 4) for value in row] for row in matrix.rows]
    require_whole(rows, choices.tasks)
    return replace(matrix, rows=rows, task_aware=matrix.task_aware or _is_called_task_aware(path, names))


def _read(file: TableFile, choices: Choices) -> tuple[Matrix, list[str]]:
    """The matrix, and all the words that come with it."""
    if (found := _from_binary(file, choices.key)) is None:
        text = file.text()
        for read_log in _OF_LOGS:
            if matrix := read_log(text, choices):
                return matrix, []
        found = _from_text(file, text, choices.key)
    entry, grid = found
    file.require_cells(sum(map(bool, grid)) * max(map(len, grid), default=0))
    table, choices = filled_rows(grid), replace(choices, key=entry or choices.key)
    libraries.refuse_summaries(table, file.path)
    matrix = (
        libraries.read_avalanche_csv(table, choices)
        or libraries.read_avalanche_metrics(table, choices)
        or read_table(table, file.path, choices)
    )
    return matrix, [entry, *(" ".join(row) for row in grid if any(map(str.isalpha, "".join(row))))]


def _is_called_task_aware(path: Path, names: list[str]) -> bool:
    """Whether its names say that task identities were used. A folder's whole name must, as in task-il/."""

    def spelt(name: str) -> str:
        return _TASK_AGNOSTIC.sub("", " ".join(re.findall("[a-z]+", name.lower())))

    folders = path.resolve().parts[-4:-1]
    return any(_TASK_AWARE.search(spelt(name)) for name in (path.stem, *names)) or any(
        _TASK_AWARE.fullmatch(spelt(folder)) for folder in folders
    )


def _from_text(file: TableFile, text: str, key: str | None) -> tuple[str, Rows]:
    """The name of the entry that was read, if it has one, and its rows. `key` chooses among a JSON file's entries."""
    document = _JSON.fullmatch(text)
    if not document and file.path.suffix.lower() != ".json":
        # The last of the fullest rows, since a title or a date comes first.
        runs = _NUMBERS.findall(text)
        return "", file.rows(text, delimiter_of(max(reversed(runs), key=_weight, default="")))
    text = document[1] if document else text
    require_at_most(_MOST_JSON_PARTS, text.count("[") + text.count("{"), "lists and objects")
    try:
        tables = dict(_tables_in(json.loads(text), ""))
    except json.JSONDecodeError:
        if rows := printed_array(text):
            return "", rows
        raise
    name = "" if "" in tables else chosen(tables, key)
    return name, _json_grid(file, tables[name])


def _from_binary(file: TableFile, key: str | None) -> tuple[str, Rows] | None:
    """As `_from_text`, or None if it is text. `key` chooses among the arrays of an `.npz` file, or among sheets."""
    if file.is_workbook:
        sheets = {name: rows for name, rows in file.sheets().items() if any(map(_has_two_numbers, rows))}
        return (name := chosen(sheets, key)), sheets[name]
    if file.path.suffix.lower() not in (".npy", ".npz"):
        return None
    name, array = "", np.load(file.path, mmap_mode="r", allow_pickle=False)
    if not isinstance(array, np.ndarray):
        with array as archive:
            members = {each.filename.removesuffix(".npy"): each for each in archive.zip.filelist}
            file.require_bytes(members[name := chosen(members, key)].file_size)
            array = np.asarray(archive[members[name].filename])
    file.require_cells(max((array.size, *array.shape)))
    if array.squeeze().ndim > 2:
        raise InputError(f"its array has the shape {array.shape}. Save one run's matrix in each file.")
    return name, [[str(value) for value in row] for row in np.atleast_2d(np.array(array).squeeze())]


def _has_two_numbers(row: list[str]) -> bool:
    return sum(bool(_NUMBERS.fullmatch(cell)) for cell in row) > 1


def _weight(run: str) -> int:
    return len(re.findall(r"[\d.]+", run))


def _parts(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value


def _tables_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Each table in a JSON value, with its dotted path. A table is a list or object of flat lists or objects."""
    if not isinstance(value, list | dict):
        return
    named = value.items() if isinstance(value, dict) else enumerate(value)
    inner = [(key, part) for key, part in named if isinstance(part, (list, dict))]
    if 0 < len(inner) == len(value) and not any({list, dict} & set(map(type, _parts(row))) for _, row in inner):
        yield path, value
        return
    for key, part in inner:
        yield from _tables_in(part, f"{path}.{key}".lstrip(".")[-200:])


def _json_grid(file: TableFile, table: Any) -> Rows:
    """A JSON table's rows. Keys become headers and labels, in brackets so that none is taken for a number."""
    outer = list(_parts(table))
    names = list(dict.fromkeys(name for row in outer if isinstance(row, dict) for name in row))
    file.require_cells(len(outer) * max(len(names), *map(len, outer)))
    values = ([row.get(name) for name in names] if isinstance(row, dict) else row for row in outer)
    rows = [["null" if cell is None else str(cell) for cell in row] for row in values]
    if isinstance(table, dict):
        rows = [[f"[{name}]", *row] for name, row in zip(table, rows, strict=True)]
    return [[""] * isinstance(table, dict) + [f"[{name}]" for name in names], *rows] if names else rows
