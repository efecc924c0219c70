"""A table resolved: the setup behind each of its cells."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oclbench.data.catalogue import PUBLIC_DATASETS, dataset_title
from oclbench.data.store import Store
from oclbench.networks.architecture import ResNet18
from oclbench.planning.keys import for_method, usual_values
from oclbench.planning.rows import TIMES, beside, linked, steps_to_match
from oclbench.planning.settings import Layer, flattened, inherited, resolve
from oclbench.records.manifests import Cell, Kind, Manifest, PairParts
from oclbench.records.metrics import anytime_metrics
from oclbench.specs.backbones import RANDOM_VIT
from oclbench.specs.protocols import is_built_in, protocol_name
from oclbench.specs.runs import RunSpec, Setup
from oclbench.specs.settings import Settings, as_assignments, as_typed, metric_list, owner_and_name
from oclbench.specs.tables import FLOPS, SMOKE_BUFFERS, CellAddress, Row, Table
from oclbench.specs.tuned import Tuned, code_of
from oclbench.support.errors import InputError
from oclbench.support.wording import counted
from oclbench.training.interface.method import Method
from oclbench.training.pair import split_pair
from oclbench.training.registry import Registry, method_of

_SMOKE_BATCH = 10  # with 32, a task of `micro` would end before POCL's released code takes its first step


@dataclass(frozen=True)
class ResolvedTable:
    id: str
    table: Table
    store: Store
    registry: Registry
    smoke: bool
    overrides: Mapping[str, Any]
    added: tuple[Kind, ...] = ()  # what the table's last rows are
    twins: Mapping[CellAddress, CellAddress] = field(default_factory=dict)  # the tuned cell that runs in a cell's place
    tunings: Mapping[CellAddress, Sequence[Tuned]] = field(default_factory=dict)  # of each twin; later entries win
    folder: Path = Path()  # where a protocol file's path counts from
    file: str = ""  # the table's own, unless it is built in

    def with_own_rows(self, methods: Sequence[str]) -> "ResolvedTable":
        """With a row for each of `methods` that it lacks."""
        present = {row.method for row in self.table.rows}
        rows = [
            self.table.row_for(name, self.registry.find_method(name).title) for name in methods if name not in present
        ]
        longer = self.table.with_rows(rows)
        return self.with_rows([linked(longer, row, self.registry) for row in rows], "own")

    def with_add_ons(self, stacks: Sequence[str], hosts: Sequence[str], *, equal_compute: bool) -> "ResolvedTable":
        """With the pairs that it lacks, for the rows of `hosts`, or for all."""
        table = self.table.model_copy(update={"equal_compute": equal_compute})
        chosen = [row for row in table.rows if not hosts or row.method in hosts]
        rows = [each for row in chosen for each in beside(table, row, stacks, self.registry)]
        present = [(row.method, row.set, row.equal_compute) for row in table.rows]
        return self.with_rows([row for row in rows if (row.method, row.set, row.equal_compute) not in present], "own")

    def with_rows(self, rows: list[Row], kind: Kind) -> "ResolvedTable":
        return dataclasses.replace(self, table=self.table.with_rows(rows), added=(*self.added, *[kind] * len(rows)))

    def row_settings(self, place: CellAddress) -> dict[str, Any]:
        """What its row sets, however that was spelt."""
        method = self.method(place)
        return usual_values(for_method(self.table.rows[place.row].set, method), [method], self.registry)

    def given(self, place: CellAddress) -> dict[str, Any]:
        """What the table, its column and the command set for the cell, where no other layer lies over them."""
        method, values, row = self.method(place), self._values(place, is_matched=False), self.row_settings(place)
        given = for_method(self.table.set, method) | for_method(self.overrides, method) | self.fixed(place)
        kept = {key: value for key, value in given.items() if values[key] == value and key not in row}
        return usual_values(kept, [method], self.registry)

    def departs_in(self, place: CellAddress, key: str) -> bool:
        """Whether the cell would be another run with the protocol's value for that setting."""
        values = self._values(place)
        try:
            usual = self._resolve(place, {name: value for name, value in values.items() if name != key})
        except InputError:
            return True
        return usual.id != self._resolve(place, values).id

    def further_conditions(self, place: CellAddress, entry: Tuned) -> dict[str, Any]:
        """The entry's conditions that the cell would not have without it."""
        method, (dataset, buffer, _) = self.method(place), place.scenario
        own = dataclasses.replace(self, tunings={})._layers(place, is_matched=False)
        usual = flattened(inherited(self.protocol(place), method, dataset, buffer, flattened(own)) + own)
        usual = usual_values(Settings(width=ResNet18.default_width).model_dump() | usual, [method], self.registry)
        stated = entry.conditions_in(place.scenario).items()
        return {key: value for key, value in stated if usual.get(key) != value and key not in self.fixed(place)}

    def is_tuned_for_other_code(self, place: CellAddress) -> bool:
        for entry in (entry for entry in self.tunings.get(place, ()) if entry.code):
            host, setup = self.registry.find_method(entry.method), self.setup(place)
            plugins = self.registry.plugins_defining(host, setup.settings.model_copy(update={"measure": ()}))
            if entry.code != code_of(dataclasses.replace(setup, method_revision=host.revision, plugins=plugins)):
                return True
        return False

    def matched_by(self, place: CellAddress) -> CellAddress | None:
        """The cell whose compute a control matches. That of a tuned control is tuned, if it can be."""
        name = self.table.rows[place.row].equal_compute
        target = self.table.place_named(name, place.scenario) if name else None
        return self.twins.get(target, target) if target and place in self.tunings else target

    def usual(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        methods = [self.registry.find_method(row.method) for row in self.table.rows] if overrides else []
        return usual_values(overrides, methods, self.registry)

    @property
    def places(self) -> list[CellAddress]:
        untuned = len(self.table.rows) - self.added.count("tuned")
        return [place for place in self.table.places if place.row < untuned or place in self.tunings]

    def label(self, place: CellAddress) -> str:
        row, title = self.table.rows[place.row], self.method(place).title
        if row.equal_compute:  # only its records can show that it is equal
            row = row.model_copy(update={"label": self.table.control_label(place.row)})
        name = self.table.name_of(row)
        name = name if self.table.row_headers == ["Method"] or name == title else f"{title} ({name})"
        name += " (tuned)" if self.tunings.get(place) else ""
        return f"{name}; {place.scenario.label}" if place.scenario.label else name

    def method(self, place: CellAddress) -> type[Method]:
        return self.registry.find_method(self.table.rows[place.row].method)

    def protocol(self, place: CellAddress) -> str:
        """As `load_protocol` takes it."""
        return protocol_name(self.table.scenarios[place.scenario].protocol or self.table.protocol, self.folder)

    def protocol_label(self, place: CellAddress) -> str:
        """As it is stored: a file by its name alone."""
        return Path(self.protocol(place)).name

    def setup(self, place: CellAddress, **trial: Any) -> Setup:
        return self._resolve(place, self._values(place) | trial)

    def _resolve(self, place: CellAddress, values: Mapping[str, Any]) -> Setup:
        method, data, buffer = self.method(place), self.store.info(place.scenario.dataset), place.scenario.buffer
        return resolve(self.protocol(place), method, data, buffer, values, self.registry, self.store.root)

    def fixed(self, place: CellAddress) -> dict[str, Any]:
        """What the cell's own column and row set. That is what they are, so nothing overrides it."""
        row = self.table.rows[place.row]
        method = self.registry.find_method(row.method)
        return for_method(self.table.scenarios[place.scenario].set, method) | for_method(row.set, method)

    def sources(self, place: CellAddress) -> dict[str, str]:
        """Where each setting and option comes from, if it is not the default."""
        method, (dataset, buffer, _), own = self.method(place), place.scenario, self._layers(place)
        layers = inherited(self.protocol(place), method, dataset, buffer, flattened(own)) + own
        return {key: layer.source for layer in layers for key in layer.values}

    def _values(self, place: CellAddress, *, is_matched: bool = True) -> dict[str, Any]:
        return flattened(self._layers(place, is_matched=is_matched))

    def _layers(self, place: CellAddress, *, is_matched: bool = True) -> list[Layer]:
        """What lies over the protocol."""
        method, (dataset, buffer, _), row = self.method(place), place.scenario, self.table.rows[place.row]
        chosen, entries = for_method(self.overrides, method), self.tunings.get(place, ())
        layers = [
            *(Layer("the settings file's conditions", each.conditions_in(place.scenario)) for each in entries),
            Layer("the table", for_method(self.table.set, method)),
            *(Layer("the settings file", each.set) for each in entries),
            Layer("--set", chosen),
            Layer("the table's column or row", self.fixed(place)),
        ]
        if self.smoke:
            usual = flattened(inherited(self.protocol(place), method, dataset, buffer, {}) + layers)
            batch_size = 1 if usual.get("batch_size") == 1 else _SMOKE_BATCH
            network = RANDOM_VIT.name if method.needs_backbone else "tiny"
            small = {"network": network, "width": 0, "tasks": PUBLIC_DATASETS[dataset].tasks, "batch_size": batch_size}
            kept = {*chosen, *(key for each in entries if each.smoke for key in each.values)}
            layers.append(Layer("--smoke", {key: value for key, value in small.items() if key not in kept}))
        if shown := [name for name in self.table.metrics if name == FLOPS or name in self.registry.metrics]:
            usual = flattened(inherited(self.protocol(place), method, dataset, buffer, {}) + layers)
            if not set(shown) <= set(others := metric_list(usual.get("measure", ()))):
                layers.append(Layer("the table's metrics", {"measure": metric_list([*others, *shown])}))
        if row.equal_compute and is_matched:
            layers.append(Layer(f"the compute of {row.equal_compute}", {TIMES: self._steps_to_match(place)}))
        return layers

    def _steps_to_match(self, place: CellAddress) -> float:
        name, target = self.table.rows[place.row].equal_compute, self.matched_by(place)
        if target is None or self.table.rows[target.row].equal_compute:
            raise InputError(f"'{name}' has no cost to match: it is not run in that column, or is a control itself.")
        once = self._resolve(place, self._values(place, is_matched=False) | {TIMES: 1})
        return steps_to_match(once, self.setup(target))

    def _tuning(self, place: CellAddress) -> str:
        """For the caption: the budget, whose search it was, and the conditions that the table does not have."""
        if not (entries := self.tunings.get(place)):
            return ""
        entry = entries[-1]
        further = " ".join(as_assignments(self.further_conditions(place, entries[0])))
        parts = [f"{counted(entry.trials, 'trial')} on {entry.dataset}", f"M={entry.buffer}", entry.column]
        parts += [f"the first {counted(entry.first_tasks, 'task')}"] * bool(entry.first_tasks)
        note = ", ".join(filter(None, [*parts, further and f"tuned and run with {further}"]))
        if self._is_own(entry, place):
            return note
        return f"variants of {self.registry.find_method(entry.method).title} take its values, from {note}"

    def _is_own(self, entry: Tuned, place: CellAddress) -> bool:
        return (entry.method, entry.row) == (self.method(place).name, self.row_settings(place))

    def _tuned_host(self, place: CellAddress, setups: Mapping[CellAddress, Setup]) -> str:
        """A later command may give the host other values and leave this row out. A report must then see that."""
        if all(self._is_own(entry, place) for entry in self.tunings.get(place, ())):
            return ""
        baseline = self.table.place_named(self.table.rows[place.row].baseline, place.scenario)
        return setups[twin].id if baseline and (twin := self.twins.get(baseline)) and twin in setups else ""

    def _recipe(self, place: CellAddress, setup: Setup) -> dict[str, Any]:
        """The fields that repeat a cell. A protocol file may not travel with the results, so it is spelt out."""
        protocol, values = self.protocol(place), self._values(place)
        if not is_built_in(protocol):
            protocol, values = "demo", setup.settings.model_dump(mode="json") | setup.options.model_dump(mode="json")
        settings = {key: as_typed(value) for key, value in values.items()}
        plugins = [plugin.name for plugin in setup.plugins]
        return {"protocol": protocol, "method": setup.method, "settings": settings, "plugins": plugins}

    def _pairs(self) -> dict[str, PairParts]:
        methods = filter(None, map(self.registry.known_method, dict.fromkeys(row.method for row in self.table.rows)))
        return {
            method.name: PairParts(host=host.name, add_ons=[each.name for each in add_ons])
            for method in methods
            for host, add_ons in [split_pair(method)]
            if add_ons
        }

    def _named_overrides(self, stored: Sequence[Manifest]) -> dict[str, Any]:
        """They name the variation. One that is stored under another spelling keeps its name."""
        usual = self.usual(self.overrides)
        spellings = [each.overrides for each in stored if (each.table_id, each.smoke) == (self.id, self.smoke)]
        alike = [each for each in spellings if self.usual(each) == usual]
        return min(alike, key=lambda each: each != self.overrides, default=dict(self.overrides))

    def manifest(
        self, setups: Mapping[CellAddress, Setup], seeds: Mapping[str, set[int]], stored: Sequence[Manifest] = ()
    ) -> Manifest:
        """`seeds` are those asked for, by setup id."""
        cells = [
            Cell(
                row=place.row,
                **place.scenario._asdict(),
                setup=setup.id,
                runs={seed: RunSpec(setup, seed).id for seed in sorted(seeds.get(setup.id, ()))},
                tasks=setup.settings.tasks,
                tuning=self._tuning(place),
                tuned_for_other_code=self.is_tuned_for_other_code(place),
                tuned_host=self._tuned_host(place, setups),
                **_readings(setup),
                **self._recipe(place, setup),
            )
            for place, setup in setups.items()
            if setup.data.fingerprint
        ]
        metrics, figures = self.table.metrics, self.table.figures
        given = [owner_and_name(key)[1] for key in self.overrides]
        if "evaluate_every" in given:
            metrics = [*metrics, *anytime_metrics(setup.settings.stream for setup in setups.values())]
        if "measure" in given:
            metrics = [*metrics, *(name for setup in setups.values() for name in setup.settings.measure)]
        if any(setup.settings.evaluate_every for setup in setups.values()):
            figures = [*figures, "anytime"]
        shown = {"metrics": list(dict.fromkeys(metrics)), "figures": list(dict.fromkeys(figures))}
        return Manifest(
            table_id=self.id,
            smoke=self.smoke,
            overrides=self._named_overrides(stored),
            table=self.table.model_copy(update=shown),
            added=list(self.added),
            dataset_titles={group.dataset: dataset_title(group.dataset) for group in self.table.columns},
            pairs=self._pairs(),
            cells=cells,
        )


def on_embedded_data(table: Table) -> Table:
    """The table's rows, and each kind of its columns, on the embedded datasets; unless it is on them already."""
    if all(group.dataset in SMOKE_BUFFERS for group in table.columns):
        return table
    kinds = {group.label: group for group in reversed(table.columns)}
    columns = [
        kinds[label].model_copy(update={"dataset": dataset, "buffers": [buffer]})
        for dataset, buffer in SMOKE_BUFFERS.items()
        for label in dict.fromkeys(group.label for group in table.columns)
    ]
    return table.model_copy(update={"columns": columns})


def _readings(setup: Setup) -> dict[str, Any]:
    method = method_of(setup)
    readings = {name: str(getattr(setup.options, name)) for name in method.readings}
    return {"readings": readings, "method_title": method.title} if readings else {}
