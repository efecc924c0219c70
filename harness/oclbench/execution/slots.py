"""Divides a machine into slots, each of which does one run at a time."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import joblib
import psutil

from oclbench.support.advice import flag
from oclbench.support.errors import InputError

if TYPE_CHECKING:
    import torch

_BYTES_FOR_A_CPU_RUN = 2**30  # torch itself, and ResNet-18 on CIFAR
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Slot:
    """A place for one run at a time: a GPU or the CPU, and a number of threads."""

    gpu: str | None  # an entry of CUDA_VISIBLE_DEVICES
    threads: int

    @property
    def device(self) -> "torch.device":
        import torch

        return torch.device("cpu" if self.gpu is None else "cuda")

    @property
    def environment(self) -> dict[str, str]:
        """The variables that must be set before a worker's interpreter starts."""
        pools = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self.threads))
        defaults = {
            "PYTHONHASHSEED": "0",  # or a set of names would have another order in each worker
            "PYTHONFAULTHANDLER": "1",  # a crash in native code prints where it was
            # glibc would otherwise hand each large activation back to the system, and fault it in again.
            "MALLOC_MMAP_THRESHOLD_": str(2**30),
            "MALLOC_TRIM_THRESHOLD_": str(2**32),
        }
        kept = {name: os.environ.get(name, value) for name, value in defaults.items()}
        # PYTHONSAFEPATH keeps modules in the user's folder from shadowing real ones.
        return kernel_environment() | kept | pools | {"CUDA_VISIBLE_DEVICES": self.gpu or "", "PYTHONSAFEPATH": "1"}


def kernel_environment() -> dict[str, str]:
    """The variables that choose a GPU's kernels. They must be set before torch is imported."""
    defaults = {
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # older cuBLAS is not repeatable without it
        "TORCH_DISABLE_NATIVE_JIT": "1",  # or a few products go to Triton, which fails on a node with no C compiler
    }
    return {name: os.environ.get(name, value) for name, value in defaults.items()}


def visible_gpus() -> list[str]:
    """The GPUs as CUDA_VISIBLE_DEVICES names them: they may be UUIDs, and need not start at 0."""
    import torch

    count = torch.cuda.device_count()
    inherited = os.environ.get("CUDA_VISIBLE_DEVICES")
    if inherited is None:
        return [str(index) for index in range(count)]
    return [entry.strip() for entry in inherited.split(",")][:count]


def make_slots(device: str, jobs: int | None, threads: int, *, one_per_device: bool) -> list[Slot]:
    """`jobs` slots, or by default one for each GPU, or for every `threads` cores as far as memory goes."""
    gpus = _chosen_gpus(device.lower())
    if gpus:
        return [Slot(gpus[job % len(gpus)], threads) for job in range(jobs or len(gpus))]
    fit = min(joblib.cpu_count() // threads, memory_for_workers() // _BYTES_FOR_A_CPU_RUN)
    return [Slot(None, threads)] * (jobs or (1 if one_per_device else max(1, fit)))


def check_spelling(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+(,\d+)*)?", device.lower()):
        raise InputError(f"Unknown device '{device}'. Use auto, cpu, cuda, or chosen GPUs as in cuda:0,2.")


def _has_booked_gpus() -> bool:
    """Whether this is a Slurm job with GPUs. Emptying CUDA_VISIBLE_DEVICES counts as asking for the CPU."""
    listed = os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")
    is_booked = bool(listed) or os.environ.get("SLURM_GPUS_ON_NODE", "0") not in ("", "0")
    return is_booked and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def _chosen_gpus(device: str) -> list[str]:
    check_spelling(device)
    if device == "cpu":
        return []
    gpus = visible_gpus()
    if not gpus and (device != "auto" or _has_booked_gpus()):
        booked = ", though this Slurm job has booked one" if _has_booked_gpus() else ""
        raise InputError(
            f"PyTorch sees no CUDA device{booked}. Check `nvidia-smi`, CUDA_VISIBLE_DEVICES, and that PyTorch is a "
            "CUDA build; a container needs `--gpus all` (Docker) or `--nv` "
            f"(Apptainer). Or use {flag('device', 'cpu')}."
        )
    indices = [int(index) for index in re.findall(r"\d+", device)]
    if any(index >= len(gpus) for index in indices):
        raise InputError(f"There is no {device}: the visible GPUs are numbered 0 to {len(gpus) - 1}.")
    return [gpus[index] for index in dict.fromkeys(indices)] or gpus


def memory_for_workers() -> int:
    """The bytes of host memory that are free, within any limit of a container or a job."""
    own = psutil.Process().memory_info().rss
    return int(min([psutil.virtual_memory().available, *(limit - own for limit in _limits())]))


def _limits() -> Iterator[int]:
    """The memory limits of this process's control group and those above it, in either version of Linux's interface."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        group, name = Path(path.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # it is not mounted, or says `max`
                yield int((_GROUPS / controllers / folder / name).read_text())
