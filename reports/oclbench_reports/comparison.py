"""Sets our cells beside the published ones, and gives each a verdict."""

from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from oclbench.records.cells import TableRuns, Value
from oclbench.records.metrics import metric
from oclbench.records.record import Record
from oclbench.records.statistics import Estimate, Interval
from oclbench.specs.tables import CellAddress
from oclbench_reports.gather import Results
from oclbench_reports.published import PublishedNumber

Comparisons = dict[tuple[CellAddress, str], "Comparison"]
ComparisonVerdict = Literal["reproduced", "higher", "lower", "consistent", "inconclusive", "not comparable", "not run"]
FEWEST_SEEDS = 3


@dataclass(frozen=True)
class Comparison:
    """One of our numbers beside the published one, and the verdict on their difference."""

    table_runs: TableRuns = field(repr=False)
    ours: Value
    published: PublishedNumber
    verdict: ComparisonVerdict
    difference: float | None = None
    interval: Interval | None = None
    note: str = ""
    may_stand_in: bool = False  # we have no number, and the published one is for this very cell
    has_other_settings: bool = False  # its runs are a variation's, and not the plain table's

    @property
    def place(self) -> CellAddress:
        return self.ours.place

    @property
    def source(self) -> str:
        """A key that is the same in every table that shows these runs."""
        return self.table_runs.cell(self.place).source

    @property
    def is_made(self) -> bool:
        return self.verdict not in ("not run", "not comparable")


def compare(table_runs: TableRuns, results: Results, margin: float) -> Comparisons:
    """A comparison for each place and metric that has a published number. Smoke runs and users' tables get none."""
    if table_runs.manifest.smoke or table_runs.table_id not in results.literature.tables:
        return {}
    comparisons = {}
    for place in table_runs.manifest.base.places:
        is_varied = _is_varied(table_runs, place, results)
        for name in table_runs.table.metrics:
            if published := results.literature.number_for(table_runs.table, place, name):
                ours = table_runs.values[place, name]
                comparisons[place, name] = _compare(table_runs, ours, published, margin, is_varied=is_varied)
    return comparisons


def obstacle(table_runs: TableRuns, ours: Value, published: PublishedNumber, results: Results) -> str:
    """Why our number cannot be set against the published one, or nothing."""
    found = _compare(table_runs, ours, published, 0, is_varied=_is_varied(table_runs, ours.place, results))
    return found.note if found.verdict == "not comparable" else ""


def _is_varied(table_runs: TableRuns, place: CellAddress, results: Results) -> bool:
    """Whether an override changes the cell. A pair is set through each of its parts, and under its own name."""
    manifest, plain = table_runs.manifest, results.tables.get(table_runs.table_id)
    owners = {*manifest.parts_of(place.row), *manifest.stages_of(place.row)}
    is_reached = any("." not in key or key.partition(".")[0] in owners for key in manifest.overrides)
    return is_reached and (plain is None or plain.cell(place).setup != table_runs.cell(place).setup)


def _compare(
    table_runs: TableRuns, ours: Value, published: PublishedNumber, margin: float, *, is_varied: bool
) -> Comparison:
    of, cell = metric(ours.metric), table_runs.cell(ours.place)
    compared = partial(Comparison, table_runs, ours, published)
    notes = [f"{len(seeds)} {reason}" for reason, seeds in ours.left_out.items()]
    if ours.mean is None:
        return compared("not run", note="; ".join(notes), may_stand_in=not is_varied and not of.is_timing)
    for applies, reason in (
        (is_varied, "other settings"),
        (_is_other_data(cell.done[0], published), "other data"),
        (cell.staleness, "stale"),
        (of.is_timing, "other hardware"),
    ):
        if applies:
            return compared("not comparable", note=reason, has_other_settings=is_varied)

    notes += ["no published spread"] if published.spread is None else []
    difference = ours.mean - published.mean
    if ours.n < FEWEST_SEEDS:
        return compared("inconclusive", difference=difference, note="; ".join([f"under {FEWEST_SEEDS} seeds", *notes]))
    interval = (Estimate.of(ours.values) - published.estimate).interval
    verdict = verdict_of(interval, margin)
    if cell.has_lost_seeds and verdict != ("lower" if of.higher_is_better else "higher"):
        verdict = "inconclusive"  # the seeds that survived can show only that it does worse
    return compared(verdict, difference=difference, interval=interval, note="; ".join(notes))


def _is_other_data(record: Record, published: PublishedNumber) -> bool:
    """Whether it ran on a copy that differs from the paper's, of a dataset that users assemble."""
    standard, data = published.paper.standard_copies.get(published.dataset), record.data
    return standard is not None and (
        data.has_own_classes or data.is_enlarged or data.train_images < standard.fewest_train_images
    )


def verdict_of(interval: Interval, margin: float) -> ComparisonVerdict:
    if -margin <= interval.low and interval.high <= margin:
        return "reproduced"
    if interval.low > margin:
        return "higher"
    if interval.high < -margin:
        return "lower"
    return "consistent" if interval.low <= 0 <= interval.high else "inconclusive"
