"""Starts the first worker while the command is still importing torch and planning, which takes as long again."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oclbench.scheduling.slots import Slot
from oclbench.scheduling.worker import Worker


@contextmanager
def head_start(device: str, threads: int) -> Iterator[Worker | None]:
    """Only where the runs will be on the CPU: choosing a GPU takes torch."""
    is_cpu = device.lower() == "cpu" or (device.lower() == "auto" and not Path("/dev/nvidiactl").exists())
    if "torch" in sys.modules or not is_cpu:
        yield None
        return
    worker = Worker(Slot(None, threads))
    try:
        worker.submit(_import_torch)
        yield worker
    finally:
        worker.stop()


def _import_torch() -> None:
    import torch

    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports much more
