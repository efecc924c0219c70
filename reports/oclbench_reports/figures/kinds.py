"""Each kind of figure: the rows that it shows of a table's column, or why it can show nothing (an `InputError`)."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.colors import is_color_like
from matplotlib.figure import Figure

from oclbench.records.cells import TableRuns
from oclbench.records.kept import Features, load_features
from oclbench.records.metrics import Metric
from oclbench.records.record import MOST_CLASSES_CONFUSED
from oclbench.specs.tables import CellAddress, FigureStyle, Scenario
from oclbench.support.errors import InputError
from oclbench.support.wording import unknown
from oclbench_reports.figures import curves, overlays, panels
from oclbench_reports.figures.style import Series, colour, other_colours
from oclbench_reports.published import ConfusionFigure, Paper
from oclbench_reports.sheet import Sheet

NO_RESULT = "None of the rows to be drawn has a result."
_SPREAD = "bars or bands span one standard deviation."


@dataclass(frozen=True)
class Selection:
    """Which of a table's rows a figure shows, and in which colours."""

    table_runs: TableRuns
    style: FigureStyle

    @cached_property
    def rows(self) -> list[int]:
        """The rows to draw. The style may name one that the table hides."""
        if self.style.rows is None:
            return self.table_runs.rows
        named = dict.fromkeys(row for name in self.style.rows for row in self._named(name))
        return [row for row in named if row not in self.table_runs.hidden]

    @property
    def metric(self) -> Metric:
        return self.table_runs.metric(self.style.metric or "acc")

    def series(self, scenario: Scenario, rows: Sequence[int] | None = None) -> list[Series]:
        """A series for each row that has a result in that column."""
        chosen = self.rows if rows is None else rows
        return [
            Series(row, self.table_runs.row_name(row), cell.done, caveats=tuple(cell.caveats))
            for row in chosen
            if (cell := self.table_runs.cell(CellAddress(row, scenario))).done
        ]

    def dressed(self, series: Sequence[Series]) -> list[Series]:
        """The series with their colours. A pair takes its host's, unless all rows have the same host."""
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


class Drawing(NamedTuple):
    """A figure's caption, and the function that plots it."""

    caption: str
    plot: Callable[[], Figure]
    series: Sequence[Series]  # those that the caption speaks for
    is_of_means: bool = True


@dataclass(frozen=True)
class Subject:
    """What one figure is of."""

    sheet: Sheet
    scenarios: Sequence[Scenario]  # one, except along buffer sizes
    selection: Selection
    papers: Sequence[Paper]
    results: Path

    @property
    def series(self) -> list[Series]:
        if not (found := self.selection.series(self.scenarios[0])):
            raise InputError(NO_RESULT)
        # They share axes.
        return self.selection.dressed([each for each in found if each.records[0].tasks == found[0].records[0].tasks])

    def drawing(
        self,
        caption: str,
        plot: Callable[[Sequence[Series]], Figure],
        can_show: Callable[[Series], object] = lambda _: True,
        lack: str = "",
    ) -> Drawing:
        if not (shown := list(filter(can_show, series := self.series))):
            raise InputError(lack)
        return Drawing(caption, partial(plot, shown), series)


