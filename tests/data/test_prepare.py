import dataclasses
import errno
import functools
import hashlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from oclbench.data.canonical import canonicalise, fingerprint
from oclbench.data.catalogue import PUBLIC_DATASETS
from oclbench.data.prepare import prepare
from oclbench.support.reporter import Reporter
from support import STORE, noise, saved_records, write_class_folders

SPLITS = {"train": (noise(40, 16), np.arange(40) % 10), "test": (noise(10, 16, seed=1), np.arange(10))}
ARCHIVE = "cifar-10-python.tar.gz"


def write_copy(root, suffix="png"):
    for split, (images, labels) in SPLITS.items():
        write_class_folders(Path(root, split), images, labels, suffix=suffix)
    return root


@pytest.fixture
def small_cifar(monkeypatch):
    """Makes fifty images the official CIFAR-10, and packs them as its archive in `site`."""
    shutil.make_archive(f"site/{ARCHIVE.removesuffix('.tar.gz')}", "gztar", write_copy("official"))
    official = fingerprint(*(canonicalise(images.copy(), labels.copy()) for images, labels in SPLITS.values()))
    known = PUBLIC_DATASETS["cifar10"]
    info = known.info.model_copy(update={"size": 16, "train_images": 40, "test_images": 10, "fingerprint": official})
    download = dataclasses.replace(known.download, md5=hashlib.md5(Path("site", ARCHIVE).read_bytes()).hexdigest())
    monkeypatch.setitem(PUBLIC_DATASETS, "cifar10", dataclasses.replace(known, info=info, download=download))


@pytest.fixture
def server(small_cifar, monkeypatch):
    class Handler(SimpleHTTPRequestHandler):
        requests = []

        def log_message(self, *_):
            self.requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=Path("site").resolve())) as local:
        threading.Thread(target=local.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OCLBENCH_MIRROR", f"http://127.0.0.1:{local.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("OCLBENCH_OFFLINE", "0")
        yield Handler
        local.shutdown()


def test_run_downloads_what_is_missing_once(bench, server):
    command = ["run", "--protocol", "demo", "--method", "er", "--dataset", "CIFAR-10", "--buffer", 5, "--debug"]
    status, printed = bench(*command)
    assert status == 0
    assert "Downloading" in printed
    assert "After task 5: Acc" in printed
    assert "Already prepared" in bench("data", "prepare", "cifar10")[1]
    assert server.requests == [f"/{ARCHIVE}"]


@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "MD5 checksum"), ("absent", "404")])
def test_a_bad_download_is_named_and_leaves_nothing(bench, server, fault, cause):
    if fault == "corrupt":
        Path("site", ARCHIVE).write_text("<html>Please sign in</html>")
    else:
        Path("site", ARCHIVE).unlink()
    status, printed = bench("data", "prepare", "cifar10")
    assert status == 2
    assert cause in printed
    assert "parquet" in printed
    assert not STORE.is_ready("cifar10")
    assert not list(Path("data/downloads").iterdir())


def test_offline_says_what_to_supply_and_asks_no_server(bench, server):
    status, printed = bench("run", "--table", 1, "--method", "er", "--offline")
    assert (status, server.requests) == (2, [])
    assert f"bench data prepare cifar10 --from {ARCHIVE}" in printed
    assert "bench data prepare imagenet100 --from FOLDER" in printed
    assert not Path("results").exists()


def test_an_archive_in_the_data_folder_is_found_offline(bench, small_cifar):
    shutil.copytree("site", "data")
    assert bench("data", "prepare", "cifar10")[0] == 0
    assert STORE.info("cifar10") == PUBLIC_DATASETS["cifar10"].info


def test_only_official_content_is_called_cifar10(bench, small_cifar):
    status, printed = bench("data", "prepare", "cifar10", "--from", write_copy("lossy", "jpg"))
    assert status == 2
    assert "as in a JPEG copy" in printed
    Path(write_copy("subset"), "train/3/13.png").unlink()
    status, printed = bench("data", "prepare", "cifar10", "--from", "subset")
    assert status == 2
    assert "39 training images, not 40" in printed
    assert not STORE.is_ready("cifar10")
    assert bench("data", "prepare", "cifar10-jpeg", "--from", "lossy")[0] == 0
    assert bench("data", "prepare", "cifar10", "--from", "official")[0] == 0


