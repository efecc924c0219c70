"""Ordinary sources are read, and nothing in them is skipped in silence."""

import errno
import io
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from oclbench.data.canonical import image_digest, is_in_test_fifth
from support import STORE, noise, write_class_folders

SPLITS = {
    split: (noise(count, seed=count), np.arange(count) % 2) for split, count in (("train", 10), ("val", 4), ("test", 6))
}


def write_splits(root="set", names=("train", "test")):
    for name, split in zip(names, ("train", "test"), strict=True):
        write_class_folders(Path(root, name), *SPLITS[split])
    return root


def contents(images, labels):
    return sorted(zip(labels.tolist(), map(np.ndarray.tobytes, images), strict=True))


def assert_holds(dataset, test="test"):
    assert contents(dataset.train.images, dataset.train.labels) == contents(*SPLITS["train"])
    assert contents(dataset.test.images, dataset.test.labels) == contents(*SPLITS[test])


@pytest.mark.parametrize("names", [("training", "testing"), ("Train", "Valid"), ("seg_train", "seg_test")])
def test_splits_have_many_names(prepared, names):
    assert_holds(prepared(write_splits(names=names))[0])


def test_links_are_followed_but_not_in_circles(prepared):
    write_splits("real")
    for split in ("train", "test"):
        Path("set", split).mkdir(parents=True)
        for label in "01":
            Path("set", split, label).symlink_to(Path("real", split, label).resolve())
    Path("real/train/0/up").symlink_to("..")
    Path("set/train/gone").symlink_to("nowhere")
    dataset, printed = prepared("set")
    assert_holds(dataset)
    assert "broken links (1): train/gone" in printed


def test_a_class_may_be_called_train_or_start_with_underscores(prepared):
    write_class_folders("set", noise(15), np.arange(15) % 3, ["__background__", "train", "zebra"])
    assert "__background__ (4 + 1), train (4 + 1), zebra (4 + 1)" in prepared("set")[1]


def test_flat_split_folders_are_not_taken_for_classes(refused):
    write_class_folders("set", *SPLITS["train"], ["cars_train", "cars_test"])
    refused("set", "cars_train, cars_test are named as splits.*list file")


def test_all_that_is_left_out_is_named(prepared):
    write_splits()
    write_class_folders("set/train/0", noise(2), [0, 1], [".ipynb_checkpoints", ".ipynb_checkpoints"])
    write_class_folders("set", noise(3), [0, 0, 1], ["extra", "train"])
    Path("set/train/1/photo.heic").write_text("a kind that Pillow does not open")
    dataset, printed = prepared(shutil.make_archive("packed", "zip", "set"))
    assert_holds(dataset)
    assert [line for line in printed.splitlines() if line.startswith("Left out")] == [
        "Left out, as folders outside the splits and classes in use (1): extra.",
        "Left out, as hidden or system files (1): train/0/.ipynb_checkpoints.",
        "Left out, as images with no class in use (1): train/2.png.",
        "Left out, as no images that Pillow opens (1): train/1/photo.heic.",
    ]


def write_three_splits(layout, is_test_labelled):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    Path("set").mkdir()
    arrays = {}
    for split, (images, labels) in SPLITS.items():
        is_labelled = is_test_labelled or split != "test"
        labels = labels if is_labelled else np.full(len(labels), -1)
        arrays |= {f"{split}_images": images, f"{split}_labels": labels[:, None]}
        if layout == "folders":
            write_class_folders(f"set/{split}", images, labels)
        elif layout == "parquet":
            cells = []
            for pixels in images:
                Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG")
                cells.append({"bytes": encoded.getvalue()})
            parquet.write_table(arrow.table({"image": cells, "label": labels}), f"set/{split}.parquet")
    if layout == "npz":
        np.savez("set/cells.npz", **arrays)
    return "set"


@pytest.mark.parametrize("layout", ["folders", "parquet", "npz"])
@pytest.mark.parametrize(("test", "said"), [("test", "test split comes first"), ("val", "no labelled test split")])
def test_one_rule_chooses_the_test_set(prepared, layout, test, said):
    dataset, printed = prepared(write_three_splits(layout, test == "test"))
    assert_holds(dataset, test)
    assert said in printed


