"""Figures with one small panel for each row of a table."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm, ListedColormap, Normalize
from matplotlib.figure import Figure
from numpy.typing import NDArray
from seaborn import color_palette

from oclbench.records.kept import Features
from oclbench.records.record import Record
from oclbench_reports.figures.style import COLUMN, MANY_TASKS, TEXT_WIDTH, Series, new_figure, small_size, task_ticks

Floats = NDArray[np.float64]
Panel = tuple[str, Callable[[Axes], None]]

_MOST_IN_A_COLUMN = 8
_MOST_TASKS_ANNOTATED = 5
FEWEST_POINTS = 10
_MOST_POINTS = 2000
_MOST_CLASSES_NAMED = 10
_MOST_TASKS_RULED = 10


def task_confusion(records: list[Record]) -> Floats:
    """After the last task: the share of each task's test images predicted into each task, over seeds."""
    counts = np.array([record.task_confusion[-1] for record in records])
    shares: Floats = (counts / counts.sum(axis=2, keepdims=True)).mean(axis=0)
    return shares


def mean_rows(records: list[Record]) -> list[Floats]:
    """The accuracy matrix, averaged over seeds."""
    return [np.mean(seeds, axis=0) for seeds in zip(*(record.accuracy for record in records), strict=True)]


def mean_task_weights(records: list[Record]) -> tuple[list[int], Floats]:
    """Steps, and each task's weight there (NaN where it has none), averaged over seeds."""
    traces = [record.traces["task_weights"] for record in records]
    points = min(len(trace.steps) for trace in traces)  # class orders can differ in length by a few steps
    weights = np.full((len(traces), points, records[0].tasks), np.nan)
    for seed, trace in enumerate(traces):
        for point, values in enumerate(trace.values[:points]):
            weights[seed, point, : len(values)] = np.array(values, float)
    means: Floats = np.ma.masked_invalid(weights).mean(axis=0).filled(np.nan)
    return traces[0].steps[:points], means


def confusion_figure(series: Sequence[Series]) -> Figure:
    panels = [(each.label, partial(_draw_confusion, task_confusion(each.records))) for each in series]
    return _confusion_grid(panels)


def confusion_beside_published(series: Sequence[Series], shares: dict[str, list[list[float]]]) -> Figure:
    panels: list[Panel] = []
    for each in series:
        ours, theirs = task_confusion(each.records), np.array(shares[each.records[0].method])
        panels.append((f"{each.name}, ours (n={len(each.records)})", partial(_draw_confusion, ours)))
        panels.append((f"{each.name}, as published", partial(_draw_confusion, theirs)))
    return _confusion_grid(panels)


def accuracy_figure(series: Sequence[Series]) -> Figure:
    panels = [(each.label, partial(_draw_accuracy, mean_rows(each.records))) for each in series]
    return grid_figure(panels, "After task", "Accuracy (%)", _task_colours(series[0].records[0].tasks), "Task tested")


def weights_figure(series: Sequence[Series]) -> Figure:
    panels = [(each.label, partial(_draw_weights, *mean_task_weights(each.records))) for each in series]
    return grid_figure(panels, "Step", "Weight", _task_colours(series[0].records[0].tasks), "Task")


def _task_colours(tasks: int) -> ScalarMappable:
    return ScalarMappable(
        BoundaryNorm(np.arange(tasks + 1) + 0.5, tasks), ListedColormap(color_palette("viridis", tasks))
    )


def _draw_confusion(shares: Floats, axes: Axes) -> None:
    tasks = len(shares)
    if tasks > MANY_TASKS:
        edges = (0.5, tasks + 0.5, tasks + 0.5, 0.5)
        axes.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none", extent=edges)
    else:
        axes.pcolormesh(*[np.arange(1, tasks + 1)] * 2, shares, vmin=0, vmax=1, cmap="Blues")
    axes.set(xticks=task_ticks(tasks), yticks=task_ticks(tasks), ylim=(tasks + 0.5, 0.5))
    axes.spines[:].set_visible(True)
    if tasks <= _MOST_TASKS_ANNOTATED:
        for (row, column), share in np.ndenumerate(shares):
            ink = "white" if share > 0.55 else "black"
            axes.text(
                column + 1,
                row + 1,
                f"{share:.2f}",
                ha="center",
                va="center",
                color=ink,
                size=small_size(),
                in_layout=False,
            )


def _draw_accuracy(rows: list[Floats], axes: Axes) -> None:
    tasks = len(rows[-1])
    curves = [np.array([(len(row), row[task]) for row in rows if len(row) > task]) for task in range(tasks)]
    colours = color_palette("viridis", tasks)
    if tasks > MANY_TASKS and len(rows) > 1:
        axes.add_collection(LineCollection(curves, colors=colours, linewidths=0.4))
    else:
        for curve, colour in zip(curves, colours, strict=True):
            axes.plot(*curve.T, "o-", color=colour, ms=2.5, clip_on=False)
    axes.set(xticks=task_ticks(tasks), xlim=(0.7, tasks + 0.3), ylim=(0, 100))


