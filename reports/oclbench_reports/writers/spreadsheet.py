"""A sheet as a data frame and as CSV: one row for each cell and metric, at full precision."""

import pandas as pd

from oclbench.specs.tables import CellAddress
from oclbench_reports.keys import macro_key
from oclbench_reports.sheet import Sheet
from oclbench_reports.values import CellValue

_COLUMNS = (
    "table row method dataset buffer column metric mean spread spread_kind n best left_out published verdict key origin"
    " caveats"
)
_GAIN_COLUMNS = {
    **dict.fromkeys(["gain", "gain_low", "gain_high", "p", "cost"], float),
    **{"gain_n": int, "baseline": str, "gain_note": str},
}


def to_frame(sheet: Sheet) -> pd.DataFrame:
    rows = [_row(sheet, place, name, value) for (place, name), value in sheet.values.by_cell.items()]
    frame = pd.DataFrame(rows, columns=_COLUMNS.split()).astype(dict.fromkeys(["mean", "spread", "published"], float))
    if any(row.equal_compute for row in sheet.table_runs.table.rows):
        frame["compute_ratio"] = [sheet.table_runs.cell(place).compute_ratio for place, _ in sheet.values.by_cell]
    if not sheet.values.gains:
        return frame
    gains = pd.DataFrame([_gain(sheet, *key) for key in sheet.values.by_cell], columns=list(_GAIN_COLUMNS))
    return frame.join(gains.astype(_GAIN_COLUMNS))


def to_csv(sheet: Sheet) -> str:
    return to_frame(sheet).map(_as_text).to_csv(index=False, lineterminator="\n")


def _row(sheet: Sheet, place: CellAddress, name: str, value: CellValue) -> list[object]:
    table, summary, comparison = sheet.table_runs.table, value.summary, sheet.comparisons.get((place, name))
    troubles = sheet.table_runs.cell(place).troubles().items()
    return [
        *(
            sheet.name,
            table.name_of(sheet.table_runs.shown_row(place.row)),
            table.rows[place.row].method,
            *place.scenario,
            name,
        ),
        *((summary.mean, summary.spread) if summary else (None, None)),
        *(table.spread, value.count, int(value.is_best)),
        "; ".join(f"{reason} {' '.join(map(str, seeds))}" for reason, seeds in troubles),
        *((comparison.published.mean, comparison.verdict) if comparison else (None, "")),
        macro_key(sheet.keys[place], name),
        _origin(sheet, place, value),
        "; ".join(value.caveats),
    ]


def _gain(sheet: Sheet, place: CellAddress, name: str) -> list[object]:
    table_runs, value = sheet.table_runs, sheet.values.gains.get((place, name))
    if value is None:
        return [*[None] * 5, 0, "", ""]
    pairing, gain = table_runs.pairings[place], value.gain
    notes = [pairing.objection, *value.caveats, "only one side was tuned" * table_runs.is_tuned_alone(place)]
    return [
        *((gain.mean, *(gain.interval or (None, None)), gain.p) if gain else [None] * 4),
        *(pairing.cost, value.count, table_runs.baseline_name(place), "; ".join(filter(None, notes))),
    ]


def _origin(sheet: Sheet, place: CellAddress, value: CellValue) -> str:
    if value.summary is None:
        return "published" if value.quoted else ""
    return "stale" if "stale" in value.caveats else sheet.table_runs.manifest.kind_of(place.row) or "run"


def _as_text(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
