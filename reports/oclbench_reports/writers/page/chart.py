"""The picture of ours minus the published numbers: a line for each result, and a panel for each metric."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from oclbench.records.cells import TableRuns
from oclbench.specs.tables import Scenario
from oclbench.support.values import grouped
from oclbench_reports.comparison import Comparison
from oclbench_reports.sheet import Sheet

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


def make_chart(compared: Sequence[Comparison], sheets: Iterable[Sheet], margin: float) -> Chart:
    frequency = Counter(comparison.published.plain_metric for comparison in compared)
    metrics = sorted(frequency, key=lambda name: (name != "acc", -frequency[name]))[:_MOST_PANELS]
    metrics = [name for name in metrics if 3 * frequency[name] >= frequency[metrics[0]]]  # or it would be mostly empty
    drawn = [cell for cell in compared if cell.published.plain_metric in metrics]

    # Several tables may show one mark. It goes under the one with most marks, so that a row's metrics share a line.
    every = (cell for sheet in sheets if not sheet.table_runs.changes for cell in sheet.comparisons.values())
    alike = grouped(every, _mark)
    choices = [alike.get(_mark(cell), [cell]) for cell in drawn]
    sizes = Counter((cell.ours.table, cell.place.scenario) for cells in choices for cell in cells)
    columns = defaultdict[tuple[str, Scenario], dict[int, list[Comparison | None]]](dict)
    tables = {}
    for cells in choices:
        cell = max(cells, key=lambda cell: (cell.ours.metric in metrics, sizes[cell.ours.table, cell.place.scenario]))
        line = columns[cell.ours.table, cell.place.scenario].setdefault(cell.place.row, [None] * len(metrics))
        line[metrics.index(cell.published.plain_metric)], tables[cell.ours.table] = cell, cell.table_runs
    groups = [
        Group(runs, runs.scenario_name(scenario), [(runs.row_name(row), lines[row]) for row in sorted(lines)])
        for (name, scenario), lines in sorted(
            columns.items(), key=lambda item: -sum(bool(at[0]) for at in item[1].values())
        )
        for runs in [tables[name]]
    ]
    shown = max(1, sum(total <= _MOST_LINES_UNFOLDED for total in accumulate(len(each.lines) for each in groups)))
    largest = max([2 * margin, 1, *(abs(comparison.difference or 0) for comparison in drawn)])
    return Chart(metrics, groups[:shown], groups[shown:], 5 * math.ceil(largest / 4.5), len(compared) - len(drawn))


def _mark(cell: Comparison) -> tuple[object, ...]:
    return cell.published.paper.name, cell.source, cell.published.plain_metric, cell.difference, cell.interval