def test_other_images_never_replace_a_dataset_unasked(bench):
    bench("data", "prepare", "mine", "--from", write_copy("first"))
    first = STORE.info("mine")
    assert bench("data", "prepare", "mine", "--from", "first")[0] == 0
    assert bench("data", "prepare", "mine", "--from", write_copy("second", "jpg"))[0] == 2
    assert STORE.info("mine") == first
    assert bench("data", "prepare", "mine", "--from", "second", "--replace")[0] == 0
    assert STORE.info("mine").fingerprint != first.fingerprint


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda root: (root / "train/3/13.png").write_text("not an image"), "13.png"),
        (lambda root: Image.new("RGB", (9, 7)).save(root / "train/3/13.png"), "--size"),
        (lambda root: shutil.rmtree(root / "test/4"), "No test images for: 4"),
        (lambda root: shutil.copytree(root / "test/4", root / "test/extra"), "lacks: extra"),
        (lambda root: shutil.rmtree(root), "does not exist"),
        (lambda root: Image.new("1", (9000, 9000)).save(root / "train/3/13.png"), "the limit is 80,000,000"),
    ],
)
def test_a_faulty_folder_is_named(bench, damage, message):
    damage(Path(write_copy("source")))
    status, printed = bench("data", "prepare", "mine", "--from", "source")
    assert status == 2, printed
    assert message in printed
    assert not STORE.is_ready("mine")


@pytest.mark.parametrize("command", ["run", "tune"])
def test_damaged_arrays_are_refused_before_any_run(bench, command):
    bench("data", "prepare", "mine", "--from", write_copy("source"))
    arrays = STORE.folder("mine") / "train_images.npy"
    arrays.write_bytes(arrays.read_bytes()[:500])
    status, printed = bench(command, "--protocol", "demo", "--method", "sgd", "--dataset", "mine")
    assert status == 2
    assert "--replace" in printed
    assert saved_records() == []


def test_imagenet100_takes_the_first_classes_or_a_list_and_squashes_each_image(bench):
    names = [f"n{number:08}" for number in range(102)]
    for split in ("train", "val"):
        for number, name in enumerate(names):
            Path("imagenet", split, name).mkdir(parents=True)
            image = Image.new("RGB", (12, 6), (number,) * 3).convert("CMYK" if number % 2 else "RGB")
            image.save(f"imagenet/{split}/{name}/0.JPEG", "TIFF")
    Path("list.txt").write_text("\r\n".join(reversed(names[2:])))
    for flags, first in (([], 0), (["--classes", "list.txt", "--replace"], 2)):
        assert bench("data", "prepare", "ImageNet-100", "--from", "imagenet", *flags)[0] == 0
        images = STORE.load("imagenet100").train.images
        assert images.shape == (100, 224, 224, 3)
        assert images[:, 100, 100, 0].tolist() == list(range(first, first + 100))
    assert "this copy has 102" in bench("data", "prepare", "imagenet100", "--from", "imagenet", "--classes", "hou")[1]


