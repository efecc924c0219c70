"""What the user asked for, and the tables and cells that it names."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oclbench.data.store import Store
from oclbench.planning.keys import canonical, for_method, owners_of
from oclbench.planning.resolved_table import ResolvedTable, on_embedded_data
from oclbench.planning.table_names import with_exact_names
from oclbench.planning.tuned_rows import require_conditions, with_exact_entries, with_tuned_rows
from oclbench.planning.unmatched import unused_entries
from oclbench.records.manifests import Manifest
from oclbench.specs.protocols import load_protocol, protocol_name
from oclbench.specs.tables import CellAddress, Columns, Row, Table, is_path, load_table, table_id
from oclbench.specs.tuned import TunedSettings
from oclbench.support.errors import InputError
from oclbench.support.values import digest
from oclbench.training.interface.method import Method
from oclbench.training.registry import BUILT_IN, Registry, built_in_methods


@dataclass(frozen=True)
class Request:
    """Tables, which the three lists filter; or a protocol, for which they span the grid."""

    tables: list[str] = field(default_factory=list)
    protocol: str | None = None
    methods: list[str] = field(default_factory=list)
    datasets: list[str] = field(default_factory=list)
    buffers: list[int] = field(default_factory=list)
    seeds: list[int] | None = None  # by default, each table's own number
    overrides: dict[str, Any] = field(default_factory=dict)
    add_ons: list[str] = field(default_factory=list)  # each is a name, or a stack of them joined by `+`
    equal_compute: bool = False
    keep_models: bool = False
    smoke: bool = False
    registry: Registry = BUILT_IN  # its given methods join each table, unless `methods` says otherwise
    tuned: TunedSettings | None = None
    stored: Sequence[Manifest] = ()  # the results folder's tables, which keep their names

    def completed(self) -> "Request":
        """Refuses one that names no cells. Under a protocol, the methods are by default the given plug-ins'."""
        if bool(self.tables) == bool(self.protocol):
            raise InputError(
                "Give either --table ID (see `bench list tables`), "
                "or --protocol P with --method, --dataset and --buffer."
            )
        methods = self.methods or (self.registry.given(Method) if self.protocol else [])
        if self.protocol and not (methods and self.datasets):
            raise InputError("--protocol needs --method and --dataset, and --buffer for methods that replay.")
        if self.equal_compute and not self.add_ons:
            raise InputError("--equal-compute needs --with, to name the add-on whose cost is matched.")
        return dataclasses.replace(self, methods=methods)


def choose_cells(request: Request, store: Store) -> tuple[list[ResolvedTable], list[tuple[ResolvedTable, CellAddress]]]:
    """The tables asked for, and the cells of theirs that pass the filters."""
    request = dataclasses.replace(
        request,
        methods=list(dict.fromkeys(request.registry.find_method(name).name for name in request.methods)),
        datasets=list(dict.fromkeys(store.info(name).name for name in request.datasets)),
        buffers=list(dict.fromkeys(request.buffers)),
        tuned=request.tuned and with_exact_entries(request.tuned, store, request.registry),
    )
    grids, chosen = _choose(request, store)
    overrides = _exact_overrides(request, chosen)
    varied = {grid.id: dataclasses.replace(grid, overrides=overrides) for grid in grids}
    for grid, place in chosen:
        require_conditions(varied[grid.id], place)
    return list(varied.values()), [(varied[grid.id], place) for grid, place in chosen]


def plain_grid(name: str, table: Table, store: Store, request: Request) -> ResolvedTable:
    return ResolvedTable(
        name, on_embedded_data(table) if request.smoke else table, store, request.registry, request.smoke, {}
    )


def _tables(request: Request, store: Store) -> dict[str, tuple[Table, Path, str]]:
    """Each with the folder from which its protocol's path counts, and its file if it is the user's."""
    if request.protocol is None:
        found = {}
        for name, (table, file) in open_tables(request.tables).items():
            folder = Path(file).expanduser().parent
            found[name] = with_exact_names(table, store, request.registry, file, folder), folder, file
        return found
    source = Path(protocol_name(request.protocol))
    name, protocol = source.name, load_protocol(request.protocol)
    table = Table(
        title=f"Runs under the {name} protocol",
        protocol=name,
        metrics=protocol.metrics,
        spread=protocol.spread,
        figures=["task-confusion", "task-accuracy", "stream", "task-weights"],
        seeds=len(request.seeds) if request.seeds else 5,
        rows=[Row(method=method) for method in request.methods],
        add_ons=request.add_ons,
        equal_compute=request.equal_compute,
        columns=[Columns(dataset=dataset, buffers=request.buffers or [0]) for dataset in request.datasets],
    )
    table = with_exact_names(table, store, request.registry, "", source.parent)
    shape = digest([[row.method for row in table.rows], list(table.scenarios)])[:6]
    return {f"{re.sub(r'[^A-Za-z0-9]+', '-', source.stem)}-runs-{shape}": (table, source.parent, "")}


