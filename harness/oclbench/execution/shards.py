"""Splits a plan evenly, by a cost that is counted and not timed, so that every machine splits it alike."""

import dataclasses
from collections.abc import Hashable

import torch

from oclbench.data.catalogue import PUBLIC_DATASETS
from oclbench.execution.estimate import architecture_key, mean_step, steps_of
from oclbench.planning.plan import Plan
from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import Setup
from oclbench.support.errors import InputError
from oclbench.training.device import CPU
from oclbench.training.dry_run import as_fed
from oclbench.training.registry import network_of

_STEP_OVERHEAD = 10**8  # in multiplications: what a step costs however small its network
_MULTIPLICATIONS: dict[Hashable, int] = {}


def shard(plan: Plan, index: int, count: int) -> Plan:
    """The costliest run goes to the lightest shard, and so on down. What is already done plays no part."""
    try:
        costs = [(run_cost(entry.setup), run) for entry in plan.entries for run in entry.runs]
    except (Exception, SystemExit) as error:  # counting takes a step of each method, a plug-in's too
        raise InputError(
            f"A step failed while the shards were weighed: {describe_error(error)}. Try `bench check`."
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
    # The catalogue's description, so that it does not matter whether this machine has prepared the dataset.
    data = PUBLIC_DATASETS[setup.data.name].info if setup.data.name in PUBLIC_DATASETS else setup.data
    setup = dataclasses.replace(setup, data=data)
    # A warm-up step changes the counts of CBA and POCL, and releases must split alike for their shards to merge.
    step, key = mean_step(setup, CPU, warm=False), architecture_key(setup)
    if key not in _MULTIPLICATIONS:
        _MULTIPLICATIONS[key] = _multiplications(setup)
    per_step = round(step.forward + 2 * step.backward) * _MULTIPLICATIONS[key]
    return (per_step + _STEP_OVERHEAD) * round(steps_of(setup))


def _multiplications(setup: Setup) -> int:
    """For one image, forward."""
    from torch.utils.flop_counter import FlopCounterMode  # it loads Triton, for which no other command should wait

    network, size = network_of(setup).eval(), setup.data.size
    image = as_fed(torch.zeros(1, 3, size, size), setup)
    with FlopCounterMode(display=False) as counter:
        network(image)
    return int(counter.get_total_flops()) // 2  # it counts the additions too
