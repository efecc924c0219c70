"""Works out how a dataset is laid out at a path, reads class folders, and names each file that is left out."""

import csv
import dataclasses
import io
import os
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, islice
from pathlib import Path

from oclbench.data.readers.arrays import read_cifar, read_npz, read_parquet
from oclbench.data.readers.list_rows import LIST_SUFFIXES, is_list
from oclbench.data.readers.lists import gives_split, is_whole_list, read_lists, split_lists, with_other_splits
from oclbench.data.source import (
    ARCHIVES,
    LIST_FILE,
    AmbiguousLayout,
    ClassChooser,
    Named,
    Part,
    Source,
    apart_from_split,
    entries,
    files_under,
    has_own_images,
    hints_at_split,
    images_under,
    is_archive,
    is_image,
    is_litter,
    source_of,
    split_in,
    subfolders,
    unpack,
)
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.values import grouped
from oclbench.support.wording import some

UNPACKED = "archive"  # in the scratch folder
_MOST_FOLDERS_SEARCHED, _MOST_LISTS_TRIED = 5000, 1000
_EXPECTED = (
    "Give a folder or archive with train/<class>/ and test/<class>/ (or val/), a folder of class folders, "
    f"CIFAR's batches, Hugging Face's parquet files, an .npz file, or {LIST_FILE}. "
    "For any other layout, give oclbench.prepare a PyTorch dataset."
)
_CODE = (".py", ".ipynb", ".sh", ".log")
_MOST_SEARCHED = 200  # unused folders, and files in each, for one that may hold a split

_DEVKIT = "ILSVRC2012_devkit_t12"
_LEVELS_UP = 4  # Kaggle keeps its file that far above ILSVRC/Data/CLS-LOC/val


def find_source(path: Path, scratch: Path, choose_classes: ClassChooser, classes: int | None = None) -> Source:
    """The dataset nearest below `path`; of several, one with so many `classes`. `scratch` must outlive it."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {_EXPECTED}")
    suffix, links = path.suffix.lower() if path.is_file() else None, []
    if suffix == ".npz":
        return read_npz(path)
    if suffix in LIST_SUFFIXES:
        source = read_lists(with_other_splits(path), choose_classes)
        return _accounted(_folder_around(path, source), source)
    root = path.parent if suffix == ".parquet" else path  # its other splits are beside it
    if not root.is_dir():
        if not is_archive(path):
            raise InputError(f"{path} is of a kind that is not read. {_EXPECTED}")
        root = scratch / UNPACKED
        links = unpack(path, root)
    found = _search(root, scratch, choose_classes, classes)
    if isinstance(found, Source):
        return _accounted(root, found, *([f"Left out, as links in an archive: {some(links)}."] if links else []))
    if len(found) == 1 and path.is_dir():
        return find_source(found[0], scratch, choose_classes, classes)
    choice = f"It holds these archives; give {flag('source')} one: {some(file.name for file in found)}."
    raise InputError(f"Found no dataset in {path}. {choice if found else _EXPECTED}")


def _search(root: Path, scratch: Path, choose_classes: ClassChooser, classes: int | None) -> Source | list[Path]:
    """The dataset nearest below `root`, searched level by level; or, if there is none, the archives found."""
    level, searched, files = [root], 0, list[Path]()
    found: dict[Path, Source] = {}
    doubt = None
    while level and searched < _MOST_FOLDERS_SEARCHED and not found and not doubt:
        searched += len(level)
        for folder in level:
            files += [file for file in entries(folder)[1] if _is_packed(file) or file.suffix.lower() in LIST_SUFFIXES]
            try:
                if source := _read(folder, scratch, choose_classes):
                    found[folder.relative_to(root)] = source
            except AmbiguousLayout as error:
                doubt = error
        level = [inner for folder in level for inner in subfolders(folder)][:_MOST_FOLDERS_SEARCHED]
    sources = list(found.values())
    if sources and classes:  # a folder of several datasets may hold this public one
        sources = [next((each for each in sources if len(each.class_names) == classes), sources[0])]
    if doubt is None and sources and all(source.test is not None for source in sources):
        if len(sources) == 1:
            return sources[0]
        raise _several(root, found)

    # Folders that give no split come second to lists that do.
    lists = [file for file in files[:_MOST_LISTS_TRIED] if is_list(file)]
    families = [family for _, beside in groupby(lists, os.path.dirname) if (family := split_lists(list(beside)))]
    if len(families) == 1:
        return read_lists(families[0], choose_classes)
    if doubt is None and len(sources) == 1:
        if not (lists := list(filter(gives_split, lists))):
            return sources[0]
    elif not families:
        lists = list(filter(is_whole_list, lists))
    if len(lists) == 1:
        return read_lists(lists, choose_classes)
    if lists:
        raise _several(root, lists)
    if doubt or found:
        raise doubt or _several(root, found)
    return [file for file in files if _is_packed(file)]


def _read(folder: Path, scratch: Path, choose_classes: ClassChooser) -> Source | None:
    return (
        read_cifar(folder)
        or read_parquet(folder, scratch, choose_classes)
        or read_split_folders(folder, choose_classes)
        or read_unsplit_folders(folder, choose_classes)
    )


def _several(root: Path, found: Iterable[Path]) -> InputError:
    return InputError(
        f"{root} holds several datasets or lists: {some(found)}. Give {flag('source')} one of them. If they are parts "
        f"of one, such as sessions or videos, which must not fall on both sides of the split, give {LIST_FILE}."
    )


def _folder_around(file: Path, source: Source) -> Path:
    """The list's own folder if all its images are below it, or else the nearest folder that they are all below."""
    folders = {picture.parent for _, picture in source.samples if isinstance(picture, Path)}
    shared = Path(os.path.commonpath([folder.absolute() for folder in folders])) if folders else file.parent
    return file.parent if shared.is_relative_to(file.parent.absolute()) else shared


