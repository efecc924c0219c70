"""The closing summary of `bench run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from rich.console import Console

from oclbench.cli.views.output import print_table, results_flag
from oclbench.execution.workspace import Workspace
from oclbench.records.cells import CellRuns, with_seed_marks
from oclbench.records.controls import as_measured, with_compute
from oclbench.records.gains import SIGNIFICANT, Pairing, counterparts
from oclbench.records.manifests import Link, Manifest
from oclbench.records.metrics import Metric, anytime_metrics, metric
from oclbench.records.record import PREDICTOR_ADVICE, Record, load_records
from oclbench.records.statistics import LEVEL, summarise
from oclbench.specs.tables import CellAddress, Scenario, Table

if TYPE_CHECKING:
    from oclbench.planning.plan import Plan


Runs = dict[str, list[Record]]  # by setup
_SPREADS = {"std": "standard deviation", "ci95": "half of the 95% confidence interval"}
_GAINS = (
    "A gain is the paired difference from the baseline, with its 95% interval; "
    f"{SIGNIFICANT} marks p < {LEVEL} (paired t-test, uncorrected)."
)


def print_summary(console: Console, plan: Plan, records: Mapping[str, Record], results: Path) -> None:
    runs = {entry.setup.id: [records[run.id] for run in entry.runs] for entry in plan.entries}
    labels = {entry.setup.id: entry.label for entry in plan.entries}
    tables = [manifest for manifest in plan.tables if any(cell.setup in runs for cell in manifest.cells)]
    earlier = _baselines_not_in(runs, tables, results)
    for manifest in tables:
        title = f"{manifest.table.title}. " * (len(tables) > 1)
        console.print(f"\n{title}Mean ± {_SPREADS[manifest.table.spread]} over seeds:")
        _print_cells(console, manifest, _cells(manifest, earlier | runs), labels)
    console.print()
    for setup, own in runs.items():
        for record in own:
            if record.status != "done":
                console.print(_trouble(labels[setup], record, results), style="red", soft_wrap=True)
    console.print(f"For tables and figures: bench report{results_flag(results)}", soft_wrap=True)


def _baselines_not_in(runs: Runs, tables: Sequence[Manifest], results: Path) -> Runs:
    """The runs of baselines, and of the rows that controls match, that this command did not ask for."""
    wanted = set[str]()
    for each, link in product(tables, get_args(Link)):
        linked = (number for number, row in enumerate(each.table.rows) if getattr(row, link))
        rows = {other for number in linked for other in each.baseline_rows(number, link)}
        wanted |= {cell.setup for cell in each.cells if cell.row in rows}
    if not (wanted := wanted - runs.keys()):
        return {}
    stored = load_records(results)[0].values()
    return {setup: [record for record in stored if record.setup == setup] for setup in wanted}


def _cells(manifest: Manifest, runs: Runs) -> dict[CellAddress, CellRuns]:
    columns: dict[Scenario, dict[CellAddress, CellRuns]] = {}
    for cell in manifest.cells:
        own = CellRuns(cell.setup, runs.get(cell.setup, []), tuned_for_other_code=cell.tuned_for_other_code)
        predictor = manifest.table.rows[cell.row].predictor
        columns.setdefault(cell.place.scenario, {})[cell.place] = own.of_predictor(predictor)
    return with_compute(manifest, {at: cell for own in columns.values() for at, cell in with_seed_marks(own).items()})


def _print_cells(
    console: Console, manifest: Manifest, cells: Mapping[CellAddress, CellRuns], labels: Mapping[str, str]
) -> None:
    """Only the cells whose setup has one of `labels` were asked for."""
    table, order, over = manifest.table, manifest.row_order, counterparts(manifest, cells)
    places = sorted((at for at, cell in cells.items() if cell.setup in labels), key=lambda at: order.index(at.row))
    streams = [record.settings.get("stream") for place in places for record in cells[place].records if record.anytime]
    metrics = {name: _metric(name) for name in [*table.metrics, *(anytime_metrics(streams) if streams else ())]}
    rows = []
    for place in places:
        cell, (dataset, buffer, _) = cells[place], place.scenario
        is_named = table.row_headers == ["Method"] or table.rows[place.row].equal_compute
        label = _label(manifest, cells, place) if is_named else labels[cell.setup]
        numbers = [_summary(cell, of, table) for of in metrics.values()]
        seeds, caveats = f"{len(cell.done)} of {len(cell.records)}", cell.absence or "; ".join(cell.caveats)
        rows.append([label, str(dataset), str(buffer), seeds, *numbers, caveats])
        if place in over:
            pairing = Pairing(cell, cells.get(other, CellRuns()) if (other := over[place]) else CellRuns())
            gains = [_gain(pairing, of) if name in table.metrics_with_gain else "" for name, of in metrics.items()]
            baseline = _label(manifest, cells, other) if other else table.rows[place.row].baseline
            rows.append([f"  gain over {baseline}", "", "", "", *gains, pairing.objection])
    headers = ["Method", "Dataset", "Buffer", "Seeds", *(f"{of.group} {of.label}".strip() for of in metrics.values())]
    headers += ["Caveats"] * any(row[-1] for row in rows)
    print_table(console, headers, [row[: len(headers)] for row in rows])
    if over.keys() & set(places):
        console.print(_GAINS)


def _label(manifest: Manifest, cells: Mapping[CellAddress, CellRuns], place: CellAddress) -> str:
    in_column = {place: cells[place]} if place in cells else {}
    name = manifest.table.name_of(as_measured(manifest, in_column, place.row)) + manifest.mark_of(place.row)
    return "; ".join(filter(None, (name, place.scenario.label)))


def _metric(name: str) -> Metric:
    """As in a report, a time counts only if the run had its device to itself."""
    of = metric(name)
    alone = replace(of, of=lambda run: of.of(run) if run.execution and not run.execution.neighbours else None)
    return alone if of.is_timing else of


def _summary(cell: CellRuns, of: Metric, table: Table) -> str:
    values = list(cell.by_seed(of).values())
    return summarise(values, table.spread).text(of.decimals) if values else "–"


def _gain(pairing: Pairing, of: Metric) -> str:
    if (gain := pairing.gain(of)) is None:
        return "–"
    mean, interval = gain.parts(of.decimals)
    count = f" (n={gain.seeds})" * (gain.seeds < len(pairing.cell.done))
    return f"{mean}{gain.mark} {interval}".strip() + count


def _trouble(label: str, record: Record, results: Path) -> str:
    advice = "" if PREDICTOR_ADVICE in str(record.error) else "Try a lower lr."
    if record.status == "failed":
        advice = f"See {Workspace(results).log(record.id)}; the same command tries it again."
    run = f"{label} {record.dataset} M={record.buffer} seed {record.seed}"
    return f"{run} {record.status}: {str(record.error).removesuffix('.')}. {advice}".rstrip()
