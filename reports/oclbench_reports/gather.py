"""Reads a results folder, and sets each cell of each table beside its records."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from oclbench.records.cells import CellRuns, Cells, with_seed_marks
from oclbench.records.controls import as_measured, with_compute
from oclbench.records.gains import Pairing, counterparts
from oclbench.records.illustrations import Illustration, load_illustrations
from oclbench.records.manifests import Cell, Manifest, load_manifests, with_imported
from oclbench.records.plugin_archive import archive_problems
from oclbench.records.record import load_records
from oclbench.specs.settings import as_typed
from oclbench.specs.tables import CellAddress, Row, Scenario, Table
from oclbench.support.wording import spelt
from oclbench_reports.long_values import cut_value, short_value, with_short_values
from oclbench_reports.published import Literature, load_literature
from oclbench_reports.unlisted import manifests_for

_ROW_MARKS = {"own": " (ours)", "imported": " (imported)"}


@dataclass(frozen=True)
class TableRuns:
    """A table with the runs of each of its cells."""

    unmarked: Manifest  # as stored
    cells: dict[CellAddress, CellRuns]
    baselines: dict[CellAddress, CellAddress | None] = field(default_factory=dict)
    hidden: frozenset[int] = frozenset()  # for this report, beside those that the table hides

    @cached_property
    def manifest(self) -> Manifest:
        """With a mark in the label of each added row. Keys and claims go by these labels, which no result changes."""
        rows = [_marked(self.unmarked, number, row) for number, row in enumerate(self.unmarked.table.rows)]
        return self.unmarked.model_copy(update={"table": self.unmarked.table.model_copy(update={"rows": rows})})

    def shown_row(self, number: int) -> Row:
        """With its mark, and for a control with the label that its records bear out."""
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

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def table_id(self) -> str:
        return self.manifest.table_id

    @property
    def changes(self) -> str:
        """What sets it apart from the plain table, such as `width 8`; nothing for that one."""
        overrides = [f"{key} {cut_value(as_typed(value))}" for key, value in self.manifest.overrides.items()]
        return ", ".join(["smoke run"] * self.manifest.smoke + overrides)

    @property
    def display_name(self) -> str:
        """For people, as in `1 (width 8)`. Files and macros go by `name`."""
        return f"{self.table_id} ({self.changes})" if self.changes else self.table_id

    @cached_property
    def planned(self) -> dict[CellAddress, Cell]:
        """What the manifest says of each cell."""
        return {cell.place: cell for cell in self.unmarked.cells}

    def cell(self, place: CellAddress) -> CellRuns:
        return self.cells.get(place) or CellRuns()

    @cached_property
    def rows(self) -> list[int]:
        """Those shown, from the top down."""
        order = self.unmarked.row_order
        return [row for row in order if not self.table.rows[row].hidden and row not in self.hidden]

    def rows_in(self, scenario: Scenario) -> list[int]:
        present = set(self.table.rows_in(scenario))
        return [row for row in self.rows if row in present]

    @cached_property
    def places(self) -> list[CellAddress]:
        rank = {row: number for number, row in enumerate(self.rows)}
        return sorted((place for place in self.table.places if place.row in rank), key=lambda place: rank[place.row])

    @cached_property
    def shown_cells(self) -> dict[CellAddress, CellRuns]:
        rows = set(self.rows)
        return {place: cell for place, cell in self.cells.items() if place.row in rows}

    @cached_property
    def pairings(self) -> dict[CellAddress, Pairing]:
        return {
            place: Pairing(self.cell(place), self.cell(other) if (other := self.baselines[place]) else CellRuns())
            for place in self.places
            if place in self.baselines
        }

    def baseline_name(self, place: CellAddress) -> str:
        return self.row_name(other.row) if (other := self.baselines.get(place)) else self.table.rows[place.row].baseline

    def is_tuned_alone(self, place: CellAddress) -> bool:
        """Whether it has a result, and either it or its baseline was tuned, but not both."""
        other, is_tuned = self.baselines.get(place), self.manifest.is_tuned
        return bool(other and self.cell(place).done and is_tuned(place.row) != is_tuned(other.row))

    @property
    def shows_cost(self) -> bool:
        has_control = any(self.table.rows[row].equal_compute for row in self.rows)
        return bool(self.pairings) and (has_control if self.table.show_cost is None else self.table.show_cost)

    @property
    def absences(self) -> list[str]:
        """Why each row that has been run has no result."""
        cells = self.shown_cells.items()
        return list(dict.fromkeys(f"{self.row_name(at.row)}: {cell.absence}" for at, cell in cells if cell.absence))

    def headings(self, scenario: Scenario) -> list[str]:
        dataset = self.manifest.dataset_titles.get(scenario.dataset, scenario.dataset)
        return [dataset, f"M={scenario.buffer}", scenario.label]

    def scenario_name(self, scenario: Scenario) -> str:
        return ", ".join(filter(None, self.headings(scenario)))

    def row_name(self, row: int) -> str:
        return with_short_values(self.table.name_of(self.shown_row(row)))

    def plain_name(self, row: int) -> str:
        """Without the mark of an added row."""
        return self.unmarked.table.row_name(row)

    @property
    def row_names(self) -> list[str]:
        return list(map(self.row_name, range(len(self.table.rows))))

    def rows_named(self, name: str) -> list[int]:
        """By their label, with or without its mark; or else by their method. A replaced row brings its twin."""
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
    def marks(self) -> list[str]:
        """What sets this apart from the table as published."""
        manifest = self.manifest
        marks = ["Smoke run (embedded digits, tiny network): not a result."] if manifest.smoke else []
        if manifest.overrides:
            changes = ", ".join(f"{key} = {short_value(as_typed(value))}" for key, value in manifest.overrides.items())
            marks.append(f"Variation with {changes}.")
        return marks


@dataclass(frozen=True)
class Results:
    tables: dict[str, TableRuns]
    illustrations: dict[str, Illustration]
    literature: Literature
    problems: list[str]  # files that were left out


def read_results(folder: Path) -> Results:
    records, problems = load_records(folder)
    listed, manifest_problems = load_manifests(folder)
    illustrations, illustration_problems = load_illustrations(folder)
    literature, paper_problems = load_literature(folder)

    cells = Cells(records.values(), folder)
    for record in cells.unplaced(listed.values()):
        if record.imported:
            listed = {name: with_imported(manifest, record) or manifest for name, manifest in listed.items()}
    tables = {name: _listed(manifest, cells.of_table(manifest), literature) for name, manifest in listed.items()}
    outside = cells.outside(listed.values())
    for manifest in manifests_for(cell.records[0] for cell in outside.values()):
        tables[manifest.name] = _unlisted(manifest, outside)
    problems += manifest_problems + archive_problems(folder) + illustration_problems + paper_problems
    return Results(tables, illustrations, literature, problems)


def _listed(manifest: Manifest, cells: dict[CellAddress, CellRuns], literature: Literature) -> TableRuns:
    """It hides the rows that would be empty twins: added ones that nobody asked for, and replaced ones."""
    runs, table = TableRuns(manifest, with_compute(manifest, cells), counterparts(manifest, cells)), manifest.base
    is_papers = manifest.name in literature.tables  # and no smoke run or variation of it
    quoted = {
        at.row for at in table.places if is_papers and any(literature.number_for(table, at, of) for of in table.metrics)
    }
    unasked = set(range(len(table.rows), len(manifest.table.rows))) - runs.asked
    return replace(runs, hidden=frozenset(unasked | (runs.replaced.keys() - quoted)))


def _unlisted(manifest: Manifest, by_setup: Mapping[str, CellRuns]) -> TableRuns:
    column = {cell.place: by_setup[cell.setup] for cell in manifest.cells}
    return TableRuns(manifest, with_seed_marks(column))


def _marked(manifest: Manifest, number: int, row: Row) -> Row:
    kind, label = manifest.kind_of(number), row.label or [row.method]
    if not kind or (kind == "own" and row.equal_compute):  # a control is not the user's proposal
        return row
    return row.model_copy(update={"label": [label[0] + _ROW_MARKS.get(kind, manifest.mark_of(number)), *label[1:]]})
