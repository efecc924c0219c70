"""The LwF add-on."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import AddOn, Need, Options, Update, option
from oclbench_methods import masked_logits


class LwFOptions(Options):
    """LwF's options."""

    alpha: float = option(1.0, "α, the weight of distillation", ge=0, tune=(0.1, 10))
    temperature: float = option(2.0, "T, by which both networks' logits are divided", gt=0, tune=(1, 4))


class LwF(AddOn):
    """Learning without forgetting (Li and Hoiem, ECCV 2016).

    From the second task on, it adds α·KL(old ‖ new) between two softmaxes at temperature T over the past tasks'
    classes. The old one is of the network as it was when the previous task ended, on the host's own views.
    """

    name = "lwf"
    title = "LwF"
    paper = "Li and Hoiem, ECCV 2016"
    needs = frozenset({Need.TASKS})
    options: LwFOptions

    def setup(self) -> None:
        # It stays in training mode, so that both networks normalise by the same batch.
        self.old = deepcopy(self.network).requires_grad_(False)

    def loss(self, update: Update) -> Tensor | None:
        if not self.task or not self.options.alpha:
            return None
        with torch.no_grad():
            old_logits = self.logits(update.views, self.old)
        past = self.task_classes[: self.task].any(0)
        old, new = (
            F.log_softmax(masked_logits(logits / self.options.temperature, past), dim=1)
            for logits in (old_logits, update.logits)
        )
        return self.options.alpha * F.kl_div(new, old, reduction="batchmean", log_target=True)

    def end_task(self) -> None:
        self.old.load_state_dict(self.network.state_dict())
