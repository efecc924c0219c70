"""How each line of the table of cells is shown: its marks, its bold, and any published number in its place."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from oclbench.records.cell_runs import Caveat
from oclbench.records.cells import TableRuns, Value
from oclbench.records.metrics import Metric, metric
from oclbench.records.statistics import Gain, Summary
from oclbench.specs.tables import CellAddress
from oclbench_reports.comparison import Comparisons

NOT_RUN, NOT_APPLICABLE, TROUBLE = "–", "n/a", "†"
PUBLISHED, SHIPPED = "p", "r"
# Seeds that diverged or failed share TROUBLE with those that are missing.
CAVEAT_MARKS: dict[Caveat, str] = {
    "stale": "s",
    "other seeds": "u",
    "tuned for other code": "t",
    "task-aware": "i",
    "other compute": "c",
}


@dataclass
class CellValue:
    """What one cell prints: a mean, a gain, a published number or a text, and its marks."""

    summary: Summary | None = None
    text: str = NOT_RUN  # shown where there is no summary
    decimals: int = 2
    count: int = 0
    shows_count: bool = False  # it is not the n that the caption states
    has_trouble: bool = False
    is_best: bool = False
    caveats: Sequence[Caveat] = ()
    is_comparable: bool = True
    quoted: Summary | None = None  # a published number, shown where we have none
    gain: Gain | None = None  # shown in place of a summary

    @property
    def shown(self) -> Summary | None:
        return self.summary or self.quoted

    @property
    def warnings(self) -> str:
        """The marks that the number must never be shown without."""
        return TROUBLE * self.has_trouble + "".join(CAVEAT_MARKS.get(caveat, "") for caveat in self.caveats)

    @property
    def marks(self) -> str:
        significance = self.gain.mark if self.gain else ""
        origin = PUBLISHED * bool(self.quoted) + SHIPPED * ("shipped" in self.caveats)
        return significance + f"({self.count})" * self.shows_count + self.warnings + origin


@dataclass(frozen=True)
class CellValues:
    """The printed means and gains of one table."""

    by_cell: dict[tuple[CellAddress, str], CellValue]  # by place and metric
    seeds: int  # the usual n
    gains: dict[tuple[CellAddress, str], CellValue]  # of the rows that have a baseline


def make_values(table_runs: TableRuns, comparisons: Comparisons) -> CellValues:
    table = table_runs.table
    lines = {(place, name): table_runs.values[place, name] for place in table_runs.places for name in table.metrics}
    counts = Counter(line.n for line in lines.values() if line.n)
    seeds = max(table.seeds, *(count for count, _ in counts.most_common(1))) if counts else table.seeds
    by_cell = {key: _mean(line, seeds) for key, line in lines.items()}
    if table_runs.manifest.added and not table.show_published:  # a row of the user's needs something beside it
        for key, comparison in comparisons.items():
            if comparison.may_stand_in and key in by_cell:
                by_cell[key].quoted = Summary(comparison.published.mean, comparison.published.spread)
    for scenario, name in product(table.scenarios, table.metrics):
        column = [by_cell[CellAddress(row, scenario), name] for row in table_runs.rows_in(scenario)]
        _mark_best(column, table_runs.metric(name))
    return CellValues(by_cell, seeds, {key: _gain(line, seeds) for key, line in lines.items() if line.baseline})


def _mean(line: Value, seeds: int) -> CellValue:
    return CellValue(
        line.summary,
        NOT_APPLICABLE if line.is_run else NOT_RUN,
        metric(line.metric).decimals,
        line.n,
        shows_count=line.n not in (0, seeds),
        has_trouble=bool(line.left_out),
        caveats=line.caveats,
        is_comparable=line.is_comparable,
    )


def _gain(line: Value, seeds: int) -> CellValue:
    if line.gain is None:
        return CellValue()
    decimals, count = metric(line.metric).decimals, line.gain.seeds
    return CellValue(
        gain=line.gain, decimals=decimals, count=count, shows_count=count != seeds, caveats=line.gain_caveats
    )


def _mark_best(column: list[CellValue], of: Metric) -> None:
    """Marks the best mean of a column, if it has rivals. Means that print alike are all best."""
    printed = [(round(value.shown.mean, of.decimals), value) for value in column if value.shown and value.is_comparable]
    if len(printed) > 1:
        best = (max if of.higher_is_better else min)(mean for mean, _ in printed)
        for mean, value in printed:
            value.is_best = mean == best
