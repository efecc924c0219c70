"""FairOCL.

The weighting follows FairGrad, but has neither its factor K nor its clipping, since Algorithm 1 has neither. A task
with no sample in the batch is left out (Eq. 1, Eq. 9 and A.5). The paper does not state its views or its KL term; they
are ER-MKD's because Table 4's KD-only row is near ER-MKD. The optimiser is §5.1's Adam, though Algorithm 1 shows a
plain step.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Need, Network, SetupError, option
from oclbench_methods.parts.distillation import DistillationOptions, Teacher
from oclbench_methods.parts.gradients import FlatGradients
from oclbench_methods.parts.grouped import grouped_gram, unknown_layer, watched
from oclbench_methods.parts.weights import alpha_fair_weights


class FairOCLOptions(DistillationOptions):
    """FairOCL's options."""

    temperature: float = option(3.0, "τ of distillation", gt=0, tune=(1, 8))
    ema_rate: float = option(0.1, "γ, the student's share in each update of the teacher", gt=0, lt=1, tune=(0.003, 0.3))
    alpha: float = option(
        0.5, "α of fairness: 0 weighs tasks equally, large values tend to max-min", ge=0, tune=(0.1, 5)
    )
    weights: Literal["normalised", "written", "all-tasks"] = option(
        "normalised", "Eq. 7's root rescaled to mean 1, as it is, or with the current task as a column"
    )
    gradients: Literal["exact", "grouped"] = option(
        "exact", "the task gradients behind the weights: a backward pass each, or one pass split by task"
    )
    fair: bool = option(True, "weigh tasks; if off, take one mean over the joined batch")
    kd: bool = option(True, "distil from the teacher, and predict with the averaged weights")
    class_coverage: bool = option(False, "put every stored class into each replay batch", neutral=True)


class FairOCL(Method):
    """Fair gradient aggregation for online continual learning (an anonymous submission).

    Each sample of the stream and replay batches has ER-MKD's loss: cross-entropy plus β times distillation. With gᵢ
    the gradient of task i's mean loss and n the current task, it descends gₙ + Σ wᵢgᵢ, where the past tasks' weights
    w are α-fair. It predicts as ER-MKD does. The options `fair` and `kd` switch the two parts off.
    """

    name = "fairocl"
    title = "FairOCL"
    paper = "FairOCL: Fair Gradient Aggregation for Online Continual Learning (anonymous submission)"
    revision = 2
    needs = frozenset({Need.TASKS})
    readings = ("weights", "gradients")
    cheaper = {"gradients": "grouped"}
    options: FairOCLOptions

    def setup(self) -> None:
        if self.options.gradients == "grouped" and (layer := unknown_layer(self.network)):
            raise SetupError(f"gradients=grouped cannot split the gradient of {layer}. Use gradients=exact.")
        self.teacher = Teacher(self.network, self.options) if self.options.kd else None
        self.gradients = FlatGradients(self)

    def step(self, batch: Batch) -> Tensor:
        replay = self.buffer.draw(self.settings.replay_batch, cover_classes=self.options.class_coverage)
        joined = replay + batch
        augmented = self.augment(joined.images)
        if not self.options.fair:
            losses = self._losses(joined, augmented)
            self.descend(losses.mean())
        elif self.options.gradients == "grouped" and self._needs_gram:
            losses = self._grouped_step(joined, augmented)
        else:
            losses = self._exact_step(joined, augmented)
        if self.teacher:
            self.teacher.update()
        self.buffer.add(batch)
        return losses.mean()

    @property
    def _needs_gram(self) -> bool:
        return self.task > 0 and self.options.alpha > 0

    def _losses(self, joined: Batch, augmented: Tensor) -> Tensor:
        if self.teacher:
            return self.teacher.losses(joined, augmented)
        return F.cross_entropy(self.network(augmented), joined.labels, reduction="none")

    def _by_task(self, losses: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each task's mean loss, and whether it has a sample here. A mask keeps the shapes fixed within a task."""
        members = self.task_classes[: self.task + 1].index_select(1, labels).to(losses.dtype)
        counts = members.sum(1)
        return members @ losses / counts.clamp_min(1), counts > 0

    def _exact_step(self, joined: Batch, augmented: Tensor) -> Tensor:
        losses = self._losses(joined, augmented)
        task_losses, present = self._by_task(losses, joined.labels)
        if self._needs_gram:
            gradients = self.gradients.of_each(task_losses.unbind())
            weights = self._weights(gradients @ gradients.T, present)
            self.gradients.descend(weights @ gradients)
        else:
            weights = torch.ones_like(task_losses)
            self.descend(task_losses.sum())
        self.trace("task_weights", weights, where=present)
        return losses

    def _grouped_step(self, joined: Batch, augmented: Tensor) -> Tensor:
        """One backward pass for the weights, and one for the exact gradient of the weighted loss."""
        order = np.argsort(joined.tasks, kind="stable")
        joined, augmented = joined[order], augmented[self.upload(order)]
        with watched(self.network) as calls:
            losses = self._losses(joined, augmented)
        task_losses, present = self._by_task(losses, joined.labels)
        sizes = np.bincount(joined.tasks, minlength=self.task + 1).tolist()
        weights = self._weights(grouped_gram(self.network, calls, task_losses.sum(), sizes), present)
        self.descend(weights @ task_losses)
        self.trace("task_weights", weights, where=present)
        return losses

    def _weights(self, gram: Tensor, present: Tensor) -> Tensor:
        """The current task's weight, the last, is 1. An absent task's is 0."""
        gram = gram + torch.diag(~present)  # it is orthogonal to the rest, so their root stays as it is
        if self.options.weights == "all-tasks":
            weights = alpha_fair_weights(gram, self.options.alpha) * present
            return weights / weights[-1]
        past = alpha_fair_weights(gram[:-1, :-1], self.options.alpha) * present[:-1]
        if self.options.weights == "normalised":
            past = torch.where(present[:-1], past * present[:-1].sum() / past.sum(), 0)
        return F.pad(past, (0, 1), value=1)

    def predictor(self) -> Network:
        return self.teacher.averaged() if self.teacher else self.network
