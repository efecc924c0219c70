"""Which classes become ImageNet-100, and what they are called in captions."""

import dataclasses
import io
import json
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image
from torchvision.models import ResNet18_Weights

from oclbench.data.catalogue import HOU, PUBLIC_DATASETS, choose_imagenet100, describe_imagenet100
from oclbench.support.errors import InputError
from support import STORE, noise, write_class_folders

# ILSVRC-2012's names in label order, with synonyms and the two cranes as its own list has them.
ENGLISH = list(ResNet18_Weights.DEFAULT.meta["categories"])
ENGLISH[0], ENGLISH[134], ENGLISH[999] = "tench, Tinca tinca", "crane", "toilet tissue, toilet paper"
# Invented ids in rising order, between the real ones at the ends of the two lists.
NEWER_KEYS = ("has_own_classes", "is_enlarged", "overlap")
IDS = [f"n{round(at):08}" for at in np.interp(range(1000), [0, 7, 99, 999], [1440764, 1514668, 1855672, 15075141])]
SPLITS = {"train": noise(1000, 4), "val": noise(1000, 4, seed=1)}


@pytest.fixture(autouse=True)
def small_images(monkeypatch):
    known = PUBLIC_DATASETS["imagenet100"]
    monkeypatch.setitem(
        PUBLIC_DATASETS, "imagenet100", dataclasses.replace(known, info=known.info.model_copy(update={"size": 4}))
    )


def write_parquet(names):
    Path("parquet").mkdir()
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    for split, images in SPLITS.items():
        labels, cells = np.random.default_rng(0).permutation(len(names)), []
        for label in labels:
            Image.fromarray(images[label]).save(encoded := io.BytesIO(), "BMP")
            cells.append({"bytes": encoded.getvalue()})
        table = pyarrow.table({"image": cells, "label": labels}, metadata=metadata)
        pyarrow.parquet.write_table(table, f"parquet/{split}-0.parquet")
    return "parquet"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("imagenet")
    for split, images in SPLITS.items():
        write_class_folders(root / split, images, range(1000), IDS, "bmp")
    return root


@pytest.mark.parametrize(
    ("selection", "labels", "note"),
    [
        ("first", np.arange(100), "the first 100 sorted classes"),
        ("hou", np.sort(np.random.RandomState(1993).permutation(1000)[:100]), "the 100 classes of Hou et al."),
        ("list.txt", np.arange(0, 1000, 10), "the user's own 100 classes"),
    ],
)
def test_english_parquet_gives_what_wordnet_folders_give(bench, folders, selection, labels, note):
    found = []
    for origin, names in ((folders, IDS), (write_parquet(ENGLISH), ENGLISH)):
        Path("list.txt").write_text("\n".join(names[label] for label in reversed(labels)))
        status, printed = bench("data", "prepare", "imagenet100", "--from", origin, "--classes", selection, "--replace")
        assert status == 0, printed
        dataset = STORE.load("imagenet100")
        assert np.array_equal(dataset.train.images, SPLITS["train"][labels])
        assert np.array_equal(dataset.test.images, SPLITS["val"][labels])
        found.append(dataset.info)
    assert (found[0], found[0].note) == (found[1], note)


@pytest.mark.parametrize("selection", [None, "first", "hou"])
@pytest.mark.parametrize(
    ("names", "is_numbered"),
    [(ENGLISH, False), (sorted(ENGLISH), True), ([str(number) for number in range(1000)], False)],
    ids=["English folders", "labels in alphabetical order", "numbers"],
)
def test_names_that_do_not_give_wordnet_order_are_refused(names, is_numbered, selection):
    with pytest.raises(InputError, match=r"by WordNet id .* --classes FILE"):
        choose_imagenet100(sorted(names), names if is_numbered else (), selection)


def test_a_shrunk_copy_of_just_100_classes_is_taken_whole_as_the_users_own(bench, monkeypatch):
    known = PUBLIC_DATASETS["imagenet100"]
    monkeypatch.setitem(
        PUBLIC_DATASETS, "imagenet100", dataclasses.replace(known, info=known.info.model_copy(update={"size": 6}))
    )
    command = ["data", "prepare", "imagenet100", "--from", write_parquet(ENGLISH[200:300])]
    status, printed = bench(*command, "--classes", "first")
    assert status == 2
    assert "leave out --classes" in printed
    assert bench(*command)[0] == 0
    assert STORE.info("imagenet100").note == "the user's own 100 classes; most images were enlarged to 6 pixels"


def test_a_draw_from_another_thousand_classes_is_not_called_hous(bench):
    others = [f"n{number:08}" for number in range(1000)]
    assert describe_imagenet100(choose_imagenet100(others, (), "hou"), "hou") == "the user's own 100 classes"

    assert bench("data", "prepare", "imagenet100", "--from", write_parquet(ENGLISH[200:300]))[0] == 0
    path = STORE.folder("imagenet100") / "dataset.json"
    assert STORE.info("imagenet100").has_own_classes
    stored = json.loads(path.read_text())
    stored["info"] = {key: value for key, value in stored["info"].items() if key not in NEWER_KEYS} | {"note": HOU}
    path.write_text(json.dumps(stored))
    info = STORE.info("imagenet100")
    assert (info.note, info.has_own_classes) == ("the user's own 100 classes", True)


def test_hous_list_shares_nine_classes_with_the_first_hundred():
    assert len(set(choose_imagenet100(IDS, (), "hou")) & set(choose_imagenet100(IDS, (), "first"))) == 9
