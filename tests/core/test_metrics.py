import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oclbench.planning.table_names import with_exact_names
from oclbench.records.metrics import (
    aaa,
    acc,
    acc_after,
    backward_transfer,
    fm,
    forgetting,
    forgetting_all,
    jain_past,
    learning_acc,
    metric,
    metric_names,
    relative_forgetting,
    worst_past,
)
from oclbench.records.record import Record
from oclbench.records.statistics import summarise
from oclbench.specs.protocols import load_protocol
from oclbench.specs.tables import METRICS, load_table
from oclbench.support.errors import InputError
from oclbench.training.registry import BUILT_IN
from support import STORE

# Task 1 peaks at once and falls; task 2 is at its best at the end.
MATRIX = [[90], [60, 70], [30, 80, 100]]

percents = st.floats(0, 100)
matrices = st.integers(2, 6).flatmap(
    lambda tasks: st.tuples(*(st.lists(percents, min_size=row, max_size=row) for row in range(1, tasks + 1)))
)


def test_metrics_by_hand():
    assert acc(MATRIX) == 70
    assert aaa(MATRIX) == (90 + 65 + 70) / 3
    assert forgetting(MATRIX) == ((90 - 30) + (70 - 80)) / 2
    assert fm(MATRIX) == ((30 - 90) + 0 + 0) / 3
    assert acc_after(MATRIX, 2, past_only=False) == 65
    assert acc_after(MATRIX, 3, past_only=True) == 55


def test_what_a_matrix_cannot_give_is_none():
    last_row_alone = [[30, 80, 100]]
    assert acc(last_row_alone) == 70
    assert aaa(last_row_alone) is fm(last_row_alone) is forgetting(last_row_alone) is None
    assert acc_after(MATRIX, 4, past_only=False) is acc_after(MATRIX, 1, past_only=True) is None


@given(matrices)
def test_fm_is_never_positive_and_bounds_forgetting(matrix):
    tasks = len(matrix)
    assert fm(matrix) <= 0
    assert forgetting(matrix) <= -fm(matrix) * tasks / (tasks - 1) + 1e-9


def test_spreads_match_scipy():
    values = [41.6, 41.4, 39.0, 44.2, 40.1]
    low, high = stats.t.interval(0.95, 4, scale=stats.sem(values))
    assert summarise(values, "std").spread == pytest.approx(stats.tstd(values))
    assert summarise(values, "ci95").spread == pytest.approx((high - low) / 2)
    assert summarise([3.0], "ci95").spread is None


def test_a_misspelt_metric_gets_a_suggestion():
    table = load_table("demo").model_copy(update={"metrics": ["forgeting"]})
    with pytest.raises(InputError, match="Did you mean 'forgetting'"):
        with_exact_names(table, STORE, BUILT_IN, "mine.toml")


def test_fairness_metrics_by_hand():
    assert worst_past(MATRIX) == 30
    assert jain_past(MATRIX) == 110**2 / (2 * (30**2 + 80**2))
    assert (jain_past([[7, 7, 7, 99]]), jain_past([[0, 0, 50, 0, 99]]), jain_past([[0, 99]])) == (1, 1 / 4, None)


def test_the_forgetting_of_mose_and_rar_counts_every_task_and_the_final_accuracy():
    assert forgetting_all([[90], [60, 80], [30, 85, 70]]) == (60 + 0 + 0) / 3
    assert [load_protocol(name).metrics for name in ("mose", "rar")] == [["acc", "forgetting_all"]] * 2


def test_transfer_metrics_by_hand():
    matrix = [[80], [85, 70], [40, 75, 90]]
    assert (learning_acc(matrix), backward_transfer(matrix), forgetting(matrix)) == (80, -17.5, 20)
    assert relative_forgetting(matrix) == pytest.approx(100 * 45 / 85 / 3)
    assert relative_forgetting([[0], [0, 50]]) == 0
    assert learning_acc([[1, 2]]) is backward_transfer([[1, 2]]) is relative_forgetting([[1, 2]]) is None


@given(matrices)
def test_acc_is_what_was_learnt_plus_what_was_transferred(matrix):
    past = 1 - 1 / len(matrix)
    assert acc(matrix) == pytest.approx(learning_acc(matrix) + past * backward_transfer(matrix), abs=1e-9)


def test_uneven_tasks_count_alike_except_in_the_accuracy_over_images():
    uneven = {"accuracy": [[100], [0, 100]], "class_order": [[2, 0], [1]], "class_total": [50, 10, 40]}
    record = Record.model_construct(**uneven, within_task=[[100], [60, 100]])
    assert [metric(name).of(record) for name in ("acc", "image_acc", "task_incremental_acc")] == [50, 10, 80]
    imported = Record.model_construct(accuracy=uneven["accuracy"])
    assert metric("image_acc").of(imported) is metric("task_incremental_acc").of(imported) is None


def test_a_table_may_name_exactly_the_metrics_that_are_computed():
    assert sorted(METRICS) == sorted(metric_names(0))
