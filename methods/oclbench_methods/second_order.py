"""Convolutions whose second derivatives use the fast first-order kernels.

PyTorch's own rule finds a weight gradient's derivative by a convolution whose kernel is the whole feature map.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

Geometry = tuple[
    Any, Any, Any, bool, tuple[int, int], int
]  # stride, padding, dilation, transposed, its padding, groups


def _convolve(inputs: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    return torch.convolution(inputs, weight, None, *geometry)


def _slopes(slope: Tensor, inputs: Tensor, weight: Tensor, geometry: Geometry, wanted: Any) -> tuple[Any, Any]:
    found = torch.ops.aten.convolution_backward(slope, inputs, weight, None, *geometry, (*wanted, False))
    return found[0], found[1]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
        context.save_for_backward(inputs, weight)
        context.geometry = geometry
        return _convolve(inputs, weight, geometry)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> Any:
        return *_Slopes.apply(slope, *context.saved_tensors, context.geometry, context.needs_input_grad[:2]), None


class _Slopes(torch.autograd.Function):
    """A convolution's backward pass. It is bilinear, so its own is two convolutions and one more backward pass."""

    @staticmethod
    def forward(context: Any, slope: Tensor, inputs: Tensor, weight: Tensor, geometry: Geometry, wanted: Any) -> Any:
        context.save_for_backward(slope, inputs, weight)
        context.geometry, context.wanted = geometry, wanted
        return _slopes(slope, inputs, weight, geometry, wanted)

    @staticmethod
    @once_differentiable
    def backward(context: Any, of_inputs: Tensor | None, of_weight: Tensor) -> Any:
        (slope, inputs, weight), geometry = context.saved_tensors, context.geometry
        of_slope = _convolve(inputs, of_weight, geometry)
        if of_inputs is None:  # the first layer's images
            return of_slope, None, None, None, None
        of_slope += _convolve(of_inputs, weight, geometry)
        return of_slope, *_slopes(slope, of_inputs, of_weight, geometry, (True, True)), None, None


class FastSecondOrder(TorchFunctionMode):
    """For a forward pass that will be differentiated twice."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.conv2d or len(args) != 7 or isinstance(args[4], str) or not args[1].requires_grad:
            return func(*args, **(kwargs or {}))
        inputs, weight, bias, stride, padding, dilation, groups = args
        if inputs.device.type != "meta" and torch.is_autocast_enabled(inputs.device.type):
            inputs, weight = (each.to(torch.get_autocast_dtype(inputs.device.type)) for each in (inputs, weight))
        maps: Tensor = _Convolution.apply(inputs, weight, (stride, padding, dilation, False, (0, 0), groups))
        return maps if bias is None else maps + bias.to(maps.dtype)[:, None, None]
