"""FairOCL: steps along gₙ + Σ wᵢgᵢ, with α-fair weights on the past tasks' gradients, and distils."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Need, Network, option
from oclbench_methods.distillation import DistillationOptions, Teacher
from oclbench_methods.gradients import FlatGradients
from oclbench_methods.weights import alpha_fair_weights


class FairOCLOptions(DistillationOptions):
    temperature: float = option(3.0, "τ of distillation", gt=0)
    ema_rate: float = option(0.1, "γ, the student's share in each update of the teacher", gt=0, lt=1)
    alpha: float = option(0.5, "α of fairness: 0 weighs tasks equally, large values tend to max-min", ge=0)
    weights: Literal["normalised", "written", "all-tasks"] = option(
        "normalised", "Eq. 7's root rescaled to mean 1, as it is, or with the current task as a column"
    )
    gradients: Literal["exact"] = option("exact", "how task gradients are found: one backward pass each")
    fair: bool = option(True, "weigh tasks; if off, take one mean over the joined batch")
    kd: bool = option(True, "distil from the teacher, and predict with the averaged weights")
    class_coverage: bool = option(False, "put every stored class into each replay batch", neutral=True)


class FairOCL(Method):
    name = "fairocl"
    title = "FairOCL"
    paper = "FairOCL: Fair Gradient Aggregation for Online Continual Learning (anonymous submission)"
    needs = frozenset({Need.TASKS})
    readings = ("weights", "gradients")
    options: FairOCLOptions

    def setup(self) -> None:
        self.teacher = Teacher(self.network, self.options) if self.options.kd else None
        self.gradients = FlatGradients(self)

    def step(self, batch: Batch) -> Tensor:
        replay = self.buffer.draw(self.settings.replay_batch, cover_classes=self.options.class_coverage)
        joined = replay + batch
        augmented = self.augment(joined.images)
        if self.teacher:
            losses = self.teacher.losses(joined, augmented)
        else:
            losses = F.cross_entropy(self.network(augmented), joined.labels, reduction="none")

        if self.options.fair:
            self._descend_fairly(losses, joined.tasks)
        else:
            self.descend(losses.mean())
        if self.teacher:
            self.teacher.update()
        self.buffer.add(batch)
        return losses.mean()

    def _descend_fairly(self, losses: Tensor, sample_tasks: np.ndarray) -> None:
        tasks = np.unique(sample_tasks)  # those present; the current one is last
        members = tasks[:, None] == sample_tasks
        task_losses = self.upload(members / members.sum(axis=1, keepdims=True)) @ losses
        if len(tasks) == 1 or self.options.alpha == 0:  # unit weights need no separate gradients
            weights = torch.ones_like(task_losses)
            self.descend(task_losses.sum())
        else:
            gradients = self.gradients.of_each(task_losses.unbind())
            weights = self._weights(gradients @ gradients.T)
            self.gradients.descend(weights @ gradients)
        self.trace("task_weights", weights, at=tasks)

    def _weights(self, gram: Tensor) -> Tensor:
        """A weight for each task present. The current task's, the last, is 1."""
        if self.options.weights == "all-tasks":
            weights = alpha_fair_weights(gram, self.options.alpha)
            return weights / weights[-1]
        past = alpha_fair_weights(gram[:-1, :-1], self.options.alpha)
        if self.options.weights == "normalised":
            past = past / past.mean()
        return F.pad(past, (0, 1), value=1)

    def predictor(self) -> Network:
        return self.teacher.averaged() if self.teacher else self.network
