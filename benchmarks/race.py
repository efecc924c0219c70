"""Times several sides in turns, so that a noisy machine slows them alike."""

import os
import time
from contextlib import ExitStack
from statistics import median

from oclbench.execution.local.worker import Worker
from oclbench.execution.slots import Slot
from oclbench.training.device import clock, configure, peak_memory

_SECONDS_A_TURN = 1.5
_built = {}


def _build(side, case, slot):
    configure(slot.device, slot.threads)
    started = clock(slot.device)
    _built.update(step=side(case, slot.device), device=slot.device)
    _built["step"]()
    return clock(slot.device) - started


def _turn():
    """Seconds for a step, and the peak memory."""
    device, steps = _built["device"], 0
    started = clock(device)
    while time.perf_counter() - started < _SECONDS_A_TURN:
        _built["step"]()
        steps += 1
    return (clock(device) - started) / steps, peak_memory(device)


class Race:
    """`sides` maps a name to (side, case). Each has processes of its own, one for every slot, which run at once.

    `slots` is a list, or a list for each name.
    """

    def __init__(self, sides, slots, rounds, untuned=()):
        """The sides in `untuned` keep the system allocator's own settings, as they would outside oclbench."""
        self.seconds, self.memory, self.build_seconds = {name: [] for name in sides}, {}, {}
        for name in [name for name in os.environ if name.startswith("MALLOC_")]:
            del os.environ[name]
        with ExitStack() as stack:
            workers = {}
            for name, (side, case) in sides.items():
                places = slots[name] if isinstance(slots, dict) else slots
                workers[name] = [
                    Worker(_Untuned(slot.gpu, slot.threads) if name in untuned else slot) for slot in places
                ]
                for worker in workers[name]:
                    stack.callback(worker.stop)
                builds = [worker.submit(_build, side, case, worker.slot) for worker in workers[name]]
                self.build_seconds[name] = max(build.result() for build in builds)
            for _ in range(rounds):
                for name, own in workers.items():
                    turns = [future.result() for future in [worker.submit(_turn) for worker in own]]
                    self.seconds[name].append(1 / sum(1 / seconds for seconds, _ in turns))
                    self.memory[name] = turns[0][1]

    def ratio(self, over, under):
        """The median over rounds, and their range."""
        ratios = [a / b for a, b in zip(self.seconds[over], self.seconds[under], strict=True)]
        return f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"


class _Untuned(Slot):
    @property
    def environment(self):
        return {name: value for name, value in super().environment.items() if "MALLOC" not in name}
