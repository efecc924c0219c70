"""A network as a method sees it, and the layers and modes that every network shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm  # the only base of all its kinds

from oclbench.networks.hooks import Owner, Twins, brought_in, reached
from oclbench.networks.loans import is_untouched, shared_copy, touch
from oclbench.specs.settings import Settings

Stages = Sequence[tuple[nn.Module, int]]  # the last layer of each, and its channels
IN_STEP = ContextVar("in_step", default=False)  # where nothing may be read from the device
COMPETING: ContextVar[Tensor | None] = ContextVar("competing", default=None)  # in a step with a `train_mask`, by class


class Borrowing(nn.Module):
    """A module whose parameters, buffers and `state_dict` leave out a frozen backbone's untouched tensors."""

    def named_parameters(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, nn.Parameter]]:
        self.keep_up()
        return (each for each in super().named_parameters(*arguments, **options) if not is_untouched(each[1]))

    def named_buffers(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, Tensor]]:
        self.keep_up()
        return (each for each in super().named_buffers(*arguments, **options) if not is_untouched(each[1]))

    def state_dict(self, *arguments: Any, keep_vars: bool = False, **options: Any) -> Any:
        if "destination" in options:  # a part of a larger module's, which torch loads whole
            return super().state_dict(*arguments, keep_vars=keep_vars, **options)
        self.keep_up()
        state = super().state_dict(*arguments, keep_vars=True, **options)
        for name, value in list(state.items()):
            if is_untouched(value):
                del state[name]
            elif isinstance(value, Tensor) and not keep_vars:
                state[name] = value.detach()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        self.keep_up()
        untouched = {name: each for name, each in super().state_dict(keep_vars=True).items() if is_untouched(each)}
        for name in untouched.keys() & state_dict.keys():
            touch(untouched[name])
        keys = super().load_state_dict(state_dict, strict and not untouched, assign)
        keys.missing_keys[:] = [name for name in keys.missing_keys if name not in untouched]
        if strict and any(keys):
            raise RuntimeError(f"The state does not fit the network: {keys}")
        return keys

    def keep_up(self) -> None:
        """Notices what the method has touched, here or in a copy. It reads nothing from the device."""
        for child in self.children():
            if isinstance(child, Borrowing):
                child.keep_up()


class Pretrained(Borrowing, ABC):
    """A body that is made of a model from timm."""

    @abstractmethod
    def model(self) -> nn.Module: ...


