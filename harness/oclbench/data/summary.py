"""Shows what a prepared dataset holds and what was done to its images, in words and as a contact sheet."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from oclbench.data.source import Picture, Source
from oclbench.data.store import CONTACT_SHEET
from oclbench.support.wording import counted, some

_CLASSES_NAMED = 20
_SHOWN = {"train": 6, "test": 2}
_SIDE, _GAP, _CAPTION = 64, 4, 20
_CELL = _SIDE + _GAP
_WIDTH, _HEIGHT = sum(_SHOWN.values()) * _CELL + 8 * _GAP, _CAPTION + _CELL
_MOST_CLASSES, _LONGEST_NAME = 200, 40


@dataclass(frozen=True, slots=True)
class Stored:
    """What storing one image showed."""

    label: int
    picture: Picture
    digest: bytes  # of its pixels alone
    changes: list[str]
    is_enlarged: bool
    is_blank: bool


def summarise(source: Source, train: Sequence[Stored], test: Sequence[Stored], size: int) -> list[str]:
    images = [*train, *test]
    lines = [
        *_classes(source.class_names, train, test),
        f"Split: {source.split}.",
        *_changes(images, size),
        *_repeats(train, test),
        *source.remarks,
    ]
    return list(map(_printable, lines))


def leaked(train: Sequence[Stored], test: Sequence[Stored]) -> list[Stored]:
    """The test images that are also training images."""
    trained = {image.digest for image in train}
    return [image for image in test if image.digest in trained]


def _printable(text: str) -> str:
    """A file's name may hold control characters, or bytes that are not UTF-8."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _classes(names: list[str], train: Sequence[Stored], test: Sequence[Stored]) -> Iterator[str]:
    trained, tested = (Counter(image.label for image in split) for split in (train, test))
    each = (f"{name} ({trained[label]:,} + {tested[label]:,})" for label, name in enumerate(names))
    yield f"Classes (training + test images): {some(each, _CLASSES_NAMED)}."
    if len(names) > _CLASSES_NAMED:
        yield f"A class has {_span(trained)} training and {_span(tested)} test images."
    spellings = defaultdict(list)
    for name in names:
        spellings[name.casefold()].append(name)
    if alike := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        yield f"Warning: these are separate classes, though only letter case tells them apart: {some(alike)}."


def _span(counts: Counter[int]) -> str:
    return " to ".join(f"{count:,}" for count in sorted({min(counts.values()), max(counts.values())}))


def _changes(images: Sequence[Stored], size: int) -> Iterator[str]:
    changed = defaultdict(list)
    for image in images:
        for change in image.changes:
            changed[change].append(image)
    for change, which in changed.items():
        yield f"Changed: {counted(len(which), 'image')} {change}{_example(which)}."
    if enlarged := sum(image.is_enlarged for image in images):
        yield f"Changed: {enlarged:,} of {len(images):,} images had a side under {size} pixels, and were enlarged."
    if blank := [image for image in images if image.is_blank]:
        yield f"Warning: {counted(len(blank), 'image')} of one flat colour{_example(blank)}."


def _repeats(train: Sequence[Stored], test: Sequence[Stored]) -> Iterator[str]:
    if both := leaked(train, test):
        yield f"Kept, as the split was given: {counted(len(both), 'test image')} that training has too{_example(both)}."
    copies, labels, first_label = [], [], dict[bytes, int]()
    for split in (train, test):
        seen = set()
        for image in split:
            if image.digest in seen:
                copies.append(image)
            if first_label.setdefault(image.digest, image.label) != image.label:
                labels.append(image)
            seen.add(image.digest)
    if copies:
        yield f"Kept: {counted(len(copies), 'duplicate')} of other images in the same split{_example(copies)}."
    if labels:
        yield f"Warning: {counted(len(labels), 'image')} with an identical one in another class{_example(labels)}."


def _example(images: Sequence[Stored]) -> str:
    picture = images[0].picture
    return f" (such as {Path(*picture.parts[-2:])})" if isinstance(picture, Path) else ""


def write_contact_sheet(folder: Path, class_names: list[str]) -> None:
    """Training images are on the left of each strip, and test images on its right."""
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
