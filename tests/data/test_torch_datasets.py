"""PyTorch datasets as a source."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import oclbench
from oclbench.support.errors import InputError
from support import STORE, noise, write_class_folders

IMAGES, LABELS, NAMES = noise(20), np.arange(20) % 2, ["crow", "owl"]
TENSORS = torch.from_numpy(IMAGES).permute(0, 3, 1, 2)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(IMAGES, LABELS, strict=True)


@pytest.fixture(autouse=True)
def folder(own_folder):
    write_class_folders("birds", IMAGES, LABELS, NAMES)


SAME = {
    "folder": lambda: ImageFolder("birds"),
    "to-tensor": lambda: ImageFolder("birds", transforms.ToTensor()),
    "bytes": lambda: TensorDataset(TENSORS, torch.from_numpy(LABELS)),
    "list": lambda: [(Image.fromarray(image), NAMES[label]) for image, label in zip(IMAGES, LABELS, strict=True)],
    "stream": Stream,
}


@pytest.mark.parametrize("kind", SAME)
def test_any_kind_of_pairs_gives_what_the_folder_gives(kind):
    assert oclbench.prepare("mine", SAME[kind]()).fingerprint == oclbench.prepare("files", "birds").fingerprint


def test_two_datasets_are_the_split_and_keep_their_class_names():
    whole = ImageFolder("birds")
    info = oclbench.prepare("mine", {"train": Subset(whole, range(3, 17)), "test": Subset(whole, [0, 1, 2, 16, 17])})
    assert (info.train_images, info.test_images, info.overlap) == (14, 5, 1)
    assert STORE.description("mine").class_names == NAMES


def test_two_folders_are_matched_by_their_class_names():
    write_class_folders("others", noise(4, seed=1), [0, 1] * 2, ["owl", "wren"])
    with pytest.raises(InputError, match="lacks: wren"):
        oclbench.prepare("mine", {"train": ImageFolder("birds"), "test": ImageFolder("others")})


def test_concatenated_folders_must_have_the_same_classes():
    write_class_folders("others", noise(20, seed=1), LABELS, ["owl", "wren"])
    with pytest.raises(InputError, match="different classes under the same labels"):
        oclbench.prepare("mine", ImageFolder("birds") + ImageFolder("others"))


REFUSED = {
    "Normalize": lambda: TensorDataset((TENSORS / 255 - 0.5) / 0.25, torch.from_numpy(LABELS)),
    "floats from 0 to 1": lambda: TensorDataset(TENSORS.float(), torch.from_numpy(LABELS)),
    "random transforms": lambda: ImageFolder("birds", lambda _: torch.rand(3, 8, 8)),
    "the loader's dataset": lambda: DataLoader(ImageFolder("birds", transforms.ToTensor()), 4),
    "one whole number": lambda: TensorDataset(TENSORS, torch.eye(20)),
    "not a pair": lambda: (ImageFolder("birds"), ImageFolder("birds")),
    "needs train": lambda: {"test": ImageFolder("birds")},
    "of the type int": lambda: 3,
}


@pytest.mark.parametrize("message", REFUSED)
def test_pairs_whose_meaning_is_open_are_refused(message):
    with pytest.raises(InputError, match=message):
        oclbench.prepare("mine", REFUSED[message]())
    assert not STORE.is_ready("mine")
