"""Joins add-ons to a host method.

A pair keeps its host's `other_predictors`. They use an add-on's `tested_network`, but no add-on's `predictor` wraps
them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from functools import cache, partial
from typing import Any, ClassVar, Self, cast

from pydantic import ValidationError, create_model, model_validator
from torch import Tensor

from oclbench.networks import Network
from oclbench.specs.settings import Options, Settings
from oclbench.support.errors import InputError, SetupError
from oclbench.training.interface.add_on import AddOn, defines
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.buffer import BufferView
from oclbench.training.interface.method import Method, Predictor
from oclbench.training.interface.needs import Need
from oclbench.training.interface.part import Context, Part
from oclbench.training.randomness import generator, seeded
from oclbench.training.state.walk import held
from oclbench.training.watcher import Altered, Turns, Watcher

_LEAVE_OUT = "Name only the other methods."


class PairOptions(Options):
    """A host's options, and each add-on's as `NAME.option`."""

    made_for: ClassVar[tuple[type[Method], tuple[type[AddOn], ...]]]

    @model_validator(mode="after")
    def _ask_the_add_ons(self) -> Self:
        for kind in self.made_for[1]:
            try:
                own_options(self, kind)
            except ValidationError as error:
                raise ValueError(f"{kind.name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _arriving, (*self.made_for, dict(self))  # its class has no name to be imported by


def _arriving(host: type[Method], add_ons: tuple[type[AddOn], ...], values: dict[str, Any]) -> PairOptions:
    return options_of_pair(host, add_ons)(**values)


@cache
def options_of_pair(host: type[Method], add_ons: tuple[type[AddOn], ...]) -> type[PairOptions]:
    fields: dict[str, Any] = {
        f"{kind.name}.{key}": (field.annotation, copy(field))
        for kind in add_ons
        for key, field in kind.options_class().model_fields.items()
    }
    bases = (PairOptions,) if host.options_class() is Options else (host.options_class(), PairOptions)
    kind = cast(type[PairOptions], create_model("PairOptions", __base__=bases, **fields))
    kind.made_for = host, add_ons
    return kind


def own_options(options: Options, kind: type[Method] | type[AddOn]) -> Options:
    own, prefix = kind.options_class(), f"{kind.name}." if issubclass(kind, AddOn) else ""
    return own(**{key: getattr(options, prefix + key) for key in own.model_fields})


class Pair(Method):
    """A host and its add-ons as one method. `paired` makes a subclass for each combination."""

    host_class: ClassVar[type[Method]]
    add_on_classes: ClassVar[tuple[type[AddOn], ...]]
    options: PairOptions

    def __init__(self, context: Context) -> None:
        Part.__init__(self, context, context.spec.setup.options)
        context.options = own_options(self.options, self.host_class)
        self.host = host = self.host_class(context)
        self.network, self.buffer, self.augment = host.network, host.buffer, host.augment
        self.add_ons: dict[str, AddOn] = {}
        self._turns: dict[str, Turns] = {}
        self._learners: list[Watcher] = []  # any peers, and then the host
        for kind in self.add_on_classes:
            with seeded(context.spec.seed, f"{kind.name}: network", self.device):
                add_on = kind(context, own_options(self.options, kind), host, partial(self._new_peer, kind.name))
                self.add_ons[kind.name] = add_on
                with seeded(context.spec.seed, f"{kind.name}: training", self.device):
                    self._turns[kind.name] = Turns(add_on)
                self._set_up(add_on)
        self._watch(host, list(self._turns.values()))
        if any(turns.defines("choose") for turns in self._turns.values()):
            for learner in self._learners:
                learner.offer_choices()

    def _set_up(self, add_on: AddOn) -> None:
        """Sets an add-on up, and refuses if it adds weights that an earlier add-on's copy of the network lacks."""
        earlier = [turns.add_on for turns in self._turns.values() if turns.defines("tested_network")]
        copies = [value for each in earlier for _, value in held(each, skip=(Method,)) if isinstance(value, Network)]
        alike = [each for each in copies if each.state_dict().keys() == self.network.state_dict().keys()]
        add_on.setup()
        self.network.settle()
        if any(each.state_dict().keys() != self.network.state_dict().keys() for each in alike):
            raise SetupError(
                f"{add_on.title} adds weights to the network after {earlier[0].title} has copied it. "
                f"Stack them the other way round: {add_on.name}+{earlier[0].name}."
            )

    def _new_peer(self, owner: str) -> Method:
        context = self._context
        own = context.network, context.buffer
        context.network = context.new_network()
        context.buffer = BufferView(self.buffer, generator(context.spec.seed, "replay"))
        try:
            peer = self.host_class(context)
        finally:
            context.network, context.buffer = own
        self._watch(peer, [self._turns[owner]])
        return peer

    def _watch(self, learner: Method, turns: list[Turns]) -> None:
        views = self._context.augmentation(self.settings.augmentation, "views for add-ons")
        self._learners.append(Watcher(learner, turns, views))

    @classmethod
    def objection(cls, settings: Settings, buffer: int) -> str | None:
        title = cls.host_class.title
        if Need.REFIT in cls.host_class.needs:
            return f"{title} learns nothing in its steps, so an add-on has nothing to act on. {_LEAVE_OUT}"
        readers = [kind for kind in cls.add_on_classes if kind.reads_buffer or defines(kind, "choose")]
        if readers and not (cls.host_class.replays and buffer):
            return f"{readers[0].title} reads the buffer, and {title} stores nothing there. {_LEAVE_OUT}"
        reasons = (kind.objection(cls.host_class, settings, buffer) for kind in cls.add_on_classes)
        return cls.host_class.objection(settings, buffer) or next(filter(None, reasons), None)

    @classmethod
    def idle_steps(cls, options: PairOptions, task: int) -> int:
        return cls.host_class.idle_steps(options, task)

    def step(self, batch: Batch) -> Tensor:
        return self._step_within(list(self._turns.values()), batch, store=not self.buffer.is_closed)

    def _step_within(self, stack: list[Turns], batch: Batch, *, store: bool = True) -> Tensor:
        """Takes the host's step inside the add-ons of `stack`, each of which surrounds those before it."""
        if not stack:
            *peers, host = self._learners
            return host.step(batch, Altered(list(self._turns.values())), peers, store=store)
        *inner, turns = stack
        may_store = store

        def host_step(batch: Batch, *, store: bool = True) -> Tensor:
            with turns.swapped():
                return self._step_within(inner, batch, store=store and may_store)

        if turns.defines("step"):
            with turns.swapped():
                loss = turns.add_on.step(batch, host_step)
        else:
            loss = self._step_within(inner, batch, store=store)
        if turns.defines("after_step"):
            with turns.taken(self.network):
                turns.add_on.after_step(batch)
        return loss

    def end_task(self) -> None:
        for learner in self._learners if Need.TASKS in self.host.needs else []:
            learner.host.end_task()
        for turns in self._turns.values():
            if Need.TASKS in turns.add_on.needs:
                with turns.taken(self.network):
                    turns.add_on.end_task()

    def predictor(self) -> Predictor:
        predict = self.host.predictor()
        for add_on in self.add_ons.values():
            predict = add_on.predictor(predict)
        return predict

    def other_predictors(self) -> dict[str, Predictor]:
        return self.host.other_predictors()

    @contextmanager
    def _under_test(self) -> Iterator[None]:
        own = None
        try:
            for add_on in self.add_ons.values():
                if (tested := add_on.tested_network()) is not None:
                    own = own or deepcopy(self.network.state_dict())
                    self.network.load_state_dict(tested.state_dict())
            yield
        finally:
            if own:
                self.network.load_state_dict(own)

    def misfit(self) -> str | None:
        """Why the pairing makes no sense, if a few steps have shown that."""
        for turns in self._turns.values():
            title = turns.add_on.title
            if turns.add_on.reads_buffer and not self.buffer:
                return f"{title} reads the buffer, and {self.host.title} stores nothing there."
            if turns.defines("choose") and not self._learners[-1].has_offered_choice:
                return f"{title} chooses what is replayed, and {self.host.title} draws nothing at random to replay."
            if turns.defines("loss") and not self._learners[-1].has_updated:
                return (
                    f"{title} adds a loss, and a step of {self.host.title} has none to add it to: it calls "
                    "neither `descend`, `with_add_ons` nor its optimiser."
                )
        return None


