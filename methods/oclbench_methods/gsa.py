"""GSA.

In task n, the current task's share of the balanced batch is 1/n, and at least one sample.
"""

from typing import Literal

import torch
from torch import Tensor

from oclbench import Batch, Method, Need, Options, grey, option
from oclbench_methods.parts.drawing import draw_among
from oclbench_methods.parts.losses import cross_entropy_among, masked_logits

_GREY_CHANCE = 0.2


class GSAOptions(Options):
    """GSA's options."""

    extra_samples: int = option(22, "buffer samples of the current task that join the stream batch", ge=0)
    unweighted_steps: int = option(5, "steps at the start of each task in which all classes weigh alike", ge=0)
    views: Literal["protocol", "mirrored"] = option(
        "protocol", "one view by `augmentation`; or a crop, sometimes grey, and its mirror image", neutral=True
    )


class GSA(Method):
    """Gradient self-adaptation (Guo et al., CVPR 2023), in the form that mkd_ocl has.

    The loss is cross-entropy within the current task, on the stream batch and 22 of that task's stored samples, plus
    twice the cross-entropy over the classes seen, on a batch that is balanced over tasks. There a class has the
    weight 2σ(A − 1), where A is the running ratio of the gradients that raise and that lower its logit.
    """

    name = "gsa"
    title = "GSA"
    paper = "Guo et al., CVPR 2023, as in mkd_ocl"
    needs = frozenset({Need.TASKS})
    options: GSAOptions

    def setup(self) -> None:
        # For each class, the running sums of the gradients that raise its logit and that lower it.
        self.raising = torch.zeros(self.classes, device=self.device)
        self.lowering = torch.zeros(self.classes, device=self.device)
        if self.options.views == "mirrored":
            self.crop, self.greys = self.new_augmentation("mild"), self.new_draws("grey")

    def step(self, batch: Batch) -> Tensor:
        tasks, size = self.task + 1, self.settings.replay_batch
        new = batch + draw_among(self, self.buffer.tasks == self.task, self.options.extra_samples, replace=True)
        past = draw_among(self, self.buffer.tasks < self.task, size * self.task // tasks, replace=True)
        mixed = past + new[: max(1, size // tasks)]
        loss = cross_entropy_among(*self._viewed(new), self.task_classes[self.task])
        loss = loss + 2 * self._across_tasks(*self._viewed(mixed))
        self.descend(loss)
        self.buffer.add(batch)
        return loss

    def _viewed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits and the label of each view."""
        if self.options.views == "protocol":
            return self.logits(batch), batch.labels
        crops = self.crop(batch.images)
        is_grey = self.greys(lambda random: random.random((len(batch), 1, 1, 1)) < _GREY_CHANCE)
        view, twice = torch.where(is_grey, grey(crops), crops), batch + batch
        return self.logits_of(twice, torch.cat([view, view.flip(3)])), twice.labels

    def _across_tasks(self, logits: Tensor, labels: Tensor) -> Tensor:
        log_chances = masked_logits(logits, self.task_classes[: self.task + 1].any(0)).log_softmax(1)
        is_label = labels[:, None] == torch.arange(self.classes, device=self.device)
        chances = log_chances.detach().exp()
        self.raising += ((1 - chances) * is_label).sum(0)
        self.lowering += (chances * ~is_label).sum(0)
        losses = -log_chances.gather(1, labels[:, None])[:, 0]
        if self.step_in_task < self.options.unweighted_steps:
            return losses.mean()
        rates = self.raising / self.lowering.clamp_min(1e-12)
        return (2 * torch.sigmoid(rates - 1)[labels] * losses).mean()
