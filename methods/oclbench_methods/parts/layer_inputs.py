"""The second moments of each layer's inputs, from which GPM and LPR shape that layer's gradient."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench import Batch, Network

Layer = nn.Conv2d | nn.Linear | nn.BatchNorm2d


@dataclass
class Moments:
    """The second moments of one layer's inputs."""

    total: Tensor  # ZᵀZ, where a row of Z is one input; for BatchNorm, one such matrix for each channel
    rows_per_image: int


def is_trained(layer: nn.Module) -> bool:
    return {parameter.requires_grad for parameter in layer.parameters()} == {True}


@torch.no_grad()
def input_moments(
    network: Network, batches: Iterable[Batch], layers: dict[str, Layer], *, ones: bool
) -> dict[str, Moments]:
    """The second moments of each layer's inputs, over raw images in evaluation mode.

    With `ones`, a layer that has a bias gets a last input of 1.
    """
    found: dict[str, Moments] = {}

    def collect(name: str, layer: Layer, arguments: tuple[Tensor]) -> None:
        (inputs,) = arguments
        with torch.autocast(inputs.device.type, enabled=False) if inputs.device.type != "meta" else nullcontext():
            rows = _rows(layer, inputs.to(layer.weight.dtype))
            if ones and layer.bias is not None:
                rows = F.pad(rows, (0, 1), value=1)
            total = rows.mT @ rows
        found[name] = Moments(total + found[name].total if name in found else total, rows.shape[-2] // len(inputs))

    hooks = [layer.register_forward_pre_hook(partial(collect, name)) for name, layer in layers.items()]
    try:
        with network.evaluating():
            for batch in batches:
                network(batch.images)
    finally:
        for hook in hooks:
            hook.remove()
    return found


def _rows(layer: Layer, inputs: Tensor) -> Tensor:
    """What the layer's weights multiply: patches, in the order of a flattened kernel, or normalised values."""
    if isinstance(layer, nn.Conv2d):
        assert not isinstance(layer.padding, str)
        return F.unfold(inputs, layer.kernel_size, layer.dilation, layer.padding, layer.stride).mT.flatten(0, 1)
    if isinstance(layer, nn.BatchNorm2d):
        normalised = F.batch_norm(inputs, layer.running_mean, layer.running_var, eps=layer.eps)
        return normalised.transpose(0, 1).flatten(1)[..., None]
    return inputs
