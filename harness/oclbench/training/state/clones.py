"""A learner's state set aside on its device, to compare with or to go back to."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oclbench.training.learner import Learner
from oclbench.training.traces import Traced

State = dict[str, Any]


def present_state(learner: Learner, traced: list[Traced]) -> State:
    """The learner's snapshot, sharing its tensors, with what the last step `traced`."""
    return learner.snapshot() | {"traced": [(name, values, at.tolist()) for name, values, at in traced]}


def freeze(learner: Learner, traced: list[Traced]) -> State:
    return deepcopy(present_state(learner, traced))


def thaw(learner: Learner, frozen: State) -> list[Traced]:
    state = deepcopy(frozen)  # an optimiser keeps the very tensors that it is given
    learner.restore(state, rewinding=True)
    return [(name, values.to(learner.context.device), np.array(at)) for name, values, at in state["traced"]]


def first_difference(first: Any, second: Any) -> str | None:
    """The path to the first place where two nests of dictionaries, lists and tensors differ by a bit."""
    compared: set[int] = set()  # a snapshot may lead back to itself

    def find(one: Any, other: Any, path: list[str]) -> list[str] | None:
        if isinstance(one, Tensor) and isinstance(other, Tensor):
            is_same = one.shape == other.shape and torch.equal(_bytes_of(one), _bytes_of(other))
            return None if is_same else path
        if not (isinstance(one, dict | list | tuple) and type(one) is type(other)):
            return None if repr(one) == repr(other) else path
        if id(one) in compared:
            return None
        compared.add(id(one))
        ours, theirs = (each if isinstance(each, dict) else dict(enumerate(each)) for each in (one, other))
        found = (find(ours.get(key), theirs.get(key), [*path, str(key)]) for key in ours | theirs)
        return next(filter(None, found), None)

    path = find(first, second, [])
    return (path and ".".join(key for key in path if key not in ("parts", "data", "_modules", "_parameters"))) or None


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1).contiguous().view(torch.uint8)
