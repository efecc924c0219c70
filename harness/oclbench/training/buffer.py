"""The reservoir buffer: row numbers on the host, and any extras on the device."""

import dataclasses

import numpy as np
from torch import Tensor

from oclbench.training.batch import Batch
from oclbench.training.device import upload
from oclbench.training.feed import Feed
from oclbench.training.randomness import generator
from oclbench.training.stream import Rows


class Buffer:
    """A uniform sample of all that was added (Vitter's algorithm R)."""

    def __init__(self, capacity: int, feed: Feed, seed: int, batch_size: int) -> None:
        self.capacity = capacity
        self._feed = feed
        self._rows = np.zeros(min(capacity, len(feed.labels)), np.int64)
        self._spare_slots = batch_size
        self._extras: dict[str, Tensor] = {}
        self._seen = 0
        self._reservoir = generator(seed, "reservoir")
        self._draws = generator(seed, "replay")

    def __len__(self) -> int:
        return min(self._seen, len(self._rows))

    def add(self, batch: Batch, **extras: Tensor) -> None:
        """Offers each sample of a stream batch in turn. Extras, such as logits, have one row for each."""
        size = len(self._rows)
        seen = self._seen + np.arange(len(batch))
        drawn = (self._reservoir.random(len(batch)) * (seen + 1)).astype(np.int64)
        slots = np.where(seen < size, seen, drawn)
        self._seen += len(batch)

        # Where two samples take one slot, the later stays.
        winners = {slot: position for position, slot in enumerate(slots.tolist()) if slot < size}
        taken, positions = list(winners), list(winners.values())
        self._rows[taken] = batch._rows[positions]
        if extras:
            # The others go to spare slots past the end, so the write has one shape and no repeated index.
            targets = size + np.arange(len(batch))
            targets[positions] = taken
            index = upload(targets, self._feed.device)
            for name, values in extras.items():
                if name not in self._extras:
                    self._extras[name] = values.new_zeros(size + self._spare_slots, *values.shape[1:])
                self._extras[name].index_copy_(0, index, values.detach())

    def draw(self, count: int, *, cover_classes: bool = False) -> Batch:
        """`count` samples uniformly without replacement, or all there are.

        With `cover_classes`, one sample of each stored class comes first, as far as `count` allows.
        """
        if not cover_classes:
            return self.take(self._draws.choice(len(self), min(count, len(self)), replace=False))
        slots = self._draws.permutation(len(self))
        _, firsts = np.unique(self._feed.labels[self._rows[slots]], return_index=True)
        return self.take(np.concatenate([slots[np.sort(firsts)], np.delete(slots, firsts)])[:count])

    def take(self, slots: Rows) -> Batch:
        """The samples in the given slots, each below `len(buffer)`."""
        batch = self._feed.batch(self._rows[: len(self)][slots])
        if not self._extras:
            return batch
        index = upload(slots, self._feed.device)
        extras = {name: values.index_select(0, index) for name, values in self._extras.items()}
        return dataclasses.replace(batch, extras=extras)

    @property
    def tasks(self) -> Rows:
        """The task of the sample in each slot, on the host."""
        return self._feed.tasks(self._rows[: len(self)])
