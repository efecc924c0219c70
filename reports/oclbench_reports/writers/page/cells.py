"""What a cell opens to: the runs behind it, its verdict, its settings and its command."""

from typing import Any

from oclbench.records.metrics import metric
from oclbench.specs.settings import as_assignments
from oclbench.specs.tables import CellAddress
from oclbench_reports.keys import macro_key
from oclbench_reports.listings import difference_text, metric_name
from oclbench_reports.sheet import Sheet


def _gains(sheet: Sheet, place: CellAddress) -> list[str]:
    table_runs = sheet.table_runs
    if place not in table_runs.pairings:
        return []
    if objection := table_runs.pairings[place].objection:
        return [f"None is given: {objection}"]
    return [
        f"{metric_name(name)} minus that of {table_runs.baseline_name(place)}: "
        f"{difference_text(gain.mean, gain.interval)}, n = {gain.seeds}"
        + ("" if gain.p is None else f", p = {gain.p:.2g}")
        for name in table_runs.table.metrics
        if (gain := sheet.values.gains[place, name].gain)
    ]


def details(sheet: Sheet, place: CellAddress) -> dict[str, Any]:
    table_runs, cell, names = sheet.table_runs, sheet.table_runs.cell(place), sheet.table_runs.table.metrics
    values = [(cell.by_seed(metric(name)), metric(name).decimals) for name in names]
    runs = [
        {
            "seed": record.seed,
            "numbers": [
                f"{each[record.seed]:z.{decimals}f}" if record.seed in each else "" for each, decimals in values
            ],
            "status": record.status + (f": {record.error}" if record.error else ""),
            "device": record.execution.device if record.execution else "",
            "id": record.id,
        }
        for record in cell.records
    ]
    runs += [
        {"seed": seed, "numbers": [""] * len(names), "status": "missing", "device": "", "id": ""}
        for seed in cell.missing_seeds
    ]
    verdicts = [
        {"metric": metric_name(name), "of": found, "difference": difference_text(found.difference, found.interval)}
        for name in names
        if (found := sheet.comparisons.get((place, name)))
    ]
    settings = cell.records[0].options | cell.records[0].settings if cell.records else {}
    seeds = sorted([*(record.seed for record in cell.records), *cell.missing_seeds]) or range(table_runs.table.seeds)
    return {
        "title": table_runs.place_name(place),
        "caveats": cell.caveats,
        "metrics": [metric_name(name) for name in names],
        "runs": runs,
        "absence": cell.absence and f"No result: {cell.absence}",
        "gains": _gains(sheet, place),
        "verdicts": verdicts,
        "settings": sorted(as_assignments(settings)),
        "data": cell.records[0].data if cell.records else None,
        "command": table_runs.planned[place].command(seeds) if place in table_runs.planned else "",
        "macros": {
            metric_name(name): macro_key(sheet.keys[place], name)
            for name in names
            if sheet.values.by_cell[place, name].summary
        },
    }
