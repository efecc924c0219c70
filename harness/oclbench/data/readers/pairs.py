"""A Python object that yields pairs of an image and its label, as a PyTorch dataset does."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from oclbench.data.source import MOST_IMAGES, SPLIT_WORDS, ClassChooser, Part, Source, source_of
from oclbench.support.errors import InputError

_CHANNELS = (1, 3, 4)
_NOT_IN_PNG = ("CMYK", "F", "I", "LAB", "YCbCr")
_READ_TWICE = 16  # enough to catch a transform that changes one image in two
_EXPECTED = 'Give a path, a dataset of (image, label) pairs, or two datasets as {"train": …, "test": …}.'


@dataclass(frozen=True)
class Pairs:
    """One dataset, or a mapping from the names of splits to datasets."""

    given: Any

    def __str__(self) -> str:
        return "source"


def read_pairs(pairs: Pairs, scratch: Path, choose_classes: ClassChooser) -> Source:
    """The dataset that the pairs give. Its images are written into `scratch`, so that none stays in memory."""
    given = pairs.given if isinstance(pairs.given, Mapping) else {"train": pairs.given}
    datasets = {SPLIT_WORDS.get(str(key).lower(), ""): dataset for key, dataset in given.items()}
    if "" in datasets or "train" not in datasets or len(datasets) < len(given):
        raise InputError(f"The source has the keys {list(given)}, and needs train, with test or val. {_EXPECTED}")
    saved = {split: list(_saved(dataset, scratch / split)) for split, dataset in datasets.items()}
    # Two ImageFolders number their classes separately, so names are safer; but only if every split has them.
    names = {split: _class_names(dataset) for split, dataset in datasets.items()}
    if not all(label in names[split] for split in saved for label, _ in saved[split]):
        names = {split: {} for split in saved}
    parts = {
        split: Part.of(f"the {split} dataset", [(names[split].get(label, label), path) for label, path in images])
        for split, images in saved.items()
    }
    return source_of(parts, choose_classes, Path(str(pairs)))


def _saved(dataset: Any, folder: Path) -> Iterator[tuple[str, Path]]:
    # PyTorch's iterable datasets inherit a `__getitem__` that only raises.
    is_indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    if not (is_indexed or hasattr(dataset, "__iter__")):
        raise InputError(f"The source is of the type {type(dataset).__name__}, or lacks a length. {_EXPECTED}")
    folder.mkdir(parents=True)
    for at, item in enumerate(
        islice(map(dataset.__getitem__, range(len(dataset))) if is_indexed else dataset, MOST_IMAGES + 1)
    ):
        where = f"Item {at:,} of the {folder.name} dataset"
        if at == MOST_IMAGES:
            raise InputError(f"The {folder.name} dataset has over {MOST_IMAGES:,} images, which is the limit.")
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"{where} is not a pair of an image and its label. {_EXPECTED}")
        image = _image(item[0], where)
        if is_indexed and at < _READ_TWICE and _image(dataset[at][0], where).tobytes() != image.tobytes():
            raise InputError(f"{where} changes each time it is read. Remove its random transforms: runs augment.")
        image.save(
            folder / str(at), "TIFF" if image.mode in _NOT_IN_PNG else "PNG", exif=image.getexif(), compress_level=1
        )
        yield _label(item[1], where), folder / str(at)


def _image(given: Any, where: str) -> Image.Image:
    if isinstance(given, Image.Image):
        return given
    is_tensor = hasattr(given, "detach")
    if is_tensor:
        given = (given.double() if given.is_floating_point() else given).detach().cpu().numpy()
    if not isinstance(given, np.ndarray) or given.dtype.kind not in "biuf" or not given.size:
        raise InputError(f"{where} starts with a {type(given).__name__}, not a PIL image, array or tensor. {_EXPECTED}")
    values = given[..., None] if given.ndim == 2 else given
    if given.ndim == 3 and given.shape[0] in _CHANNELS and (is_tensor or given.shape[2] not in _CHANNELS):
        values = given.transpose(1, 2, 0)
    if values.ndim != 3 or values.shape[2] not in _CHANNELS:
        raise InputError(
            f"{where} has the shape {given.shape}, not H×W, H×W×C or C×H×W with 1, 3 or 4 channels. "
            "If it is a batch from a DataLoader, give the loader's dataset."
        )
    levels = np.rint(values * (255.0 if values.dtype.kind in "bf" else 1))
    if not (levels.min() >= 0 and levels.max() <= 255):
        raise InputError(
            f"{where} has values from {values.min():.3g} to {values.max():.3g}, so its pixels are unknown. Give floats "
            "from 0 to 1, or integers from 0 to 255. Remove any Normalize transform: runs standardise images."
        )
    return Image.fromarray((levels[..., 0] if levels.shape[2] == 1 else levels).astype(np.uint8))


def _label(given: Any, where: str) -> str:
    label = given.tolist() if hasattr(given, "tolist") else given
    label = label[0] if isinstance(label, list) and len(label) == 1 else label
    if isinstance(label, str) and label:
        return label
    if isinstance(label, int | float) and label >= 0 and label % 1 == 0:
        return str(int(label))
    raise InputError(f"{where} has the label {label!r:.60}. Give each image one name, or one whole number from 0.")


def _class_names(dataset: Any) -> dict[str, str]:
    """Each label's name, from the `classes` of torchvision's datasets. Empty if labels may not index them."""
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    if parts := [names for part in getattr(dataset, "datasets", ()) if (names := _class_names(part))]:  # concatenated
        if any(names != parts[0] for names in parts):
            raise InputError("The parts of a ConcatDataset have different classes under the same labels. Relabel them.")
        return parts[0] if len(parts) == len(dataset.datasets) else {}
    classes = getattr(dataset, "classes", None)
    if not isinstance(classes, list | tuple) or getattr(dataset, "target_transform", None):
        return {}
    is_named = all(isinstance(name, str) for name in classes) and len(set(classes)) == len(classes)
    return {str(label): name for label, name in enumerate(classes)} if is_named else {}