def _choose(request: Request, store: Store) -> tuple[list[ResolvedTable], list[tuple[ResolvedTable, CellAddress]]]:
    tables = _tables(request, store)
    grids = [
        dataclasses.replace(plain_grid(name, table, store, request), folder=folder, file=file)
        .with_own_rows(_own_methods(request, table, is_users=bool(file)))
        .with_add_ons(request.add_ons, request.methods, equal_compute=request.equal_compute)
        for name, (table, folder, file) in tables.items()
    ]
    if request.tuned:
        grids = [with_tuned_rows(grid, request.tuned) for grid in grids]
    rows = [name for grid in grids for row in grid.table.rows for name in _owners(row, request)]
    run = [scenario for grid in grids for scenario in grid.table.scenarios]
    printed = [scenario for table, *_ in tables.values() for scenario in table.scenarios]
    _require_among("--method", request.methods, rows)
    _require_among("--dataset", request.datasets, [scenario.dataset for scenario in printed + run])
    _require_among("--buffer", request.buffers, [scenario.buffer for scenario in printed + run])

    # Adding --smoke to a real command rehearses it: filters on the real columns then have nothing to filter.
    datasets = [name for name in request.datasets if name in [scenario.dataset for scenario in run]]
    buffers = [size for size in request.buffers if size in [scenario.buffer for scenario in run]]
    chosen = [
        (grid, place)
        for grid in grids
        for place in grid.places
        if place not in grid.twins
        and any(_passes(name, request.methods) for name in _owners(grid.table.rows[place.row], request))
        and _passes(place.scenario.dataset, datasets)
        and _passes(place.scenario.buffer, buffers)
    ]
    if not chosen:
        columns = ", ".join(dict.fromkeys(f"{dataset} {buffer}" for dataset, buffer, _ in run))
        raise InputError(f"No cell matches all of these filters together. The columns are: {columns}.")
    if request.tuned and not any(place in grid.tunings for grid, place in chosen):
        first = [*unused_entries(request.tuned, chosen), "It has no entry."][0]
        raise InputError(f"The settings file fits none of these runs. {first}")
    return grids, chosen


def _own_methods(request: Request, table: Table, *, is_users: bool) -> list[str]:
    """A table file that has a row from a plug-in has said which of that plug-in's methods it wants."""
    registry = request.registry
    if request.methods:
        return [name for name in request.methods if name not in built_in_methods()]
    methods = [registry.find_method(row.method) for row in table.rows] if is_users else []
    named = {plugin for method in methods for plugin in registry.plugins_defining(method, "", "")}
    return Registry(tuple(plugin for plugin in registry.plugins if plugin not in named)).given(Method)


def _owners(row: Row, request: Request) -> list[str]:
    return owners_of(request.registry.find_method(row.method))


def _passes(value: object, wanted: list[Any]) -> bool:
    return not wanted or value in wanted


def _require_among(flag: str, wanted: list[Any], offered: list[Any]) -> None:
    for value in wanted:
        if value not in offered:
            raise InputError(
                f"{flag} {value} is not in the table, which has: {', '.join(map(str, dict.fromkeys(offered)))}. "
                "To run something else, use --protocol in place of --table."
            )


def _exact_overrides(request: Request, chosen: list[tuple[ResolvedTable, CellAddress]]) -> dict[str, Any]:
    """The overrides under their exact names. One that reaches no cell is refused."""
    methods = [grid.method(place) for grid, place in chosen]
    overrides = canonical(request.overrides, methods, request.registry)
    for key, value in overrides.items():
        cells = zip(methods, chosen, strict=True)
        if not any(for_method({key: value}, method).keys() - grid.fixed(place) for method, (grid, place) in cells):
            raise InputError(f"The table's columns or rows fix '{key}' themselves. To vary it, use --protocol.")
    return overrides


def open_tables(names: Iterable[str]) -> dict[str, tuple[Table, str]]:
    """By id, each with its file's path unless it is built in. One that is named twice counts once."""
    found: dict[str, tuple[Table, str]] = {}
    taken: dict[str, str] = {}
    for name in names:
        table, file = load_table(name), name if is_path(name) else ""
        own_id = table_id(name)
        # Macro keys ignore case, and so do some file systems.
        rival = taken.setdefault(own_id.lower(), name)
        if rival == name:
            found[own_id] = table, file
        elif _source(rival) != _source(name):
            raise InputError(
                f"{rival} and {name} would both be reported as table '{own_id}', since a table is known by its "
                "file's name. Rename one of the files."
            )
    return found


def _source(name: str) -> Path | str:
    return Path(name).expanduser().resolve() if is_path(name) else table_id(name)
