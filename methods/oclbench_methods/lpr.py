"""LPR."""

import torch
from torch import Tensor, nn

from oclbench import Need, option
from oclbench_methods.er import ER, EROptions
from oclbench_methods.parts.layer_inputs import Layer, input_moments, is_trained

_IMAGES_PER_PASS = 100


class LPROptions(EROptions):
    """LPR's options."""

    omega: float = option(4.0, "ω₀, the strength of the preconditioner", ge=0, tune=(0.04, 100))
    patch_exponent: float = option(2.0, "β: a layer with P patches an image has the strength ω₀/P^β", ge=0)
    refresh_every: int = option(10, "steps between passes over the buffer", ge=1)


class LPR(ER):
    """Layerwise proximal replay (Yoo et al., ICML 2024).

    The loss is ER's. Each layer's gradient is multiplied by (I + ω ZᵀZ/m)⁻¹, where Z holds the layer's inputs over
    the buffer's m images, so that a step changes their activations little.
    """

    name = "lpr"
    title = "LPR"
    paper = "Yoo et al., ICML 2024"
    needs = frozenset({Need.BUFFER_PASS})
    options: LPROptions

    def setup(self) -> None:
        self.layers = {
            name: each for name, each in self.network.named_modules() if isinstance(each, Layer) and is_trained(each)
        }
        self.inverses: dict[str, Tensor] = {}
        self.steps = 0

    def descend(self, loss: Tensor) -> None:
        self.optimiser.zero_grad()
        self.with_add_ons(loss).backward()
        if self.buffer and (not self.inverses or self.steps % self.options.refresh_every == 0):
            self._refresh()
        for name, inverse in self.inverses.items():
            _precondition(self.layers[name], inverse)
        self.optimiser.step()
        self.steps += 1

    def _refresh(self) -> None:
        """Λ⁻¹ for each layer, where Λ = I + (ω₀/P^β) ZᵀZ/m over the buffer's m images."""
        batches = self.buffer.batches(_IMAGES_PER_PASS)
        for name, moments in input_moments(self.network, batches, self.layers, ones=True).items():
            strength = self.options.omega / moments.rows_per_image**self.options.patch_exponent / len(self.buffer)
            identity = torch.eye(moments.total.shape[-1], device=self.device)
            self.inverses[name] = torch.linalg.inv_ex(identity + strength * moments.total).inverse


def _precondition(layer: Layer, inverse: Tensor) -> None:
    """Multiplies [weight gradient, bias gradient] by `inverse` from the right, in place."""
    gradients = [parameter.grad for parameter in layer.parameters() if parameter.grad is not None]
    columns = [gradient.reshape(len(gradient), -1) for gradient in gradients]
    joined = torch.cat(columns, dim=1)
    joined = (joined[:, None] @ inverse)[:, 0] if isinstance(layer, nn.BatchNorm2d) else joined @ inverse
    for gradient, part in zip(gradients, joined.split([each.shape[1] for each in columns], dim=1), strict=True):
        gradient.copy_(part.reshape(gradient.shape))
