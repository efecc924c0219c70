"""A worker process for one slot. It is kept between runs, since importing torch takes seconds."""

import atexit
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
import psutil
from joblib.externals.loky.backend import get_context

from oclbench.execution.signals import STOPPING, ForgivingStream, held_back
from oclbench.execution.slots import Slot
from oclbench.support.values import uncollected

Result = TypeVar("Result")
_CRASHES = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL")


class WorkerDiedError(Exception):
    """The worker's process ended before it answered. The message says how."""


class Worker:
    """Calls functions, one at a time, in a process that has its slot's environment and starts when first needed."""

    def __init__(self, slot: Slot) -> None:
        self.slot = slot
        self._child: _Child | None = None

    @held_back()
    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Returns at once. The future gives the function's result or error, or a `WorkerDiedError`."""
        if not (self._child and self._child.process.is_alive()):
            self.stop()
            self._child = _Child(self.slot.environment)
            atexit.register(self.stop)  # or Python would wait for it
        return self._child.calls.submit(self._child.call, partial(function, *arguments))

    def cpu_seconds(self) -> float:
        """The CPU time used so far by the process, and by any that it has started."""
        total = 0.0
        for process in child.family() if (child := self._child) else []:
            with suppress(psutil.Error):
                total += sum(process.cpu_times()[:4])  # user and system: its own, and its ended children's
        return total

    def stop(self) -> None:
        """Kills the process, and any that it has started. The next `submit` starts another."""
        child, self._child = self._child, None
        if child:
            for process in child.family():
                with suppress(psutil.Error):
                    process.kill()
            child.calls.shutdown()
            child.process.join()
            atexit.unregister(self.stop)


class _Child:
    """A process, its pipe, and a thread that waits for its answers. Unlike `spawn`, loky reruns no user's script."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._pipe, far_end = Pipe()
        self.process = get_context("loky").Process(target=_serve, args=(far_end, os.getpid()), env=environment)
        with far_end:
            self.process.start()
        self.calls = ThreadPoolExecutor(1)

    def family(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self.process.is_alive():
                own = psutil.Process(self.process.pid)
                return [own, *own.children(recursive=True)]
        return []

    def call(self, task: Callable[[], Any]) -> Any:
        request = cloudpickle.dumps(task)
        try:
            self._pipe.send_bytes(request)
            while not self._pipe.poll(1):
                if not self.process.is_alive():  # a process that it started may hold the pipe open
                    raise EOFError
            reply = self._pipe.recv_bytes()
        except (EOFError, OSError):
            self.process.join()
            raise WorkerDiedError(_cause_of_death(self.process.exitcode or 0)) from None
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"its worker process ended itself with status {code}, as a call of os._exit does"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    if name in _CRASHES:
        return f"its worker process died of {name}, a crash in native code"
    return f"its worker process died of {name} ({'out of memory, or ' if name == 'SIGKILL' else ''}killed)"


def _serve(pipe: Connection, parent: int) -> None:
    """The worker's main loop. The parent decides what a signal means; if it is killed, the worker must not train on."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)
    for name in ("stdout", "stderr"):  # a method's own `print` must not fail its run
        if stream := getattr(sys, name):
            setattr(sys, name, ForgivingStream(stream))
    threading.Thread(target=watch, daemon=True).start()
    with suppress(EOFError, OSError):  # the parent is gone
        while True:
            pipe.send_bytes(_answer(pipe.recv_bytes()))


def _answer(request: bytes) -> bytes:
    try:
        return bytes(cloudpickle.dumps((pickle.loads(request)(), None)))
    except BaseException as error:
        error.add_note(f"In the worker:\n{traceback.format_exc()}")
        return bytes(cloudpickle.dumps((None, error)))


@contextmanager
def head_start(device: str, threads: int) -> Iterator[Worker | None]:
    """Yields a worker that imports torch while this process does. None for a GPU, since choosing one takes torch."""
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
