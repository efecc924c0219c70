"""Starts the first worker while the command is still importing torch and planning, which takes as long again."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from oclbench.base.collector import uncollected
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
        worker.submit(import_quickly, "oclbench.scheduling.job")
        import_quickly("torch")
        yield worker
    finally:
        worker.stop()


def import_quickly(module: str) -> None:
    with uncollected():
        import_module(module)
