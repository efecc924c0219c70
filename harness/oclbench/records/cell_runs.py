"""The rule for cells: which records form one, and whether it may be compared with another.

A cell holds the runs of one setup, each seed once. The cells of a column share their data, core revision and seeds.
A cell that departs from this has a caveat, which goes wherever its number is shown.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Literal, NamedTuple, TypeVar

from oclbench.records.kept import stale_ids
from oclbench.records.manifests import Cell, Link, Manifest
from oclbench.records.metrics import Metric
from oclbench.records.record import Record
from oclbench.records.shipped import shipped_for, with_shipped
from oclbench.records.statistics import Gain, paired_test
from oclbench.specs.tables import CellAddress, Row
from oclbench.support.values import grouped

Caveat = Literal[
    "stale", "diverged", "failed", "other seeds", "tuned for other code", "task-aware", "other compute", "shipped"
]
Staleness = Literal["plug-in", "data", "core", "protocol", "host"]  # what has changed since the runs
Key = TypeVar("Key")
_OF_THE_USUAL_PREDICTOR = ("anytime", "task_confusion", "class_correct", "class_confusion", "within_task")
COMPUTE = Metric(
    "Compute", False, lambda run: None if run.imported else run.cost.images_forward + run.cost.images_backward
)
TOLERANCE = 0.05  # how far a control's compute may be from equal, as a share


class Basis(NamedTuple):
    """What all cells of a column must share."""

    core_revision: int
    fingerprint: str


@dataclass(frozen=True)
class CellRuns:
    """The runs of one setup, which fill one cell, and the caveats on them."""

    setup: str = ""
    records: list[Record] = field(default_factory=list)
    missing_seeds: list[int] = field(default_factory=list)  # asked for, but with no record
    tuned_for_other_code: bool = False
    staleness: Staleness | None = None
    has_other_seeds: bool = False
    compute_ratio: float | None = None  # of a control, over the row that it matches
    has_other_compute: bool = False
    predictor: str = ""  # whose accuracy the records hold, if not the method's usual one
    absence: str = ""  # why it has no result, though its runs are done

    @property
    def source(self) -> str:
        """A key that is the same for all cells that show one result."""
        return self.setup + self.predictor

    def of_predictor(self, name: str) -> "CellRuns":
        """The same runs, with the accuracy of another predictor, and with nothing that the usual one gave."""
        if not name:
            return self
        if lacking := [record for record in self.done if name not in record.other_accuracy]:
            others = ", ".join(lacking[0].other_accuracy)
            absence = f"its runs have no predictor '{name}' ({f'they have {others}' if others else 'nor any other'})"
            return replace(self, records=[], missing_seeds=[], predictor=name, absence=absence)
        usual: dict[str, list[object]] = {key: [] for key in _OF_THE_USUAL_PREDICTOR}
        records = [
            run.model_copy(update=usual | {"accuracy": run.other_accuracy.get(name, []), "measured": {}})
            for run in self.records
        ]
        return replace(self, records=records, predictor=name)

    @property
    def done(self) -> list[Record]:
        return [record for record in self.records if record.status == "done"]

    @property
    def is_asked(self) -> bool:
        """Whether any command has asked for its runs."""
        return bool(self.records or self.missing_seeds or self.absence)

    @property
    def basis(self) -> Basis | None:
        """The core revision and data of its runs. None if it has no runs, or imported ones."""
        bases = (Basis(run.revisions.get("core", 0), run.data.fingerprint or "") for run in self.records)
        return next(bases) if self.records and not self.records[0].imported else None

    def by_seed(self, of: Metric) -> dict[int, float]:
        return {record.seed: value for record in self.done if (value := of.of(record)) is not None}

    def troubles(self) -> dict[str, list[int]]:
        """The seeds that the mean lacks, by reason."""
        seeds = {
            status: [record.seed for record in self.records if record.status == status]
            for status in ("diverged", "failed")
        }
        return {reason: found for reason, found in (seeds | {"missing": self.missing_seeds}).items() if found}

    @property
    def caveats(self) -> list[Caveat]:
        troubles = self.troubles()
        found: dict[Caveat, object] = {
            "stale": self.staleness,
            "diverged": "diverged" in troubles,
            "failed": "failed" in troubles,
            "other seeds": self.has_other_seeds,
            "tuned for other code": self.tuned_for_other_code and self.records,
            "task-aware": any(record.task_aware for record in self.records),
            "other compute": self.has_other_compute,
            "shipped": any(record.is_shipped for record in self.records),
        }
        return [caveat for caveat, applies in found.items() if applies]

    @property
    def has_lost_seeds(self) -> bool:
        """Whether any seed failed or diverged, which biases the mean. Seeds not yet run do not count."""
        return any(record.status != "done" for record in self.records)

    @property
    def is_comparable(self) -> bool:
        """Whether its mean may be ranked in its column."""
        return not (self.staleness or self.has_lost_seeds or self.has_other_seeds or "task-aware" in self.caveats)

    def objection_to_pairing(self) -> str:
        """Why no gain or claim may rest on it, or nothing. Other seeds are no reason: shared ones are paired."""
        troubles, asked = self.troubles(), len(self.records) + len(self.missing_seeds)
        lost = [f"{why} on {len(troubles[why])} of {asked} seeds" for why in ("diverged", "failed") if why in troubles]
        return " and ".join(["is stale"] * bool(self.staleness) + lost)


class Cells:
    """Sets the records of a results folder in the cells of its tables."""

    def __init__(self, records: Collection[Record], results: Path) -> None:
        ordered = sorted(records, key=lambda record: (record.method, record.setup, record.seed))
        self.by_setup = grouped(ordered, lambda record: record.setup)
        self._of_changed_plugins = stale_ids(records, results)

    def unplaced(self, manifests: Iterable[Manifest]) -> list[Record]:
        """One record of each setup that is in no table. Tuning's trials are not results."""
        placed = {cell.setup for manifest in manifests for cell in manifest.cells}
        firsts = (runs[0] for setup, runs in self.by_setup.items() if setup not in placed)
        return [record for record in firsts if not record.settings.get("validation")]

    def of_table(self, manifest: Manifest) -> dict[CellAddress, CellRuns]:
        """The runs of each cell of a manifest, with their caveats."""
        found = dict[CellAddress, CellRuns]()
        for column in grouped(manifest.cells, lambda cell: cell.place.scenario).values():
            found |= with_seed_marks(self._column(column, manifest))
        rows = manifest.table.rows
        return {cell.place: found[cell.place].of_predictor(rows[cell.row].predictor) for cell in manifest.cells}

    def outside(self, manifests: Collection[Manifest]) -> dict[str, CellRuns]:
        """By setup, the runs of no table. They are judged stale against tables of their dataset, or each other."""
        in_tables, loose = defaultdict(set), defaultdict[str, list[CellRuns]](list)
        for place, cell in (item for manifest in manifests for item in self.of_table(manifest).items()):
            if cell.basis and cell.staleness in (None, "plug-in"):
                in_tables[place.scenario.dataset].add(cell.basis)
        for record in self.unplaced(manifests):
            loose[record.dataset].append(self._runs(Cell(row=0, dataset="", buffer=0, setup=record.setup)))
        return {
            cell.setup: _held_to(cell, current)
            for dataset, cells in loose.items()
            for current in [in_tables[dataset] or _newest_basis(cells)]
            for cell in cells
        }

    def _runs(self, cell: Cell, shipped: Iterable[Record] = ()) -> CellRuns:
        own = {run.seed: run for run in self.by_setup.get(cell.setup, [])}
        filled = with_shipped(own, {run.seed: run for run in shipped if run.setup == cell.setup})
        records = [filled[seed] for seed in sorted(filled)]
        missing = sorted(cell.runs.keys() - filled.keys())
        runs = CellRuns(cell.setup, records, missing, cell.tuned_for_other_code)
        has_changed = any(record.id in self._of_changed_plugins for record in records)
        return replace(runs, staleness="plug-in") if has_changed else runs

    def _column(self, column: list[Cell], manifest: Manifest) -> dict[CellAddress, CellRuns]:
        """The cells of one column, with their staleness. A row that an earlier command added may be out of date."""
        own = {cell.setup for cell in column if not manifest.kind_of(cell.row)}
        behind = [cell for cell in column if own and cell.planned_beside and own.isdisjoint(cell.planned_beside)]
        shipped = shipped_for([manifest]).values()
        cells = {cell.place: self._runs(cell, shipped) for cell in column}
        current = _newest_basis(cells[cell.place] for cell in column if cell not in behind)
        cells = {place: _held_to(runs, current) for place, runs in cells.items()}
        for cell in behind:
            runs = cells[cell.place]
            if runs.basis and not runs.staleness and not self._differ_in_code_alone(cell.planned_beside, own):
                cells[cell.place] = replace(runs, staleness="protocol")
        tuned = {cell.row: cell.setup for cell in column if manifest.kind_of(cell.row) == "tuned"}
        for cell in (cell for cell in column if cell.tuned_host and cells[cell.place].basis):
            hosts = [tuned[row] for row in manifest.baseline_rows(cell.row) if row in tuned]
            if hosts and cell.tuned_host not in hosts:
                cells[cell.place] = replace(cells[cell.place], staleness=cells[cell.place].staleness or "host")
        return cells

    def _differ_in_code_alone(self, before: Iterable[str], after: Iterable[str]) -> bool:
        """Whether a row's new setup comes from a change to its method, which leaves the other rows as good as ever."""
        old, new = ([self.by_setup[key][0] for key in keys if key in self.by_setup] for keys in (before, after))
        return any(
            one.method == other.method and all(other.settings.get(key) == value for key, value in one.settings.items())
            for one in old
            for other in new
        )


