"""How many runs share a GPU. One small network leaves most of a large card idle."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import joblib
import psutil
import torch

from oclbench.execution.gpu_estimate import memory_key
from oclbench.execution.slots import Slot
from oclbench.specs.runs import Setup
from oclbench.training.device import configure, has_room, release_memory
from oclbench.training.device_trial import require_usable
from oclbench.training.dry_run import DryRun
from oclbench.training.registry import method_of

_MOST_ON_A_GPU = 4  # a GPU takes turns between processes, so more would only queue
_CONTEXT_BYTES = 2**30  # what CUDA and its libraries take in each process
_HEADROOM = 1.5  # for fragmentation, and state that grows with the stream


@dataclass(frozen=True)
class Footprint:
    """The bytes that one run takes."""

    working: int  # on the GPU
    images: int  # its dataset, if that goes there too
    host: int

    def how_many_fit(self, free: int, *, graphs: bool = False) -> int:
        """A graph has a pool of memory to itself."""
        return int(free / (self.working * _HEADROOM * (2 if graphs else 1) + self.images + _CONTEXT_BYTES))


def free_memory(slot: Slot) -> int:
    """In a worker: the bytes free on its GPU, once that has proved usable."""
    configure(slot.device, slot.threads)
    require_usable(slot.device)
    release_memory(slot.device)
    return torch.cuda.mem_get_info()[0]


def measure_memory(setup: Setup, slot: Slot) -> Footprint:
    """In a worker: by a real rehearsal, which also meets cuDNN's workspace."""
    configure(slot.device, slot.threads)
    data = setup.data
    splits = [count * 3 * data.size**2 for count in (data.train_images, data.test_images)]
    images = sum(size for size in splits if has_room(slot.device, size))
    torch.cuda.reset_peak_memory_stats()
    dry_run = DryRun(setup, method_of(setup), slot.device, life_size=True)
    dry_run.reach_peak()
    footprint = Footprint(torch.cuda.max_memory_reserved(), images, psutil.Process().memory_info().rss)
    del dry_run
    release_memory(slot.device)
    return footprint


@dataclass
class Room:
    """What the machine has, and what each kind of run takes of it."""

    free: Mapping[str | None, int]  # by GPU
    host: int
    threads: int
    graphs: bool
    footprints: dict[Hashable, Footprint | None] = field(default_factory=dict)  # None if it could not be measured

    def unmeasured(self, setups: Iterable[Setup]) -> Sequence[Setup]:
        return [
            setup for key, setup in {memory_key(each): each for each in setups}.items() if key not in self.footprints
        ]

    def runs_at_once(self, setup: Setup, gpu: str | None) -> int:
        """Each run also needs its CPU threads."""
        if not (needs := self.footprints.get(memory_key(setup))):
            return 1
        on_host = min(joblib.cpu_count() // self.threads, self.host // needs.host) // len(self.free)
        return max(1, min(_MOST_ON_A_GPU, needs.how_many_fit(self.free[gpu], graphs=self.graphs), on_host))
