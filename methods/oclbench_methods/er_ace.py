"""ER-ACE."""

import torch
from torch import Tensor

from oclbench import Batch, Method, Need, Options, option
from oclbench_methods.parts.losses import cross_entropy_among


class ERACEOptions(Options):
    """ER-ACE's options."""

    plain_first_task: bool = option(True, "train the first task with no mask and no replay", neutral=True)
    unseen_among: int = option(
        0, "only this many classes, the first by number, compete while they are unseen; 0 for all", neutral=True, ge=0
    )


class ERACE(Method):
    """Experience replay with asymmetric cross-entropy (Caccia et al., ICLR 2022).

    The loss is the stream batch's cross-entropy over its own classes and those never seen, plus a replay batch's over
    all classes. So new classes do not push old ones aside. Task 1 has plain cross-entropy and no replay.
    """

    name = "er-ace"
    title = "ER-ACE"
    paper = "Caccia et al., ICLR 2022"
    needs = frozenset({Need.TASKS})  # only to know the first task
    options: ERACEOptions

    def setup(self) -> None:
        competing = getattr(self.options, "unseen_among", 0) or self.classes  # a subclass may have other options
        self.unseen = torch.arange(self.classes, device=self.device) < competing

    def step(self, batch: Batch) -> Tensor:
        self.unseen.index_fill_(0, batch.labels, False)
        if self.task == 0 and getattr(self.options, "plain_first_task", True):
            loss = self.cross_entropy(batch)
        else:
            present_or_unseen = self.unseen.index_fill(0, batch.labels, True)
            loss = cross_entropy_among(self.logits(batch), batch.labels, present_or_unseen)
            if replay := self.buffer.draw(self.settings.replay_batch):
                loss = loss + self.cross_entropy(replay)
        self.descend(loss)
        self.buffer.add(batch)
        return loss
