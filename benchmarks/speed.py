"""Whole steps against the floor, Avalanche and plain code, as ratios, on whatever device there is.

    python benchmarks/speed.py [SECTION ...] [--rounds N] [--device D]

Avalanche's rows need `pip install '.[oracle]'`.
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch

from alternatives import compiled_floor, evaluation, folded_evaluation
from avalanche_side import avalanche
from oclbench.execution.slots import make_slots
from oclbench.training.device import device_name
from operations import operations
from plain import plain
from race import Race
from sides import Case, convolutions, floor, gram, graphed, ours, read_gradients


def show(what, result):
    print(f"| {what} | {result} |", flush=True)


def against_floor(slots, rounds):
    for method in ("er", "der++", "er-mkd", "fairocl"):
        case = Case(method).but(network="resnet18") if slots[0].gpu else Case(method)
        race = Race({"ours": (ours, case), "floor": (floor, case)}, slots[:1], rounds)
        show(f"{method}, {case.setup.settings.network}: our step over the floor", race.ratio("ours", "floor"))


def survey(slots, rounds):
    case = Case("er", "survey", "cifar100", 2000)
    race = Race({"ours": (ours, case), "floor": (floor, case)}, slots[:1], rounds)
    show("er under the survey's protocol: our step over the floor", race.ratio("ours", "floor"))


def count_operations(slots, _rounds):
    for method in ("er", "der++", "er-mkd"):
        show(f"{method}: operations in a step", f"{operations(Case(method), slots[0].device):,}")
    five, twenty = Case("fairocl"), Case("fairocl", dataset="cifar100", buffer=2000).but(tasks=20, replay_batch=256)
    for case in (five, twenty):
        pocl = dataclasses.replace(case, method="pocl", protocol="pocl", settings={})
        variants = {f"fairocl, {kind}": case.but(gradients=kind) for kind in ("exact", "grouped")}
        variants |= {f"pocl, {kind}": pocl.but(reading=kind) for kind in ("paper", "released")}
        for name, each in variants.items():
            what = f"{name}, {each.setup.settings.tasks} tasks: operations in a step"
            show(what, f"{operations(each, slots[0].device):,}")


def gram_matrix(slots, rounds):
    case = Case("fairocl").but(network="resnet18")
    race = Race({"gram": (gram, case), "read": (read_gradients, case)}, slots[:1], rounds)
    show("the Gram matrix of 5 gradients of resnet18, over one read of them", race.ratio("gram", "read"))


def against_avalanche(slots, rounds):
    if not find_spec("avalanche"):
        return show("Avalanche", "not measured: it is not installed")
    has_bf16 = torch.cuda.is_bf16_supported() if slots[0].gpu else torch.cpu._is_avx512_bf16_supported()
    for method in ("er", "der++"):
        for network, precision in (("reduced-resnet18", "fp32"), ("resnet18", "bf16")):
            what = f"{method}, {network}, ours in {precision}: our steps an hour over Avalanche's, whole machine"
            if precision == "bf16" and not has_bf16:
                show(what, "not measured: no bf16 here")
                continue
            case = Case(method).but(network=network)
            sides = {"ours": (ours, case.but(precision=precision)), "theirs": (avalanche, case)}
            if (method, precision) == ("er", "bf16"):
                sides["ceiling"] = convolutions, case
            race = Race(sides, slots, rounds, untuned=["theirs"])
            show(what, race.ratio("theirs", "ours"))
            if "ceiling" in sides:
                show("the same, were a step nothing but its convolutions", race.ratio("theirs", "ceiling"))
    return None


def against_plain(slots, rounds):
    pocl = Case("pocl", "pocl", buffer=1000)
    for case in (Case("er-mkd"), Case("fairocl"), pocl, pocl.but(network="conv3")):
        race = Race({"ours": (ours, case), "plain": (plain, case)}, slots[:1], rounds, untuned=["plain"])
        show(f"{case.method}, {case.setup.settings.network}: the plain step over ours", race.ratio("plain", "ours"))


def grouped(slots, rounds):
    twenty = Case("fairocl", dataset="cifar100", buffer=2000).but(tasks=20, batch_size=16, replay_batch=256)
    for case in (Case("fairocl"), twenty):
        sides, tasks = {"grouped": (ours, case.but(gradients="grouped"))}, case.setup.settings.tasks
        # The close race gets more rounds, and the one whose steps take most of a minute gets fewer.
        race = Race(sides | {"er-mkd": (ours, dataclasses.replace(case, method="er-mkd"))}, slots[:1], 3 * rounds)
        show(f"fairocl, {tasks} tasks: grouped over er-mkd", race.ratio("grouped", "er-mkd"))
        race = Race(sides | {"exact": (ours, case)}, slots[:1], min(rounds, 3))
        show(f"fairocl, {tasks} tasks: exact over grouped", race.ratio("exact", "grouped"))


def scaling(slots, rounds):
    case = Case("der++", buffer=500)
    larger = {"buffer": dataclasses.replace(case, buffer=5000), "dataset": dataclasses.replace(case, images=100_000)}
    race = Race({name: (ours, each) for name, each in {"usual": case, **larger}.items()}, slots[:1], rounds)
    for name, each in larger.items():
        grown, data = (race.memory[name] - race.memory["usual"]) / 1e6, (each.images - case.images) * 3072 / 1e6
        memory = f"memory {grown:+.0f} MB, for {data:+.0f} MB of images"
        show(f"der++: a step with ten times the {name}", f"{race.ratio(name, 'usual')}; {memory}")


def alternatives(slots, rounds):
    case = Case("er")
    if not slots[0].gpu:
        threaded = [dataclasses.replace(slots[0], threads=len(slots))]
        sides = dict.fromkeys(("ours", "threads", "allocator"), (ours, case))
        race = Race(sides, dict.fromkeys(sides, slots) | {"threads": threaded}, rounds, untuned=["allocator"])
        show("er: steps an hour with a process on each core, over one with all threads", race.ratio("threads", "ours"))
        show("er: steps an hour with our allocator settings, over glibc's own", race.ratio("allocator", "ours"))
    race = Race({"eager": (evaluation, case), "folded": (folded_evaluation, case)}, slots[:1], rounds)
    show("evaluation, over evaluation with BatchNorm folded in", race.ratio("eager", "folded"))
    with TemporaryDirectory() as cache, patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache):
        race = Race({"eager": (floor, case), "compiled": (compiled_floor, case)}, slots[:1], rounds)
    steps = (race.build_seconds["compiled"] - race.build_seconds["eager"]) / median(race.seconds["eager"])
    cost = f"compiling one shape takes as long as {steps:.0f} steps"
    show("er: the floor, over the floor with torch.compile", f"{race.ratio('eager', 'compiled')}; {cost}")


def graphs(slots, rounds):
    if not slots[0].gpu:
        return show("CUDA graphs", "not measured: no GPU here")
    for method in ("er", "der++", "er-mkd", "fairocl"):
        case = Case(method).but(network="resnet18")
        race = Race({"eager": (ours, case), "graph": (graphed, case)}, slots[:1], rounds)
        seconds = f"5,000 steps of the last task in {5000 * median(race.seconds['graph']):.0f} s"
        show(f"{method}, resnet18: an eager step over a replayed one", f"{race.ratio('eager', 'graph')}; {seconds}")
    return None


def start(slots, rounds):
    """A checkpoint after every step shows when the first has ended."""
    with TemporaryDirectory() as folder:
        bench, split = [sys.executable, "-m", "oclbench"], Case("er", images=50_000).split()
        arrays = {"x_train": split.images, "y_train": split.labels}
        np.savez(Path(folder, "noise.npz"), **arrays, x_test=split.images[:1000] // 2, y_test=split.labels[:1000])
        quietly = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(
            [*bench, "data", "prepare", "noise", "--from", "noise.npz", "--data", "data"], check=True, **quietly
        )
        run = "run --protocol pocl --method er --dataset noise --buffer 1000 --checkpoint-every 0 --data data"
        times = []
        for number in range(rounds):
            started, flags = time.perf_counter(), ["--results", str(number), "--device", slots[0].device.type]
            with subprocess.Popen([*bench, *run.split(), *flags], **quietly) as process:
                while not any(Path(folder, str(number)).glob("checkpoints/*.pt")):
                    assert process.poll() is None, "the run ended early"
                    time.sleep(0.02)
                times.append(time.perf_counter() - started)
                process.terminate()
    show(
        "from `bench run` to the end of the first step", f"{median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"
    )


SECTIONS = {
    "floor": against_floor,
    "survey": survey,
    "operations": count_operations,
    "gram": gram_matrix,
    "avalanche": against_avalanche,
    "plain": against_plain,
    "grouped": grouped,
    "scaling": scaling,
    "alternatives": alternatives,
    "graphs": graphs,
    "start": start,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if strays := set(arguments.sections) - SECTIONS.keys():
        parser.error(f"unknown section '{strays.pop()}'. Choose from: {', '.join(SECTIONS)}")
    machine = make_slots(arguments.device, None, 1, one_per_device=False)
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{device_name(machine[0].device)} × {len(machine)} ({capability}), torch {torch.__version__}\n")
    print("| | Median over rounds (range) |\n|---|---|")
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](machine, arguments.rounds)
