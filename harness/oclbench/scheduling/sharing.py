"""How many runs share a GPU. One small network leaves most of a large card idle."""

from collections.abc import Sequence

import joblib
import torch

from oclbench.base.specs import Setup
from oclbench.scheduling.estimate import life_size_key
from oclbench.scheduling.slots import Slot
from oclbench.training.device import configure
from oclbench.training.registry import method_of
from oclbench.training.rehearsal import Rehearsal

_MOST_ON_A_GPU = 4  # a GPU takes turns between processes, so more would only queue
_CONTEXT_BYTES = 2**30  # what CUDA and its libraries take in each process
_HEADROOM = 1.5  # for evaluation, fragmentation, and state that grows with the stream


def measure_memory(setups: Sequence[Setup], slot: Slot) -> tuple[int, int]:
    """In a worker: the bytes that the largest run needs, by a real step of its last task, and the bytes free."""
    configure(slot.device, slot.threads)
    needed = 0
    for setup in {life_size_key(setup): setup for setup in setups}.values():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        rehearsal = Rehearsal(setup, method_of(setup), slot.device, life_size=True)
        rehearsal.learner.step(rehearsal.skip_to(setup.settings.tasks - 1))
        images = (setup.data.train_images + setup.data.test_images) * 3 * setup.data.size**2
        needed = max(needed, torch.cuda.max_memory_reserved() + images)
        del rehearsal
    torch.cuda.empty_cache()
    return needed, torch.cuda.mem_get_info()[0]


def shared_slots(slots: Sequence[Slot], needed: int, free: int, *, graphs: bool) -> list[Slot]:
    """`slots` has one for each GPU. Each run also needs its CPU threads, and a graph its own pool of memory."""
    by_memory = int(free / (needed * _HEADROOM * (2 if graphs else 1) + _CONTEXT_BYTES))
    by_cores = joblib.cpu_count() // sum(slot.threads for slot in slots)
    return list(slots) * max(1, min(_MOST_ON_A_GPU, by_memory, by_cores))
