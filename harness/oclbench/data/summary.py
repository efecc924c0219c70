"""Says what a prepared dataset holds, and what was done to its images."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oclbench.data.source import Picture, Source
from oclbench.support.wording import counted, some

_CLASSES_NAMED = 20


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
    return list(map(printable, lines))


def leaked(train: Sequence[Stored], test: Sequence[Stored]) -> list[Stored]:
    """The test images that are also training images."""
    trained = {image.digest for image in train}
    return [image for image in test if image.digest in trained]


def printable(text: str) -> str:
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
