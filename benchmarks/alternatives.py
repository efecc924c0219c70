"""Ways to go faster that the product does not take, as sides for a race."""

from copy import deepcopy

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from oclbench.training.registry import network_of
from sides import floor

_EVALUATED_AT_ONCE = 256


def compiled_floor(case, device):
    """It compiles in its first step."""
    return floor(case, device, wrap=torch.compile)


def evaluation(case, device, fold=False):
    network = network_of(case.setup).to(device).eval().requires_grad_(False)
    images = torch.rand(_EVALUATED_AT_ONCE, 3, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    predict = _folded(network) if fold else network
    torch.testing.assert_close(predict(images[:2]), network(images[:2]), atol=1e-3, rtol=0)
    return lambda: predict(images)


def folded_evaluation(case, device):
    return evaluation(case, device, fold=True)


def _folded(network):
    network = deepcopy(network)
    for layers in [each for each in network.modules() if isinstance(each, nn.Sequential)]:
        for at in range(1, len(layers)):
            if isinstance(layers[at], nn.BatchNorm2d):
                layers[at - 1], layers[at] = fuse_conv_bn_eval(layers[at - 1], layers[at]), nn.Identity()
    return network
