"""A row's gain over its baseline: their difference, seed by seed, where the rule for cells allows one."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from oclbench.records.cells import CellRuns
from oclbench.records.manifests import Link, Manifest
from oclbench.records.metrics import Metric
from oclbench.records.statistics import LEVEL, Interval, paired_test
from oclbench.specs.tables import CellAddress

SIGNIFICANT = "*"
COMPUTE = Metric(
    "Compute", False, lambda run: None if run.imported else run.cost.images_forward + run.cost.images_backward
)


@dataclass(frozen=True)
class Gain:
    mean: float  # the row minus its baseline, whichever way the metric is better
    seeds: int
    interval: Interval | None = None  # one seed has none, and no test
    p: float | None = None

    @property
    def mark(self) -> str:
        return SIGNIFICANT if self.p is not None and self.p < LEVEL else ""

    def parts(self, decimals: int = 2) -> tuple[str, str]:
        bounds = ", ".join(f"{bound:z.{decimals}f}" for bound in self.interval or ())
        return f"{self.mean:+z.{decimals}f}", bounds and f"[{bounds}]"


@dataclass(frozen=True)
class Pairing:
    """A cell, and that of its baseline."""

    cell: CellRuns
    baseline: CellRuns

    @property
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
    """The cell that each place's row names as its `link`: the fittest that was asked for, if the column has one."""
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
