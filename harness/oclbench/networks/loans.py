"""Which of a frozen backbone's tensors a method has touched.

An untouched tensor is no part of a method's state, and copies of the network share its memory. Once it is unfrozen
or written to, it is state for the rest of the run, in the network and in all its copies.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from oclbench.support.errors import SetupError


@dataclass
class Loan:
    """What a network and its copies know of the model that they borrow."""

    forget_originals: Callable[[], None]
    touched: set[str] = field(default_factory=set)

    def __deepcopy__(self, _memo: object) -> Self:
        return self

    def borrow(self, model: nn.Module) -> nn.Module:
        """A copy of `model` that shares its memory."""
        tensors = (*model.named_parameters(), *model.named_buffers())
        return deepcopy(model, {id(tensor): _alias(_Tag(self, name, tensor)) for name, tensor in tensors})


@dataclass
class _Tag:
    loan: Loan
    name: str
    original: Tensor
    is_shared: bool = True
    version: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a tensor that is copied or saved apart from its network is an ordinary one


def _alias(tag: _Tag) -> Tensor:
    values = tag.original.data  # which counts its writes apart from the original's
    alias = nn.Parameter(values, requires_grad=False) if isinstance(tag.original, nn.Parameter) else values
    vars(alias)["_tag"] = replace(tag, is_shared=True, version=alias._version)
    return alias


def _tag_of(value: object) -> _Tag | None:
    return vars(value).get("_tag") if isinstance(value, Tensor) else None


def is_untouched(value: Any, *, compare: bool = False) -> bool:
    """Whether it is a borrowed tensor that is still as it was lent. If it no longer is, it becomes an ordinary one.

    Only `compare` notices a write through `.data`, and it reads from the device.
    """
    if not (tag := _tag_of(value)):
        return False
    is_written = value._version != tag.version
    if is_written and tag.is_shared:
        tag.loan.forget_originals()
        raise SetupError(
            f"a copy of the network wrote to {tag.name}, a frozen weight that copies share. "
            "Call the copy's `pretrained_model()` first, which gives it weights of its own."
        )
    if is_written or value.requires_grad or tag.name in tag.loan.touched or (compare and _differs(value, tag)):
        touch(value)
        return False
    return True


def _differs(tensor: Tensor, tag: _Tag) -> bool:
    return not (tag.is_shared or tensor.is_meta or torch.equal(tensor, tag.original.to(tensor.device)))


def touch(tensor: Tensor) -> None:
    """Makes it state, if it is borrowed."""
    if tag := _tag_of(tensor):
        unshare(tensor)
        tag.loan.touched.add(tag.name)
        del vars(tensor)["_tag"]


def unshare(tensor: Tensor) -> None:
    """Makes it safe to write to."""
    if (tag := _tag_of(tensor)) and tag.is_shared:
        tensor.data, tag.is_shared = tensor.data.clone(), False


def shared_copy(value: object) -> Tensor | None:
    """What stands for an untouched tensor in a copy of its network."""
    return _alias(tag) if is_untouched(value) and (tag := _tag_of(value)) else None
