"""All that differs between a CPU and a CUDA device."""

import platform
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oclbench.training.tape import placed


def upload(array: NDArray[Any], device: torch.device) -> Tensor:
    """A host array on the device, without waiting for it: a copy from unpinned memory would."""
    if (fixed := placed(array)) is not None:
        return fixed
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def clock(device: torch.device) -> float:
    """The time once the device has finished all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def configure(device: torch.device, threads: int) -> None:
    """Makes a process repeatable. Sums are split by thread, so the thread count changes the bits."""
    torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def has_room(device: torch.device, size: int) -> bool:
    """Whether a dataset of `size` bytes should live on a GPU. Training needs most of the memory."""
    return device.type != "cuda" or size <= torch.cuda.mem_get_info(device)[0] // 4


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return _proc_value("/proc/cpuinfo", "model name") or platform.processor() or platform.machine()


def reset_peak_memory(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        return
    with suppress(OSError):  # Linux only; elsewhere the peak covers the worker's earlier runs too
        Path("/proc/self/clear_refs").write_text("5")


def peak_memory(device: torch.device) -> int:
    """Bytes: torch's allocations on a GPU, the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if kilobytes := _proc_value("/proc/self/status", "VmHWM"):
        return int(kilobytes.split()[0]) * 1024
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 0


def _proc_value(path: str, key: str) -> str | None:
    with suppress(OSError):
        if match := re.search(rf"^{key}\s*:\s*(.+)$", Path(path).read_text(), re.MULTILINE):
            return match[1]
    return None
