"""Our step and its floor. A side is built from a `Case`, and is a function that takes one whole step."""

import dataclasses
from copy import deepcopy
from itertools import cycle

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from oclbench.data.store import Dataset, Split
from oclbench.planning.settings import resolve
from oclbench.specs.runs import DatasetInfo, RunSpec
from oclbench.training.graphs.steps import CHECKED_STEPS, GraphedSteps
from oclbench.training.learner import Learner
from oclbench.training.registry import BUILT_IN, network_of


@dataclasses.dataclass(frozen=True)
class Case:
    """The last task of a stream of noise with CIFAR's shape, with a full buffer. Time does not depend on pixels."""

    method: str
    protocol: str = "fairocl"
    dataset: str = "cifar10"
    buffer: int = 200
    images: int = 10_000
    size: int = 32
    settings: dict = dataclasses.field(default_factory=dict)

    def but(self, **settings):
        return dataclasses.replace(self, settings=self.settings | settings)

    @property
    def setup(self):
        classes = 100 if self.dataset == "cifar100" else 10
        info = DatasetInfo(name=self.dataset, classes=classes, size=self.size, train_images=self.images, test_images=0)
        settings = {"network": "reduced-resnet18", "class_order": "natural"} | self.settings
        return resolve(self.protocol, BUILT_IN.find_method(self.method), info, self.buffer, settings)

    def split(self):
        pixels = np.random.default_rng(0).integers(0, 256, (self.images, self.size, self.size, 3), np.uint8)
        return Split(pixels, np.arange(self.images) % self.setup.data.classes)


def ours(case, device, graphs=False):
    setup, split = case.setup, case.split()
    learner = Learner(RunSpec(setup, 0), BUILT_IN.find_method(case.method), Dataset(setup.data, split, split), device)
    phases = learner.stream.phases
    for task, batches in enumerate(phases):
        for batch in map(learner.feed.batch, batches):
            logits = {"logits": batch.images.new_zeros(len(batch), setup.data.classes)} if "der" in case.method else {}
            learner.method.buffer.add(batch, **logits)
        if task + 1 < len(phases):
            learner.end_task()
    learner.context.step_in_task = 10  # POCL's released code idles at first
    stepper = GraphedSteps(learner, print) if graphs else learner
    batches = cycle([rows for rows in phases[-1] if len(rows) == setup.settings.batch_size])

    def step():
        stepper.step(next(batches))

    for _ in range(2 + CHECKED_STEPS if graphs else 0):
        step()
    return step


def graphed(case, device):
    return ours(case, device, graphs=True)


def floor(case, device, wrap=lambda network: network):
    """The same forward and backward passes on a fixed tensor, and the optimiser's step."""
    setup = case.setup
    stream, replay = setup.settings.batch_size, setup.settings.replay_batch
    sizes = {"er": [stream + replay], "der++": [stream, replay, replay]}.get(case.method, [stream + replay] * 2)
    backward_passes = setup.settings.tasks if case.method == "fairocl" else 1
    network = wrap(network_of(setup).to(device))
    teacher = deepcopy(network).requires_grad_(False) if case.method in ("er-mkd", "fairocl") else None
    kind = torch.optim.SGD if setup.settings.optimiser == "sgd" else torch.optim.Adam
    optimiser = kind(network.parameters(), setup.settings.lr, fused=True)
    images = torch.rand(max(sizes), 3, 32, 32, device=device).contiguous(memory_format=torch.channels_last)
    labels = torch.arange(max(sizes), device=device) % 10

    def update():
        if teacher:
            teacher(images)
        optimiser.zero_grad()
        loss = sum(F.cross_entropy(network(images[:size]), labels[:size]) for size in sizes)
        for _ in range(backward_passes - 1):
            torch.autograd.grad(loss, list(network.parameters()), retain_graph=True)
        loss.backward()
        optimiser.step()

    def step():
        for _ in range(setup.settings.updates):
            update()

    return step


def _gradients(case, device):
    weights = sum(each.numel() for each in network_of(case.setup).parameters())
    return torch.rand(case.setup.settings.tasks, weights, device=device)


def gram(case, device):
    gradients = _gradients(case, device)
    return lambda: gradients @ gradients.T


def read_gradients(case, device):
    return _gradients(case, device).sum


def convolutions(case, device):
    """Less than any step can do: the forward and backward passes of the convolutions alone, already in bf16."""
    setup, calls = case.setup, []
    network, count = network_of(setup).to(device), setup.settings.batch_size + setup.settings.replay_batch
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_pre_hook(lambda layer, inputs: calls.append((layer, inputs[0].bfloat16())))
    with torch.no_grad():
        network(torch.rand(count, 3, 32, 32, device=device))
    network.bfloat16()
    for _, inputs in calls[1:]:  # the images need no gradient
        inputs.requires_grad_()

    def step():
        for layer, inputs in calls:
            outputs = layer.forward(inputs)
            torch.autograd.grad(outputs, [each for each in (inputs, layer.weight) if each.requires_grad], outputs)

    return step