def drawing_of(kind: str, subject: Subject) -> Drawing:
    if kind in _OF_THEIR_OWN:
        return _OF_THEIR_OWN[kind](subject)
    draw, sheet = subject.drawing, subject.sheet
    known: dict[str, Callable[[], Drawing]] = {
        "task-confusion": lambda: draw(
            "The share of each task's test images that is predicted into each task, after the last.",
            panels.confusion_figure,
            _has_confusion,
            "No row has recorded its task confusion, which imported runs and further predictors lack.",
        ),
        "task-accuracy": lambda: draw("Each task's accuracy after each task.", panels.accuracy_figure),
        "task-weights": lambda: draw(
            "The weight of each task's gradient along the stream, where the current task's is 1.",
            panels.weights_figure,
            _has_weights,
            "No row's method weighs its tasks, as FairOCL and POCL do.",
        ),
        "per-task": lambda: draw(
            f"Each task's final accuracy and forgetting, and their means over the past tasks; {_SPREAD}",
            partial(overlays.per_task_figure, as_fm="fm" in sheet.table_runs.table.metrics),
            lambda each: len(each.records[0].accuracy) > 1,
            "No row was evaluated after more than one task.",
        ),
        "stream": lambda: draw(f"Accuracy over the stream; {_SPREAD}", overlays.stream_figure),
        "anytime": lambda: draw(
            f"Accuracy on the tasks begun so far, between tasks too; {_SPREAD}",
            overlays.anytime_figure,
            lambda each: all(record.anytime for record in each.records),
            "No row was evaluated between tasks. Set evaluate_every.",
        ),
        "radar": lambda: draw(
            "Each task's final accuracy.",
            overlays.radar_figure,
            lambda each: each.records[0].tasks > 2,
            "It needs three tasks or more.",
        ),
        "cost": lambda: draw(
            f"Accuracy against the cost of training; {_SPREAD}",
            partial(overlays.cost_figure, timed_of=sheet.table_runs.timed),
            lambda each: not each.records[0].imported,
            "Imported runs have no cost.",
        ),
    }
    return known[kind]()


def beside_published(paper: Paper, printed: ConfusionFigure, subject: Subject) -> Drawing:
    return subject.drawing(
        f"Task confusion after the last task: ours, and as {paper.name}'s {printed.source} prints it.",
        partial(panels.confusion_beside_published, shares=printed.shares),
        lambda each: _has_confusion(each) and each.records[0].method in printed.shares,
        f"No method of {paper.name}'s {printed.source} has been run.",
    )


def _buffer(subject: Subject) -> Drawing:
    selection, of = subject.selection, subject.selection.metric
    if len(subject.scenarios) < 2:
        raise InputError("It needs two buffer sizes or more in the column's `buffers`.")
    found = {scenario.buffer: {each.row: each for each in selection.series(scenario)} for scenario in subject.scenarios}
    every = _measured([each for column in found.values() for each in column.values()], selection)
    if sum(map(bool, found.values())) < 2:
        raise InputError("Only one buffer size has results.")
    rows = [own for row in selection.rows if (own := [each for each in every if each.row == row])]
    merged = [replace(own[0], caveats=tuple(dict.fromkeys(c for each in own for c in each.caveats))) for own in rows]
    drawn = [
        curves.Curve(each, {size: at[each.row].records if each.row in at else [] for size, at in found.items()})
        for each in selection.dressed(merged)
    ]
    return Drawing(f"{of.label} against buffer size; {_SPREAD}", partial(curves.buffer_figure, drawn, of), every)


def _sweep(subject: Subject) -> Drawing:
    """A metric against the settings that rows sweep. Hidden rows are drawn too: they are often for this alone."""
    selection, table_runs, scenario = subject.selection, subject.sheet.table_runs, subject.scenarios[0]
    table, is_chosen = table_runs.table, selection.style.rows is not None
    wanted = set(selection.rows if is_chosen else range(len(table.rows))) - table_runs.hidden
    rows = {row: table.rows[row] for row in table.rows_in(scenario) if row in wanted - table_runs.replaced.keys()}
    plain = {twin: row for row, twin in table_runs.replaced.items()}
    kinds = {row: table_runs.manifest.kind_of(plain.get(row, row)) for row in rows}
    own = {number: row for number, row in rows.items() if not kinds[number]}
    symbols = {method: names for paper in reversed(subject.papers) for method, names in paper.symbols.items()}
    series = _measured(selection.series(scenario, list(rows)), selection)
    if curves.is_grid(own) and not (table_runs.baselines or selection.style.metric):
        if not (shown := selection.dressed([each for each in series if each.row in own])):
            raise InputError(NO_RESULT)
        return Drawing(
            "Accuracy over the settings swept; a gap has no result.",
            partial(curves.heat_map, shown, {number: row.set for number, row in own.items()}, symbols),
            series,
        )

    sweeps = curves.find_sweeps({at: row for at, row in rows.items() if kinds[at] != "tuned"})
    if not sweeps:
        raise InputError("No rows of one method differ in a setting. Give a row `sweep = { lr = [0.01, 0.1] }`.")
    found = [
        (key, curves.swept_curve(key, {row: rows[row] for row in members}, drawn, rows[members[0]].method))
        for key, groups in sweeps.items()
        for members in groups
        if (drawn := [each for each in series if each.row in members])
    ]
    if not found:
        raise InputError("None of the rows that are swept has a result.")
    swept = {row for groups in sweeps.values() for members in groups for row in members}
    under = {other.row for row in swept if (other := table_runs.baselines.get(CellAddress(row, scenario)))}
    level_rows = (under if under and not is_chosen else set(selection.rows)) - swept
    levels = [each for each in series if each.row in level_rows]
    dressed = selection.dressed([*levels, *(curve.series for _, curve in found)])
    by_label: dict[str, list[curves.Curve]] = {}
    for (key, curve), look in zip(found, dressed[len(levels) :], strict=True):
        label = symbols.get(look.records[0].method, {}).get(key, key)
        by_label.setdefault(label, []).append(replace(curve, series=look))
    across = " a dashed line is a row that is not swept;" * bool(levels)
    return Drawing(
        f"{selection.metric.label} over the settings swept; a gap has no result;{across} {_SPREAD}",
        partial(curves.settings_figure, by_label, dressed[: len(levels)], selection.metric),
        [each for each in series if each.row in swept | level_rows],
    )


