"""Rough running times: a rehearsal counts a step's images, and a short measurement prices them."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, partial
from statistics import fmean

import torch

from oclbench.base.settings import Settings
from oclbench.base.specs import Setup
from oclbench.networks import build_network
from oclbench.scheduling.slots import Slot
from oclbench.training.device import clock, configure
from oclbench.training.registry import find_method
from oclbench.training.rehearsal import Rehearsal

_LONG_ENOUGH_SECONDS = 0.1
_LARGEST_BATCH = 128


@dataclasses.dataclass(frozen=True)
class Step:
    forward: float
    backward: float
    overhead_seconds: float  # all but the real network's arithmetic


_REHEARSED: dict[object, Step] = {}


def estimate_seconds(setups: Sequence[Setup], slot: Slot) -> dict[str, float]:
    configure(slot.device, slot.threads)
    seconds = {}
    for setup in setups:
        settings, data, step = setup.settings, setup.data, mean_step(setup, slot.device)
        forward, backward = _seconds_per_image(architecture_of(setup), data.size, slot.device)
        per_step = step.overhead_seconds + step.forward * forward + step.backward * backward
        evaluation = data.test_images * (settings.tasks + 1) / 2 * forward
        seconds[setup.id] = per_step * data.train_images / settings.batch_size + evaluation
    return seconds


def architecture_of(setup: Setup) -> Settings:
    return Settings(**setup.settings.model_dump(include={"network", "width", "stem", "precision"}))


def mean_step(setup: Setup, device: torch.device) -> Step:
    settings = setup.settings
    sizes = (setup.data.name, settings.tasks, settings.batch_size, min(settings.replay_batch, setup.buffer))
    key = (device, setup.method, setup.options.model_dump_json(), sizes)
    if key not in _REHEARSED:
        _REHEARSED[key] = _rehearse(setup, device)
    return _REHEARSED[key]


def _rehearse(setup: Setup, device: torch.device) -> Step:
    """The first task is often unlike the rest, whose cost grows evenly: the middle one stands for them."""
    tasks = setup.settings.tasks
    rehearsal = Rehearsal(setup, find_method(setup.method), device)
    learner, meter = rehearsal.learner, rehearsal.learner.meter
    measured = []
    for task in (0, tasks // 2):
        rows = rehearsal.skip_to(task)
        meter.forward = meter.backward = 0
        seconds = _timed(partial(learner.step, rows), device)
        measured.append((meter.forward, meter.backward, seconds))
    return Step(*(fmean(pair, (1, tasks - 1)) for pair in zip(*measured, strict=True)))


@cache
def _seconds_per_image(architecture: Settings, size: int, device: torch.device) -> tuple[float, float]:
    """Forward and backward, on a batch large enough to time."""
    network = build_network(architecture, size, 10).to(device)
    count = 8

    def measure() -> tuple[float, float]:
        images = torch.rand(count, 3, size, size, device=device)
        started = clock(device)
        loss = network(images).square().mean()
        return clock(device) - started, _timed(loss.backward, device)

    while min(sum(measure()), sum(last := measure())) < _LONG_ENOUGH_SECONDS and count < _LARGEST_BATCH:
        count *= 4
    return last[0] / count, last[1] / count


def _timed(action: Callable[[], object], device: torch.device) -> float:
    started = clock(device)
    action()
    return clock(device) - started
