"""What the core lends to a method or an add-on, what each must declare, and the tools that both have."""

from abc import ABC
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from inspect import unwrap
from typing import Any, ClassVar, get_type_hints

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from oclbench.networks import Network
from oclbench.networks.hooks import Owner
from oclbench.specs.runs import RunSpec
from oclbench.specs.settings import Options, Settings
from oclbench.training.device import upload
from oclbench.training.feed import Feed
from oclbench.training.graphs.tape import decide, varies
from oclbench.training.interface.augmentation import Augmentation, UnboundedAugmentation
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.buffer import Buffer
from oclbench.training.interface.needs import Need, UndeclaredError
from oclbench.training.randomness import generator
from oclbench.training.stream import Rows, Stream
from oclbench.training.traces import ABSENT, Tracer


class Draws:
    """Random choices that a CUDA graph can replay, as in `self.shares(lambda random: random.beta(1, 1, 8))`."""

    def __init__(self, random: np.random.Generator, device: torch.device) -> None:
        self._random = random
        self._device = device

    def __call__(self, draw: Callable[[np.random.Generator], Any]) -> Tensor:
        """What `draw(generator)` gives, on the device. It must depend on the generator alone, and keep its shape."""

        def drawn() -> NDArray[Any]:
            values = np.array(draw(self._random))
            return values.astype(np.float32) if values.dtype.kind == "f" else values

        values = upload(decide(drawn), self._device)
        return values.to(torch.get_default_dtype()) if values.is_floating_point() else values


def _without_compiler(kind: type[Optimizer]) -> Any:
    """The optimiser without its `torch.compile` wrappers, whose import takes as long again as torch's."""
    names = ("add_param_group", "zero_grad", "state_dict", "load_state_dict")
    plain = {name: unwrap(getattr(kind, name)) for name in names}
    return type(kind.__name__, (kind,), plain | {"step": torch.no_grad()(unwrap(kind.step))})


_KINDS = {
    kind.__name__.lower(): _without_compiler(kind) for kind in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)
}


def make_optimiser(parameters: Iterable[nn.Parameter], settings: Settings, device: torch.device) -> Optimizer:
    shared = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    shared["fused"] = device.type != "meta"  # which has no fused kernels
    own = {"momentum": settings.momentum} if settings.optimiser == "sgd" else {}
    optimiser: Optimizer = _KINDS[settings.optimiser](parameters, **shared, **own)
    return optimiser


@dataclass
class Context:
    """The run's network, buffer, stream and current task, shared by a method and its add-ons."""

    spec: RunSpec
    options: Options
    device: torch.device
    stream: Stream
    feed: Feed
    network: Network
    buffer: Buffer
    tracer: Tracer
    task_classes: Tensor
    new_network: Callable[[], Network]
    task: int = 0
    step_in_task: int = 0
    last_revisit: tuple[int, int | None] | None = None  # the samples that it gave, and the most that were asked for

    def augmentation(self, kind: str, purpose: str) -> Augmentation:
        settings = self.spec.setup.settings
        is_unbounded = kind == "full" and settings.leaves_unit_range
        return (UnboundedAugmentation if is_unbounded else Augmentation)(kind, generator(self.spec.seed, purpose))


