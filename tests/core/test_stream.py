import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oclbench.planning.keys import usual_values
from oclbench.specs.runs import RunSpec
from oclbench.support.errors import InputError
from oclbench.training.dry_run import DryRun
from oclbench.training.registry import BUILT_IN, method_of
from oclbench.training.stream import Stream, si_blurry
from support import CPU, STORE, run_of, spec_of

LABELS = STORE.load("digits").train.labels


@pytest.mark.parametrize(
    ("seed", "order"), list(enumerate(["2849167305", "2964031785", "4150723698", "5412967038", "3849260157"]))
)
def test_fairocl_class_orders_are_those_of_the_authors_code(seed, order):
    stream = Stream(spec_of(dataset="cifar10", protocol="fairocl", seed=seed), np.arange(10))
    assert "".join(map(str, np.concatenate(stream.class_order))) == order


def test_tinyimagenet_is_numbered_by_its_own_list():
    setup = spec_of(dataset="tinyimagenet", protocol="fairocl").setup
    backwards = setup.data.model_copy(update={"listed_order": tuple(range(199, -1, -1))})
    stream = Stream(RunSpec(dataclasses.replace(setup, data=backwards), 0), np.arange(200))
    assert stream.class_order[0][:5].tolist() == [199 - line for line in (18, 170, 107, 98, 177)]


def test_pocl_has_the_natural_order_and_312_steps_a_task():
    stream = Stream(spec_of(dataset="cifar10", protocol="pocl", seed=3), np.arange(50_000) % 10)
    assert np.array(stream.class_order).tolist() == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]
    assert [len(batches) for batches in stream.phases] == [312] * 5


@given(st.integers(0, 2**32 - 1), st.integers(1, 400), st.sampled_from([1, 2, 5, 10]))
def test_each_sample_comes_once_and_in_its_own_task(seed, batch_size, tasks):
    stream = Stream(spec_of(seed=seed, batch_size=batch_size, tasks=tasks), LABELS)
    phases = [np.concatenate(batches) for batches in stream.phases]
    assert sorted(np.concatenate(phases)) == list(range(len(LABELS)))
    assert [set(LABELS[rows]) for rows in phases] == [set(classes) for classes in stream.class_order]


def test_the_order_follows_the_seed_and_not_the_method_or_batch_size():
    def order(**options):
        return np.concatenate([rows for task in Stream(spec_of(**options), LABELS).phases for rows in task]).tolist()

    assert order(method="er") == order(method="fairocl", batch_size=32)
    assert order(seed=0, class_order="natural") != order(seed=1, class_order="natural")


@pytest.mark.parametrize("imbalance", ["normal", "reversed"])
def test_pocls_imbalanced_streams(imbalance):
    labels, direction = np.arange(50_000) % 10, 1 if imbalance == "normal" else -1
    counts = [5000, 4629, 4286, 3968, 3674, 3401, 3149, 2916, 2700, 2500][::direction]
    options = {"dataset": "cifar10", "protocol": "pocl", "imbalance": imbalance}
    streams = [Stream(spec_of(seed=seed, drop_last=False, **options), labels) for seed in (0, 1)]
    first, second = (np.sort(np.concatenate([rows for task in each.phases for rows in task])) for each in streams)
    assert np.bincount(labels[first]).tolist() == counts
    assert np.array_equal(first, second)
    assert [len(task) for task in Stream(spec_of(**options), labels).phases] == [300, 257, 221, 189, 162][::direction]


@pytest.mark.parametrize("typed", ["4,2,2,2", [4, 2, 2, 2], "4+3x2", "4 + 3×2", "4, 2*2, 2", "4 2 2 2"])
def test_uneven_tasks_are_one_run_however_they_are_typed(typed):
    spec = spec_of(tasks=typed, class_order="natural")
    assert (spec.setup.settings.tasks, spec.id) == (4, spec_of(tasks="4,2,2,2", class_order="natural").id)
    assert spec_of(**spec.setup.settings.model_dump(mode="json")).id == spec.id
    assert usual_values({"tasks": typed}, [], BUILT_IN) == {"tasks": [4, 2, 2, 2]}
    phases = [np.concatenate(batches) for batches in Stream(spec, LABELS).phases]
    assert [set(LABELS[rows]) for rows in phases] == [{0, 1, 2, 3}, {4, 5}, {6, 7}, {8, 9}]
    assert sorted(np.concatenate(phases)) == list(range(len(LABELS)))


