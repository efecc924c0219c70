"""Figures of one metric against something that a table varies: the buffer size, or a setting."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oclbench.records.metrics import Metric, acc
from oclbench.records.record import Record
from oclbench.records.statistics import summarise
from oclbench.specs.settings import as_typed
from oclbench.specs.tables import Row
from oclbench.support.values import grouped, short_value
from oclbench_reports.figures.style import COLUMN, Series, new_figure


@dataclass(frozen=True)
class Curve:
    """One line of a figure: the runs at each buffer size, or at each value of a setting."""

    series: Series  # gives its name and look
    points: dict[Any, list[Record]]  # a point with no records is a gap


def find_sweeps(rows: Mapping[int, Row]) -> dict[str, list[list[int]]]:
    """By setting, the rows of each curve: those of one method that differ in that setting alone."""
    alike = grouped(rows, lambda number: (rows[number].method, rows[number].predictor, *sorted(rows[number].set)))
    sweeps = defaultdict[str, list[list[int]]](list)
    for (_, _, *keys), numbers in alike.items():
        counts = {key: len({as_typed(rows[number].set[key]) for number in numbers}) for key in keys}
        if counts and counts[swept := max(counts, key=counts.__getitem__)] > 1:
            curves = defaultdict(list)
            for number in numbers:
                curves[as_typed([rows[number].set[key] for key in keys if key != swept])].append(number)
            sweeps[swept] += curves.values()
    return sweeps


def swept_curve(key: str, rows: Mapping[int, Row], series: Sequence[Series], fallback: str) -> Curve:
    """The curve of `rows` along the setting `key`, named by what their labels share."""
    drawn = {each.row: each for each in series}
    names = [
        ", ".join(part for part in each.title.split(", ") if not part.startswith(f"{key.rpartition('.')[2]} = "))
        for each in series
    ]
    usual, count = Counter(names).most_common(1)[0]
    names = [usual] if count > 1 else names  # a row with a label of its own may lie on the curve
    shared = takewhile(lambda words: len(set(words)) == 1, zip(*map(str.split, names), strict=False))
    name = re.sub(r"[ ,]*\(?\S+ =$", "", " ".join(words[0] for words in shared)).rstrip(",") or fallback
    caveats = tuple(dict.fromkeys(caveat for each in series for caveat in each.caveats))
    points = {as_typed(row.set[key]): drawn[number].records if number in drawn else [] for number, row in rows.items()}
    return Curve(replace(series[0], title=name, caveats=caveats), points)


def buffer_figure(curves: Sequence[Curve], of: Metric) -> Figure:
    figure = new_figure(COLUMN, 1.9)
    axes, sizes = figure.subplots(), sorted({size for curve in curves for size in curve.points})
    for curve in curves:
        _draw_curve(axes, curve, {size: size for size in sizes}, of)
    axes.set(xscale="log" if sizes[0] else "linear", xlabel="Buffer size")
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.minorticks_off()
    _finish(axes, of)
    return figure


def settings_figure(sweeps: Mapping[str, Sequence[Curve]], levels: Sequence[Series], of: Metric) -> Figure:
    """A panel for each setting, whose values are evenly spaced. Each of `levels` is a line across."""
    figure = new_figure(COLUMN, 0.2 + 1.6 * len(sweeps))
    grid = figure.subplots(len(sweeps), squeeze=False, sharey=True)[:, 0]
    for axes, (label, curves) in zip(grid, sweeps.items(), strict=True):
        values = _in_order(list(dict.fromkeys(value for curve in curves for value in curve.points)))
        for curve in curves:
            _draw_curve(axes, curve, {value: at for at, value in enumerate(values)}, of, dashes="-")
        for level in levels:
            mean, deviation = _summary(level.records, of)
            axes.axhline(mean, color=level.colour, linestyle="--", linewidth=0.9, label=level.name)
            axes.axhspan(mean - deviation, mean + deviation, color=level.colour, alpha=0.12, linewidth=0)
        axes.set(xlabel=label, xlim=(-0.4, len(values) - 0.6))
        axes.set_xticks(range(len(values)), list(map(short_value, values)))
        _finish(axes, of)
    return figure


def _in_order(values: list[str]) -> list[str]:
    try:
        return sorted(values, key=float)
    except ValueError:  # names keep the table's order
        return values


def _summary(records: Sequence[Record], of: Metric) -> tuple[float, float]:
    if not (numbers := [number for number in map(of.of, records) if number is not None]):
        return np.nan, 0
    summary = summarise(numbers)
    return summary.mean, summary.spread or 0


def _draw_curve(axes: Axes, curve: Curve, places: Mapping[Any, float], of: Metric, dashes: str = "") -> None:
    own = [value for value in places if value in curve.points]
    across = [places[value] for value in own]
    means, deviations = np.array([_summary(curve.points[value], of) for value in own]).T
    line: dict[str, Any] = curve.series.line | {"label": curve.series.name} | ({"linestyle": dashes} if dashes else {})
    axes.plot(across, means, **line)
    axes.errorbar(across, means, deviations, fmt="none", ecolor=line["color"], elinewidth=0.6, capsize=1.5, mew=0.6)


def _finish(axes: Axes, of: Metric) -> None:
    axes.set_ylabel(of.title + " (%)" * of.is_percent)
    axes.grid(axis="y", color="black", alpha=0.1, linewidth=0.5)


def is_grid(rows: dict[int, Row]) -> bool:
    """Whether the rows are of one method, and all vary the same two settings."""
    kinds = {(row.method, row.predictor, tuple(row.set)) for row in rows.values()}
    if len(kinds) != 1 or len(keys := kinds.pop()[2]) != 2:
        return False
    return all(len({as_typed(row.set[key]) for row in rows.values()}) > 1 for key in keys)


def heat_map(
    series: Sequence[Series], settings: dict[int, dict[str, Any]], symbols: dict[str, dict[str, str]]
) -> Figure:
    """Accuracy over a grid of two settings. `settings` has every row, run or not, so that gaps show."""
    across, down = keys = list(next(iter(settings.values())))
    places = {row: (as_typed(values[down]), as_typed(values[across])) for row, values in settings.items()}
    rows, columns = (list(dict.fromkeys(ticks)) for ticks in zip(*places.values(), strict=True))
    means = pd.DataFrame(np.nan, rows, columns)
    for each in series:
        means.loc[places[each.row]] = fmean(acc(record.accuracy) for record in each.records)
    axes = (figure := new_figure(COLUMN, 1.8)).subplots()
    sns.heatmap(
        means,
        ax=axes,
        annot=True,
        fmt=".1f",
        cmap="Blues",
        linewidths=0.5,
        cbar_kws={"label": "Acc (%)"},
        xticklabels=True,
        yticklabels=True,
    )
    x_label, y_label = (symbols.get(series[0].records[0].method, {}).get(key, key) for key in keys)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.tick_params(axis="y", rotation=0)
    return figure
