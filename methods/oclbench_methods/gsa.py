"""GSA: one loss within the current task, and one across tasks that is reweighted by each class's gradients."""

import torch
from torch import Tensor

from oclbench import Batch, Method, Need, Options, option
from oclbench_methods.parts.drawing import draw_among
from oclbench_methods.parts.losses import cross_entropy_among, masked_logits


class GSAOptions(Options):
    extra_samples: int = option(22, "buffer samples of the current task that join the stream batch", ge=0)
    unweighted_steps: int = option(5, "steps at the start of each task in which all classes weigh alike", ge=0)


class GSA(Method):
    name = "gsa"
    title = "GSA"
    paper = "Guo et al., CVPR 2023, as in mkd_ocl"
    needs = frozenset({Need.TASKS})
    options: GSAOptions

    def setup(self) -> None:
        # For each class, the running sums of the gradients that raise its logit and that lower it.
        self.raising = torch.zeros(self.classes, device=self.device)
        self.lowering = torch.zeros(self.classes, device=self.device)

    def step(self, batch: Batch) -> Tensor:
        tasks, size = self.task + 1, self.settings.replay_batch
        new = batch + draw_among(self, self.buffer.tasks == self.task, self.options.extra_samples, replace=True)
        past = draw_among(self, self.buffer.tasks < self.task, size * self.task // tasks, replace=True)
        mixed = past + new[: max(1, size // tasks)]
        loss = cross_entropy_among(self.logits(new), new.labels, self.task_classes[self.task])
        loss = loss + 2 * self._across_tasks(mixed)
        self.descend(loss)
        self.buffer.add(batch)
        return loss

    def _across_tasks(self, mixed: Batch) -> Tensor:
        log_chances = masked_logits(self.logits(mixed), self.task_classes[: self.task + 1].any(0)).log_softmax(1)
        is_label = mixed.labels[:, None] == torch.arange(self.classes, device=self.device)
        chances = log_chances.detach().exp()
        self.raising += ((1 - chances) * is_label).sum(0)
        self.lowering += (chances * ~is_label).sum(0)
        losses = -log_chances.gather(1, mixed.labels[:, None])[:, 0]
        if self.step_in_task < self.options.unweighted_steps:
            return losses.mean()
        rates = self.raising / self.lowering.clamp_min(1e-12)
        return (2 * torch.sigmoid(rates - 1)[mixed.labels] * losses).mean()
