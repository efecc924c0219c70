"""The base class of methods."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Protocol, TypeVar

from torch import Tensor, nn
from torch.nn import functional as F

from oclbench.networks import Network
from oclbench.networks.hooks import TRAINED
from oclbench.specs.settings import Settings
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.part import Context, Part
from oclbench.training.randomness import generator

Module = TypeVar("Module", bound=nn.Module)
Predictor = Callable[[Tensor], Tensor]


class Watching(Protocol):
    """The hooks through which add-ons see their host's passes and add to its loss."""

    def logits(self, batch: Batch, view: Tensor) -> Tensor: ...
    def with_add_ons(self, loss: Tensor) -> Tensor: ...


class Method(Part):
    """Base class of a continual-learning method. Define `name` and `step`; the harness supplies the rest.

    Attributes:
        replays: Set it to `False` if the method leaves the buffer empty.
        needs_buffer: Set it to `False` if it replays where there is a buffer, and runs without one too.
        needs_backbone: Set it if it needs a pretrained network. Smoke runs and rehearsals then give it a random ViT.
        readings: The options that choose an interpretation of its paper. Captions name their values.
        cheaper: Values of options that save time. `--dry-run` shows how much.
        network: The `Network`.
        buffer: The `Buffer`.
        optimiser: The protocol's optimiser, on the network.
        augment: The protocol's `Augmentation`. Each call draws new views.
        random: A seeded NumPy generator. The global ones of torch, NumPy and Python are seeded and saved too.
    """

    replays: ClassVar[bool] = True
    needs_buffer: ClassVar[bool] = True
    needs_backbone: ClassVar[bool] = False
    readings: ClassVar[tuple[str, ...]] = ()
    cheaper: ClassVar[dict[str, Any]] = {}

    _watcher: Watching | None = None  # only an add-on's host has one

    def __init__(self, context: Context) -> None:
        super().__init__(context, context.options)
        self.network = context.network
        self.buffer = context.buffer
        self.optimiser = Part.new_optimiser(self, self.network.parameters())
        self.augment = context.augmentation(self.settings.augmentation, "augmentation")
        self.random = generator(context.spec.seed, "method")
        self.setup()
        self.network.settle()

    # What a method writes.

    @classmethod
    def objection(cls, settings: Settings, buffer: int) -> str | None:
        """The reason to refuse these settings before any work, or `None`."""
        return None

    @classmethod
    def idle_steps(cls, options: Any, task: int) -> int:
        """How many first steps of `task` learn nothing. A run whose task has no more than these is refused."""
        return 0

    @abstractmethod
    def step(self, batch: Batch) -> Tensor:
        """Learns from one stream batch and returns the loss. It must not read a value from the device."""

    def predictor(self) -> Predictor:
        """The function from images to class scores; by default, the network. Its batches mix the classes seen.

        It is called in evaluation mode, with no gradients.
        """
        return self.network

    def other_predictors(self) -> dict[str, Predictor]:
        """Further predictors from the same training, by name. A table's row can show one."""
        return {}

    def read_out(self, network: Network, features: Tensor) -> Tensor:
        """The logits that add-ons work with. Define it if they are not the plain head's."""
        logits: Tensor = network.head(features)
        return logits

    # What a method may use.

    def trained(self, module: Module) -> Module:
        """For `setup`: puts a module on the device and in the optimiser, and returns it."""
        TRAINED.add(module)
        self.optimiser.add_param_group({"params": list(module.to(self.device).parameters())})
        return module

    def logits(self, batch: Batch) -> Tensor:
        """The logits of a new augmented view of the batch."""
        return self.logits_of(batch, self.augment(batch.images))

    def logits_of(self, batch: Batch, view: Tensor) -> Tensor:
        """The logits of a given view of the batch. Add-ons share the passes that are made here."""
        logits: Tensor = self._watcher.logits(batch, view) if self._watcher else self.network(view)
        return logits

    def cross_entropy(self, batch: Batch) -> Tensor:
        """The mean cross-entropy on a new augmented view of the batch."""
        return F.cross_entropy(self.logits(batch), batch.labels)

    def descend(self, loss: Tensor) -> None:
        """One step of the protocol's optimiser on `loss`."""
        self.optimiser.zero_grad()
        self.with_add_ons(loss).backward()
        self.optimiser.step()

    def with_add_ons(self, loss: Tensor) -> Tensor:
        """The loss plus the add-ons' losses, for a method that calls `backward` itself.

        Otherwise their gradient is added as the optimiser steps.
        """
        return self._watcher.with_add_ons(loss) if self._watcher else loss

    def _under_test(self) -> AbstractContextManager[None]:
        return nullcontext()
