"""The base class of add-ons, and what they see of their host's step.

Those passes are shared at no cost if the host calls `logits`, `logits_of` or `cross_entropy`, and then `descend`. A
host that weighs or projects gradients has its passes repeated if the add-on asks for them, and the add-on's gradient is
added just before the optimiser steps. If a host makes none of those three calls, as ER-MKD, PCR and La-MAML do not, one
pass is made on a new view of `replay` and `batch`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import torch
from torch import Tensor
from torch.optim import Optimizer

from oclbench.networks import Network
from oclbench.networks.hooks import TRAINED
from oclbench.specs.settings import Options, Settings
from oclbench.support.errors import SetupError
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.buffer import BufferView
from oclbench.training.interface.method import Method, Module, Predictor
from oclbench.training.interface.part import Context, Part
from oclbench.training.randomness import generator
from oclbench.training.stream import Rows

HOOKS = ("setup", "loss", "step", "after_step", "choose", "alter", "end_task", "tested_network", "predictor")


@dataclass(frozen=True)
class Pass:
    """One forward pass that the host made."""

    batch: Batch
    view: Tensor
    features: Tensor
    logits: Tensor


@dataclass
class Update:
    """What an add-on's `loss` sees of one update of the host.

    Its tensors have a row for each sample of the host's forward passes.

    Attributes:
        batch: The stream batch.
        replay: The host's last draw from the buffer, which may be empty.
        network: The network that is being updated: the host's, or a peer's.
        loss: The host's loss, or `None` if it makes its gradient by hand.
    """

    batch: Batch
    replay: Batch
    network: Network
    loss: Tensor | None
    _find_passes: Callable[[], list[Pass]]

    @cached_property
    def _passes(self) -> list[Pass]:
        return self._find_passes()

    @cached_property
    def images(self) -> Tensor:
        """The samples of the host's forward passes, before augmentation."""
        return _joined([each.batch.images for each in self._passes])

    @cached_property
    def labels(self) -> Tensor:
        """Their labels."""
        return _joined([each.batch.labels for each in self._passes])

    @cached_property
    def slots(self) -> Tensor:
        """The buffer slot that each was replayed from, or −1 if it comes from the stream."""
        return _joined([each.batch.slots for each in self._passes])

    @property
    def is_replayed(self) -> Tensor:
        """Whether each comes from the buffer."""
        return self.slots >= 0

    @cached_property
    def views(self) -> Tensor:
        """Their augmented views."""
        return _joined([each.view for each in self._passes])

    @cached_property
    def features(self) -> Tensor:
        """Their features, with gradients."""
        return _joined([each.features for each in self._passes])

    @cached_property
    def logits(self) -> Tensor:
        """Their logits, with gradients."""
        return _joined([each.logits for each in self._passes])


def _joined(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)


class HostStep(Protocol):
    """The host's step, as an add-on's `step` calls it: `host_step(batch, store=True)` returns the loss."""

    def __call__(self, batch: Batch, *, store: bool = True) -> Tensor:
        """Takes the step. Of several calls for one batch, only one may `store` it in the buffer."""


class NoOptimiserError(SetupError):
    """An add-on that trains nothing asked for its optimiser."""


class AddOn(Part):
    """Base class of an idea that is combined with any method, its host. Define only the hooks that you need.

    It draws from generators of its own, so the host's draws are those that it would make alone.

    Attributes:
        reads_buffer: Set it to refuse a host that stores nothing.
        moves_statistics: Set it to let its passes move the host's BatchNorm statistics.
        host: The method that it is combined with.
        network: The host's network.
        buffer: The host's samples, with draws of its own. It cannot add to them.
        augment: The host's kind of `Augmentation`, with draws of its own.
        random: A seeded NumPy generator of its own.
    """

    reads_buffer: ClassVar[bool] = False
    moves_statistics: ClassVar[bool] = False

    def __init__(self, context: Context, options: Options, host: Method, new_peer: Callable[[], Method]) -> None:
        super().__init__(context, options)
        seed = context.spec.seed
        self.host = host
        self.network = host.network
        self.buffer = BufferView(host.buffer, generator(seed, self._purpose("replay")))
        vars(self)["optimiser"] = None
        self.augment = context.augmentation(self.settings.augmentation, self._purpose("augmentation"))
        self.random = generator(seed, self._purpose("method"))
        self._new_peer = new_peer

    # What an add-on may write, beside `setup` and `end_task`.

    @classmethod
    def objection(cls, host: type[Method], settings: Settings, buffer: int) -> str | None:
        """The reason to refuse this host or these settings before any work, or `None`."""
        return None

    @classmethod
    def revision_on(cls, host: type[Method]) -> int:
        """Its revision on this host, for a correction that leaves the runs on other hosts valid."""
        return cls.revision

    def loss(self, update: Update) -> Tensor | None:
        """What to add to the host's loss at each of its updates, or `None`."""
        return None

    def after_step(self, batch: Batch) -> None:
        """Called once the host has learnt from a stream batch, as for updating a teacher."""

    def step(self, batch: Batch, host_step: HostStep) -> Tensor:
        """Surrounds or repeats the host's step. All calls of `host_step` but one need `store=False`.

        Passes that are made here do move BatchNorm's statistics.
        """
        return host_step(batch)

    def choose(self, candidates: Rows, count: int) -> Rows:
        """The `count` slots that the host replays, where it would draw them at random from the slots `candidates`."""
        return self.random.choice(candidates, count, replace=False)

    def alter(self, images: Tensor) -> Tensor:
        """Changes what the host gets in a step: its stream batch, and each draw. The buffer keeps the originals."""
        return images

    def tested_network(self) -> Network | None:
        """A network, such as an average, whose weights stand in for the host's during evaluation."""
        return None

    def predictor(self, host_predictor: Predictor) -> Predictor:
        """Replaces or wraps the host's function from images to class scores."""
        return host_predictor

    # What it may use.

    @property
    def optimiser(self) -> Optimizer:
        """The optimiser of the modules given to `trained`. The network's is `host.optimiser`."""
        own: Optimizer | None = vars(self)["optimiser"]
        if own is None:
            raise NoOptimiserError(
                f"{self.title} has no `self.optimiser`, since it has given no module to `self.trained`. "
                "The network's is `self.host.optimiser`."
            )
        return own

    @optimiser.setter
    def optimiser(self, optimiser: Optimizer) -> None:
        vars(self)["optimiser"] = optimiser

    def trained(self, module: Module) -> Module:
        """For `setup`: puts a module on the device, and trains it with `optimiser` at each update."""
        TRAINED.add(module)
        parameters = list(module.to(self.device).parameters())
        if vars(self)["optimiser"] is None:
            self.optimiser = self.new_optimiser(parameters)
        else:
            self.optimiser.add_param_group({"params": parameters})
        return module

    def new_peer(self) -> Method:
        """For `setup`: the host's method again, with other initial weights. It gets the host's samples and views,
        stores nothing, and steps just before the host, once both have made their passes. `loss` is called for it too.
        """
        return self._new_peer()

    def logits(self, images: Tensor, network: Network | None = None) -> Tensor:
        """The logits of the host's network, or of a copy or a peer, by the host's `read_out`."""
        network = self.network if network is None else network
        return self.host.read_out(network, network.features(images))

    def _purpose(self, purpose: str) -> str:
        return f"{self.name}: {purpose}"


def defines(add_on: type[AddOn], hook: str) -> bool:
    """Whether an add-on has its own version of a hook."""
    return getattr(add_on, hook) is not getattr(AddOn, hook)