def _newest_basis(cells: Iterable[CellRuns]) -> set[Basis]:
    """The basis with the highest core revision and then the newest run, in a set that is empty if there is none."""
    dated = [(cell.basis, record.created or 0) for cell in cells if cell.basis for record in cell.records]
    counts = Counter(basis for basis, _ in dated)
    ranked = [(basis.core_revision, created, counts[basis], basis) for basis, created in dated]
    return {max(ranked)[-1]} if ranked else set()


def _held_to(cell: CellRuns, current: Collection[Basis]) -> CellRuns:
    """The cell, marked stale unless its basis is among the `current` ones."""
    if cell.staleness or not current or cell.basis is None or cell.basis in current:
        return cell
    is_same_data = any(basis.fingerprint == cell.basis.fingerprint for basis in current)
    return replace(cell, staleness="core" if is_same_data else "data")


def with_seed_marks(column: Mapping[Key, CellRuns]) -> dict[Key, CellRuns]:
    """Marks the cells that ran on other seeds than most cells of their column, so that they are not paired.

    A cell with only more or fewer seeds is not marked. In a tie, the upper row's seeds are the usual ones.
    """
    seeds = {key: frozenset(run.seed for run in cell.done) for key, cell in column.items() if cell.basis}
    counts, usual, marked = Counter(seeds.values()), set[frozenset[int]](), dict(column)
    for key in sorted(seeds, key=lambda key: (bool(column[key].staleness), -counts[seeds[key]])):
        if all(seeds[key] <= other or other <= seeds[key] for other in usual):
            usual.add(seeds[key])
        else:
            marked[key] = replace(column[key], has_other_seeds=True)
    return marked


