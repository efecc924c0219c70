"""A table resolved: the setup behind each of its cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oclbench.base.manifests import Cell, Manifest
from oclbench.base.specs import RunSpec, Setup
from oclbench.base.tables import Columns, Row, Table
from oclbench.data.catalogue import KNOWN, dataset_name, dataset_title
from oclbench.data.store import Store
from oclbench.scheduling.overrides import canonical, for_method
from oclbench.scheduling.resolve import resolve
from oclbench.training.registry import find_method

SMOKE_COLUMNS = [Columns(dataset="digits", buffers=[100]), Columns(dataset="micro", buffers=[20])]

Place = tuple[int, str, int]  # row, dataset, buffer size


@dataclass(frozen=True)
class Grid:
    id: str
    table: Table
    store: Store
    smoke: bool
    overrides: Mapping[str, Any]

    def places(self) -> list[Place]:
        return [
            (number, dataset, buffer)
            for number, row in enumerate(self.table.rows)
            for dataset, buffer in self.table.scenarios
            if dataset not in row.skip
        ]

    def setup(self, place: Place) -> Setup:
        """The protocol, then the table's settings, the user's, and last the row's: they are what it is."""
        number, dataset, buffer = place
        row = self.table.rows[number]
        method = find_method(row.method)
        values = for_method(self.table.set, method)
        if self.smoke:
            values |= {"network": "tiny", "width": 0, "tasks": KNOWN[dataset].tasks}
        values |= for_method(self.overrides, method) | for_method(row.set, method)
        return resolve(self.table.protocol, method, self.store.info(dataset), buffer, values)

    def manifest(self, setups: Mapping[Place, Setup], seeds: Mapping[str, set[int]]) -> Manifest:
        """`seeds` are those asked for, by setup id."""
        cells = [
            Cell(
                row=row,
                dataset=dataset,
                buffer=buffer,
                setup=setup.id,
                runs={seed: RunSpec(setup, seed).id for seed in sorted(seeds.get(setup.id, ()))},
                reading=_reading(setup),
            )
            for (row, dataset, buffer), setup in setups.items()
            if setup.data.fingerprint
        ]
        return Manifest(
            table_id=self.id,
            smoke=self.smoke,
            overrides=dict(self.overrides),
            table=self.table,
            dataset_titles={dataset: dataset_title(dataset) for dataset, _ in self.table.scenarios},
            cells=cells,
        )


def with_exact_names(table: Table) -> Table:
    """The table with every method, dataset and setting under its exact name, and every row labelled."""
    methods = [find_method(row.method) for row in table.rows]
    rows = [
        Row(
            method=method.name,
            label=row.label or [method.title],
            set=canonical(row.set, [method]),
            skip=[dataset_name(name) for name in row.skip],
        )
        for row, method in zip(table.rows, methods, strict=True)
    ]
    columns = [Columns(dataset=dataset_name(group.dataset), buffers=group.buffers) for group in table.columns]
    return table.model_copy(update={"rows": rows, "columns": columns, "set": canonical(table.set, methods)})


def on_embedded_data(table: Table) -> Table:
    """The table's rows on the embedded datasets, unless it is on them already."""
    if all(dataset in KNOWN and KNOWN[dataset].embedded for dataset, _ in table.scenarios):
        return table
    return table.model_copy(update={"columns": SMOKE_COLUMNS})


def _reading(setup: Setup) -> str:
    method = find_method(setup.method)
    choices = ", ".join(f"{name} = {getattr(setup.options, name)}" for name in method.readings)
    return f"{method.title} ({choices})" if choices else ""
