"""OCM."""

from copy import deepcopy

from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, option
from oclbench_methods.parts.contrastive import mean_among, replay_size
from oclbench_methods.parts.rotation_contrast import RotationContrast, RotationOptions, among_classmates


class OCMOptions(RotationOptions):
    """OCM's options."""

    logit_weight: float = option(1.0, "the weight of the squared change in past classes' logits", ge=0, tune=(0.1, 4))


class OCM(RotationContrast):
    """Online continual learning by mutual information (Guo et al., ICML 2022).

    The loss is a contrast of 16 rotated versions of each image, each rotation counting as a class, plus cross-entropy
    on the stream batch in task 1 and on a replay batch after it. A second contrast and an MSE tie the replayed
    images' features and past classes' logits to those of the network at the last task's end.
    """

    name = "ocm"
    title = "OCM"
    paper = "Guo et al., ICML 2022"
    options: OCMOptions

    def setup(self) -> None:
        super().setup()
        # As in the authors' code, the copy stays in training mode, and so normalises by each batch's statistics.
        self.old_network = deepcopy(self.network).requires_grad_(False)
        self.old_projection = deepcopy(self.projection).requires_grad_(False)

    def step(self, batch: Batch) -> Tensor:
        stream = self.versions(batch.images, batch.labels)
        if not self.task:
            loss, _ = self.contrast(stream)
            loss = loss + F.cross_entropy(self.logits_of(batch, self.view(batch.images)), batch.labels)
        else:
            replay = self.buffer.draw(replay_size(self, self.settings.replay_batch, self.options.replay_per_class))
            replayed = self.versions(replay.images, replay.labels)
            loss, (_, units) = self.contrast(stream, replayed)
            old_units = F.normalize(self.old_projection(self.old_network.features(replayed.images)))
            loss = loss + among_classmates(self.pair_losses(units[: len(old_units)] @ old_units.T), replayed.labels)
            loss = loss + self._logit_loss(replay)
        self.descend(loss)
        self.buffer.add(batch)
        return loss

    def _logit_loss(self, replay: Batch) -> Tensor:
        """Cross-entropy on the replay batch, plus the squared change in the past classes' logits."""
        logits = self.logits_of(replay, self.view(replay.images))
        changes = (logits - self.old_network(self.view(replay.images))).square()
        change = mean_among(changes, self.task_classes[: self.task].any(0, keepdim=True))
        return F.cross_entropy(logits, replay.labels) + self.options.logit_weight * change

    def end_task(self) -> None:
        self.old_network.load_state_dict(self.network.state_dict())
        self.old_projection.load_state_dict(self.projection.state_dict())
