"""Datasets that are not image files: CIFAR's batches, `.npz` files, parquet files and PyTorch datasets."""

import dataclasses
import json
import pickle
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oclbench.data.source import (
    MOST_BYTES,
    MOST_IMAGES,
    SPLIT_WORDS,
    ClassChooser,
    Named,
    Part,
    Source,
    apart_from_split,
    check_size,
    every_class,
    is_litter,
    source_of,
    split_in,
)
from oclbench.support.errors import InputError, require_extra
from oclbench.support.values import grouped
from oclbench.support.wording import some

_IMAGE_BYTES = 3 * 32 * 32
_CIFAR10_TRAIN = [f"data_batch_{number}" for number in range(1, 6)]
# The training files, the test file, and the bytes of each label in a binary file; 0 for a pickle.
_CIFAR_LAYOUTS = [
    (_CIFAR10_TRAIN, "test_batch", 0),
    ([f"{name}.bin" for name in _CIFAR10_TRAIN], "test_batch.bin", 1),
    (["train"], "test", 0),
    (["train.bin"], "test.bin", 2),
]
_MOST_NPZ_BYTES = 16 * 10**9  # it is read into memory
_ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "img", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}
_CHANNELS = (1, 3, 4)
_EXPECTED = "It must hold images and their labels, such as x_train, y_train, x_test and y_test, or x and y alone."

_IMAGE_COLUMNS, _LABEL_COLUMNS = ("img", "image"), ("fine_label", "label")

_NOT_IN_PNG = ("CMYK", "F", "I", "LAB", "YCbCr")
_READ_TWICE = 16  # enough to catch a transform that changes one image in two
_PAIRS = 'Give a path, a dataset of (image, label) pairs, or two datasets as {"train": …, "test": …}.'


class _Inert:
    """Stands in for NumPy's classes while unpickling, and only keeps the bytes handed to it."""

    def __init__(self, first: object = None, *_: object) -> None:
        self.raw = first

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.raw = state[-1]


class _BatchUnpickler(pickle.Unpickler):
    """Reads a CIFAR batch, as Python 2 or 3 saved it, without running anything that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return _Inert
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return lambda text, _: str.encode(text, "latin1")
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is never run")


def read_cifar(folder: Path) -> Source | None:
    """The dataset whose batches are in `folder`, if it holds any."""
    for train, test, label_bytes in _CIFAR_LAYOUTS:
        if (folder / train[0]).is_file():
            parts = {
                split: Part.of(title, [image for path in paths for image in _batch(path, label_bytes)], paths)
                for split, title, paths in (
                    ("train", "CIFAR's training batches", [folder / name for name in train]),
                    ("test", test, [folder / test]),
                )
            }
            return source_of(parts, every_class, folder)
    return None


def _batch(path: Path, label_bytes: int) -> list[Named]:
    try:
        if label_bytes:  # CIFAR-100 has the coarse label first, then the fine one
            rows = np.fromfile(path, np.uint8).reshape(-1, label_bytes + _IMAGE_BYTES)
            pixels, labels = rows[:, label_bytes:], rows[:, label_bytes - 1]
        else:
            with path.open("rb") as file:
                batch = _BatchUnpickler(file, encoding="bytes").load()
            batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
            pixels = np.frombuffer(batch["data"].raw, np.uint8)
            labels = np.array(batch["labels"] if "labels" in batch else batch["fine_labels"], np.int64)
        return list(zip(map(str, labels), pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), strict=True))
    except Exception as error:  # a damaged pickle can raise almost anything
        raise InputError(f"{path} is not a whole CIFAR batch ({error}). Fetch it again.") from None


def read_npz(path: Path) -> Source:
    try:
        with zipfile.ZipFile(path) as packed:
            check_size(path, sum(member.file_size for member in packed.filelist), 0, _MOST_NPZ_BYTES)
        with np.load(path) as arrays:
            pairs = _pairs(keys := arrays.files)
            parts = {split: _part(arrays, *pair) for split, pair in pairs.items()}
    except (MemoryError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot use {path}: {error}. {_EXPECTED}") from None
    labelled = {split: part for split, part in parts.items() if split == "train" or part.classes != {"-1"}}
    unused = [key for key in keys if not any(key in pairs[split] for split in labelled)]
    remarks = [f"Left out, as no pair of images and labels: {some(unused)}."] if unused else []
    return dataclasses.replace(source_of(labelled, _by_value, path), remarks=remarks)


def _pairs(keys: list[str]) -> dict[str, tuple[str, str]]:
    """The keys of each split's images and labels."""
    found: dict[str | None, dict[str, str]] = {}
    for key in keys:
        if role := _ROLES.get(" ".join(apart_from_split(key))):
            roles = found.setdefault(split_in(key), {})
            if role in roles:
                raise ValueError(f"both {roles[role]} and {key} could be the {role}")
            roles[role] = key
    whole = {split: (roles["images"], roles["labels"]) for split, roles in found.items() if len(roles) == 2}
    if "train" not in whole and None not in whole:
        raise ValueError(f"its keys are {some(keys, 12) or 'none'}")
    return {"train": whole.get("train") or whole[None]} | {split: pair for split, pair in whole.items() if split}


