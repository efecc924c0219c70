"""The replay buffer, with row numbers on the host and any extras on the device, and the policies that fill it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from oclbench.data.canonical import Labels
from oclbench.training.device import upload
from oclbench.training.feed import Feed
from oclbench.training.graphs.tape import decide, varies
from oclbench.training.interface.batch import Batch
from oclbench.training.randomness import generator
from oclbench.training.stream import Rows


@dataclass(frozen=True)
class Offer:
    """A sample that is offered to a full buffer: its `label`, the buffer's `stored_labels` and `capacity`, the number
    of samples `seen` before it, and `chance`, a seeded uniform number in [0, 1).
    """

    label: int
    seen: int
    capacity: int
    chance: float
    _stored_labels: Callable[[], Labels]

    @property
    def stored_labels(self) -> Labels:
        """The label in each slot."""
        return self._stored_labels()


class BufferPolicy(ABC):
    """Base class of a rule for what a full buffer keeps. Give it a `name` and `evict`, and keep state in attributes."""

    name: ClassVar[str]
    input_files: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def evict(self, offer: Offer) -> int | None:
        """The slot that the sample takes, or None to drop it."""


class Reservoir(BufferPolicy):
    """Keeps a uniform sample of the stream, by Vitter's algorithm R."""

    name = "reservoir"

    def evict(self, offer: Offer) -> int | None:
        slot = int(offer.chance * (offer.seen + 1))
        return slot if slot < offer.capacity else None


class GreedyBalanced(BufferPolicy):
    """GDumb's sampler: a class below its equal share takes a random slot of a largest class."""

    name = "greedy-balanced"

    def evict(self, offer: Offer) -> int | None:
        labels = offer.stored_labels
        counts = np.bincount(labels, minlength=offer.label + 1)
        if counts[offer.label] >= offer.capacity // np.count_nonzero(counts):
            return None
        slots = np.flatnonzero(counts[labels] == counts.max())
        return int(slots[int(offer.chance * len(slots))])


class ClassBalanced(BufferPolicy):
    """Keeps a uniform sample of each class, in equal shares (Chrysakis and Moens, ICML 2020).

    A class grows at the cost of a largest one until it is as large. From then on it is a reservoir.
    """

    name = "class-balanced"

    def __init__(self) -> None:
        self._lost: dict[int, int] = {}  # how many of each class's samples were dropped or evicted

    def evict(self, offer: Offer) -> int | None:
        labels = offer.stored_labels
        counts = np.bincount(labels, minlength=offer.label + 1)
        lost = self._lost.get(offer.label, 0)
        if not lost and counts[offer.label] < counts.max():
            slots = np.flatnonzero(counts[labels] == counts.max())
            position = int(offer.chance * len(slots))
        else:
            slots = np.flatnonzero(labels == offer.label)
            position = int(offer.chance * (len(slots) + lost + 1))
        slot = int(slots[position]) if position < len(slots) else None
        loser = offer.label if slot is None else int(labels[slot])
        self._lost[loser] = self._lost.get(loser, 0) + 1
        return slot


class SlotValues:
    """A number for each slot of the buffer, such as a loss or an age. Read and write it as a NumPy array.

    A slot goes back to the initial value when a new sample takes it.
    """

    def __init__(self, buffer: "Buffer", initial: float) -> None:
        self._buffer, self._initial = buffer, initial
        self._values, self._rows = np.zeros(0), np.zeros(0, np.int64)

    def _current(self) -> NDArray[np.float64]:
        before, self._rows = self._rows, self._buffer.rows
        kept = np.where(before == self._rows[: len(before)], self._values, self._initial)
        self._values = np.concatenate([kept, np.full(len(self._rows) - len(kept), self._initial)])
        return self._values

    def __getitem__(self, slots: Any) -> Any:
        return self._current()[slots]

    def __setitem__(self, slots: Any, values: Any) -> None:
        self._current()[slots] = values


