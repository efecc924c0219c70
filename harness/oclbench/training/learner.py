"""A method put together with its stream, network and buffer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from oclbench.base.specs import RunSpec
from oclbench.data.store import Dataset
from oclbench.networks import build_network
from oclbench.training.buffer import Buffer
from oclbench.training.feed import Feed
from oclbench.training.meter import Meter
from oclbench.training.method import Context, Method
from oclbench.training.needs import Need
from oclbench.training.randomness import seeded_torch, set_torch_random_state, torch_random_state
from oclbench.training.snapshots import capture, restore
from oclbench.training.stream import Rows, Stream
from oclbench.training.traces import Tracer


class Learner:
    def __init__(self, spec: RunSpec, method: type[Method], dataset: Dataset, device: torch.device) -> None:
        settings, data = spec.setup.settings, spec.setup.data
        self.stream = Stream(spec, dataset.train.labels, all_at_once=Need.ALL_TASKS_AT_ONCE in method.needs)
        self.meter = Meter()
        self.tracer = Tracer()
        self._knows_tasks = Need.TASKS in method.needs
        self.feed = Feed(dataset.train, settings, device, self.stream.task_of_class if self._knows_tasks else None)
        task_classes = torch.from_numpy(self.stream.task_of_class == np.arange(settings.tasks)[:, None])
        buffer = Buffer(spec.setup.buffer, self.feed, spec.seed, settings.batch_size)
        with seeded_torch(spec.seed, "network", device):
            network = build_network(settings, data.size, data.classes).to(device)
            network.body.register_forward_hook(self.meter)
            self.context = Context(
                spec, device, self.stream, self.feed, network, buffer, self.tracer, task_classes.to(device)
            )
            self.method = method(self.context)

    def step(self, rows: Rows) -> None:
        with self._metered():
            self.tracer.add("loss", self.method.step(self.feed.batch(rows)))
        self.context.step_in_task += 1

    def end_task(self) -> None:
        if self._knows_tasks:
            with self._metered():
                self.method.end_task()
        self.context.task += 1
        self.context.step_in_task = 0

    def snapshot(self) -> dict[str, Any]:
        """All that the rest of training depends on, as tensors and plain values that `torch.save` takes."""
        return {
            "method": capture(self.method),
            "position": (self.context.task, self.context.step_in_task),
            "images": (self.meter.forward, self.meter.backward),
            "torch": torch_random_state(self.context.device),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Makes a new learner of the same spec continue from `snapshot`."""
        restore(self.method, snapshot["method"])
        self.context.task, self.context.step_in_task = snapshot["position"]
        self.meter.forward, self.meter.backward = snapshot["images"]
        set_torch_random_state(snapshot["torch"], self.context.device)

    @contextmanager
    def _metered(self) -> Iterator[None]:
        self.meter.running = True
        try:
            yield
        finally:
            self.meter.running = False
