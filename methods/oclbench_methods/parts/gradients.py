"""Gradients as flat vectors, for methods that weigh or project them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from oclbench import Method


class FlatGradients:
    """A method's gradients as flat vectors: `of(loss)`, `of_each(losses)`, and a step along one, `descend(flat)`.

    Each parameter lies in its own memory order, so no copy has to transpose.
    """

    def __init__(self, method: Method) -> None:
        self.parameters: list[Tensor] = list(method.network.trainable().values())
        self._optimiser = method.optimiser
        self._sizes = [parameter.numel() for parameter in self.parameters]

    def zeros(self, *leading: int) -> Tensor:
        """A flat vector of zeros, or an array of them."""
        return self.parameters[0].new_zeros(*leading, sum(self._sizes))

    def parts(self, flat: Tensor) -> list[Tensor]:
        """Views of a flat vector, shaped and strided as the parameters; fused optimisers require both."""
        chunks = zip(flat.split(self._sizes), self.parameters, strict=True)
        return [chunk.as_strided(parameter.shape, parameter.stride()) for chunk, parameter in chunks]

    @torch.no_grad()
    def joined(self, tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
        """One flat vector from one tensor for each parameter."""
        flat = self.zeros() if out is None else out
        torch._foreach_copy_(self.parts(flat), list(tensors))
        return flat

    def weights(self) -> Tensor:
        """A flat copy of the parameters themselves."""
        return self.joined(self.parameters)

    def of(self, loss: Tensor, *, retain_graph: bool = False, out: Tensor | None = None) -> Tensor:
        """The flat gradient of `loss`."""
        gradients = torch.autograd.grad(loss, self.parameters, retain_graph=retain_graph, materialize_grads=True)
        return self.joined(gradients, out)

    def of_each(self, losses: Sequence[Tensor]) -> Tensor:
        """One row for each loss, by one backward pass each. The losses may share a forward pass."""
        rows = self.zeros(len(losses))
        for row, loss in enumerate(losses):
            self.of(loss, retain_graph=row < len(losses) - 1, out=rows[row])
        return rows

    def descend(self, flat: Tensor) -> None:
        """One step of the protocol's optimiser, with `flat` as the gradient."""
        for parameter, part in zip(self.parameters, self.parts(flat), strict=True):
            parameter.grad = part
        self._optimiser.step()
