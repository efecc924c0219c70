"""The table of cells: every number that the terminal, a report or a verdict shows is computed here, once.

`TableRuns.frame` is a pandas table with a line for each row, column and metric. `Value` lists its columns.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from oclbench.records.cell_runs import Caveat, CellRuns, Cells, Pairing, as_measured, counterparts, with_compute
from oclbench.records.kept import stale_ids
from oclbench.records.manifests import Cell, Manifest, load_manifests
from oclbench.records.metrics import Metric, metric
from oclbench.records.record import Record
from oclbench.records.statistics import Gain, Summary, summarise
from oclbench.specs.settings import as_typed
from oclbench.specs.tables import CellAddress, Row, Scenario, Table
from oclbench.support.values import cut_value, short_value
from oclbench.support.wording import spelt

if TYPE_CHECKING:
    import pandas as pd

Hardware = tuple[str, int]  # the device, and the number of CPU threads
_ROW_MARKS = {"own": " (ours)", "imported": " (imported)"}
_CAVEATS_OF_GAINS: tuple[Caveat, ...] = ("tuned for other code", "other compute")


class Value(NamedTuple):
    """A line of the table of cells: one metric of one cell."""

    table: str
    place: CellAddress  # its row and column
    metric: str
    seeds: list[int]
    values: list[float]  # one for each seed
    mean: float | None
    spread: float | None
    n: int
    is_run: bool  # if so and n is 0, the metric does not apply
    hardware: Hardware | None  # of a time
    left_out: dict[str, list[int]]  # the seeds that the mean lacks, by reason
    caveats: list[Caveat]
    is_comparable: bool  # whether it may be ranked in its column
    compute_ratio: float | None  # of a control, over the row that it matches
    # The rest is for a row that has a baseline.
    baseline: str = ""
    gain: Gain | None = None
    gain_caveats: tuple[Caveat, ...] = ()
    objection: str = ""  # why it has no gain
    cost: float | None = None  # as a multiple of the baseline's

    @property
    def summary(self) -> Summary | None:
        return None if self.mean is None else Summary(self.mean, self.spread)

    @property
    def by_seed(self) -> dict[int, float]:
        return dict(zip(self.seeds, self.values, strict=True))


@dataclass(frozen=True)
class TableRuns:
    """A table with the runs of each of its cells, the names of its rows, and its numbers."""

    unmarked: Manifest  # as stored
    cells: dict[CellAddress, CellRuns]
    baselines: dict[CellAddress, CellAddress | None] = field(default_factory=dict)
    hidden: frozenset[int] = frozenset()  # for this report, beside those that the table hides
    further_metrics: tuple[str, ...] = ()  # that `frame` has, beside the table's own

    @classmethod
    def of(cls, manifest: Manifest, stored: Cells) -> Self:
        """A manifest's table, filled from the records of a folder."""
        cells, manifest = stored.of_table(manifest), _with_one_baseline(manifest)
        return cls(manifest, with_compute(manifest, cells), counterparts(manifest, cells))

    def with_metrics(self, names: Iterable[str]) -> Self:
        """The same table, with these metrics in its `frame` too."""
        further = [name for name in dict.fromkeys(names) if name not in self.metrics]
        return replace(self, further_metrics=(*self.further_metrics, *further)) if further else self

    @property
    def metrics(self) -> list[str]:
        return [*self.table.metrics, *self.further_metrics]

    @cached_property
    def frame(self) -> "pd.DataFrame":
        """The table of cells, hidden rows included. A missing number is None."""
        import pandas as pd  # slow, and `bench status` needs no numbers

        lines = [self._value(place, name) for place in self.table.places for name in self.metrics]
        return pd.DataFrame(lines, columns=Value._fields, dtype=object)

    @cached_property
    def values(self) -> dict[tuple[CellAddress, str], Value]:
        """The lines of `frame`, by place and metric."""
        return {(line.place, line.metric): line for line in map(Value._make, self.frame.to_numpy())}

    @cached_property
    def hardware(self) -> Hardware | None:
        """The one kind of device on which the table is timed: the kind that most runs had to themselves."""
        kinds = Counter(filter(None, (_alone_on(run) for cell in self.shown_cells.values() for run in cell.done)))
        return max(sorted(kinds), key=kinds.__getitem__, default=None)

    def timed(self, records: Iterable[Record]) -> list[Record]:
        """The records whose time counts: those that ran alone on `hardware`."""
        return [record for record in records if self.hardware and _alone_on(record) == self.hardware]

    def metric(self, name: str) -> Metric:
        """The metric of that name, under the table's headings."""
        of, heading = metric(name, (run for cell in self.cells.values() for run in cell.records)), self.table.heading
        return replace(of, label=heading(of.label, name), group=heading(of.group))

    def _metric(self, name: str) -> Metric:
        of = metric(name)
        return replace(of, of=lambda record: of.of(record) if self.timed([record]) else None) if of.is_timing else of

    def _value(self, place: CellAddress, name: str) -> Value:
        cell, of = self.cell(place), self._metric(name)
        numbers = cell.by_seed(of)
        summary = summarise(list(numbers.values()), self.table.spread) if numbers else None
        value = Value(
            self.name,
            place,
            name,
            seeds=list(numbers),
            values=list(numbers.values()),
            mean=summary.mean if summary else None,
            spread=summary.spread if summary else None,
            n=len(numbers),
            is_run=bool((self.timed(cell.done) if of.is_timing else cell.done) or cell.absence),
            hardware=self.hardware if of.is_timing else None,
            left_out=cell.troubles(),
            caveats=cell.caveats,
            is_comparable=cell.is_comparable,
            compute_ratio=cell.compute_ratio,
        )
        if place not in self.baselines:
            return value
        other = self.baselines[place]
        pairing = Pairing(cell, self.cell(other) if other else CellRuns())
        gain, either = pairing.gain(of), {*cell.caveats, *pairing.baseline.caveats}
        return value._replace(
            baseline=self.row_name(other.row) if other else self.table.rows[place.row].baseline,
            gain=gain,
            gain_caveats=tuple(caveat for caveat in _CAVEATS_OF_GAINS if gain and caveat in either),
            objection=pairing.objection,
            cost=pairing.cost,
        )

    @cached_property
    def manifest(self) -> Manifest:
        """The manifest with each added row's mark in its label. Keys and claims go by these labels."""
        rows = [_marked(self.unmarked, number, row) for number, row in enumerate(self.unmarked.table.rows)]
        return self.unmarked.model_copy(update={"table": self.unmarked.table.model_copy(update={"rows": rows})})

    def shown_row(self, number: int) -> Row:
        """The row with its mark and, for a control, the label that its records bear out."""
        return _marked(self.unmarked, number, as_measured(self.unmarked, self.cells, number))

    @cached_property
    def asked(self) -> set[int]:
        """The rows that any command has asked for."""
        return {place.row for place, cell in self.cells.items() if cell.is_asked}

    @cached_property
    def replaced(self) -> dict[int, int]:
        """Each row that was asked for only as tuned, with its tuned twin."""
        rows = self.unmarked.table.rows
        twins = (number for number in self.asked if self.unmarked.kind_of(number) == "tuned")
        return {plain: twin for twin in twins if (plain := rows.index(rows[twin])) not in self.asked}

    @property
    def table(self) -> Table:
        return self.manifest.table

    @cached_property
    def name(self) -> str:
        return self.manifest.name

    @property
    def table_id(self) -> str:
        return self.manifest.table_id

    @property
    def variation(self) -> str:
        """The settings that were changed for the whole table, such as `width 8`."""
        return ", ".join(f"{key} {cut_value(as_typed(value))}" for key, value in self.manifest.overrides.items())

    @property
    def changes(self) -> str:
        """What sets it apart from the plain table; nothing for that one."""
        return ", ".join(filter(None, ["smoke run" * self.manifest.smoke, self.variation]))

    @property
    def display_name(self) -> str:
        """Its name for people, as in `1 (width 8)`. Files and macros go by `name`."""
        return f"{self.table_id} ({self.changes})" if self.changes else self.table_id

    @cached_property
    def planned(self) -> dict[CellAddress, Cell]:
        """What the manifest says of each cell."""
        return {cell.place: cell for cell in self.unmarked.cells}

    def cell(self, place: CellAddress) -> CellRuns:
        return self.cells.get(place) or CellRuns()

    @cached_property
    def rows(self) -> list[int]:
        """The numbers of the rows that are shown, from the top down."""
        return sorted(self._shown_rows, key=lambda row: self.ranks.get(row, math.inf))

    @cached_property
    def _shown_rows(self) -> list[int]:
        return [row for row in self.unmarked.row_order if not self.table.rows[row].hidden and row not in self.hidden]

    @cached_property
    def ranks(self) -> dict[int, float]:
        """Each row's mean rank over the columns that have results. Only rows that compare in all of them are ranked.

        Equal means share the mean of their ranks.
        """
        if not (name := self.table.rank):
            return {}
        import pandas as pd

        of, means = self.metric(name), defaultdict[Scenario, dict[int, float]](dict)
        for place in self.shown_cells:
            if (line := self.values[place, name]).mean is not None and line.is_comparable:
                means[place.scenario][place.row] = float(f"{line.mean:.12g}")  # past any rounding of sums
        ranks = pd.DataFrame(list(means.values())).dropna(axis=1).rank(axis=1, ascending=not of.higher_is_better).mean()
        return dict(zip(ranks.index, ranks.tolist(), strict=True))

    def rows_in(self, scenario: Scenario) -> list[int]:
        present = set(self.table.rows_in(scenario))
        return [row for row in self.rows if row in present]

    @cached_property
    def places(self) -> list[CellAddress]:
        rank = {row: number for number, row in enumerate(self.rows)}
        return sorted((place for place in self.table.places if place.row in rank), key=lambda place: rank[place.row])

    @cached_property
    def shown_cells(self) -> dict[CellAddress, CellRuns]:
        rows = set(self._shown_rows)
        return {place: cell for place, cell in self.cells.items() if place.row in rows}

    @cached_property
    def paired(self) -> dict[CellAddress, Value]:
        """For each shown cell that has a baseline, a line with what all its metrics share: `objection` and `cost`."""
        return {place: self.values[place, self.metrics[0]] for place in self.places if place in self.baselines}

    def is_tuned_alone(self, place: CellAddress) -> bool:
        """Whether it has a result, and either it or its baseline was tuned, but not both."""
        other, is_tuned = self.baselines.get(place), self.manifest.is_tuned
        return bool(other and self.cell(place).done and is_tuned(place.row) != is_tuned(other.row))

    @property
    def shows_cost(self) -> bool:
        has_control = any(self.table.rows[row].equal_compute for row in self.rows)
        return bool(self.paired) and (has_control if self.table.show_cost is None else self.table.show_cost)

    @property
    def absences(self) -> list[str]:
        """Why each row that has been run has no result."""
        cells = self.shown_cells.items()
        return list(dict.fromkeys(f"{self.row_name(at.row)}: {cell.absence}" for at, cell in cells if cell.absence))

    def headings(self, scenario: Scenario) -> list[str]:
        dataset = self.manifest.dataset_titles.get(scenario.dataset, scenario.dataset)
        heading = self.table.heading
        return [heading(dataset, scenario.dataset), heading(f"M={scenario.buffer}"), heading(scenario.label)]

    def scenario_name(self, scenario: Scenario) -> str:
        return ", ".join(filter(None, self.headings(scenario)))

    def full_name(self, row: int) -> str:
        """A row's name with its mark, and with long values whole."""
        return self.table.name_of(self.shown_row(row))

    def row_name(self, row: int) -> str:
        return self.shortened(self.full_name(row), row)

    def shortened(self, label: str, row: int) -> str:
        """A row's label, with each long value of the row's settings as a caption can hold it."""
        for value in sorted(map(as_typed, self.table.rows[row].set.values()), key=len, reverse=True):
            label = label.replace(value, short_value(value))
        return label

    def plain_name(self, row: int) -> str:
        """A row's name without the mark of an added row."""
        return self.unmarked.table.row_name(row)

    @property
    def row_names(self) -> list[str]:
        return list(map(self.row_name, range(len(self.table.rows))))

    def rows_named(self, name: str) -> list[int]:
        """The rows with that label, marked or not, or else that method; and the tuned rows that replace them."""
        plain = list(map(self.plain_name, range(len(self.table.rows))))
        ways = (self.row_names, plain, [row.method for row in self.table.rows])
        for names in sorted(ways, key=lambda names: name not in names):  # `er+mkd` also spells the label `ER + MKD`
            if found := spelt(name, names):
                rows = [row for row, each in enumerate(names) if each == found]
                return sorted({*rows, *(self.replaced.get(row, row) for row in rows)})
        return []

    def place_name(self, place: CellAddress) -> str:
        return f"{self.row_name(place.row)} on {self.scenario_name(place.scenario)}"

    @property
    def smoke_note(self) -> str:
        """The sentence that opens the captions of a smoke run; nothing for a real one."""
        return "Smoke run (embedded digits, tiny network): not a result." * self.manifest.smoke

    @property
    def variation_note(self) -> str:
        """The sentence that gives a variation's settings in full; nothing for the plain table."""
        changes = (f"{key} = {short_value(as_typed(value))}" for key, value in self.manifest.overrides.items())
        return f"Variation with {', '.join(changes)}." * bool(self.manifest.overrides)


