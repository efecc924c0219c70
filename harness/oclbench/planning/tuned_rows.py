"""Which entries of a settings file each cell takes, and whether it would run under their conditions."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from oclbench.data.store import Store
from oclbench.planning.keys import canonical, for_method, keys_of, owners_of, usual_values
from oclbench.planning.resolved_table import ResolvedTable
from oclbench.specs.protocols import protocol_ids
from oclbench.specs.settings import as_assignments
from oclbench.specs.tables import CellAddress, Row
from oclbench.specs.tuned import Tuned, TunedSettings
from oclbench.support.errors import InputError
from oclbench.support.wording import spelt
from oclbench.training.registry import Registry

_NO_CONDITIONS = ("evaluate_every", "mask_unseen", "deterministic", "tf32")  # of evaluation, and of a GPU's kernels


def with_exact_entries(settings: TunedSettings, store: Store, registry: Registry) -> TunedSettings:
    """The entries under the names that tables and flags resolve to.

    An entry for an unknown method stays as it is: its plug-in may belong to another command.
    """
    entries, datasets, protocols = [], store.names(), protocol_ids()
    for entry in settings.tuned:
        exact: dict[str, Any] = {
            "protocol": spelt(entry.protocol, protocols) or Path(entry.protocol).name,
            "dataset": spelt(entry.dataset, datasets) or entry.dataset,
        }
        if method := registry.known_method(entry.method):
            exact["method"] = method.name
            for field in filter(entry.model_dump().get, ("row", "set", "conditions", "column_set")):
                # A key that the method lacks is refused when a run takes the entry. Other runs may go ahead.
                with suppress(InputError):
                    values = for_method(canonical(getattr(entry, field), [method], registry), method)
                    exact[field] = values if field == "set" else usual_values(values, [method], registry)
        entries.append(entry.model_copy(update=exact))
    return settings.model_copy(update={"tuned": entries})


def with_tuned_rows(grid: ResolvedTable, settings: TunedSettings) -> ResolvedTable:
    """With a twin of each row that takes tuned values, so that the row itself still stands for the paper's.

    A control has a twin if the row that it matches has one, since it then has another cost to match.
    """
    table = grid.table
    tunings = {place: tuple(_entries_for(grid, place, settings))[::-1] for place in table.places}
    tuned = [place for place in table.places if tunings[place] or tunings.get(grid.matched_by(place) or place)]
    numbers = {row: at for at, row in enumerate(dict.fromkeys(place.row for place in tuned), len(table.rows))}
    twins = {place: place._replace(row=numbers[place.row]) for place in tuned}
    longer = grid.with_rows([table.rows[row] for row in numbers], "tuned")
    return dataclasses.replace(longer, twins=twins, tunings={twins[place]: tunings[place] for place in tuned})


def starts_from(grid: ResolvedTable, place: CellAddress, method: str, row: Mapping[str, Any]) -> bool:
    """Whether the cell is of that method with that row's settings, or is an ablation, a sweep or a pair of it.

    It is if it sets all that the row sets, or has the row as its baseline, or as its baseline's baseline.
    """
    if method not in owners_of(grid.method(place)):
        return False
    met, at = list[CellAddress](), place
    while at not in met:
        met.append(at)
        if baseline := grid.table.rows[at.row].baseline:
            at = grid.table.place_named(baseline, at.scenario) or at
    return row.items() <= grid.row_settings(place).items() or any(
        (grid.method(each).name, grid.row_settings(each)) == (method, row) for each in met
    )


def _entries_for(grid: ResolvedTable, place: CellAddress, settings: TunedSettings) -> Iterator[Tuned]:
    """The cell's own, and then its hosts' from the closest on. One that states its conditions needs no other."""
    name, own, protocol = grid.method(place).name, grid.row_settings(place), grid.protocol_label(place)
    hosts = {
        repr((each.method, each.row)): Row(method=each.method, set=each.row)
        for each in settings.tuned
        if starts_from(grid, place, each.method, each.row)
    }
    for host in sorted(
        hosts.values(), key=lambda row: ((row.method, row.set) != (name, own), -len(row.set), -len(row.method))
    ):
        entry = settings.nearest(host, protocol, place.scenario, smoke=grid.smoke)
        # A learning rate means nothing to a row that has another optimiser.
        if entry is None or own.get("optimiser") not in (entry.row.get("optimiser"), entry.values.get("optimiser", "")):
            continue
        if entry.set.keys() - own.keys() or grid.further_conditions(place, entry):  # or the row sets it all itself
            yield entry
        if entry.conditions is not None:
            return


def require_conditions(grid: ResolvedTable, place: CellAddress) -> None:
    """Refuses a cell whose table or command would train it otherwise than its values were tuned."""
    if not (entries := grid.tunings.get(place)) or (entry := entries[0]).conditions is None:
        return
    stated, given = entry.conditions_in(place.scenario), grid.given(place)
    column = for_method(grid.table.scenarios[place.scenario].set, grid.method(place))
    free = {*_NO_CONDITIONS, *entry.row, *(key for each in entries for key in each.set)}
    for key in (key for key in keys_of(grid.registry.find_method(entry.method)) if key in given and key not in free):
        if key in stated:
            is_other, as_tuned = given[key] != stated[key], f"with {as_assignments({key: stated[key]})[0]}"
        else:  # another dataset, or another column, may need settings of its own
            is_alike = entry.is_for(place.scenario) if key in column else entry.dataset == place.scenario.dataset
            is_other, as_tuned = is_alike and grid.departs_in(place, key), f"with the protocol's {key}"
        if is_other:
            raise InputError(
                f"{entry.title} was tuned {as_tuned}, but {grid.sources(place)[key]} gives "
                f"{as_assignments({key: given[key]})[0]}. Run it as it was tuned, or tune it again with that setting."
            )