class Part(Owner, ABC):
    """The members that `Method` and `AddOn` share.

    Attributes:
        name: Its id on the command line. No other attribute is required.
        title: Its name in tables.
        paper: Its source.
        revision: Raise it when its results change, so that old records are not reused.
        needs: Each `Need` that it has.
        input_files: The files that it reads. Their content counts in a run's id.
        options: Its options. Annotate this with your subclass of `Options`.
        settings: The run's `Settings`.
        classes: The number of classes.
        device: The run's device.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    paper: ClassVar[str] = ""
    revision: ClassVar[int] = 1
    needs: ClassVar[frozenset[Need]] = frozenset()
    input_files: ClassVar[tuple[str, ...]] = ()

    options: Options

    def __init__(self, context: Context, options: Options) -> None:
        self._context = context
        self.options = options
        self.settings: Settings = context.spec.setup.settings
        self.classes = context.spec.setup.data.classes
        self.device = context.device

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "title" not in vars(cls):
            cls.title = cls.name

    @classmethod
    @cache
    def options_class(cls) -> type[Options]:
        """For the core: the class with which `options` is annotated."""
        declared: type[Options] = get_type_hints(cls)["options"]
        return declared

    @classmethod
    def defaults_for(cls, protocol: str, dataset: str, buffer: int) -> dict[str, Any]:
        """Values that replace the protocol's, but not a table's or the user's. An add-on's reach only its options."""
        return {}

    def setup(self) -> None:
        """Creates its state, as attributes: all modules and optimisers are made here. It may raise `SetupError`."""

    def end_task(self) -> None:
        """Called after each task, before evaluation, if it has `Need.TASKS`."""

    # For `setup`.

    def new_network(self) -> Network:
        """For `setup`: the run's architecture with new weights. Its passes count in the run's cost."""
        return self._context.new_network()

    def new_optimiser(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        """For `setup`: another optimiser of the protocol's kind and settings."""
        return make_optimiser(parameters, self.settings, self.device)

    def new_augmentation(self, kind: str, purpose: str = "") -> Augmentation:
        """For `setup`: `mild`, or a kind of the setting `augmentation`. Two of a kind need different purposes."""
        return self._context.augmentation(kind, self._purpose(f"{kind} views {purpose}"))

    def new_draws(self, purpose: str) -> Draws:
        """For `setup`: `Draws` with a generator of their own, for random choices of a fixed shape."""
        return Draws(generator(self._context.spec.seed, self._purpose(f"draws {purpose}")), self.device)

    def _purpose(self, purpose: str) -> str:
        return purpose

    # For a step.

    def upload(self, array: NDArray[Any]) -> Tensor:
        """A NumPy array as a tensor on the device. Floats take the network's type."""
        values = upload(array.astype(np.float32) if array.dtype.kind == "f" else array, self.device)
        return values.to(self._context.network.head.weight.dtype) if values.is_floating_point() else values

    def trace(self, name: str, values: Tensor, at: Rows | None = None, *, where: Tensor | None = None) -> None:
        """Logs a tensor to the record without waiting for the device. `at` places entries, and `where` masks them."""
        self._context.tracer.add(name, values if where is None else values.float().masked_fill(~where, ABSENT), at)

    def revisit(self, batch_size: int, most: int | None = None) -> Iterator[Batch]:
        """For `end_task`: the task's samples again, in the stream's shuffled order, up to `most` of them."""
        context = self._declared("self.revisit", Need.SECOND_PASS)
        seen = context.stream.phases[context.task][
            : min(context.step_in_task, context.stream.first_pass_steps[context.task])
        ]
        rows = np.concatenate(seen)[:most] if seen else np.zeros(0, np.int64)
        context.last_revisit = len(rows), most
        return context.feed.batches(rows, batch_size)

    @property
    def is_rehearsal(self) -> bool:
        """For `end_task`: whether the harness is only trying it out on noise, so long training can be skipped."""
        context = self._context
        is_skimmed = context.step_in_task != len(context.stream.phases[context.task])
        return is_skimmed and len(context.feed.labels) < context.spec.setup.data.train_images

    @property
    def task(self) -> int:
        """The task that the stream is in, from 0."""
        return self._declared("self.task").task

    @property
    def step_in_task(self) -> int:
        """The steps finished since the task began."""
        varies("self.step_in_task")
        return self._declared("self.step_in_task").step_in_task

    @property
    def task_classes(self) -> Tensor:
        """Booleans, tasks × classes, on the device: which classes form each task."""
        return self._declared("self.task_classes").task_classes

    def _declared(self, what: str, need: Need = Need.TASKS) -> Context:
        if need not in self.needs:
            raise UndeclaredError(what, need)
        return self._context