def test_a_missing_parquet_shard_is_named(refused):
    Path(write_three_splits("parquet", True), "train.parquet").rename("set/train-00000-of-00003.parquet")
    refused("set", "one of 3 files, and only 1")


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (lambda x: x / 255, lambda y: y.astype(float)),
        (lambda x: x.astype(np.uint16) * 257, lambda y: np.eye(2)[y]),
        (lambda x: x.transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1, lambda y: np.array(["ant", "bee"])[y]),
        (lambda x: np.insert(x, 3, 255, axis=3).astype(np.int64), lambda y: 2 * y - 1),
    ],
)
def test_arrays_of_any_type(prepared, images, labels):
    (x, y), (x_test, y_test) = SPLITS["train"], SPLITS["test"]
    np.savez("set.npz", X_train=images(x), y_train=labels(y), X_test=images(x_test), y_test=labels(y_test))
    assert_holds(prepared("set.npz")[0])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": noise(2), "kinds": [0, 1]}, "its keys are pictures, kinds"),
        ({"x": noise(2), "y": [[1, 1], [0, 1]]}, "exactly one class"),
        ({"x": noise(2), "y": [0.5, 1]}, "not whole numbers"),
        ({"x": np.zeros((2, 8, 8, 8)), "y": [0, 1]}, r"x is float64 \(2, 8, 8, 8\)"),
    ],
)
def test_other_arrays_are_refused_with_what_was_found(refused, arrays, message):
    np.savez("set.npz", **arrays)
    refused("set.npz", message)


def test_an_array_that_promises_more_than_it_holds_is_refused(refused):
    with zipfile.ZipFile("set.npz", "w") as packed, packed.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": (10**9, 1, 1)})
    refused("set.npz", "Cannot use set.npz")


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 20)), min_size=1), st.randoms())
def test_a_split_keeps_twins_together_whatever_their_order(samples, random):
    def held(samples):
        digests = [(bytes([image]), bytes([image // 2])) for _, image in samples]
        is_held = is_in_test_fifth([label for label, _ in samples], digests)
        return [
            {image // 2 for (_, image), each in zip(samples, is_held, strict=True) if each == side} for side in (0, 1)
        ]

    train, test = held(samples)
    assert not train & test
    assert held(random.sample(samples, len(samples))) == [train, test]


def test_the_held_out_fifth_goes_by_digest_and_takes_copies_along(prepared):
    images = noise(20)
    write_class_folders("set", [*images, *images], np.arange(40) % 2)
    dataset, _ = prepared("set")
    fifths = [sorted(images[label::2], key=lambda image: image_digest(0, image))[::5] * 2 for label in (0, 1)]
    assert contents(dataset.test.images, dataset.test.labels) == contents(np.concatenate(fifths), np.arange(8) // 4)


def test_an_overlap_of_given_splits_is_counted_and_repeated_later(prepared, bench):
    write_splits()
    shutil.copy("set/train/0/0.png", "set/test/0/same.png")
    shutil.copy("set/train/0/2.png", "set/test/1/other.png")
    for printed in (prepared("set")[1], bench("data", "prepare", "mine")[1]):
        assert "2 of 8 test images are also training images" in printed


def test_the_contact_sheet_shows_each_class_in_both_splits(prepared):
    colours = np.array([[200, 0, 0], [0, 200, 0], [0, 0, 200], [200, 200, 0]], np.uint8)
    images = np.broadcast_to(colours[:, None, None], (4, 8, 8, 3))
    write_class_folders("set/train", images[:2], [0, 1], ["Кот", "猫"])
    write_class_folders("set/test", images[2:], [0, 1], ["Кот", "猫"])
    printed = prepared("set")[1]
    sheet = np.asarray(Image.open(printed.splitlines()[-1].removeprefix("Contact sheet: ")))
    assert [(sheet == colour).all(axis=2).sum() for colour in colours] == [64 * 64] * 4


def test_a_full_disk_is_named_with_true_sizes(bench, refused, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_splits()
    monkeypatch.setattr("numpy.save", no_room)
    status, printed = bench("data", "prepare", "refused", "--from", "set")
    assert (status, "Cannot write to data: No space left" in printed) == (1, True)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100))
    refused("set", r"needs 3\.1 kB, and the disk of data has 100 bytes free")


@pytest.mark.parametrize("stopped_at", ["mine", "draft"])
def test_a_stopped_replacement_leaves_the_old_dataset_whole(prepared, bench, monkeypatch, stopped_at):
    def rename(path, target, rename=Path.rename):
        if path.name == stopped_at:
            raise KeyboardInterrupt
        return rename(path, target)

    prepared(write_splits())
    write_class_folders("other", *SPLITS["train"])
    monkeypatch.setattr(Path, "rename", rename)
    assert bench("data", "prepare", "mine", "--from", "other", "--replace")[0] == 130
    assert_holds(STORE.load("mine"))
    assert [path.name for path in Path("data/prepared").iterdir()] == ["mine"]
