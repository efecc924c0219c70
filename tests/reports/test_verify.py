import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fakes import RESULTS, finish, planned, pretend_prepared
from oclbench.planning.table_names import with_exact_names
from oclbench.records.record import Record
from oclbench.records.statistics import Estimate, Interval, paired_test
from oclbench.training.registry import BUILT_IN
from oclbench_reports.comparison import verdict_of
from oclbench_reports.published import load_literature, row_of
from support import STORE

LITERATURE = load_literature(RESULTS)[0]
samples = st.lists(st.integers(0, 100), min_size=3, max_size=8, unique=True)
ER_200 = {"methods": ["er"], "datasets": ["cifar10"], "buffers": [200]}  # published: 46.33 ± 2.42


def verified(bench, *flags):
    status, printed = bench("verify", "--json", *flags)
    found = json.loads(printed)
    return status, [cell for cell in found["cells"] if cell["verdict"] != "not run"], found


@given(samples, samples)
def test_the_welch_interval_is_scipys(ours, theirs):
    expected, found = stats.ttest_ind(ours, theirs, equal_var=False), Estimate.of(ours) - Estimate.of(theirs)
    assert (*found.interval, found.p) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    alone = stats.ttest_1samp(np.subtract(ours, 50), 0).confidence_interval()
    assert (Estimate.of(ours) - Estimate(50)).interval == pytest.approx(tuple(alone))


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (-2, 2, "reproduced"),
        (0.5, 1.5, "reproduced"),
        (2.1, 5, "higher"),
        (-5, -2.1, "lower"),
        (-1, 3, "consistent"),
        (-9, 9, "consistent"),
        (0.1, 3, "inconclusive"),
        (-5, -2, "inconclusive"),
    ],
)
def test_verdicts(low, high, verdict):
    assert verdict_of(Interval(low, high), 2) == verdict


def test_the_paired_test_is_scipys_and_survives_no_spread():
    first, second = [50, 61, 47, 55], [48, 60, 43, 55.5]
    interval, p_value = paired_test(np.subtract(first, second))
    expected = stats.ttest_rel(first, second)
    assert (*interval, p_value) == pytest.approx((*expected.confidence_interval(), expected.pvalue))
    assert paired_test([0, 0, 0]) == ((0, 0), 1)


def test_pocls_intervals_become_deviations_by_students_t():
    number = next(each for each in LITERATURE.numbers if each.spread_kind == "ci95")
    assert stats.t.interval(0.95, 4, scale=number.estimate.variance**0.5)[1] == pytest.approx(number.spread)


def test_every_published_number_has_a_cell_and_every_claim_its_rows():
    tables = LITERATURE.tables
    reached = {
        id(LITERATURE.number_for(table, place, name))
        for table in tables.values()
        for place in table.places
        for name in table.metrics
    }
    assert reached - {id(None)} == set(map(id, LITERATURE.numbers))
    labelled = {name: with_exact_names(table, STORE, BUILT_IN, "") for name, table in tables.items()}
    for claim in (claim for paper in LITERATURE.papers for claim in paper.claims):
        assert len({row_of(labelled[claim.table], wanted) for wanted in (claim.better, claim.than)} - {None}) == 2


def test_with_no_runs_it_fails_and_still_lists_the_papers_disagreements(bench):
    status, cells, found = verified(bench)
    assert (status, cells, len(found["disagreements"])) == (1, [], 16)
    status, printed = bench("verify", "--all")
    assert "51.47 in Table 2; 53.42 in Table 7" in printed
    assert "Nothing was compared" in printed


@pytest.mark.parametrize(
    ("mean", "flags", "verdict", "status"),
    [
        (46, [], "consistent", 0),
        (46, ["--margin", 4], "reproduced", 0),
        (50, [], "inconclusive", 0),
        (53, [], "higher", 1),
        (39, [], "lower", 1),
    ],
)
def test_a_verdict_can_fail(bench, mean, flags, verdict, status):
    for run in planned("1", **ER_200):
        finish(run, mean + run.seed / 2 - 1)
    found, (cell,), _ = verified(bench, "--table", 1, *flags)
    assert (found, cell["verdict"], cell["difference"]) == (status, verdict, pytest.approx(mean - 46.33))


def test_two_seeds_decide_nothing_and_a_missing_spread_is_said(bench):
    for run in planned("6", buffers=[200], seeds=[0, 1]):
        finish(run, 5)
    _, cells, _ = verified(bench, "--table", 6)
    assert {(cell["verdict"], cell["note"]) for cell in cells} == {
        ("inconclusive", "under 3 seeds; no published spread")
    }


def test_a_diverged_seed_is_not_dropped_in_our_favour(bench):
    *runs, last = planned("1", **ER_200)
    for run in runs:
        finish(run, 46 + run.seed / 10)
    Record.of(last, "diverged").save(RESULTS)
    _, (cell,), _ = verified(bench, "--table", 1, "--margin", 5)
    assert (cell["verdict"], cell["note"]) == ("inconclusive", "1 diverged")


