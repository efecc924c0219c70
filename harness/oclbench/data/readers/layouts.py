"""Works out how a dataset is laid out at a path."""

import dataclasses
import os
from itertools import groupby
from pathlib import Path

from oclbench.data.readers import archives, list_rows
from oclbench.data.readers.cifar import read_cifar
from oclbench.data.readers.files import entries, is_litter, subfolders
from oclbench.data.readers.folders import read_split_folders, read_unsplit_folders
from oclbench.data.readers.left_out import left_out
from oclbench.data.readers.lists import gives_split, is_whole_list, read_lists, split_lists, with_other_splits
from oclbench.data.readers.npz import read_npz
from oclbench.data.readers.parquet import read_parquet
from oclbench.data.readers.splits import LIST_FILE, AmbiguousLayout
from oclbench.data.source import ClassChooser, Source
from oclbench.support.errors import InputError
from oclbench.support.wording import some

UNPACKED = "archive"  # in the scratch folder
_MOST_FOLDERS_SEARCHED, _MOST_LISTS_TRIED = 5000, 1000
_EXPECTED = (
    "Give a folder or archive with train/<class>/ and test/<class>/ (or val/), a folder of class folders, "
    f"CIFAR's batches, Hugging Face's parquet files, an .npz file, or {LIST_FILE}. "
    "For any other layout, give oclbench.prepare a PyTorch dataset."
)


def find_source(path: Path, scratch: Path, choose_classes: ClassChooser, classes: int | None = None) -> Source:
    """The dataset nearest below `path`; of several, one with so many `classes`. `scratch` must outlive it."""
    if not path.exists():
        raise InputError(f"{path} does not exist. {_EXPECTED}")
    suffix, links = path.suffix.lower() if path.is_file() else None, []
    if suffix == ".npz":
        return read_npz(path)
    if suffix in list_rows.SUFFIXES:
        source = read_lists(with_other_splits(path), choose_classes)
        return _accounted(_folder_around(path, source), source)
    root = path.parent if suffix == ".parquet" else path  # its other splits are beside it
    if not root.is_dir():
        if not archives.is_archive(path):
            raise InputError(f"{path} is of a kind that is not read. {_EXPECTED}")
        root = scratch / UNPACKED
        links = archives.unpack(path, root)
    found = _search(root, scratch, choose_classes, classes)
    if isinstance(found, Source):
        return _accounted(root, found, *([f"Left out, as links in an archive: {some(links)}."] if links else []))
    if len(found) == 1 and path.is_dir():
        return find_source(found[0], scratch, choose_classes, classes)
    choice = f"It holds these archives; give --from one: {some(file.name for file in found)}." if found else _EXPECTED
    raise InputError(f"Found no dataset in {path}. {choice}")


def _search(root: Path, scratch: Path, choose_classes: ClassChooser, classes: int | None) -> Source | list[Path]:
    """Level by level. Without a dataset, the archives that were passed."""
    level, searched, files = [root], 0, list[Path]()
    found: dict[Path, Source] = {}
    doubt = None
    while level and searched < _MOST_FOLDERS_SEARCHED and not found and not doubt:
        searched += len(level)
        for folder in level:
            files += [
                file for file in entries(folder)[1] if _is_packed(file) or file.suffix.lower() in list_rows.SUFFIXES
            ]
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
        return sources[0] if len(sources) == 1 else _refuse_several(root, found)

    # Folders that give no split come second to lists that do.
    lists = [file for file in files[:_MOST_LISTS_TRIED] if list_rows.is_list(file)]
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
        raise InputError(f"{root} holds several list files: {some(lists)}. Give --from the one to use.")
    if doubt:
        raise doubt
    return _refuse_several(root, found) if found else [file for file in files if _is_packed(file)]


def _read(folder: Path, scratch: Path, choose_classes: ClassChooser) -> Source | None:
    return (
        read_cifar(folder)
        or read_parquet(folder, scratch, choose_classes)
        or read_split_folders(folder, choose_classes)
        or read_unsplit_folders(folder, choose_classes)
    )


def _refuse_several(root: Path, found: dict[Path, Source]) -> Source:
    first, *others = found.values()
    if all(source.test is None and source.class_names == first.class_names for source in (first, *others)):
        raise InputError(
            f"{root} holds {len(found)} folders ({some(found)}) with the same {len(first.class_names)} folders in "
            f"each ({some(first.class_names, 3)}), as sessions, videos or domains have. Say which of them are for "
            f"testing in {LIST_FILE}: frames of one video must not fall on both sides."
        )
    raise InputError(
        f"{root} holds several datasets: {some(found)}. Give --from one of them or, if they are parts of one, "
        f"{LIST_FILE}."
    )


def _folder_around(file: Path, source: Source) -> Path:
    """The list's own folder if all its images are below it, or else the nearest folder that they are all below."""
    folders = {picture.parent for _, picture in source.samples if isinstance(picture, Path)}
    shared = Path(os.path.commonpath([folder.absolute() for folder in folders])) if folders else file.parent
    return file.parent if shared.is_relative_to(file.parent.absolute()) else shared


def _accounted(root: Path, source: Source, *more: str) -> Source:
    return dataclasses.replace(source, remarks=[*source.remarks, *more, *left_out(root, source)])


def _is_packed(file: Path) -> bool:
    return file.name.lower().endswith((*archives.SUFFIXES, ".npz")) and not is_litter(file)
