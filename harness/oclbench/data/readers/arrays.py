"""Datasets stored as arrays: CIFAR's batches, and `.npz` files with keys such as `x_train` or `train_images`."""

import dataclasses
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oclbench.data.images import MOST_PIXELS
from oclbench.data.readers.files import check_size
from oclbench.data.source import MOST_IMAGES, Named, Part, Source, apart_from_split, every_class, source_of, split_in
from oclbench.support.errors import InputError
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
_MOST_BYTES = 16 * 10**9  # it is read into memory
_ROLES = {
    **dict.fromkeys(("x", "images", "image", "imgs", "img", "data"), "images"),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "labels"),
}
_CHANNELS = (1, 3, 4)
_EXPECTED = "It must hold images and their labels, such as x_train, y_train, x_test and y_test, or x and y alone."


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
        keys = _keys_within_limits(path)
        pairs = _pairs(keys)
        with np.load(path) as arrays:
            parts = {split: _part(arrays, *pair) for split, pair in pairs.items()}
    except (MemoryError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot use {path}: {error}. {_EXPECTED}") from None
    labelled = {split: part for split, part in parts.items() if split == "train" or part.classes != {"-1"}}
    unused = [key for key in keys if not any(key in pairs[split] for split in labelled)]
    remarks = [f"Left out, as no pair of images and labels: {some(unused)}."] if unused else []
    return dataclasses.replace(source_of(labelled, _by_value, path), remarks=remarks)


def _keys_within_limits(path: Path) -> list[str]:
    """The names of its arrays, once their headers show that they are within the limits."""
    with zipfile.ZipFile(path) as packed:
        check_size(path, sum(member.file_size for member in packed.filelist), 0, _MOST_BYTES)
        names = [name for name in packed.namelist() if name.endswith(".npy")]
        for name in names:
            with packed.open(name) as file:
                is_first_format = np.lib.format.read_magic(file) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if is_first_format else np.lib.format.read_array_header_2_0
                shape = read(file)[0]
            if shape and (shape[0] > MOST_IMAGES or np.prod(shape[1:3], dtype=float) > MOST_PIXELS):
                raise InputError(
                    f"{name} in {path} has the shape {shape}. "
                    f"The limits are {MOST_IMAGES:,} images, and {MOST_PIXELS:,} pixels in each."
                )
    return [name.removesuffix(".npy") for name in names]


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
    images, labels = _images(arrays[images_key], images_key), _labels(arrays[labels_key], labels_key)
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


def _labels(labels: NDArray[Any], key: str) -> list[str]:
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