class Buffer:
    """The replay buffer: by default, a uniform sample of all that was added. `len()` counts its samples.

    Attributes:
        capacity: The most samples that it holds.
    """

    # Set only on the buffers that need them, so that other checkpoints keep their keys.
    is_closed = False
    on_take: Callable[[Batch], Batch] | None = None
    on_draw: Callable[[Rows, Rows], Rows] | None = None
    before_add: Callable[[], None] | None = None

    def __init__(
        self, capacity: int, feed: Feed, seed: int, batch_size: int, policy: type[BufferPolicy] = Reservoir
    ) -> None:
        self.capacity = capacity
        self._feed = feed
        self._rows = np.zeros(min(capacity, len(feed.labels)), np.int64)
        self._spare_slots = batch_size
        self._extras: dict[str, Tensor] = {}
        self._seen = 0
        self._policy = policy()
        self._is_repeat = False
        self._reservoir = generator(seed, "reservoir")
        self._draws = generator(seed, "replay")

    def __len__(self) -> int:
        if not self.is_full:
            varies("len(buffer)")
        return self._held

    def __bool__(self) -> bool:
        return self._held > 0

    @property
    def is_full(self) -> bool:
        """Whether every slot is taken."""
        return self._seen >= len(self._rows)

    @property
    def _held(self) -> int:
        return min(self._seen, len(self._rows))

    def add(self, batch: Batch, **extras: Tensor) -> None:
        """Offers each sample of a stream batch in turn. Extras, such as logits, have one row for each."""
        if self.is_closed:
            return
        if self.before_add:
            self.before_add()
        if (batch.rows < 0).any():
            raise ValueError("samples that were selected on the device cannot be stored. Add the stream's batch")
        targets = decide(self._admit, batch.rows)
        if extras:
            index = upload(targets, self._feed.device)
            for name, values in extras.items():
                if name not in self._extras:
                    self._extras[name] = values.new_zeros(len(self._rows) + self._spare_slots, *values.shape[1:])
                self._extras[name].index_copy_(0, index, values.detach())

    def _admit(self, rows: Rows) -> Rows:
        """Returns each sample's slot. Dropped ones get spare slots, so a write has one shape and no repeats."""
        size, positions = len(self._rows), {}
        for position, row in enumerate([] if self._is_repeat else rows.tolist()):
            chance = self._reservoir.random()
            slot = self._seen if self._seen < size else self._evicted(row, chance)
            self._seen += 1
            if slot is not None:
                self._rows[slot], positions[slot] = row, position  # where two samples take one slot, the later stays
        targets = size + np.arange(len(rows))
        targets[list(positions.values())] = list(positions)
        return targets

    def _evicted(self, row: int, chance: float) -> int | None:
        size, labels = len(self._rows), self._feed.labels
        if not size:
            return None
        slot = self._policy.evict(Offer(int(labels[row]), self._seen, size, chance, lambda: labels[self._rows]))
        if slot is not None and not 0 <= slot < size:
            raise ValueError(f"the buffer policy '{self._policy.name}' chose slot {slot} of {size}")
        return slot

    def draw(self, count: int, *, cover_classes: bool = False) -> Batch:
        """`count` samples, uniformly without replacement, or all there are. With `cover_classes`, one of each
        stored class comes first.
        """
        if count > self._held:
            count = len(self)
        if cover_classes:
            slots = decide(lambda: self._covering_order()[:count])
        else:
            slots = decide(lambda: self._draws.choice(len(self), count, replace=False))
        return self.take(slots, drawn_from=np.arange(len(self))) if self.on_draw else self.take(slots)

    def _covering_order(self) -> Rows:
        slots = self._draws.permutation(len(self))
        _, firsts = np.unique(self._feed.labels[self._rows[slots]], return_index=True)
        return np.concatenate([slots[np.sort(firsts)], np.delete(slots, firsts)])

    def take(self, slots: Rows, *, drawn_from: Rows | None = None) -> Batch:
        """The samples in the given slots, each below `len(buffer)`.

        If they were drawn at random, give the slots that they were `drawn_from`, so that an add-on can choose others.
        """
        if self.on_draw and drawn_from is not None:
            slots = self.on_draw(slots, drawn_from)
        batch = self._feed.batch(decide(lambda chosen: self._rows[: len(self)][chosen], slots))
        index = upload(slots, self._feed.device)
        extras = {name: values.index_select(0, index) for name, values in self._extras.items()}
        batch = dataclasses.replace(batch, extras=extras, _slots=index)
        return self.on_take(batch) if self.on_take else batch

    def new_values(self, initial: float = 0.0) -> SlotValues:
        """For `setup`: a number for each slot, which starts at `initial` for each new sample."""
        return SlotValues(self, float(initial))

    def batches(self, size: int = 256) -> Iterator[Batch]:
        """All its samples, in batches. In a step, this needs `Need.BUFFER_PASS`."""
        slots = np.arange(len(self))
        return (self.take(slots[start : start + size]) for start in range(0, len(slots), size))

    @property
    def labels(self) -> Rows:
        """The label in each slot, as a NumPy array."""
        varies("buffer.labels")
        return self._feed.labels[self.rows]

    @property
    def tasks(self) -> Rows:
        """The task in each slot, as a NumPy array."""
        varies("buffer.tasks")
        return self._feed.tasks(self.rows)

    # For the core. Checkpoints are keyed by the attributes behind these, which must keep their names.

    @property
    def rows(self) -> Rows:
        """For the core: where in the dataset each slot's sample is."""
        varies("buffer.rows")
        return self._rows[: self._held].copy()

    @property
    def offered(self) -> int:
        """For the core: the number of samples offered so far."""
        varies("buffer.offered")
        return self._seen

    @property
    def is_repeat(self) -> bool:
        """For the core: whether the stream is on a later pass, whose samples have been offered already."""
        return self._is_repeat

    @is_repeat.setter
    def is_repeat(self, value: bool) -> None:
        self._is_repeat = value


class BufferView(Buffer):
    """Another buffer's samples, drawn with a generator of its own."""

    def __init__(self, buffer: Buffer, draws: np.random.Generator) -> None:
        self._buffer = buffer
        self._draws = draws

    def __getattr__(self, name: str) -> Any:
        return getattr(self._buffer, name)

    def add(self, batch: Batch, **extras: Tensor) -> None:
        if not self.is_closed:
            raise ValueError("only the host adds to the buffer")
