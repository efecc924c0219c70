"""Which figures a report has, for each column of each table. None is drawn until it is asked for."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from oclbench.records.illustrations import Illustration
from oclbench.specs.tables import CellAddress, FigureStyle, Scenario
from oclbench.support.errors import InputError
from oclbench_reports.figures import SavedFigure, Undrawn
from oclbench_reports.figures.illustrations import CAPTIONS, illustration_figure
from oclbench_reports.figures.kinds import Drawing, Subject, beside_published, drawing_of
from oclbench_reports.figures.selection import Selection
from oclbench_reports.figures.style import add_heading, add_legend, report_style, require_font
from oclbench_reports.keys import slug
from oclbench_reports.published import Paper
from oclbench_reports.sheet import Sheet
from oclbench_reports.values import CAVEAT_MARKS


@dataclass(frozen=True)
class PlannedFigure:
    name: str
    table: str
    caption: str
    heading: str
    plot: Callable[[], Figure]
    style: FigureStyle = field(default_factory=FigureStyle)
    needs_legend: bool = False  # if anything in it has a label

    def draw(self) -> Figure:
        with report_style(self.style):
            figure = self._finished()
            figure.draw_without_rendering()  # ticks are made at the first drawing, in the style then in force
        return figure

    def save(self, out: Path) -> SavedFigure:
        with report_style(self.style):
            figure = self._finished()
            figure.savefig(out / f"{self.name}.png", dpi=250)
            figure.set_layout_engine("none")  # laying out takes most of the time, and is done
            figure.savefig(out / f"{self.name}.pdf", metadata={"CreationDate": None})
        return SavedFigure(self.name, self.table, self.caption, figure.get_figwidth())

    def _finished(self) -> Figure:
        figure, style = self.plot(), self.style
        figure.set_figwidth(style.width or figure.get_figwidth())
        for axes in figure.axes:
            for axis, label in ((axes.xaxis, style.x_label), (axes.yaxis, style.y_label)):
                if label is not None and axis.get_label_text() and axes.get_label() != "<colorbar>":
                    axis.set_label_text(label)
        if self.needs_legend:
            add_legend(figure, *figure.axes)
        if self.heading:
            add_heading(figure, self.heading)
        figure.set_figheight(style.height or figure.get_figheight())
        return figure


def plan_figures(
    sheets: Sequence[Sheet],
    illustrations: Sequence[Illustration],
    papers: Sequence[Paper],
    results: Path,
    style: FigureStyle,
) -> Iterator[PlannedFigure | Undrawn]:
    """`style` lies over each table's own."""
    for sheet in sheets:
        for kind, scenarios, make in _wanted(sheet, papers):
            selection = Selection(sheet.table_runs, sheet.table_runs.table.style.of(kind).under(style))
            yield _plan(kind, make, Subject(sheet, scenarios, selection, papers, results))
    for each in illustrations:
        mark = "Smoke run: not a result. " if each.smoke else ""
        caption = f"{mark}{each.title}. {CAPTIONS[each.kind]}"
        yield PlannedFigure(each.name, each.name, caption, mark, partial(illustration_figure, each), style)


def _wanted(
    sheet: Sheet, papers: Sequence[Paper]
) -> Iterator[tuple[str, list[Scenario], Callable[[Subject], Drawing]]]:
    table, along_buffers = sheet.table_runs.table, defaultdict(list)
    for scenario in table.scenarios:
        along_buffers[scenario.dataset, scenario.label].append(scenario)
        yield from ((kind, [scenario], partial(drawing_of, kind)) for kind in table.figures if kind != "buffer")
        beside = [
            partial(beside_published, paper, printed)
            for paper in papers
            for printed in paper.confusion_figures
            # By name, so the plain table alone: never a smoke run or a variation.
            if (printed.table, printed.dataset, printed.buffer) == (sheet.name, scenario.dataset, scenario.buffer)
        ]
        yield from (("task-confusion-published", [scenario], make) for make in beside[:1])
    if "buffer" in table.figures:
        yield from (("buffer", scenarios, partial(drawing_of, "buffer")) for scenarios in along_buffers.values())


def _plan(kind: str, make: Callable[[Subject], Drawing], subject: Subject) -> PlannedFigure | Undrawn:
    table_runs, style, scenario = subject.sheet.table_runs, subject.selection.style, subject.scenarios[0]
    dataset, buffer, label = table_runs.headings(scenario)
    is_of_one_size = kind != "buffer"
    where = ", ".join(filter(None, (dataset, buffer * is_of_one_size, label)))
    name = slug(f"{kind} {table_runs.name} {scenario.dataset} {f'm{scenario.buffer}' * is_of_one_size} {label}")
    name = name.replace(".", "-")
    try:
        require_font(style.font)
        drawing = make(subject)
    except InputError as error:
        return Undrawn(name, table_runs.name, kind, where, str(error))
    remarks = [f"{where}; the runs of table {table_runs.table_id}.", *_remarks(subject, drawing)]
    caption = " ".join([*table_runs.marks, drawing.caption, *remarks])
    heading = " ".join([*table_runs.marks, *[where] * (style.heading is not False)])
    return PlannedFigure(name, table_runs.name, caption, heading, drawing.plot, style, needs_legend=True)


def _remarks(subject: Subject, drawing: Drawing) -> list[str]:
    table_runs, counts = subject.sheet.table_runs, sorted({len(each.records) for each in drawing.series})
    remarks = [f"Means over n = {counts[0]}{f' to {counts[-1]}' if counts[1:] else ''} seeds."] * drawing.is_of_means
    rows = dict.fromkeys([*subject.selection.rows, *(each.row for each in drawing.series)])
    if troubled := [
        table_runs.row_name(row)
        for row in rows
        if any(table_runs.cell(CellAddress(row, scenario)).troubles() for scenario in subject.scenarios)
    ]:
        remarks.append(f"Some seeds failed, diverged or are missing for: {'; '.join(troubled)}.")
    if marked := dict.fromkeys(each.name for each in drawing.series if set(each.caveats) & CAVEAT_MARKS.keys()):
        remarks.append(f"Not like the others: {'; '.join(marked)}.")
    return remarks
