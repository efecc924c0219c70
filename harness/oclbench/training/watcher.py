"""What lets add-ons act inside a host's step."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oclbench.networks import Network
from oclbench.support.errors import SetupError
from oclbench.training.device import CPU
from oclbench.training.interface.add_on import AddOn, Pass, Update, defines
from oclbench.training.interface.augmentation import Augmentation
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.method import Method
from oclbench.training.randomness import (
    host_random_state,
    set_host_random_state,
    set_torch_random_state,
    torch_random_state,
)
from oclbench.training.stream import Rows


class Turns:
    """Keeps an add-on's own state of the global generators. Make it while they are seeded for the add-on."""

    def __init__(self, add_on: AddOn) -> None:
        self.add_on = add_on
        self._waiting = _global_state(add_on.device)

    def defines(self, hook: str) -> bool:
        return defines(type(self.add_on), hook)

    @contextmanager
    def taken(self, network: Network) -> Iterator[None]:
        with self.swapped(), nullcontext() if self.add_on.moves_statistics else network.frozen_statistics():
            yield

    @contextmanager
    def swapped(self) -> Iterator[None]:
        """Inside, the global generators are the add-on's. Nested in itself, it gives them back to the host."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        # A capture forbids touching the GPU's generator. Should the add-on draw from it, the graph fails its check.
        device = self.add_on.device
        device = CPU if device.type == "cuda" and torch.cuda.is_current_stream_capturing() else device
        present, waiting = _global_state(device), self._waiting
        set_host_random_state(waiting["host"])
        set_torch_random_state(
            [torch.frombuffer(bytearray(raw), dtype=torch.uint8) for raw in waiting["torch"]], device
        )
        self._waiting = present | {"torch": [*present["torch"], *waiting["torch"][len(present["torch"]) :]]}


def _global_state(device: torch.device) -> dict[str, Any]:
    return {"host": host_random_state(), "torch": [state.numpy().tobytes() for state in torch_random_state(device)]}


class Altered:
    """The samples of one step, as the add-ons choose and alter them. Peers ask for the same ones in the same order."""

    def __init__(self, turns: Sequence[Turns]) -> None:
        self._turns = [each for each in turns if each.defines("alter")]
        self._choosers = [each for each in turns if each.defines("choose")]
        self._made: list[Tensor] = []
        self._chosen: dict[int, Rows] = {}

    def chosen(self, candidates: Rows, count: int, number: int, network: Network) -> Rows:
        """The slots that are replayed in the step's draw of that `number`. The last add-on that chooses decides."""
        if number not in self._chosen:
            turns = self._choosers[-1]
            with turns.taken(network):
                slots = np.asarray(turns.add_on.choose(candidates, count))
            if slots.shape != (count,) or slots.dtype.kind not in "iu" or not np.isin(slots, candidates).all():
                raise SetupError(f"{turns.add_on.title}'s `choose` must return `count` of its `candidates`.")
            self._chosen[number] = slots.astype(np.int64)
        return self._chosen[number]

    def __call__(self, batch: Batch, number: int) -> Batch:
        if not self._turns:
            return batch
        if number == len(self._made):
            images = batch.images
            for turns in self._turns:
                with turns.swapped():
                    images = turns.add_on.alter(images)
            self._made.append(images)
        return replace(batch, images=self._made[number])


@dataclass
class _Step:
    batch: Batch
    replay: Batch
    altered: Altered
    waiting: list["Watcher"]  # peers that have yet to take this step
    draws: int = 0
    passes: list[Pass] = field(default_factory=list)  # since the last update
    has_add_ons: bool = False  # whether the coming update has their losses already


