"""What could make a run score well, or badly, with no merit or fault of its method."""

# ruff: noqa: NPY002
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from oclbench import Architecture, InputError, Settings
from oclbench.data.store import Store
from oclbench.networks import build_network
from oclbench.planning.plan import require_trained_tasks
from oclbench.planning.settings import resolve
from oclbench.specs.runs import RunSpec
from oclbench.training import evaluation
from oclbench.training.evaluation import predicting
from oclbench.training.loop import Run
from oclbench_methods.er import ER
from oclbench_methods.pocl import POCL
from support import CPU, STORE, learner_of, noise, run_of, spec_of


def test_every_test_batch_mixes_the_tasks_seen(monkeypatch):
    run, batches = run_of("sgd", tasks=2, width=4, batch_size=100), []
    run.test.on_read = lambda rows: batches.append(np.mean(run.test.labels[rows] >= 5))
    monkeypatch.setattr(evaluation, "_PIXELS_PER_BATCH", 64 * run.spec.setup.data.size**2)
    run.train()
    whole_batches = [share for share in batches if share][:5]
    assert whole_batches == pytest.approx([0.5] * 5, abs=0.25)


def test_predictions_that_an_earlier_release_saved_in_sorted_order_are_made_again():
    run = run_of("sgd", "micro")
    next(run.steps())
    old = {key: value for key, value in run.state().items() if key != "answers"} | {"predicted": [3] * 20}
    resumed = run_of("sgd", "micro")
    list(resumed.steps(old))
    assert resumed.record().accuracy == run_of("sgd", "micro").train().accuracy


@pytest.mark.parametrize("seed", range(3))
def test_evaluation_gives_each_layer_its_own_mode_back(seed):
    method = learner_of().method
    layers = list(method.network.modules())
    modes = (np.random.default_rng(seed).random(len(layers)) < 0.5).tolist()
    for layer, mode in zip(layers, modes, strict=True):
        layer.training = mode
    for context in (method.network.evaluating(), predicting(method)):
        with context:
            assert not any(layer.training for layer in layers)
            method.network.train(bool(seed))
        assert [layer.training for layer in layers] == modes


def block():
    return nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))


@pytest.mark.parametrize(
    ("layers", "moving"),
    [
        (lambda: [block().eval(), block()], [True, True]),
        (lambda: [block().requires_grad_(False).eval(), block()], [False, True]),
        (lambda: [nn.BatchNorm2d(3).eval(), block()], [False, True]),
        (lambda: [block().requires_grad_(False), block().requires_grad_(False)], [False, False]),
    ],
)
def test_a_frozen_part_of_a_body_keeps_its_statistics(layers, moving):
    class Own(Architecture):
        def body(self, settings, image_size):
            return nn.Sequential(*layers(), nn.Flatten())

    network = build_network(Own, Settings(), 4, 2)
    network(torch.rand(2, 3, 4, 4))
    assert [bool(each.num_batches_tracked) for each in network.modules() if type(each) is nn.BatchNorm2d] == moving


def test_the_global_generators_follow_the_seed_and_are_given_back():
    class Mixing(ER):
        def step(self, batch):
            draws[-1].append((np.random.beta(1, 1), random.random()))
            return super().step(batch)

    draws = []
    for seed in (0, 0, 1):
        draws.append([])
        np.random.seed(len(draws)), random.seed(len(draws))
        Run(spec_of("er", "micro", seed=seed), Mixing, STORE.load("micro"), CPU).train()
        assert np.random.random() == np.random.RandomState(len(draws)).random()
        assert random.random() == random.Random(len(draws)).random()
    assert draws[0] == draws[1]
    assert not set(np.ravel(draws[0])) & set(np.ravel(draws[2]))


def test_a_task_that_would_get_no_training_is_refused(bench):
    labels = np.repeat(range(4), [100, 100, 15, 15])
    np.savez("few.npz", x_train=noise(230), y_train=labels, x_test=noise(4, seed=1), y_test=np.arange(4))
    assert bench("data", "prepare", "few", "--from", "few.npz")[0] == 0
    store = Store(Path("data"))

    def problem(method=ER, seed=0, **settings):
        setup = resolve("pocl", method, store.info("few"), 50, {"tasks": 2, "network": "tiny"} | settings)
        try:
            return require_trained_tasks([RunSpec(setup, seed)], store)
        except InputError as error:
            return str(error)

    assert "task 2 has 30 images, fewer than one batch of 32" in problem()
    assert problem(batch_size=30) is problem(drop_last=False) is problem(class_order=[0, 2, 1, 3]) is None
    assert "task 2 has 26 images" in problem(batch_size=30, validation=0.1)
    assert "task 2 has 6 steps" in problem(POCL, batch_size=5, reading="released")
    assert problem(POCL, batch_size=5) is problem(POCL, batch_size=4, reading="released") is None
    for seed in range(6):
        np.random.RandomState(seed).shuffle(order := np.arange(4))
        assert bool(problem(seed=seed, class_order="shuffled")) == (set(order[:2]) in ({0, 1}, {2, 3}))


class Fixed(ER):
    """Scores that rise with the class, whatever the image."""

    def predictor(self):
        return lambda images: torch.arange(self.classes).expand(len(images), -1)

    def other_predictors(self):
        return {"first": lambda images: -self.predictor()(images)}


@pytest.mark.parametrize(("mask_unseen", "accuracy"), [(False, [[0], [0, 50]]), (True, [[50], [0, 50]])])
def test_masking_and_the_further_accuracies_by_hand(mask_unseen, accuracy):
    spec = spec_of("er", "micro", class_order="natural", mask_unseen=mask_unseen)
    record = Run(spec, Fixed, STORE.load("micro"), CPU).train()
    assert (record.accuracy, record.within_task) == (accuracy, [[50], [50, 50]])
    assert record.other_accuracy == {"first": [[50], [50, 0]]}
    assert record.class_confusion == [[0, 0, 0, 20]] * 4


def test_a_predictor_that_divides_by_zero_is_told_so():
    class Empty(ER):
        def predictor(self):
            return lambda images: self.network(images) * 0 / 0

    error = Run(spec_of("er", "micro"), Empty, STORE.load("micro"), CPU).train().error
    assert "not 0/0" in error
    assert "lower lr" not in error
