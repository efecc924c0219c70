"""A batch of samples, as a method sees it."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from oclbench.training.device import upload
from oclbench.training.graphs.tape import varies
from oclbench.training.interface.needs import UndeclaredError
from oclbench.training.stream import Rows


@dataclass(frozen=True)
class Batch:
    """Samples on the device. `a + b` joins two, `batch[slice or NumPy array]` takes some, and an empty one is false.

    Attributes:
        images: The images, not augmented.
        labels: Their classes.
        extras: What was stored with them in the buffer, by name.
    """

    images: Tensor
    labels: Tensor
    _rows: Rows
    _tasks: Rows | None
    extras: dict[str, Tensor] = field(default_factory=dict)
    _slots: Tensor | None = None

    @property
    def slots(self) -> Tensor:
        """The buffer slot that each sample was taken from, or −1 for one from the stream."""
        return torch.full_like(self.labels, -1) if self._slots is None else self._slots

    @property
    def tasks(self) -> Rows:
        """Each sample's task, from 0, as a NumPy array."""
        if self._tasks is None:
            raise UndeclaredError("batch.tasks")
        varies("batch.tasks")
        return self._tasks

    @property
    def rows(self) -> Rows:
        """For the core: where in the dataset each sample is."""
        return self._rows

    def __len__(self) -> int:
        return len(self._rows)

    def __add__(self, other: "Batch") -> "Batch":
        """The samples of both, with the extras that both have."""
        shared = [name for name in self.extras if name in other.extras]
        return Batch(
            torch.cat([self.images, other.images]),
            torch.cat([self.labels, other.labels]),
            np.concatenate([self._rows, other._rows]),
            None if self._tasks is None or other._tasks is None else np.concatenate([self._tasks, other._tasks]),
            {name: torch.cat([self.extras[name], other.extras[name]]) for name in shared},
            None if self._slots is None and other._slots is None else torch.cat([self.slots, other.slots]),
        )

    def __getitem__(self, chosen: "slice | np.ndarray") -> "Batch":
        """The samples chosen by a slice, or by a host array of positions or booleans."""
        positions = np.arange(len(self))[chosen]
        on_device = chosen if isinstance(chosen, slice) else upload(positions, self.labels.device)
        return Batch(
            self.images[on_device],
            self.labels[on_device],
            self._rows[positions],
            None if self._tasks is None else self._tasks[positions],
            {name: values[on_device] for name, values in self.extras.items()},
            None if self._slots is None else self._slots[on_device],
        )

    def select(self, positions: Tensor) -> "Batch":
        """The samples at positions that are on the device. The result has no `tasks`, and cannot be stored."""
        extras = {name: values.index_select(0, positions) for name, values in self.extras.items()}
        unknown = np.full(len(positions), -1)
        return Batch(self.images[positions], self.labels[positions], unknown, None, extras, self.slots[positions])
