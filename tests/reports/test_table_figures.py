"""The figures that a table file asks for, their style, and why one is not drawn."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_hex

import oclbench
from fakes import RESULTS, finish, table_file
from oclbench.records.kept import Features, save_features
from oclbench.records.record import load_records
from oclbench_reports.figures.panels import class_confusion

ER, SWEPT = '{ method = "er" }', '{ method = "er", with = "ema", sweep = { lr = [0.3, 0.01] }, baseline = "ER" }'


def plotted(name, **style):
    """Without the layout, which takes most of the time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.draw_without_rendering", lambda _: None)
        return oclbench.report("t.toml", out=None).figure(name, **style)


def lines(figure):
    return {line.get_label(): line for line in figure.axes[0].lines if not line.get_label().startswith("_")}


def test_accuracy_against_buffer_size_in_the_style_of_the_file_and_then_of_python():
    style = '[style]\nwidth = 5\nfont_size = 9\n[style.buffer]\nfont = "STIXGeneral"\ncolours = { er = "navy" }'
    for run in table_file(ER, f'with = "ema"\nfigures = ["buffer"]\n{style}', buffers=[50, 20]):
        finish(run, run.setup.buffer + run.seed + 5 * (run.setup.method != "er"))
    drawn = lines(figure := plotted("buffer"))
    assert drawn["ER"].get_xydata().tolist() == [[20, 21], [50, 51]]
    assert drawn["ER + EMA"].get_ydata().tolist() == [26, 56]
    label = figure.axes[0].xaxis.label
    assert (figure.get_figwidth(), label.get_fontsize(), label.get_fontname()) == (5, 9, "STIXGeneral")
    assert to_hex(drawn["ER"].get_color()) == "#000080"

    figure = plotted("buffer-t-digits", rows="er+ema", height=2, metric="forgetting", heading=False)
    assert {name: line.get_ydata().tolist() for name, line in lines(figure).items()} == {"ER + EMA": [64, 34]}
    assert (figure.get_size_inches().tolist(), figure.get_suptitle()) == ([5, 2], "")
    for style, said in (
        ({"rows": "EER"}, "Unknown row 'EER'"),
        ({"font": "No Such"}, "not installed"),
        ({"colours": {"er": "nvy"}}, "is no colour"),
        ({"widht": 3}, "Did you mean 'width'"),
        ({"metric": "anytime_acc"}, "No run has the metric"),
    ):
        with pytest.raises(oclbench.InputError, match=said):
            plotted("buffer", **style)


def test_a_sweep_is_drawn_over_its_baseline_even_if_the_table_hides_it():
    labelled = '{ method = "er+ema" }, { method = "er+ema", label = "Slow", set = { lr = 0.1 } }'
    for run in table_file(f"{ER}, {labelled}, {SWEPT[:-1]}, hidden = true }}", 'figures = ["sweep"]'):
        finish(run, 10 if run.setup.method == "er" else 100 * run.setup.settings.lr + run.seed)
    drawn = lines(figure := plotted("sweep", colours={"er+ema": "red"}))
    assert drawn["ER + EMA"].get_color() == "red"
    assert [text.get_text() for text in figure.axes[0].get_xticklabels()] == ["0.01", "0.1", "0.3"]
    assert {name: list(line.get_ydata()) for name, line in drawn.items()} == {"ER + EMA": [2, 11, 31], "ER": [10, 10]}


def test_class_confusion_follows_each_seeds_order_of_arrival():
    for run in table_file(ER, seeds=2):
        finish(run)
    first, second = load_records(RESULTS)[0].values()
    first.class_order, first.class_confusion = [[0, 1], [2]], [[1, 0, 3], [0, 2, 2], [0, 0, 0]]
    second.class_order, second.class_confusion = [[2], [0, 1]], [[5, 5, 0], [0, 1, 0], [0, 1, 1]]
    assert class_confusion([first, second]).tolist() == [[0.375, 0, 0.625], [0, 0.5, 0.5], [0, 0, 0.5]]


def test_tsne_keeps_classes_apart_and_is_repeatable():
    for run in (runs := table_file(ER, 'figures = ["tsne"]')):
        finish(run)
    labels = np.arange(16) % 2
    values = np.random.default_rng(0).normal(20 * labels[:, None], 1, (16, 4))
    save_features(Features(values.astype(np.float16), labels), RESULTS, load_records(RESULTS)[0][runs[1].id])
    dots, again = (plotted("tsne").axes[0].collections[0] for _ in range(2))
    points, colours = dots.get_offsets().data, dots.get_facecolors()
    assert points.tolist() == again.get_offsets().tolist()
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert (len(np.unique(colours, axis=0)), colours[nearest].tolist()) == (2, colours.tolist())


def test_a_figure_that_cannot_be_drawn_says_why(bench):
    for run in table_file(ER, 'figures = ["buffer", "sweep", "class-confusion", "tsne", "task-weights"]'):
        finish(run)
    status, printed = bench("report", "--table", "t.toml")
    assert (status, printed.count("Not drawn for table t: ")) == (0, 5)
    for said in ("two buffer sizes", "differ in a setting", "with --rerun", "kept usable features", "weighs its tasks"):
        assert said in printed
        assert said in Path("bench-report/index.html").read_text()


def test_a_misspelt_style_is_refused_with_the_table():
    with pytest.raises(oclbench.InputError, match="Did you mean 'tsne'"):
        table_file(ER, "[style.tnse]\nwidth = 3")
