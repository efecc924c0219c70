"""Side branches that make an expert of each stage of a network, as in MOSE."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SideBranch(nn.Module):
    """MOSE's module from a stage's output to features. `widths` are `network.stage_widths` from that stage on."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.gate = nn.Sequential(*_halving(widths[0], widths[0]), nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True))
        self.align = nn.Sequential(*(layer for pair in pairwise(widths) for layer in _halving(*pair)))
        initialise_convolutions(self)
        self.to(memory_format=torch.channels_last)

    def forward(self, maps: Tensor) -> Tensor:
        gates = F.interpolate(self.gate(maps), maps.shape[2:], mode="bilinear").sigmoid()
        features: Tensor = self.align(gates * maps).mean((2, 3))
        return features


@torch.no_grad()
def initialise_convolutions(module: nn.Module) -> None:
    """Kaiming's normal weights, by fan-out. They are drawn on the CPU, so that every device gets the same."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.copy_(nn.init.kaiming_normal_(torch.empty(layer.weight.shape), mode="fan_out"))


def _halving(inputs: int, outputs: int) -> list[nn.Module]:
    return [*_separable(inputs, inputs, stride=2), *_separable(inputs, outputs, stride=1)]


def _separable(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
    depthwise = nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False)
    return [depthwise, nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