@cache
def paired(method: type[Method], add_on: type[AddOn]) -> type[Pair]:
    """The class of `method` with `add_on` laid over it. `method` may have add-ons already."""
    host, earlier = split_pair(method)
    if add_on in earlier:
        raise InputError(f"{method.title} has {add_on.title} already.")
    members = {
        "name": f"{method.name}+{add_on.name}",
        "title": f"{method.title} + {add_on.title}",
        "paper": "; ".join(filter(None, (method.paper, add_on.paper))),
        "revision": method.revision + add_on.revision_on(host),
        "needs": method.needs | add_on.needs,
        "replays": host.replays,
        "needs_buffer": host.needs_buffer,
        "needs_backbone": host.needs_backbone,
        "readings": host.readings,
        "cheaper": host.cheaper,
        "host_class": host,
        "add_on_classes": (add_ons := (*earlier, add_on)),
        "__annotations__": {"options": options_of_pair(host, add_ons)},
    }
    return type(f"{method.__name__}With{add_on.__name__}", (Pair,), members)


def split_pair(method: type[Method]) -> tuple[type[Method], tuple[type[AddOn], ...]]:
    """The host and the add-ons. A plain method is its own host."""
    return (method.host_class, method.add_on_classes) if issubclass(method, Pair) else (method, ())


def has_uncalled_task_end(method: type[Method]) -> bool:
    """Whether the host or an add-on has an `end_task` but lacks `Need.TASKS`. A subclass may give that need up."""
    host, add_ons = split_pair(method)
    return any(
        part.end_task is not Part.end_task
        and all(Need.TASKS not in getattr(base, "needs", ()) for base in part.__mro__)
        for part in (host, *add_ons)
    )
