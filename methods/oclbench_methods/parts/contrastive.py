"""The supervised contrastive loss, and what the methods that use it share."""

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Method, Options, option
from oclbench_methods.parts.losses import masked_logits


class ContrastiveOptions(Options):
    """Options for the contrastive loss's temperature and its projection head's size."""

    projection_size: int = option(128, "outputs of the projection head, which the contrastive loss sees", ge=1)
    contrast_temperature: float = option(0.07, "τ of the contrastive loss", gt=0, tune=(0.03, 0.5))


def supcon(projections: Tensor, labels: Tensor, temperature: float) -> Tensor:
    """The supervised contrastive loss (Khosla et al., NeurIPS 2020). A row alone in its class is no anchor."""
    units = F.normalize(projections)
    others = ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_chances = masked_logits(units @ (units.T / temperature), others).log_softmax(1)
    return -mean_among(log_chances, (labels[:, None] == labels) & others)


def mean_among(values: Tensor, chosen: Tensor) -> Tensor:
    """The mean, over the rows that have a chosen value, of the mean of each one's chosen values."""
    counts = chosen.sum(1)
    share_of_rows = (counts > 0).to(values.dtype).mean().clamp_min(1e-9)
    return ((values * chosen).sum(1) / counts.clamp_min(1)).mean() / share_of_rows


def classes_in_tasks(method: Method, tasks: int) -> int:
    """How many classes the first `tasks` tasks have."""
    if sizes := method.settings.task_sizes:
        return sum(sizes[:tasks])
    return method.classes * tasks // method.settings.tasks


def replay_size(method: Method, most: int, per_class: int) -> int:
    """A replay batch's size: `most`, capped at `per_class` for each class seen unless that is 0. Needs `TASKS`."""
    return min(most, per_class * classes_in_tasks(method, method.task + 1)) if per_class else most
