"""A dataset as a reader finds it, before it is decoded, and the one rule that chooses its test set."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from oclbench.support.errors import InputError
from oclbench.support.wording import some

Picture = Path | NDArray[Any]
Sample = tuple[int, Picture]
# From all the classes, sorted, and the source's own numbering of them if it has one, to the classes that are wanted.
ClassChooser = Callable[[list[str], Sequence[str]], list[str]]

MOST_IMAGES = 2_000_000  # ImageNet has 1.4 million
LIST_FILE = "a list file, with a line of path, label and (if you wish) train or test for each image"
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "val"),
}
_SPLIT_HINTS = {*SPLIT_WORDS, "split", "splits", "trainval", "fold", "folds", "kfold", "holdout", "dev", "eval"}

Named = tuple[str, Picture]  # an image, with the name of its class


def every_class(available: list[str], _numbered: Sequence[str]) -> list[str]:
    return available


@dataclass(frozen=True)
class Source:
    """A dataset's classes and images, with what its reader has to say about them."""

    class_names: list[str]
    train: Sequence[Sample]
    test: Sequence[Sample] | None  # None if the source gives no split
    split: str = ""  # which of its parts became which split
    files_read: Sequence[Path] = ()  # other than the samples
    remarks: Sequence[str] = ()  # lines for the summary
    listed_order: tuple[int, ...] | None = None
    note: str = ""
    has_own_classes: bool = False

    @property
    def samples(self) -> list[Sample]:
        return [*self.train, *(self.test or ())]


def joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))


class AmbiguousLayout(InputError):
    """The folders do not say what the classes or the splits are. List files beside them may."""


@dataclass(frozen=True)
class Part:
    """One split that has labels. `images_of(classes)` reads it only when called, and may skip other classes."""

    title: str
    classes: set[str]
    images_of: Callable[[list[str]], Iterable[Named]]
    files: Sequence[Path] = ()  # that it is read from, other than the images

    @classmethod
    def of(cls, title: str, images: Sequence[Named], files: Sequence[Path] = ()) -> "Part":
        return cls(title, {name for name, _ in images}, lambda _: images, files)


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name)]


def split_in(name: str) -> str | None:
    """`train`, `test` or `val`, if a name such as `cars_train` or `TestImages` holds just one of them."""
    found = {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def hints_at_split(name: str) -> bool:
    return not _SPLIT_HINTS.isdisjoint(words(name))


def apart_from_split(name: str) -> tuple[str, ...]:
    """What the names of one dataset's splits share."""
    return tuple(word for word in words(name) if word not in SPLIT_WORDS)


def source_of(parts: Mapping[str, Part], choose: ClassChooser, where: Path, numbered: Sequence[str] = ()) -> Source:
    """The dataset that has these parts, by split. Its test set is `test`, or else `val`.

    Classes are sorted as text, unless all are numbers: folders 0 to 99 keep the labels that they name.
    """
    train, test = parts["train"], parts.get("test") or parts.get("val")
    if test and not train.classes & test.classes:
        found = [parts[split] for split in ("train", "val", "test") if split in parts]
        sizes = ", ".join(f"{part.title} has {len(part.classes):,}" for part in found)
        raise AmbiguousLayout(
            f"The parts of {where} hold different classes ({sizes}), as in a few-shot split. Here each class needs "
            "training and test images. Give one list file of all the images, with a path and a label on each line: "
            "a fifth of each class is then held out, unless a third column says train or test."
        )
    if test and (strays := sorted(test.classes - train.classes)):
        raise InputError(f"In {where}, {test.title} has classes that {train.title} lacks: {some(strays, 10)}.")
    names = sorted(train.classes)
    classes = choose(sorted(names, key=int) if all(map(str.isdecimal, names)) else names, numbered)
    labels = {name: label for label, name in enumerate(classes)}

    def samples(part: Part) -> list[Sample]:
        return [(labels[name], picture) for name, picture in part.images_of(classes) if name in labels]

    if test is None:
        return Source(classes, samples(train), None, files_read=train.files)
    split = f"as given, with {train.title} for training and {test.title} for testing"
    if "test" not in parts:
        split += ", since there is no labelled test split"
    elif "val" in parts:
        split += f"; {parts['val'].title} is left out, since a labelled test split comes first"
    return Source(classes, samples(train), samples(test), split, [*train.files, *test.files])
