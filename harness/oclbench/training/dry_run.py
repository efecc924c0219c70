"""A run in miniature, on noise: to see what a method's step does with no dataset at hand, and to warm a process up."""

import dataclasses
from contextlib import suppress
from dataclasses import replace
from inspect import getmembers, isfunction

import numpy as np
import torch

from oclbench.data.store import Dataset, Split
from oclbench.networks.known_images import known
from oclbench.specs.backbones import RANDOM_VIT
from oclbench.specs.runs import RunSpec, Setup
from oclbench.specs.tables import METRICS
from oclbench.support.errors import SetupError
from oclbench.support.wording import unknown
from oclbench.training.device import CPU, choose_kernels
from oclbench.training.evaluation import batch_size_for, measured, predicting
from oclbench.training.feed import FeaturedSplit
from oclbench.training.interface.add_on import HOOKS, AddOn, NoOptimiserError, defines
from oclbench.training.interface.method import Method
from oclbench.training.interface.needs import Need, UndeclaredError
from oclbench.training.learner import Learner
from oclbench.training.pair import Pair, has_uncalled_task_end, split_pair
from oclbench.training.randomness import seeded
from oclbench.training.registry import metrics_of, network_of
from oclbench.training.stream import Rows

_SIZE = 8
_WELL_INTO_A_TASK = 1000
_TINY_NETWORK = {"network": "tiny", "width": 4, "input_size": 0, "precision": "fp32"}
_RANDOM_VIT = {"network": RANDOM_VIT.name, "input_size": RANDOM_VIT.input_size, "precision": "fp32"}
_PLAIN_STREAM = {"epochs": 1, "blur": 0.0, "stream": "tasks", "task_sizes": ()}
_ALL_DATA = {"validation": 0.0, "held_out": 0.0, "first_tasks": 0}
_MOST_STEPS = 8
_MOST_SIZES = 256
_STEPS = 4
_LARGEST = {"batch_size": 4, "replay_batch": 8}


class DryRun:
    """A learner on noise, with a setup's batch sizes, tasks and options. `life_size` keeps its network and size too."""

    def __init__(self, setup: Setup, method: type[Method], device: torch.device, *, life_size: bool = False) -> None:
        settings, classes, size = setup.settings, setup.data.classes, setup.data.size if life_size else _SIZE
        per_task = 2 * settings.batch_size + min(setup.buffer, settings.replay_batch)
        labels = np.arange(min(per_task * settings.tasks + classes, setup.data.train_images)) % classes
        shape, random = (len(labels), size, size, 3), np.random.default_rng(0)
        pixels = np.empty(shape, np.uint8) if device.type == "meta" else random.integers(0, 256, shape, np.uint8)
        tiny, stand_in = (_RANDOM_VIT, RANDOM_VIT) if method.needs_backbone else (_TINY_NETWORK, None)
        network = {} if life_size else tiny
        small = dataclasses.replace(
            setup,
            data=setup.data.model_copy(update={"size": size}),
            settings=settings.model_copy(update=network | _PLAIN_STREAM | _ALL_DATA),
            backbone=setup.backbone if life_size else stand_in,
        )
        split = Split(pixels, labels)
        if small.settings.shares_features:
            split = FeaturedSplit(pixels, labels, _noise_features(small, len(labels)))
        choose_kernels(device, settings)
        self.learner = Learner(RunSpec(small, 0), method, Dataset(small.data, split, split), device)
        self._real_task_size = setup.data.train_images // settings.tasks

    def skip_to(self, task: int) -> Rows:
        """Goes well into `task`, with a buffer filled from each task, and returns a batch to step on."""
        context, phases = self.learner.context, self.learner.stream.phases
        task = min(task, len(phases) - 1)
        if context.task < task or not context.step_in_task:
            next(rows for rows in self.learner.steps(self._skim) if rows is phases[task][-1])
        context.step_in_task = _WELL_INTO_A_TASK
        return phases[task][0]

    def _skim(self, rows: Rows) -> None:
        """A task's first batch is learned where later steps depend on it. The others only fill the buffer."""
        learner, task = self.learner, self.learner.context.task
        remembers_tasks = learner.method.needs & {Need.OWN_STORE, Need.SECOND_PASS}
        if rows is learner.stream.phases[task][0] and (remembers_tasks or not task):
            learner.step(rows)
        elif learner.method.replays:
            learner.method.buffer.add(learner.feed.batch(rows))

    def reach_peak(self) -> None:
        """Does all that takes much memory: a step of the last task, that task's end, and a batch of evaluation."""
        learner, setup = self.learner, self.learner.context.spec.setup
        learner.step(self.skip_to(setup.settings.tasks - 1))
        learner.end_task()
        rows = np.arange(batch_size_for(setup.data.size)) % len(learner.feed.labels)
        with predicting(learner.method) as predict:
            for each in (predict, *learner.method.other_predictors().values()):
                each(learner.feed.batch(rows).images)

    def end_task(self) -> float:
        """Ends the task, and returns how many times as many samples a real task's second pass would have."""
        self.learner.end_task()
        if self.learner.context.last_revisit is None:
            return 1.0
        given, most = self.learner.context.last_revisit
        return min(self._real_task_size, most or self._real_task_size) / max(1, given)