def _measured(series: list[Series], selection: Selection) -> list[Series]:
    if not series:
        raise InputError(NO_RESULT)
    if not (found := [each for each in series if any(selection.metric.of(run) is not None for run in each.records)]):
        raise InputError(f"No run has the metric {selection.style.metric}.")
    return found


def _class_confusion(subject: Subject) -> Drawing:
    series = subject.series
    if not (shown := [each for each in series if all(record.class_confusion for record in each.records)]):
        if series[0].records[0].data.classes > MOST_CLASSES_CONFUSED:
            raise InputError(f"Runs record it for up to {MOST_CLASSES_CONFUSED} classes. Draw task-confusion instead.")
        raise InputError("No row has recorded it on every seed. Run the table again with --rerun.")
    caption = (
        "The share of each class's test images that is predicted as each class, after the last task; "
        f"classes are numbered in their order of arrival.{_left_out(series, shown, 'recorded none')}"
    )
    return Drawing(caption, partial(panels.class_confusion_figure, shown), shown)


def _tsne(subject: Subject) -> Drawing:
    series, features, shown = subject.series, dict[int, Features](), []
    for each in series:
        for record in each.records:
            if (kept := load_features(subject.results, record)) and _can_be_embedded(kept):
                features[each.row] = kept
                shown.append(replace(each, records=[record]))
                break
    if not shown:
        raise InputError("No run has kept usable features. Run the table again, with `tsne` in its `figures`.")
    seeds = ", ".join(map(str, sorted({each.records[0].seed for each in shown})))
    caption = f"t-SNE of the final features of test images (seed {seeds}).{_left_out(series, shown, 'kept none')}"
    return Drawing(caption, partial(panels.tsne_figure, shown, features), shown, is_of_means=False)


def _can_be_embedded(features: Features) -> bool:
    values = features.values
    if values.ndim != 2 or values.shape[1] < 2 or not len(values) == len(features.labels) >= panels.FEWEST_POINTS:
        return False
    return bool(np.isfinite(values).all() and (values != values[0]).any())


def _left_out(series: Sequence[Series], shown: Sequence[Series], why: str) -> str:
    names = [each.name for each in series if each.row not in {other.row for other in shown}]
    return f" Not shown, since their runs {why}: {'; '.join(names)}." if names else ""


def _has_weights(series: Series) -> bool:
    """Whether its runs traced usable task weights. A plug-in may trace anything under that name."""
    traces = [trace.values if (trace := record.traces.get("task_weights")) else [] for record in series.records]
    tasks, shared = series.records[0].tasks, min(map(len, traces))
    return all(any(map(any, rows[:shared])) and max(map(len, rows)) <= tasks for rows in traces)


def _has_confusion(series: Series) -> bool:
    return all(record.task_confusion for record in series.records)


_OF_THEIR_OWN = {"buffer": _buffer, "sweep": _sweep, "class-confusion": _class_confusion, "tsne": _tsne}
