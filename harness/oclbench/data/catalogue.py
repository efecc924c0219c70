"""The datasets known by name: the two embedded ones, and the lists of classes that papers call ImageNet-100."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oclbench.data.canonical import Labels, Pixels
from oclbench.specs.runs import DatasetInfo
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.tabular import TableFile
from oclbench.support.wording import some, spelling_key

HOU = "the 100 classes of Hou et al."
OWN_CLASSES = "the user's own 100 classes"
_CLASSES, _ALL_CLASSES = 100, 1000
# A few of ILSVRC-2012's classes by their place in WordNet order, as id and as name: enough to recognise its lists.
_LANDMARKS = {
    0: ("n01440764", "tench"),
    7: ("n01514668", "cock"),
    99: ("n01855672", "goose"),
    500: ("n03042490", "cliff dwelling"),
    999: ("n15075141", "toilet tissue"),
}
_WORDNET_ID = re.compile(r"n\d{8}(?!\d)")


@dataclass(frozen=True)
class Download:
    """A public dataset's archive."""

    url: str
    md5: str
    unpacked: str  # the folder inside the archive

    @property
    def file_name(self) -> str:
        return self.url.rsplit("/", 1)[1]


@dataclass(frozen=True)
class PublicDataset:
    """A dataset that is known by name: what it must hold, and where it comes from."""

    title: str
    info: DatasetInfo  # with a fingerprint where the content is known exactly
    download: Download | None = None
    embedded: bool = False
    tasks: int = 5  # for protocols that do not name a split of their own
    subset: bool = False  # some classes of ImageNet, resized, so its numbers of images vary
    note_without_list: str = ""  # for a copy that lacks the dataset's own list of classes


def _info(name: str, classes: int, size: int, train: int, test: int, fingerprint: str | None) -> DatasetInfo:
    return DatasetInfo(
        name=name, classes=classes, size=size, train_images=train, test_images=test, fingerprint=fingerprint
    )


PUBLIC_DATASETS = {
    known.info.name: known
    for known in (
        PublicDataset(
            "CIFAR-10",
            _info("cifar10", 10, 32, 50_000, 10_000, "898fe1d039d00a79"),
            Download(
                "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
                "c58f30108f718f92721af3b95e74349a",
                "cifar-10-batches-py",
            ),
        ),
        PublicDataset(
            "CIFAR-100",
            _info("cifar100", 100, 32, 50_000, 10_000, "e83a1a79a7803294"),
            Download(
                "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
                "eb9058c3a382ffc7106e4002c42a8d85",
                "cifar-100-python",
            ),
        ),
        PublicDataset(
            "TinyImageNet",
            _info("tinyimagenet", 200, 64, 100_000, 10_000, None),
            Download(
                "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
                "90528d7ca1a48142e341f4ef8d21d0de",
                "tiny-imagenet-200",
            ),
            note_without_list="no wnids.txt, so FairOCL's protocol shuffles its classes from sorted order",
        ),
        # The counts depend on the classes chosen; these stand in for estimates until it is prepared.
        PublicDataset("ImageNet-100", _info("imagenet100", 100, 224, 130_000, 5_000, None), subset=True),
        PublicDataset("Digits", _info("digits", 10, 16, 1442, 355, "e48f88b432fbb8ea"), embedded=True),
        PublicDataset("Micro", _info("micro", 4, 16, 200, 80, "a0dc1dff9f3a6110"), embedded=True, tasks=2),
    )
}


def dataset_name(name: str) -> str:
    """The stored spelling of a known dataset's name, or of a user's own."""
    if spelling_key(name) in PUBLIC_DATASETS:
        return spelling_key(name)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InputError(f"'{name}' cannot name a dataset. Use up to 64 letters, digits, '-' and '_'.")
    return name.lower()


def dataset_title(name: str) -> str:
    return PUBLIC_DATASETS[name].title if name in PUBLIC_DATASETS else name


def is_embedded(name: str) -> bool:
    return name in PUBLIC_DATASETS and PUBLIC_DATASETS[name].embedded


