"""Figures that draw all rows of a table together."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.projections.polar import PolarAxes
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

from oclbench.records.metrics import acc, drops, final_less_best
from oclbench.records.record import Record
from oclbench_reports.figures.panels import Floats, mean_rows
from oclbench_reports.figures.style import COLUMN, MANY_TASKS, Series, new_figure, small_size, task_ticks


def _deviation(values: Floats) -> Floats | None:
    """Over seeds, which are the rows. One seed has none."""
    return values.std(axis=0, ddof=1) if len(values) > 1 else None


def per_task_figure(series: Sequence[Series], *, as_fm: bool) -> Figure:
    """Each task's final accuracy and forgetting, then their mean over the past tasks."""
    figure, past = new_figure(COLUMN, 3.0), len(series[0].records[0].accuracy) - 1
    upper, lower = figure.subplots(2)
    _draw_bars(upper, series, [np.array([record.accuracy[-1] for record in each.records]) for each in series], past)
    forget = final_less_best if as_fm else drops
    _draw_bars(lower, series, [np.array([forget(record.accuracy) for record in each.records]) for each in series], past)
    upper.set(ylabel="Final accuracy (%)", ylim=(0, 100))
    lower.set(ylabel="FM (points) ↑" if as_fm else "Forgetting (points) ↓", xlabel="Task")
    lower.axhline(0, color="black", linewidth=0.6)
    return figure


def _draw_bars(axes: Axes, series: Sequence[Series], by_seed: list[Floats], past: int) -> None:
    tasks = by_seed[0].shape[1]
    has_lines = tasks > MANY_TASKS  # for the tasks; their mean keeps its bars
    gap = 1 + tasks // 10
    width = 0.84 * (gap if has_lines else 1) / len(series)
    for number, (each, values) in enumerate(zip(series, by_seed, strict=True)):
        values = np.column_stack([values, values[:, :past].mean(axis=1)])
        places = np.append(np.arange(1, tasks + 1), tasks + gap) + (number - (len(series) - 1) / 2) * width
        if has_lines:
            line: dict[str, Any] = each.line | {"marker": "", "label": "", "linewidth": 0.6}
            axes.plot(np.arange(1, tasks + 1), values[:, :-1].mean(axis=0), **line)
            places, values = places[-1:], values[:, -1:]
        style: dict[str, Any] = {"color": each.colour, "hatch": each.hatch, "edgecolor": "white", "linewidth": 0}
        axes.bar(
            places,
            values.mean(axis=0),
            width,
            yerr=_deviation(values),
            label=each.label,
            error_kw={"elinewidth": 0.5},
            **style,
        )
    axes.set_xticks([*task_ticks(tasks), tasks + gap], [*map(str, task_ticks(tasks)), "Past"])


def stream_figure(series: Sequence[Series]) -> Figure:
    """Accuracy on the tasks seen so far, after each task."""
    figure = new_figure(COLUMN, 1.9)
    axes, tasks = figure.subplots(), series[0].records[0].tasks
    for each in series:
        values = np.array([[fmean(row) for row in record.accuracy] for record in each.records])
        after, mean = [len(row) for row in each.records[0].accuracy], values.mean(axis=0)
        axes.plot(after, mean, clip_on=False, markevery=tasks // 10 if tasks > MANY_TASKS else None, **each.line)
        if (deviation := _deviation(values)) is not None:
            axes.fill_between(after, mean - deviation, mean + deviation, color=each.colour, alpha=0.15, linewidth=0)
    axes.set(xlabel="After task", ylabel="Accuracy on tasks seen (%)", xticks=task_ticks(tasks), ylim=(0, 100))
    return figure


def anytime_figure(series: Sequence[Series]) -> Figure:
    """Accuracy on the tasks begun, at each evaluation every k steps. It ends where a row's shortest run does."""
    figure = new_figure(COLUMN, 1.9)
    axes = figure.subplots()
    for each in series:
        points = list(zip(*(record.anytime for record in each.records), strict=False))
        values = np.array([[fmean(run.accuracy) for run in point] for point in points]).T
        images = [point[0].step * each.records[0].settings.get("batch_size", 1) for point in points]
        line: dict[str, Any] = each.line | {"markevery": max(1, len(points) // 10)}
        axes.plot(images, mean := values.mean(axis=0), clip_on=False, **line)
        if (deviation := _deviation(values)) is not None:
            axes.fill_between(images, mean - deviation, mean + deviation, color=each.colour, alpha=0.15, linewidth=0)
    axes.set(xlabel="Stream images", ylabel="Accuracy on tasks begun (%)", ylim=(0, 100))
    return figure


def radar_figure(series: Sequence[Series]) -> Figure:
    tasks = series[0].records[0].tasks
    figure = new_figure(COLUMN, 2.9)
    axes = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    assert isinstance(axes, PolarAxes)
    angles = np.linspace(0, 2 * np.pi, tasks + 1)
    for each in series:
        final = mean_rows(each.records)[-1]
        axes.plot(angles, np.append(final, final[0]), markersize=2, **each.line)
    named = range(0, tasks, tasks // 10 if tasks > MANY_TASKS else 1)
    axes.set_xticks(angles[named], [f"T{task + 1}" for task in named])
    rings = MaxNLocator(4).tick_values(0, max(1, axes.get_ylim()[1]))
    axes.set_ylim(0, min(100, rings[-1]))
    labelled = [ring for ring in rings[1:-1] if ring < 100]
    backdrop = {"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.8}
    axes.set_axisbelow(False)  # so that no line covers the rings' labels
    axes.set_rgrids(labelled, [f"{ring:g}%" for ring in labelled], angle=180 / tasks, size=small_size(), bbox=backdrop)
    axes.tick_params(pad=-1)
    axes.grid(color="black", alpha=0.12, linewidth=0.5)
    return figure


def cost_figure(series: Sequence[Series], timed_of: Callable[[list[Record]], list[Record]]) -> Figure:
    """Accuracy against FLOPs or else images, which no hardware changes, and against the time of the timed runs."""
    timed = [timed_of(each.records) for each in series]
    spending, costs = [[record.cost for record in each.records] for each in series], dict[str, list[list[float]]]()
    if all(cost.flops for row in spending for cost in row):
        costs["Training FLOPs"] = [[cost.flops or 0 for cost in row] for row in spending]
    else:
        images = [[float(cost.images_forward + cost.images_backward) for cost in row] for row in spending]
        costs["Images forward and backward"] = images
    if any(timed):
        costs["Training time (s)"] = [[record.cost.train_seconds for record in records] for records in timed]
    figure = new_figure(COLUMN, 1.7 * len(costs))
    grid = figure.subplots(len(costs), squeeze=False)[:, 0]
    for axes, (label, spent) in zip(grid, costs.items(), strict=True):
        for each, values in zip(series, spent, strict=True):
            if values:
                accuracies = np.array([acc(record.accuracy) for record in each.records])
                style = each.line | {"linestyle": "none", "markersize": 5, "elinewidth": 0.6}
                axes.errorbar(fmean(values), accuracies.mean(), _deviation(accuracies), **style)
        axes.set(xscale="log", xlabel=label, ylabel="Acc (%)")
        _plain_log_ticks(axes)
    return figure


def _plain_log_ticks(axes: Axes) -> None:
    """The default labels are mathematics, which these figures print as text."""
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.5, high * 1.5)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 50 else (1,)))
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}" if value < 1e4 else EngFormatter(sep="")(value))
    axes.xaxis.set_minor_formatter(NullFormatter())