class Network(Borrowing):
    """A body and a linear head. It takes a batch's images, augmented or not, and gives fp32 logits at any precision."""

    masked_logit: ClassVar[float] = -1000.0

    def __init__(self, body: nn.Module, head: nn.Linear, *, bf16: bool = False, stages: Stages = ()) -> None:
        super().__init__()
        self.body = body
        self.head = head
        self._bf16 = bf16
        self._stages = stages

    def features(self, images: Tensor) -> Tensor:
        """The body's output, which the head takes."""
        images = images.contiguous(memory_format=torch.channels_last)
        with torch.autocast(images.device.type, torch.bfloat16) if self._bf16 else nullcontext():
            features: Tensor = self.body(images)
        return features.to(images.dtype)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits

    @staticmethod
    def masked(logits: Tensor) -> Tensor:
        """The logits under the step's `train_mask`, with `masked_logit` (−1000) for the others. The head applies it."""
        competing = COMPETING.get()
        return logits if competing is None else logits.masked_fill(~competing, Network.masked_logit)

    def pretrained_model(self) -> nn.Module | None:
        """For `setup`: timm's model, if the body is one. Hooks on it, such as prompts, act in every later pass."""
        return self.body.model() if isinstance(self.body, Pretrained) else None

    def settle(self) -> None:
        """For the core: makes all that the method trains in the network, or through its hooks, a part of it."""
        self.keep_up()
        if not IN_STEP.get():
            for tensor in (*nn.Module.named_parameters(self), *nn.Module.named_buffers(self)):
                is_untouched(tensor[1], compare=True)
            if found := list(brought_in(self)):
                self.add_module("attached", nn.ModuleList([*getattr(self, "attached", ()), *found]))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy whose hooks use its own adapters and prompts, and that shares the untouched frozen weights."""
        self.settle()
        originals = list(reached(self))
        for value in originals:
            if isinstance(value, Owner):
                memo.setdefault(id(value), value)
            elif (shared := shared_copy(value)) is not None:
                memo.setdefault(id(value), shared)
            elif isinstance(value, Tensor) and not value.is_leaf:  # such as an output that a layer has kept
                memo.setdefault(id(value), value.detach())
        memo[id(self)] = copied = type(self).__new__(type(self))
        copied.__setstate__(deepcopy(self.__getstate__(), memo))  # type: ignore[no-untyped-call]
        Twins(originals, memo).rebind()
        return copied

    @property
    def stage_widths(self) -> list[int]:
        """The channels of each stage's output. Empty if the architecture names no stages."""
        return [width for _, width in self._stages]

    def stages(self, images: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each stage's output, and the features, from one pass."""
        outputs: list[Tensor] = []
        with ExitStack() as hooks:
            for layer, _ in self._stages:
                hooks.enter_context(layer.register_forward_hook(lambda _, __, output: outputs.append(output)))
            features = self.features(images)
        return [output.to(images.dtype) for output in outputs], features

    def trainable(self) -> dict[str, nn.Parameter]:
        """The parameters that are not frozen, by name."""
        self.settle()
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def evaluating(self) -> AbstractContextManager[None]:
        """Inside, the network is in evaluation mode: BatchNorm uses its running statistics."""
        return evaluating(self.modules())

    @contextmanager
    def frozen_statistics(self) -> Iterator[None]:
        """Inside, BatchNorm in training mode uses each batch's statistics and leaves its running ones alone."""
        layers = [
            layer for layer in self.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d)
        ]
        tracking = [layer for layer in layers if layer.track_running_stats and layer.training]
        for layer in tracking:
            layer.track_running_stats = False
        try:
            yield
        finally:
            for layer in tracking:
                layer.track_running_stats = True


class Standardise(nn.Module):
    """Subtracts the settings' channel means, and divides by their deviations."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(settings.mean).view(1, 3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(settings.std).view(1, 3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Resize(nn.Module):
    """Resizes the whole image to a square, with no crop, by Pillow's filters."""

    def __init__(self, size: int, interpolation: str = "bicubic") -> None:
        super().__init__()
        self._size, self._interpolation = (size, size), interpolation

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[-2:] == self._size:
            return images
        return F.interpolate(images, self._size, mode=self._interpolation, antialias=True)


@contextmanager
def evaluating(layers: Iterable[nn.Module]) -> Iterator[None]:
    """Inside, the layers are in evaluation mode. Each then gets its own mode back; `train()` would thaw frozen ones."""
    modes = {layer: layer.training for layer in layers}
    for layer in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def mask_logits(_head: nn.Module, _inputs: object, logits: Tensor) -> Tensor:
    """A forward hook for the head. It holds no state, so a teacher or a peer is masked as its student is."""
    return Network.masked(logits)


def tolerate_lone_values(layers: Iterable[object]) -> None:
    """Has BatchNorm use its running statistics for a pass with one value a channel, which it would refuse."""
    for layer in layers:
        if isinstance(layer, _BatchNorm):
            layer.register_forward_pre_hook(_rest)
            layer.register_forward_hook(_wake, always_call=True)


def _rest(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if layer.training and inputs and inputs[0].numel() == inputs[0].shape[1]:
        vars(layer).update(training=False, _is_resting=True)


def _wake(layer: nn.Module, *_: object) -> None:
    layer.training |= vars(layer).pop("_is_resting", False)