def embedded_splits(name: str) -> list[tuple[Pixels, Labels]]:
    """The training and the test split of `digits` or `micro`, cut from scikit-learn's handwritten digits (UCI)."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = (digits.images * 255 // 16).astype(np.uint8)
    # At their own 8×8, a ResNet's last map is one pixel and BatchNorm cannot take a single image.
    images = grey.repeat(2, axis=1).repeat(2, axis=2)[..., None].repeat(3, axis=3)
    train, test = [], []
    for label in range(10 if name == "digits" else 4):
        rows = np.flatnonzero(digits.target == label)
        held_out, rest = rows[4::5], np.delete(rows, np.s_[4::5])
        train.append(rest if name == "digits" else rest[:50])
        test.append(held_out if name == "digits" else held_out[:20])
    splits = map(np.concatenate, (train, test))
    return [(images[rows], digits.target[rows].astype(np.int64)) for rows in splits]


def choose_imagenet100(available: list[str], numbered: Sequence[str], selection: str | None) -> list[str]:
    """The 100 classes that `selection` names: `first`, `hou` (Hou et al., 2019) or a file with one class a line.

    They are in WordNet order if it is known. With no selection, a copy of just 100 classes is taken whole.
    """
    ordered = _in_wordnet_order(available, numbered)
    if selection not in (None, "first", "hou"):
        return sorted(_listed(Path(str(selection)).expanduser(), available), key=ordered.index if ordered else str)
    if selection is None and len(available) == _CLASSES:
        return ordered or available
    if ordered is None or len(ordered) < _CLASSES or (selection == "hou" and len(ordered) != _ALL_CLASSES):
        raise InputError(
            f"The '{selection or 'first'}' classes are chosen from ImageNet's 1,000 in WordNet order, and this copy "
            f"has {len(available):,}, such as {some(available, 1)}. Give a whole copy whose classes are named by "
            f"WordNet id (n01440764), or list 100 with {flag('classes', 'FILE')}. "
            f"If the copy has just 100, leave out {flag('classes')}."
        )
    if selection == "hou":
        return [ordered[at] for at in sorted(np.random.RandomState(1993).choice(_ALL_CLASSES, _CLASSES, replace=False))]
    return ordered[:_CLASSES]


def describe_imagenet100(classes: list[str], selection: str | None) -> str:
    """The list's name in captions. It checks the classes, since a copy that is not ILSVRC-2012 gives others."""
    if selection == "hou" and _is_landmark(classes[0], 7) and _is_landmark(classes[-1], 999):
        return HOU
    if _is_landmark(classes[0], 0) and _is_landmark(classes[-1], 99):
        return "the first 100 sorted classes"
    return OWN_CLASSES


def _in_wordnet_order(available: list[str], numbered: Sequence[str]) -> list[str] | None:
    if all(map(_WORDNET_ID.match, available)):
        return available
    if len(numbered) == _ALL_CLASSES and all(_is_landmark(numbered[place], place) for place in _LANDMARKS):
        present = set(available)
        if present <= set(numbered):
            return [name for name in numbered if name in present]
    return None


def _is_landmark(name: str, place: int) -> bool:
    """Whether `name` is ILSVRC's class at `place`. Its names list synonyms, as in 'tench, Tinca tinca'."""
    wordnet_id, english = _LANDMARKS[place]
    return name.startswith(wordnet_id) or name.split(",")[0].replace("_", " ").lower() == english


def _listed(path: Path, available: list[str]) -> set[str]:
    """The classes in a file. A line is a class's whole name, or starts with it."""
    try:
        text = TableFile(path).text()
    except InputError as error:
        raise InputError(f"{flag('classes')} takes first, hou or a file of class names. {path}: {error}") from None
    lines = [line.strip() for line in text.splitlines()]
    chosen = {line if line in available else words[0] for line in lines if (words := line.replace(",", " ").split())}
    if (missing := sorted(chosen - set(available))) or len(chosen) != _CLASSES:
        lacking = f", and this copy lacks {some(missing)}" * bool(missing)
        raise InputError(f"{path} lists {len(chosen)} classes{lacking}. List 100, named like '{available[0]}'.")
    return chosen
