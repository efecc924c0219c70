"""A sheet as a Markdown table, and as a data frame or CSV with a line for each cell and metric."""

import re

import pandas as pd

from oclbench.records.cells import Value
from oclbench_reports.sheet import Sheet, macro_key
from oclbench_reports.values import CellValue

_FLOATS = ("mean", "spread", "published", "gain", "gain_low", "gain_high", "p", "cost", "rank")


def escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(text.split()))


def to_markdown(sheet: Sheet) -> str:
    """The caption, the table and its notes. Markdown has one row of headings, so each column's are joined."""
    headers = [*sheet.corner, *(" ".join(filter(None, path)) for path in sheet.columns)]
    rows = [[escape(text) for text in headers], ["---"] * len(sheet.corner) + ["---:"] * len(sheet.columns)]
    for section, lines in sheet.sections:
        if section:
            rows.append([f"*{escape(section)}*", *[""] * (len(headers) - 1)])
        rows += [[*map(escape, line.labels), *(_cell(value) for _, value in line.cells)] for line in lines]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join(filter(None, [escape(sheet.caption), grid, escape(sheet.notes)])) + "\n"


def _cell(value: CellValue) -> str:
    marks = f"<sup>{escape(value.marks)}</sup>" if value.marks else ""
    if value.gain:
        mean, interval = value.gain.parts(value.decimals)
        return f"{mean}{marks} {escape(interval)}".strip()
    text = value.shown.text(value.decimals) if value.shown else escape(value.text)
    return (f"**{text}**" if value.is_best else text) + marks


def to_frame(sheet: Sheet) -> pd.DataFrame:
    """The shown lines of the table of cells, with the columns that the CSV documents."""
    table_runs, lines = sheet.table_runs, [sheet.table_runs.values[key] for key in sheet.values.by_cell]
    frame = pd.DataFrame([_columns(sheet, line) for line in lines])
    if any(row.equal_compute for row in table_runs.table.rows):
        frame["compute_ratio"] = [line.compute_ratio for line in lines]
    if table_runs.table.rank:
        frame["rank"] = [table_runs.ranks.get(line.place.row) for line in lines]
    if table_runs.paired:
        frame = frame.join(pd.DataFrame([_gain_columns(sheet, line) for line in lines]))
    return frame.astype({name: float for name in _FLOATS if name in frame})


def to_csv(sheet: Sheet) -> str:
    return to_frame(sheet).map(_as_text).to_csv(index=False, lineterminator="\n")


def _columns(sheet: Sheet, line: Value) -> dict[str, object]:
    table_runs, table, (row, scenario) = sheet.table_runs, sheet.table_runs.table, line.place
    shown, comparison = sheet.values.by_cell[line.place, line.metric], sheet.comparisons.get((line.place, line.metric))
    origins = [each for each in ("stale", "shipped") if each in line.caveats]
    origin = (*origins, table_runs.manifest.kind_of(row) or "run")[0]
    return {
        "table": line.table,
        "row": table_runs.full_name(row),
        "method": table.rows[row].method,
        "dataset": scenario.dataset,
        "buffer": scenario.buffer,
        "column": scenario.label,
        "metric": line.metric,
        "mean": line.mean,
        "spread": line.spread,
        "spread_kind": table.spread,
        "n": line.n,
        "best": int(shown.is_best),
        "left_out": "; ".join(f"{reason} {' '.join(map(str, seeds))}" for reason, seeds in line.left_out.items()),
        "published": comparison.published.mean if comparison else None,
        "verdict": comparison.verdict if comparison else "",
        "key": macro_key(sheet.keys[line.place], line.metric),
        "origin": origin if line.n else "published" * bool(shown.quoted),
        "caveats": "; ".join(line.caveats),
    }


def _gain_columns(sheet: Sheet, line: Value) -> dict[str, object]:
    gain, is_one_sided = line.gain, sheet.table_runs.is_tuned_alone(line.place)
    low, high = gain.interval if gain and gain.interval else (None, None)
    notes = [line.objection, *line.gain_caveats, "only one side was tuned" * is_one_sided]
    return {
        "gain": gain and gain.mean,
        "gain_low": low,
        "gain_high": high,
        "p": gain and gain.p,
        "cost": line.cost,
        "gain_n": gain.seeds if gain else 0,
        "baseline": line.baseline,
        "gain_note": "; ".join(filter(None, notes)),
    }


def _as_text(value: object) -> object:
    """Quotes text that starts like a formula, which a spreadsheet would run."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
