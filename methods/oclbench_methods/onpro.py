"""OnPro.

To compare steps with the authors' code, ours was given the pairs and shares that theirs drew for mixup. Over 1,000
batches of its own draws, the share of images mixed was within 0.02 of theirs, and that of each pair of classes within
0.003.
"""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Need, option
from oclbench_methods.parts.contrastive import replay_size
from oclbench_methods.parts.losses import cross_entropy_among
from oclbench_methods.parts.rotation_contrast import RotationContrast, RotationOptions

Slots = NDArray[np.int64]
Mixes = tuple[Slots, Slots, NDArray[np.float64]]  # for each mixed image: its two slots, and the second one's share

_LARGEST_RANDOM_SHARE, _CLOSE_SHARE_BETA = 0.6, 0.4


class OnProOptions(RotationOptions):
    """OnPro's options."""

    prototype_temperature: float = option(0.5, "τ of the contrast between prototypes", gt=0, tune=(0.1, 1))
    random_mixes: float = option(
        0.9, "the share of the replay batch that is paired at random: 1 − α", ge=0, le=1, tune=(0.5, 1)
    )
    mix_chance: float = option(0.2, "the chance that a pair is mixed", ge=0, le=1, tune=(0.1, 1))
    mixed_labels: Literal["number", "larger"] = option(
        "number", "a mix's class in the contrast: a number between its two labels, or that of its larger share"
    )


class OnPro(RotationContrast):
    """Online prototype learning (Wei et al., ICCV 2023).

    The loss is OCM's contrast of rotated versions and its cross-entropy, plus a contrast between the classes' mean
    projections (prototypes) in two views. Replayed images are mixed in pairs: some at random, and the rest most often
    from the classes whose prototypes are close.
    """

    name = "onpro"
    title = "OnPro"
    paper = "Wei et al., ICCV 2023"
    needs = frozenset({Need.TASKS, Need.READ_BACK})  # the prototypes decide which samples the host draws
    options: OnProOptions

    def setup(self) -> None:
        super().setup()
        # Those of the last replay batch. A class that it lacked has zeros.
        self.prototypes = torch.zeros(self.classes, self.projection.out_features, device=self.device)

    def step(self, batch: Batch) -> Tensor:
        size = replay_size(self, self.settings.replay_batch, self.options.replay_per_class if self.task else 0)
        slots = self.random.choice(len(self.buffer), min(size, len(self.buffer)), replace=False)
        stream = self.versions(batch.images, batch.labels)
        if not self.task:
            loss, (units,) = self.contrast(stream)
        else:
            images, targets, labels = self._mixed(slots)
            loss, (units, _) = self.contrast(stream, self.versions(images, labels))
            loss = loss + F.cross_entropy(self.network(self.view(images)), targets)
        unrotated = units.unflatten(0, (2, -1))[:, : len(batch)]
        loss = loss + self._prototype_loss(unrotated, batch.labels)[0]
        if replay := self.buffer.take(slots, drawn_from=np.arange(len(self.buffer))):
            features = self.network.features(torch.cat([replay.images, self.view(replay.images)]))
            units = F.normalize(self.projection(features)).unflatten(0, (2, -1))
            replay_loss, prototypes = self._prototype_loss(units, replay.labels)
            loss = loss + replay_loss
            self.prototypes.copy_(prototypes.detach().mean(0))
        if not self.task:  # later, the head sees replayed images alone
            loss = loss + F.cross_entropy(self.logits_of(batch, self.view(batch.images)), batch.labels)
        self.descend(loss)
        self.buffer.add(batch)
        return loss

    def _prototype_loss(self, units: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The contrast between the class means of two views, and those means. `units` has a row for each view."""
        members = labels == torch.arange(self.classes, device=self.device)[:, None]
        prototypes = members.to(units.dtype) @ units / members.sum(1, keepdim=True).clamp_min(1)
        directions, is_present = F.normalize(prototypes.flatten(0, 1)), members.any(1).repeat(2)
        rows = torch.arange(len(directions), device=self.device)
        scores = directions @ directions.T / self.options.prototype_temperature
        losses = cross_entropy_among(scores, rows.roll(self.classes), is_present & (rows[:, None] != rows), "none")
        return (losses * is_present).sum() / is_present.sum(), prototypes

    def _mixed(self, slots: Slots) -> tuple[Tensor, Tensor, Tensor]:
        """As many mixed images, with their targets for cross-entropy and their labels for the contrast."""
        *pair, drawn = self._draw_mixes(slots) if self.step_in_task else (slots, slots, np.zeros(len(slots)))
        first, second, shares = self.buffer.take(pair[0]), self.buffer.take(pair[1]), self.upload(drawn)
        targets = [F.one_hot(each.labels, self.classes).to(shares.dtype) for each in (first, second)]
        label_shares = shares if self.options.mixed_labels == "number" else shares.round()
        return (
            first.images.lerp(second.images, shares[:, None, None, None]),
            targets[0].lerp(targets[1], shares[:, None]),
            first.labels + label_shares * (second.labels - first.labels),
        )

    def _draw_mixes(self, slots: Slots) -> Mixes:
        prototypes, labels, chance = self.prototypes.cpu().numpy(), self.buffer.labels, self.options.mix_chance
        classes = np.intersect1d(np.flatnonzero(np.abs(prototypes).sum(1) > 0), labels)
        at_random = int(self.options.random_mixes * len(slots)) if len(classes) > 1 else len(slots)
        first, second, shares = random_mixes(self.random, self.random.permutation(slots)[:at_random], chance)
        if at_random == len(slots):
            return first, second, shares
        members = [np.flatnonzero(labels == each) for each in classes]
        close = close_mixes(self.random, members, prototypes[classes], len(slots) - at_random, chance)
        return np.append(first, close[0]), np.append(second, close[1]), np.append(shares, close[2])


def random_mixes(random: np.random.Generator, slots: Slots, chance: float) -> Mixes:
    """Random pairs for mixup. `chance` applies to the batch and to each image, as in the authors' call of kornia."""
    is_mixed = (random.random() < chance) & (random.random(len(slots)) < chance)
    return slots, random.permutation(slots), is_mixed * random.uniform(0, _LARGEST_RANDOM_SHARE, len(slots))


def close_mixes(
    random: np.random.Generator, members: list[Slots], prototypes: NDArray[Any], count: int, chance: float
) -> Mixes:
    """`count` pairs for mixup, shared among pairs of classes by the softmax of 1/distance. `members` are slots."""
    pairs = np.stack(np.triu_indices(len(members), 1))
    closeness = 1 / np.linalg.norm(prototypes[pairs[0]] - prototypes[pairs[1]], axis=1).clip(1e-12)
    weights = np.exp(closeness - closeness.max())
    counts = (count * weights / weights.sum()).round().astype(np.int64)
    order, missing = random.permutation(len(counts)), count - counts.sum()
    counts[(order if missing > 0 else order[counts[order] > 0])[: abs(missing)]] += np.sign(missing)
    chosen = np.repeat(np.arange(len(counts)), counts)
    # The draws have one shape whatever the prototypes are, so that a peer's generator keeps step with its host's.
    sizes = np.array([len(each) for each in members])
    places = (sizes.cumsum() - sizes)[pairs[:, chosen]] + random.random((2, count)) * sizes[pairs[:, chosen]]
    first, second = np.concatenate(members)[places.astype(np.int64)]
    is_mixed = random.random(len(counts)) < chance
    return first, second, is_mixed[chosen] * random.beta(_CLOSE_SHARE_BETA, _CLOSE_SHARE_BETA, count)
