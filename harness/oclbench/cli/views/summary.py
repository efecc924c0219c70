"""The closing summary of `bench run`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from oclbench.cli.views.output import print_table, results_flag
from oclbench.execution.workspace import Workspace
from oclbench.records.cell_runs import (
    Cells,
    as_measured,
)
from oclbench.records.cells import TableRuns, Value
from oclbench.records.manifests import load_manifests, merge
from oclbench.records.metrics import anytime_metrics, metric
from oclbench.records.record import Record, load_records
from oclbench.records.statistics import LEVEL, SIGNIFICANT, SPREADS
from oclbench.specs.tables import CellAddress

if TYPE_CHECKING:
    from oclbench.planning.plan import Plan


_GAINS = (
    "A gain is the paired difference from the baseline, with its 95% interval; "
    f"{SIGNIFICANT} marks p < {LEVEL} (paired t-test, uncorrected)."
)


def print_summary(console: Console, plan: Plan, records: Mapping[str, Record], results: Path) -> None:
    """Prints the cells and seeds that the command asked for, as a report would judge them; then each failure."""
    labels = {entry.setup.id: entry.label for entry in plan.entries}
    asked = [records[run.id] for entry in plan.entries for run in entry.runs]
    tables = _tables(plan, asked, results)
    for table_runs in tables:
        title = f"{table_runs.table.title}. " * (len(tables) > 1)
        console.print(f"\n{title}Mean ± {SPREADS[table_runs.table.spread]} over seeds:")
        _print_cells(console, table_runs, labels)
    console.print()
    for record in asked:
        if record.status != "done":
            console.print(_trouble(labels[record.setup], record, results), style="red", soft_wrap=True)
    console.print(f"For tables and figures: bench report{results_flag(results)}", soft_wrap=True)


def _tables(plan: Plan, asked: list[Record], results: Path) -> list[TableRuns]:
    """The command's tables as the folder holds them, but with only the seeds `asked` in the command's own cells."""
    setups, stored = {record.setup for record in asked}, load_manifests(results)[0].values()
    newest = {"created": math.inf}  # so that this command lays the table out, whatever has run beside it
    manifests = [
        merge([manifest.model_copy(update=newest), *(each for each in stored if each.identity == manifest.identity)])
        for manifest in plan.tables
        if any(cell.setup in setups for cell in manifest.cells)
    ]
    for cell in (cell for manifest in manifests for cell in manifest.cells if cell.setup in setups):
        cell.runs = {}  # or the seeds of other commands would count as missing
    others = {cell.setup for manifest in manifests for cell in manifest.cells} - setups
    earlier = [record for record in load_records(results)[0].values() if record.setup in others] if others else []
    cells = Cells([*asked, *earlier], results)
    return [TableRuns.of(manifest, cells) for manifest in manifests]


def _print_cells(console: Console, table_runs: TableRuns, labels: Mapping[str, str]) -> None:
    """Prints the cells whose setup has one of `labels`."""
    table, cells, order = table_runs.table, table_runs.cells, table_runs.unmarked.row_order
    places = [place for place in table.places if table_runs.cell(place).setup in labels]
    places.sort(key=lambda place: order.index(place.row))
    streams = [record.settings.get("stream") for place in places for record in cells[place].records if record.anytime]
    table_runs = table_runs.with_metrics(anytime_metrics(streams) if streams else ())
    rows = []
    for place in places:
        cell, (dataset, buffer, _) = cells[place], place.scenario
        lines = [table_runs.values[place, name] for name in table_runs.metrics]
        is_named = table.row_headers == ["Method"] or table.rows[place.row].equal_compute
        label = _label(table_runs, place) if is_named else labels[cell.setup]
        seeds, caveats = f"{len(cell.done)} of {len(cell.records)}", cell.absence or "; ".join(lines[0].caveats)
        rows.append([label, str(dataset), str(buffer), seeds, *map(_mean, lines), caveats])
        if lines[0].baseline:
            gains = [_gain(line) if line.metric in table.metrics_with_gain else "" for line in lines]
            baseline = _label(table_runs, other) if (other := table_runs.baselines[place]) else lines[0].baseline
            rows.append([f"  gain over {baseline}", "", "", "", *gains, lines[0].objection])
    headers = ["Method", "Dataset", "Buffer", "Seeds"]
    headers += [f"{of.group} {of.label}".strip() for of in map(table_runs.metric, table_runs.metrics)]
    headers += ["Caveats"] * any(row[-1] for row in rows)
    print_table(console, headers, [row[: len(headers)] for row in rows])
    if table_runs.baselines.keys() & set(places):
        console.print(_GAINS)
    if table.is_timed and table_runs.hardware:
        console.print("Times are of runs alone on {} (CPU threads: {}).".format(*table_runs.hardware))


def _label(table_runs: TableRuns, place: CellAddress) -> str:
    """The row's name and the column's label. A control is named by its compute in this column alone."""
    manifest, in_column = table_runs.unmarked, {place: table_runs.cell(place)}
    name = manifest.table.name_of(as_measured(manifest, in_column, place.row)) + manifest.mark_of(place.row)
    return "; ".join(filter(None, (name, place.scenario.label)))


def _mean(line: Value) -> str:
    return line.summary.text(metric(line.metric).decimals) if line.summary else "–"


def _gain(line: Value) -> str:
    if line.gain is None:
        return "–"
    mean, interval = line.gain.parts(metric(line.metric).decimals)
    return f"{mean}{line.gain.mark} {interval}".strip() + f" (n={line.gain.seeds})" * (line.gain.seeds < line.n)


def _trouble(label: str, record: Record, results: Path) -> str:
    log = Workspace(results).log(record.id)
    advice = f" See {log}; the same command tries it again." * (record.status == "failed")
    run = f"{label} {record.dataset} M={record.buffer} seed {record.seed}"
    return f"{run} {record.status}: {str(record.error).removesuffix('.')}.{advice}"
