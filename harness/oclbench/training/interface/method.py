"""What a method is: typed options and a training step, with an optional predictor and end-of-task hook."""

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
    def logits(self, batch: Batch, view: Tensor) -> Tensor: ...
    def with_add_ons(self, loss: Tensor) -> Tensor: ...


class Method(Part):
    replays: ClassVar[bool] = True  # false for a method that leaves the buffer empty
    readings: ClassVar[tuple[str, ...]] = ()  # options that choose a reading of the paper; captions name them
    cheaper: ClassVar[dict[str, Any]] = {}  # options that save time; `--dry-run` says how much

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
        """Why the method cannot run with these, and the fix. Such a run is refused before any work."""
        return None

    @classmethod
    def idle_steps(cls, options: Any, task: int) -> int:
        """The steps at the start of `task` in which it learns nothing. A run with no more than these is refused."""
        return 0

    @abstractmethod
    def step(self, batch: Batch) -> Tensor:
        """Learns from one stream batch and returns the loss. It must not read a value from the device."""

    def predictor(self) -> Predictor:
        """From images to class scores. Called in evaluation mode, with no gradients."""
        return self.network

    def other_predictors(self) -> dict[str, Predictor]:
        """Further ways to predict from the same training, by name. A table's row can show one."""
        return {}

    def read_out(self, network: Network, features: Tensor) -> Tensor:
        """The logits that add-ons work with. A method that does not train the plain head says what stands for it."""
        logits: Tensor = network.head(features)
        return logits

    # What a method may use.

    def trained(self, module: Module) -> Module:
        """For `setup`: the module, on the device and in the optimiser."""
        TRAINED.add(module)
        self.optimiser.add_param_group({"params": list(module.to(self.device).parameters())})
        return module

    def logits(self, batch: Batch) -> Tensor:
        """One forward pass on a new augmented view."""
        return self.logits_of(batch, self.augment(batch.images))

    def logits_of(self, batch: Batch, view: Tensor) -> Tensor:
        """One forward pass on a given view of the batch. Add-ons see the passes that are made here."""
        logits: Tensor = self._watcher.logits(batch, view) if self._watcher else self.network(view)
        return logits

    def cross_entropy(self, batch: Batch) -> Tensor:
        """The mean cross-entropy of one such pass."""
        return F.cross_entropy(self.logits(batch), batch.labels)

    def descend(self, loss: Tensor) -> None:
        """One step of the protocol's optimiser on `loss`."""
        self.optimiser.zero_grad()
        self.with_add_ons(loss).backward()
        self.optimiser.step()

    def with_add_ons(self, loss: Tensor) -> Tensor:
        """For a method that calls `backward` itself. Otherwise their gradient is added as the optimiser steps."""
        return self._watcher.with_add_ons(loss) if self._watcher else loss

    def _under_test(self) -> AbstractContextManager[None]:
        return nullcontext()
