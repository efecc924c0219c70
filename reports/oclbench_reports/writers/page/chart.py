"""The picture of ours minus the published numbers: a line for each result, and a panel for each metric."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from oclbench.records.cells import TableRuns
from oclbench.specs.tables import Scenario
from oclbench.support.values import grouped
from oclbench_reports.comparison import Comparison

_MOST_PANELS = 3  # what a phone can hold
_MOST_LINES_UNFOLDED = 30
_EDGE = 3  # percent of a panel, which leaves room for a dot at either end


@dataclass(frozen=True)
class Group:
    """One column of a table."""

    table_runs: TableRuns
    where: str
    lines: list[tuple[str, list[Comparison | None]]]  # a row's name, and its mark in each panel


@dataclass(frozen=True)
class Chart:
    """One paper's differences, grouped by column. Groups beyond the first screen are folded."""

    metrics: list[str]
    groups: list[Group]
    folded: list[Group]
    reach: float  # of the axis, on either side of zero
    left_out: int  # results in further metrics

    @property
    def is_cut(self) -> bool:
        marks = (mark for group in self.groups + self.folded for _, line in group.lines for mark in line if mark)
        return any(abs(end) > self.reach for mark in marks for end in mark.interval or ())

    def x(self, difference: float) -> str:
        share = max(-1.0, min(1.0, difference / self.reach))
        return f"{50 + (50 - _EDGE) * share:.1f}%"


def make_chart(compared: Sequence[Comparison], margin: float) -> Chart:
    frequency = Counter(comparison.published.plain_metric for comparison in compared)
    metrics = sorted(frequency, key=lambda name: (name != "acc", -frequency[name]))[:_MOST_PANELS]
    metrics = [name for name in metrics if 3 * frequency[name] >= frequency[metrics[0]]]  # or it would be mostly empty
    drawn = [cell for cell in compared if cell.published.plain_metric in metrics]

    by_source = grouped(drawn, lambda cell: cell.source)
    # Tables share runs. Each goes under the table with most of them, so that its metrics share one line.
    sizes = Counter(cell.ours.table for cell in drawn)
    columns = defaultdict[tuple[str, Scenario], dict[int, list[Comparison | None]]](dict)
    tables = {cell.ours.table: cell.table_runs for cell in drawn}
    for cells in by_source.values():
        home = max(cells, key=lambda cell: sizes[cell.ours.table])
        marks = {each.published.plain_metric: each for each in cells}
        columns[home.ours.table, home.place.scenario][home.place.row] = [marks.get(name) for name in metrics]
    groups = [
        Group(runs, runs.scenario_name(scenario), [(runs.row_name(row), lines[row]) for row in sorted(lines)])
        for (name, scenario), lines in sorted(columns.items(), key=lambda item: -len(item[1]))
        for runs in [tables[name]]
    ]
    shown = max(1, sum(total <= _MOST_LINES_UNFOLDED for total in accumulate(len(each.lines) for each in groups)))
    largest = max([2 * margin, 1, *(abs(comparison.difference or 0) for comparison in drawn)])
    return Chart(metrics, groups[:shown], groups[shown:], 5 * math.ceil(largest / 4.5), len(compared) - len(drawn))
