"""What the figures draw, read back from their artists."""

import numpy as np
import pytest
import torch
from matplotlib.colors import to_hex

from fakes import RESULTS, finish, finish_plausibly, planned
from oclbench.records.metrics import acc
from oclbench.records.record import Trace, load_records
from oclbench.training.registry import BUILT_IN
from oclbench_methods.illustrations.descent import STARTS, descent_panels, objectives
from oclbench_methods.illustrations.directions import direction_panels
from oclbench_reports.figures import curves, overlays, panels
from oclbench_reports.figures.style import Series, colour
from oclbench_reports.published import load_literature

FAIROCL = next(paper for paper in load_literature(RESULTS)[0].papers if paper.name == "FairOCL")


def saved():
    return sorted(load_records(RESULTS)[0].values(), key=lambda record: record.seed)


@pytest.fixture
def series():
    """ER, with 90 on every task until the end; then 20 for one seed and 40 for the other."""
    for run in planned("3", methods=["er"], seeds=[0, 5]):
        finish(run, 20 + 4 * run.seed, seconds=1 + run.seed)
    return [Series(0, "ER", saved())]


def test_confusion_is_the_mean_of_each_seeds_shares_and_stands_beside_the_published(series):
    shares = FAIROCL.confusion_figures[0].shares
    figure = panels.confusion_beside_published(series, shares)
    ours, published = (axes.collections[0].get_array() for axes in figure.axes[:2])
    assert ours[2].tolist() == pytest.approx([(1 / 5 + 6 / 10) / 2] + [(1 / 5 + 1 / 10) / 2] * 4)
    assert published[0].tolist() == [0.15, 0.06, 0.05, 0.03, 0.70]
    assert np.sum(list(shares.values()), axis=2) == pytest.approx(1, abs=0.021)


@pytest.mark.parametrize(("as_fm", "forgotten"), [(False, [60] * 5), (True, [-60] * 4 + [0, -60])])
def test_per_task_bars(series, as_fm, forgotten):
    upper, lower = overlays.per_task_figure(series, as_fm=as_fm).axes
    assert [bar.get_height() for bar in upper.patches] == [30] * 6
    assert [bar.get_height() for bar in lower.patches] == forgotten
    assert to_hex(upper.patches[0].get_facecolor()) == colour("er").lower()


def test_stream_radar_and_cost(series):
    assert overlays.stream_figure(series).axes[0].lines[0].get_xydata().tolist() == [
        [1, 90],
        [2, 90],
        [3, 90],
        [4, 90],
        [5, 30],
    ]
    assert overlays.radar_figure(series).axes[0].lines[0].get_ydata().tolist() == [30] * 6
    assert overlays.cost_figure(series, list).axes[1].lines[0].get_xydata().tolist() == [[3.5, 30]]
    assert len(overlays.cost_figure(series, lambda _: []).axes) == 1


def test_task_weights_average_the_seeds_that_have_the_task(series):
    first, second = series[0].records
    first.traces["task_weights"] = Trace(steps=[5, 9], values=[[1], [0.2, 1]])
    second.traces["task_weights"] = Trace(steps=[5, 9], values=[[1], [None, 3]])
    steps, weights = panels.mean_task_weights([first, second])
    assert steps == [5, 9]
    assert weights[1, :2].tolist() == [0.2, 2]
    assert np.isnan(weights[0, 1])


def test_a_grid_puts_each_setting_in_its_place_and_leaves_gaps():
    for run in planned("6", buffers=[200], seeds=[0]):
        finish_plausibly(run)
    first, second = saved()
    settings = dict(enumerate({"alpha": alpha, "temperature": tau} for alpha in (0, 1, 2) for tau in (3, 4)))
    series = [Series(1, "", [first]), Series(4, "", [second])]
    axes = curves.heat_map(series, settings, FAIROCL.symbols).axes[0]
    drawn = axes.collections[0].get_array().reshape(2, 3)
    assert (drawn[1, 0], drawn[0, 2], drawn.count()) == (acc(first.accuracy), acc(second.accuracy), 2)
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("α", "τ")


def test_every_method_has_a_colour_of_its_own():
    assert len({colour(name) for name in BUILT_IN.methods}) == len(BUILT_IN.methods)


def test_the_toy_objectives_at_the_five_starts():
    expected = [(0.655, 7.901), (0, 0), (0.794, 6.691), (0.039, -4.754), (-0.883, 2.814)]
    assert objectives(torch.tensor(STARTS)).numpy() == pytest.approx(np.array(expected), abs=6e-4)


def test_the_toy_leaves_the_kink_and_larger_alpha_favours_the_weaker_objective():
    from_the_kink = [
        (panel["arrived"][1], panel["paths"][1][-1]) for panel in descent_panels(rate=0.05, most_steps=500)
    ]
    assert all(arrived for arrived, _ in from_the_kink[1:])
    first, second, third = (end[0] for _, end in from_the_kink)
    assert 0 > first > second > third


def test_the_diagrams_obey_their_rules():
    def products(panel):
        gradients = np.array(panel["gradients"])
        return gradients, np.array(panel["weights"]) @ gradients

    for panel in (*direction_panels("pocl-figure-4"), *direction_panels("pocl-figure-5")):
        gradients, update = products(panel)
        conflicts = int((gradients[:-1] @ gradients[-1] < 0).sum())
        assert conflicts == {"No": 0, "A": 1, "One": 1, "Two": 2}[panel["title"].split()[0]]
        assert (gradients[:-1] @ update).min() == pytest.approx(0) if conflicts else np.allclose(update, gradients[-1])
    _, projection, _, pareto, _ = map(products, direction_panels("figure-1"))
    assert projection[0][1] @ projection[1] == pytest.approx(0, abs=1e-6)
    first, second = pareto[0][:2] @ (pareto[1] - pareto[0][2])
    assert first == pytest.approx(second)
