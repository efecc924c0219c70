"""La-MAML."""

from typing import cast

import torch
from torch import Tensor

from oclbench import Batch, Method, Need, Options, Settings, option
from oclbench_methods.parts.gradients import FlatGradients
from oclbench_methods.parts.losses import cross_entropy_among
from oclbench_methods.parts.meta_learning import Weights, adapted, augmented, logits_at, move_statistics


class LaMAMLOptions(Options):
    """La-MAML's options."""

    initial_rate: float = option(
        0.1, "α₀, every weight's rate at the start; the setting `lr` is not used", gt=0, tune=(0.01, 0.5)
    )
    rate_lr: float = option(0.25, "the learning rate of the rates", ge=0, tune=(0.01, 1))
    clip: float = option(1.0, "the bound on each inner gradient's entries, and on each outer gradient's norm", gt=0)
    chunk_size: int = option(8, "stream images in an inner step", ge=1)


class LaMAML(Method):
    """Look-ahead meta-learning (Gupta et al., NeurIPS 2020).

    It takes trial steps on chunks of the stream batch, with a learnt learning rate for each weight. The loss is the
    mean, over those steps, of the cross-entropy on the stream and replay batches after each. The weights and the
    rates follow its second-order gradient. Each sample's softmax spans its own task's classes.
    """

    name = "la-maml"
    title = "La-MAML"
    paper = "Gupta et al., NeurIPS 2020"
    needs = frozenset({Need.TASKS})
    options: LaMAMLOptions

    @classmethod
    def objection(cls, settings: Settings, buffer: int) -> str | None:
        if settings.optimiser != "sgd" or settings.momentum or settings.weight_decay:
            return "it takes plain steps at its own rates, so it needs optimiser=sgd, momentum=0 and weight_decay=0."
        return None

    def setup(self) -> None:
        self.gradients = FlatGradients(self)
        self.rates = (self.gradients.zeros() + self.options.initial_rate).requires_grad_()

    def step(self, batch: Batch) -> Tensor:
        stream = augmented(self, batch)
        query = stream + augmented(self, self.buffer.draw(self.settings.replay_batch))
        weights: Weights = self.network.trainable()
        rates = dict(zip(weights, self.gradients.parts(self.rates), strict=True))
        query_losses = []
        for start in range(0, len(stream), self.options.chunk_size):
            chunk = stream[start : start + self.options.chunk_size]
            weights = adapted(weights, self._loss(weights, chunk), rates, self.options.clip)
            query_losses.append(self._loss(weights, query))
        loss = torch.stack(query_losses).mean()

        self.optimiser.zero_grad()
        self.rates.grad = None
        self.with_add_ons(loss).backward()
        of_rates, *of_weights = (cast(Tensor, each.grad) for each in (self.rates, *self.gradients.parameters))
        move_statistics(self.network, query)
        with torch.no_grad():
            self.rates -= self.options.rate_lr * self._clipped(of_rates)
            change = self.rates.relu() * self._clipped(self.gradients.joined(of_weights))
            torch._foreach_sub_(self.gradients.parameters, self.gradients.parts(change))
        self.buffer.add(batch)
        return loss

    def _loss(self, weights: Weights, batch: Batch) -> Tensor:
        """The cross-entropy at `weights`, with each sample's softmax over its own task's classes."""
        own_classes = self.task_classes[self.upload(batch.tasks)]
        return cross_entropy_among(logits_at(self.network, weights, batch.images), batch.labels, own_classes)

    def _clipped(self, gradient: Tensor) -> Tensor:
        scale: Tensor = (self.options.clip / (gradient.norm() + 1e-6)).clamp_max(1)
        return scale * gradient
