"""The rule for cells: which records form one, and whether it may be compared with another.

A cell holds the runs of one setup, each seed once (`copies.py`). The cells of a column share their data, core revision
and seeds. A cell that departs from this has a caveat, which goes wherever its number is shown.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from oclbench.records.manifests import Cell, Manifest, load_manifests
from oclbench.records.metrics import Metric
from oclbench.records.plugin_archive import stale_ids
from oclbench.records.record import Record
from oclbench.specs.tables import CellAddress
from oclbench.support.values import grouped

Caveat = Literal["stale", "diverged", "failed", "other seeds", "tuned for other code", "task-aware", "other compute"]
Staleness = Literal["plug-in", "data", "core", "protocol", "host"]  # what has changed since the runs
Key = TypeVar("Key")
_OF_THE_USUAL_PREDICTOR = ("anytime", "task_confusion", "class_correct", "class_confusion", "within_task")


class Basis(NamedTuple):
    """What all cells of a column must share."""

    core_revision: int
    fingerprint: str


@dataclass(frozen=True)
class CellRuns:
    """The runs of one setup. Nothing else can enter the cell."""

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
        """The same for all cells that show one result."""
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
            run.model_copy(update=usual | {"accuracy": run.other_accuracy.get(name, [])}) for run in self.records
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
        """Imported runs have none."""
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
        }
        return [caveat for caveat, applies in found.items() if applies]

    @property
    def has_lost_seeds(self) -> bool:
        """Those that survived are then no fair sample. A seed that has yet to run takes no side."""
        return any(record.status != "done" for record in self.records)

    @property
    def is_comparable(self) -> bool:
        """Whether its mean may be ranked in its column."""
        return not (self.staleness or self.has_lost_seeds or self.has_other_seeds or "task-aware" in self.caveats)

    def objection_to_pairing(self) -> str:
        """Why no claim may rest on it. Other seeds are no objection, since only shared ones are paired."""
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
        found = dict[CellAddress, CellRuns]()
        for column in grouped(manifest.cells, lambda cell: cell.place.scenario).values():
            found |= with_seed_marks(self._column(column, manifest))
        rows = manifest.table.rows
        return {cell.place: found[cell.place].of_predictor(rows[cell.row].predictor) for cell in manifest.cells}

    def outside(self, manifests: Collection[Manifest]) -> dict[str, CellRuns]:
        """By setup, the runs of no table. They are held to the tables with their dataset, or else to each other."""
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

    def _runs(self, cell: Cell) -> CellRuns:
        records = self.by_setup.get(cell.setup, [])
        missing = sorted(cell.runs.keys() - {record.seed for record in records})
        runs = CellRuns(cell.setup, records, missing, cell.tuned_for_other_code)
        has_changed = any(record.id in self._of_changed_plugins for record in records)
        return replace(runs, staleness="plug-in") if has_changed else runs

    def _column(self, column: list[Cell], manifest: Manifest) -> dict[CellAddress, CellRuns]:
        """Every command plans the table's own rows afresh. A row that an earlier one added may be left behind."""
        own = {cell.setup for cell in column if not manifest.kind_of(cell.row)}
        behind = [cell for cell in column if own and cell.planned_beside and own.isdisjoint(cell.planned_beside)]
        cells = {cell.place: self._runs(cell) for cell in column}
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
    """As a set, which is empty if no cell has one."""
    dated = [(cell.basis, record.created or 0) for cell in cells if cell.basis for record in cell.records]
    counts = Counter(basis for basis, _ in dated)
    ranked = [(basis.core_revision, created, counts[basis], basis) for basis, created in dated]
    return {max(ranked)[-1]} if ranked else set()


def _held_to(cell: CellRuns, current: Collection[Basis]) -> CellRuns:
    if cell.staleness or not current or cell.basis is None or cell.basis in current:
        return cell
    is_same_data = any(basis.fingerprint == cell.basis.fingerprint for basis in current)
    return replace(cell, staleness="core" if is_same_data else "data")


def with_seed_marks(column: Mapping[Key, CellRuns]) -> dict[Key, CellRuns]:
    """Of any two cells left unmarked, one has all the seeds of the other; their counts say the rest.

    The commonest seeds go unmarked, and in a tie the upper row's.
    """
    seeds = {key: frozenset(run.seed for run in cell.done) for key, cell in column.items() if cell.basis}
    counts, usual, marked = Counter(seeds.values()), set[frozenset[int]](), dict(column)
    for key in sorted(seeds, key=lambda key: (bool(column[key].staleness), -counts[seeds[key]])):
        if all(seeds[key] <= other or other <= seeds[key] for other in usual):
            usual.add(seeds[key])
        else:
            marked[key] = replace(column[key], has_other_seeds=True)
    return marked


def stale_runs(records: Collection[Record], results: Path) -> set[str]:
    """The ids of those that are stale wherever a report shows them."""
    cells, manifests = Cells(records, results), load_manifests(results)[0].values()
    shown = [
        *(cell for each in manifests for cell in cells.of_table(each).values()),
        *cells.outside(manifests).values(),
    ]
    stale = {cell.setup for cell in shown} - {cell.setup for cell in shown if not cell.staleness}
    return stale_ids(records, results) | {record.id for record in records if record.setup in stale}
