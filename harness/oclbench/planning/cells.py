"""The tables and cells that a selection names."""

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from oclbench.data.store import Store
from oclbench.planning.keys import canonical, for_method, owners_of
from oclbench.planning.resolved_table import ResolvedTable, on_embedded_data
from oclbench.planning.table_names import with_exact_names
from oclbench.planning.tuned_rows import require_conditions, with_exact_entries, with_tuned_rows
from oclbench.planning.unmatched import Chosen, unused_entries
from oclbench.specs.protocols import load_protocol, protocol_name
from oclbench.specs.selection import Selection
from oclbench.specs.tables import LEADERBOARD, Columns, Row, Table, is_path, load_table, table_id
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.support.values import digest
from oclbench.training.interface.method import Method
from oclbench.training.registry import Registry, built_in_methods


def completed(selection: Selection) -> Selection:
    """Refuses a selection that names no cells. Under a protocol, the methods are by default the given plug-ins'."""
    if bool(selection.tables) == bool(selection.protocol):
        raise InputError(
            f"Give either {flag('table', 'ID')} (see `{call('list', 'tables')}`), or {flag('protocol', 'P')} with "
            f"{flag('method')}, {flag('dataset')} and {flag('buffer')}."
        )
    methods = selection.methods or (Registry(selection.plugins).given(Method) if selection.protocol else [])
    if selection.protocol and not (methods and selection.datasets):
        raise InputError(
            f"{flag('protocol')} needs {flag('method')} and {flag('dataset')}, and "
            f"{flag('buffer')} for methods that replay."
        )
    if selection.equal_compute and not selection.add_ons:
        raise InputError(f"{flag('equal_compute')} needs {flag('add_ons')}, to name the add-on whose cost is matched.")
    return selection.but(methods=methods)


def choose_cells(selection: Selection, store: Store) -> tuple[list[ResolvedTable], Chosen]:
    """The tables asked for, and the cells of theirs that pass the filters."""
    selection = selection.but(
        methods=list(dict.fromkeys(Registry(selection.plugins).find_method(name).name for name in selection.methods)),
        datasets=list(dict.fromkeys(store.info(name).name for name in selection.datasets)),
        buffers=list(dict.fromkeys(selection.buffers)),
        tuned=selection.tuned and with_exact_entries(selection.tuned, store, Registry(selection.plugins)),
    )
    grids, chosen = _choose(selection, store)
    overrides = _exact_overrides(selection, chosen)
    varied = {grid.id: dataclasses.replace(grid, overrides=overrides) for grid in grids}
    for grid, place in chosen:
        require_conditions(varied[grid.id], place)
    return list(varied.values()), [(varied[grid.id], place) for grid, place in chosen]


def plain_grid(name: str, table: Table, store: Store, selection: Selection) -> ResolvedTable:
    return ResolvedTable(
        name,
        on_embedded_data(table) if selection.smoke else table,
        store,
        Registry(selection.plugins),
        selection.smoke,
        {},
    )


def _tables(selection: Selection, store: Store) -> dict[str, tuple[Table, Path, str]]:
    """Each with the folder from which its protocol's path counts, and its file if it is the user's."""
    if selection.protocol is None:
        found = {}
        for name, (table, file) in open_tables(selection.tables).items():
            folder = Path(file).expanduser().parent
            found[name] = with_exact_names(table, store, Registry(selection.plugins), file, folder), folder, file
        return found
    source = Path(protocol_name(selection.protocol))
    name, protocol = source.name, load_protocol(selection.protocol)
    table = Table(
        title=f"Runs under the {name} protocol",
        protocol=name,
        metrics=protocol.metrics,
        spread=protocol.spread,
        figures=["task-confusion", "task-accuracy", "stream", "task-weights"],
        seeds=len(selection.seeds) if selection.seeds else 5,
        rows=[Row(method=method) for method in selection.methods],
        add_ons=selection.add_ons,
        equal_compute=selection.equal_compute,
        columns=[Columns(dataset=dataset, buffers=selection.buffers or [0]) for dataset in selection.datasets],
    )
    table = with_exact_names(table, store, Registry(selection.plugins), "", source.parent)
    shape = digest([[row.method for row in table.rows], list(table.scenarios)])[:6]
    return {f"{re.sub(r'[^A-Za-z0-9]+', '-', source.stem)}-runs-{shape}": (table, source.parent, "")}


