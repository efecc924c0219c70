"""A-GEM."""

from torch import Tensor

from oclbench import Batch, Method
from oclbench_methods.parts.gradients import FlatGradients
from oclbench_methods.parts.weights import agem_weights


class AGEM(Method):
    """Averaged gradient episodic memory (Chaudhry et al., ICLR 2019).

    It descends the gradient g of the stream batch's cross-entropy. If g conflicts with the gradient r of a replay
    batch (g·r < 0), it descends g − (g·r / r·r) r instead.
    """

    name = "a-gem"
    title = "A-GEM"
    paper = "Chaudhry et al., ICLR 2019"

    def setup(self) -> None:
        self.gradients = FlatGradients(self)

    def step(self, batch: Batch) -> Tensor:
        loss = self.cross_entropy(batch)
        if replay := self.buffer.draw(self.settings.replay_batch):
            rows = self.gradients.of_each([self.cross_entropy(replay), loss])
            self.gradients.descend(agem_weights(rows @ rows.T) @ rows)
        else:
            self.descend(loss)
        self.buffer.add(batch)
        return loss
