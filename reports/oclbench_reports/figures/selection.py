"""Which of a table's rows a figure shows, and in which colours."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle

from matplotlib.colors import is_color_like

from oclbench.records.cells import TableRuns
from oclbench.records.metrics import Metric, metric
from oclbench.specs.tables import CellAddress, FigureStyle, Scenario
from oclbench.support.errors import InputError
from oclbench.support.wording import unknown
from oclbench_reports.figures.style import Series, colour, other_colours


@dataclass(frozen=True)
class Selection:
    table_runs: TableRuns
    style: FigureStyle

    @cached_property
    def rows(self) -> list[int]:
        """The style may name a row that the table hides."""
        if self.style.rows is None:
            return self.table_runs.rows
        named = dict.fromkeys(row for name in self.style.rows for row in self._named(name))
        return [row for row in named if row not in self.table_runs.hidden]

    @property
    def metric(self) -> Metric:
        return metric(self.style.metric or "acc")

    def series(self, scenario: Scenario, rows: Sequence[int] | None = None) -> list[Series]:
        """Of the rows that have a result there."""
        chosen = self.rows if rows is None else rows
        return [
            Series(row, self.table_runs.row_name(row), cell.done, caveats=tuple(cell.caveats))
            for row in chosen
            if (cell := self.table_runs.cell(CellAddress(row, scenario))).done
        ]

    def dressed(self, series: Sequence[Series]) -> list[Series]:
        """A pair has its host's colour and another pattern. If all have one host, each gets a colour of its own."""
        hosts = [self._host(each) for each in series]
        is_ablation = len(set(hosts)) == 1 and bool(self.table_runs.baselines)
        spare, seen, found = cycle(other_colours(hosts[0]) if hosts else ()), Counter[str](), []
        for each, host in zip(series, hosts, strict=True):
            usual = next(spare) if is_ablation and self.table_runs.table.rows[each.row].baseline else colour(host)
            found.append(replace(each, repeat=seen[host], own_colour=self._colours.get(each.row, usual)))
            seen[host] += 1
        return found

    def _host(self, series: Series) -> str:
        """The method whose colour it takes: for a row with a baseline, the plainest of its stages in the table."""
        rows = self.table_runs.table.rows
        stages = self.table_runs.manifest.stages_of(series.row)[:-1] if rows[series.row].baseline else []
        return next((stage for stage in stages if any(row.method == stage for row in rows)), series.records[0].method)

    @cached_property
    def _colours(self) -> dict[int, str]:
        for value in (given := self.style.colours or {}).values():
            if not is_color_like(value):
                raise InputError(f"'{value}' is no colour. Give one as in '#0072B2' or 'navy'.")
        return {row: value for name, value in given.items() for row in self._named(name)}

    def _named(self, name: str) -> list[int]:
        if not (rows := self.table_runs.rows_named(name)):
            raise unknown("row", name, self.table_runs.row_names)
        return rows
