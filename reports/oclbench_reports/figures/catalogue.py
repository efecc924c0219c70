"""Which figures a report has, and the drawing of those that need no dataset. None is drawn until it is asked for."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from oclbench.records.illustrations import Illustration
from oclbench.specs.tables import CellAddress, FigureStyle, Scenario
from oclbench.support.errors import InputError
from oclbench_reports.figures import SavedFigure, Undrawn
from oclbench_reports.figures.kinds import Drawing, Selection, Subject, beside_published, drawing_of
from oclbench_reports.figures.panels import Floats
from oclbench_reports.figures.style import (
    COLUMN,
    TEXT_WIDTH,
    add_heading,
    add_legend,
    colour,
    new_figure,
    report_style,
    require_font,
)
from oclbench_reports.gather import slug
from oclbench_reports.published import Paper
from oclbench_reports.sheet import Sheet
from oclbench_reports.values import CAVEAT_MARKS

CAPTIONS = {
    "directions": "Grey arrows are past tasks' gradients, black is the current task's, and u is the update. "
    "w lists the past tasks' weights. The gradients are our own example.",
    "descent": "Each path starts at a black dot and darkens with time. The grey line is the Pareto front, "
    "and a cross marks a path that did not reach it.",
}


@dataclass(frozen=True)
class PlannedFigure:
    """A figure that can be drawn, with its name, caption and style."""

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
    """Each figure that the tables ask for, or why it cannot be drawn. `style` overrides each table's own."""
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
    caption = " ".join([table_runs.smoke_note, drawing.caption, *_remarks(subject, drawing, where)]).lstrip()
    notes = table_runs.smoke_note, table_runs.variation_note, where * (style.heading is not False)
    heading = " ".join(filter(None, notes))
    return PlannedFigure(name, table_runs.name, caption, heading, drawing.plot, style, needs_legend=True)


def _remarks(subject: Subject, drawing: Drawing, where: str) -> list[str]:
    table_runs, counts = subject.sheet.table_runs, sorted({len(each.records) for each in drawing.series})
    seeds = f"; means over n = {counts[0]}{f' to {counts[-1]}' if counts[1:] else ''} seeds" * drawing.is_of_means
    remarks = [f"{where}, from table {table_runs.display_name}{seeds}."]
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


def illustration_figure(illustration: Illustration) -> Figure:
    panels = illustration.panels
    if illustration.kind == "descent":
        figure = new_figure(TEXT_WIDTH, 2.1)
        for number, axes in enumerate(figure.subplots(1, len(panels), sharex=True, sharey=True)):
            _draw_descent(axes, panels[number])
            axes.set(xlabel="L₁", ylabel="" if number else "L₂")
        return figure
    figure = new_figure(COLUMN if len(panels) <= 3 else TEXT_WIDTH, 1.5)
    for axes, panel in zip(figure.subplots(1, len(panels), sharex=True, sharey=True), panels, strict=True):
        _draw_directions(axes, panel)
    return figure


def _draw_descent(axes: Axes, panel: dict[str, Any]) -> None:
    axes.plot(*np.array(panel["front"]).T, color="#bbbbbb", linewidth=5, solid_capstyle="round", zorder=1)
    for path, arrived in zip(np.array(panel["paths"]), panel["arrived"], strict=True):
        segments = np.stack([path[:-1], path[1:]], axis=1)
        segments = segments[(segments[:, 0] != segments[:, 1]).any(axis=1)]  # it waits once it has arrived
        axes.add_collection(
            LineCollection(list(segments), array=np.arange(len(segments)), cmap="flare", capstyle="round")
        )
        axes.plot(*path[0], "o", color="black")
        axes.plot(*path[-1], "o" if arrived else "x", color="#4b2362", markersize=3 if arrived else 5)
    axes.set_title(panel["title"])


def _draw_directions(axes: Axes, panel: dict[str, Any]) -> None:
    gradients, weights = np.array(panel["gradients"]), np.array(panel["weights"])
    update = weights @ gradients
    axes.plot(*np.stack([gradients[-1], update]).T, ":", color="#999999", linewidth=0.7)
    is_unchanged = np.allclose(update, gradients[-1])
    _arrow(axes, update, "" if is_unchanged else "u", colour(panel["method"]), 2.2)
    for task, gradient in enumerate(gradients, 1):
        is_current = task == len(gradients)
        name = f"g{chr(0x2080 + task)}" + (" = u" if is_current and is_unchanged else "")
        _arrow(axes, gradient, name, "black" if is_current else "#888888", 0.9)
    listed = ", ".join(f"{weight:z.2f}" for weight in weights[:-1])
    axes.set(title=f"{panel['title']}\nw = {listed}", aspect="equal")
    axes.set_axis_off()


def _arrow(axes: Axes, tip: Floats, name: str, ink: str, width: float) -> None:
    style = {"arrowstyle": "-|>", "color": ink, "linewidth": width, "shrinkA": 0, "shrinkB": 0, "mutation_scale": 7}
    axes.annotate("", tuple(tip), (0, 0), arrowprops=style)
    beyond = tip * (1 + 0.25 / np.linalg.norm(tip)) + (0, 0.3 * ("=" in name))
    axes.text(beyond[0], beyond[1], name, color=ink, ha="center", va="center", in_layout=False)
    axes.update_datalim([beyond + 0.3, beyond - 0.3, (0, 0)])
    axes.autoscale_view()
