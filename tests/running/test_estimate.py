"""The arithmetic of estimates, on a clock that only steps advance."""

from itertools import accumulate

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from oclbench.execution import estimate
from oclbench.execution.schedule import Schedule
from oclbench.execution.slots import Slot
from oclbench.training.learner import Learner
from support import CPU, spec_of


def estimated_step(monkeypatch, method, seconds_of):
    now, taken, real_step = [0.0], [], Learner.step

    def step(learner, rows):
        place = learner, learner.context.task, len(learner.method.buffer) > 0
        now[0] += seconds_of(learner.context.task, is_cold=place not in taken)
        taken.append(place)
        return real_step(learner, rows)

    monkeypatch.setattr(Learner, "step", step)
    monkeypatch.setattr(estimate, "_now", lambda device: now[0])
    monkeypatch.setattr(estimate, "_REHEARSED", {})
    monkeypatch.setattr(estimate, "_SECONDS_FOR_REAL_STEPS", 1000)
    monkeypatch.setattr(estimate, "_seconds_per_image", lambda setup, device: (0.0, 0.0))
    setup = spec_of(method).setup
    steps = setup.settings.epochs * setup.data.train_images / setup.settings.batch_size
    return estimate.estimate_seconds([setup], Slot(None, 1))[setup.id] / steps


@pytest.mark.parametrize("seconds", [0.01, 0.3, 2.0])
def test_the_slow_first_step_of_a_shape_is_left_out(monkeypatch, seconds):
    step = estimated_step(monkeypatch, "er", lambda task, is_cold: seconds * (3 if is_cold else 1))
    assert step == pytest.approx(seconds)


def test_a_cost_that_grows_with_the_tasks_is_averaged_over_the_stream(monkeypatch):
    costs = [1.0, 4.0, 5.0, 6.0, 7.0]
    assert estimated_step(monkeypatch, "fairocl", lambda task, is_cold: costs[task]) == pytest.approx(23 / 5)


def test_a_library_that_loads_once_is_not_counted_for_every_step(monkeypatch):
    now, solve = [0.0], torch.linalg.solve_ex

    def slow_at_first(*arguments, **options):
        now[0] = 0.5
        return solve(*arguments, **options)

    monkeypatch.setattr(torch.linalg, "solve_ex", slow_at_first)
    monkeypatch.setattr(estimate, "_now", lambda device: now[0])
    monkeypatch.setattr(estimate, "_REHEARSED", {})
    assert (estimate.mean_step(spec_of("fairocl").setup, CPU).seconds, now[0]) == (0, 0.5)


def test_runs_that_share_a_gpu_take_turns_on_it():
    runs = [spec_of(seed=seed) for seed in range(8)]
    machines = [[Slot(gpu, 1) for gpu in gpus] for gpus in ("0000", "0101", [None] * 4)]
    schedules = [Schedule(missing=runs, slots=slots, seconds={runs[0].setup.id: 10}) for slots in machines]
    assert [schedule.wall_seconds for schedule in schedules] == [80, 40, 20]


def test_an_image_is_priced_once_the_passes_have_warmed_up(monkeypatch):
    passes = [(2.0, 3.0), (1.6, 1.7), (0.8, 1.6)]  # forward and backward seconds, for 8 images
    readings = accumulate(seconds for forward, backward in passes for seconds in (0, forward, backward))
    monkeypatch.setattr(estimate, "_now", lambda device: next(readings))
    monkeypatch.setattr(estimate, "_PRICES", {})
    assert estimate._seconds_per_image(spec_of().setup, CPU) == pytest.approx((0.1, 0.2))


def test_each_update_of_a_batch_is_counted():
    once, thrice = (estimate.mean_step(spec_of("er", updates=updates).setup, CPU) for updates in (1, 3))
    assert (thrice.forward, thrice.backward) == (3 * once.forward, 3 * once.backward)


@pytest.mark.parametrize(
    ("change", "is_shared"),
    [({"lr": 0.5}, True), ({"augmentation": "full"}, False), ({"train_mask": "batch"}, False), ({"width": 5}, False)],
)
def test_setups_share_a_timing_only_if_they_differ_in_what_costs_nothing(change, is_shared):
    usual, changed = (estimate.life_size_key(spec_of("er", **each).setup) for each in ({}, change))
    assert (usual == changed) == is_shared


def test_a_backward_pass_through_a_frozen_body_is_priced(monkeypatch):
    with FlopCounterMode(display=False) as counter:
        monkeypatch.setattr(estimate, "_now", lambda device: counter.get_total_flops())
        monkeypatch.setattr(estimate, "_PRICES", {})
        forward, backward = estimate._seconds_per_image(spec_of("er", frozen=True).setup, CPU)
    assert backward == pytest.approx(forward, rel=0.1)  # for its inputs, and not for its weights
