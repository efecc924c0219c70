"""POCL.

Passes after the trial step use the batch's own BatchNorm statistics, as in the authors' code. That code logs the last
task's inner loss, whereas we log the loss on the query.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from oclbench import Batch, Method, Need, Options, option
from oclbench_methods.parts.gradients import FlatGradients
from oclbench_methods.parts.losses import cross_entropy_among
from oclbench_methods.parts.meta_learning import adapted, augmented, logits_at, move_statistics
from oclbench_methods.parts.second_order import FastSecondOrder
from oclbench_methods.parts.weights import min_norm_weights, min_norm_weights_on_host

Loss = Callable[[Tensor, Tensor], Tensor]

# Constants of the released code.
_IDLE_STEPS = 6
_INNER_CLIP, _SUM_CLIP = 2.0, 10.0
_FULL_LOSS_ROWS = 300
_COMPARED_COORDINATES = 3210


class POCLOptions(Options):
    """POCL's options."""

    reading: Literal["paper", "released"] = option("paper", "the paper's algorithm, or the authors' code")
    inner_lr: float = option(0.03, "α, the rate of each task's inner step", gt=0, tune=(0.003, 0.3))
    hd: bool = option(True, "use hyper-gradients; if off, each task's ordinary gradient")
    pareto: bool = option(True, "find λ by Frank-Wolfe; if off, λ is uniform")


class POCL(Method):
    """Pareto-optimised continual learning (Wu et al., ICML 2024).

    hᵢ is the gradient of a replay batch's cross-entropy after a trial SGD step on task i's samples, differentiated
    through that step. With n the current task, it descends hₙ + Σ λᵢhᵢ, where λ gives the shortest convex combination
    of the past tasks' hᵢ. Task 1 is plain SGD. The options `hd` and `pareto` switch the two parts off.
    """

    name = "pocl"
    title = "POCL"
    paper = "Wu et al., ICML 2024"
    needs = frozenset({Need.TASKS, Need.READ_BACK})  # only the paper's reading reads back, and only on a GPU
    readings = ("reading",)
    options: POCLOptions

    @classmethod
    def idle_steps(cls, options: POCLOptions, task: int) -> int:
        return _IDLE_STEPS if task and options.reading == "released" else 0

    def setup(self) -> None:
        self.gradients = FlatGradients(self)
        self._has_statistics = any(name.endswith("running_mean") for name, _ in self.network.named_buffers())
        if self.options.reading == "released":
            self.sums = self.gradients.zeros(self.settings.tasks)
            self.past_weights = self.sums.new_zeros(self.settings.tasks)

    def step(self, batch: Batch) -> Tensor:
        stream = augmented(self, batch)
        is_released = self.options.reading == "released"
        if self.task == 0:
            loss = F.cross_entropy(self.network(stream.images), stream.labels)
            self.descend(loss)
        elif is_released and self.step_in_task < _IDLE_STEPS:
            loss = move_statistics(self.network, stream)
        else:
            replay = augmented(self, self.buffer.draw(self.settings.replay_batch))
            loss = self._released_step(stream, replay) if is_released else self._paper_step(stream, replay)
        self.buffer.add(batch)
        return loss

    def end_task(self) -> None:
        if self.options.reading == "released":
            self.past_weights[: self.task + 1].fill_(1 / (self.task + 1))

    def _paper_step(self, stream: Batch, replay: Batch) -> Tensor:
        past = np.unique(replay.tasks[replay.tasks < self.task])
        supports = [*(replay[replay.tasks == task] for task in past), stream]
        gradients = self.gradients.zeros(len(supports))
        for support, row in zip(supports, gradients, strict=True):
            loss = self._loss(support, replay, F.cross_entropy, F.cross_entropy, None)
            self.gradients.of(loss, out=row)
        weights = gradients.new_full((len(past),), 1 / max(len(past), 1))
        if self.options.pareto and len(past) > 1:
            solve = min_norm_weights_on_host if self.device.type == "cuda" else min_norm_weights
            weights = solve(gradients[:-1] @ gradients[:-1].T)
        if self._has_statistics:
            move_statistics(self.network, replay)
        self._descend(gradients, weights, np.append(past, self.task))
        return loss

    def _released_step(self, stream: Batch, replay: Batch) -> Tensor:
        query = stream + replay
        running_sum = self.gradients.zeros()
        for task in np.unique(replay.tasks).tolist():
            support = replay[replay.tasks == task]
            if task == self.task:
                support = stream + support
            inner = partial(cross_entropy_among, allowed=self.task_classes[task])
            loss = self._loss(support, query, inner, self._released_query_loss, _INNER_CLIP)
            # The code never clears gradients between tasks, and keeps an absent task's last sum.
            running_sum += self.gradients.of(loss)
            torch.clamp(running_sum, -_SUM_CLIP, _SUM_CLIP, out=self.sums[task])
        weights = self.past_weights[: self.task]
        if self.options.pareto and self.task > 1:
            weights.copy_(_nudged(weights, torch.stack([self._tail(row) for row in self.sums[: self.task]])))
        if 0 in replay.tasks and self._has_statistics:
            move_statistics(self.network, query)
        self._descend(self.sums[: self.task + 1], weights, np.arange(self.task + 1))
        return loss

    def _loss(self, support: Batch, query: Batch, inner: Loss, outer: Loss, clip: float | None) -> Tensor:
        """The loss whose gradient stands for a task: on the query, after a step on the task's support."""
        weights = self.network.trainable()
        if not self.options.hd:
            return F.cross_entropy(logits_at(self.network, weights, support.images), support.labels)
        with FastSecondOrder():
            logits = logits_at(self.network, weights, support.images)
        stepped = adapted(weights, inner(logits, support.labels), self.options.inner_lr, clip)
        return outer(logits_at(self.network, stepped, query.images), query.labels)

    def _released_query_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Rows past the first 300 count half, among the classes seen so far."""
        cut, seen = _FULL_LOSS_ROWS, self.task_classes[: self.task + 1].any(0)
        total = F.cross_entropy(logits[:cut], labels[:cut], reduction="sum")
        if len(labels) > cut:
            total = total + 0.5 * cross_entropy_among(logits[cut:], labels[cut:], seen, "sum")
        return total / len(labels)

    def _tail(self, flat: Tensor) -> Tensor:
        """The last coordinates, in the order in which the parameters are defined."""
        return torch.cat([part.flatten() for part in self.gradients.parts(flat)])[-_COMPARED_COORDINATES:]

    def _descend(self, gradients: Tensor, past_weights: Tensor, tasks: np.ndarray) -> None:
        weights = F.pad(past_weights, (0, 1), value=1)
        self.gradients.descend(weights @ gradients)
        self.trace("task_weights", weights, at=tasks)


def _nudged(weights: Tensor, vectors: Tensor) -> Tensor:
    """The released code's one Frank-Wolfe-like move: towards the vector least aligned with the mixture."""
    mixture = weights @ vectors
    chosen = F.cosine_similarity(vectors, mixture[None], dim=1).argmin(0, keepdim=True)
    vector = vectors[chosen][0]
    a, b, c = mixture @ mixture, mixture @ vector, vector @ vector
    kept = torch.where(b >= a, 0.85, torch.where(b >= c, 0.15, (c - b) / (a + c - 2 * b)))
    return (kept * weights).index_add(0, chosen, (1 - kept)[None])
