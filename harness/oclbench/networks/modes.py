"""Evaluation mode for a while: in a block, or for a pass that BatchNorm could not make in training mode."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm  # the only base of all its kinds


@contextmanager
def evaluating(layers: Iterable[nn.Module]) -> Iterator[None]:
    """Afterwards each layer has its own mode again. `train()` would also thaw those that were frozen."""
    modes = {layer: layer.training for layer in layers}
    for layer in modes:
        layer.training = False
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def tolerate_lone_values(layers: Iterable[object]) -> None:
    """BatchNorm cannot standardise one value a channel by itself. For such a pass, it uses its running statistics."""
    for layer in layers:
        if isinstance(layer, _BatchNorm):
            layer.register_forward_pre_hook(_rest)
            layer.register_forward_hook(_wake, always_call=True)


def _rest(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if layer.training and inputs and inputs[0].numel() == inputs[0].shape[1]:
        vars(layer).update(training=False, _is_resting=True)


def _wake(layer: nn.Module, *_: object) -> None:
    layer.training |= vars(layer).pop("_is_resting", False)
