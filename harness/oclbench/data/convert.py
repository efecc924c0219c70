"""Decodes a source into the arrays of a prepared dataset, with a summary and a contact sheet of what they hold."""

import dataclasses
import hashlib
import math
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from PIL import Image, ImageDraw, ImageFont

from oclbench.data.canonical import canonicalise, fingerprint, image_digest, is_in_test_fifth
from oclbench.data.images import Decoder
from oclbench.data.source import Picture, Sample, Source, joined
from oclbench.data.store import CONTACT_SHEET, Description
from oclbench.specs.runs import DatasetInfo
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.reporter import Reporter
from oclbench.support.values import grouped
from oclbench.support.wording import counted, in_bytes, some

_CHUNK = 128
_LARGEST_SIDE = 1024
_HELD_OUT = "a fifth of each class is held out as the test set"

Result = TypeVar("Result")
_CLASSES_NAMED = 20
_SHOWN = {"train": 6, "test": 2}
_SIDE, _GAP, _CAPTION = 64, 4, 20
_CELL = _SIDE + _GAP
_WIDTH, _HEIGHT = sum(_SHOWN.values()) * _CELL + 8 * _GAP, _CAPTION + _CELL
_MOST_CLASSES, _LONGEST_NAME = 200, 40


@dataclass(frozen=True, slots=True)
class _Stored:
    """What storing one image showed."""

    picture: Picture
    digest: bytes  # of its pixels alone
    changes: list[str]
    is_enlarged: bool


@dataclass(frozen=True)
class _Squares:
    """Makes each image a square of one size. Resizing squashes the whole image."""

    decoder: Decoder
    size: int
    may_resize: bool

    def identify(self, samples: Sequence[Sample], _: int) -> list[tuple[bytes, bytes]]:
        """Each image's digest as it came, and as it will be stored."""
        opened = ((picture, self.decoder.rgb(picture)[0]) for _, picture in samples)
        return [
            (image_digest(0, np.asarray(rgb)), hashlib.sha256(self._fitted(picture, rgb).tobytes()).digest())
            for picture, rgb in opened
        ]

    def write(self, path: Path, offset: int, samples: Sequence[Sample], start: int) -> list[_Stored]:
        """Writes samples from row `start` on. With a memory map, a full disk would kill the process."""
        stored = []
        with path.open("r+b") as file:
            file.seek(offset + 3 * self.size**2 * start)
            for _, picture in samples:
                rgb, changes = self.decoder.rgb(picture)
                file.write(pixels := self._fitted(picture, rgb).tobytes())
                stored.append(_Stored(picture, hashlib.sha256(pixels).digest(), changes, min(rgb.size) < self.size))
        return stored

    def _fitted(self, picture: Picture, rgb: Image.Image) -> Image.Image:
        if rgb.size != (self.size, self.size) and not self.may_resize:
            raise InputError(
                f"{picture if isinstance(picture, Path) else 'An image'} is {rgb.width}×{rgb.height}. "
                f"All images must be squares of one size; pass {flag('size', 'N')} to resize them."
            )
        return rgb.resize((self.size, self.size), Image.Resampling.BILINEAR)


def convert(
    name: str, source: Source, resize_to: int | None, folder: Path, reporter: Reporter, *, as_shown: bool
) -> Description:
    """Writes both splits into `folder`, in canonical order."""
    if len(source.class_names) < 2:
        found = some(source.class_names) or "none"
        raise InputError(f"A dataset needs at least two classes; this one has {len(source.class_names)} ({found}).")
    _require_every_class(source, "Add some, or remove the class.")
    decoder = Decoder([picture for _, picture in source.samples], as_shown=as_shown)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # of damaged metadata, and of sizes that get a message here
        squares = _Squares(decoder, resize_to or decoder.rgb(source.train[0][1])[0].height, resize_to is not None)
        _require_room(name, squares.size, len(source.samples), folder)
        if source.test is None:
            source = _split(source, _in_chunks(squares.identify, source.train, f"Splitting {name}", reporter))
        digests, stored = {}, {}
        for split, samples in (("train", source.train), ("test", source.test or ())):
            path, shape = folder / f"{split}_images.npy", (len(samples), squares.size, squares.size, 3)
            images = np.lib.format.open_memmap(path, "w+", np.uint8, shape)
            write = partial(squares.write, path, images.offset)
            stored[split] = _in_chunks(write, samples, f"Decoding {name} {split}", reporter)
            labels = np.array([label for label, _ in samples], np.int64)
            digests[split] = canonicalise(images, labels)
            images.flush()
            np.save(folder / f"{split}_labels.npy", labels)

    enlarged = [image.is_enlarged for split in stored.values() for image in split]
    # ImageNet itself has some small images, so only a copy that was shrunk as a whole is marked in captions.
    is_enlarged = 2 * sum(enlarged) > len(enlarged)
    trained = {image.digest for image in stored["train"]}
    info = DatasetInfo(
        name=name,
        classes=len(source.class_names),
        size=squares.size,
        train_images=len(stored["train"]),
        test_images=len(stored["test"]),
        fingerprint=fingerprint(digests["train"], digests["test"]),
        listed_order=source.listed_order,
        note=joined(source.note, f"most images were enlarged to {squares.size} pixels" * is_enlarged),
        has_own_classes=source.has_own_classes,
        is_enlarged=is_enlarged,
        overlap=sum(image.digest in trained for image in stored["test"]),
    )
    summary = list(map(_printable, _summary(source, [*stored["train"], *stored["test"]], squares.size)))
    return Description(info=info, class_names=source.class_names, digests=digests, summary=summary)


