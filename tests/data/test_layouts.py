"""The same images give the same arrays from every layout."""

import hashlib
import io
import json
import pickle
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from oclbench.data.canonical import canonicalise, fingerprint
from oclbench.data.catalogue import PUBLIC_DATASETS
from support import STORE, noise, write_class_folders

TRAIN, TEST = (noise(20, 32), np.arange(20) % 4), (noise(8, 32, seed=1), np.arange(8) % 4)


def planar(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def python2_batch(images, labels, key):
    """A batch as Python 2 pickled the official ones, with text and pixels as plain byte strings."""

    def text(raw):
        return b"T" + struct.pack("<I", len(raw)) + raw

    dtype = (
        b"cnumpy\ndtype\n"
        + text(b"u1")
        + b"K\x00K\x01\x87R(K\x03"
        + text(b"|")
        + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    )
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85" + text(b"b") + b"\x87R"
    array += (
        b"(K\x01K" + bytes([len(images)]) + b"M\x00\x0c\x86" + dtype + b"\x89" + text(planar(images).tobytes()) + b"tb"
    )
    listed = b"](" + b"".join(b"K" + bytes([label]) for label in labels) + b"e"
    return b"\x80\x02}(" + text(b"data") + array + text(key) + listed + b"u."


def cifar_files(layout):
    parts = {f"data_batch_{n + 1}": (TRAIN[0][n::5], TRAIN[1][n::5]) for n in range(5)} | {"test_batch": TEST}
    if "100" in layout:
        parts = {"train": TRAIN, "test": TEST}
    if "pickle" in layout:  # as Python 3 saves them again
        batches = {
            name: {"data": planar(images), "labels": labels.tolist()} for name, (images, labels) in parts.items()
        }
        return {name: pickle.dumps(batch, int(layout[-1])) for name, batch in batches.items()}
    if "python" in layout:
        key = b"fine_labels" if "100" in layout else b"labels"
        return {name: python2_batch(*part, key) for name, part in parts.items()}
    return {
        f"{name}.bin": np.column_stack([*([labels // 2] if "100" in layout else []), labels, planar(images)])
        .astype(np.uint8)
        .tobytes()
        for name, (images, labels) in parts.items()
    }


def write_parquet(root):
    """Labels are numbered against the order of their names, which decide."""
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    features = {"info": {"features": {"fine_label": {"names": ["dog", "cat", "bee", "ant"]}}}}
    parts = {
        "train-00000-of-00002": (TRAIN[0][:9], TRAIN[1][:9]),
        "train-00001-of-00002": (TRAIN[0][9:], TRAIN[1][9:]),
        "valid-00000-of-00001": TEST,
    }
    for name, (images, labels) in parts.items():
        cells = []
        for pixels in images:
            Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG")
            cells.append({"bytes": encoded.getvalue(), "path": None})
        columns = {"img": cells, "fine_label": 3 - labels, "coarse_label": labels // 2}
        parquet.write_table(
            arrow.table(columns, metadata={"huggingface": json.dumps(features)}), root / f"{name}.parquet"
        )
    return "source"


def write(layout):
    root = Path("source", "inner")
    root.mkdir(parents=True)
    if layout == "npz":
        np.savez("source.npz", x_train=TRAIN[0][::-1], y_train=TRAIN[1][::-1, None], x_test=TEST[0], y_test=TEST[1])
        return "source.npz"
    if layout == "parquet":
        return write_parquet(root)
    if layout.startswith("cifar"):
        for name, content in cifar_files(layout).items():
            (root / name).write_bytes(content)
        Path("source/notes/empty").mkdir(parents=True)
        if "packed" in layout:
            shutil.make_archive("downloads/packed", "gztar", "source")
        return "downloads" if "packed" in layout else "source"
    write_class_folders(root / "train", *TRAIN, names=["ant", "bee", "cat", "dog"], suffix="PNG")
    write_class_folders(root / "val", *TEST, names=["ant", "bee", "cat", "dog"], suffix="bmp")
    for litter in ("train/.DS_Store", "train/ant/._0.png", "train/ant/Thumbs.db", "../__MACOSX/inner/._train"):
        (root / litter).parent.mkdir(parents=True, exist_ok=True)
        (root / litter).write_text("litter")
    return shutil.make_archive("packed", "zip", "source") if layout == "zip" else "source"


@pytest.mark.filterwarnings("ignore:.*(numpy.core|align)")
def test_our_imitation_of_an_official_batch_is_a_real_pickle():
    batch = pickle.loads(python2_batch(*TEST, b"labels"), encoding="latin1")
    assert np.array_equal(batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), TEST[0])
    assert batch["labels"] == TEST[1].tolist()


@pytest.mark.parametrize(
    "layout",
    [
        "folders",
        "zip",
        "npz",
        "parquet",
        "cifar-pickle-2",
        "cifar-pickle-5",
        "cifar-python",
        "cifar-python-packed",
        "cifar-binary",
        "cifar100-python",
        "cifar100-binary",
    ],
)
def test_every_layout_gives_the_canonical_arrays(bench, layout):
    assert bench("data", "prepare", "mine", "--from", write(layout))[0] == 0
    dataset = STORE.load("mine")
    for split, (images, labels) in ((dataset.train, TRAIN), (dataset.test, TEST)):
        keys = [
            (label, hashlib.sha256(bytes([label]) + image.tobytes()).digest())
            for image, label in zip(images, labels, strict=True)
        ]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        assert np.array_equal(split.images, images[order])
        assert np.array_equal(split.labels, labels[order])


@given(st.permutations(range(20)))
def test_the_digest_ignores_order_and_notices_one_pixel(order):
    expected = canonicalise(TRAIN[0].copy(), TRAIN[1].copy())
    images, labels = TRAIN[0][order], TRAIN[1][order]
    assert canonicalise(images, labels) == expected
    images[3, 0, 0, 0] ^= 1
    assert canonicalise(images, labels) != expected


def test_cifar10s_fingerprint_is_that_of_its_content_digests():
    train = "d59acf989e068e709ce686cda292672c7b212c08d29d3d3e6d8c3aa99eba6a85"
    test = "899683d46c3a8c66fd56e1af12202e69fe5a4517be10b0f68e04c78fe585c57c"
    assert PUBLIC_DATASETS["cifar10"].info.fingerprint == fingerprint(train, test)


@pytest.mark.parametrize("name", ["digits", "micro"])
def test_embedded_datasets_are_as_catalogued_and_keep_test_images_apart(name):
    dataset = STORE.load(name)
    assert dataset.info == PUBLIC_DATASETS[name].info
    assert (len(dataset.train.labels), len(dataset.test.labels)) == (
        dataset.info.train_images,
        dataset.info.test_images,
    )
    assert not {image.tobytes() for image in dataset.train.images} & {image.tobytes() for image in dataset.test.images}


def test_tinyimagenets_layout(bench):
    names = ["n01", "n02", "n03"]
    for label, name in enumerate(names):
        write_class_folders(f"tiny/train/{name}", noise(2, seed=label), [0, 0], ["images"], "JPEG")
        Path(f"tiny/train/{name}/{name}_boxes.txt").write_text("0 0 7 7")
    write_class_folders("tiny/test", noise(2), [0, 0], ["images"], "JPEG")
    Path("tiny/val/images").mkdir(parents=True)
    for number in range(3):
        Image.new("L", (8, 8), 50 * number).save(f"tiny/val/images/val_{number}.JPEG")
    Path("tiny/val/val_annotations.txt").write_text(
        "".join(f"val_{n}.JPEG\t{names[2 - n]}\t0\t0\t7\t7\n" for n in range(3))
    )
    Path("tiny/wnids.txt").write_text("n03\nn01\nn02\n")

    assert bench("data", "prepare", "mine", "--from", "tiny")[0] == 0
    dataset = STORE.load("mine")
    assert dataset.info.listed_order == (2, 0, 1)
    assert dataset.train.labels.tolist() == [0, 0, 1, 1, 2, 2]
    assert dataset.test.images[:, 0, 0].tolist() == [[100] * 3, [50] * 3, [0] * 3]


def test_bare_class_folders_get_a_held_out_fifth_and_numbers_keep_their_order(bench):
    write_class_folders(
        "pictures", np.repeat(np.arange(120, dtype=np.uint8), 48).reshape(-1, 4, 4, 3), np.arange(120) // 10
    )
    status, printed = bench("data", "prepare", "mine", "--from", "pictures")
    dataset = STORE.load("mine")
    assert status == 0
    assert "held out" in printed
    assert np.bincount(dataset.test.labels).tolist() == [2] * 12
    assert np.array_equal(dataset.train.images[:, 0, 0, 0] // 10, dataset.train.labels)


def test_a_pickle_is_never_executed(bench):
    class Trap:
        def __reduce__(self):
            return Path("executed").mkdir, ()

    write("cifar-python")
    Path("source/inner/data_batch_3").write_bytes(pickle.dumps(Trap()))
    status, printed = bench("data", "prepare", "mine", "--from", "source")
    assert status == 2
    assert "data_batch_3" in printed
    assert not Path("executed").exists()


def test_an_archive_cannot_write_outside_its_folder(bench):
    Path("note").write_text("text")
    with tarfile.open("bad.tar", "w") as archive:
        archive.add("note", "../../../../escaped")
    status, printed = bench("data", "prepare", "mine", "--from", "bad.tar")
    assert status == 2
    assert "outside its folder" in printed
    assert list(Path().rglob("escaped")) == []


def test_an_archive_that_claims_an_absurd_size_is_refused_unread(bench):
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("train/a/0.png", "small")
        archive.filelist[0].file_size = 3 * 10**9
    status, printed = bench("data", "prepare", "mine", "--from", "bomb.zip")
    assert status == 2, printed
    assert "unpacks to more than 1.0 GB" in printed


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        ("parquet", "source/inner/valid-00000-of-00001.parquet"),
        ("zip", "packed.zip"),
        ("cifar-python-packed", "downloads/packed.tar.gz"),
        ("npz", "source.npz"),
    ],
)
def test_a_file_that_was_cut_off_is_named(bench, layout, file):
    origin = write(layout)
    Path(file).write_bytes(Path(file).read_bytes()[:5000])
    status, printed = bench("data", "prepare", "mine", "--from", origin)
    assert status == 2, printed
    assert Path(file).name in printed


def test_two_datasets_in_one_folder_are_not_guessed_between(bench):
    write("folders")
    shutil.copytree("source/inner", "source/other")
    status, printed = bench("data", "prepare", "mine", "--from", "source")
    assert status == 2, printed
    assert "several datasets or lists: inner, other" in printed
