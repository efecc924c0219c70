"""Datasets stored as class folders. A flat validation folder is labelled by the files that come with it."""

import csv
import io
import tarfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from oclbench.data.readers.files import has_own_images, images_under, subfolders
from oclbench.data.source import (
    LIST_FILE,
    AmbiguousLayout,
    ClassChooser,
    Named,
    Part,
    Source,
    apart_from_split,
    source_of,
    split_in,
)
from oclbench.support.advice import flag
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
    found = {split: _part(each, trained if each == train else set(_filled(each))) for split, each in splits.items()}
    parts = {split: part for split, part in found.items() if part.classes & trained}
    if len(parts) == 1 and "val" in splits and (flat := _flat_part(splits["val"], trained)):
        parts["val"] = flat
    if len(parts) == 1:  # A single folder, such as TinyImageNet's test/images, holds images with no labels.
        parts |= {split: part for split, part in found.items() if len(part.classes) > 1}
    if len(parts) == 1:
        raise AmbiguousLayout(
            f"{root} has no test images for class '{min(trained)}'. Put class folders in test/ or val/ "
            f"beside train/ (a flat ImageNet val/ needs the devkit or LOC_val_solution.csv near it), "
            f"or pass {flag('source', train)} to hold out a fifth of it, or give {LIST_FILE}."
        )
    source = source_of(parts, choose_classes, root)
    return _in_listed_order(source, root / "wnids.txt") if (root / "wnids.txt").is_file() else source


def read_unsplit_folders(root: Path, choose_classes: ClassChooser) -> Source | None:
    """`root/<class>/`, if `root` is laid out so."""
    if sum(map(has_own_images, subfolders(root))) < 2:
        return None
    if len(splits := _split_folders(root)) > 1:
        names = some(splits[split].name for split in ("train", "val", "test") if split in splits)
        raise AmbiguousLayout(
            f"In {root}, the folders {names} are named as splits, and hold no class folders. "
            f"Put each class's images in a folder of its own, or give {LIST_FILE}."
        )
    return source_of({"train": _part(root, _names(root))}, choose_classes, root)


def _split_folders(root: Path) -> dict[str, Path]:
    """A training folder and those named like it, as `seg_test` is like `seg_train`. Plain names come first."""
    families: dict[tuple[str, ...], dict[str, Path]] = {}
    for folder in subfolders(root):
        if split := split_in(folder.name):
            families.setdefault(apart_from_split(folder.name), {}).setdefault(split, folder)
    if "train" in families.get((), ()):
        return families[()]
    whole = [family for family in families.values() if "train" in family and len(family) > 1]
    if len(whole) > 1:
        found = some(family["train"].name for family in whole)
        raise AmbiguousLayout(f"{root} holds several training folders: {found}. Keep one, or give {LIST_FILE}.")
    return whole[0] if whole else {}


def _names(folder: Path) -> set[str]:
    return {path.name for path in subfolders(folder)}


def _filled(folder: Path) -> Iterator[str]:
    return (path.name for path in subfolders(folder) if any(images_under(path)))


def _part(folder: Path, classes: set[str]) -> Part:
    def images_of(chosen: list[str]) -> Iterator[Named]:
        return ((name, path) for name in chosen for path in images_under(folder / name))

    return Part(f"{folder.name}/", classes, images_of)


def _in_listed_order(source: Source, path: Path) -> Source:
    """The source, with the order of classes that TinyImageNet's list gives."""
    listed = [name for name in path.read_text(encoding="utf-8-sig").split() if name in source.class_names]
    if sorted(listed) != sorted(source.class_names):
        raise InputError(f"{path} does not list each class folder once. Restore it from the archive.")
    order = tuple(map(source.class_names.index, listed))
    return replace(source, listed_order=order, files_read=[*source.files_read, path])


def _flat_part(folder: Path, classes: set[str]) -> Part | None:
    """A folder of images whose labels are in a known file near it, if there is one."""
    above = folder.resolve().parents[:_LEVELS_UP]
    readers: dict[Path, Callable[[Path], dict[str, str]]] = {folder / "val_annotations.txt": _tinyimagenet}
    readers |= {parent / "LOC_val_solution.csv": _kaggle for parent in above}
    readers |= {parent / name: _devkit for parent in above for name in (_DEVKIT, f"{_DEVKIT}.tar.gz")}
    if (path := next(filter(Path.exists, readers), None)) is None:
        return None
    try:
        class_of_stem = readers[path](path)
    except Exception as error:  # each format has its own ways to be damaged
        raise InputError(f"Cannot read the labels in {path} ({error!r}). Fetch it again.") from None
    title = f"{folder.name}/ (labelled by {path.name})"
    return Part(title, classes, partial(_flat_images, folder, class_of_stem), [path])


def _flat_images(folder: Path, class_of_stem: dict[str, str], classes: list[str]) -> list[Named]:
    files = {path.stem: path for path in images_under(folder)}
    wanted = [stem for stem, name in class_of_stem.items() if name in classes]
    if absent := [stem for stem in wanted if stem not in files]:
        raise InputError(f"{folder} lacks {len(absent)} of its labelled images, such as {absent[0]}. Unpack it again.")
    return [(class_of_stem[stem], files[stem]) for stem in wanted]


def _tinyimagenet(path: Path) -> dict[str, str]:
    lines = (line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip())
    return {Path(fields[0]).stem: fields[1] for fields in lines}


def _kaggle(path: Path) -> dict[str, str]:
    rows = csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())
    return {row["ImageId"]: row["PredictionString"].split()[0] for row in rows}


def _devkit(path: Path) -> dict[str, str]:
    """Each validation image's WordNet id. The devkit numbers classes in its own order, which `meta.mat` gives."""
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