def _split(source: Source, digests: Sequence[tuple[bytes, bytes]]) -> Source:
    held = is_in_test_fifth([label for label, _ in source.train], digests)
    split = dataclasses.replace(
        source,
        train=[sample for sample, is_held in zip(source.train, held, strict=True) if not is_held],
        test=[sample for sample, is_held in zip(source.train, held, strict=True) if is_held],
        split=f"none was given, so {_HELD_OUT}, chosen by content, with identical images on one side",
        note=joined(source.note, _HELD_OUT),
    )
    _require_every_class(split, "To be split, a class needs two different images that no other class has.")
    return split


def _require_every_class(source: Source, advice: str) -> None:
    for split, samples in (("train", source.train), ("test", source.test)):
        counts = Counter(label for label, _ in samples or ())
        empty = [name for label, name in enumerate(source.class_names) if not counts[label]]
        if empty and samples is not None:
            raise InputError(f"No {split} images for: {some(empty, 10)}. {advice}")


def _require_room(name: str, size: int, count: int, folder: Path) -> None:
    if size > _LARGEST_SIDE:
        raise InputError(f"The images are {size} pixels high; the limit is {_LARGEST_SIDE}. Pass {flag('size', 'N')}.")
    needed, free = 3 * size**2 * count, shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{name} needs {in_bytes(needed)}, and the disk of {folder} has {in_bytes(free)} free. "
            f"Make room, or choose another {flag('data')} folder."
        )


def _in_chunks(
    work: Callable[[Sequence[Sample], int], list[Result]], samples: Sequence[Sample], what: str, reporter: Reporter
) -> list[Result]:
    """The results of `work` on all samples, in threads. `work` takes some samples and the row of the first."""
    starts, results = range(0, len(samples), _CHUNK), []
    with reporter.working(what, len(starts)) as advance:
        for chunk in Parallel(n_jobs=-1, backend="threading", return_as="generator")(
            delayed(work)(samples[start : start + _CHUNK], start) for start in starts
        ):
            results += chunk
            advance(1)
    return results


def _summary(source: Source, images: Sequence[_Stored], size: int) -> Iterator[str]:
    trained, tested = (Counter(label for label, _ in split or ()) for split in (source.train, source.test))
    classes = (f"{name} ({trained[label]:,} + {tested[label]:,})" for label, name in enumerate(source.class_names))
    yield f"Classes (training + test images): {some(classes, _CLASSES_NAMED)}."
    if alike := [" and ".join(group) for group in grouped(source.class_names, str.casefold).values() if group[1:]]:
        yield f"Warning: these are separate classes, though only letter case tells them apart: {some(alike)}."
    yield f"Split: {source.split}."
    for change, count in Counter(change for image in images for change in image.changes).items():
        picture = next(image.picture for image in images if change in image.changes)
        example = f" (such as {Path(*picture.parts[-2:])})" if isinstance(picture, Path) else ""
        yield f"Changed: {counted(count, 'image')} {change}{example}."
    if enlarged := sum(image.is_enlarged for image in images):
        yield f"Changed: {enlarged:,} of {len(images):,} images had a side under {size} pixels, and were enlarged."
    yield from source.remarks


def _printable(text: str) -> str:
    """The text, with `?` for any control character or byte that is not UTF-8, which a file's name may hold."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def write_contact_sheet(folder: Path, class_names: list[str]) -> None:
    """Draws a strip of each class in a prepared folder: training images on the left, test images on the right."""
    from matplotlib import get_data_path

    font = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 13)  # Pillow's own has ASCII alone
    names = class_names[:_MOST_CLASSES]
    columns = math.ceil(math.sqrt(len(names) / 12))
    rows = math.ceil(len(names) / columns)
    sheet = Image.new("RGB", (columns * _WIDTH, rows * _HEIGHT), "lightgrey")
    draw, indent = ImageDraw.Draw(sheet), _GAP
    for split, shown in _SHOWN.items():
        images = np.load(folder / f"{split}_images.npy", mmap_mode="r")
        labels = np.load(folder / f"{split}_labels.npy")
        filter_ = Image.Resampling.NEAREST if images.shape[1] < _SIDE else Image.Resampling.BILINEAR
        for label, name in enumerate(names):
            left, top = label // rows * _WIDTH + indent, label % rows * _HEIGHT
            members = np.flatnonzero(labels == label)
            title = f"{_printable(name[:_LONGEST_NAME])}, " if split == "train" else ""
            draw.text((left, top + 3), f"{title}{split}: {len(members):,}", "black", font)
            for place, row in enumerate(members[:shown]):
                thumbnail = Image.fromarray(images[row]).resize((_SIDE, _SIDE), filter_)
                sheet.paste(thumbnail, (left + place * _CELL, top + _CAPTION))
        indent += shown * _CELL + 2 * _GAP
    sheet.save(folder / CONTACT_SHEET, compress_level=1)