def test_other_settings_data_or_hardware_are_not_comparable_and_smoke_is_never_shown(bench):
    pretend_prepared(imagenet100={"has_own_classes": True})
    runs = [
        *planned("1", overrides={"width": 20}, **ER_200),
        *planned("1", methods=["er"], datasets=["imagenet100"], buffers=[2000]),
        *planned("1", methods=["er"], smoke=True),
    ]
    for run in runs:
        finish(run, 46 + run.seed)
    status, cells, _ = verified(bench, "--table", 1)
    assert status == 1
    assert sorted((cell["verdict"], cell["note"], cell["difference"]) for cell in cells) == [
        ("not comparable", "other data", None),
        ("not comparable", "other settings", None),
    ]
    for run in planned("5", methods=["pcr"]):
        finish(run)
    assert [cell["note"] for cell in verified(bench, "--table", 5)[1] if cell["metric"] == "train_seconds"] == [
        "other hardware"
    ]


@pytest.mark.parametrize(
    ("copy", "note"),
    [
        ({"note": "not the user's own, and not enlarged"}, ""),
        ({"has_own_classes": True}, "other data"),
        ({"is_enlarged": True}, "other data"),
        ({"train_images": 50_000}, "other data"),
    ],
)
def test_only_a_standard_copy_of_imagenet100_is_compared(bench, copy, note):
    pretend_prepared(imagenet100={"train_images": 128_000} | copy)
    for run in planned("1", methods=["er"], datasets=["imagenet100"], buffers=[2000]):
        finish(run, run.seed)
    assert [cell["note"] for cell in verified(bench, "--table", 1)[1]] == [note]


def test_a_row_that_a_variation_leaves_alone_is_compared_once(bench):
    for run in planned(
        "1", methods=["er", "fairocl"], datasets=["cifar10"], buffers=[200], overrides={"fairocl.alpha": 0}
    ):
        finish(run, 45 + run.seed)
    _, cells, _ = verified(bench, "--table", 1)
    assert [(cell["method"], cell["verdict"]) for cell in cells] == [
        ("er", "consistent"),
        ("fairocl", "not comparable"),
    ]


@pytest.mark.parametrize(
    ("key", "varied"),
    [
        ("er.lr", ["er+ncm", "er+rar+ncm"]),
        ("er+rar.lr", ["er+rar+ncm"]),
        ("rar.repeats", ["er+rar+ncm", "mir+rar+ncm"]),
        ("er+rar.rar.repeats", ["er+rar+ncm"]),
    ],
)
def test_a_pair_whose_host_or_add_on_was_changed_gets_no_verdict(bench, key, varied):
    for run in planned("rar-1", methods=["er", "mir"], buffers=[2000], overrides={key: 2}):
        finish(run, 18 + run.seed)
    _, cells, _ = verified(bench, "--table", "rar-1")
    assert len(cells) == 4
    assert sorted(cell["method"] for cell in cells if cell["verdict"] == "not comparable") == varied
    bench("report", "--tables-only")
    (table,) = (pd.read_csv(path) for path in Path("bench-report").glob("table-rar-1-set-*.csv"))
    assert table.method[table.verdict == "not comparable"].tolist() == varied


def test_claims_use_shared_seeds_and_no_other_run_changes_a_verdict(bench):
    gains = {200: [1.0, 1.2, 0.9, 1.1], 500: [-3, -2.5, -3.2, -2.9], 1000: [2, -1, 0.5, 0]}
    for run in planned("1", methods=["er-mkd", "fairocl"], datasets=["cifar10"]):
        if run.setup.method == "er-mkd":
            finish(run, 10 + 15 * run.seed)  # seeds differ far more than methods do, so only pairing can tell
        elif run.seed < 4:
            finish(run, 10 + 15 * run.seed + gains[run.setup.buffer][run.seed])
    tests = [test for test in verified(bench, "--table", 1)[2]["claims"] if test["seeds"]]
    further = {"methods": ["er-mkd", "fairocl"], "datasets": ["cifar100"], "buffers": [1000]}
    for run in [*planned("1", **further), *planned("1", overrides={"width": 8}, **further)]:
        finish(run, 40 + run.seed * (1 + (run.setup.method == "fairocl")))
    everything = [test for test in verified(bench)[2]["claims"] if test["seeds"]]
    assert everything[:3] == tests != everything
    assert [(test["seeds"], test["outcome"]) for test in tests] == [
        (4, "supported"),
        (4, "contradicted"),
        (4, "undecided"),
    ]
    raw = [stats.ttest_1samp(values, 0).pvalue for values in gains.values()]
    assert [test["adjusted_p_value"] for test in tests] == pytest.approx([min(1, 12 * p) for p in raw])  # 12 columns
