"""A machine's workers, and the measurements that decide how many runs share a GPU."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import joblib
import psutil
import torch

from oclbench.execution.gpu_estimate import memory_key
from oclbench.execution.local.worker import Worker
from oclbench.execution.slots import Slot, memory_for_workers
from oclbench.specs.runs import Setup
from oclbench.support.errors import InputError, first_line
from oclbench.training.device import UnusableDeviceError, configure, has_room, release_memory, require_usable
from oclbench.training.dry_run import DryRun
from oclbench.training.registry import method_of

_SECONDS_TO_ANSWER = 600  # importing torch from a busy network file system takes minutes
_NO_ANSWER = "its process crashed or hung. Check `nvidia-smi`, or choose another device"
_MOST_ON_A_GPU = 4  # a GPU takes turns between processes, so more would only queue
_CONTEXT_BYTES = 2**30  # what CUDA and its libraries take in each process
_HEADROOM = 1.5  # for fragmentation, and state that grows with the stream


class NoUsableDeviceError(InputError):
    """Every GPU failed its trial. `troubles` gives the reasons, by GPU."""

    def __init__(self, troubles: dict[str | None, str]) -> None:
        reasons = " ".join(f"{reason}." for reason in dict.fromkeys(troubles.values()))
        super().__init__(f"No GPU can run a convolution: {reasons}")


class Pool:
    """A worker for each slot. It knows which are usable, and which may work side by side on a kind of run."""

    def __init__(self, slots: Sequence[Slot], started: Worker | None = None) -> None:
        self.workers = [Worker(slot) for slot in slots]
        if started and slots and slots[0] == started.slot:
            self.workers[0] = started
        self.troubles: dict[str | None, str] = {}  # why a GPU lost a slot
        self._retired: set[Worker] = set()
        self._free: dict[str | None, int] = {}  # bytes, by GPU
        self._host = 0  # bytes for all workers
        self._footprints: dict[Hashable, Footprint | None] = {}  # None if it could not be measured
        self._graphs = False

    @property
    def usable(self) -> list[Worker]:
        return [worker for worker in self.workers if worker not in self._retired]

    @property
    def gpus(self) -> set[str | None]:
        return {worker.slot.gpu for worker in self.usable}

    def retire(self, worker: Worker, reason: str) -> None:
        self._retired.add(worker)
        self.troubles[worker.slot.gpu] = reason
        worker.stop()

    def stop(self, but: Sequence[Worker] = ()) -> None:
        for worker in self.workers:
            if worker not in but:
                worker.stop()

    def try_gpus(self) -> dict[str | None, str]:
        """Tries each GPU once, and leaves out those that fail. Returns what is wrong with them."""
        untried = [worker for worker in self.for_runs_alone() if worker.slot.gpu not in (None, *self._free)]
        self._host = self._host or memory_for_workers()
        found = {}
        for worker, future in [(worker, worker.submit(free_memory, worker.slot)) for worker in untried]:
            try:
                self._free[worker.slot.gpu] = future.result(_SECONDS_TO_ANSWER)
            except UnusableDeviceError as error:
                found[worker.slot.gpu] = str(error)
            except Exception:
                found[worker.slot.gpu] = _NO_ANSWER
        for worker in self.usable:
            if worker.slot.gpu in found:
                self.retire(worker, found[worker.slot.gpu])
        return found

    @property
    def most_free(self) -> int | None:
        """After `try_gpus`: the bytes free on the roomiest GPU, if there is one."""
        return max(self._free.values(), default=None)

    def share(self, setups: Sequence[Setup], *, graphs: bool) -> list[str]:
        """Measures the setups' memory, and adds workers to each GPU as far as that allows. Call `try_gpus` first.

        Returns a note for each kind of run that could not be measured.
        """
        firsts, notes, self._graphs = self.for_runs_alone(), [], graphs
        roomiest = max(firsts, key=lambda worker: self._free[worker.slot.gpu])
        for key, setup in {memory_key(each): each for each in setups}.items():
            try:
                if key not in self._footprints:
                    self._footprints[key] = roomiest.submit(measure_memory, setup, roomiest.slot).result()
            except (Exception, SystemExit) as error:
                self._footprints[key] = None
                roomiest.stop()
                where, cause = f"{method_of(setup).title} on {setup.data.name}", first_line(error).partition(". ")[0]
                notes.append(f"{where} failed a rehearsal ({cause}), so each of its runs gets a GPU to itself.")
        for slot in (worker.slot for worker in firsts):
            wanted = max(self._runs_at_once(setup, slot) for setup in setups)
            self.workers += [Worker(slot) for _ in range(wanted - sum(each.slot == slot for each in self.workers))]
        return notes

    def for_runs_alone(self) -> list[Worker]:
        """One worker on each device."""
        return [worker for place, worker in self._by_place() if place == 0]

    def for_runs_of(self, setup: Setup) -> list[Worker]:
        """The workers that may train this setup side by side: all of them, unless `share` has measured its memory."""
        placed = self._by_place()
        return [each for place, each in placed if not self._footprints or place < self._runs_at_once(setup, each.slot)]

    def _runs_at_once(self, setup: Setup, slot: Slot) -> int:
        """How many fit on the slot's GPU, by its memory, the host's memory and the cores."""
        if not (needs := self._footprints.get(memory_key(setup))):
            return 1
        on_host = min(joblib.cpu_count() // slot.threads, self._host // needs.host) // len(self._free)
        return max(1, min(_MOST_ON_A_GPU, needs.how_many_fit(self._free[slot.gpu], graphs=self._graphs), on_host))

    def _by_place(self) -> list[tuple[int, Worker]]:
        """Each worker's place on its device, first places first, so that a few runs spread over the GPUs."""
        counts, placed = Counter[str | None](), []
        for worker in self.usable:
            placed.append((counts[worker.slot.gpu], worker))
            counts[worker.slot.gpu] += 1
        return sorted(placed, key=lambda pair: pair[0])


@dataclass(frozen=True)
class Footprint:
    """The bytes that one run takes."""

    working: int  # on the GPU
    images: int  # its dataset, if that goes there too
    host: int

    def how_many_fit(self, free: int, *, graphs: bool = False) -> int:
        """How many such runs fit in `free` bytes. A CUDA graph has a second pool of memory to itself."""
        return int(free / (self.working * _HEADROOM * (2 if graphs else 1) + self.images + _CONTEXT_BYTES))


def free_memory(slot: Slot) -> int:
    """In a worker: the bytes free on its GPU, once that has proved usable."""
    configure(slot.device, slot.threads)
    require_usable(slot.device)
    release_memory(slot.device)
    return torch.cuda.mem_get_info()[0]


def measure_memory(setup: Setup, slot: Slot) -> Footprint:
    """In a worker: a run's memory, from a real rehearsal, which includes cuDNN's workspace."""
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