def as_fed(images: torch.Tensor, setup: Setup) -> torch.Tensor:
    """Made-up images that cost the network what a run's do: nearly nothing, where their features are stored."""
    if not setup.settings.shares_features:
        return images
    return known(images, _noise_features(setup, len(images)).to(images.device))


def _noise_features(setup: Setup, count: int) -> torch.Tensor:
    return torch.rand(count, network_of(setup).head.in_features, generator=torch.Generator().manual_seed(0))


def warm_up(setup: Setup, method: type[Method], device: torch.device, *, every_size: bool = False) -> None:
    """Takes a few steps, so that one-off costs fall before a run's clock starts.

    A GPU does so at life size, since cuDNN makes a plan for each shape. With `every_size`, a method that may split its
    batches by task meets each number of images once.
    """
    with suppress(Exception):  # the run itself will meet the cause, and record it
        dry_run = DryRun(setup, method, device, life_size=device.type == "cuda")
        learner, settings = dry_run.learner, setup.settings
        replayed = min(setup.buffer, settings.replay_batch)
        growing = min(-(-replayed // settings.batch_size), _MOST_STEPS) if device.type == "cuda" else 0
        for _ in range(growing):  # the replay batch grows as the buffer fills
            learner.step(learner.stream.phases[0][0])
        learner.context.step_in_task = 0
        learner.step(dry_run.skip_to(2))  # with two past tasks, every solver has work
        if every_size and device.type == "cuda" and Need.TASKS in method.needs:
            _pass_each_size(learner, min(settings.batch_size + replayed, _MOST_SIZES))


def _pass_each_size(learner: Learner, most: int) -> None:
    for count in range(most, 0, -1):
        batch = learner.feed.batch(np.arange(count) % len(learner.feed.labels))
        learner.method.cross_entropy(batch).backward()


def require_first_step(learner: Learner) -> None:
    """Takes a step on two images, and raises the method's refusal. Other errors are left for the run to record."""
    try:
        with seeded(0, "trial", CPU):
            learner.step(learner.stream.phases[0][0][:2])
    except Exception as error:
        if isinstance(error, SetupError):
            raise


def require_measurable(setup: Setup, method: type[Method]) -> None:
    """Takes the plug-ins' metrics on noise, so that a slip in one does not wait for the end of a long run."""
    own = [each for each in metrics_of(setup).values() if each.name not in METRICS]
    for metric in own:
        try:
            with seeded(0, "trial", CPU):
                learner = (dry_run := DryRun(setup, method, CPU, life_size=True)).learner
                dry_run.skip_to(0)
                learner.context.step_in_task = 1  # so that a method may skip long training at the task's end
                learner.end_task()
                measured(metric, learner, learner.feed, learner.stream.phases[0][0])
        except Exception as error:
            if isinstance(error, NameError | AttributeError | TypeError | ImportError):  # others may be the noise's
                raise


def require_hooks_called(method: type[Method]) -> None:
    """Refuses a method or an add-on that would train without the code that its author meant to be called."""
    if has_uncalled_task_end(method):
        raise SetupError(f"{UndeclaredError('`end_task`')} Without that, it is never called.")
    for add_on in split_pair(method)[1]:
        strays = [name for name, _ in getmembers(add_on, isfunction) if name[0] != "_" and not hasattr(AddOn, name)]
        if strays and not any(defines(add_on, hook) for hook in HOOKS):
            raise SetupError(f"{add_on.title} would change nothing. {unknown('hook', strays[0], HOOKS)}")


def require_fit(setup: Setup, pair: type[Pair]) -> None:
    """Takes a few tiny steps, and raises `SetupError` if the add-ons do not fit. Other errors are left for the run."""
    sizes = {name: min(getattr(setup.settings, name), most) for name, most in _LARGEST.items()}
    setup, learner = replace(setup, settings=setup.settings.model_copy(update=sizes)), None
    try:
        with seeded(0, "trial", CPU):
            learner = (dry_run := DryRun(setup, pair, CPU)).learner
            learner.train(until=_STEPS)
            if any(defines(kind, "choose") for kind in pair.add_on_classes):
                learner.step(dry_run.skip_to(2))  # some hosts replay nothing in the first task
    except Exception as error:
        if isinstance(error, SetupError if learner else NoOptimiserError):  # `setup` may object to the tiny network
            raise
        return
    assert isinstance(learner.method, Pair)
    if misfit := learner.method.misfit():
        raise SetupError(f"{misfit} Name only the other methods.")