def _part(arrays: Any, images_key: str, labels_key: str) -> Part:
    images, labels = _images(arrays[images_key], images_key), _class_names(arrays[labels_key], labels_key)
    if len(images) != len(labels):
        raise ValueError(f"{images_key} has {len(images):,} images, and {labels_key} {len(labels):,} labels")
    return Part.of(images_key, list(zip(labels, images, strict=True)))


def _images(images: NDArray[Any], key: str) -> NDArray[Any]:
    found = f"{key} is {images.dtype} {images.shape}"
    if images.ndim == 4 and images.shape[3] not in _CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    is_shaped = images.ndim == 3 or (images.ndim == 4 and images.shape[3] in _CHANNELS)
    if not is_shaped or not images.size or images.dtype.kind not in "biuf":
        raise ValueError(f"{found}, not numbers as N×H×W, N×H×W×C or N×C×H×W with 1, 3 or 4 channels")
    return images[..., 0] if images.shape[3:] == (1,) else images


def _class_names(labels: NDArray[Any], key: str) -> list[str]:
    if labels.ndim == 2 and min(labels.shape) > 1:
        if not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise ValueError(f"{key} {labels.shape} does not give each image exactly one class")
        labels = labels.argmax(axis=1)
    if labels.dtype.kind in "fb":
        if not (np.isfinite(labels).all() and (labels % 1 == 0).all()):
            raise ValueError(f"{key} holds values that are not whole numbers")
        labels = labels.astype(np.int64)
    return [str(label) for label in labels.reshape(-1).astype(str)]


def _by_value(available: list[str], _numbered: object) -> list[str]:
    """The classes, sorted by value even if some are negative, which a folder's name is never taken to be."""
    return sorted(available, key=int) if all(name.removeprefix("-").isdecimal() for name in available) else available


def read_parquet(folder: Path, scratch: Path, choose_classes: ClassChooser) -> Source | None:
    """The dataset in `folder`, if it has one. Its images are written into `scratch`, so that none stays in memory."""
    found = [path for path in sorted(folder.glob("*.parquet")) if split_in(path.stem) and not is_litter(path)]
    files = grouped(found, lambda path: split_in(path.stem) or "")
    if "train" not in files:
        return None
    require_extra("pyarrow", "parquet", "Parquet")
    parts = {}
    for split, paths in files.items():
        rows = {path: _labels(path, may_lack_them=split != "train")[1] for path in paths}
        if (classes := {name for names in rows.values() for name in names}) or split == "train":
            title = some((path.name for path in paths), 1)
            parts[split] = Part(title, classes, partial(_spooled, rows, scratch / folder.name), paths)
    if len(parts) == 1 < len(files):
        raise InputError(f"{folder} has no labelled test or validation files. Add them, or move the others away.")
    return source_of(parts, choose_classes, folder, numbered=_labels(files["train"][0], may_lack_them=False)[0])


