"""The few CUDA calls behind a graph. Tests put a simulation in their place."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch.optim import Optimizer


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The process's one stream for captures, since cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream(device)


class CudaGraph:
    """Warms up, captures and replays one step, on a CUDA stream of its own."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = _side_stream(device)
        self._graph = torch.cuda.CUDAGraph()

    def warm_up(self, step: Callable[[], None]) -> None:
        """An eager step on the stream that will be captured. A wait raises here, where it does no harm."""
        with self._on_own_stream(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
            torch.cuda.set_sync_debug_mode("error")
            try:
                step()
            finally:
                torch.cuda.set_sync_debug_mode("default")

    def capture(self, step: Callable[[], None], optimisers: Sequence[Optimizer]) -> None:
        """Notes the step's kernels without running them."""
        # A fused optimiser counts its steps on the device already; the flag only permits the capture.
        groups = [group for each in optimisers for group in each.param_groups if group.get("fused")]
        groups = [group for group in groups if group.get("capturable") is False]
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()  # the graph allocates from a pool of its own
        with self._on_own_stream():
            self._graph.capture_begin()
            try:
                for group in groups:
                    group["capturable"] = True
                step()
            finally:
                for group in groups:
                    group["capturable"] = False
                self._graph.capture_end()

    def replay(self) -> None:
        self._graph.replay()

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)
