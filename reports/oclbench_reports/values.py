"""The value in each cell of a table, and what must be said about it."""

from collections import Counter
from dataclasses import dataclass, field, replace

from oclbench.records.cells import Caveat, CellRuns
from oclbench.records.gains import Gain, Pairing
from oclbench.records.metrics import Metric, metric
from oclbench.records.record import Record
from oclbench.records.statistics import Summary, summarise
from oclbench.specs.tables import CellAddress, Table
from oclbench_reports.comparison import Comparisons
from oclbench_reports.gather import TableRuns

NOT_RUN, NOT_APPLICABLE, TROUBLE = "–", "n/a", "†"
PUBLISHED = "p"
# Seeds that diverged or failed share TROUBLE with those that are missing.
CAVEAT_MARKS: dict[Caveat, str] = {
    "stale": "s",
    "other seeds": "u",
    "tuned for other code": "t",
    "task-aware": "i",
    "other compute": "c",
}
_CAVEATS_OF_GAINS: tuple[Caveat, ...] = ("tuned for other code", "other compute")

Hardware = tuple[str, int]


@dataclass
class CellValue:
    summary: Summary | None = None
    text: str = NOT_RUN  # shown where there is no summary
    decimals: int = 2
    count: int = 0
    shows_count: bool = False  # it is not the n that the caption states
    has_trouble: bool = False
    is_best: bool = False
    caveats: list[Caveat] = field(default_factory=list)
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
        return significance + f"({self.count})" * self.shows_count + self.warnings + PUBLISHED * bool(self.quoted)


@dataclass(frozen=True)
class CellValues:
    by_cell: dict[tuple[CellAddress, str], CellValue]  # by place and metric
    seeds: int  # the usual n
    hardware: Hardware | None  # that of the timed runs
    gains: dict[tuple[CellAddress, str], CellValue]  # of the rows that have a baseline


def make_values(table_runs: TableRuns, comparisons: Comparisons) -> CellValues:
    table, hardware = table_runs.table, _timing_hardware(table_runs)
    by_cell = {
        (place, name): _value(table_runs.cell(place), metric(name), table, hardware)
        for place in table_runs.places
        for name in table.metrics
    }
    if table_runs.manifest.added and not table.show_published:  # a row of the user's needs something beside it
        for key, comparison in comparisons.items():
            if comparison.may_stand_in and key in by_cell:
                by_cell[key].quoted = Summary(comparison.published.mean, comparison.published.spread)
    counts = Counter(value.count for value in by_cell.values() if value.count)
    seeds = max(table.seeds, *(count for count, _ in counts.most_common(1))) if counts else table.seeds
    for value in by_cell.values():
        value.shows_count = value.count not in (0, seeds)
    for scenario in table.scenarios:
        for name in table.metrics:
            column = [by_cell[CellAddress(row, scenario), name] for row in table_runs.rows_in(scenario)]
            _mark_best(column, metric(name))
    gains = {
        (place, name): _gain(pairing, metric(name), seeds, hardware)
        for place, pairing in table_runs.pairings.items()
        for name in table.metrics
    }
    return CellValues(by_cell, seeds, hardware, gains)


def timed_alone(records: list[Record], hardware: Hardware | None) -> list[Record]:
    return [record for record in records if hardware and _alone_on(record) == hardware]


def _value(cell: CellRuns, of: Metric, table: Table, hardware: Hardware | None) -> CellValue:
    records = timed_alone(cell.done, hardware) if of.is_timing else cell.done
    numbers = [number for number in map(of.of, records) if number is not None]
    summary = summarise(numbers, table.spread) if numbers else None
    text = NOT_APPLICABLE if records or cell.absence else NOT_RUN
    return CellValue(
        summary,
        text,
        of.decimals,
        len(numbers),
        has_trouble=bool(cell.troubles()),
        caveats=cell.caveats,
        is_comparable=cell.is_comparable,
    )


def _gain(pairing: Pairing, of: Metric, seeds: int, hardware: Hardware | None) -> CellValue:
    timed = replace(of, of=lambda record: of.of(record) if timed_alone([record], hardware) else None)
    if (gain := pairing.gain(timed if of.is_timing else of)) is None:
        return CellValue()
    either = {*pairing.cell.caveats, *pairing.baseline.caveats}
    caveats = [caveat for caveat in _CAVEATS_OF_GAINS if caveat in either]
    return CellValue(
        gain=gain, decimals=of.decimals, count=gain.seeds, shows_count=gain.seeds != seeds, caveats=caveats
    )


def _mark_best(column: list[CellValue], of: Metric) -> None:
    """Ties are judged as printed. A lone number is not a winner."""
    printed = [(round(value.shown.mean, of.decimals), value) for value in column if value.shown and value.is_comparable]
    if len(printed) > 1:
        best = (max if of.higher_is_better else min)(mean for mean, _ in printed)
        for mean, value in printed:
            value.is_best = mean == best


def _alone_on(record: Record) -> Hardware | None:
    execution = record.execution
    if execution is None or execution.neighbours:
        return None
    return execution.device + ("" if execution.graphed_steps is None else " with CUDA graphs"), execution.threads


def _timing_hardware(table_runs: TableRuns) -> Hardware | None:
    """Times compare only on one kind of device, each run having it to itself: the kind with most such runs."""
    kinds = Counter(
        filter(None, (_alone_on(record) for cell in table_runs.shown_cells.values() for record in cell.done))
    )
    return max(sorted(kinds), key=kinds.__getitem__, default=None)