class Watcher:
    """Follows a host through a step, and adds the add-ons' losses to each of its updates."""

    has_offered_choice = False

    def __init__(self, host: Method, turns: list[Turns], augment: Augmentation) -> None:
        self.host = host
        self.turns = turns
        self.has_updated = False
        self._augment = augment
        self._step: _Step | None = None
        host._watcher = self
        host.buffer.on_take, host.buffer.before_add, host.buffer.is_closed = self._replayed, self._step_peers, False
        for optimiser in {value for value in vars(host).values() if isinstance(value, torch.optim.Optimizer)}:
            if any(each is host.network.head.weight for group in optimiser.param_groups for each in group["params"]):
                optimiser.register_step_pre_hook(self._before_update)

    def offer_choices(self) -> None:
        """Has the add-ons choose the samples of the host's random draws."""
        self.host.buffer.on_draw, self.has_offered_choice = self._chosen, False

    def _chosen(self, slots: Rows, candidates: Rows) -> Rows:
        if not (step := self._step):
            return slots
        self.has_offered_choice = True
        return step.altered.chosen(candidates, len(slots), step.draws, self.host.network) if len(slots) else slots

    def step(self, batch: Batch, altered: Altered, peers: Sequence["Watcher"] = (), *, store: bool) -> Tensor:
        self._step = _Step(altered(batch, 0), batch[:0], altered, list(peers))
        self.host.buffer.is_closed = not store
        try:
            loss = self.host.step(self._step.batch)
            self._step_peers()
            if self._step.has_add_ons:  # a host that needs no optimiser
                self._end_update(self._step)
            return loss
        finally:
            self._step, self.host.buffer.is_closed = None, False

    def logits(self, batch: Batch, view: Tensor) -> Tensor:
        network = self.host.network
        logits: Tensor = network.head(features := network.features(view))
        if self._step and logits.requires_grad:
            self._step.passes.append(Pass(batch, view, features, logits))
        return logits

    def with_add_ons(self, loss: Tensor) -> Tensor:
        added = self._added_loss(self._step, loss) if self._step and not self._step.has_add_ons else None
        return loss if added is None else loss + added

    def _replayed(self, replay: Batch) -> Batch:
        if not (step := self._step):
            return replay
        step.draws += 1
        step.replay = step.altered(replay, step.draws)
        return step.replay

    def _step_peers(self) -> None:
        """Steps the waiting peers. It is called just before the host changes its weights or the buffer."""
        while (step := self._step) and step.waiting:
            with torch.enable_grad():
                step.waiting.pop(0).step(step.batch, step.altered, store=False)

    def _before_update(self, *_: object) -> None:
        if not (step := self._step):
            return
        if not step.has_add_ons:
            with torch.enable_grad():
                if (added := self._added_loss(step, None)) is not None and added.requires_grad:
                    added.backward()
        self._end_update(step)

    def _end_update(self, step: _Step) -> None:
        step.passes, step.has_add_ons, self.has_updated = [], False, True
        for turns in self.turns:
            if optimiser := vars(turns.add_on)["optimiser"]:
                optimiser.step()
                optimiser.zero_grad()

    def _added_loss(self, step: _Step, host_loss: Tensor | None) -> Tensor | None:
        self._step_peers()
        step.has_add_ons, network, total = True, self.host.network, None
        passes = partial(self._passes, step, are_spent=host_loss is None)
        update = Update(step.batch, step.replay, network, host_loss, passes)
        for turns in (each for each in self.turns if each.defines("loss")):
            with turns.taken(network):
                loss = turns.add_on.loss(update)
            if loss is not None:
                turns.add_on.trace(f"{turns.add_on.name}_loss", loss)
                total = loss if total is None else total + loss
        return total

    def _passes(self, step: _Step, *, are_spent: bool) -> list[Pass]:
        """The host's forward passes, made again if its backward pass has used them up or it showed none."""
        if step.passes and not are_spent:
            return step.passes
        viewed = [(each.batch, each.view) for each in step.passes]
        if not viewed:
            joined = step.replay + step.batch
            viewed = [(joined, self._augment(joined.images))]
        network, passes = self.host.network, []
        with network.frozen_statistics(), torch.enable_grad():
            for batch, view in viewed:
                features = network.features(view)
                passes.append(Pass(batch, view, features, self.host.read_out(network, features)))
        return passes
