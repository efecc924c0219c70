"""Figures with one panel for each row of a table."""

import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from oclbench.base.records import Record
from oclbench_reports.gather import Gathered

_PAGE_INCHES = 6.9
_MOST_PANELS_ACROSS = 4
_MOST_TASKS_LABELLED = 5


def task_confusion(records: list[Record]) -> NDArray[np.float64]:
    """After the last task: the share of each task's test images predicted into each task, over seeds."""
    counts = np.array([record.task_confusion[-1] for record in records])
    shares: NDArray[np.float64] = (counts / counts.sum(axis=2, keepdims=True)).mean(axis=0)
    return shares


def _ticks(tasks: int) -> list[int]:
    return sorted({1, *range(0, tasks + 1, -(-tasks // _MOST_TASKS_LABELLED))} - {0})


def _draw_confusion(axes: Axes, records: list[Record]) -> ScalarMappable:
    shares = task_confusion(records)
    tasks = len(shares)
    colours = axes.pcolormesh(*[np.arange(1, tasks + 1)] * 2, shares, vmin=0, vmax=1, cmap="Blues")
    axes.set(xticks=_ticks(tasks), yticks=_ticks(tasks), ylim=(tasks + 0.5, 0.5))
    if tasks <= _MOST_TASKS_LABELLED:
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.55 else "black"
            axes.text(column + 1, row + 1, f"{share:.2f}", ha="center", va="center", color=colour, size=6)
    return colours


def _draw_accuracy(axes: Axes, records: list[Record]) -> ScalarMappable:
    rows = [np.mean(seeds, axis=0) for seeds in zip(*(record.accuracy for record in records), strict=True)]
    tasks = len(rows[-1])
    colours = ScalarMappable(BoundaryNorm(np.arange(tasks + 1) + 0.5, 256), "viridis")
    for task in range(tasks):
        since = [row for row in rows if len(row) > task]
        colour = colours.to_rgba(np.array([task + 1]))[0]
        axes.plot([len(row) for row in since], [row[task] for row in since], "o-", color=colour, ms=3, clip_on=False)
    axes.set(xticks=_ticks(tasks), xlim=(0.7, tasks + 0.3), ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    return colours


@dataclass(frozen=True)
class _Kind:
    draw: Callable[[Axes, list[Record]], ScalarMappable]
    across: str
    down: str
    colour: str


_KINDS = {
    "task-confusion": _Kind(_draw_confusion, "Predicted task", "True task", "Share of test images"),
    "task-accuracy": _Kind(_draw_accuracy, "After task", "Accuracy (%)", "Task tested"),
}


def write_figures(gathered: Gathered, out: Path) -> list[Path]:
    """Each of the table's figures, for each dataset and buffer size that has results, as PDF and PNG."""
    manifest, table, paths = gathered.manifest, gathered.manifest.table, []
    for dataset, buffer in table.scenarios:
        done = [(table.row_name(row), gathered.cell(row, dataset, buffer).done) for row in range(len(table.rows))]
        panels = [(name, records) for name, records in done if records and all(r.task_confusion for r in records)]
        title = " ".join([*gathered.marks, f"{gathered.dataset_title(dataset)}, M={buffer}"])
        for kind in table.figures if panels else []:
            path = out / f"{kind}-{manifest.name}-{re.sub(r'[^A-Za-z0-9_-]', '-', dataset)}-m{buffer}.pdf"
            # Publishers refuse Type 3 fonts; and a `$` in a label is text, not mathematics.
            with mpl.rc_context({"pdf.fonttype": 42, "font.size": 8, "text.parse_math": False}):
                figure = _figure(_KINDS[kind], title, panels)
                figure.savefig(path, metadata={"CreationDate": None})
                figure.savefig(path.with_suffix(".png"), dpi=200)
            paths.append(path)
    return paths


def _figure(kind: _Kind, title: str, panels: list[tuple[str, list[Record]]]) -> Figure:
    rows = -(-len(panels) // _MOST_PANELS_ACROSS)
    across = -(-len(panels) // rows)
    width = min(_PAGE_INCHES, 1.9 * across + 1.1)
    heading = textwrap.fill(title, int(15 * width))
    names = [textwrap.fill(f"{name} (n={len(records)})", 26) for name, records in panels]
    row_height = (width - 1) / across + 0.25 + 0.13 * max(name.count("\n") for name in names)
    figure = Figure((width, rows * row_height + 0.35 + 0.13 * heading.count("\n")), layout="constrained")
    grid = figure.subplots(rows, across, squeeze=False)
    for number, axes in enumerate(grid.flat):
        if number >= len(panels):
            axes.set_axis_off()
            continue
        colours = kind.draw(axes, panels[number][1])
        axes.set_title(names[number], size=8)
        axes.set_xlabel(kind.across if number + across >= len(panels) else "")
        axes.set_ylabel("" if number % across else kind.down)
    is_by_task = isinstance(colours.norm, BoundaryNorm)
    ticks = _ticks(len(panels[-1][1][0].accuracy[-1])) if is_by_task else None
    figure.colorbar(colours, ax=grid, label=kind.colour, ticks=ticks, aspect=20 * rows, pad=0.02).minorticks_off()
    figure.suptitle(heading, size=8)
    return figure
