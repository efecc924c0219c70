"""A table laid out in no particular markup, and the keys that name its cells."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress, cycle, groupby

from oclbench.records.cells import TableRuns
from oclbench.records.statistics import Summary
from oclbench.specs.tables import CellAddress, Scenario, Table
from oclbench_reports.captions import author_notes, caption, footnotes, gap_notes, published_note
from oclbench_reports.comparison import Comparisons
from oclbench_reports.gather import slug
from oclbench_reports.values import CAVEAT_MARKS, NOT_APPLICABLE, NOT_RUN, CellValue, CellValues, make_values

_MOST_COLUMNS = 12  # with more, a page cannot show them at a readable size
_MOST_COLUMNS_WITH_GAINS_BESIDE = 6  # with more, each row's gains are a line under it
_PUBLISHED, _VERDICT, _GAIN, _COST = "Published", "Verdict", "Gain", "Cost"
_RANK, _MEAN_RANK = "Rank", "Mean rank"
_IN_A_COUNT = {"other seeds": "on other seeds", "other compute": "with other compute"}


@dataclass(frozen=True)
class SheetLine:
    """One printed line of a table."""

    section: str  # a heading over this line and those after it that share it
    labels: list[str]
    cells: list[tuple[CellAddress, CellValue]]
    is_of_gains: bool = False  # those of the line above


@dataclass(frozen=True)
class Sheet:
    """A table as lines and columns of values, with its headings and caption, for any writer."""

    table_runs: TableRuns
    values: CellValues
    comparisons: Comparisons
    keys: dict[CellAddress, str]
    corner: list[str]  # over the lines' labels
    columns: list[list[str]]  # for each column, its headings from the top down
    lines: list[SheetLine]
    shared: str  # the headings that all columns have in common
    footnotes: list[str]  # printed under the table
    remarks: list[str]  # for its author
    stray_headings: list[str]  # those that the table file renames, and that it does not have

    @property
    def notes(self) -> str:
        return " ".join([*self.footnotes, *self.remarks])

    @property
    def caption(self) -> str:
        return caption(self.table_runs, self.values, self.shared)

    @property
    def name(self) -> str:
        return self.table_runs.name

    @property
    def header_groups(self) -> list[list[tuple[str, int]]]:
        """The rows of headings above the last, each as (text, columns spanned)."""
        return [
            [(path[-1], len(list(members))) for path, members in groupby(path[:depth] for path in self.columns)]
            for depth in range(1, len(self.columns[0]))
        ]

    @property
    def sections(self) -> list[tuple[str, list[SheetLine]]]:
        return [(section, list(lines)) for section, lines in groupby(self.lines, lambda line: line.section)]

    @property
    def filled(self) -> tuple[int, int]:
        """How many cells have a result, and how many could."""
        cells = [value for value in self.values.by_cell.values() if value.summary or value.text != NOT_APPLICABLE]
        return sum(bool(value.summary) for value in cells), len(cells)

    @property
    def fill(self) -> str:
        filled = [value for value in self.values.by_cell.values() if value.summary]
        short = sum(value.count < self.values.seeds or value.has_trouble for value in filled)
        counts = Counter({"short of seeds": short})
        counts.update(caveat for value in filled for caveat in value.caveats if caveat in CAVEAT_MARKS)
        remarks = "".join(f", {count} {_IN_A_COUNT.get(remark, remark)}" for remark, count in counts.items() if count)
        return f"{len(filled)} of {self.filled[1]} cells{remarks}"


def make_sheet(table_runs: TableRuns, comparisons: Comparisons) -> Sheet:
    table, values = table_runs.table, make_values(table_runs, comparisons)
    beside = ["", _PUBLISHED, _VERDICT] if table.show_published and comparisons else [""]
    scenarios, cost = list(table.scenarios), [("", _COST)] * table_runs.shows_cost
    width = len(table.metrics) * len(beside)
    is_stacked = len(scenarios) > 1 and (table.stack or len(scenarios) * (width + len(cost)) > _MOST_COLUMNS)
    gained = table.metrics_with_gain if table_runs.paired else []
    side_by_side = (width + len(gained)) * (1 if is_stacked else len(scenarios))
    has_gain_lines = bool(gained) and side_by_side > _MOST_COLUMNS_WITH_GAINS_BESIDE
    kinds = [
        (name, part) for name in table.metrics for part in beside + [_GAIN] * (name in gained and not has_gain_lines)
    ] + cost
    kind_headings = [_heading(table_runs, name, part) for name, part in kinds]

    def value(place: CellAddress, name: str, part: str) -> CellValue:
        if part == _GAIN:
            return (name in gained and values.gains.get((place, name))) or CellValue(text="")
        return _cost(table_runs, place) if part == _COST else _value(values, comparisons, place, name, part)

    def lines_of(row: int, section: str, across: list[Scenario]) -> list[SheetLine]:
        label = [
            table_runs.shortened(text, row) for text in table_runs.shown_row(row).label or [table.rows[row].method]
        ]
        spots = [(CellAddress(row, scenario), name, part) for scenario in across for name, part in kinds]
        own = SheetLine(section, label, [(place, value(place, name, part)) for place, name, part in spots])
        if not (has_gain_lines and table.rows[row].baseline):
            return [own]
        gains = [(place, value(place, "" if part else name, _GAIN)) for place, name, part in spots]
        return [own, SheetLine(section, [table.heading(_GAIN), *[""] * (len(label) - 1)], gains, is_of_gains=True)]

    if is_stacked:
        headings = kind_headings
        lines = [
            line
            for scenario in scenarios
            for row in table_runs.rows_in(scenario)
            for line in lines_of(row, table_runs.scenario_name(scenario), [scenario])
        ]
    else:
        headings = [table_runs.headings(scenario) + kind for scenario in scenarios for kind in kind_headings]
        lines = [line for row in table_runs.rows for line in lines_of(row, "", scenarios)]

    # A heading that all columns share goes to the caption.
    varies = [len(set(level)) > 1 for level in zip(*headings, strict=True)]
    varies[-1] |= not any(varies)
    shared = ", ".join(text for text, differs in zip(headings[0], varies, strict=True) if text and not differs)
    columns = [[text for text, differs in zip(path, varies, strict=True) if differs] for path in headings]

    results = [
        each
        for line in lines
        for (_, each), (_, part) in zip(line.cells, cycle(kinds))
        if part not in (_GAIN, _COST) and not line.is_of_gains
    ]
    under, remarks = footnotes(table_runs, values, results), author_notes(table_runs, results)
    if len(beside) > 1 or any(value.quoted for value in values.by_cell.values()):
        under.append(published_note(comparison.published.paper for comparison in comparisons.values()))

    if table_runs.ranks:
        title = table.heading(_MEAN_RANK if len(scenarios) > 1 else _RANK)
        columns.append([*[""] * (len(columns[0]) - 1), title])
        lines = [replace(line, cells=[*line.cells, _rank(table_runs, line)]) for line in lines]

    corner = list(map(table.heading, table.row_headers))
    if table.transpose and not is_stacked:
        turned = [SheetLine("", path, [line.cells[at] for line in lines]) for at, path in enumerate(columns)]
        corner, columns, lines = [""] * (len(columns[0]) - 1) + corner[-1:], [line.labels for line in lines], turned
    shown = set(table_runs.places)
    keys = {place: key for place, key in cell_keys(table_runs.name, table).items() if place in shown}
    printed = {text.rstrip(" ↑↓") for path in (*headings, *columns, corner) for text in path}
    printed |= {text for scenario in scenarios for text in table_runs.headings(scenario)}
    printed |= {line.labels[0] for line in lines}
    stray = [key for key, text in table.headings.items() if text.rstrip(" ↑↓") not in printed]
    return Sheet(table_runs, values, comparisons, keys, corner, columns, lines, shared, under, remarks, stray)


def _heading(table_runs: TableRuns, name: str, part: str) -> list[str]:
    if part == _COST:
        return ["", table_runs.table.heading(part)]
    of = table_runs.metric(name)
    return [of.group, table_runs.table.heading(part) if part else f"{of.label} {'↑' if of.higher_is_better else '↓'}"]


def _rank(table_runs: TableRuns, line: SheetLine) -> tuple[CellAddress, CellValue]:
    """The last cell of a line. It stands with the line's first column that has been run."""
    places = [place for place, _ in line.cells]
    place = next((place for place in places if table_runs.cell(place).done), places[0])
    if line.is_of_gains or (rank := table_runs.ranks.get(place.row)) is None:
        return place, CellValue(text="")
    return place, CellValue(text=f"{rank:.2f}" if len(table_runs.table.scenarios) > 1 else f"{rank:g}")


