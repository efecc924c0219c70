"""Watches one real step, so that a test can state the same step plainly and compare the two."""

from copy import deepcopy
from dataclasses import dataclass

import torch

from support import flat, learner_of

LR = 0.05


def view(images):
    """Stands in for augmentation: repeatable, yet unlike the raw image."""
    return images.flip(3) * 0.9


@dataclass
class Step:
    method: object  # after the step
    before: object  # a copy of the method from before it
    batch: object
    draws: list
    learner: object

    @property
    def network(self):
        return self.before.network

    @property
    def direction(self):
        """What plain SGD must have been given as the gradient."""
        return (flat(self.network.parameters()) - flat(self.method.network.parameters())) / LR

    def gradient(self, loss):
        return gradient(loss, self.network)

    def assert_direction(self, expected, tolerance=1e-6):
        assert expected.norm() > 1e-3
        assert (self.direction - expected).norm() <= tolerance * expected.norm()

    def assert_same_statistics(self):
        """The plain statement's own passes must have moved BatchNorm's running statistics alike."""
        torch.testing.assert_close(flat(self.method.network.buffers()), flat(self.network.buffers()))


def gradient(loss, network):
    parameters = list(network.parameters())
    return flat(torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True))


def moved(network, change):
    """A copy of `network` with a flat vector added to its parameters."""
    copy = deepcopy(network)
    with torch.no_grad():
        parameters = list(copy.parameters())
        for parameter, part in zip(parameters, change.split([each.numel() for each in parameters]), strict=True):
            parameter += part.view(parameter.shape)
    return copy


def advanced(method, task=3, steps=3, buffer=60, **overrides):
    """A learner that has taken `steps` steps in each task up to and including `task`."""
    settings = {"lr": LR, "width": 4, "batch_size": 6, "replay_batch": 24, "class_order": "natural"}
    learner = learner_of(method, buffer=buffer, **settings | overrides)
    learner.method.augment = view
    for number in range(task + 1):
        for rows in learner.stream.phases[number][:steps]:
            learner.step(rows)
        if number < task:
            learner.end_task()
    return learner


def watch(learner):
    """Takes the learner's next step."""
    method, context, draws = learner.method, learner.context, []
    rows = learner.stream.phases[context.task][context.step_in_task]
    before = deepcopy(method, {id(context.tracer): None, id(learner.feed): learner.feed})
    take = method.buffer.take
    method.buffer.take = lambda slots, **_: draws.append(take(slots)) or draws[-1]
    learner.step(rows)
    del method.buffer.take
    return Step(method, before, learner.feed.batch(rows), draws, learner)


def watched(method, **options):
    return watch(advanced(method, **options))


def cross_entropy(logits, labels, among=None):
    """The mean of −log softmax, one sample at a time, over all classes or those listed."""
    among = list(range(logits.shape[1])) if among is None else among
    return sum(row[among].logsumexp(0) - row[label] for row, label in zip(logits, labels, strict=True)) / len(labels)


def loss_on(network, batch, among=None):
    return cross_entropy(network(view(batch.images)), batch.labels, among)
