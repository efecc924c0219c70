"""Reads an accuracy matrix from a file. Each library's reader returns None unless the format is its own."""

import re
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from oclbench.exchange.matrix import Choices, Matrix, require_whole
from oclbench.exchange.readers import avalanche, grids, libraries
from oclbench.exchange.readers.square import filled_rows
from oclbench.exchange.readers.tables import read_table
from oclbench.support.errors import InputError, first_line, shortened
from oclbench.support.tabular import TableFile

_OF_LOGS = (libraries.read_mammoth, libraries.read_pycil, libraries.read_facil_log, avalanche.read_log)
_OF_TABLES = (avalanche.read_csv, avalanche.read_metrics, libraries.read_facil_results, libraries.read_mkd_ocl)
_DAMAGE = (ValueError, EOFError, LookupError, SyntaxError, MemoryError, zipfile.BadZipFile, zlib.error)
# Both are matched against lower-case words with one space between them.
_TASK_AWARE = re.compile(
    r"\b(task ?(il|aware|inc|incremental|oracle)|taw|til|multi ?head(ed)?|(with|given|known|oracle) task (id|label)\w*"
    r"|task (id|label)\w* (given|known))\b"
)
_TASK_AGNOSTIC = re.compile(r"\b(not?|non|without) (task|multi) ?\w*")


def read_matrix(path: Path, choices: Choices) -> Matrix:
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
    if (found := grids.from_binary(file, choices.key)) is None:
        text = file.text()
        for read_log in _OF_LOGS:
            if matrix := read_log(text, choices):
                return matrix, []
        found = grids.from_text(file, text, choices.key)
    entry, grid = found
    file.require_cells(sum(map(bool, grid)) * max(map(len, grid), default=0))
    table, choices = filled_rows(grid), replace(choices, key=entry or choices.key)
    own_formats = (read(table, file.path, choices) for read in _OF_TABLES)
    matrix = next(filter(None, own_formats), None) or read_table(table, file.path, choices)
    return matrix, [entry, *(" ".join(row) for row in grid if any(map(str.isalpha, "".join(row))))]


def _is_called_task_aware(path: Path, names: list[str]) -> bool:
    """A folder counts only if that is its whole name, as with Mammoth's task-il/DATASET/MODEL."""

    def spelt(name: str) -> str:
        return _TASK_AGNOSTIC.sub("", " ".join(re.findall("[a-z]+", name.lower())))

    folders = path.resolve().parts[-4:-1]
    return any(_TASK_AWARE.search(spelt(name)) for name in (path.stem, *names)) or any(
        _TASK_AWARE.fullmatch(spelt(folder)) for folder in folders
    )
