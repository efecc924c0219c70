"""Splits a plan evenly, by a cost that is counted and not timed, so that every machine splits it alike."""

import dataclasses
from functools import cache

import torch
from torch import Tensor, nn

from oclbench.base.settings import Settings
from oclbench.base.specs import Setup
from oclbench.data.catalogue import KNOWN
from oclbench.networks import build_network
from oclbench.scheduling.estimate import architecture_of, mean_step
from oclbench.scheduling.plan import Plan

_STEP_OVERHEAD = 10**8  # in multiplications: what a step costs however small its network


def shard(plan: Plan, index: int, count: int) -> Plan:
    """The costliest run goes to the lightest shard, and so on down. What is already done plays no part."""
    costs = [(run_cost(entry.setup), run) for entry in plan.entries for run in entry.runs]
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
    data = KNOWN[setup.data.name].info if setup.data.name in KNOWN else setup.data
    step = mean_step(dataclasses.replace(setup, data=data), torch.device("cpu"))
    per_step = round(step.forward + 2 * step.backward) * _multiplications(architecture_of(setup), data.size)
    return (per_step + _STEP_OVERHEAD) * data.train_images // setup.settings.batch_size


@cache
def _multiplications(architecture: Settings, size: int) -> int:
    """For one image, forward."""
    network, counts = build_network(architecture, size, 10).eval(), []

    def count(layer: nn.Conv2d | nn.Linear, _inputs: object, output: Tensor) -> None:
        counts.append(output.numel() * layer.weight[0].numel())

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    network(torch.zeros(1, 3, size, size))
    return sum(counts)
