import json

import numpy as np
import pytest
from scipy import stats

from fakes import RESULTS, finish, planned
from oclbench.records.statistics import Interval
from oclbench_reports.claims import MOST_SEEDS, ClaimTest, detectable_gain, seeds_to_detect
from oclbench_reports.published import load_literature


def found_share(gain, deviation, seeds, level):
    """How often SciPy's t test finds the gain, in simulated experiments."""
    gains = np.random.default_rng(0).normal(gain, deviation, (40_000, seeds))
    test = stats.ttest_1samp(gains, 0, axis=1)
    return np.mean((test.pvalue < level) & (test.statistic > 0))


def undecided(difference, deviation, seeds=3):
    found = {
        "seeds": seeds,
        "difference": difference,
        "interval": Interval(-9, 9),
        "p_value": 0.5,
        "deviation": deviation,
    }
    return ClaimTest("A beats B", "acc", "1", "", **found)


@pytest.mark.parametrize(("seeds", "level"), [(3, 0.05), (3, 0.0002), (10, 0.01)])
def test_the_detectable_gain_is_found_four_times_in_five(seeds, level):
    assert found_share(detectable_gain(1.7, seeds, level), 1.7, seeds, level) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(("effect", "seeds"), [(0.2, 199), (0.5, 34), (0.8, 15)])
def test_the_seeds_for_cohens_small_medium_and_large_effects_are_the_textbooks(effect, seeds):
    assert seeds_to_detect(3 * effect, 3, 0.05, fewest=3) == seeds


def test_a_gain_near_zero_is_not_taken_for_the_true_one():
    test = undecided(0.001, 2)
    assert (test.assumed_gain, test.seeds_needed) == (1, 34)
    assert test.verdict == "The seeds cannot tell; about 34 seeds would find a difference of 1.0."
    assert undecided(-4, 5).seeds_needed == 15
    assert f"over {MOST_SEEDS} seeds" in undecided(1.5, 40).verdict


@pytest.mark.parametrize("deviation", [0, 1e-12, 0.1])
def test_no_more_seeds_are_asked_for_once_a_gain_worth_having_would_have_shown(deviation):
    test = undecided(0, deviation)
    assert test.seeds_needed is None
    assert "seeds would" not in test.verdict


def test_only_undecided_claims_get_figures_and_at_the_level_of_their_claims_two_columns(bench):
    gains = {"er+rar+ncm": [3.0, 3.2, 2.9], "mir+rar+ncm": [3, 0.5, 2.5], "der+rar+ncm": [2, -1, 0.5]}
    for run in planned(
        "rar-1", methods=[*gains, "er+ncm", "mir+ncm", "der+ncm"], buffers=[2000], overrides={"width": 8}
    ):
        finish(run, 40 + gains.get(run.setup.method, [0, 0, 0])[run.seed])
    claims = json.loads(bench("verify", "--table", "rar-1", "--json")[1])["claims"]
    decided, likely, _ = (claim for claim in claims if claim["seeds"])
    assert (decided["outcome"], decided["detectable"], decided["seeds_needed"]) == ("supported", None, None)
    deviation, needed = np.std(gains["mir+rar+ncm"], ddof=1), likely["seeds_needed"]
    assert found_share(likely["detectable"], deviation, 3, 0.05 / 2) == pytest.approx(0.8, abs=0.01)
    assert found_share(2, deviation, needed - 1, 0.05 / 2) < 0.8 < found_share(2, deviation, needed, 0.05 / 2)


def test_every_built_in_claim_has_plain_words_that_fit_a_line():
    for paper in load_literature(RESULTS)[0].papers:
        assert all(claim.plain != claim.text and 0 < len(claim.plain) <= 80 for claim in paper.claims)
