"""Distillation from a teacher that is an exponential moving average (EMA) of the student."""

from copy import deepcopy
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Network, Options, SetupError, option


class DistillationOptions(Options):
    """The options of a `Teacher`."""

    kd_weight: float = option(5.5, "weight of distillation: λ in ER-MKD, β in FairOCL", ge=0, tune=(0.5, 20))
    temperature: float = option(4.0, "τ of distillation", gt=0, tune=(1, 8))
    ema_rate: float = option(
        0.01, "γ, the student's share in each update of the teacher", gt=0, lt=1, tune=(0.003, 0.3)
    )
    teacher_start: Literal["copy", "near-zero"] = option(
        "copy", "`near-zero` starts the teacher at γ/(1−γ) times the student, as ER-MKD's code does"
    )


class Teacher:
    """A moving average of a network's parameters, with the losses that distil from it.

    It stays in training mode, so it normalises by each batch's statistics.
    """

    def __init__(self, student: Network, options: DistillationOptions) -> None:
        self.student = student
        self.options = options
        self.network = deepcopy(student).requires_grad_(False)
        if options.teacher_start == "near-zero":
            own: list[Tensor] = [self.network.get_parameter(name) for name in student.trainable()]
            torch._foreach_mul_(own, options.ema_rate / (1 - options.ema_rate))

    def losses(self, batch: Batch, augmented: Tensor) -> Tensor:
        """Each sample's cross-entropy on the augmented view, plus the distillation of both views."""
        views = self.student(augmented), self.student(batch.images)
        distillation = self.distillation(self.network(augmented), *views)
        return F.cross_entropy(views[0], batch.labels, reduction="none") + distillation

    def distillation(self, of_teacher: Tensor, of_augmented: Tensor, of_raw: Tensor) -> Tensor:
        """Each sample's λτ²·KL from the teacher's logits, averaged over the student's two views."""
        tau, views = self.options.temperature, (of_augmented, of_raw)
        target = F.log_softmax(of_teacher / tau, dim=1)
        first, second = (
            F.kl_div(F.log_softmax(logits / tau, dim=1), target, reduction="none", log_target=True).sum(1)
            for logits in views
        )
        return self.options.kd_weight * (tau**2 * (first + second) / 2)

    def update(self) -> None:
        """Moves the teacher towards the student, by `ema_rate`."""
        move_towards(self.network, self.student, self.options.ema_rate)

    def averaged(self, share: float = 0.5) -> Network:
        """A new network, `share` of the way from student to teacher, with the student's BatchNorm statistics."""
        average = deepcopy(self.student)
        move_towards(average, self.network, share)
        return average


@torch.no_grad()
def move_towards(network: Network, target: Network, share: float | Tensor, *, statistics: bool = False) -> None:
    """Moves a network's parameters a `share` of the way to `target`'s; with `statistics`, BatchNorm's too."""
    own, theirs = (
        [*each.parameters(), *(values for values in each.buffers() if statistics and values.is_floating_point())]
        for each in (network, target)
    )
    if len(own) != len(theirs):
        raise SetupError(
            "the network and its average have different weights. In `setup`, add all layers and hooks first, "
            "and then copy the network or call `super().setup()`."
        )
    if isinstance(share, Tensor):  # `lerp` would take a kernel for each tensor
        torch._foreach_sub_(own, theirs)
        torch._foreach_mul_(own, 1 - share)
        torch._foreach_add_(own, theirs)
    else:
        torch._foreach_lerp_(own, theirs, share)
