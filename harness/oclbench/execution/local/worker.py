"""A worker process for one slot. It is kept between runs, since importing torch takes seconds."""

import math
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import psutil
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from oclbench.execution.signals import STOPPING, ForgivingStream, held_back
from oclbench.execution.slots import Slot
from oclbench.specs.plugins import describe_error
from oclbench.support.values import uncollected

Result = TypeVar("Result")
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")


class Worker:
    """An executor of its own, because a dead process breaks every task of the pool that it belongs to."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self._executor: Any = None

    @held_back()
    def submit(self, function: Callable[..., Result], *arguments: object) -> "Future[Result]":
        try:
            future: Future[Result] = self._started().submit(function, *arguments)
        except BrokenExecutor:  # it died while idle
            self.stop()
            future = self._started().submit(function, *arguments)
        return future

    def _started(self) -> Any:
        if self._executor is None:
            environment = self.slot.environment
            self._executor = ProcessPoolExecutor(1, initializer=_start, initargs=(os.getpid(),), env=environment)
        return self._executor

    def cpu_seconds(self) -> float:
        """Used so far by the process, and by any that it has started."""
        total = 0.0
        for pid in list(getattr(self._executor, "_processes", None) or ()):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                for each in (process, *process.children(recursive=True)):
                    total += sum(each.cpu_times()[:4])  # user and system: its own, and its ended children's
        return total

    def stop(self) -> None:
        """Kills the process. The next `submit` starts another."""
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown(kill_workers=True)


def _start(parent: int) -> None:
    """The parent decides what a signal means; if it is killed outright, the worker must not train on."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    # A larger run than the last is no leak, yet loky would retire the worker for it, with a warning.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)
    for name in ("stdout", "stderr"):  # a method's own `print` must not fail its run
        if stream := getattr(sys, name):
            setattr(sys, name, ForgivingStream(stream))
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def head_start(device: str, threads: int) -> Iterator[Worker | None]:
    """Only where the runs will be on the CPU: choosing a GPU takes torch."""
    is_cpu = device.lower() == "cpu" or (device.lower() == "auto" and not Path("/dev/nvidiactl").exists())
    if "torch" in sys.modules or not is_cpu:
        yield None
        return
    worker = Worker(Slot(None, threads))
    try:
        worker.submit(_import_quickly, "oclbench.execution.job")
        _import_quickly("torch")
        yield worker
    finally:
        worker.stop()


def _import_quickly(module: str) -> None:
    with uncollected():
        import_module(module)


def cause_of_death(error: BaseException) -> str:
    """loky gives the exit code only in its message, as in `{SIGKILL(-9)}` or `{EXIT(3)}`."""
    if not (found := re.search(r"\{(\w+)\((-?\d+)\)", str(error))):
        return f"its worker process failed: {describe_error(error)}"
    name, code = found[1], int(found[2])
    if code >= 0:
        return f"its worker process ended itself with status {code}, as a call of os._exit does"
    if name in _CRASHES:
        return f"its worker process died of {name}, a crash in native code"
    return f"its worker process died of {name} ({'out of memory, or ' if name == 'SIGKILL' else ''}killed)"
