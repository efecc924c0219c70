"""EWC."""

import torch
from torch import Tensor

from oclbench import Batch, Method, Need, Options, option
from oclbench_methods.parts.gradients import FlatGradients


class EWCOptions(Options):
    """EWC's options."""

    penalty: float = option(10.0, "λ, the weight of the penalty", ge=0, tune=(0.1, 1000))
    fisher_decay: float = option(1.0, "γ, the share of earlier tasks' Fisher information that is kept", ge=0, le=1)


class EWC(Method):
    """Online elastic weight consolidation (Schwarz et al., ICML 2018, after Kirkpatrick et al., 2017).

    The loss is cross-entropy on the stream batch plus λ Σ F(θ − θ₀)², where θ₀ are the weights at the last task's
    end. After each task, their importance becomes F ← γF + mean p(y|x)(∇log p(y|x))².
    """

    name = "ewc"
    title = "EWC"
    paper = "Schwarz et al., ICML 2018, after Kirkpatrick et al., 2017"
    needs = frozenset({Need.TASKS, Need.SECOND_PASS})
    replays = False
    options: EWCOptions

    def setup(self) -> None:
        self.gradients = FlatGradients(self)
        self.fisher = self.gradients.zeros()
        self.anchor = self.gradients.zeros()

    def step(self, batch: Batch) -> Tensor:
        loss = self.cross_entropy(batch)
        drift = self.gradients.weights() - self.anchor
        pull = self.options.penalty * self.fisher * drift
        self.gradients.descend(self.gradients.of(loss).add_(pull, alpha=2))  # the penalty is λ Σ F·drift²
        return loss + pull @ drift

    def end_task(self) -> None:
        if self.task + 1 == self.settings.tasks:
            return
        total, gradient, count = self.gradients.zeros(), self.gradients.zeros(), 0
        with self.network.evaluating():  # or single images would drag BatchNorm's statistics about
            for sample in self.revisit(batch_size=1):
                loss = self.cross_entropy(sample)
                self.gradients.of(loss, out=gradient)
                total.addcmul_(gradient.square_(), torch.exp(-loss.detach()))  # weighted by p(y|x)
                count += 1
        self.fisher.mul_(self.options.fisher_decay).add_(total / max(count, 1))
        self.anchor.copy_(self.gradients.weights())