@contextmanager
def _opened(path: Path, wanted: tuple[str, ...]) -> Iterator[tuple[Any, str]]:
    """The file, and the first of the `wanted` columns that it has."""
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(path)
        groups, columns = map(file.metadata.row_group, range(file.num_row_groups)), file.schema_arrow.names
        check_size(path, sum(group.total_byte_size for group in groups), file.metadata.num_rows, MOST_BYTES)
        if set(wanted).isdisjoint(columns):
            raise InputError(f"{path} has no column named {' or '.join(wanted)}. It has: {', '.join(columns)}.")
        yield file, next(name for name in wanted if name in columns)
    except (ArrowException, KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole parquet file of labelled images ({error}). Fetch it again.") from None


def _labels(path: Path, *, may_lack_them: bool) -> tuple[list[str], list[str]]:
    """The names of its labels, if any, and each row's class: by name, so that classes sort as their folders would."""
    with _opened(path, _LABEL_COLUMNS) as (file, column):
        description = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        names = description.get("info", {}).get("features", {}).get(column, {}).get("names") or []
        # Two classes can share a name, as ImageNet's bird and machine share "crane".
        names = [f"{name} ({label})" if name in names[:label] else name for label, name in enumerate(names)]
        labels = file.read([column])[column].to_pylist()
        if may_lack_them and set(labels) <= {None, -1}:
            return names, []
        if None in labels or -1 in labels:
            raise InputError(f"{path} has rows with no label. Use a split that has them all.")
        return names, [names[label] if names else str(label) for label in labels]


def _spooled(rows: dict[Path, list[str]], scratch: Path, classes: list[str]) -> Iterator[Named]:
    """Writes out one split's images of these classes. `rows` has the class of each row of each file."""
    if (shard := re.search(r"-\d+-of-(\d+)", min(rows).name)) and len(rows) < int(shard[1]):
        raise InputError(f"{min(rows)} is one of {int(shard[1])} files, and only {len(rows)} are here. Fetch the rest.")
    for path, names in rows.items():
        (folder := scratch / path.name).mkdir(parents=True, exist_ok=True)
        with _opened(path, _IMAGE_COLUMNS) as (file, column):
            cells = (cell for batch in file.iter_batches(256, columns=[column]) for cell in batch[column].to_pylist())
            for row, (name, cell) in enumerate(zip(names, cells, strict=True)):
                if name in classes:
                    (folder / f"row-{row}").write_bytes(cell["bytes"])
                    yield name, folder / f"row-{row}"


@dataclass(frozen=True)
class Pairs:
    """A dataset of image and label pairs, such as PyTorch's, or a mapping from the names of splits to datasets."""

    given: Any

    def __str__(self) -> str:
        return "source"


def read_pairs(pairs: Pairs, scratch: Path, choose_classes: ClassChooser) -> Source:
    """The dataset that the pairs give. Its images are written into `scratch`, so that none stays in memory."""
    given = pairs.given if isinstance(pairs.given, Mapping) else {"train": pairs.given}
    datasets = {SPLIT_WORDS.get(str(key).lower(), ""): dataset for key, dataset in given.items()}
    if "" in datasets or "train" not in datasets or len(datasets) < len(given):
        raise InputError(f"The source has the keys {list(given)}, and needs train, with test or val. {_PAIRS}")
    saved = {split: list(_saved(dataset, scratch / split)) for split, dataset in datasets.items()}
    # Two ImageFolders number their classes separately, so names are safer; but only if every split has them.
    names = {split: _label_names(dataset) for split, dataset in datasets.items()}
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
        raise InputError(f"The source is of the type {type(dataset).__name__}, or lacks a length. {_PAIRS}")
    folder.mkdir(parents=True)
    for at, item in enumerate(
        islice(map(dataset.__getitem__, range(len(dataset))) if is_indexed else dataset, MOST_IMAGES + 1)
    ):
        where = f"Item {at:,} of the {folder.name} dataset"
        if at == MOST_IMAGES:
            raise InputError(f"The {folder.name} dataset has over {MOST_IMAGES:,} images, which is the limit.")
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"{where} is not a pair of an image and its label. {_PAIRS}")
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
        raise InputError(f"{where} starts with a {type(given).__name__}, not a PIL image, array or tensor. {_PAIRS}")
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


def _label_names(dataset: Any) -> dict[str, str]:
    """Each label's name, from the `classes` of torchvision's datasets. Empty if labels may not index them."""
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
        dataset = dataset.dataset
    if parts := [names for part in getattr(dataset, "datasets", ()) if (names := _label_names(part))]:  # concatenated
        if any(names != parts[0] for names in parts):
            raise InputError("The parts of a ConcatDataset have different classes under the same labels. Relabel them.")
        return parts[0] if len(parts) == len(dataset.datasets) else {}
    classes = getattr(dataset, "classes", None)
    if not isinstance(classes, list | tuple) or getattr(dataset, "target_transform", None):
        return {}
    is_named = all(isinstance(name, str) for name in classes) and len(set(classes)) == len(classes)
    return {str(label): name for label, name in enumerate(classes)} if is_named else {}
