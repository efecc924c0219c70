"""A table resolved: the setup behind each of its cells."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from oclbench.base.manifests import Cell, Manifest, command_for
from oclbench.base.protocols import load_protocol, protocol_name
from oclbench.base.specs import RunSpec, Setup
from oclbench.base.tables import Place, Table
from oclbench.data.catalogue import KNOWN, dataset_name, dataset_title
from oclbench.data.store import Store
from oclbench.scheduling.overrides import canonical, for_method
from oclbench.scheduling.resolve import resolve
from oclbench.training.registry import find_method

_SMOKE_BUFFERS = {"digits": 100, "micro": 20}
_SMOKE_BATCH = 10  # with 32, a task of `micro` would end before POCL's released code takes its first step


@dataclass(frozen=True)
class Grid:
    id: str
    table: Table
    store: Store
    smoke: bool
    overrides: Mapping[str, Any]

    def protocol(self, place: Place) -> str:
        return protocol_name(self.table.scenarios[place.scenario].protocol or self.table.protocol)

    def setup(self, place: Place) -> Setup:
        method, (dataset, buffer, _) = find_method(self.table.rows[place.row].method), place.scenario
        return resolve(self.protocol(place), method, self.store.info(dataset), buffer, self._values(place))

    def fixed(self, place: Place) -> dict[str, Any]:
        """What the cell's own column and row set. That is what they are, so nothing overrides it."""
        row = self.table.rows[place.row]
        method = find_method(row.method)
        return for_method(self.table.scenarios[place.scenario].set, method) | for_method(row.set, method)

    def _values(self, place: Place) -> dict[str, Any]:
        """Over the protocol: the table's settings, the user's, and the cell's own."""
        method, (dataset, buffer, _) = find_method(self.table.rows[place.row].method), place.scenario
        chosen = for_method(self.overrides, method)
        values = for_method(self.table.set, method) | chosen | self.fixed(place)
        if self.smoke:
            usual = load_protocol(self.protocol(place)).values(method.name, dataset, buffer) | values
            batch_size = 1 if usual.get("batch_size") == 1 else _SMOKE_BATCH
            small = {"network": "tiny", "width": 0, "tasks": KNOWN[dataset].tasks, "batch_size": batch_size}
            values |= {key: value for key, value in small.items() if key not in chosen}
        return values

    def manifest(self, setups: Mapping[Place, Setup], seeds: Mapping[str, set[int]]) -> Manifest:
        """`seeds` are those asked for, by setup id."""
        cells = [
            Cell(
                row=place.row,
                **place.scenario._asdict(),
                setup=setup.id,
                runs={seed: RunSpec(setup, seed).id for seed in sorted(seeds.get(setup.id, ()))},
                reading=_reading(setup),
                command=command_for(
                    self.protocol(place), setup.method, setup.data.name, setup.buffer, self._values(place)
                ),
            )
            for place, setup in setups.items()
            if setup.data.fingerprint
        ]
        return Manifest(
            table_id=self.id,
            smoke=self.smoke,
            overrides=dict(self.overrides),
            table=self.table,
            dataset_titles={group.dataset: dataset_title(group.dataset) for group in self.table.columns},
            cells=cells,
        )


def with_exact_names(table: Table) -> Table:
    """The table with every method, dataset and setting under its exact name, and every row labelled."""
    methods = [find_method(row.method) for row in table.rows]
    rows = [
        row.model_copy(
            update={
                "method": method.name,
                "label": row.label or [method.title],
                "set": canonical(row.set, [method]),
                "skip": [dataset_name(name) for name in row.skip],
            }
        )
        for row, method in zip(table.rows, methods, strict=True)
    ]
    columns = [
        group.model_copy(update={"dataset": dataset_name(group.dataset), "set": canonical(group.set, methods)})
        for group in table.columns
    ]
    return table.model_copy(update={"rows": rows, "columns": columns, "set": canonical(table.set, methods)})


def on_embedded_data(table: Table) -> Table:
    """The table's rows, and each kind of its columns, on the embedded datasets; unless it is on them already."""
    if all(group.dataset in _SMOKE_BUFFERS for group in table.columns):
        return table
    kinds = {group.label: group for group in reversed(table.columns)}
    columns = [
        kinds[label].model_copy(update={"dataset": dataset, "buffers": [buffer]})
        for dataset, buffer in _SMOKE_BUFFERS.items()
        for label in dict.fromkeys(group.label for group in table.columns)
    ]
    return table.model_copy(update={"columns": columns})


def _reading(setup: Setup) -> str:
    method = find_method(setup.method)
    choices = ", ".join(f"{name} = {getattr(setup.options, name)}" for name in method.readings)
    return f"{method.title} ({choices})" if choices else ""