def _cost(table_runs: TableRuns, place: CellAddress) -> CellValue:
    if place not in table_runs.paired:
        return CellValue(text="")
    cost = table_runs.paired[place].cost
    return CellValue(text=NOT_RUN if cost is None else f"{cost:.2f}×")


def _value(values: CellValues, comparisons: Comparisons, place: CellAddress, name: str, part: str) -> CellValue:
    if not part:
        return values.by_cell.get((place, name)) or CellValue(text=NOT_APPLICABLE)
    comparison = comparisons.get((place, name))
    if comparison is None:
        return CellValue(text=NOT_APPLICABLE)
    published = comparison.published
    return (
        CellValue(text=comparison.verdict) if part == _VERDICT else CellValue(Summary(published.mean, published.spread))
    )


def trimmed(sheet: Sheet) -> Sheet:
    """The sheet without the rows and columns in which nothing has been run; the same object if there are none."""
    cells = sheet.table_runs.shown_cells.items()
    begun = {place for place, cell in cells if cell.is_asked}
    quoted = {place for (place, _), value in sheet.values.by_cell.items() if value.quoted}
    # A published number that stands in for a baseline is of use only beside one of ours.
    scenarios = {place.scenario for place in begun}
    wanted = begun | {place for place in quoted if place.scenario in scenarios}

    lines = [line for line in sheet.lines if any(place in wanted for place, _ in line.cells)]
    kept = [any(line.cells[at][0] in wanted for line in lines) for at in range(len(sheet.columns))]
    lines = [replace(line, cells=list(compress(line.cells, kept))) for line in lines]
    shown = {place for line in lines for place, _ in line.cells}
    keys = {place: key for place, key in sheet.keys.items() if place in shown}
    if all(kept) and len(lines) == len(sheet.lines):
        return sheet

    needless = _gap_notes(sheet.lines) - _gap_notes(lines)
    remarks = [note for note in sheet.remarks if note not in needless]
    remarks.append("Rows and columns with nothing run are left out.")
    columns = list(compress(sheet.columns, kept))
    return replace(sheet, columns=columns, lines=lines, keys=keys, remarks=remarks)


def _gap_notes(lines: list[SheetLine]) -> set[str]:
    return set(gap_notes([value for line in lines for _, value in line.cells]))


def cell_keys(name: str, table: Table) -> dict[CellAddress, str]:
    """A name for each cell, such as `1/cifar10/200/er-mkd`. Macros add the metric."""
    keys, used = {}, Counter[str]()
    for place in table.places:
        (dataset, buffer, label), row = place.scenario, table.rows[place.row]
        parts = [
            slug(name),
            slug(dataset),
            str(buffer),
            slug(label),
            slug(" ".join(row.label)) or slug(row.method),
        ]
        key = "/".join(filter(None, parts))
        used[key] += 1
        keys[place] = key if used[key] == 1 else f"{key}-{used[key]}"
    return keys


def macro_key(cell_key: str, metric: str) -> str:
    return f"{cell_key}/{slug(metric)}"
