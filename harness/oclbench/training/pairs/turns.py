"""An add-on's turn: while it runs, the global generators are its own, and the host's statistics stand still."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from oclbench.networks import Network
from oclbench.training.device import CPU
from oclbench.training.interface.add_on import AddOn
from oclbench.training.randomness import (
    host_random_state,
    set_host_random_state,
    set_torch_random_state,
    torch_random_state,
)


class Turns:
    """Made where the global generators are seeded for the add-on."""

    def __init__(self, add_on: AddOn) -> None:
        self.add_on = add_on
        self._waiting = _global_state(add_on.device)

    def defines(self, hook: str) -> bool:
        return getattr(type(self.add_on), hook) is not getattr(AddOn, hook)

    @contextmanager
    def taken(self, network: Network) -> Iterator[None]:
        with self.swapped(), nullcontext() if self.add_on.moves_statistics else network.frozen_statistics():
            yield

    @contextmanager
    def swapped(self) -> Iterator[None]:
        """Nested in itself, it gives the generators back to the host."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        # A capture forbids touching the GPU's generator. Should the add-on draw from it, the graph fails its check.
        device = self.add_on.device
        device = CPU if device.type == "cuda" and torch.cuda.is_current_stream_capturing() else device
        present, waiting = _global_state(device), self._waiting
        set_host_random_state(waiting["host"])
        set_torch_random_state(
            [torch.frombuffer(bytearray(raw), dtype=torch.uint8) for raw in waiting["torch"]], device
        )
        self._waiting = present | {"torch": [*present["torch"], *waiting["torch"][len(present["torch"]) :]]}


def _global_state(device: torch.device) -> dict[str, Any]:
    return {"host": host_random_state(), "torch": [state.numpy().tobytes() for state in torch_random_state(device)]}
