"""Reads a results folder into tables, gives loose records tables of their own, and selects those asked for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from oclbench.records.cell_runs import Cells, with_seed_marks
from oclbench.records.cells import TableRuns
from oclbench.records.illustrations import Illustration, load_illustrations
from oclbench.records.kept import archive_problems
from oclbench.records.manifests import Cell, Manifest, load_manifests, with_imported
from oclbench.records.record import Record, load_records
from oclbench.records.shipped import with_leaderboard
from oclbench.specs.settings import Settings, as_typed, declared
from oclbench.specs.tables import LEADERBOARD, Columns, Row, Table, table_id
from oclbench.support.advice import call
from oclbench.support.errors import InputError, argument_error
from oclbench.support.values import grouped
from oclbench.support.wording import spelt, unknown
from oclbench_reports.published import Literature, load_literature

_SPELT_OUT = {"✓": "yes", "✗": "no", "α": "alpha", "β": "beta", "γ": "gamma", "τ": "tau", "λ": "lambda"}


@dataclass(frozen=True)
class Results:
    """All that a results folder holds, with the papers to compare it against."""

    tables: dict[str, TableRuns]
    illustrations: dict[str, Illustration]
    literature: Literature
    problems: list[str]  # files that were left out


def read_results(folder: Path, asked: Sequence[str] = ()) -> Results:
    """Reads a results folder. Records that no manifest places get tables of their own.

    The leaderboard is there if it is among the tables `asked` for, even in an empty folder.
    """
    records, problems = load_records(folder)
    listed, manifest_problems = load_manifests(folder)
    if spelt(LEADERBOARD, [*listed, *asked]):
        listed = with_leaderboard(listed)
    illustrations, illustration_problems = load_illustrations(folder)
    literature, paper_problems = load_literature(folder)

    cells = Cells(records.values(), folder)
    for record in cells.unplaced(listed.values()):
        if record.imported:
            listed = {name: with_imported(manifest, record) or manifest for name, manifest in listed.items()}
    tables = {name: _without_empty_rows(TableRuns.of(each, cells), literature) for name, each in listed.items()}
    outside = cells.outside(listed.values())
    for manifest in manifests_for(cell.records[0] for cell in outside.values()):
        column = {cell.place: outside[cell.setup] for cell in manifest.cells}
        tables[manifest.name] = TableRuns(manifest, with_seed_marks(column))
    problems += manifest_problems + archive_problems(folder) + illustration_problems + paper_problems
    return Results(tables, illustrations, literature, problems)


def _without_empty_rows(runs: TableRuns, literature: Literature) -> TableRuns:
    """Hides added rows that nobody asked for, and rows that ran only as tuned and have no published number."""
    table, is_papers = runs.unmarked.base, runs.name in literature.tables  # and no smoke run or variation of it
    quoted = {
        at.row for at in table.places if is_papers and any(literature.number_for(table, at, of) for of in table.metrics)
    }
    unasked = set(range(len(table.rows), len(runs.table.rows))) - runs.asked
    return replace(runs, hidden=frozenset(unasked | (runs.replaced.keys() - quoted)))


def slug(text: str, keep: str = "+.") -> str:
    """Text that is safe in a file name, a macro's key or an id."""
    return re.sub(f"[^a-z0-9{re.escape(keep)}]+", "-", text.translate(str.maketrans(_SPELT_OUT)).lower()).strip("-.")


def manifests_for(examples: Iterable[Record]) -> list[Manifest]:
    """One table for each dataset and buffer size, given one record of each setup."""
    scenarios = grouped(examples, lambda record: (record.dataset, record.buffer))
    return [_manifest(*scenario, scenarios[scenario]) for scenario in sorted(scenarios)]


def _manifest(dataset: str, buffer: int, records: list[Record]) -> Manifest:
    table = Table(
        title="Runs outside any table",
        caption="Each row names its network, and what sets it apart from other rows of its method.",
        protocol="",
        seeds=1,
        metrics=["acc", "forgetting", "aaa", "fm"],
        figures=["task-confusion"],
        rows=[_row(record, records) for record in records],
        columns=[Columns(dataset=dataset, buffers=[buffer])],
    )
    cells = [_cell(row, record) for row, record in enumerate(records)]
    return Manifest(table_id=slug(f"other-{dataset}-m{buffer}", keep="_-"), table=table, cells=cells)


def _cell(row: int, record: Record) -> Cell:
    cell = Cell(row=row, dataset=record.dataset, buffer=record.buffer, setup=record.setup)
    if not record.imported:  # with every setting given, the protocol does not matter
        cell.protocol, cell.method, cell.plugins = "demo", record.method, list(record.plugins)
        cell.settings = {key: as_typed(value) for key, value in (record.settings | record.options).items()}
    return cell


def _row(record: Record, records: list[Record]) -> Row:
    """A row that is labelled by its network, and by what sets it apart from the other `records` of its method."""
    if record.imported:
        return Row(method=record.method, label=[f"{record.label} (imported, {record.tasks} tasks)"])
    rivals = [_facts(other) for other in records if other.method == record.method and not other.imported]
    distinct = {
        key: as_typed(value)
        for key, value in _facts(record).items()
        if key == "network" or any(rival.get(key) != value for rival in rivals)
    }
    label = f"{record.method} ({', '.join(f'{key} = {value}' for key, value in distinct.items())})"
    return Row(method=record.method, label=[label], set=distinct)


def _facts(record: Record) -> dict[str, Any]:
    revisions = {f"{part} revision": number for part, number in record.revisions.items()}
    # A record that is older than a neutral setting ran at its default.
    neutral = {name: field.default for name, field in Settings.model_fields.items() if declared(field, "neutral")}
    settings = record.settings | {name: value for name, value in neutral.items() if name not in record.settings}
    return settings | record.options | revisions | record.plugins | {"data": record.data.fingerprint}


def is_everything(asked: Sequence[str]) -> bool:
    return not asked or "all" in map(str.lower, asked)


def with_hidden(tables: Sequence[TableRuns], names: Sequence[str]) -> list[TableRuns]:
    for name in names:
        if not any(each.rows_named(name) for each in tables):
            raise argument_error("hide", str(unknown("row", name, (row for each in tables for row in each.row_names))))
    found = [
        replace(each, hidden=each.hidden.union(*map(each.rows_named, names))) if names else each for each in tables
    ]
    shown = [each for each in found if each.places]
    if tables and not shown:
        raise argument_error("hide", "that leaves no row to show.")
    return shown


class _Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def table_id(self) -> str: ...


Named = TypeVar("Named", bound=_Named)


def select(available: Sequence[Named], asked: Sequence[str]) -> list[Named]:
    """All, or those asked for. A table's id selects its smoke runs and variations too."""
    if is_everything(asked):
        return list(available)
    selected: dict[str, Named] = {}
    for name in asked:
        matches = [each for each in available if name in (each.table_id, each.name)]
        matches = matches or [each for each in available if each.table_id == table_id(name)]
        if not matches:
            raise InputError(
                f"Table {name} has not been run here ({call('run', table=name)}). "
                f"These have: {', '.join(each.name for each in available)}."
            )
        selected |= {each.name: each for each in matches}
    return list(selected.values())
