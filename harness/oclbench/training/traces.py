"""What is measured while a run trains: short traces of values, and the images that pass through its networks."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from oclbench.records.record import Trace
from oclbench.training.stream import Rows

Traced = tuple[str, Tensor, Rows]

ABSENT = float(np.finfo(np.float32).min)  # marks no value; NaN would mean that the run diverged


class Tracer:
    """Collects the values that steps trace. They stay on the device until `flush` reads their means."""

    def __init__(self) -> None:
        self.traces: dict[str, Trace] = {}
        self._waiting: dict[str, list[tuple[Tensor, Rows]]] = defaultdict(list)
        self._diverted: list[Traced] | None = None

    def add(self, name: str, values: Tensor, at: Rows | None = None) -> None:
        values = values.detach().reshape(-1).to(torch.float32, copy=True)
        at = np.arange(len(values)) if at is None else at
        if self._diverted is None:
            self._waiting[name].append((values, at))
        else:
            self._diverted.append((name, values, at))

    @contextmanager
    def diverted(self) -> Iterator[list[Traced]]:
        """Inside, values go to the list and not to the traces."""
        self._diverted = []
        try:
            yield self._diverted
        finally:
            self._diverted = None

    def flush(self, step: int) -> bool:
        """Appends each trace's means since the last flush. False if one of them was not finite."""
        finite = True
        for name, waiting in self._waiting.items():
            values = torch.cat([values for values, _ in waiting]).cpu().numpy()
            positions = np.concatenate([at for _, at in waiting])
            finite &= bool(np.isfinite(values).all())
            present = values != ABSENT
            totals, counts = np.bincount(positions, np.where(present, values, 0)), np.bincount(positions, present)
            trace = self.traces.setdefault(name, Trace(steps=[], values=[]))
            trace.steps.append(step)
            trace.values.append(
                [
                    float(f"{total / count:.4g}") if count and np.isfinite(total) else None
                    for total, count in zip(totals, counts, strict=True)
                ]
            )
        self._waiting.clear()
        return finite

    def snapshot(self) -> dict[str, Any]:
        waiting = {name: [(values, at.tolist()) for values, at in pairs] for name, pairs in self._waiting.items()}
        return {"done": {name: trace.model_dump() for name, trace in self.traces.items()}, "waiting": waiting}

    def restore(self, snapshot: dict[str, Any], device: torch.device) -> None:
        self.traces = {name: Trace(**trace) for name, trace in snapshot["done"].items()}
        for name, pairs in snapshot["waiting"].items():
            self._waiting[name] = [(values.to(device), np.array(at, np.int64)) for values, at in pairs]


class Meter:
    """A forward hook that counts images. An image counts as backward each time a gradient passes through it."""

    def __init__(self) -> None:
        self.forward = 0
        self.backward = 0
        self.running = False

    def __call__(self, _module: nn.Module, _inputs: object, features: Tensor) -> None:
        if self.running:
            self.forward += len(features)
            if features.requires_grad:
                features.register_hook(self._count_backward)

    def _count_backward(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            self.backward += len(gradient)

    def __deepcopy__(self, _memo: object) -> Self:
        return self  # a teacher's passes are the method's too