def _with_one_baseline(manifest: Manifest) -> Manifest:
    """The manifest with the table's `baseline`, if it has one, as that of every other row that was run here."""
    if not (baseline := (table := manifest.table).baseline):
        return manifest
    rows = [
        row.model_copy(update={"baseline": baseline * (table.name_of(row) != baseline and kind != "imported")})
        for row, kind in zip(table.rows, map(manifest.kind_of, range(len(table.rows))), strict=True)
    ]
    return manifest.model_copy(update={"table": table.model_copy(update={"rows": rows})})


def _marked(manifest: Manifest, number: int, row: Row) -> Row:
    kind, label = manifest.kind_of(number), row.label or [row.method]
    if not kind or (kind == "own" and row.equal_compute):  # a control is not the user's proposal
        return row
    return row.model_copy(update={"label": [label[0] + _ROW_MARKS.get(kind, manifest.mark_of(number)), *label[1:]]})


def _alone_on(record: Record) -> Hardware | None:
    """The hardware that a run had to itself, if it did. A shipped run's time is another machine's."""
    execution = record.execution
    if execution is None or execution.neighbours or record.is_shipped:
        return None
    return execution.device + ("" if execution.graphed_steps is None else " with CUDA graphs"), execution.threads


def stale_runs(records: Collection[Record], results: Path) -> set[str]:
    """The ids of the records that are stale wherever a report shows them."""
    cells, manifests = Cells(records, results), load_manifests(results)[0].values()
    shown = [
        *(cell for each in manifests for cell in cells.of_table(each).values()),
        *cells.outside(manifests).values(),
    ]
    stale = {cell.setup for cell in shown} - {cell.setup for cell in shown if cell.staleness in (None, "plug-in")}
    return stale_ids(records, results) | {record.id for record in records if record.setup in stale}
