"""A run in miniature, on noise: enough to see what a method's step does, with no dataset at hand."""

import dataclasses

import numpy as np
import torch

from oclbench.base.specs import RunSpec, Setup
from oclbench.data.store import Dataset, Split
from oclbench.training.learner import Learner
from oclbench.training.method import Method
from oclbench.training.stream import Rows

_SIZE = 8
_WELL_INTO_A_TASK = 1000


class Rehearsal:
    """Keeps a setup's batch sizes, tasks and options, on the tiny network."""

    def __init__(self, setup: Setup, method: type[Method], device: torch.device) -> None:
        settings, classes = setup.settings, setup.data.classes
        per_task = 2 * settings.batch_size + min(setup.buffer, settings.replay_batch)
        labels = np.arange(min(per_task * settings.tasks + classes, setup.data.train_images)) % classes
        pixels = np.random.default_rng(0).integers(0, 256, (len(labels), _SIZE, _SIZE, 3), np.uint8)
        small = dataclasses.replace(
            setup,
            data=setup.data.model_copy(update={"size": _SIZE}),
            settings=settings.model_copy(update={"network": "tiny", "width": 4, "precision": "fp32"}),
        )
        split = Split(pixels, labels)
        self.learner = Learner(RunSpec(small, 0), method, Dataset(small.data, split, split), device)

    def skip_to(self, task: int) -> Rows:
        """Goes well into `task`, with one step and a filled buffer for each task, and returns a batch to step on."""
        learner = self.learner
        while True:
            first, *rest = learner.stream.phases[learner.context.task]
            if not learner.context.step_in_task:
                learner.step(first)
                for rows in rest if learner.method.replays else []:
                    learner.method.buffer.add(learner.feed.batch(rows))
            if learner.context.task == min(task, len(learner.stream.phases) - 1):
                learner.context.step_in_task = _WELL_INTO_A_TASK
                return first
            learner.end_task()
