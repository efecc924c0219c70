"""Tables for the records that no manifest places: those copied in alone, or left by an earlier revision."""

from collections.abc import Iterable
from typing import Any

from oclbench.records.manifests import Cell, Manifest
from oclbench.records.record import Record
from oclbench.specs.settings import Settings, as_typed, declared
from oclbench.specs.tables import Columns, Row, Table
from oclbench.support.values import grouped
from oclbench_reports.keys import slug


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
