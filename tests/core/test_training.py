import random

import numpy as np
import pytest
import torch
from sklearn.metrics import confusion_matrix

from oclbench.records.metrics import acc, forgetting
from oclbench.training.evaluation import tally
from oclbench.training.stream import expected_steps
from support import STORE, flat, learner_of, run_of


def test_counts_match_scikit_learn():
    generator, task_of_class = np.random.default_rng(0), np.array([1, 0, 2, 0, 2, 1])
    labels = generator.choice([0, 1, 3, 5], 200)
    predicted = np.where(generator.random(200) < 0.5, labels, generator.integers(0, 6, 200))
    found = tally(labels, predicted, task_of_class, tasks_seen=2)
    assert found.task_confusion == confusion_matrix(task_of_class[labels], task_of_class[predicted])[:2].tolist()
    assert found.class_correct == confusion_matrix(labels, predicted).diagonal().tolist()
    by_hand = [100 * np.mean((labels == predicted)[task_of_class[labels] == task]) for task in range(2)]
    assert found.accuracy == pytest.approx(by_hand)


def test_the_last_row_is_the_final_networks_accuracy_over_all_classes():
    run = run_of("er", "micro", 10)
    record, test = run.train(), STORE.load("micro").test
    predicted = run.learner.method.network.eval()(torch.tensor(test.images).permute(0, 3, 1, 2) / 255).argmax(1)
    hits = predicted.numpy() == test.labels
    assert record.accuracy[-1] == pytest.approx(
        [100 * hits[np.isin(test.labels, task)].mean() for task in record.class_order]
    )


def test_sgd_forgets_and_replay_does_not():
    floor, replay = (run_of(method, buffer=100).train().accuracy for method in ("sgd", "er"))
    assert acc(floor) < 30 < 85 < acc(replay)
    assert forgetting(replay) < 15 < 80 < forgetting(floor)


def test_a_run_neither_reads_nor_moves_global_random_state():
    weights = []
    for outside_seed in (1, 2):
        torch.manual_seed(outside_seed)
        random.seed(outside_seed)
        state = torch.get_rng_state(), random.getstate()
        run = run_of("fairocl", "micro", augmentation="full")
        run.train()
        weights.append(flat(run.learner.method.network.parameters()))
        assert torch.equal(torch.get_rng_state(), state[0])
        assert random.getstate() == state[1]
    assert torch.equal(*weights)


def test_a_learner_goes_on_from_wherever_it_stopped():
    learner = learner_of("er", "micro")
    first, second = learner.stream.phases
    learner.train(until=len(first))
    assert learner.context.task == 0
    rest = [rows if rows is None else rows.tolist() for rows in learner.steps()]
    assert rest == [None, *(rows.tolist() for rows in second), None]
    assert learner.steps_taken == learner.stream.steps
    assert list(learner.steps()) == []


@pytest.mark.parametrize("settings", [{}, {"epochs": 3}, {"validation": 0.3}, {"imbalance": "reversed"}])
def test_the_expected_steps_are_close_to_the_streams(settings):
    learner = learner_of(batch_size=1, **settings)
    setup = learner.context.spec.setup
    assert expected_steps(setup.settings, setup.data) == pytest.approx(learner.stream.steps, rel=0.01)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_weight_decay_is_added_to_the_gradient(optimiser):
    learner = learner_of("sgd", "micro", optimiser=optimiser, lr=0.01, weight_decay=0.5)
    parameters = list(learner.method.network.parameters())
    before = flat(parameters)
    learner.method.descend(0.1 * sum(parameter.sum() for parameter in parameters))
    gradient = 0.1 + 0.5 * before
    step = gradient if optimiser == "sgd" else gradient / (gradient.abs() + 1e-8)  # Adam's first is the sign
    torch.testing.assert_close(flat(parameters), before - 0.01 * step)


def test_costs_by_hand():
    # Twenty steps of 10 stream images; all but the first replay the 10 that the buffer holds.
    er, distilled = (run_of(method, "micro", 10).train().cost for method in ("er", "er-mkd"))
    images = 20 * 10 + 19 * 10
    assert (er.steps, er.images_forward, er.images_backward) == (20, images, images)
    assert (distilled.images_forward, distilled.images_backward) == (3 * images, 2 * images)
    network = sum(tensor.nbytes for tensor in run_of("er", "micro").learner.method.network.state_dict().values())
    assert er.kept_bytes == network + 10 * (16 * 16 * 3 + 8)
    assert distilled.kept_bytes == er.kept_bytes + network


def test_a_diverged_run_says_so():
    record = run_of("er", "micro", lr=1e30, network="conv3", width=4).train()
    assert record.status == "diverged"
    assert "not finite" in record.error
    assert "lower lr" in record.error


def test_task_weights_are_traced_under_their_tasks():
    trace = run_of("fairocl", weights="normalised").train().traces["task_weights"]
    assert trace.values[0] == [1]
    *past, current = trace.values[-1]
    assert (len(past), current) == (4, 1)
    assert np.mean(past) == pytest.approx(1, abs=0.01)


def test_joint_has_the_last_row_alone():
    record = run_of("joint").train()
    assert [len(row) for row in record.accuracy] == [5]
    assert acc(record.accuracy) > 85
