"""DER++: replays the logits that a sample had when it arrived, and on a second draw its label."""

from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Options, option


class DERppOptions(Options):
    alpha: float = option(0.2, "α, the weight of matching stored logits", ge=0)
    beta: float = option(0.5, "β, the weight of cross-entropy on replayed labels", ge=0)


class DERpp(Method):
    name = "der++"
    title = "DER++"
    paper = "Buzzega et al., NeurIPS 2020"
    options: DERppOptions

    def step(self, batch: Batch) -> Tensor:
        logits = self._logits(batch)
        loss = F.cross_entropy(logits, batch.labels)
        if self.buffer:
            replay = self.buffer.draw(self.settings.replay_batch)
            loss = loss + self.options.alpha * F.mse_loss(self._logits(replay), replay.extras["logits"])
        if self.buffer and self.options.beta:
            replay = self.buffer.draw(self.settings.replay_batch)
            loss = loss + self.options.beta * F.cross_entropy(self._logits(replay), replay.labels)
        self.descend(loss)
        self.buffer.add(batch, logits=logits)
        return loss

    def _logits(self, batch: Batch) -> Tensor:
        logits: Tensor = self.network(self.augment(batch.images))
        return logits
