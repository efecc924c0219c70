"""From the chosen cells to the runs that fill them, and the manifests that say where each run goes."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from oclbench.data.canonical import Labels
from oclbench.data.store import Store
from oclbench.planning.cells import choose_cells, plain_grid
from oclbench.planning.resolved_table import ResolvedTable
from oclbench.planning.table_names import with_exact_names
from oclbench.planning.tuned_rows import with_exact_entries
from oclbench.planning.unmatched import Chosen, unmatched, unused_entries
from oclbench.records.manifests import Manifest
from oclbench.records.record import Record
from oclbench.records.shipped import shipped_for
from oclbench.specs.runs import RunSpec, Setup
from oclbench.specs.selection import Selection
from oclbench.specs.tables import LEADERBOARD, CellAddress, load_table, table_ids
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.values import grouped
from oclbench.training.interface.needs import Need
from oclbench.training.registry import Registry, method_of
from oclbench.training.stream import Stream, fewest_classes, untrained_task

_MOST_RUNS = 100_000
_SAFE_MARGIN = 2  # for the rounding of imbalance and of the held-out share


@dataclass(frozen=True)
class PlannedCell:
    """One setup and its runs."""

    label: str
    setup: Setup
    runs: list[RunSpec]
    sources: Mapping[str, str] = field(default_factory=dict)  # of the settings that are not the defaults


@dataclass(frozen=True)
class Plan:
    entries: Sequence[PlannedCell] = ()
    manifests: Sequence[Manifest] = ()
    tables: Sequence[Manifest] = ()  # those of the tables that were asked for
    is_timed: bool = False
    warnings: Sequence[str] = ()  # of what the user's files say to no effect
    shipped: Mapping[str, Record] = field(default_factory=dict)  # by id, finished runs that only the leaderboard needs

    @property
    def runs(self) -> list[RunSpec]:
        """Seed by seed, so that a plan stopped early has something in every cell."""
        return sorted((run for entry in self.entries for run in entry.runs), key=lambda run: run.seed)


def make_plan(selection: Selection, store: Store, stored: Sequence[Manifest] = ()) -> Plan:
    """The runs that fill the selected cells. `stored` holds the results folder's tables, which keep their names."""
    grids, chosen = choose_cells(selection, store)
    if grids[0].overrides and not _is_variation(chosen):
        plain = {grid.id: dataclasses.replace(grid, overrides={}) for grid in grids}
        grids, chosen = list(plain.values()), [(plain[grid.id], place) for grid, place in chosen]
    overrides, chosen = grids[0].overrides, [*chosen, *_leaderboard_baselines(chosen)]
    setups: dict[str, tuple[str, Setup, dict[str, str]]] = {}
    seeds: dict[str, set[int]] = defaultdict(set)
    total, drawn = 0, set[tuple[str, int]]()
    for grid, place in chosen:
        setup = grid.setup(place)
        setups.setdefault(setup.id, (grid.label(place), setup, grid.sources(place)))
        more = set(selection.seeds or range(grid.table.seeds)) - seeds[setup.id]
        seeds[setup.id] |= more
        if "tsne" in grid.table.figures:  # which is of one seed's features
            drawn.add((setup.id, min(selection.seeds or [0])))
        if (total := total + len(more)) > _MOST_RUNS:
            raise InputError(f"That is too many runs: a plan has at most {_MOST_RUNS:,}. Ask for fewer seeds or cells.")
        if shared := seeds[setup.id] & {seed for entry in grid.tunings.get(place, ()) for seed in entry.seeds}:
            raise InputError(
                f"Seed {min(shared)} was used in tuning, so it cannot be reported. Choose other {flag('seeds')}."
            )
    entries = [
        PlannedCell(
            label,
            setup,
            [
                RunSpec(setup, seed, selection.keep_models or (setup.id, seed) in drawn)
                for seed in sorted(seeds[setup.id])
            ],
            sources,
        )
        for label, setup, sources in setups.values()
    ]
    if not selection.smoke:  # whose numbers mean nothing
        require_trained_tasks((run for entry in entries for run in entry.runs), store)

    # Tables that need the same run share it: running Table 1 also fills Table 2. A variation fills the same
    # variation of other tables, and the plain tables wherever it changes nothing.
    variations = [{}, overrides] if overrides and selection.tables else [{}]
    others = [
        dataclasses.replace(plain, overrides=variation)
        for plain in (
            plain_grid(
                name, with_exact_names(load_table(name), store, Registry(selection.plugins), ""), store, selection
            )
            for name in table_ids()
        )
        for variation in variations
        if not any((grid.id, grid.overrides) == (plain.id, variation) for grid in grids)
    ]
    kinds = {(setup.method, setup.data.name, setup.buffer) for _, setup, _ in setups.values()}
    others = [grid for grid in others if any(_kind(grid, place) in kinds for place in grid.places)]
    manifests = [grid.manifest(_on_one_test_set(_resolvable(grid)), seeds, stored) for grid in grids]
    shipped = _shipped(manifests, chosen)
    for run in shipped.values():  # which are asked of no other table
        seeds[run.setup].discard(run.seed)
    manifests += [grid.manifest(_resolvable(grid), seeds, stored) for grid in others]
    unused = (
        unused_entries(with_exact_entries(selection.tuned, store, Registry(selection.plugins)), chosen)
        if selection.tuned
        else []
    )
    return Plan(
        entries,
        [manifest for manifest in manifests if any(cell.runs for cell in manifest.cells)],
        manifests[: len(grids)],
        any(grid.table.is_timed for grid in grids),
        [*unmatched(chosen), *unused, *_displaced(manifests[: len(grids)], stored)],
        shipped,
    )


