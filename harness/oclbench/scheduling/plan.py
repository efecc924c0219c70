"""From what the user asked for to the runs that answer it."""

import dataclasses
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from oclbench.base.errors import InputError
from oclbench.base.files import digest
from oclbench.base.manifests import Manifest
from oclbench.base.protocols import load_protocol, protocol_name
from oclbench.base.specs import RunSpec, Setup
from oclbench.base.tables import Columns, Row, Table, load_table, table_id, table_ids
from oclbench.data.store import Store
from oclbench.scheduling.grid import Grid, Place, on_embedded_data, with_exact_names
from oclbench.scheduling.overrides import canonical, for_method
from oclbench.training.registry import find_method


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
    smoke: bool = False


@dataclass(frozen=True)
class Entry:
    """One setup and its runs."""

    label: str
    setup: Setup
    runs: list[RunSpec]


@dataclass(frozen=True)
class Plan:
    entries: list[Entry]
    manifests: list[Manifest]
    metrics: list[str]  # those that the protocols' papers report
    is_timed: bool

    @property
    def runs(self) -> list[RunSpec]:
        """Seed by seed, so that a plan stopped early has something in every cell."""
        return sorted((run for entry in self.entries for run in entry.runs), key=lambda run: run.seed)


def make_plan(request: Request, store: Store) -> Plan:
    request = dataclasses.replace(
        request,
        methods=list(dict.fromkeys(find_method(name).name for name in request.methods)),
        datasets=list(dict.fromkeys(store.info(name).name for name in request.datasets)),
        buffers=list(dict.fromkeys(request.buffers)),
    )
    grids, chosen = _choose(request, store)
    overrides = _effective_overrides(request, chosen)
    grids = [dataclasses.replace(grid, overrides=overrides) for grid in grids]

    setups: dict[str, tuple[str, Setup]] = {}
    seeds: dict[str, set[int]] = defaultdict(set)
    for plain, place in chosen:
        grid = dataclasses.replace(plain, overrides=overrides)
        setup = grid.setup(place)
        setups.setdefault(setup.id, (_label(grid, place), setup))
        seeds[setup.id].update(request.seeds or range(grid.table.seeds))
    entries = [
        Entry(label, setup, [RunSpec(setup, seed) for seed in sorted(seeds[setup.id])])
        for label, setup in setups.values()
    ]

    # Tables that need the same run share it: running Table 1 also fills Table 2.
    others = [
        _grid(name, load_table(name), store, request.smoke, overrides if request.tables else {})
        for name in table_ids()
        if name not in [grid.id for grid in grids]
    ]
    manifests = [grid.manifest(_resolvable(grid), seeds) for grid in (*grids, *others)]
    protocols = [load_protocol(grid.table.protocol) for grid in grids]
    return Plan(
        entries,
        [manifest for manifest in manifests if any(cell.runs for cell in manifest.cells)],
        list(dict.fromkeys(name for protocol in protocols for name in protocol.metrics)),
        any(grid.table.is_timed for grid in grids),
    )


def _grid(name: str, table: Table, store: Store, smoke: bool, overrides: dict[str, Any]) -> Grid:
    table = with_exact_names(table)
    return Grid(name, on_embedded_data(table) if smoke else table, store, smoke, overrides)


def _label(grid: Grid, place: Place) -> str:
    name = grid.table.row_name(place[0])
    title = find_method(grid.table.rows[place[0]].method).title
    return name if grid.table.row_headers == ["Method"] else f"{title} ({name})"


def _tables(request: Request) -> dict[str, Table]:
    if request.protocol is None:
        names = [each for name in request.tables for each in (table_ids() if name.lower() == "all" else [name])]
        return {table_id(name): with_exact_names(load_table(name)) for name in names}
    name = protocol_name(request.protocol)
    protocol = load_protocol(name)
    table = Table(
        title=f"Runs under the {name} protocol",
        protocol=name,
        metrics=protocol.metrics,
        spread=protocol.spread,
        figures=["task-confusion", "task-accuracy"],
        seeds=len(request.seeds) if request.seeds else 5,
        rows=[Row(method=method) for method in request.methods],
        columns=[Columns(dataset=dataset, buffers=request.buffers or [0]) for dataset in request.datasets],
    )
    return {f"{name}-runs-{digest([request.methods, table.scenarios])[:6]}": with_exact_names(table)}


def _choose(request: Request, store: Store) -> tuple[list[Grid], list[tuple[Grid, Place]]]:
    """The tables asked for, and the cells of theirs that pass the filters."""
    tables = _tables(request)
    grids = [_grid(name, table, store, request.smoke, {}) for name, table in tables.items()]
    rows = [row.method for grid in grids for row in grid.table.rows]
    run = [scenario for grid in grids for scenario in grid.table.scenarios]
    printed = [scenario for table in tables.values() for scenario in table.scenarios]
    _require_among("--method", request.methods, rows)
    _require_among("--dataset", request.datasets, [dataset for dataset, _ in printed + run])
    _require_among("--buffer", request.buffers, [buffer for _, buffer in printed + run])

    # Adding --smoke to a real command rehearses it: filters on the real columns then have nothing to filter.
    datasets = [name for name in request.datasets if name in [dataset for dataset, _ in run]]
    buffers = [size for size in request.buffers if size in [buffer for _, buffer in run]]
    chosen = [
        (grid, (row, dataset, buffer))
        for grid in grids
        for row, dataset, buffer in grid.places()
        if _passes(grid.table.rows[row].method, request.methods)
        and _passes(dataset, datasets)
        and _passes(buffer, buffers)
    ]
    if not chosen:
        columns = ", ".join(dict.fromkeys(f"{dataset} {buffer}" for dataset, buffer in run))
        raise InputError(f"No cell matches all of these filters together. The columns are: {columns}.")
    return grids, chosen


def _passes(value: object, wanted: list[Any]) -> bool:
    return not wanted or value in wanted


def _require_among(flag: str, wanted: list[Any], offered: list[Any]) -> None:
    for value in wanted:
        if value not in offered:
            raise InputError(
                f"{flag} {value} is not in the table, which has: {', '.join(map(str, dict.fromkeys(offered)))}. "
                "To run something else, use --protocol in place of --table."
            )


def _effective_overrides(request: Request, chosen: list[tuple[Grid, Place]]) -> dict[str, Any]:
    """The overrides under their exact names; none if they change nothing, so the table stays the plain one."""
    rows = [grid.table.rows[place[0]] for grid, place in chosen]
    overrides = canonical(request.overrides, [find_method(row.method) for row in rows])
    for key, value in overrides.items():
        reached = ((for_method({key: value}, find_method(row.method)), row) for row in rows)
        if not any(values.keys() - for_method(row.set, find_method(row.method)).keys() for values, row in reached):
            raise InputError(f"The table's rows fix '{key}' themselves. To vary it, use --protocol.")
    for grid, place in chosen:
        try:
            plain = grid.setup(place)
        except InputError:  # it cannot run without them, or the error is met again with them
            return overrides
        if dataclasses.replace(grid, overrides=overrides).setup(place).id != plain.id:
            return overrides
    return {}


def _resolvable(grid: Grid) -> dict[Place, Setup]:
    """The cells that could run. Those asked for are known to; overrides may not suit the others."""
    setups = {}
    for place in grid.places():
        try:
            setups[place] = grid.setup(place)
        except InputError:
            continue
    return setups