def _choose(selection: Selection, store: Store) -> tuple[list[ResolvedTable], Chosen]:
    tables = _tables(selection, store)
    grids = [
        dataclasses.replace(plain_grid(name, table, store, selection), folder=folder, file=file)
        .with_own_rows(_own_methods(selection, table, is_users=bool(file)))
        .with_add_ons(selection.add_ons, selection.methods, equal_compute=selection.equal_compute)
        for name, (table, folder, file) in tables.items()
    ]
    if selection.tuned:
        grids = [with_tuned_rows(grid, selection.tuned) for grid in grids]
    rows = [name for grid in grids for row in grid.table.rows for name in _owners(row, selection)]
    run = [scenario for grid in grids for scenario in grid.table.scenarios]
    printed = [scenario for table, *_ in tables.values() for scenario in table.scenarios]
    _require_among("method", selection.methods, rows)
    _require_among("dataset", selection.datasets, [scenario.dataset for scenario in printed + run])
    _require_among("buffer", selection.buffers, [scenario.buffer for scenario in printed + run])

    # Adding --smoke to a real command rehearses it: filters on the real columns then have nothing to filter.
    datasets = [name for name in selection.datasets if name in [scenario.dataset for scenario in run]]
    buffers = [size for size in selection.buffers if size in [scenario.buffer for scenario in run]]
    chosen = [
        (grid, place)
        for grid in grids
        for place in grid.places
        if place not in grid.twins
        and any(_passes(name, selection.methods) for name in _owners(grid.table.rows[place.row], selection))
        and (grid.id != LEADERBOARD or _joins(grid, place.row, selection.methods))
        and _passes(place.scenario.dataset, datasets)
        and _passes(place.scenario.buffer, buffers)
    ]
    if not chosen:
        columns = ", ".join(dict.fromkeys(f"{dataset} {buffer}" for dataset, buffer, _ in run))
        raise InputError(f"No cell matches all of these filters together. The columns are: {columns}.")
    if selection.tuned and not any(place in grid.tunings for grid, place in chosen):
        first = [*unused_entries(selection.tuned, chosen), "It has no entry."][0]
        raise InputError(f"The settings file fits none of these runs. {first}")
    return grids, chosen


def _joins(grid: ResolvedTable, row: int, named: list[str]) -> bool:
    """Whether a row of the leaderboard is asked for. All are, unless some are `named` or are the user's own."""
    table = grid.table
    if table.rows[row].method in named or not (named or "own" in grid.added):
        return True
    return table.rows[row] in table.rows[len(table.rows) - len(grid.added) :][: grid.added.count("own")]


def _own_methods(selection: Selection, table: Table, *, is_users: bool) -> list[str]:
    """A table file that has a row from a plug-in has said which of that plug-in's methods it wants."""
    registry = Registry(selection.plugins)
    if selection.methods:
        return [name for name in selection.methods if name not in built_in_methods()]
    methods = [registry.find_method(row.method) for row in table.rows] if is_users else []
    named = {plugin for method in methods for plugin in registry.plugins_defining(method)}
    return Registry(tuple(plugin for plugin in registry.plugins if plugin not in named)).given(Method)


def _owners(row: Row, selection: Selection) -> list[str]:
    return owners_of(Registry(selection.plugins).find_method(row.method))


def _passes(value: object, wanted: list[Any]) -> bool:
    return not wanted or value in wanted


def _require_among(argument: str, wanted: list[Any], offered: list[Any]) -> None:
    for value in wanted:
        if value not in offered:
            raise InputError(
                f"{flag(argument, value)} is not in the table, which has: "
                f"{', '.join(map(str, dict.fromkeys(offered)))}. "
                f"To run something else, use {flag('protocol')} in place of {flag('table')}."
            )


def _exact_overrides(selection: Selection, chosen: Chosen) -> dict[str, Any]:
    """The overrides under their exact names. One that reaches no cell is refused."""
    methods = [grid.method(place) for grid, place in chosen]
    overrides = canonical(selection.overrides, methods, Registry(selection.plugins))
    for key, value in overrides.items():
        cells = zip(methods, chosen, strict=True)
        if not any(for_method({key: value}, method).keys() - grid.fixed(place) for method, (grid, place) in cells):
            raise InputError(f"The table's columns or rows fix '{key}' themselves. To vary it, use {flag('protocol')}.")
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