def _accounted(root: Path, source: Source, *more: str) -> Source:
    return dataclasses.replace(source, remarks=[*source.remarks, *more, *_left_out(root, source)])


def _is_packed(file: Path) -> bool:
    return file.name.lower().endswith((*ARCHIVES, ".npz")) and not is_litter(file)


def _left_out(root: Path, source: Source) -> Iterator[str]:
    """The summary's lines on unused files. An unused folder is named whole, so a large neighbour costs little."""
    pictures = [picture for _, picture in source.samples if isinstance(picture, Path)]
    used = {os.path.normpath(path.absolute()) for path in (*pictures, *source.files_read)}
    top = Path(os.path.normpath(root.absolute()))
    parents = {Path(folder) for folder in {path.rpartition(os.sep)[0] for path in used}}
    entered = {above for folder in parents for above in (folder, *folder.parents) if above.is_relative_to(top)}
    folders: list[Path] = []
    files: list[Path] = []
    for folder in sorted(entered):
        inner, own = entries(folder)
        folders += [path for path in inner if path not in entered and str(path) not in used]
        files += [path for path in own if str(path) not in used]

    for reason, paths in grouped([*folders, *files], _reason).items():
        yield f"Left out, {reason} ({len(paths):,}): {some(os.path.relpath(path, top) for path in paths)}."

    nearby = [*files, *(path for folder in folders[:_MOST_SEARCHED] for path in _first_files(folder))]
    if source.test is None:
        with suppress(OSError):
            nearby += [path for path in entries(top.parent)[1] if str(path) not in used]
    if unused := [os.path.relpath(path, top) for path in nearby if _may_hold_split(path, top, source)]:
        advice = f"To use one, give {flag('source')} {LIST_FILE}."
        yield f"Warning: not used, though it may hold a split: {some(unused)}. {advice}"


def _reason(path: Path) -> str:
    if is_litter(path):
        return "as hidden or system files"
    if not path.exists():
        return "as broken links"
    if path.is_dir():
        return "as folders outside the splits and classes in use"
    return "as images with no class in use" if is_image(path) else "as no images that Pillow opens"


def _first_files(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(islice(files_under(folder), _MOST_SEARCHED))
    return []


def _may_hold_split(path: Path, top: Path, source: Source) -> bool:
    if is_litter(path) or path.name.lower().endswith((*_CODE, *ARCHIVES)):
        return False
    if path.parent == top and source.test is None and is_list(path):
        return True
    # A name such as test_0001.txt is that of one image's annotation.
    return hints_at_split(path.stem) and not re.search(r"\d{3}$", path.stem) and not is_image(path)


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
