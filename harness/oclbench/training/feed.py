"""Turns row numbers into batches on the device."""

import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from oclbench.data.store import Split
from oclbench.networks import Standardise
from oclbench.networks.known_images import known
from oclbench.networks.network import COMPETING
from oclbench.specs.settings import Settings
from oclbench.training.device import has_room, upload
from oclbench.training.graphs.tape import decide
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.needs import UndeclaredError
from oclbench.training.stream import Rows


@dataclass(frozen=True)
class FeaturedSplit(Split):
    """A split with its images' stored features."""

    features: torch.Tensor  # a frozen backbone's, a row for each image


class Feed:
    """A split as one uint8 tensor on the device, or left in its memory map where it is too large."""

    def __init__(self, split: Split, settings: Settings, device: torch.device, task_of_class: Rows | None) -> None:
        self.labels = split.labels
        self.device = device
        self.on_read: Callable[[Rows], object] = lambda _: None
        self._host_images = split.images
        self._task_of_class = task_of_class
        self._device_labels = torch.from_numpy(split.labels).to(device)
        self._device_images = None
        if has_room(device, split.images.nbytes):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
                self._device_images = torch.from_numpy(split.images).to(device)
        self._features = split.features.to(device) if isinstance(split, FeaturedSplit) else None
        self._standardise = Standardise(settings).to(device) if settings.standardise_first else None

    def batch(self, rows: Rows) -> Batch:
        self.on_read(rows)
        index = upload(rows, self.device)
        if self._device_images is None:
            pixels = upload(decide(self._host_images.__getitem__, rows), self.device)
        else:
            pixels = self._device_images.index_select(0, index)
        images = pixels.permute(0, 3, 1, 2) / 255  # stored NHWC, so this is channels-last already
        if self._standardise is not None:
            images = self._standardise(images)
        if self._features is not None:
            images = known(images, self._features.index_select(0, index))
        tasks = None if self._task_of_class is None else self.tasks(rows)
        labels = self._device_labels.index_select(0, index)
        if (competing := COMPETING.get()) is not None:
            competing.index_fill_(0, labels, True)
        return Batch(images, labels, rows, tasks)

    def batches(self, rows: Rows, size: int) -> Iterator[Batch]:
        return (self.batch(rows[at : at + size]) for at in range(0, len(rows), size))

    def tasks(self, rows: Rows) -> Rows:
        if self._task_of_class is None:
            raise UndeclaredError("buffer.tasks")
        return self._task_of_class[self.labels[rows]]

    def prefetch(self, rows: Rows) -> None:
        """Has the system read `rows` of a memory map ahead, since a shuffled stream defeats its read-ahead."""
        images = self._host_images
        copied = self._device_images is not None and self.device.type != "cpu"
        if copied or not isinstance(images, np.memmap) or not hasattr(os, "posix_fadvise"):
            return
        file = os.open(str(images.filename), os.O_RDONLY)
        try:
            stride = images.strides[0]
            for row in rows.tolist():
                os.posix_fadvise(file, images.offset + row * stride, stride, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(file)
