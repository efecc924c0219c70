"""MER."""

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Options, option
from oclbench_methods.parts.gradients import FlatGradients


class MEROptions(Options):
    """MER's options."""

    beta: float = option(1.0, "β, the share of each list's progress that is kept", gt=0, le=1, tune=(0.01, 1))
    gamma: float = option(1.0, "γ, the share of all lists' progress that is kept", gt=0, le=1, tune=(0.3, 1))
    lists: int = option(1, "lists for each stream sample, each a draw followed by the sample", ge=1)


class MER(Method):
    """Meta-experience replay (Riemer et al., ICLR 2019).

    For each stream sample, it descends cross-entropy one image at a time, on a replay batch and then that sample. As
    in Reptile, it keeps a share β of the change in the weights, and a share γ of the change over several such lists.
    """

    name = "mer"
    title = "MER"
    paper = "Riemer et al., ICLR 2019"
    options: MEROptions

    def setup(self) -> None:
        self.gradients = FlatGradients(self)

    def step(self, batch: Batch) -> Tensor:
        return torch.stack([self._learn(batch[row : row + 1]) for row in range(len(batch))]).mean()

    def _learn(self, sample: Batch) -> Tensor:
        start = self.gradients.weights()
        for _ in range(self.options.lists):
            list_start = self.gradients.weights()
            listed = self.buffer.draw(self.settings.replay_batch) + sample
            for row, view in enumerate(self.augment(listed.images).split(1)):
                one = listed[row : row + 1]
                loss = F.cross_entropy(self.logits_of(one, view), one.labels)
                self.descend(loss)
            self._keep(self.options.beta, list_start)
        self._keep(self.options.gamma, start)
        self.buffer.add(sample)
        return loss.detach()

    @torch.no_grad()
    def _keep(self, share: float, start: Tensor) -> None:
        torch._foreach_lerp_(self.gradients.parameters, self.gradients.parts(start), 1 - share)
