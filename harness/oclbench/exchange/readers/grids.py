"""Reads any saved array or table as rows of cells: text, JSON, a printed array, NumPy's files or a workbook."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from oclbench.exchange.matrix import chosen
from oclbench.support.errors import InputError
from oclbench.support.tabular import Rows, TableFile, delimiter_of, require_at_most

_MOST_JSON_PARTS, _DEEPEST = 200_000, 100
_INVISIBLE = r"[\s\x00-\x1f\ufeff]*+"
_JSON = re.compile(rf"{_INVISIBLE}([\[{{](?:.*[^\s\x00-\x1f])?){_INVISIBLE}", re.DOTALL)
_PRINTED_ARRAY = re.compile(r"\[(?:\s*+\[[^][]*+][\s,.]*+)++]")
_NUMBERS = re.compile(r"""\d(?:[\d.,;|\t \xa0%"']|[eE][-+]?\d)*+""")  # a run of them, with whatever divides them


def from_text(file: TableFile, text: str, key: str | None) -> tuple[str, Rows]:
    """The name of the entry that was read, if it has one, and its rows. `key` chooses among a JSON file's entries."""
    document = _JSON.fullmatch(text)
    if not document and file.path.suffix.lower() != ".json":
        # The last of the fullest rows, since a title or a date comes first.
        runs = _NUMBERS.findall(text)
        return "", file.rows(text, delimiter_of(max(reversed(runs), key=_weight, default="")))
    text = document[1] if document else text
    require_at_most(_MOST_JSON_PARTS, text.count("[") + text.count("{"), "lists and objects")
    try:
        tables = dict(_tables_in(json.loads(text), "", 0))
    except RecursionError:
        raise InputError(f"it is nested over {_DEEPEST} deep. Save the matrix alone, in a new file.") from None
    except json.JSONDecodeError:
        if rows := printed_array(text):
            return "", rows
        raise
    name = "" if "" in tables else chosen(tables, key)
    return name, _json_grid(file, tables[name])


def from_binary(file: TableFile, key: str | None) -> tuple[str, Rows] | None:
    """As `from_text`, or None if it is text. `key` chooses among the arrays of an `.npz` file, or among sheets."""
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


def printed_array(text: str) -> Rows | None:
    """The array that `text` starts with, as Python or NumPy prints it."""
    if not (found := _PRINTED_ARRAY.match(text)):
        return None
    if "..." in found[0]:
        raise InputError("NumPy printed only the corners of its matrix. Import a file that has all of it.")
    return [row.split() for row in re.findall(r"\[([^][]*)]", re.sub(r"np\.\w+|[(),]", " ", found[0]))]


def _has_two_numbers(row: list[str]) -> bool:
    return sum(bool(_NUMBERS.fullmatch(cell)) for cell in row) > 1


def _weight(run: str) -> int:
    return len(re.findall(r"[\d.]+", run))


def _parts(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value


def _tables_in(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    """A table is a list or object of lists or objects of plain values."""
    if not isinstance(value, list | dict):
        return
    if depth > _DEEPEST:
        raise RecursionError
    named = value.items() if isinstance(value, dict) else enumerate(value)
    inner = [(key, part) for key, part in named if isinstance(part, (list, dict))]
    if 0 < len(inner) == len(value) and not any({list, dict} & set(map(type, _parts(row))) for _, row in inner):
        yield path, value
        return
    for key, part in inner:
        yield from _tables_in(part, f"{path}.{key}".lstrip(".")[-200:], depth + 1)


def _json_grid(file: TableFile, table: Any) -> Rows:
    """Keys become headers and labels, in brackets so that none is taken for a number."""
    outer = list(_parts(table))
    names = list(dict.fromkeys(name for row in outer if isinstance(row, dict) for name in row))
    file.require_cells(len(outer) * max(len(names), *map(len, outer)))
    values = ([row.get(name) for name in names] if isinstance(row, dict) else row for row in outer)
    rows = [["null" if cell is None else str(cell) for cell in row] for row in values]
    if isinstance(table, dict):
        rows = [[f"[{name}]", *row] for name, row in zip(table, rows, strict=True)]
    return [[""] * isinstance(table, dict) + [f"[{name}]" for name in names], *rows] if names else rows
