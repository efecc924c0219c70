"""The Gram matrix of several tasks' gradients from one backward pass.

The pass's arithmetic does not grow with the tasks, but its number of operations does: one for each layer and task.
The matrix itself takes a product for each pair of tasks.

A layer's weight gradient is a sum over rows, so it can be taken a task at a time. Without BatchNorm that is exact.
BatchNorm mixes the rows: the parts then serve to find task weights, but a step along them would ruin training.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional as F

from oclbench import Network

Layer = nn.Conv2d | nn.Linear
_CANCELLED_SHARE = 0.5  # chosen by the cosine with the exact update, which is flat from 0.3 to 0.6


@dataclass(frozen=True)
class Call:
    """One pass through a layer."""

    layer: Layer
    inputs: Tensor
    output: GradientEdge  # not the tensor, which the next layer may overwrite


def unknown_layer(network: nn.Module) -> str | None:
    """The first layer with parameters whose gradient cannot be split."""
    for name, layer in network.named_modules():
        if type(layer) is nn.Conv2d:
            is_known = layer.groups == 1 and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)
        else:
            is_known = type(layer) in (nn.Linear, nn.BatchNorm2d) or not list(layer.parameters(recurse=False))
        if not is_known and any(parameter.requires_grad for parameter in layer.parameters(recurse=False)):
            return f"{name} ({type(layer).__name__})"
    return None


@contextmanager
def watched(network: nn.Module) -> Iterator[list[Call]]:
    """Collects the layers' calls. BatchNorm's own few parameters are left out of the matrix."""
    calls = []

    def collect(layer: Layer, inputs: tuple[Tensor], output: Tensor) -> None:
        calls.append(Call(layer, inputs[0], get_gradient_edge(output)))

    layers = (layer for layer in network.modules() if isinstance(layer, Layer) and layer.weight.requires_grad)
    hooks = [layer.register_forward_hook(collect) for layer in layers]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


def grouped_gram(network: Network, calls: list[Call], total: Tensor, sizes: Sequence[int]) -> Tensor:
    """The Gram matrix of the tasks' gradients, from the sum of their losses. Rows are by task, `sizes` of each."""
    mixes_rows = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    with ExitStack() as stack:
        for call in calls:
            if mixes_rows and call.layer is network.head and call.inputs.requires_grad:
                stack.enter_context(call.inputs.register_hook(partial(_damped, sizes=sizes)))
        gradients = torch.autograd.grad(total, [call.output for call in calls], retain_graph=True)
    by_layer: dict[Layer, list[tuple[Tensor, Tensor]]] = defaultdict(list)
    for call, gradient in zip(calls, gradients, strict=True):
        by_layer[call.layer].append((call.inputs.detach().to(gradient.dtype), gradient))
    gram = total.new_zeros(len(sizes), len(sizes))
    for layer, passes in by_layer.items():
        rows = total.new_zeros(len(sizes), sum(parameter.numel() for parameter in layer.parameters()))
        for inputs, gradient in passes:
            if isinstance(layer, nn.Linear):
                _add_linear(rows, layer, inputs, gradient, sizes)
            else:
                _add_convolution(rows, layer, inputs, gradient, sizes, centre=mixes_rows)
        gram.addmm_(rows, rows.T)
    return gram


def _damped(gradient: Tensor, sizes: Sequence[int]) -> Tensor:
    """The features' gradient, with each task's mean drawn towards the batch's.

    For one task's loss alone, BatchNorm spreads the opposite of that mean over all rows, and this cancels much of
    its effect on the weights. The task's own rows hold too little of that, so they would overstate its gradient.
    """
    shifts = _CANCELLED_SHARE * (torch.stack([own.mean(0) for own in gradient.split(sizes)]) - gradient.mean(0))
    return gradient - torch.cat([shift.expand(size, -1) for shift, size in zip(shifts, sizes, strict=True)])


def _add_linear(rows: Tensor, layer: nn.Linear, inputs: Tensor, gradient: Tensor, sizes: Sequence[int]) -> None:
    if layer.bias is not None:
        inputs = F.pad(inputs, (0, 1), value=1)
    by_task = zip(inputs.split(sizes), gradient.split(sizes), strict=True)
    parts = [
        (own_gradient.flatten(0, -2).T @ own_inputs.flatten(0, -2)).flatten() for own_inputs, own_gradient in by_task
    ]
    torch._foreach_add_(rows.unbind(), parts)


def _add_convolution(
    rows: Tensor, layer: nn.Conv2d, inputs: Tensor, gradient: Tensor, sizes: Sequence[int], *, centre: bool
) -> None:
    """Under BatchNorm a true gradient ignores a shift of all inputs, so the split ones are made to as well."""
    if centre:
        inputs = _centred(inputs)
    weight, has_bias = layer.weight.detach().to(gradient.dtype), layer.bias is not None
    geometry = (layer.stride, layer.padding, layer.dilation, False, (0, 0), 1)
    totals, parts = [], []
    for row, own_inputs, own_gradient in zip(rows, inputs.split(sizes), gradient.split(sizes), strict=True):
        if not len(own_gradient):
            continue
        _, of_weight, of_bias = torch.ops.aten.convolution_backward(
            own_gradient, own_inputs, weight, weight.shape[:1], *geometry, (False, True, has_bias)
        )
        totals.append(row[: weight.numel()])
        parts.append(of_weight.permute(0, 2, 3, 1).flatten())  # as it lies in memory
        if has_bias:
            totals.append(row[weight.numel() :])
            parts.append(of_bias)
    torch._foreach_add_(totals, parts)


def _centred(maps: Tensor) -> Tensor:
    """The maps minus each channel's mean. It averages lines of pixels first, which is several times faster on a CPU."""
    pixels = maps.permute(0, 2, 3, 1)
    line = pixels.flatten(0, 1).mean(0)
    return (pixels - line.mean(0).expand_as(line).contiguous()).permute(0, 3, 1, 2)
