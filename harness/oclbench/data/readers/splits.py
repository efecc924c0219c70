"""What splits are called, and the one rule by which every layout chooses its test set."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from oclbench.data.source import ClassChooser, Picture, Source, sorted_classes
from oclbench.support.errors import InputError
from oclbench.support.wording import some

LIST_FILE = "a list file, with a line of path, label and (if you wish) train or test for each image"
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "val"),
}
_SPLIT_HINTS = {*SPLIT_WORDS, "split", "splits", "trainval", "fold", "folds", "kfold", "holdout", "dev", "eval"}

Named = tuple[str, Picture]  # an image, with the name of its class


class AmbiguousLayout(InputError):
    """The folders do not say what the classes or the splits are. List files beside them may."""


@dataclass(frozen=True)
class Part:
    title: str
    images: Sequence[Named]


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


def choose_test(labelled: Collection[str]) -> str | None:
    return next((split for split in ("test", "val") if split in labelled), None)


def describe_split(titles: Mapping[str, str]) -> str:
    """`titles` names each split that has labels."""
    if (test := choose_test(titles)) is None:
        return ""
    given = f"as given, with {titles['train']} for training and {titles[test]} for testing"
    if test == "val":
        return f"{given}, since there is no labelled test split"
    return (
        f"{given}; {titles['val']} is left out, since a labelled test split comes first" if "val" in titles else given
    )


def require_same_classes(classes: Mapping[str, set[str]], test: str, where: Path) -> None:
    """`classes` has those of each part by its title, the training part's first."""
    (train, trained), *_ = classes.items()
    if not trained & classes[test]:
        parts = ", ".join(f"{title} has {len(names):,}" for title, names in classes.items())
        raise AmbiguousLayout(
            f"The parts of {where} hold different classes ({parts}), as in a few-shot split. Here each class needs "
            "training and test images. Give one list file of all the images, with a path and a label on each line: "
            "a fifth of each class is then held out, unless a third column says train or test."
        )
    if strays := classes[test] - trained:
        raise InputError(f"In {where}, {test} has classes that {train} lacks: {some(sorted(strays), 10)}.")


def source_of(parts: Mapping[str, Part], choose_classes: ClassChooser, where: Path) -> Source:
    """From the labelled parts, by split."""
    parts = {split: parts[split] for split in ("train", "val", "test") if split in parts}
    names = {part.title: {name for name, _ in part.images} for part in parts.values()}
    if test := choose_test(parts):
        require_same_classes(names, parts[test].title, where)
    classes = choose_classes(sorted_classes(names[parts["train"].title]))
    labels = {name: label for label, name in enumerate(classes)}
    train, *held_out = (
        [(labels[name], picture) for name, picture in parts[split].images if name in labels]
        for split in filter(None, ("train", test))
    )
    split = describe_split({split: part.title for split, part in parts.items()})
    return Source(classes, train, held_out[0] if held_out else None, split)
