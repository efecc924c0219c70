"""Finds the optimiser's settings that a method ignores, by rehearsing it on noise with two values of each."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice

import torch

from oclbench.specs.runs import Setup
from oclbench.training.device import CPU
from oclbench.training.dry_run import DryRun
from oclbench.training.evaluation import predicting
from oclbench.training.randomness import seeded
from oclbench.training.registry import method_of
from oclbench.training.stream import expected_steps

# A method's own options are not tried: one may act only on real images, or late in a real stream.
OPTIMISER_SETTINGS = ("optimiser", "lr", "momentum", "weight_decay")
_MOST_STEPS, _LARGEST_BUFFER = 200, 20
_ARE_ALIKE: dict[tuple[str, str], bool] = {}


def train_alike(one: Setup, other: Setup) -> bool:
    """Whether both give the same losses and predictions, bit for bit. A method that cannot be rehearsed does not."""
    if (key := (one.id, other.id)) not in _ARE_ALIKE:
        _ARE_ALIKE[key] = False
        with suppress(Exception):  # a real error is the trial's to meet and to log
            _ARE_ALIKE[key] = all(map(torch.equal, _outputs(one), _outputs(other)))
    return _ARE_ALIKE[key]


def _outputs(setup: Setup) -> Iterator[torch.Tensor]:
    """Each step's loss, and the predictions after each task. Two of these take turns, so each turn is seeded."""
    method = method_of(setup)
    steps = int(min(expected_steps(setup.settings, setup.data), _MOST_STEPS)) // setup.settings.tasks + 1
    small = replace(
        setup, buffer=min(setup.buffer, _LARGEST_BUFFER), options=setup.options.model_copy(update=method.cheaper)
    )
    learner = DryRun(small, method, CPU).learner
    for task, batches in enumerate(learner.stream.phases):
        for step, rows in enumerate(islice(cycle(batches), steps)):
            with seeded(step, f"step of task {task}", CPU):
                loss = learner.method.step(learner.feed.batch(rows))
            learner.count_step()
            yield loss
        learner.context.step_in_task = len(batches)  # or the method may leave out its training at the task's end
        with seeded(task, "end of a task", CPU):
            learner.end_task()
            with predicting(learner.method) as predict:
                scores = predict(learner.feed.batch(batches[0]).images)
        yield scores
