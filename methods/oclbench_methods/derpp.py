"""DER++."""

from torch import Tensor

from oclbench import option
from oclbench_methods.der import DER, DEROptions


class DERppOptions(DEROptions):
    """DER++'s options."""

    alpha: float = option(0.2, "α, the weight of matching stored logits", ge=0, tune=(0.03, 3))
    beta: float = option(0.5, "β, the weight of cross-entropy on replayed labels", ge=0, tune=(0.1, 3))


class DERpp(DER):
    """Dark experience replay with labels too (Buzzega et al., NeurIPS 2020).

    The loss is DER's, plus β times the cross-entropy on a second, independent replay batch.
    """

    name = "der++"
    title = "DER++"
    options: DERppOptions

    def replay_loss(self) -> Tensor:
        loss = super().replay_loss()
        if self.options.beta:
            loss = loss + self.options.beta * self.cross_entropy(self.buffer.draw(self.settings.replay_batch))
        return loss