def test_even_sizes_are_the_even_run():
    assert spec_of(tasks="5x2").id == spec_of(tasks="5").id == spec_of().id


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": "4,2,2"}, "add up to 8"),
        ({"tasks": "2,2"}, "add up to 4"),
        *(({"tasks": typed}, "as in 4,2,2,2") for typed in ("10,0", "0x2+10", "4,,6", [], [5.5, 4.5], "many", 3)),
        ({"task_sizes": [6, 4]}, "give the sizes as tasks="),
        ({"tasks": "9,1", "drop_last": True, "batch_size": 200}, "fewer than one batch"),
        ({"blurry_ratio": 0.3}, "needs stream=si-blurry"),
        ({"stream": "si-blurry", "tasks": "6,4"}, "draws its own sizes"),
        ({"stream": "si-blurry", "disjoint_ratio": 0.4}, "needs a disjoint class"),
        ({"stream": "si-blurry", "method": "gsa"}, "needs task boundaries"),
    ],
)
def test_a_stream_that_cannot_be_made_is_explained(settings, message):
    with pytest.raises(InputError, match=message.replace("as in 4", "as in (tasks=)?4")):
        spec_of(**settings)


@given(st.integers(0, 2**32 - 1), st.integers(1, 7), st.sampled_from([0.1, 0.29, 1]), st.sampled_from([0, 0.1, 1]))
def test_si_blurry_gives_each_sample_once_and_a_class_the_task_where_it_first_comes(seed, tasks, disjoint, blurry):
    labels, ratios = np.arange(3000) % 100, {"disjoint_ratio": disjoint, "blurry_ratio": blurry}
    stream = Stream(spec_of(dataset="cifar100", seed=seed, stream="si-blurry", tasks=tasks, **ratios), labels)
    phases = [np.concatenate(batches) for batches in stream.phases]
    assert sorted(np.concatenate(phases)) == list(range(3000))
    counts = np.array([np.bincount(labels[rows], minlength=100) for rows in phases])
    assert [set(each) for each in stream.class_order] == [
        set(np.flatnonzero((counts > 0).argmax(0) == task)) for task in range(tasks)
    ]
    assert all(map(len, stream.class_order))
    assert (counts.max(0) == 30).sum() >= round(100 * disjoint) // tasks * tasks
    assert 3000 - counts.max(0).sum() <= blurry * (3000 - 30 * (round(100 * disjoint) // tasks * tasks))


def test_si_blurry_by_hand():
    """Classes 0-1 are disjoint. Task 1 has 2 and gives 3 samples; task 2 has 3 and gives 2; the pool is reversed."""

    class Chosen:
        cuts = iter([1, 3])

        def choice(self, *_, replace):
            return np.array([0])

        def integers(self, _, size):
            return np.array([next(self.cuts)])

        def permutation(self, rows):
            return rows[::-1]

    settings = spec_of(stream="si-blurry", tasks=2, blurry_ratio=0.5).setup.settings
    first, second = si_blurry(np.arange(20), np.arange(20) // 5, np.arange(4), settings, Chosen())
    assert sorted(first) == [0, 1, 2, 3, 4, 10, 11, 12, 18, 19]
    assert sorted(second) == [5, 6, 7, 8, 9, 13, 14, 15, 16, 17]


def test_si_blurry_draws_its_disjoint_classes_by_seed_even_under_a_natural_protocol():
    specs = (spec_of(protocol="pocl", stream="si-blurry", disjoint_ratio=1, tasks=10, seed=seed) for seed in (0, 1))
    assert [Stream(spec, LABELS).class_order[1][0] for spec in specs] == [8, 9]


@pytest.mark.parametrize("settings", [{"tasks": "7,1,2"}, {"stream": "si-blurry", "tasks": 3}])
def test_a_record_has_each_tasks_accuracy_on_its_own_classes(settings):
    run = run_of("ncm", network="pixels", batch_size=100, drop_last=True, **settings)
    record, setup = run.train(), run.spec.setup
    correct, total = np.array(record.class_correct[-1]), np.array(record.class_total)
    assert len(set(map(len, record.class_order))) > 1
    assert record.accuracy[-1] == pytest.approx(
        [100 * correct[own].sum() / total[own].sum() for own in record.class_order]
    )
    assert len(DryRun(setup, method_of(setup), CPU).skip_to(1)) == 100
