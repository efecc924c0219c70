"""Finds what a method holds by walking its attributes, so that it writes no code to account for it."""

from collections import deque
from collections.abc import Iterator
from enum import Enum
from functools import partial
from inspect import isroutine
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from oclbench.networks import Network
from oclbench.networks.hooks import StandIn
from oclbench.networks.loans import is_untouched
from oclbench.specs.settings import Options
from oclbench.training.feed import Feed
from oclbench.training.interface.augmentation import Augmentation
from oclbench.training.interface.buffer import Buffer
from oclbench.training.interface.method import Method
from oclbench.training.interface.part import Context, Draws, Part
from oclbench.training.randomness import host_random_state

_CODE = (type, ModuleType, partial, RemovableHandle, StandIn)
_FIXED = (*_CODE, Context, Feed, Options, Enum, range, slice, torch.device, torch.dtype)


def is_fixed(value: Any) -> bool:
    """Whether a value is no state: code, configuration, the dataset, untouched frozen weights or the core's context."""
    return isinstance(value, _FIXED) or isroutine(value) or is_untouched(value)


def parts(value: Any) -> dict[Any, Any]:
    """What a container or an object holds, by key, position or attribute."""
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, nn.Module):
        holders = ("_parameters", "_buffers", "_modules")
        return {name: part for name, part in vars(value).items() if name in holders or not name.startswith("_")}
    if isinstance(value, torch.optim.Optimizer):
        return {"state": value.state_dict()["state"]}
    return {} if isinstance(value, Tensor) else getattr(value, "__dict__", {})


def held(method: Part, skip: tuple[type, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Every value of the method's state, once, with its path."""
    visited: dict[int, Any] = {}  # holding each value keeps its id from being reused
    ahead: list[tuple[str, Any]] = [("self", method)]
    while ahead:
        path, value = ahead.pop()
        if id(value) not in visited and not is_fixed(value) and not isinstance(value, skip):
            visited[id(value)] = value
            yield path, value
            ahead += reversed([(f"{path}.{key}", part) for key, part in parts(value).items()])


def settle(method: Method) -> None:
    """Has each network that the method holds take in what has been trained in it or through its hooks."""
    for network in [value for _, value in held(method, skip=(Tensor,)) if isinstance(value, Network)]:
        network.settle()


def host_facts(method: Method) -> dict[str, object]:
    """What a graph would freeze: plain values, and which tensors are held. The core's own choices are left out."""
    facts: dict[str, object] = host_random_state()
    for path, value in held(method, skip=(Buffer, Augmentation, Draws)):
        if isinstance(value, Tensor):
            facts[path] = value.data_ptr()
        elif isinstance(value, np.ndarray):
            facts[path] = value.tobytes()
        elif isinstance(value, np.random.Generator):
            facts[path] = value.bit_generator.state
        elif isinstance(value, torch.optim.Optimizer):
            facts[path] = [{**group, "params": None} for group in value.param_groups]
        elif isinstance(value, set):
            facts[path] = sorted(map(repr, value))
        for key, part in parts(value).items():
            if isinstance(part, int | float | str | bytes | np.generic | None):
                facts[f"{path}.{key}"] = part
    return facts


def kept_bytes(method: Method, image_bytes: int) -> int:
    """The bytes that survive from one step to the next. The buffer's images count as if it held them."""
    settle(method)
    arrays = sum(value.nbytes for _, value in held(method) if isinstance(value, Tensor | np.ndarray))
    return arrays + len(method.buffer) * image_bytes
