"""Names what a table file, a protocol file or a settings file says to no effect.

These are warnings: a file may serve other commands too, with other plug-ins and datasets.
"""

from collections.abc import Iterator, Sequence

from oclbench.planning.keys import keys_of, owners_of
from oclbench.planning.resolved_table import ResolvedTable
from oclbench.planning.tuned_rows import starts_from
from oclbench.records.metrics import ANYTIME_METRICS
from oclbench.specs.backbones import is_pretrained
from oclbench.specs.protocols import is_built_in, load_protocol
from oclbench.specs.settings import as_assignments, owner_and_name
from oclbench.specs.tables import CellAddress
from oclbench.specs.tuned import Tuned, TunedSettings
from oclbench.support.advice import flag
from oclbench.support.wording import did_you_mean, spelt
from oclbench.training.interface.add_on import AddOn
from oclbench.training.pair import split_pair

Chosen = Sequence[tuple[ResolvedTable, CellAddress]]


def unmatched(chosen: Chosen) -> list[str]:
    grids = {grid.id: grid for grid, _ in chosen}.values()
    protocols = {grid.protocol(place): grid for grid, place in chosen}
    return [
        *(f"{grid.file}: {text}" for grid in grids if grid.file for text in _in_table(grid)),
        *(
            f"{name}: {text}"
            for name, grid in protocols.items()
            if not is_built_in(name)
            for text in _in_protocol(name, grid)
        ),
        *_tuned_for_other_code(chosen),
        *_unused_add_ons(chosen),
        *_never_evaluated(chosen),
    ]


def _never_evaluated(chosen: Chosen) -> list[str]:
    """Names the metrics that need evaluations between tasks, where a table's runs make none."""
    empty = {
        f"{grid.file}: {name} stays empty, since it needs the setting evaluate_every.": None
        for grid, place in chosen
        for name in grid.table.metrics
        if grid.file and name in (*ANYTIME_METRICS, "auc") and not grid.setup(place).settings.evaluate_every
    }
    return list(empty)


def _unused_add_ons(chosen: Chosen) -> list[str]:
    given = chosen[0][0].registry.given(AddOn)
    used = {add_on.name for grid, place in chosen for add_on in split_pair(grid.method(place))[1]}
    return (
        [f"No run has the add-on '{given[0]}'. To lay it over these methods: {flag('add_ons', given[0])}"]
        if given and not used
        else []
    )


def _in_table(grid: ResolvedTable) -> Iterator[str]:
    table = grid.table
    rows, datasets = table.rows[: len(table.rows) - len(grid.added)], [group.dataset for group in table.columns]
    places = [place for place in table.places if place.row < len(rows)]
    if not grid.smoke:  # which replaces the columns
        filled = {place.row for place in places}
        for number, row in enumerate(rows):
            for name in (name for name in row.skip if name not in datasets):
                yield f"rows[{number + 1}].skip names '{name}', which no column has.{did_you_mean(name, datasets)}"
            if number not in filled:
                yield f"rows[{number + 1}] is run in no column, because of its skip and only."
    first: dict[object, int] = {}
    twins = {
        place.row: earlier
        for place in places
        if (earlier := first.setdefault((place.scenario, *rows[place.row].label), place.row)) != place.row
    }
    for number, earlier in twins.items():
        pair = f"rows[{earlier + 1}] and rows[{number + 1}]"
        if (rows[number].method, rows[number].set) == (rows[earlier].method, rows[earlier].set):
            yield f"{pair} are the same row. Remove one."
        else:
            yield f"{pair} are both shown as '{table.row_name(number)}'. Give one another label."


def _in_protocol(name: str, grid: ResolvedTable) -> Iterator[str]:
    methods = grid.registry.methods
    known = {"methods": list(methods), "datasets": grid.store.names(), "networks": list(grid.registry.networks)}
    for number, block in enumerate(load_protocol(name).blocks, 1):
        for kind, names in known.items():
            for stray in (each for each in getattr(block, kind) or [] if not spelt(each, names)):
                if (kind == "methods" and grid.registry.known_method(stray)) or is_pretrained(stray):
                    continue
                yield f"blocks[{number}].{kind} names '{stray}', which is not known here.{did_you_mean(stray, names)}"
        for key in block.set:
            owner, setting = owner_and_name(key)
            reached = map(grid.registry.known_method, [owner] if owner else block.methods or methods)
            keys = {each for method in reached if method for each in keys_of(method)}
            if add_on := spelt(owner, grid.registry.add_ons):
                keys |= set(grid.registry.add_ons[add_on].options_class().model_fields)
            if owner and not keys:
                yield f"blocks[{number}].set names '{owner}', which is not known here.{did_you_mean(owner, methods)}"
            elif keys and not spelt(setting, keys):
                yield f"blocks[{number}].set has '{key}', which none of its methods has.{did_you_mean(setting, keys)}"


def _tuned_for_other_code(chosen: Chosen) -> Iterator[str]:
    for title in dict.fromkeys(grid.method(at).title for grid, at in chosen if grid.is_tuned_for_other_code(at)):
        yield f"{title} was tuned for other code, and has changed since. Its row is marked so until it is tuned again."


def unused_entries(settings: TunedSettings, chosen: Chosen) -> list[str]:
    """Says why, for each entry of a settings file that no chosen cell takes. The entries must have exact names."""
    used = [entry for grid, place in chosen for entry in grid.tunings.get(place, ())]
    return [
        f"The settings file's entry {number} ({entry.title}) fits no run: {_why_unused(entry, chosen)}"
        for number, entry in enumerate(settings.tuned, 1)
        if entry not in used or entry in settings.tuned[: number - 1]
    ]


def _why_unused(entry: Tuned, chosen: Chosen) -> str:
    known = chosen[0][0].registry.methods
    if not chosen[0][0].registry.known_method(entry.method):
        return f"no method has that name here.{did_you_mean(entry.method, known)}"
    if not (cells := [(grid, place) for grid, place in chosen if entry.method in owners_of(grid.method(place))]):
        return "that method is not among them."
    if not (cells := [(grid, place) for grid, place in cells if entry.is_under(grid.protocol_label(place))]):
        return "they follow another protocol."
    if all(entry.is_smoke_for(place.scenario) and not grid.smoke for grid, place in cells):
        return f"it comes from a smoke run. Tune again without {flag('smoke')}."
    if not any(starts_from(grid, place, entry.method, entry.row) for grid, place in cells):
        return f"no row of that method sets {' '.join(as_assignments(entry.row)) or 'nothing'}."
    if not any(grid.tunings.get(place) for grid, place in cells):
        return "their rows set its values themselves, or have another optimiser."
    return "another entry is nearer to each of them, or as near and earlier."