def _draw_weights(steps: list[int], weights: Floats, axes: Axes) -> None:
    for of_task, colour in zip(weights.T, color_palette("viridis", weights.shape[1]), strict=True):
        axes.plot(steps, of_task, color=colour, linewidth=0.9)
    axes.set(xlim=(0, steps[-1]), ylim=(0, 1.08 * np.nanmax(weights)))


def _confusion_grid(panels: Sequence[Panel]) -> Figure:
    return grid_figure(
        panels, "Predicted task", "True task", ScalarMappable(Normalize(0, 1), "Blues"), "Share of test images"
    )


def grid_figure(
    panels: Sequence[Panel],
    across: str,
    down: str,
    colours: ScalarMappable,
    scale: str,
    ticks: Sequence[int] | None = None,
) -> Figure:
    columns = min(len(panels), 2) if len(panels) <= _MOST_IN_A_COLUMN else 4
    rows, width = -(-len(panels) // columns), TEXT_WIDTH if columns > 2 else COLUMN
    titles = [textwrap.fill(title, 27 if columns > 1 else 50) for title, _ in panels]
    row_height = (1.55 if columns > 1 else 2.2) + 0.12 * max(title.count("\n") for title in titles)
    figure = new_figure(width, rows * row_height + 0.6)
    grid = figure.subplots(rows, columns, squeeze=False)
    for number, axes in enumerate(grid.flat):
        if number >= len(panels):
            axes.set_axis_off()
            continue
        panels[number][1](axes)
        axes.set_title(titles[number], pad=4)
        axes.set_xlabel(across if number + columns >= len(panels) else "")
        axes.set_ylabel("" if number % columns else down)
    if ticks is None and isinstance(colours.norm, BoundaryNorm):
        ticks = task_ticks(colours.cmap.N)
    bar = figure.colorbar(
        colours, ax=grid, label=scale, ticks=ticks, location="bottom", aspect=12 * width, shrink=0.8, pad=0.04 / rows
    )
    bar.minorticks_off()
    return figure


def class_confusion(records: Sequence[Record]) -> Floats:
    """Shares of each class's test images, over seeds. Each seed's classes are in the order in which they came."""
    shares = []
    for record in records:
        order = _arrival(record)
        counts = np.array(record.class_confusion)[np.ix_(order, order)]
        shares.append(counts / counts.sum(axis=1, keepdims=True).clip(1))
    mean: Floats = np.mean(shares, axis=0)
    return mean


def _arrival(record: Record) -> list[int]:
    classes = range(len(record.class_confusion))
    return list(
        dict.fromkeys([*(label for task in record.class_order for label in task if label in classes), *classes])
    )


def class_confusion_figure(series: Sequence[Series]) -> Figure:
    panels = [(each.name, partial(_draw_class_confusion, each.records)) for each in series]
    colours = ScalarMappable(Normalize(0, 1), "Blues")
    return grid_figure(
        panels, "Predicted class", "True class", colours, "Share of images (classes in order of arrival)"
    )


def _draw_class_confusion(records: Sequence[Record], axes: Axes) -> None:
    classes = len(shares := class_confusion(records))
    edges = (0.5, classes + 0.5, classes + 0.5, 0.5)
    axes.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none", extent=edges)
    axes.set(xticks=task_ticks(classes), yticks=task_ticks(classes))
    axes.spines[:].set_visible(True)
    sizes, *others = {tuple(map(len, record.class_order)) for record in records}
    if not others and len(sizes) <= _MOST_TASKS_RULED:
        for rule in (axes.axhline, axes.axvline):
            for end in np.cumsum(sizes[:-1]):
                rule(end + 0.5, color="black", alpha=0.25, linewidth=0.4)


def tsne_figure(series: Sequence[Series], features: Mapping[int, Features]) -> Figure:
    """A t-SNE plot of each row's features, which are given by row number."""
    classes = 1 + max(int(features[each.row].labels.max()) for each in series)
    palette = color_palette("tab10" if classes <= _MOST_CLASSES_NAMED else "turbo", classes)
    colours = ScalarMappable(BoundaryNorm(np.arange(classes + 1) - 0.5, classes), ListedColormap(palette))
    panels = [(each.name, partial(_draw_embedding, features[each.row], colours)) for each in series]
    ticks = range(0, classes, -(-classes // _MOST_CLASSES_NAMED))
    return grid_figure(panels, "", "", colours, "Class", ticks)


def _draw_embedding(features: Features, colours: ScalarMappable, axes: Axes) -> None:
    from sklearn.manifold import TSNE

    # Shuffled, so that no class is drawn over all the others.
    chosen = np.random.default_rng(0).permutation(len(features.labels))[:_MOST_POINTS]
    embedding = TSNE(perplexity=min(30, (len(chosen) - 1) / 3), random_state=0)
    points = embedding.fit_transform(features.values[chosen].astype(np.float32))
    size = float(np.clip(2000 / len(chosen), 1.5, 6))
    axes.scatter(points[:, 0], points[:, 1], s=size, c=colours.to_rgba(features.labels[chosen]), linewidths=0)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="#999999")
