"""A plug-in with one of each kind: a method, a buffer policy and a network.

bench run --table demo --plugin examples/balanced_replay.py
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench import Architecture, Batch, BufferPolicy, Method, Offer, Options, Settings, option


class AdjustedOptions(Options):
    strength: float = option(1.0, "τ, the weight of the classes' log frequencies", ge=0, tune=(0.25, 2))
    decay: float = option(0.9, "the share of the class counts that each step keeps", ge=0, lt=1)


class LogitAdjustedER(Method):
    """Replay with logit adjustment (Menon et al., ICLR 2021), so that frequent classes gain no advantage."""

    name = "er-la"
    title = "ER-LA"
    options: AdjustedOptions

    def setup(self) -> None:
        self.counts = torch.zeros(self.classes, device=self.device)

    def step(self, batch: Batch) -> Tensor:
        joined = batch + self.buffer.draw(self.settings.replay_batch)
        self.counts.mul_(self.options.decay).index_add_(0, joined.labels, self.counts.new_ones(len(joined)))
        loss = F.cross_entropy(self.logits(joined) + self.options.strength * self.counts.log1p(), joined.labels)
        self.descend(loss)
        self.buffer.add(batch)
        return loss


class Balanced(BufferPolicy):
    """A sample of a smaller class replaces one of the largest (GDumb's sampler; Prabhu et al., ECCV 2020)."""

    name = "balanced"

    def evict(self, offer: Offer) -> int | None:
        counts = np.bincount(offer.stored_labels, minlength=offer.label + 1)
        if counts[offer.label] + 1 >= counts.max():
            return None
        slots = np.flatnonzero(offer.stored_labels == counts.argmax())
        return int(slots[int(offer.chance * len(slots))])


class MLP(Architecture):
    name = "mlp"

    def body(self, settings: Settings, image_size: int) -> nn.Module:
        width = settings.width or 100
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * image_size**2, width), nn.LayerNorm(width), nn.ReLU())
