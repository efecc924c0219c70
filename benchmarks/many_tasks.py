"""`bench status` and `bench report` on 100 records of 100 tasks, against a floor measured in the same run.

    python benchmarks/many_tasks.py [--tasks N] [--rounds N]

The floor is the same command on 100 records of 5 tasks. Nothing is trained: the numbers are drawn at random.
Times are CPU seconds, which a busy machine changes less than the clock.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory

import numpy as np

from oclbench.data.store import Store
from oclbench.planning.plan import make_plan
from oclbench.records.manifests import save_manifests
from oclbench.records.record import Cost, Record, Trace
from oclbench.specs.selection import Selection

METHODS = ["er", "er-ace", "der", "der++", "er-mkd", "cls-er", "gem", "a-gem", "pocl", "fairocl"]
SEEDS, CLASSES, TEST_IMAGES = 10, 100, 10_000
COMMANDS = ["status", "report --tables-only", "report"]


def write_results(folder, tasks):
    request = Selection(
        protocol="fairocl",
        methods=METHODS,
        datasets=["cifar100"],
        buffers=[1000],
        seeds=list(range(SEEDS)),
        overrides={"tasks": tasks},
    )
    plan = make_plan(request, Store(folder / "data"))
    save_manifests(plan.manifests, folder)
    random, steps = np.random.default_rng(0), list(range(50, 5001, 50))
    for run in plan.runs:
        shares = 0.3 * np.eye(tasks) + 0.7 / tasks
        matrices = [random.multinomial(TEST_IMAGES // tasks, shares[:seen]) for seen in range(1, tasks + 1)]
        traces = {"loss": Trace(steps=steps, values=random.random((100, 1)).round(4).tolist())}
        if run.setup.method in ("fairocl", "pocl"):
            weights = [random.uniform(0.5, 1.5, 1 + point * tasks // 100).round(3).tolist() for point in range(100)]
            traces["task_weights"] = Trace(steps=steps, values=weights)
        Record.of(
            run,
            "done",
            accuracy=[(100 * matrix.diagonal() / matrix.sum(axis=1)).tolist() for matrix in matrices],
            class_order=np.arange(CLASSES).reshape(tasks, -1).tolist(),
            task_confusion=[matrix.tolist() for matrix in matrices],
            class_correct=random.integers(0, 50, (tasks, CLASSES)).tolist(),
            traces=traces,
            cost=Cost(images_forward=100_000),
        ).save(folder)
    return folder


def seconds(command, results):
    out = ["--out", str(results.with_name("report"))] if command.startswith("report") else []
    words = [sys.executable, "-m", "oclbench", *command.split(), "--results", str(results), *out]
    before = _cpu_of_children()
    subprocess.run(words, check=True, capture_output=True)
    return _cpu_of_children() - before


def _cpu_of_children():
    times = os.times()
    return times.children_user + times.children_system


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=100, choices=[10, 20, 25, 50, 100])
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folders = [write_results(Path(scratch, "many"), asked.tasks), write_results(Path(scratch, "few"), 5)]
        for name, folder in zip(("ours", "floor"), folders, strict=True):
            print(f"{name}: {fmean(path.stat().st_size for path in folder.rglob('*.json')) / 1e3:,.0f} kB a record")
        for command in COMMANDS:
            rounds = [[seconds(command, folder) for folder in folders] for _ in range(asked.rounds)]
            own, floor = map(median, zip(*rounds, strict=True))
            print(f"bench {command}: {own:.1f} s; {own / floor:.2f}× floor ({floor:.1f} s)", flush=True)


if __name__ == "__main__":
    main()
