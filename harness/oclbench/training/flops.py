"""Counts the floating-point operations of training, by torch's formulas for products, convolutions and attention."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode  # as torch's manual imports it

from oclbench.networks import Network
from oclbench.training.traces import Meter

_STRIDES = (1, 7, 11, 17, 31, 47, 67, 97, 199)  # primes, so that a method's periodic work is met in its true share


class _Counter(TorchDispatchMode):
    """`FlopCounterMode` would decompose operations, which changes their bits, and its hooks break `autograd.grad`."""

    total = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if formula := _formulas().get(func.overloadpacket):
            self.total += formula(*args, **(kwargs or {}), out_val=output)
        return output


@cache
def _formulas() -> dict[Any, Callable[..., int]]:
    from torch.utils.flop_counter import flop_registry  # it loads Triton, for which other runs should not wait

    aten, flash = torch.ops.aten, "_scaled_dot_product_flash_attention"
    on_cpu = {
        getattr(aten, f"{flash}_for_cpu{way}"): flop_registry[getattr(aten, flash + way)] for way in ("", "_backward")
    }
    return on_cpu | flop_registry


def of_stored_features(network: Network, image: Tensor) -> int:
    """What a pass saves if the `image` carries its features. A method that changes the backbone saves nothing."""
    counts: list[int] = []
    for each in (image.clone(), image):
        with torch.no_grad(), network.evaluating(), _Counter() as counter:  # type: ignore[no-untyped-call]
            network.features(each)
        counts.append(counter.total)
    return counts[0] - counts[1]


@dataclass
class Flops:
    """A run's count so far. Counting slows a step, so of n steps only about √n are counted."""

    beforehand: int = 0  # the stream's stored features, which a run alone would have had to compute
    in_steps: int = 0  # those that were counted
    steps: int = 0
    images_in_steps: int = 0  # forward and backward
    at_task_ends: int = 0
    images_at_task_ends: int = 0

    @staticmethod
    def counts_step(step: int, steps: int) -> bool:
        stride = max(each for each in _STRIDES if each**2 <= steps)
        return step % stride == stride // 2

    @contextmanager
    def counting(self, meter: Meter, *, is_step: bool) -> Iterator[None]:
        before = meter.forward + meter.backward
        with _Counter() as counter:  # type: ignore[no-untyped-call]
            yield
        images = meter.forward + meter.backward - before
        if is_step:
            self.in_steps += counter.total
            self.steps += 1
            self.images_in_steps += images
        else:
            self.at_task_ends += counter.total
            self.images_at_task_ends += images

    def total(self, meter: Meter, steps: int) -> int:
        """The count, with the other steps taken to cost the same for each image that passes through a network."""
        images = meter.forward + meter.backward - self.images_at_task_ends
        done, counted = (images, self.images_in_steps) if self.images_in_steps else (steps, max(1, self.steps))
        return self.beforehand + self.at_task_ends + self.in_steps * done // counted
