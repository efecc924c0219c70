"""Differentiating through a step of SGD, as POCL's hyper-gradients do."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.func import functional_call

from oclbench import Network

Weights = Mapping[str, Tensor]


def logits_at(network: Network, weights: Weights, images: Tensor) -> Tensor:
    """A forward pass at other weights, on the batch's own statistics, that leaves the network as it was."""
    with network.frozen_statistics():
        logits: Tensor = functional_call(network, dict(weights), images)
    return logits


def adapted(weights: Weights, loss: Tensor, rate: float, clip: float | None = None) -> Weights:
    """The weights after one step on `loss`, still differentiable through the gradient (second order)."""
    gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
    return {
        name: weight - rate * (gradient if clip is None else gradient.clamp(-clip, clip))
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
    }
