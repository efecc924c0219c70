"""Reads a text file or a workbook as rows of cells, whichever program saved it. Callers decide what the cells mean."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from charset_normalizer import from_path

from oclbench.support.errors import InputError, first_line, shortened

Rows = list[list[str]]  # with the empty ones, so that a row's place is its number in a spreadsheet

WORKBOOKS = (".xlsx", ".xlsm")
# What Excel and Notepad save, in order of preference. Among all code pages, the library misreads short files.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "utf_16_le"]
_DELIMITERS = "\t;|, "  # in order of preference: a comma may be a decimal mark, and a space part of a name
_INVISIBLE = " \t\n\xa0\ufeff\u200b\x00\x1a"
_DAMAGE = (ValueError, TypeError, LookupError, SyntaxError, EOFError, zipfile.BadZipFile, zlib.error)


class TableFile:
    """A file of at most so many megabytes and cells. Its errors call it "it", for the caller to name."""

    def __init__(self, path: Path, most_megabytes: int = 20, most_cells: int = 1_100_000) -> None:
        self.path, self._most_megabytes, self._most_cells = path, most_megabytes, most_cells
        self.is_workbook = path.suffix.lower() in WORKBOOKS
        if not path.is_file():
            raise InputError("it is a folder. Name one file." if path.is_dir() else "there is no such file.")
        self.require_bytes(path.stat().st_size, "MB")

    def require_bytes(self, count: int, unit: str = "MB once unpacked") -> None:
        require_at_most(self._most_megabytes, -(-count // 2**20), unit)

    def require_cells(self, count: int) -> None:
        require_at_most(self._most_cells, count, "cells")

    def text(self) -> str:
        """Its text, with every line end as a newline."""
        # Its own ranking, and its usual threshold, take names such as "20 ℃" for a wrong encoding.
        fitting = from_path(self.path, cp_isolation=_ENCODINGS, threshold=1)
        decoded = min(fitting, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
        if decoded is None:
            raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, or as .xlsx.")
        return re.sub(r"\r+\n|\r", "\n", str(decoded))

    def rows(self, text: str, delimiter: str) -> Rows:
        if delimiter == " ":  # columns may be aligned by any run of spaces and tabs
            text = "\n".join(line.strip() for line in text.replace("\t", " ").split("\n"))
        self.require_cells(re.subn(f"\n|[{delimiter}] *", "", text)[1])
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            return list(map(_trimmed, reader))
        except csv.Error:
            raise InputError(f"a field near line {reader.line_num:,} is too long. Close any open quote.") from None

    def sheets(self) -> dict[str, Rows]:
        """The sheets that hold anything, by name. A formula gives the value that was last computed."""
        from openpyxl import load_workbook

        try:
            with zipfile.ZipFile(self.path) as archive:
                self.require_bytes(sum(each.file_size for each in archive.filelist if "/media/" not in each.filename))
            with closing(load_workbook(self.path, data_only=True, read_only=True)) as workbook:
                sheets, scanned = dict[str, Rows](), 0
                for sheet in workbook.worksheets:
                    sheet.reset_dimensions()  # one formatted cell, far away, would widen every row
                    for row in sheet.values:
                        self.require_cells(scanned := scanned + max(1, len(row)))
                        sheets.setdefault(sheet.title, []).append(_trimmed(_texts(row)))
        except _DAMAGE as error:
            raise InputError(f"it is not a whole workbook ({shortened(first_line(error))}). Save it again.") from None
        return {name: rows for name, rows in sheets.items() if any(rows)}


def delimiter_of(sample: str) -> str:
    """The delimiter in `sample`, which is one full row or a part of one. On a whole triangle the sniffer fails."""
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    # The sniffer would let any quoted word decide. The space is its answer for a row of one field.
    return sniffer.sniff(re.sub("[\"'\n]", "", sample) + " ", _DELIMITERS).delimiter


def is_comment(row: list[str]) -> bool:
    return bool(row and re.match(r"#(\s|$)", row[0]))


def require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise InputError(f"it is too large: the limit is {limit:,} {what}. Save only what is needed, in a new file.")


def _texts(row: Iterable[object]) -> Iterator[str]:
    return ("" if cell is None else str(cell) for cell in row)


def _trimmed(row: Iterable[str]) -> list[str]:
    """Without the space around each cell, or the empty cells at the end."""
    cells = [cell.strip(_INVISIBLE) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
