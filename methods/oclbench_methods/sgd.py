"""Plain fine-tuning."""

from torch import Tensor

from oclbench import Batch, Method


class SGD(Method):
    """Plain fine-tuning: the lower bound of Wu et al., ICML 2024.

    The loss is cross-entropy on the stream batch. It does nothing against forgetting.
    """

    name = "sgd"
    title = "SGD"
    paper = "the lower bound of Wu et al., ICML 2024"
    replays = False

    def step(self, batch: Batch) -> Tensor:
        loss = self.cross_entropy(batch)
        self.descend(loss)
        return loss
