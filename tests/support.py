"""Small builders that the tests share."""

import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import typer
from PIL import Image

from oclbench.cli.main import app
from oclbench.cli.options import selection_of
from oclbench.data.store import Store
from oclbench.planning.settings import resolve
from oclbench.specs.runs import RunSpec
from oclbench.training.learner import Learner
from oclbench.training.loop import Run
from oclbench.training.registry import BUILT_IN, method_of

STORE = Store(Path("data"))
CPU = torch.device("cpu")


def spec_of(method="er", dataset="digits", buffer=50, seed=0, protocol="demo", registry=BUILT_IN, **overrides):
    return RunSpec(
        resolve(protocol, registry.find_method(method), STORE.info(dataset), buffer, overrides, registry), seed
    )


def suited(method, **settings):
    """The settings, but a method that needs a backbone keeps its own: on the digits, the random ViT."""
    left_out = ("network", "width") if BUILT_IN.find_method(method).needs_backbone else ()
    return {key: value for key, value in settings.items() if key not in left_out}


def learner_of(*arguments, **options):
    spec = spec_of(*arguments, **options)
    return Learner(spec, method_of(spec.setup), STORE.load(spec.setup.data.name), CPU)


def run_of(*arguments, **options):
    spec = spec_of(*arguments, **options)
    return Run(spec, method_of(spec.setup), STORE.load(spec.setup.data.name), CPU)


def flat(tensors):
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def saved_records(results="results"):
    return [json.loads(path.read_text()) for path in sorted(Path(results).rglob("*.json"))]


def program(*names):
    """The path of the first that is installed. CI may not skip a test for want of one."""
    found = next(filter(None, map(shutil.which, names)), None)
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def outcomes(results="results"):
    """All of each record that must not depend on how it was run."""
    kept = ("accuracy", "task_confusion", "traces")
    counted = ("steps", "images_forward", "images_backward", "kept_bytes")
    return {
        record["id"]: [*map(record.get, kept), *map(record["cost"].get, counted)] for record in saved_records(results)
    }


def noise(count, size=8, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, size, size, 3), np.uint8)


def write_class_folders(root, images, labels, names=None, suffix="png"):
    for number, (pixels, label) in enumerate(zip(images, labels, strict=True)):
        folder = Path(root, names[label] if names else str(label))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.{suffix}")


def flags_in(words):
    """The value of each flag on a command line, without running it."""
    command, context = typer.main.get_command(app), None
    while hasattr(command, "commands"):
        context = typer.Context(command, parent=context)
        command, words = command.commands[words[0]], words[1:]
    return command.make_context(command.name, words, parent=context).params


def selection_in(words):
    return selection_of(flags_in(words))
