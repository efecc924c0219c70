"""The data folder: prepared datasets, one folder each, opened as memory maps."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, model_validator

from oclbench.data.canonical import Labels, Pixels, canonicalise, fingerprint, is_scored
from oclbench.data.catalogue import PUBLIC_DATASETS, dataset_name, describe_imagenet100, embedded_splits, is_embedded
from oclbench.specs.runs import DatasetInfo, Setup
from oclbench.support import migrations
from oclbench.support.advice import call, flag
from oclbench.support.errors import InputError
from oclbench.support.formats import read_stored
from oclbench.support.wording import unknown

DATASET_FORMAT = 1
DESCRIPTION = "dataset.json"
CONTACT_SHEET = "contact-sheet.png"


class Description(BaseModel):
    """A prepared dataset's `dataset.json`."""

    format: int = DATASET_FORMAT
    info: DatasetInfo
    class_names: list[str]
    digests: dict[str, str]
    summary: list[str] = []  # what preparing found and did

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: Any) -> Any:
        return migrations.dataset_description(stored, describe_imagenet100)


@dataclass(frozen=True)
class Split:
    """The training or the test images, with their labels."""

    images: Pixels  # N × H × W × 3
    labels: Labels


@dataclass(frozen=True)
class Dataset:
    """A dataset, as a run reads it."""

    info: DatasetInfo
    train: Split
    test: Split


@dataclass(frozen=True)
class Store:
    """The data folder, from which datasets are described and loaded by name."""

    root: Path

    def folder(self, name: str) -> Path:
        return self.root / "prepared" / name

    def names(self) -> list[str]:
        """The known datasets, then the user's own."""
        own = sorted(path.parent.name for path in self.root.glob(f"prepared/[!.]*/{DESCRIPTION}"))
        return list(dict.fromkeys([*PUBLIC_DATASETS, *own]))

    def is_ready(self, name: str) -> bool:
        return is_embedded(name) or (self.folder(name) / DESCRIPTION).is_file()

    def info(self, name: str) -> DatasetInfo:
        """What is known of a dataset, prepared or not."""
        name = dataset_name(name)
        if (self.folder(name) / DESCRIPTION).is_file():
            return self.description(name).info.model_copy(update={"name": name})
        if name in PUBLIC_DATASETS:
            return PUBLIC_DATASETS[name].info
        error = unknown("dataset", name, self.names())
        raise InputError(f"{error} To add your own: {call('data prepare', name, source='FOLDER')}")

    def description(self, name: str) -> Description:
        return read_stored(Description, self.folder(name) / DESCRIPTION, DATASET_FORMAT)

    def load(self, name: str) -> Dataset:
        if is_embedded(name):
            return _load_embedded(name)
        info = self.info(name)
        return Dataset(info, self._split(info, "train", info.train_images), self._split(info, "test", info.test_images))

    def _load_for_validation(self, name: str, share: float) -> Dataset:
        """Held-out training images stand in the test set's place, and its files are never opened."""
        info = self.info(name)
        train = _load_embedded(name).train if is_embedded(name) else self._split(info, "train", info.train_images)
        held = is_scored(train.images, train.labels, share)
        if len(unscored := np.setdiff1d(train.labels, train.labels[held])):
            raise InputError(
                f"In {name}, each held-out image of the class '{self.description(name).class_names[unscored[0]]}' is "
                "identical to a training image. Hold out a larger share, or prepare the dataset without duplicates."
            )
        return Dataset(info, train, Split(np.asarray(train.images[held]), train.labels[held]))

    def load_for(self, setup: Setup) -> Dataset:
        name, share = setup.data.name, setup.settings.validation
        return self._load_for_validation(name, share) if share else self.load(name)

    def check(self, setup: Setup) -> None:
        """Raises now what every run on a damaged dataset would raise later."""
        if self.folder(setup.data.name).exists():
            self.load_for(setup)

    def _split(self, info: DatasetInfo, split: str, count: int) -> Split:
        folder = self.folder(info.name)
        try:
            images = np.load(folder / f"{split}_images.npy", mmap_mode="r")
            labels = np.load(folder / f"{split}_labels.npy")
            if images.shape == (count, info.size, info.size, 3) and labels.shape == (count,):
                return Split(images, labels)
        except (OSError, ValueError, EOFError):
            pass
        raise InputError(
            f"The {split} arrays in {folder} are missing or damaged. "
            f"Prepare them again: {call('data prepare', info.name, replace=True)} [{flag('source', 'PATH')}]"
        )


@cache
def _load_embedded(name: str) -> Dataset:
    splits = embedded_splits(name)
    found = fingerprint(*(canonicalise(images, labels) for images, labels in splits))
    info = PUBLIC_DATASETS[name].info.model_copy(update={"fingerprint": found})
    return Dataset(info, *(Split(*split) for split in splits))
