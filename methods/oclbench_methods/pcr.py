"""PCR."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Network, Options, option


class PCROptions(Options):
    """PCR's options."""

    cosine_temperature: float = option(0.09, "τ, which divides the cosines", gt=0, tune=(0.03, 0.5))


class PCR(Method):
    """Proxy-based contrastive replay (Lin et al., CVPR 2023), in the form that mkd_ocl has.

    Each class has a learnt proxy vector. The loss is cross-entropy on cos(feature, proxy)/τ, over the proxies of the
    samples in the stream batch, a replay batch and their augmented views. It predicts the nearest proxy.
    """

    name = "pcr"
    title = "PCR"
    paper = "Lin et al., CVPR 2023, as in mkd_ocl"
    options: PCROptions

    def step(self, batch: Batch) -> Tensor:
        parts = [part for part in (batch, self.buffer.draw(self.settings.replay_batch)) if part]
        cosines = torch.cat([self._cosines(torch.cat([part.images, self.augment(part.images)])) for part in parts])
        labels = torch.cat([part.labels.repeat(2) for part in parts])
        # Column j is row j's proxy, so a class counts once for each of its rows, and an absent one not at all.
        scores = cosines.index_select(1, labels) / self.options.cosine_temperature
        loss = F.cross_entropy(scores, torch.arange(len(labels), device=self.device))
        self.descend(loss)
        self.buffer.add(batch)
        return loss

    def _cosines(self, images: Tensor) -> Tensor:
        """The cosine of each image's features with each proxy, which is a row of the head's weights."""
        return _unit(self.network.features(images)) @ _unit(self.network.head.weight).T

    def read_out(self, network: Network, features: Tensor) -> Tensor:
        return _unit(features) @ _unit(network.head.weight).T / self.options.cosine_temperature

    def predictor(self) -> Callable[[Tensor], Tensor]:
        return self._cosines


def _unit(rows: Tensor) -> Tensor:
    lengths: Tensor = rows.norm(dim=1, keepdim=True)
    return rows / (lengths + 1e-6)
