"""A table's numbers, headings and notes, in no particular markup."""

from collections import Counter
from dataclasses import dataclass

from oclbench.base.metrics import Metric, metric
from oclbench.base.records import Record
from oclbench.base.statistics import Summary, summarise
from oclbench_reports.gather import CellRuns, Gathered

NOT_RUN, NOT_APPLICABLE, TROUBLE = "–", "n/a", "†"
_SPREADS = {"std": "the sample standard deviation", "ci95": "half of Student's 95% confidence interval"}
_MOST_TROUBLES_NAMED = 12

Hardware = tuple[str, int]


@dataclass
class Entry:
    summary: Summary | None = None
    placeholder: str = NOT_RUN
    short_count: int | None = None  # the number of seeds, where it is not the table's
    has_trouble: bool = False
    is_best: bool = False


@dataclass(frozen=True)
class Sheet:
    name: str
    caption: str
    corner: list[str]  # over the row labels
    row_labels: list[list[str]]
    column_labels: list[list[str]]  # for each column, its headings from the top down
    entries: list[list[Entry]]

    @property
    def fill(self) -> str:
        cells = [entry for row in self.entries for entry in row if entry.placeholder != NOT_APPLICABLE]
        filled = [entry for entry in cells if entry.summary]
        short = sum(entry.short_count is not None or entry.has_trouble for entry in filled)
        return f"{len(filled)} of {len(cells)} cells" + (f", {short} short of seeds" if short else "")


def make_sheet(gathered: Gathered) -> Sheet:
    table = gathered.manifest.table
    metrics = [metric(name) for name in table.metrics]
    columns = [(dataset, buffer, each) for dataset, buffer in table.scenarios for each in metrics]
    seeds = max([table.seeds, *(len(cell.done) for cell in gathered.cells.values())])
    hardware = _timing_hardware(gathered)

    entries = [
        [
            Entry(placeholder=NOT_APPLICABLE)
            if dataset in row.skip
            else _entry(gathered, gathered.cell(number, dataset, buffer), each, seeds, hardware)
            for dataset, buffer, each in columns
        ]
        for number, row in enumerate(table.rows)
    ]
    for (_, _, each), column in zip(columns, zip(*entries, strict=True), strict=True):
        _mark_best(list(column), each)

    # A heading that all columns share goes to the caption.
    headings = [
        [gathered.dataset_title(dataset), f"M={buffer}", each.group, _heading(each)]
        for dataset, buffer, each in columns
    ]
    varies = [len(set(level)) > 1 for level in zip(*headings, strict=True)]
    varies[-1] |= not any(varies)
    shared = ", ".join(text for text, differs in zip(headings[0], varies, strict=True) if text and not differs)
    column_labels = [[text for text, differs in zip(path, varies, strict=True) if differs] for path in headings]

    title = f"{table.title} ({shared})." if shared else f"{table.title}."
    notes = _notes(gathered, [entry for row in entries for entry in row], seeds, hardware)
    caption = " ".join(filter(None, [*gathered.marks, title, table.caption, *notes]))
    row_labels = [row.label for row in table.rows]
    if table.transpose:
        corner = [""] * (len(column_labels[0]) - 1) + table.row_headers[-1:]
        turned = [list(column) for column in zip(*entries, strict=True)]
        return Sheet(gathered.manifest.name, caption, corner, column_labels, row_labels, turned)
    return Sheet(gathered.manifest.name, caption, table.row_headers, row_labels, column_labels, entries)


def _heading(of: Metric) -> str:
    return f"{of.label} {'↑' if of.higher_is_better else '↓'}"


def _entry(gathered: Gathered, cell: CellRuns, of: Metric, seeds: int, hardware: Hardware | None) -> Entry:
    records = cell.done
    if of.is_timing:
        records = [record for record in records if hardware and _alone_on(record) == hardware]
    values = [value for value in map(of.of, records) if value is not None]
    if not values:
        return Entry(placeholder=NOT_APPLICABLE if records else NOT_RUN, has_trouble=bool(cell.troubles()))
    return Entry(
        summarise(values, gathered.manifest.table.spread),
        short_count=len(values) if len(values) < seeds else None,
        has_trouble=bool(cell.troubles()),
    )


def _mark_best(column: list[Entry], of: Metric) -> None:
    """Ties are judged as printed. A lone number is not a winner."""
    printed = [(round(entry.summary.mean, 2), entry) for entry in column if entry.summary]
    if len(printed) > 1:
        best = (max if of.higher_is_better else min)(mean for mean, _ in printed)
        for mean, entry in printed:
            entry.is_best = mean == best


def _alone_on(record: Record) -> Hardware | None:
    execution = record.execution
    return (execution.device, execution.threads) if execution and not execution.neighbours else None


def _timing_hardware(gathered: Gathered) -> Hardware | None:
    """Times compare only on one kind of device, each run having it to itself: the kind with most such runs."""
    kinds = Counter(filter(None, (_alone_on(record) for cell in gathered.cells.values() for record in cell.done)))
    return max(sorted(kinds), key=kinds.__getitem__, default=None)


def _notes(gathered: Gathered, entries: list[Entry], seeds: int, hardware: Hardware | None) -> list[str]:
    table = gathered.manifest.table
    notes = [f"Mean over n = {seeds} seeds; ± is {_SPREADS[table.spread]}." if seeds > 1 else "One seed (n = 1)."]
    if any(entry.short_count for entry in entries):
        notes.append("A superscript gives n where a cell has fewer seeds.")
    if any(entry.is_best for entry in entries):
        notes.append("Bold is the best mean.")
    if any(not entry.summary and entry.placeholder == NOT_RUN for entry in entries):
        notes.append(f"A dash ({NOT_RUN}) marks a cell with no result.")
    if any(entry.placeholder == NOT_APPLICABLE for entry in entries):
        notes.append(f"Cells marked {NOT_APPLICABLE} do not apply.")
    filled = {place: cell for place, cell in gathered.cells.items() if cell.done}
    if readings := dict.fromkeys(cell.reading for cell in filled.values() if cell.reading):
        notes.append(f"Readings: {'; '.join(readings)}.")
    data_notes = {dataset: cell.done[0].data.note for (_, dataset, _), cell in filled.items()}
    notes += [f"{gathered.dataset_title(dataset)}: {note}." for dataset, note in data_notes.items() if note]
    if table.is_timed and hardware:
        notes.append(f"Times are of runs alone on {hardware[0]} (CPU threads: {hardware[1]}), without evaluation.")
    elif table.is_timed and filled:
        notes.append("No run had its device to itself, so none is timed; run this table with --rerun.")
    return notes + _trouble_notes(gathered)


def _trouble_notes(gathered: Gathered) -> list[str]:
    named = [
        f"{gathered.manifest.table.row_name(row)} on {gathered.dataset_title(dataset)}, M={buffer}: "
        f"seed{'s' if len(seeds) > 1 else ''} {', '.join(map(str, seeds))} {reason}"
        for wanted in ("diverged", "failed", "missing")
        for (row, dataset, buffer), cell in gathered.cells.items()
        for reason, seeds in cell.troubles().items()
        if reason == wanted
    ]
    if len(named) > _MOST_TROUBLES_NAMED:
        named[_MOST_TROUBLES_NAMED:] = [f"and {len(named) - _MOST_TROUBLES_NAMED} more"]
    return [f"{TROUBLE} Left out of the mean: {'; '.join(named)}."] if named else []
