"""Turns the signals that ask a command to stop into one exception."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from oclbench.base.errors import Stopped

STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


@contextmanager
def stoppable() -> Iterator[None]:
    """Only the first signal counts, so that checkpoints get written; but a second Ctrl-C ends the wait."""
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1 or received.count(signal.SIGINT) > 1:
            raise Stopped(number)

    before = {number: signal.signal(number, stop) for number in STOPPING}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def held_back() -> Iterator[None]:
    """Processes started inside inherit the block, so a signal to the whole job cannot kill them as they start."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
