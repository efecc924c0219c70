"""MEGA."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from oclbench import Batch, Method, Need, Options, option
from oclbench_methods.parts.gradients import FlatGradients
from oclbench_methods.parts.weights import mega_i_weights, mega_ii_weights


class MEGAOptions(Options):
    """MEGA's options."""

    variant: Literal["i", "ii"] = option("ii", "MEGA-I adds the memory's gradient; MEGA-II turns towards it")
    threshold: float = option(0.1, "for MEGA-I, the current loss at which the memory's gradient is taken alone", gt=0)


class MEGA(Method):
    """Mixed stochastic gradient (Guo et al., NeurIPS 2020).

    It mixes the gradients of cross-entropy on the stream batch and on a replay batch of past tasks, by the sizes of
    the two losses. The default is MEGA-II; `variant=i` gives MEGA-I.
    """

    name = "mega"
    title = "MEGA"
    paper = "Guo et al., NeurIPS 2020"
    needs = frozenset({Need.TASKS})
    readings = ("variant",)
    options: MEGAOptions

    def setup(self) -> None:
        self.gradients = FlatGradients(self)

    def step(self, batch: Batch) -> Tensor:
        loss = self.cross_entropy(batch)
        past = np.flatnonzero(self.buffer.tasks < self.task)
        if replay := self.buffer.take(self.random.permutation(past)[: self.settings.replay_batch], drawn_from=past):
            losses = [self.cross_entropy(replay), loss]
            rows = self.gradients.of_each(losses)
            self.gradients.descend(self._weights(rows @ rows.T, torch.stack(losses).detach()) @ rows)
        else:
            self.descend(loss)
        self.buffer.add(batch)
        return loss

    def _weights(self, gram: Tensor, losses: Tensor) -> Tensor:
        if self.options.variant == "i":
            return mega_i_weights(gram, losses, self.options.threshold)
        return mega_ii_weights(gram, losses)
