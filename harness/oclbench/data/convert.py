"""Decodes a source into the arrays of a prepared dataset."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track

from oclbench.base.errors import InputError
from oclbench.base.specs import DatasetInfo
from oclbench.data.canonical import Pixels, canonicalise, fingerprint
from oclbench.data.source import Sample, Source, decode
from oclbench.data.store import Description

_CHUNK = 128
_LARGEST_SIDE = 1024


def convert(name: str, source: Source, resize_to: int | None, folder: Path, console: Console) -> Description:
    """Writes both splits into `folder`, in canonical order."""
    splits = {"train": source.train, "test": source.test}
    if len(source.class_names) < 2:
        raise InputError(f"A dataset needs at least two classes; this one has {len(source.class_names)}.")
    for split, samples in splits.items():
        counts = Counter(label for label, _ in samples)
        if empty := [name for label, name in enumerate(source.class_names) if not counts[label]]:
            raise InputError(f"No {split} images for: {', '.join(empty[:10])}. Add some, or remove the class.")
    size = resize_to or len(decode(source.train[0][1]))
    if size > _LARGEST_SIDE:
        raise InputError(f"These images are {size} pixels high, and the limit is {_LARGEST_SIDE}. Pass --size N.")
    needed = 3 * size**2 * (len(source.train) + len(source.test))
    if needed > shutil.disk_usage(folder).free:
        raise InputError(f"{name} needs {needed / 1e9:.1f} GB, more than is free. Choose another --data folder.")

    digests = {}
    for split, samples in splits.items():
        shape = (len(samples), size, size, 3)
        images = np.lib.format.open_memmap(folder / f"{split}_images.npy", "w+", np.uint8, shape)
        starts = range(0, len(samples), _CHUNK)
        chunks = Parallel(n_jobs=-1, backend="threading", return_as="generator")(
            delayed(_decode_into)(images[start:], samples[start : start + _CHUNK], resize_to) for start in starts
        )
        for _ in track(chunks, f"Decoding {name} {split}", total=len(starts), console=console):
            pass
        labels = np.array([label for label, _ in samples], np.int64)
        digests[split] = canonicalise(images, labels)
        images.flush()
        np.save(folder / f"{split}_labels.npy", labels)

    info = DatasetInfo(
        name=name,
        classes=len(source.class_names),
        size=size,
        train_images=len(source.train),
        test_images=len(source.test),
        fingerprint=fingerprint(digests["train"], digests["test"]),
        listed_order=source.listed_order,
        note=source.note,
    )
    return Description(info=info, class_names=source.class_names, digests=digests)


def _decode_into(images: Pixels, samples: Sequence[Sample], resize_to: int | None) -> None:
    for row, (_, image) in enumerate(samples):
        pixels = decode(image, resize_to)
        if pixels.shape != images.shape[1:]:
            raise InputError(
                f"{image if isinstance(image, Path) else 'An image'} is {pixels.shape[1]}×{pixels.shape[0]}. "
                "All images must be squares of one size; pass --size N to resize them."
            )
        images[row] = pixels