@pytest.mark.parametrize("labels", ["kaggle", "devkit", "packed devkit"])
def test_a_flat_imagenet_validation_set_gives_the_same_arrays(bench, labels):
    names, (train, val) = [f"n{number:08}" for number in range(10)], SPLITS.values()
    for root in ("foldered", "flat/ILSVRC/Data/CLS-LOC"):
        write_class_folders(f"{root}/train", *train, names)
    write_class_folders("foldered/val", *val, names)
    write_class_folders("flat/ILSVRC/Data/CLS-LOC", noise(1), [0], ["test"])
    Path("flat/ILSVRC/Data/CLS-LOC/val").mkdir()
    for number, pixels in enumerate(val[0], 1):
        Image.fromarray(pixels).save(f"flat/ILSVRC/Data/CLS-LOC/val/ILSVRC2012_val_{number:08}.JPEG", "PNG")
    if labels == "kaggle":
        Path("flat/ILSVRC/Annotations/CLS-LOC/train/n00000000").mkdir(parents=True)
        rows = [f"ILSVRC2012_val_{number + 1:08},{names[number]} 1 2 3 4" for number in reversed(range(10))]
        Path("flat/LOC_val_solution.csv").write_text("\n".join(["ImageId,PredictionString", *rows]))
    else:
        data = Path("flat/ILSVRC2012_devkit_t12/data")
        data.mkdir(parents=True)
        synsets = np.array(
            [(10 - label, name) for label, name in enumerate(names)], [("ILSVRC2012_ID", "O"), ("WNID", "O")]
        )
        savemat(data / "meta.mat", {"synsets": synsets})
        (data / "ILSVRC2012_validation_ground_truth.txt").write_text("\n".join(str(10 - label) for label in val[1]))
        if labels == "packed devkit":
            shutil.make_archive(str(data.parent), "gztar", "flat", data.parent.name)
            shutil.rmtree(data.parent)
    for name in ("foldered", "flat"):
        status, printed = bench("data", "prepare", name, "--from", name)
        assert status == 0, printed
    assert STORE.info("flat").fingerprint == STORE.info("foldered").fingerprint


def test_fifty_preparations_at_once_make_one_download_and_one_dataset(server):
    def prepare_it(_):
        return prepare("cifar10", PUBLIC_DATASETS["cifar10"].download, STORE, Reporter(), if_missing=True)

    with ThreadPoolExecutor(50) as pool:
        assert set(pool.map(prepare_it, range(50))) == {PUBLIC_DATASETS["cifar10"].info}
    assert len(server.requests) == 1
    assert [path.name for path in Path("data/prepared").iterdir() if path.is_dir()] == ["cifar10"]


def test_a_run_writes_nothing_to_the_data_folder(bench):
    bench("data", "prepare", "mine", "--from", write_copy("source"))
    paths = [Path("data"), *Path("data").rglob("*")]
    for path in paths:
        path.chmod(0o555)
    before = [path.stat().st_mtime_ns for path in paths]  # root ignores the permissions
    assert bench("run", "--protocol", "demo", "--method", "sgd", "--dataset", "mine", "--debug")[0] == 0
    assert [path.stat().st_mtime_ns for path in paths] == before


def test_a_note_alone_does_not_make_other_images(bench):
    bench("data", "prepare", "mine", "--from", write_copy("source"))
    path = STORE.folder("mine") / "dataset.json"
    path.write_text(path.read_text().replace('"note": ""', '"note": "as first described"'))
    status, printed = bench("data", "prepare", "mine", "--from", "source")
    assert status == 0
    assert "as first described" in printed


@pytest.mark.parametrize(("small", "note"), [(0, ""), (3, ""), (40, "most images were enlarged to 16 pixels")])
def test_enlarged_images_are_counted_and_noted_if_they_are_most(bench, small, note):
    for path in sorted(Path(write_copy("source")).rglob("*.png"))[:small]:
        Image.open(path).resize((30, 15)).save(path)
    printed = bench("data", "prepare", "mine", "--from", "source", "--size", 16)[1]
    assert (f"{small} of 50 images had a side under 16 pixels" in printed) == bool(small)
    assert (STORE.info("mine").note, STORE.info("mine").is_enlarged) == (note, bool(note))


def test_preparing_needs_no_flock(bench, monkeypatch):
    def no_lock_service(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_lock_service)
    assert bench("data", "prepare", "mine", "--from", write_copy("source"))[0] == 0
    assert [path.name for path in Path("data/prepared").iterdir()] == ["mine"]


def test_a_process_that_lost_its_lease_leaves_its_successors_dataset_whole(bench, monkeypatch):
    def suspended(*_):
        monkeypatch.setattr("oclbench.data.prepare.write_contact_sheet", lambda *_: None)
        Path("data/prepared/.mine.lease").unlink()
        prepare("mine", Path("source"), STORE, Reporter())

    monkeypatch.setattr("oclbench.data.prepare.write_contact_sheet", suspended)
    status, printed = bench("data", "prepare", "mine", "--from", write_copy("source"), "--replace")
    assert status == 1, printed
    assert len(STORE.load("mine").train.images) == 40
