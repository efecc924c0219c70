"""The datasets known by name. Two are embedded, and cut from scikit-learn's handwritten digits (UCI)."""

import re
from dataclasses import dataclass

import numpy as np

from oclbench.data.canonical import Labels, Pixels
from oclbench.specs.runs import DatasetInfo
from oclbench.support.errors import InputError
from oclbench.support.wording import spelling_key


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
    """The training and the test split of `digits` or `micro`."""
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
