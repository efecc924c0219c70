"""GDumb."""

import math
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Need, Options, Predictor, option

_LONGEST_GRADIENT = 10.0
_WARM_UP_SHARE, _LOWEST_SHARE = 0.1, 0.01  # of the learning rate


class GDumbOptions(Options):
    """GDumb's options."""

    fit_epochs: int = option(256, "passes over the buffer in each fit; a power of 2 ends a cosine", ge=1, le=65536)
    cutmix_chance: float = option(0.5, "the chance that a batch is mixed by CutMix", ge=0, le=1, tune=(0, 1))


class GDumb(Method):
    """A greedy sampler and a learner that starts again (Prabhu et al., ECCV 2020).

    A step only fills a class-balanced buffer. After each task, a network is trained from scratch on that buffer, by
    cross-entropy with CutMix, and that network is tested.
    """

    name = "gdumb"
    title = "GDumb"
    paper = "Prabhu et al., ECCV 2020"
    needs = frozenset({Need.TASKS, Need.BUFFER_PASS, Need.REFIT})  # tasks only say when a fit is due
    options: GDumbOptions

    @classmethod
    def defaults_for(cls, protocol: str, dataset: str, buffer: int) -> dict[str, Any]:
        return {"buffer_policy": "greedy-balanced"}

    def setup(self) -> None:
        self.fitted = deepcopy(self.network)  # which keeps the initial weights

    def step(self, batch: Batch) -> Tensor:
        self.buffer.add(batch)
        return batch.images.new_zeros(())

    def end_task(self) -> None:
        if self.is_rehearsal:
            return
        self.fitted.load_state_dict(self.network.state_dict())
        optimiser, size = self.new_optimiser(self.fitted.parameters()), self.settings.replay_batch
        for epoch in range(self.options.fit_epochs):
            optimiser.param_groups[0]["lr"] = self.settings.lr * rate_share(epoch)
            slots = self.random.permutation(len(self.buffer))
            for start in range(0, len(slots), size):
                self._loss(self.buffer.take(slots[start : start + size])).backward()
                torch.nn.utils.clip_grad_norm_(self.fitted.parameters(), _LONGEST_GRADIENT)
                optimiser.step()
                optimiser.zero_grad()

    def predictor(self) -> Predictor:
        return self.fitted

    def _loss(self, batch: Batch) -> Tensor:
        views = self.augment(batch.images)
        if self.random.random() >= self.options.cutmix_chance:
            return F.cross_entropy(self.fitted(views), batch.labels)
        partners, side = self.upload(self.random.permutation(len(batch))), views.shape[-1]
        rows, columns = _box(self.random, side)
        mixed = views.clone()
        mixed[..., rows, columns] = views[partners][..., rows, columns]
        logits, share = self.fitted(mixed), (rows.stop - rows.start) * (columns.stop - columns.start) / side**2
        own, pasted = (F.cross_entropy(logits, labels) for labels in (batch.labels, batch.labels[partners]))
        return torch.lerp(own, pasted, share)


def rate_share(epoch: int) -> float:
    """The share of the learning rate in an epoch: a warm-up, then cosines that restart after 1, 2, 4, … epochs."""
    if not epoch:
        return _WARM_UP_SHARE
    period = 1 << (epoch.bit_length() - 1)
    return _LOWEST_SHARE + (1 - _LOWEST_SHARE) * (1 + math.cos(math.pi * (epoch - period) / period)) / 2


def _box(random: np.random.Generator, side: int) -> list[slice]:
    """A square with a uniform share of the area and a uniform centre, cut off at the image's edges."""
    half = int(side * math.sqrt(random.random())) // 2
    return [slice(max(0, centre - half), min(side, centre + half)) for centre in random.integers(side, size=2).tolist()]