def _leaderboard_baselines(chosen: Chosen) -> Chosen:
    """The baselines of the chosen rows there, so that each seed has a gain even if it is not shipped."""
    return [
        (grid, grid.twins.get(baseline, baseline))
        for grid, place in chosen
        if grid.id == LEADERBOARD
        if (baseline := grid.table.place_named(grid.table.baseline, place.scenario))
    ]


def _on_one_test_set(setups: dict[CellAddress, Setup]) -> dict[CellAddress, Setup]:
    """Refuses a column whose rows would be scored on different images."""
    for column in grouped(setups, lambda place: place.scenario).values():
        for key in ("validation", "first_tasks"):
            if len({getattr(setups[place].settings, key) for place in column}) > 1:
                raise InputError(
                    f"The rows of a column differ in {key}, so they would be scored on different images. "
                    "Set it for the whole table, or for a column."
                )
    return setups


def _shipped(manifests: Sequence[Manifest], chosen: Chosen) -> dict[str, Record]:
    """The shipped runs that the leaderboard asks for, unless another table needs them too."""
    found = shipped_for(manifests)
    needed = {grid.setup(place).id for grid, place in chosen if found and grid.id != LEADERBOARD}
    return {key: run for key, run in found.items() if run.setup not in needed}


def missing_runs(plan: Plan, records: Mapping[str, Record]) -> list[RunSpec]:
    """A failed run is tried again. A diverged one is a result: it would only diverge again."""
    return [run for run in plan.runs if run.id not in records or records[run.id].status == "failed"]


def empty_manifest(table: str, store: Store, registry: Registry) -> Manifest:
    """A table's manifest with no run asked for."""
    (grid,), _ = choose_cells(Selection(tables=[table], plugins=registry.plugins), store)
    return grid.manifest(_resolvable(grid), {})


def _is_variation(chosen: Chosen) -> bool:
    """Whether the overrides change any cell. If not, the table stays the plain one."""
    try:
        return any(
            dataclasses.replace(grid, overrides={}).setup(place).id != grid.setup(place).id for grid, place in chosen
        )
    except InputError:  # a cell cannot run without them, or the error is met again with them
        return True


def _displaced(manifests: Sequence[Manifest], stored: Sequence[Manifest]) -> list[str]:
    """A file of the same name in another folder looks like an edit, but for its title."""
    titles = {each.name: each.table.title for each in stored if each.table_id not in table_ids()}
    return [
        f"'{each.table.title}' takes the place of '{titles[each.name]}' as table {each.name} in the report. "
        "To have both, rename one's file and run both again; no run is repeated."
        for each in manifests
        if titles.get(each.name, each.table.title) != each.table.title
    ]


def _kind(grid: ResolvedTable, place: CellAddress) -> tuple[str, str, int]:
    return grid.table.rows[place.row].method, place.scenario.dataset, place.scenario.buffer


def _resolvable(grid: ResolvedTable) -> dict[CellAddress, Setup]:
    """The cells that could run. Those asked for are known to; overrides may not suit the others."""
    setups = {}
    for place in grid.places:
        try:
            setups[place] = grid.setup(place)
        except InputError:
            continue
    return setups


def require_trained_tasks(runs: Iterable[RunSpec], store: Store) -> None:
    labels: dict[str, Labels | None] = {}
    fewest: dict[str, int] = {}
    for run in runs:
        setup, settings, name = run.setup, run.setup.settings, run.setup.data.name
        if name not in labels:
            labels[name] = _training_labels(setup, store)
        if (own := labels[name]) is None:
            continue
        fewest[name] = fewest.get(name) or int(np.bincount(own, minlength=setup.data.classes).min())
        method = method_of(setup)
        thinnest = (
            fewest[name] * (1 - settings.untrained_share) / (settings.imbalance == "none" or settings.imbalance_ratio)
        )
        idle = [method.idle_steps(setup.options, task) for task in range(settings.tasks)]
        if thinnest * fewest_classes(settings, setup.data.classes) >= _SAFE_MARGIN * settings.batch_size * (
            1 + max(idle)
        ):
            continue
        stream = Stream(run, own, all_at_once=Need.ALL_TASKS_AT_ONCE in method.needs)
        if problem := untrained_task(stream, settings, idle):
            raise InputError(f"{method.title} on {name}, seed {run.seed}: {problem}")


def _training_labels(setup: Setup, store: Store) -> Labels | None:
    """None for a dataset that is unprepared or damaged, which matters only once a run is to start."""
    try:
        return store.load_for(setup).train.labels
    except InputError:
        return None
