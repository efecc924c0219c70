"""CBA."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from oclbench import Batch, Method, Need, option
from oclbench_methods.parts.losses import TwoMeansOptions, batch_weights
from oclbench_methods.parts.meta_learning import adapted, augmented


class CBAOptions(TwoMeansOptions):
    """CBA's options."""

    adaptor_lr: float = option(1e-3, "the rate of the adaptor's Adam", gt=0, tune=(1e-4, 0.1))
    adaptor_every: int = option(5, "steps between updates of the adaptor", ge=1)
    adaptor_width: int = option(256, "the adaptor's hidden units", ge=1)


class CBA(Method):
    """Continual bias adaptor, on ER (Wang et al., ICCV 2023).

    The loss is cross-entropy on the stream batch plus that on a replay batch, both of the logits plus a small
    adaptor's output for their softmax. The adaptor absorbs the bias towards recent classes, and is left out at test
    time. After task 1, it learns every fifth step from a new replay batch, through a trial step of the head.
    """

    name = "cba"
    title = "CBA"
    paper = "Wang et al., ICCV 2023"
    needs = frozenset({Need.TASKS})
    options: CBAOptions

    def setup(self) -> None:
        width = self.options.adaptor_width
        first, last = nn.Linear(self.classes, width), nn.Linear(width, self.classes)
        for layer in (first, last):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        self.adaptor = nn.Sequential(first, nn.ReLU(), last).to(self.device)
        self.adaptor_optimiser = torch.optim.Adam(self.adaptor.parameters(), self.options.adaptor_lr)

    def step(self, batch: Batch) -> Tensor:
        views = [augmented(self, part) for part in (batch, self.buffer.draw(self.settings.replay_batch)) if part]
        if self.task > 0 and self.step_in_task % self.options.adaptor_every == 0:
            self._train_adaptor(views)
        loss = self._loss([self.logits_of(view, view.images) for view in views], views)
        self.descend(loss)  # the network's optimiser alone: the adaptor stays as it is
        self.buffer.add(batch)
        return loss

    def _loss(self, logits: list[Tensor], views: list[Batch]) -> Tensor:
        """Through the adaptor, on the stream batch and on any replay batch."""
        weights = batch_weights(self.options, len(views[0]), sum(map(len, views[1:])))
        losses = [
            weight * F.cross_entropy(each + self.adaptor(each.detach().softmax(1)), view.labels)
            for each, view, weight in zip(logits, views, weights, strict=False)
        ]
        return torch.stack(losses).sum()

    def _train_adaptor(self, views: list[Batch]) -> None:
        """Moves the adaptor so that a step of the head, taken with it, does well on a fresh draw without it."""
        fresh = augmented(self, self.buffer.draw(self.settings.replay_batch))
        with torch.no_grad(), self.network.frozen_statistics():
            *features, fresh_features = (self.network.features(view.images) for view in (*views, fresh))
        head = self.network.head
        inner = self._loss([head(each) for each in features], views)
        stepped = adapted(dict(head.named_parameters()), inner, self.settings.lr)
        outer = F.cross_entropy(F.linear(fresh_features, stepped["weight"], stepped["bias"]), fresh.labels)
        self.adaptor_optimiser.zero_grad()
        outer.backward(inputs=list(self.adaptor.parameters()))
        self.adaptor_optimiser.step()
