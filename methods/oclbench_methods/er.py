"""ER."""

from typing import Literal

from torch import Tensor

from oclbench import Batch, Method, Options, option


class EROptions(Options):
    """ER's options."""

    passes: Literal["joint", "separate"] = option(
        "joint", "one mean over both batches, or a forward pass for each and the sum of two means"
    )


class ER(Method):
    """Experience replay (Rolnick et al., NeurIPS 2019).

    The loss is the mean cross-entropy over the stream batch and a replay batch together or, with `passes=separate`,
    the sum of each batch's mean.
    """

    name = "er"
    title = "ER"
    paper = "Rolnick et al., NeurIPS 2019"
    options: EROptions

    def step(self, batch: Batch) -> Tensor:
        replay = self.buffer.draw(self.settings.replay_batch)
        if replay and self.options.passes == "separate":
            loss = self.cross_entropy(batch) + self.cross_entropy(replay)
        else:
            loss = self.cross_entropy(replay + batch)
        self.descend(loss)
        self.buffer.add(batch)
        return loss
