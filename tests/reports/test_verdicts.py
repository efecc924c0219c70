"""A claim against zero and against its published gain: how often the rules err, and what they say."""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

import oclbench
from fakes import RESULTS, finish, planned
from oclbench_reports.claims import ClaimTest
from oclbench_reports.published import Paper, PublishedNumber, load_literature

EXPERIMENTS = 1000
MOST_WRONG = stats.binom.ppf(0.99, EXPERIMENTS, 0.05)


def simulated(random, true_gain, papers_gain, seeds, papers_deviation, prints_spread=True, columns=1):
    """One test. The paper's numbers are a sample too, and each of our seeds moves both rows alike."""
    paper = Paper(name="P", prefix="p", runs=5)
    cell = {"paper": paper, "table": "1", "dataset": "d", "buffer": 1, "method": "m", "metric": "acc"}
    printed = tuple(
        PublishedNumber(mean=runs.mean(), spread=runs.std(ddof=1) if prints_spread else None, **cell)
        for runs in random.normal([[50 + papers_gain], [50]], papers_deviation, (2, paper.runs))
    )
    better, than = random.normal([[50 + true_gain], [50]], 0.6, (2, seeds)) + random.normal(0, 0.8, seeds)
    return ClaimTest("", "acc", "", "", printed=printed, columns=columns).judged(better.tolist(), than.tolist())


@pytest.mark.parametrize("seeds", [3, 10])
def test_with_no_true_gain_a_gain_or_loss_is_rarely_shown_and_a_large_published_one_is_ruled_out(seeds):
    random = np.random.default_rng(0)
    outcomes = Counter(simulated(random, 0, 7, seeds, 1).outcome for _ in range(EXPERIMENTS))
    assert 20 < outcomes["supported"] + outcomes["contradicted"] <= MOST_WRONG
    assert outcomes["below published"] > 0.9 * EXPERIMENTS


@pytest.mark.parametrize(
    ("gain", "seeds", "papers_deviation", "prints_spread"),
    [(0.3, 3, 1, True), (2, 3, 0.1, True), (2, 20, 3, True), (0.3, 3, 1, False), (2, 20, 1, False)],
)
def test_a_published_gain_that_is_true_is_rarely_ruled_out_or_contradicted(
    gain, seeds, papers_deviation, prints_spread
):
    random = np.random.default_rng(1)
    tests = [simulated(random, gain, gain, seeds, papers_deviation, prints_spread) for _ in range(EXPERIMENTS)]
    assert sum(test.rules_out_published or test.outcome == "contradicted" for test in tests) <= 0.05 * EXPERIMENTS
    assert all(test.interval.high < test.published_gain for test in tests if test.rules_out_published)


def test_the_rate_holds_for_all_columns_of_a_claim_together():
    random = np.random.default_rng(2)
    claims = [[simulated(random, 0, 0, 3, 1, columns=4).outcome for _ in range(4)] for _ in range(EXPERIMENTS)]
    assert sum(set(outcomes) != {"undecided"} for outcomes in claims) <= MOST_WRONG


def claims_of(table):
    return [claim for claim in oclbench.verify(table).as_json()["claims"] if claim["seeds"]]


def test_a_matched_control_is_set_against_the_gain_over_the_papers_baseline_on_the_same_network():
    for run in planned("matched", methods=["er", "pocl"], buffers=[1000], seeds=[0, 1, 2]):
        finish(run, 45 + (run.setup.method == "pocl") * (run.seed - 0.5))
    claims = [claim for claim in claims_of("matched") if claim["claim"] == "POCL (paper) beats a matched ER"]
    assert [claim["published_gain"] for claim in claims] == pytest.approx([58.50 - 42.04, 46.14 - 39.05])
    assert {(claim["outcome"], claim["published_outcome"]) for claim in claims} == {("below published", None)}
    assert claims[1]["verdict"] == (  # 0.5 + 4.303 / √3
        "The published gain of +7.09 is ruled out, and any real one is at most 2.98. "
        "Unlike the paper's, our baseline is a matched control."
    )


@pytest.mark.parametrize(("overrides", "outcome"), [({}, "below published"), ({"width": 8}, "undecided")])
def test_only_the_papers_settings_can_rule_its_gain_out(overrides, outcome):
    for run in planned("rar-1", methods=["er"], buffers=[2000], overrides=overrides):
        finish(run, 20 + ("rar" in run.setup.method) * (run.seed - 1) / 10)
    (claim,) = claims_of("rar-1")
    assert (claim["outcome"], claim["published_gain"]) == (outcome, pytest.approx(8.8))
    assert ("not comparable: we ran with other settings" in claim["verdict"]) == bool(overrides)


def test_fairocls_table_1_is_judged_by_its_own_numbers_with_no_run(bench):
    numbers = [each for each in load_literature(RESULTS)[0].numbers if each.table == "1"]
    better, than = (
        [(each.mean, each.spread, 5) for each in numbers if each.method == m] for m in ("fairocl", "er-mkd")
    )
    tests = [stats.ttest_ind_from_stats(*one, *other, equal_var=False) for one, other in zip(better, than, strict=True)]
    found = oclbench.verify("1").claim_frame.published_outcome.tolist()
    assert found == ["supported" if test.pvalue < 0.05 else "undecided" for test in tests]
    assert "FairOCL 6 of 12" in bench("verify", "--table", 1)[1]


def test_a_spread_is_taken_from_another_table_only_for_the_same_mean():
    literature = load_literature(RESULTS)[0]
    pocl = [each for each in literature.numbers if (each.table, each.method, each.metric) == ("pocl-2", "pocl", "acc")]
    spreads = {each.mean: literature.with_spread(each).spread for each in pocl}
    assert spreads[58.50] == 2.43
    assert all(literature.with_spread(each).mean == each.mean for each in literature.numbers)
