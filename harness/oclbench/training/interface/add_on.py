"""What an add-on is: an idea that is laid over any method, its host. It defines only the hooks that it needs."""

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


@dataclass(frozen=True)
class Pass:
    batch: Batch
    view: Tensor
    features: Tensor
    logits: Tensor


@dataclass
class Update:
    """`images`, `views`, `labels`, `features` and `logits` have a row for each sample of the host's passes."""

    batch: Batch  # from the stream
    replay: Batch  # the host's last draw from the buffer, which may be empty
    network: Network  # the one that is being updated: the host's, or a peer's
    loss: Tensor | None  # the host's, unless it makes its own gradient
    _find_passes: Callable[[], list[Pass]]

    @cached_property
    def _passes(self) -> list[Pass]:
        return self._find_passes()

    @cached_property
    def images(self) -> Tensor:
        """Before augmentation."""
        return _joined([each.batch.images for each in self._passes])

    @cached_property
    def labels(self) -> Tensor:
        return _joined([each.batch.labels for each in self._passes])

    @cached_property
    def views(self) -> Tensor:
        return _joined([each.view for each in self._passes])

    @cached_property
    def features(self) -> Tensor:
        return _joined([each.features for each in self._passes])

    @cached_property
    def logits(self) -> Tensor:
        return _joined([each.logits for each in self._passes])


def _joined(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)


class HostStep(Protocol):
    def __call__(self, batch: Batch, *, store: bool = True) -> Tensor:
        """Of several calls for one batch, only one may `store` it in the buffer."""


class NoOptimiserError(SetupError):
    """An add-on that trains nothing asked for its optimiser."""


class AddOn(Part):
    """All that it draws comes from generators of its own, so the host's draws are those that it would make alone."""

    reads_buffer: ClassVar[bool] = False  # if so, a host that stores nothing is refused
    moves_statistics: ClassVar[bool] = False  # whether its passes move the host's BatchNorm statistics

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
        """Why it makes no sense on this host, or with these. Such a run is refused before any work."""
        return None

    @classmethod
    def revision_on(cls, host: type[Method]) -> int:
        """Its revision on this host, for a correction that leaves the runs on other hosts valid."""
        return cls.revision

    def loss(self, update: Update) -> Tensor | None:
        """What is added to the host's loss, at each of the host's updates."""
        return None

    def after_step(self, batch: Batch) -> None:
        """Called once the host has learnt from a stream batch."""

    def step(self, batch: Batch, host_step: HostStep) -> Tensor:
        """Surrounds the host's step, and may repeat it."""
        return host_step(batch)

    def alter(self, images: Tensor) -> Tensor:
        """Changes what the host gets in a step: its stream batch, and each draw. The buffer keeps the originals."""
        return images

    def tested_network(self) -> Network | None:
        """A network whose weights and statistics stand in for the host's during evaluation."""
        return None

    def predictor(self, host_predictor: Predictor) -> Predictor:
        """From images to class scores. Called in evaluation mode, with no gradients."""
        return host_predictor

    # What it may use.

    @property
    def optimiser(self) -> Optimizer:
        """That of the modules which it has given to `trained`."""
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
        """For `setup`: the module, on the device. It takes a step of the protocol's optimiser at each update."""
        TRAINED.add(module)
        parameters = list(module.to(self.device).parameters())
        if vars(self)["optimiser"] is None:
            self.optimiser = self.new_optimiser(parameters)
        else:
            self.optimiser.add_param_group({"params": parameters})
        return module

    def new_peer(self) -> Method:
        """For `setup`: the host's method again, with other initial weights.

        It draws the host's samples and views, and stores nothing. `loss` is called for its updates too. It takes its
        step within the host's, just before the host's first update, when both have made their passes.
        """
        return self._new_peer()

    def logits(self, images: Tensor, network: Network | None = None) -> Tensor:
        """A pass of the host's network, or of a copy or a peer, read out as the host reads it."""
        network = self.network if network is None else network
        return self.host.read_out(network, network.features(images))

    def _purpose(self, purpose: str) -> str:
        return f"{self.name}: {purpose}"
