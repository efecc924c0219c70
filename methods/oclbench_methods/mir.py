"""MIR."""

from contextlib import nullcontext
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Need, option
from oclbench_methods import logits_at
from oclbench_methods.parts.drawing import draw_among
from oclbench_methods.parts.losses import TwoMeansOptions, batch_weights


class MIROptions(TwoMeansOptions):
    """MIR's options."""

    candidates_per_sample: int = option(5, "samples that are scored for each one that is retrieved", ge=1, le=1000)
    retrieved: int = option(
        0,
        "samples chosen by interference, the rest at random; 0 for all. A replay batch of over 10 is given 10",
        neutral=True,
        ge=0,
    )
    pool: Literal["past-tasks", "buffer"] = option(
        "past-tasks", "where candidates come from: the authors' choice, or the whole buffer as in Mai et al.'s code"
    )
    scoring_statistics: bool = option(
        True, "let the pass that scores the candidates move BatchNorm's running statistics, as the authors' code does"
    )
    variant: Literal["authors", "rar"] = option(
        "authors", "RAR's code scores by the previous step's gradient, and trains in one forward pass", neutral=True
    )


class MIR(Method):
    """Maximally interfered retrieval (Aljundi et al., NeurIPS 2019).

    The loss is cross-entropy on the stream batch plus that on a replay batch. Of some candidates from the buffer, it
    replays those whose loss an SGD step on the stream batch would raise most.
    """

    name = "mir"
    title = "MIR"
    paper = "Aljundi et al., NeurIPS 2019"
    needs = frozenset({Need.TASKS})
    options: MIROptions

    def setup(self) -> None:
        if self.options.variant == "rar":
            self.last_gradients = {name: torch.zeros_like(weight) for name, weight in self.network.trainable().items()}

    def step(self, batch: Batch) -> Tensor:
        loss = self._rar_step(batch) if self.options.variant == "rar" else self._authors_step(batch)
        self.buffer.add(batch)
        return loss

    def _authors_step(self, batch: Batch) -> Tensor:
        self.optimiser.zero_grad()
        loss = self.cross_entropy(batch)
        loss.backward()
        if replay := self._replay_batch(self._gradients()):
            stream_weight, replay_weight = batch_weights(self.options, len(batch), len(replay))
            torch._foreach_mul_(list(self._gradients().values()), stream_weight)
            replay_loss = replay_weight * self.cross_entropy(replay)
            replay_loss.backward()
            loss = stream_weight * loss + replay_loss
        self.optimiser.step()
        return loss

    def _rar_step(self, batch: Batch) -> Tensor:
        replay = self._replay_batch(self.last_gradients)
        joined = replay + batch
        losses = F.cross_entropy(self.logits(joined), joined.labels, reduction="none")
        stream_weight, replay_weight = batch_weights(self.options, len(batch), len(replay))
        replay_loss = replay_weight * losses[: len(replay)].mean() if replay else 0
        loss = stream_weight * losses[len(replay) :].mean() + replay_loss
        self.descend(loss)
        for name, gradient in self._gradients().items():
            self.last_gradients[name].copy_(gradient)
        return loss

    def _gradients(self) -> dict[str, Tensor]:
        return {name: weight.grad for name, weight in self.network.trainable().items() if weight.grad is not None}

    def _replay_batch(self, gradients: dict[str, Tensor]) -> Batch:
        size = self.settings.replay_batch
        count = min(self.options.retrieved or size, size)
        if retrieved := self._candidates(self.options.candidates_per_sample * count):
            rises = self._interference(retrieved, gradients)
            retrieved = retrieved.select(rises.topk(min(count, len(retrieved))).indices)
        return retrieved + self.buffer.draw(size - count) if count < size else retrieved

    def _candidates(self, count: int) -> Batch:
        if self.options.pool == "buffer":
            return self.buffer.draw(count)
        return draw_among(self, self.buffer.tasks < self.task, count)

    @torch.no_grad()
    def _interference(self, candidates: Batch, gradients: dict[str, Tensor]) -> Tensor:
        """The rise in each one's loss after a plain SGD step, whatever the optimiser is."""
        weights = self.network.trainable()
        stepped = {name: weights[name].add(gradient, alpha=-self.settings.lr) for name, gradient in gradients.items()}
        after = F.cross_entropy(
            logits_at(self.network, stepped, candidates.images), candidates.labels, reduction="none"
        )
        with nullcontext() if self.options.scoring_statistics else self.network.frozen_statistics():
            return after - F.cross_entropy(self.network(candidates.images), candidates.labels, reduction="none")
