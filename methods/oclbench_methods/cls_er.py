"""CLS-ER.

The defaults are those of POCL's code. The original has a decay of 0.999. Its stable average's chance is 0.1 on CIFAR-10
up to M=500, and both chances are at most 0.08 on TinyImageNet.
"""

from copy import deepcopy
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Network, Options, option
from oclbench_methods.parts.distillation import move_towards


class CLSEROptions(Options):
    """CLS-ER's options."""

    consistency_weight: float = option(
        0.15, "the weight of matching the averaged networks' logits", ge=0, tune=(0.015, 1.5)
    )
    plastic_chance: float = option(0.9, "the chance that a step updates the plastic network", ge=0, le=1, tune=(0.3, 1))
    stable_chance: float = option(0.8, "the chance that a step updates the stable network", ge=0, le=1, tune=(0.05, 1))
    decay: float = option(0.99, "the largest share of itself that an averaged network keeps in an update", ge=0, lt=1)
    predict_with: Literal["working", "stable", "plastic"] = option("working", "the network that is tested")


class CLSER(Method):
    """Replay with a fast and a slow moving average of the network (Arani et al., ICLR 2022).

    The loss is cross-entropy on the stream and replay batches together, plus w·MSE between each replayed image's
    logits and those of whichever average is surer of its label. Each average is updated at random steps.
    """

    name = "cls-er"
    title = "CLS-ER"
    paper = "Arani et al., ICLR 2022"
    readings = ("predict_with",)
    options: CLSEROptions

    def setup(self) -> None:
        self.plastic, self.stable = (deepcopy(self.network).requires_grad_(False) for _ in range(2))
        self.steps = 0

    def step(self, batch: Batch) -> Tensor:
        joined = batch + self.buffer.draw(self.settings.replay_batch)
        images = self.augment(joined.images)
        loss = F.cross_entropy(self.logits_of(joined, images), joined.labels)
        if self.buffer:
            replayed, labels = images[len(batch) :], joined.labels[len(batch) :]
            consistency = F.mse_loss(self.network(replayed), self._targets(replayed, labels))
            loss = loss + self.options.consistency_weight * consistency
        self.descend(loss)
        self.buffer.add(batch)

        self.steps += 1
        decay = min(1 - 1 / (self.steps + 1), self.options.decay)
        for network, chance in ((self.plastic, self.options.plastic_chance), (self.stable, self.options.stable_chance)):
            if self.random.random() < chance:
                move_towards(network, self.network, 1 - decay)
        return loss

    def _targets(self, images: Tensor, labels: Tensor) -> Tensor:
        """For each sample, the logits of whichever average is surer of its label."""
        stable, plastic = self.stable(images), self.plastic(images)
        of_stable, of_plastic = (logits.softmax(1).gather(1, labels[:, None]) for logits in (stable, plastic))
        return torch.where(of_stable > of_plastic, stable, plastic)

    def predictor(self) -> Network:
        return {"working": self.network, "stable": self.stable, "plastic": self.plastic}[self.options.predict_with]
