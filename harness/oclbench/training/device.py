"""All that differs between a CPU and a CUDA device, whether a device can train at all, and its software's versions."""

import gc
import json
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from oclbench.specs.settings import Settings
from oclbench.support.errors import first_line, without_folders
from oclbench.training.graphs.tape import placed

CPU = torch.device("cpu")
_OTHER_BUILD = 'install a PyTorch built for it; see "Drivers and cards" in docs/clusters.md'
_REMEDIES = {
    r"driver.*(too old|insufficient)|insufficient.*driver|forward compatibility|unsupported PTX": (
        f"The driver is older than this PyTorch needs. Have it updated, or {_OTHER_BUILD}"
    ),
    r"no kernel image|not compatible with|ARCH_MISMATCH|invalid device function": (
        f"This PyTorch has no kernels for the card. Choose a newer one, or {_OTHER_BUILD}"
    ),
    r"no NVIDIA driver|No CUDA GPUs|no CUDA-capable|not compiled with CUDA": (
        "PyTorch cannot reach the driver. Check `nvidia-smi`, and that PyTorch is a CUDA build; "
        "a container needs `--gpus all` (Docker) or `--nv` (Apptainer)"
    ),
    r"busy or unavailable": "The GPU is in exclusive mode and taken. Wait, or choose another device",
    r"out of memory|ALLOC_FAILED": "Other processes fill the GPU's memory. Wait, or choose another device",
}
_OTHERWISE = (
    "Check `nvidia-smi`, and that no other CUDA or cuDNN is on LD_LIBRARY_PATH; or choose another device. "
    f"For an old card or driver, {_OTHER_BUILD}"
)
_PACKAGE = Path(__file__).resolve().parents[1]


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
    """Makes a process repeatable by fixing its kernels and threads. Sums are split by thread, which changes bits."""
    torch.set_num_threads(threads)
    choose_kernels(device, Settings())


def choose_kernels(device: torch.device, settings: Settings) -> None:
    """Chooses deterministic and TF32 kernels by `settings`. That holds for the process, so each run calls this."""
    if device.type == "cuda":
        # `use_deterministic_algorithms` does the same, and spends seconds importing the compiler.
        torch.set_deterministic_debug_mode("error" if settings.deterministic else "default")
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        torch.backends.cudnn.allow_tf32 = settings.tf32
        torch.backends.cuda.matmul.allow_tf32 = False  # NVIDIA's images turn it on


def uses_tf32(device: torch.device) -> bool:
    return (
        device.type == "cuda"
        and torch.backends.cudnn.allow_tf32
        and torch.cuda.get_device_capability(device) >= (8, 0)
        and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    )


def has_room(device: torch.device, size: int) -> bool:
    """Whether a dataset of `size` bytes should live on a GPU. Training needs most of the memory."""
    if device.type != "cuda":
        return True
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return size <= (torch.cuda.mem_get_info(device)[0] + cached) // 4


def release_memory(device: torch.device) -> None:
    """Gives back what finished work left behind. A method's objects may hold each other in a cycle."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()


def failed_allocations(device: torch.device) -> int:
    """The GPU allocations that have failed in this process, even if torch then took a smaller kernel."""
    return int(torch.cuda.memory_stats(device).get("num_ooms", 0)) if device.type == "cuda" else 0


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
    """The peak in bytes: of torch's allocations on a GPU, and of the whole process on a CPU."""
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


class UnusableDeviceError(Exception):
    """The device cannot run a convolution. The message has the cause and the remedy, and no full stop."""


@cache
def require_usable(device: torch.device) -> None:
    try:
        _convolve(device)
    except Exception as error:
        cause = without_folders(re.split(r"\.(?:\s|$)", first_line(error))[0])
        remedy = next((text for signs, text in _REMEDIES.items() if re.search(signs, str(error))), _OTHERWISE)
        versions = f"PyTorch {torch.__version__}, driver {driver_version() or 'not found'}"
        raise UnusableDeviceError(f"{cause} ({versions}). {remedy}") from None


def _convolve(device: torch.device) -> None:
    """Tests a pass through cuDNN and cuBLAS, forward and backward. Sums of ones are exact in any precision."""
    images, kernels = torch.ones(2, 8, 6, 6, device=device), torch.ones(8, 8, 3, 3, device=device, requires_grad=True)
    maps = F.conv2d(images, kernels).flatten(1)
    (maps @ torch.ones(maps.shape[1], 2, device=device)).sum().backward()
    if not (maps.eq(72).all() and kernels.grad is not None and kernels.grad.eq(64).all()):
        raise RuntimeError("its result is wrong")


@cache
def environment(device: torch.device) -> dict[str, str]:
    """The versions of the software that a run uses, with nothing that identifies its user or host."""
    found = {
        "oclbench": metadata.version("oclbench"),
        "commit": _commit(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "numpy": np.__version__,
        **(_gpu_software() if device.type == "cuda" else {}),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "system": f"{platform.system()} {platform.machine()}",
    }
    return {name: str(value) for name, value in found.items() if value}


def _gpu_software() -> dict[str, object]:
    return {"cuda": torch.version.cuda, "cudnn": torch.backends.cudnn.version(), "driver": driver_version()}


def driver_version() -> str | None:
    """The version of NVIDIA's driver, from `nvidia-smi`, which answers even where CUDA cannot start."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=30).stdout.partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return None


def _commit() -> str | None:
    """The commit of oclbench itself, never of a repository that it happens to be installed in."""
    if _PACKAGE.parent.name != "harness":
        origin = json.loads(metadata.distribution("oclbench").read_text("direct_url.json") or "{}")
        commit: str | None = origin.get("vcs_info", {}).get("commit_id")
        return commit
    checkout = _PACKAGE.parents[1]
    git = ["git", f"--git-dir={checkout / '.git'}", "--no-optional-locks"]
    try:
        head, changes = (
            subprocess.run([*git, *command], cwd=checkout, capture_output=True, text=True, check=True).stdout
            for command in (["rev-parse", "HEAD"], ["status", "--porcelain", "harness", "methods"])
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return head.strip() + ("-modified" if changes else "")
