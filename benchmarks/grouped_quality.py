"""How close FairOCL's `grouped` update is to its `exact` one, along a run on real images.

    python benchmarks/grouped_quality.py cifar10|cifar100 [--width N] [--steps N] [--device D]

The run is `grouped`, on the first steps of each task; the rest of a task only fills the buffer. Equal weights are
shown too, since any weights give a high cosine where the task gradients are alike.

At `--width 16`, these were the cosines over 7 steps of the last task, after 20 steps of each of CIFAR-10's 5 tasks, or
`--steps 7` of each of CIFAR-100's 20:

    Dataset    normalised              written                 Equal weights
    CIFAR-10   0.998 (0.992 to 0.999)  0.999 (0.997 to 1.000)  0.995 (0.986 to 0.998)
    CIFAR-100  0.991 (0.974 to 0.996)  0.997 (0.995 to 0.998)  0.902 (0.856 to 0.972)

The final accuracies come from these commands, with AVX-512. Give the second `exact` and then `grouped` as KIND.

    bench run --table 5 --method fairocl --set width=8 batch_size=50 --seeds 5
    bench run --protocol fairocl --method fairocl --dataset cifar100 --buffer 2000 --seeds 3
        --set network=tiny tasks=20 batch_size=50 replay_batch=128 gradients=KIND

    Dataset    exact         grouped       Paired difference (95% interval)
    CIFAR-10   43.22 ± 1.59  43.41 ± 0.99  +0.19 (−0.71 to +1.08)
    CIFAR-100  17.72 ± 1.08  17.59 ± 1.10  −0.13 (−0.42 to +0.17)
"""

import argparse
import os
from collections import defaultdict
from copy import deepcopy
from pathlib import Path
from statistics import median

import numpy as np
import torch

from oclbench.data.store import Store
from oclbench.planning.settings import resolve
from oclbench.specs.runs import RunSpec
from oclbench.training.learner import Learner
from oclbench_methods.fairocl import FairOCL

CASES = {"cifar10": (200, 5), "cifar100": (2000, 20)}
PROBES = 7
READINGS = ("normalised", "written")


def update(learner, rows, **options):
    """The gradient that a copy of the method gives its optimiser, from the same state and with the same draws."""
    twin = deepcopy(learner.method, {id(learner.feed): learner.feed, id(learner.stream): learner.stream})
    twin.options = twin.options.model_copy(update=options)
    twin.step(learner.feed.batch(rows))
    return torch.cat([parameter.grad.flatten() for parameter in twin.network.parameters()]).double()


def cosine(first, second):
    return torch.cosine_similarity(first, second, dim=0).item()


def main(arguments):
    torch.set_num_threads(1)
    dataset = Store(Path(os.environ.get("OCLBENCH_DATA", "data"))).load(arguments.dataset)
    buffer, tasks = CASES[arguments.dataset]
    settings = {"tasks": tasks, "width": arguments.width, "gradients": "grouped"}
    spec = RunSpec(resolve("fairocl", FairOCL, dataset.info, buffer, settings), 0)
    learner, cosines = Learner(spec, FairOCL, dataset, torch.device(arguments.device)), defaultdict(list)
    probed = np.linspace(0, arguments.steps - 1, PROBES).round()
    for task, batches in enumerate(learner.stream.phases):
        for rows in batches[arguments.steps :]:
            learner.method.buffer.add(learner.feed.batch(rows))
        for number, rows in enumerate(batches[: arguments.steps]):
            if task + 1 == tasks and number in probed:
                exact = {name: update(learner, rows, gradients="exact", weights=name) for name in READINGS}
                for name in READINGS:
                    cosines[f"grouped, {name}"].append(cosine(exact[name], update(learner, rows, weights=name)))
                cosines["equal weights"].append(cosine(exact["normalised"], update(learner, rows, alpha=0)))
            learner.step(rows)
        learner.end_task()
    for name, values in cosines.items():
        print(f"{tasks} tasks, {name}: median cosine {median(values):.4f} ({min(values):.4f} to {max(values):.4f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", choices=CASES)
    parser.add_argument("--width", type=int, default=20)
    parser.add_argument("--steps", type=int, default=20, help="in each task")
    parser.add_argument("--device", default="cpu")
    main(parser.parse_args())
