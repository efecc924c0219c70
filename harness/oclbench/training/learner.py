"""The learner, which every run, check and rehearsal trains."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from oclbench.data.store import Dataset
from oclbench.networks import Network
from oclbench.networks.architecture import Pixels
from oclbench.networks.hooks import count_hooks
from oclbench.networks.network import COMPETING, IN_STEP, mask_logits, tolerate_lone_values
from oclbench.specs.runs import RunSpec, Setup
from oclbench.training.device import upload
from oclbench.training.feed import Feed
from oclbench.training.graphs.tape import decide
from oclbench.training.interface.buffer import Buffer
from oclbench.training.interface.method import Method
from oclbench.training.interface.needs import Need
from oclbench.training.interface.part import Context
from oclbench.training.randomness import (
    host_random_state,
    seeded,
    set_host_random_state,
    set_torch_random_state,
    torch_random_state,
)
from oclbench.training.registry import BUILT_IN, Registry, network_of
from oclbench.training.state.snapshots import SnapshotError, capture, restore
from oclbench.training.state.walk import held, settle
from oclbench.training.stream import Rows, Stream
from oclbench.training.traces import Meter, Tracer


def _metered_network(setup: Setup, device: torch.device, meter: Meter) -> Network:
    network = network_of(setup).to(device)
    network.body.register_forward_hook(meter)
    if setup.settings.train_mask != "none":
        network.head.register_forward_hook(mask_logits)
    return network


class Learner:
    """A method put together with its stream, network and buffer. It takes steps, and saves and restores its state."""

    def __init__(self, spec: RunSpec, method: type[Method], dataset: Dataset, device: torch.device) -> None:
        settings = spec.setup.settings
        self.stream = Stream(spec, dataset.train.labels, all_at_once=Need.ALL_TASKS_AT_ONCE in method.needs)
        self.meter = Meter()
        self.tracer = Tracer()
        self._knows_tasks = Need.TASKS in method.needs
        self.feed = Feed(dataset.train, settings, device, self.stream.task_of_class if self._knows_tasks else None)
        task_classes = torch.from_numpy(self.stream.task_of_class == np.arange(settings.tasks)[:, None])
        policy = Registry(spec.setup.plugins).buffer_policies[settings.buffer_policy]
        with seeded(spec.seed, "policy", device):
            buffer = Buffer(spec.setup.buffer, self.feed, spec.seed, settings.batch_size, policy)
        if settings.updates > 1:
            buffer.is_closed = False
        with seeded(spec.seed, "network", device):
            new_network = partial(_metered_network, spec.setup, device, self.meter)
            lent = self.stream, self.feed, new_network(), buffer, self.tracer, task_classes.to(device), new_network
            self.context = Context(spec, spec.setup.options, device, *lent)
            self.method = method(self.context)
        # Hooks cost time, and the built-in networks refuse images so small that their maps would have one pixel.
        spared = (torch.nn.BatchNorm2d,) if settings.network in BUILT_IN.networks.keys() - {Pixels.name} else ()
        tolerate_lone_values(value for _, value in held(self.method, skip=spared))

    def steps(
        self, step: Callable[[Rows], object] | None = None, end_task: Callable[[], object] | None = None
    ) -> Iterator[Rows | None]:
        """Trains from wherever the learner is. Yields the rows after each step, and None after each task's end.

        A caller that times, watches or replays those two gives its own versions of them.
        """
        for batches in self.stream.phases[self.context.task :]:
            for rows in batches[self.context.step_in_task :]:
                (step or self.step)(rows)
                yield rows
            (end_task or self.end_task)()
            yield None

    def train(
        self,
        step: Callable[[Rows], object] | None = None,
        end_task: Callable[[], object] | None = None,
        *,
        until: int | None = None,
    ) -> None:
        """Trains to the end of the stream, or to just after its step number `until`."""
        for _ in self.steps(step, end_task):
            if self.steps_taken == until:
                return

    @property
    def steps_taken(self) -> int:
        return sum(map(len, self.stream.phases[: self.context.task])) + self.context.step_in_task

    def step(self, rows: Rows) -> None:
        """Takes all the updates for one stream batch."""
        updates = self.method.settings.updates
        for left in reversed(range(updates)):
            if updates > 1:
                self.method.buffer.is_closed = left > 0
            outside, unmasked = IN_STEP.set(True), COMPETING.set(self._competing())
            try:
                with self._metered():
                    self.tracer.add("loss", self.method.step(self.feed.batch(rows)))
            finally:
                IN_STEP.reset(outside)
                COMPETING.reset(unmasked)
        self.count_step()

    def _competing(self) -> torch.Tensor | None:
        """The classes that compete before the step has read a batch. The feed adds those of each that it reads."""
        mask, device = self.method.settings.train_mask, self.context.device
        if mask == "seen":
            return upload(decide(lambda: self.stream.first_steps < self.steps_taken), device).clone()
        return torch.zeros(self.method.classes, dtype=torch.bool, device=device) if mask == "batch" else None

    def count_step(self) -> None:
        context = self.context
        context.step_in_task += 1
        if context.spec.setup.settings.epochs > 1:
            context.buffer.is_repeat = context.step_in_task >= self.stream.first_pass_steps[context.task]

    def end_task(self) -> None:
        if self._knows_tasks:
            with self._metered():
                self.method.end_task()
            settle(self.method)
        self.context.task += 1
        self.context.step_in_task = 0
        self.context.buffer.is_repeat = False

    def snapshot(self) -> dict[str, Any]:
        """All that the rest of training depends on, as tensors and plain values that `torch.save` takes."""
        return {
            "method": capture(self.method),
            "hooks": count_hooks(self.method.network),
            "position": (self.context.task, self.context.step_in_task),
            "images": (self.meter.forward, self.meter.backward),
            "torch": torch_random_state(self.context.device),
            "host": host_random_state(),
        }

    def restore(self, snapshot: dict[str, Any], *, rewinding: bool = False) -> None:
        """Makes a new learner of the same spec continue from `snapshot`, or takes this one back to it."""
        if not rewinding and snapshot.get("hooks") not in (None, count_hooks(self.method.network)):
            raise SnapshotError("the network's hooks changed after `setup`. Register them all there, and keep them")
        restore(self.method, snapshot["method"], rewinding=rewinding)
        self.context.task, self.context.step_in_task = snapshot["position"]
        self.meter.forward, self.meter.backward = snapshot["images"]
        set_torch_random_state(snapshot["torch"], self.context.device)
        if "host" in snapshot:
            set_host_random_state(snapshot["host"])

    @contextmanager
    def _metered(self) -> Iterator[None]:
        self.meter.running = True
        try:
            yield
        finally:
            self.meter.running = False
