"""Finds what a method holds by walking its attributes, so that it writes no code to account for it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from oclbench.base.settings import Options
from oclbench.training.feed import Feed
from oclbench.training.method import Context, Method


def held(method: Method) -> Iterator[tuple[str, Any]]:
    """Every value reachable from the method, but for the dataset and the core's own books, with its path."""
    visited: dict[int, Any] = {}  # holding each value keeps its id from being reused

    def walk(path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Context | Feed | Options) or id(value) in visited:
            return
        if not isinstance(value, int | float | str | None):
            visited[id(value)] = value
        yield path, value
        for key, child in _children(value).items():
            yield from walk(f"{path}.{key}", child)

    return walk("self", method)


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, nn.Module):
        own = (
            *value.named_children(),
            *value.named_parameters(recurse=False),
            *value.named_buffers(recurse=False),
        )
        return dict(own)
    if isinstance(value, torch.optim.Optimizer):
        return {"state": value.state_dict()["state"]}
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, Tensor) or (callable(value) and hasattr(value, "__name__")):
        return {}
    return getattr(value, "__dict__", {})


def kept_bytes(method: Method, image_bytes: int) -> int:
    """What survives from one step to the next. The buffer's images count as if it held them."""
    arrays = sum(value.nbytes for _, value in held(method) if isinstance(value, Tensor | np.ndarray))
    return arrays + len(method.buffer) * image_bytes
