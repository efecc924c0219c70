"""Running times, from a few real steps on the device.

Where those would take too long, a tiny rehearsal counts a step's images, and a short measurement prices them.

Passes over the whole buffer, as in LPR and GDumb, are left out. On POCL's Table 7 at M=1000 with AVX-512, the estimated
minutes a run, and the mean spent by three seeds, were 5.7 and 6.4 for ER, 8.1 and 9.1 for DER++, 5.6 and 5.2 for
ER-ACE, and 11 and 9.9 for CLS-ER. SGD's runs shared their cores, and took 5.4 against an estimate of 3.4.
"""

import dataclasses
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from oclbench.data.catalogue import PUBLIC_DATASETS
from oclbench.execution.slots import Slot
from oclbench.planning.plan import Plan
from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import Setup
from oclbench.specs.settings import as_assignments
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.training.device import CPU, choose_kernels, clock, configure, release_memory
from oclbench.training.dry_run import DryRun, as_fed
from oclbench.training.interface.needs import Need
from oclbench.training.registry import method_of, network_of
from oclbench.training.stream import expected_steps

_SECONDS_FOR_REAL_STEPS = 12
_SECONDS_IN_A_TASK = 0.5
_LONG_ENOUGH_SECONDS = 0.1
_MOST_STEPS = 10
_LARGEST_BATCH = 128
_COST_NOTHING = {"lr", "class_order"}

Result = TypeVar("Result")
_STEP_OVERHEAD = 10**8  # in multiplications: what a step costs however small its network
_MULTIPLICATIONS: dict[Hashable, int] = {}


@dataclasses.dataclass(frozen=True)
class Work:
    """The images and seconds of one step, with its share of what is done at the ends of tasks."""

    forward: float
    backward: float
    seconds: float


_REHEARSED: dict[Hashable, Work] = {}
_PRICES: dict[Hashable, tuple[float, float]] = {}


def estimate_seconds(setups: Sequence[Setup], slot: Slot, quickly: bool = False) -> dict[str, float]:
    """In a worker: the seconds for one run of each setup, by id. `quickly` takes no step at full size."""
    configure(slot.device, slot.threads)
    prices = {setup.id: _seconds_per_image(setup, slot.device) for setup in setups}
    priced, measured = {}, dict[Hashable, float]()
    for setup in setups:
        (forward, backward), tiny = prices[setup.id], mean_step(setup, slot.device)
        priced[setup.id] = tiny.seconds + tiny.forward * forward + tiny.backward * backward

    deadline = time.monotonic() + (0 if quickly else _SECONDS_FOR_REAL_STEPS)
    for setup in sorted(setups, key=lambda setup: -priced[setup.id] * steps_of(setup)):
        needed = priced[setup.id] * (1 + 2 * len(_typical_tasks(setup)))
        if (key := life_size_key(setup)) not in measured and time.monotonic() + needed < deadline:
            measured[key] = _rehearse(setup, slot.device, life_size=True).seconds
    release_memory(slot.device)
    return {
        setup.id: measured.get(life_size_key(setup), priced[setup.id]) * steps_of(setup)
        + _evaluated_images(setup) * prices[setup.id][0]
        for setup in setups
    }


def steps_of(setup: Setup) -> float:
    return expected_steps(setup.settings, setup.data)


