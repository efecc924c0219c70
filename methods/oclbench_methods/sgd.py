"""Plain fine-tuning: the floor that shows what forgetting costs."""

from torch import Tensor

from oclbench import Batch, Method


class SGD(Method):
    name = "sgd"
    title = "SGD"
    paper = "the lower bound of Wu et al., ICML 2024"
    replays = False

    def step(self, batch: Batch) -> Tensor:
        loss = self.cross_entropy(batch)
        self.descend(loss)
        return loss
