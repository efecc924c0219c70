"""A sheet without the rows and columns in which nothing has been run, so that a few results are not lost in dashes."""

from dataclasses import replace
from itertools import compress

from oclbench_reports.captions import gap_notes
from oclbench_reports.sheet import Sheet, SheetLine


def trimmed(sheet: Sheet) -> Sheet:
    """The same object if nothing is left out."""
    cells = sheet.table_runs.shown_cells.items()
    begun = {place for place, cell in cells if cell.is_asked}
    quoted = {place for (place, _), value in sheet.values.by_cell.items() if value.quoted}
    # A published number that stands in for a baseline is of use only beside one of ours.
    scenarios = {place.scenario for place in begun}
    wanted = begun | {place for place in quoted if place.scenario in scenarios}

    lines = [line for line in sheet.lines if any(place in wanted for place, _ in line.cells)]
    kept = [any(line.cells[at][0] in wanted for line in lines) for at in range(len(sheet.columns))]
    lines = [replace(line, cells=list(compress(line.cells, kept))) for line in lines]
    shown = {place for line in lines for place, _ in line.cells}
    keys = {place: key for place, key in sheet.keys.items() if place in shown}
    if all(kept) and len(lines) == len(sheet.lines):
        return sheet

    needless = _gap_notes(sheet.lines) - _gap_notes(lines)
    remarks = [note for note in sheet.remarks if note not in needless]
    remarks.append("Rows and columns with nothing run are left out.")
    columns = list(compress(sheet.columns, kept))
    return replace(sheet, columns=columns, lines=lines, keys=keys, remarks=remarks)


def _gap_notes(lines: list[SheetLine]) -> set[str]:
    return set(gap_notes([value for line in lines for _, value in line.cells]))
