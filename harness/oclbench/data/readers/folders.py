"""Datasets stored as class folders. A flat validation folder is labelled by the files that come with it."""

import csv
import io
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from oclbench.data.readers.files import has_own_images, images_under, subfolders
from oclbench.data.readers.splits import (
    LIST_FILE,
    AmbiguousLayout,
    apart_from_split,
    choose_test,
    describe_split,
    require_same_classes,
    split_in,
)
from oclbench.data.source import ClassChooser, Sample, Source, sorted_classes
from oclbench.support.errors import InputError
from oclbench.support.wording import some

_DEVKIT = "ILSVRC2012_devkit_t12"
_LEVELS_UP = 4  # Kaggle keeps its file that far above ILSVRC/Data/CLS-LOC/val


def read_split_folders(root: Path, choose_classes: ClassChooser) -> Source | None:
    """`root/train/<class>/` beside a labelled test or validation folder, if `root` is laid out so."""
    splits = _split_folders(root)
    train = splits.get("train")
    if train is None or not any(_filled(train)):  # such as Kaggle's annotations, which mirror its images
        return None
    if len(splits) == 1 and has_own_images(train):  # a class called train
        return None
    trained = _names(train)
    classes = choose_classes(sorted_classes(trained))
    names = {split: trained if split == "train" else set(_filled(folder)) for split, folder in splits.items()}
    titles = {split: f"{splits[split].name}/" for split in splits if names[split] & trained}
    files_read = [root / "wnids.txt"]
    if chosen := choose_test(titles):
        require_same_classes({titles[split]: names[split] for split in titles}, titles[chosen], root)
        test = _class_samples(splits[chosen], classes)
    elif "val" in splits and (flat := _flat_labels(splits["val"])):
        titles["val"] = f"{splits['val'].name}/ (labelled by {flat[0].name})"
        files_read.append(flat[0])
        test = _flat_samples(splits["val"], flat[1], classes)
    else:
        # A single folder, such as TinyImageNet's test/images, holds images with no labels.
        if other := choose_test([split for split in splits if len(names[split]) > 1]):
            require_same_classes({splits[split].name: names[split] for split in splits}, splits[other].name, root)
        raise AmbiguousLayout(
            f"{root} has no test images for class '{classes[0]}'. Put class folders in test/ or val/ "
            f"beside train/ (a flat ImageNet val/ needs the devkit or LOC_val_solution.csv near it), "
            f"or pass --from {train} to hold out a fifth of it, or give {LIST_FILE}."
        )
    order, split = _listed_order(root, classes), describe_split(titles)
    return Source(classes, _class_samples(train, classes), test, split, files_read, listed_order=order)


def read_unsplit_folders(root: Path, choose_classes: ClassChooser) -> Source | None:
    """`root/<class>/`, if `root` is laid out so."""
    if sum(map(has_own_images, subfolders(root))) < 2:
        return None
    if len(splits := _split_folders(root)) > 1:
        raise AmbiguousLayout(
            f"In {root}, the folders {some(folder.name for folder in splits.values())} are named as splits, and hold "
            f"no class folders. Put each class's images in a folder of its own, or give {LIST_FILE}."
        )
    classes = choose_classes(sorted_classes(_names(root)))
    return Source(classes, _class_samples(root, classes), None)


def _split_folders(root: Path) -> dict[str, Path]:
    """A training folder and those named like it, as `seg_test` is like `seg_train`. Plain names come first."""
    families: dict[tuple[str, ...], dict[str, Path]] = {}
    for folder in subfolders(root):
        if split := split_in(folder.name):
            families.setdefault(apart_from_split(folder.name), {}).setdefault(split, folder)
    if "train" in families.get((), ()):
        family = families[()]
    else:
        whole = [family for family in families.values() if "train" in family and len(family) > 1]
        if len(whole) > 1:
            found = some(family["train"].name for family in whole)
            raise AmbiguousLayout(f"{root} holds several training folders: {found}. Keep one, or give {LIST_FILE}.")
        family = whole[0] if whole else {}
    return {split: family[split] for split in ("train", "val", "test") if split in family}


def _names(folder: Path) -> set[str]:
    return {path.name for path in subfolders(folder)}


def _filled(folder: Path) -> Iterator[str]:
    return (path.name for path in subfolders(folder) if any(images_under(path)))


def _class_samples(folder: Path, classes: list[str]) -> list[Sample]:
    return [(label, path) for label, name in enumerate(classes) for path in images_under(folder / name)]


def _flat_samples(folder: Path, class_of_stem: dict[str, str], classes: list[str]) -> list[Sample]:
    labels = {name: label for label, name in enumerate(classes)}
    files = {path.stem: path for path in images_under(folder)}
    wanted = {stem: labels[name] for stem, name in class_of_stem.items() if name in labels}
    if absent := [stem for stem in wanted if stem not in files]:
        raise InputError(f"{folder} lacks {len(absent)} of its labelled images, such as {absent[0]}. Unpack it again.")
    return [(label, files[stem]) for stem, label in wanted.items()]


def _listed_order(root: Path, classes: list[str]) -> tuple[int, ...] | None:
    path = root / "wnids.txt"
    if not path.is_file():
        return None
    listed = [name for name in path.read_text(encoding="utf-8-sig").split() if name in classes]
    if sorted(listed) != sorted(classes):
        raise InputError(f"{path} does not list each class folder once. Restore it from the archive.")
    return tuple(classes.index(name) for name in listed)


def _flat_labels(folder: Path) -> tuple[Path, dict[str, str]] | None:
    """A known list near `folder`, and each image's class in it by the stem of its file name."""
    above = folder.resolve().parents[:_LEVELS_UP]
    readers: list[tuple[Path, Callable[[Path], dict[str, str]]]] = [(folder / "val_annotations.txt", _tinyimagenet)]
    readers += [(parent / "LOC_val_solution.csv", _kaggle) for parent in above]
    readers += [(parent / name, _devkit) for parent in above for name in (_DEVKIT, f"{_DEVKIT}.tar.gz")]
    for path, read in readers:
        if path.exists():
            try:
                return path, read(path)
            except Exception as error:  # each format has its own ways to be damaged
                raise InputError(f"Cannot read the labels in {path} ({error!r}). Fetch it again.") from None
    return None


def _tinyimagenet(path: Path) -> dict[str, str]:
    lines = (line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip())
    return {Path(fields[0]).stem: fields[1] for fields in lines}


def _kaggle(path: Path) -> dict[str, str]:
    rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
    return {row["ImageId"]: row["PredictionString"].split()[0] for row in rows}


def _devkit(path: Path) -> dict[str, str]:
    """The ground truth numbers classes in the devkit's own order, which `meta.mat` maps to WordNet ids."""
    from scipy.io import loadmat

    names = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")
    if path.is_dir():
        meta, truth = ((path / name).read_bytes() for name in names)
    else:
        with tarfile.open(path) as archive:
            meta, truth = ((archive.extractfile(f"{_DEVKIT}/{name}") or io.BytesIO()).read() for name in names)
    synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
    wnids = {int(number): str(wnid) for number, wnid in zip(synsets["ILSVRC2012_ID"], synsets["WNID"], strict=True)}
    return {f"ILSVRC2012_val_{image:08}": wnids[int(number)] for image, number in enumerate(truth.split(), 1)}
