"""How a command is ended from outside: the signals that ask it to stop, and an output stream that goes away."""

import errno
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from oclbench.support.errors import Stopped, argument_error

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2, signal.SIGHUP)
SECONDS_TO_CHECKPOINT = 25  # Slurm and Kubernetes kill 30 s after SIGTERM, by default
_LEAST_SECONDS_TO_CHECKPOINT = 4
_SECONDS_TO_EXIT = 2.5, 15  # least and most: for Python's own start and end, which a busy machine stretches
_OUTPUT_IS_LOST = threading.Event()


class TimeIsUp(Stopped):
    """The command stopped itself, at the time that it was given."""


def _is_main_thread() -> bool:
    """Whether this thread can handle signals."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def stoppable() -> Iterator[None]:
    """Inside, the first stopping signal raises `Stopped`. Later ones are ignored, except for a second Ctrl-C."""
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        if number == signal.SIGPIPE and not _OUTPUT_IS_LOST.is_set():  # a dead worker's pipe raises it too
            return
        received.append(number)
        if len(received) == 1 or received.count(signal.SIGINT) > 1:
            raise Stopped(number)

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    heeded = [number for number in (*STOPPING, signal.SIGPIPE) if not (under_nohup and number == signal.SIGHUP)]
    before = {number: signal.signal(number, stop) for number in heeded if _is_main_thread()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _OUTPUT_IS_LOST.clear()


@contextmanager
def stopping_after(seconds: float | None) -> Iterator[float | None]:
    """Sends SIGTERM in time for the command to end within `seconds`. Yields when checkpoints must be written by."""
    if seconds is None:
        yield None
        return
    if not _is_main_thread():
        raise argument_error("stop_after", "it works only in the main thread.")
    least, most = _SECONDS_TO_EXIT
    usable = seconds - min(max(least, seconds / 25), most, seconds / 3)
    warning = min(max(_LEAST_SECONDS_TO_CHECKPOINT, seconds / 25), SECONDS_TO_CHECKPOINT, usable / 3)
    is_up, thread = threading.Event(), threading.get_ident()

    def ring() -> None:
        is_up.set()
        signal.pthread_kill(thread, signal.SIGTERM)

    timer = threading.Timer(usable - warning, ring)
    timer.start()
    try:
        yield time.monotonic() + usable
    except Stopped as stop:
        raise TimeIsUp(stop.signal) if is_up.is_set() else stop from None
    finally:
        timer.cancel()
        timer.join()


@contextmanager
def held_back() -> Iterator[None]:
    """Blocks the stopping signals. Processes started inside inherit that, so none is killed as it starts."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class ForgivingStream:
    """An output stream that discards everything from its first failed write on."""

    def __init__(self, stream: TextIO, on_failure: Callable[[OSError], None] = lambda _: None) -> None:
        self._stream, self._on_failure = stream, on_failure

    def write(self, text: str) -> int:
        with self._forgiven():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._forgiven():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _forgiven(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            self._on_failure(error)


@contextmanager
def guarded_output(warn: Callable[[str], None]) -> Iterator[None]:
    """Inside, output that cannot be written stops runs as a signal does. A notebook's own streams are left alone."""
    with ExitStack() as stack:
        if sys.stdout is sys.__stdout__ and isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # a terminal may lack ± or α
        if sys.stderr is sys.__stderr__:
            stack.enter_context(redirect_stderr(ForgivingStream(sys.stderr or _nowhere(stack))))
        if sys.stdout is sys.__stdout__:
            stop = partial(_stop, warn)
            output = stack.enter_context(redirect_stdout(ForgivingStream(sys.stdout or _nowhere(stack), stop)))
            stack.callback(output.flush)
        yield


def _nowhere(stack: ExitStack) -> TextIO:
    """A stream that discards, for a command that was started with its own closed."""
    return stack.enter_context(Path(os.devnull).open("w"))


def _stop(warn: Callable[[str], None], error: OSError) -> None:
    # The terminal is gone. SIGHUP says whether to stop: a command that was disowned gets none, and goes on.
    if error.errno == errno.EIO:
        return
    if error.errno != errno.EPIPE:
        warn(f"Cannot write to standard output: {error.strerror}.")
    main = threading.main_thread().ident
    if not (main and callable(signal.getsignal(signal.SIGPIPE))):  # nothing `stoppable` is under way
        raise BrokenPipeError(errno.EPIPE, error.strerror)
    _OUTPUT_IS_LOST.set()
    signal.pthread_kill(main, signal.SIGPIPE)
