"""Generators keyed by seed and purpose, so that one purpose's draws never shift another's."""

# ruff: noqa: NPY002
import random
import zlib
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def generator(seed: int, purpose: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode())])


@contextmanager
def seeded(seed: int, purpose: str, device: torch.device) -> Iterator[None]:
    """Inside, the global generators of torch, NumPy and Python belong to the run; after, they are restored."""
    source, before = generator(seed, purpose), host_random_state()
    value = int(source.integers(2**63))
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(value)
        if device.type == "cuda":
            torch.cuda.manual_seed(value)
        np.random.seed(int(source.integers(2**32)))
        random.seed(int(source.integers(2**63)))
        try:
            yield
        finally:
            set_host_random_state(before)


def torch_random_state(device: torch.device) -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


def set_torch_random_state(state: list[torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(state[0])
    if device.type == "cuda" and len(state) > 1:
        torch.cuda.set_rng_state(state[1], device)


def host_random_state() -> dict[str, Any]:
    """The state of NumPy's and Python's global generators, as plain values."""
    numpy: Any = np.random.get_state()
    version, words, spare = random.getstate()
    return {
        "NumPy's global generator": (numpy[0], numpy[1].tobytes(), *numpy[2:]),
        "Python's global generator": (version, array("I", words).tobytes(), spare),
    }


def set_host_random_state(state: dict[str, Any]) -> None:
    (kind, key, position, has_gauss, gauss), (version, words, spare) = state.values()
    np.random.set_state((kind, np.frombuffer(key, np.uint32), position, has_gauss, gauss))
    random.setstate((version, tuple(array("I", words)), spare))
