"""MOSE."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench import Batch, Method, Need, Predictor, Settings, SetupError, option
from oclbench_methods.parts.class_means import nearest_class_mean
from oclbench_methods.parts.contrastive import ContrastiveOptions, classes_in_tasks, replay_size, supcon
from oclbench_methods.parts.drawing import draw_among
from oclbench_methods.parts.experts import SideBranch, initialise_convolutions
from oclbench_methods.parts.losses import cross_entropy_among
from oclbench_methods.parts.views import views_of

_ROWS = 4  # for each image: itself, its mirror image, and a view of both
_NETWORKS = ("resnet18", "reduced-resnet18", "tiny")  # those built in that have stages; none is pretrained
_NO_STAGES = f"its experts are a network's stages, and this one has fewer than two. Use one of: {', '.join(_NETWORKS)}."


class MOSEOptions(ContrastiveOptions):
    """MOSE's options."""

    views: Literal["unflipped", "light", "protocol"] = option(
        "unflipped", "the authors' crop and grey; the same with the flip that their code once had; or `augmentation`"
    )
    replay_per_class: int = option(7, "the most that is replayed for each class seen; 0 for no such limit", ge=0)
    distillation_weight: float = option(1.0, "the weight of the deepest expert's distillation", ge=0, tune=(0.1, 4))
    kaiming_start: bool = option(True, "give a built-in network's convolutions the authors' larger initial weights")


class MOSE(Method):
    """Multi-level online sequential experts (Yan et al., CVPR 2024).

    Each stage of the network is an expert. The loss is each expert's cross-entropy and supervised contrastive loss,
    plus the L2 distance from the deepest expert's projected unit features to each other expert's. It predicts by the
    nearest class mean. The predictor `moe` (MOE-MOSE) averages that prediction over the experts.
    """

    name = "mose"
    title = "MOSE"
    paper = "Yan et al., CVPR 2024"
    needs = frozenset({Need.TASKS})
    options: MOSEOptions

    @classmethod
    def objection(cls, settings: Settings, buffer: int) -> str | None:
        return _NO_STAGES if settings.network == "conv3" else None

    def setup(self) -> None:
        widths, features = self.network.stage_widths, self.network.head.in_features
        if len(widths) < 2:
            raise SetupError(_NO_STAGES)
        sizes = [widths[-1]] * (len(widths) - 1)
        self.branches = self.trained(nn.ModuleList(SideBranch(widths[stage:]) for stage in range(len(sizes))))
        self.heads = self.trained(nn.ModuleList(nn.Linear(size, self.classes) for size in sizes))
        self.projections = self.trained(
            nn.ModuleList(nn.Linear(size, self.options.projection_size) for size in [*sizes, features])
        )
        self.student = self.trained(nn.Linear(features, widths[-1]))
        self.view = views_of(self, self.options.views)
        if self.options.kaiming_start and self.settings.network in _NETWORKS:
            initialise_convolutions(self.network)

    def step(self, batch: Batch) -> Tensor:
        parts = [part for part in self._new_and_balanced(batch) if part]
        experts = self.experts(torch.cat([self._rows(part.images) for part in parts]))
        labels = torch.cat([part.labels.repeat(_ROWS) for part in parts])
        losses = [
            supcon(projection(features), labels, self.options.contrast_temperature)
            + self._cross_entropy(head(features), labels, _ROWS * len(parts[0]))
            for features, head, projection in zip(
                experts, [*self.heads, self.network.head], self.projections, strict=True
            )
        ]
        student = F.normalize(self.student(experts[-1]))
        gaps = [(student - F.normalize(teacher.detach())).norm() for teacher in experts[:-1]]
        loss = torch.stack(losses).sum() + self.options.distillation_weight * torch.stack(gaps).sum()
        self.descend(loss)
        self.buffer.add(batch)
        return loss

    def experts(self, images: Tensor) -> list[Tensor]:
        """Each expert's features, from one pass. The last are the network's own."""
        stages, features = self.network.stages(images)
        return [*(branch(maps) for branch, maps in zip(self.branches, stages[:-1], strict=True)), features]

    def _new_and_balanced(self, batch: Batch) -> tuple[Batch, Batch]:
        """Images of the current task; and, after the first task, of all tasks in proportion to their classes."""
        size, is_current = self.settings.replay_batch, self.buffer.tasks == self.task
        if not self.task:
            return batch + draw_among(self, is_current, size), batch[:0]
        new = batch + draw_among(self, is_current, max(0, size // 2 - self.settings.batch_size))
        past, seen = classes_in_tasks(self, self.task), classes_in_tasks(self, self.task + 1)
        current = batch[: size * (seen - past) // seen]
        count = replay_size(self, size - len(current), self.options.replay_per_class)
        return new, current + draw_among(self, ~is_current, count)

    def _rows(self, images: Tensor) -> Tensor:
        images = torch.cat([images, images.flip(3)])
        return torch.cat([images, self.view(images)])

    def _cross_entropy(self, logits: Tensor, labels: Tensor, new: int) -> Tensor:
        """The first `new` rows are of the current task, and any others are the balanced ones."""
        if not self.task:
            return F.cross_entropy(logits, labels)
        loss = cross_entropy_among(logits[:new], labels[:new], self.task_classes[self.task])
        return loss + 2 * F.cross_entropy(logits[new:], labels[new:]) if new < len(labels) else loss

    def predictor(self) -> Predictor:
        return nearest_class_mean(self.network.features, self.buffer, self.classes)

    def other_predictors(self) -> dict[str, Predictor]:
        """MOE-MOSE: the mean, over the experts, of the cosine with each class's mean in the buffer."""

        def units(images: Tensor) -> list[Tensor]:
            return [F.normalize(features) for features in self.experts(images)]

        stored = [(batch.labels, *units(batch.images)) for batch in self.buffer.batches()]
        labels, *by_expert = (torch.cat(each) for each in zip(*stored, strict=True))
        members = labels == torch.arange(self.classes, device=self.device)[:, None]
        means = torch.cat([F.normalize(members.to(each.dtype) @ each) for each in by_expert], dim=1) / len(by_expert)

        def predict(images: Tensor) -> Tensor:
            return (torch.cat(units(images), dim=1) @ means.T).masked_fill(~members.any(1), -torch.inf)

        return {"moe": predict}