@dataclass(frozen=True)
class Pairing:
    """A cell, and that of its baseline."""

    cell: CellRuns
    baseline: CellRuns

    @cached_property
    def objection(self) -> str:
        """Why it has no gain, though its own row has a result."""
        sides = {"it": self.cell, "its baseline": self.baseline}
        if found := [f"{name} {why}" for name, side in sides.items() if (why := side.objection_to_pairing())]:
            return ", and ".join(found)
        if not self.cell.done or {run.seed for run in self.cell.done} & {run.seed for run in self.baseline.done}:
            return ""
        return "it shares no seed with its baseline" if self.baseline.done else "its baseline has no result"

    def gain(self, of: Metric) -> Gain | None:
        if not (differences := [own - other for own, other in self._pairs(of)]):
            return None
        test = paired_test(differences) if differences[1:] else (None, None)
        return Gain(fmean(differences), len(differences), *test)

    @property
    def cost(self) -> float | None:
        """Its images forward and backward, as a multiple of its baseline's."""
        pairs = self._pairs(COMPUTE)
        return sum(own for own, _ in pairs) / spent if (spent := sum(other for _, other in pairs)) else None

    def _pairs(self, of: Metric) -> list[tuple[float, float]]:
        own, other = self.cell.by_seed(of), self.baseline.by_seed(of)
        return [] if self.objection else [(own[seed], other[seed]) for seed in sorted(own.keys() & other.keys())]


def counterparts(
    manifest: Manifest, cells: Mapping[CellAddress, CellRuns], link: Link = "baseline"
) -> dict[CellAddress, CellAddress | None]:
    """For each cell whose row has that `link`, the cell that it names: the best that was asked for, if any."""
    found: dict[CellAddress, CellAddress | None] = {}
    for row in (number for number, row in enumerate(manifest.table.rows) if getattr(row, link)):
        candidates = manifest.baseline_rows(row, link)
        for scenario in manifest.table.scenarios:
            if row in (present := manifest.table.rows_in(scenario)):
                places = [CellAddress(other, scenario) for other in candidates if other in present]
                asked = (each for each in places if each in cells and cells[each].is_asked)
                untuned = (each for each in places if manifest.kind_of(each.row) != "tuned")
                found[CellAddress(row, scenario)] = next(asked, None) or next(untuned, None)
    return found


def with_compute(manifest: Manifest, cells: Mapping[CellAddress, CellRuns]) -> dict[CellAddress, CellRuns]:
    """The cells, with each control's measured compute over that of the row that it matches."""
    measured = dict(cells)
    for place, target in counterparts(manifest, cells, "equal_compute").items():
        if place in cells and (own := cells[place].by_seed(COMPUTE).values()):
            other = cells[target].by_seed(COMPUTE).values() if target and target in cells else []
            ratio = fmean(own) / fmean(other) if any(other) else None
            is_other = ratio is None or abs(ratio - 1) > TOLERANCE
            measured[place] = replace(cells[place], compute_ratio=ratio, has_other_compute=is_other)
    return measured


def as_measured(manifest: Manifest, cells: Mapping[CellAddress, CellRuns], number: int) -> Row:
    """The row as it is shown: a control is called equal only if all its results bear that out."""
    table, row = manifest.table, manifest.table.rows[number]
    done = [cell for place, cell in cells.items() if place.row == number and cell.done] if row.equal_compute else []
    if not row.equal_compute or (done and not any(cell.has_other_compute for cell in done)):
        return row
    if not (ratios := [cell.compute_ratio for cell in done if cell.compute_ratio is not None]):
        return row.model_copy(update={"label": table.control_label(number)})
    span = "–".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (min(ratios), max(ratios))))
    return row.model_copy(update={"label": table.control_label(number, f"{span}× the compute of")})
