"""Differentiating through a step of SGD, as POCL and La-MAML do."""

import dataclasses
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F

from oclbench import Batch, Method, Network

Weights = Mapping[str, Tensor]


def logits_at(network: Network, weights: Weights, images: Tensor) -> Tensor:
    """A forward pass at other weights, on the batch's own statistics, that leaves the network as it was."""
    with network.frozen_statistics():
        logits: Tensor = functional_call(network, dict(weights), images)
    return logits


def adapted(weights: Weights, loss: Tensor, rate: float | Weights, clip: float | None = None) -> Weights:
    """The weights after one step on `loss`, at one rate or each its own, and still differentiable."""
    gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
    rates = rate if isinstance(rate, Mapping) else dict.fromkeys(weights, rate)
    return {
        name: weight - rates[name] * (gradient if clip is None else gradient.clamp(-clip, clip))
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
    }


def augmented(method: Method, batch: Batch) -> Batch:
    """The batch under one augmented view, for inner and outer passes to share."""
    return dataclasses.replace(batch, images=method.augment(batch.images))


@torch.no_grad()
def move_statistics(network: Network, batch: Batch) -> Tensor:
    """Updates BatchNorm's running statistics by a pass with no gradient, and returns its cross-entropy."""
    return F.cross_entropy(network(batch.images), batch.labels)
