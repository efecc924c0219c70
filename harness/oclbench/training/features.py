"""A frozen backbone's features, computed once for all seeds and methods.

They are computed in fixed batches and stored in chunks, before a run's first step. So a run reads the same bits
whoever computed them, and an interruption loses one chunk.

Since the bits depend on them, each kind of device, CPU thread count and version of torch or timm has features of its
own, as has each dataset, input size, standardisation and precision.
"""

import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from oclbench.data.canonical import is_scored
from oclbench.data.store import Dataset, Split
from oclbench.networks import Network
from oclbench.networks.pretrained.bodies import AT_ONCE
from oclbench.specs.runs import Setup
from oclbench.support.files import replacing
from oclbench.support.values import digest
from oclbench.training.device import choose_kernels, device_name, uses_tf32
from oclbench.training.feed import FeaturedSplit
from oclbench.training.randomness import seeded
from oclbench.training.registry import network_of

_REVISION = 1
_CHUNK = 8 * AT_ONCE
_NOTES = 10

Features = NDArray[np.float32]


@dataclass(frozen=True)
class _Chunk:
    split: Split
    part: str
    start: int

    @property
    def name(self) -> str:
        return f"{self.part}-{self.start:08}.npz"

    @property
    def images(self) -> NDArray[np.uint8]:
        return self.split.images[self.start : self.start + _CHUNK]


class FeatureCache:
    """One dataset's features under one backbone. They go in the data folder, or in `spare` if that is read-only."""

    def __init__(self, setup: Setup, dataset: Dataset, device: torch.device, data_folder: Path, spare: Path) -> None:
        self._setup, self._dataset, self._device = setup, dataset, device
        choose_kernels(device, setup.settings)
        name = f"{setup.data.name}-{setup.settings.network.replace(':', '-')}-{digest(self._identity())}"
        self._folders = [root / "features" / name for root in (data_folder, spare)]
        parts = {"train": dataset.train} | ({} if setup.settings.validation else {"test": dataset.test})
        self._chunks = [
            _Chunk(split, part, start) for part, split in parts.items() for start in range(0, len(split.labels), _CHUNK)
        ]
        self._found: dict[str, Features] = {}

    def _identity(self) -> dict[str, object]:
        """All that the bits depend on. Another kind of machine rounds otherwise, so it has a cache of its own."""
        settings, device = self._setup.settings, self._device
        chosen = {"network", "weights_fingerprint", "input_size", "mean", "std", "precision"}
        on_gpu = [uses_tf32(device), settings.deterministic]
        return {
            "revision": _REVISION,
            "data": self._setup.data.fingerprint,
            "settings": settings.model_dump(mode="json", include=chosen),
            "device": [device_name(device), on_gpu if device.type == "cuda" else torch.get_num_threads()],
            "software": [torch.__version__, metadata.version("timm")],
        }

    def featured(self, tell: Callable[[str], None], must_stop: Callable[[], bool]) -> Dataset | None:
        """The dataset with its features, or None if it had to stop first."""
        told = None
        for chunk in self._to_compute():
            if (tenths := _NOTES * self._stored() // len(self._chunks)) != told:
                told = tenths
                tell(f"computes the features of {self._setup.data.name}, once for all runs: {tenths / _NOTES:.0%}")
            if not self._compute(chunk, must_stop):
                return None
        train, test, share = self._joined("train"), self._dataset.test, self._setup.settings.validation
        images, labels = self._dataset.train.images, self._dataset.train.labels
        held_out = train[is_scored(images, labels, share)] if share else self._joined("test")
        return Dataset(
            self._dataset.info,
            FeaturedSplit(images, labels, torch.from_numpy(train)),
            FeaturedSplit(test.images, test.labels, torch.from_numpy(held_out)),
        )

    def _to_compute(self) -> Iterator[_Chunk]:
        """The missing chunks: first those that no other worker has begun, then the rest, since it may be dead.

        A mark only saves work: two workers that compute one chunk write the same file, atomically.
        """
        for is_last_round in (False, True):
            for chunk in (each for each in self._chunks if not self._read(each)):
                mark = (self._writable / chunk.name).with_suffix(".begun")
                try:
                    mark.touch(exist_ok=False)
                except FileExistsError:
                    if not is_last_round:
                        continue
                try:
                    yield chunk
                finally:
                    mark.unlink(missing_ok=True)

    def _read(self, chunk: _Chunk) -> bool:
        """Loads a chunk if it is stored, and says whether it was. A damaged file counts as absent."""
        for folder in self._folders:
            if chunk.name not in self._found:
                with (
                    suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile),
                    (folder / chunk.name).open("rb") as file,
                ):
                    self._found[chunk.name] = np.load(file)["features"]
        return chunk.name in self._found

    def _compute(self, chunk: _Chunk, must_stop: Callable[[], bool]) -> bool:
        batches = []
        for pixels in torch.from_numpy(np.array(chunk.images)).split(AT_ONCE):
            if must_stop():
                return False
            with torch.no_grad():
                batches.append(self._network.features(pixels.to(self._device).permute(0, 3, 1, 2) / 255))
        self._found[chunk.name] = torch.cat(batches).cpu().numpy()
        with replacing(self._writable / chunk.name) as file:
            np.savez(file, features=self._found[chunk.name])
        return True

    def _stored(self) -> int:
        return len({path.name for folder in self._folders for path in folder.glob("*.npz")})

    def _joined(self, part: str) -> Features:
        return np.concatenate([self._found[chunk.name] for chunk in self._chunks if chunk.part == part])

    @cached_property
    def _network(self) -> Network:
        with seeded(0, "features", self._device):
            return network_of(self._setup).to(self._device)

    @cached_property
    def _writable(self) -> Path:
        usual, spare = self._folders
        with suppress(OSError):
            usual.mkdir(parents=True, exist_ok=True)
        if usual.is_dir() and os.access(usual, os.W_OK):
            return usual
        spare.mkdir(parents=True, exist_ok=True)
        return spare
