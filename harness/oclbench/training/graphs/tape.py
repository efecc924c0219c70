"""The host's part of a step, kept apart from the device's so that a CUDA graph can replay the latter.

The core makes each choice (rows, slots, crops) through `decide`. A tape notes those calls, and later repeats them into
the same arrays. Any other choice on the host would be frozen into the graph, so it stops the recording.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]

_ALIGNMENT = 512  # that of CUDA's own allocations, so that kernels are chosen as in an eager step
_recording: ContextVar["Tape | None"] = ContextVar("recording", default=None)


class UncapturableError(Exception):
    """The step cannot be replayed. The message completes "it runs eagerly: …"."""


class Tape:
    """The choices and uploads of one recorded step, which can be made again for other rows."""

    def __init__(self, rows: Array, arena: Tensor | None = None) -> None:
        """With an `arena` of bytes on the device, uploads become fixed views of it, which `send` fills."""
        self.rows = rows.copy()
        self.size = 0
        self._arena = arena
        self._choices: list[tuple[Callable[..., Array], tuple[Array, ...], Array]] = []
        self._uploads: list[tuple[int, Array]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        with _set_recording(self):
            yield

    def decide_again(self, rows: Array) -> None:
        self.rows[...] = rows
        for choose, given, result in self._choices:
            result[...] = choose(*given)

    def send(self) -> None:
        """Uploads all of a step's choices in one copy. It does not wait, so the host runs ahead of the device."""
        assert self._arena is not None
        packed = torch.empty(len(self._arena), dtype=torch.uint8, pin_memory=self._arena.is_cuda)
        for start, array in self._uploads:
            packed.numpy()[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        self._arena.copy_(packed, non_blocking=True)

    def note(self, choose: Callable[..., Array], given: tuple[Array, ...]) -> Array:
        self._require_decided(*given)
        with _set_recording(None):
            result = choose(*given).copy()
        self._choices.append((choose, given, result))
        return result

    def place(self, array: Array) -> Tensor | None:
        self._require_decided(array)
        start, self.size = self.size, self.size + -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        self._uploads.append((start, array))
        if self._arena is None:
            return None
        return self._arena[start : start + array.nbytes].view(torch.from_numpy(array).dtype).view(array.shape)

    def _require_decided(self, *arrays: Array) -> None:
        decided = {id(self.rows), *(id(result) for _, _, result in self._choices)}
        if not decided.issuperset(map(id, arrays)):
            raise UncapturableError("its step makes choices of its own on the host")


@contextmanager
def _set_recording(tape: Tape | None) -> Iterator[None]:
    token = _recording.set(tape)
    try:
        yield
    finally:
        _recording.reset(token)


def decide(choose: Callable[..., Array], *given: Array) -> Array:
    """`choose(*given)`, whose shape must depend on the shapes of `given` alone. Those come from `decide` too."""
    tape = _recording.get()
    return tape.note(choose, given) if tape else choose(*given)


def placed(array: Array) -> Tensor | None:
    """While a graph is captured, the array's fixed place on the device."""
    tape = _recording.get()
    return tape.place(array) if tape else None


def varies(what: str) -> None:
    """Called where a method reads something on the host that changes from step to step."""
    if _recording.get():
        raise UncapturableError(f"its step reads {what}, which varies")
