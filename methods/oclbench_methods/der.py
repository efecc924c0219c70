"""DER."""

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, option
from oclbench_methods.parts.losses import TwoMeansOptions, batch_weights


class DEROptions(TwoMeansOptions):
    """DER's options."""

    alpha: float = option(0.3, "α, the weight of matching stored logits", ge=0, tune=(0.03, 3))


class DER(Method):
    """Dark experience replay (Buzzega et al., NeurIPS 2020).

    The loss is cross-entropy on the stream batch, plus α·MSE between a replay batch's logits and those that were
    stored with its samples when they arrived.
    """

    name = "der"
    title = "DER"
    paper = "Buzzega et al., NeurIPS 2020"
    options: DEROptions

    def step(self, batch: Batch) -> Tensor:
        logits = self.logits(batch)
        loss = F.cross_entropy(logits, batch.labels)
        if self.buffer:
            replayed = min(self.settings.replay_batch, self.buffer.capacity)
            stream_weight, replay_weight = batch_weights(self.options, len(batch), replayed)
            loss = stream_weight * loss + replay_weight * self.replay_loss()
        self.descend(loss)
        self.buffer.add(batch, logits=self.logits_to_store(logits))
        return loss

    def replay_loss(self) -> Tensor:
        """The loss on a new replay batch."""
        replay = self.buffer.draw(self.settings.replay_batch)
        logits, stored = self.logits(replay), replay.extras["logits"]
        if self.settings.train_mask != "none":  # a class that is masked now, or was then, has nothing to match
            stored = stored.where(torch.minimum(logits, stored) > self.network.masked_logit, logits.detach())
        return self.options.alpha * F.mse_loss(logits, stored)

    def logits_to_store(self, logits: Tensor) -> Tensor:
        """What the buffer keeps of the stream batch's logits."""
        return logits