def _evaluated_images(setup: Setup) -> float:
    settings, data = setup.settings, setup.data
    times = settings.tasks + (steps_of(setup) // settings.evaluate_every if settings.evaluate_every else 0)
    images = settings.validation * data.train_images or data.test_images
    return times * images * (settings.tasks + 1) / (2 * settings.tasks)


def architecture_key(setup: Setup) -> Hashable:
    keys = {"network", "width", "stem", "frozen", "input_size", "precision", "tf32", "deterministic"}
    return setup.settings.model_dump_json(include=keys), setup.settings.shares_features, setup.data.size, setup.plugins


def _step_key(setup: Setup) -> Hashable:
    settings = setup.settings.model_dump_json(exclude=_COST_NOTHING)
    replayed = min(setup.settings.replay_batch, setup.buffer)
    return setup.method, setup.plugins, setup.options.model_dump_json(), setup.data.name, settings, replayed


def life_size_key(setup: Setup) -> Hashable:
    """A key shared by the setups whose steps cost the same."""
    return _step_key(setup), setup.data.size


def mean_step(setup: Setup, device: torch.device) -> Work:
    """Measures one training step on the tiny network: images forward and backward, and overhead in seconds."""
    key = device, _step_key(setup)
    if key not in _REHEARSED:
        _REHEARSED[key] = _rehearse(setup, device, life_size=False)
    return _REHEARSED[key]


def _typical_tasks(setup: Setup) -> dict[int, float]:
    """The tasks to time, each with the share of the stream that it stands for. Costs grow evenly after the first."""
    tasks = setup.settings.tasks
    if Need.TASKS not in method_of(setup).needs or tasks == 1:
        return {0: 1.0}
    middle = {tasks // 2, (tasks + 1) // 2}
    return {0: 1 / tasks} | dict.fromkeys(sorted(middle), (tasks - 1) / tasks / len(middle))


def _rehearse(setup: Setup, device: torch.device, *, life_size: bool) -> Work:
    if Need.SECOND_PASS in method_of(setup).needs and (device.type == "cuda" or not life_size):
        DryRun(setup, method_of(setup), device, life_size=life_size).skip_to(1)  # a task's end has such costs too
    dry_run = DryRun(setup, method_of(setup), device, life_size=life_size)
    learner, meter, total = dry_run.learner, dry_run.learner.meter, np.zeros(3)

    def measure(action: Callable[[], Result]) -> tuple[np.ndarray, Result]:
        meter.forward = meter.backward = 0
        started, result = _now(device), action()
        return np.array([meter.forward, meter.backward, _now(device) - started]), result

    for task, share in _typical_tasks(setup).items():
        step = partial(learner.step, dry_run.skip_to(task))
        step()  # the first step of a shape also builds its kernels, and may load a library
        steps = [measure(step)[0]]
        while life_size and np.sum(steps, axis=0)[2] < _SECONDS_IN_A_TASK and len(steps) < _MOST_STEPS:
            steps.append(measure(step)[0])
        total += share * np.mean(steps, axis=0)
        if not task and Need.SECOND_PASS in learner.method.needs:
            ending, scale = measure(dry_run.end_task)
            total += ending * scale * (setup.settings.tasks - 1) / steps_of(setup)
    return Work(*total.tolist())


def _seconds_per_image(setup: Setup, device: torch.device) -> tuple[float, float]:
    """The seconds of one image's forward and backward pass, timed on a large enough batch."""
    key = device, architecture_key(setup)
    if key not in _PRICES:
        choose_kernels(device, setup.settings)
        network, count, size = network_of(setup).to(device), 8, setup.data.size

        def measure() -> tuple[float, float]:
            images = as_fed(torch.rand(count, 3, size, size, device=device), setup)
            # Where a method trains prompts in a frozen body, its gradient passes through all of that.
            images.requires_grad_(setup.settings.frozen and not setup.settings.shares_features)
            started = _now(device)
            loss, between = network(images).square().mean(), _now(device)
            loss.backward()
            return between - started, _now(device) - between

        def fastest() -> tuple[float, float]:
            """The first pass builds kernels, and the second can still be twice as slow as the rest."""
            forward, backward = zip(measure(), measure(), measure(), strict=True)
            return min(forward), min(backward)

        while sum(seconds := fastest()) < _LONG_ENOUGH_SECONDS and count < _LARGEST_BATCH:
            count *= 4
        _PRICES[key] = seconds[0] / count, seconds[1] / count
    return _PRICES[key]


def _now(device: torch.device) -> float:
    """The clock for timing. On one CPU thread it counts computing alone, since runs may be under way beside this."""
    return time.thread_time() if device.type == "cpu" and torch.get_num_threads() == 1 else clock(device)


def cheaper_twins(setups: Iterable[Setup]) -> dict[str, tuple[str, Setup]]:
    """For each setup that has a cheaper variant, by id: the flag that gives the variant, and its setup."""
    twins = {}
    for setup in setups:
        cheaper = method_of(setup).cheaper
        twin = dataclasses.replace(setup, options=setup.options.model_copy(update=cheaper))
        if twin.id != setup.id:
            assignments = " ".join(f"{setup.method}.{each}" for each in as_assignments(cheaper))
            twins[setup.id] = f"{flag('settings', assignments)}", twin
    return twins


def shard(plan: Plan, index: int, count: int) -> Plan:
    """Part `index` of `count` of the plan, done runs included. Runs go, costliest first, to the lightest part."""
    try:
        costs = [(run_cost(entry.setup), run) for entry in plan.entries for run in entry.runs]
    except (Exception, SystemExit) as error:  # counting takes a step of each method, a plug-in's too
        raise InputError(
            f"A step failed while the shards were weighed: {describe_error(error)}. Try `{call('check')}`."
        ) from None
    loads, mine = [0] * count, set()
    for cost, run in sorted(costs, key=lambda pair: -pair[0]):
        lightest = loads.index(min(loads))
        loads[lightest] += cost
        if lightest == index:
            mine.add(run.id)
    entries = [dataclasses.replace(entry, runs=[run for run in entry.runs if run.id in mine]) for entry in plan.entries]
    return dataclasses.replace(plan, entries=[entry for entry in entries if entry.runs])


def run_cost(setup: Setup) -> int:
    """A run's multiplications. They are counted and not timed, so that every machine gets the same number."""
    # The catalogue's description, so that it does not matter whether this machine has prepared the dataset.
    data = PUBLIC_DATASETS[setup.data.name].info if setup.data.name in PUBLIC_DATASETS else setup.data
    setup = dataclasses.replace(setup, data=data)
    step, key = mean_step(setup, CPU), architecture_key(setup)
    if key not in _MULTIPLICATIONS:
        _MULTIPLICATIONS[key] = _multiplications(setup)
    per_step = round(step.forward + 2 * step.backward) * _MULTIPLICATIONS[key]
    return (per_step + _STEP_OVERHEAD) * round(steps_of(setup))


def _multiplications(setup: Setup) -> int:
    """The multiplications in one image's forward pass."""
    from torch.utils.flop_counter import FlopCounterMode  # it loads Triton, for which no other command should wait

    network, size = network_of(setup).eval(), setup.data.size
    image = as_fed(torch.zeros(1, 3, size, size), setup)
    with FlopCounterMode(display=False) as counter:
        network(image)
    return int(counter.get_total_flops()) // 2  # it counts the additions too
