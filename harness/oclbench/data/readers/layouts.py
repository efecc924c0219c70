"""Works out how a dataset is laid out at a path, and accounts for each file there that is left out."""

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path

from oclbench.data.readers.arrays import read_cifar, read_npz
from oclbench.data.readers.files import (
    ARCHIVES,
    entries,
    files_under,
    is_archive,
    is_image,
    is_litter,
    subfolders,
    unpack,
)
from oclbench.data.readers.folders import read_split_folders, read_unsplit_folders
from oclbench.data.readers.list_rows import LIST_SUFFIXES, is_list
from oclbench.data.readers.lists import gives_split, is_whole_list, read_lists, split_lists, with_other_splits
from oclbench.data.readers.parquet import read_parquet
from oclbench.data.source import LIST_FILE, AmbiguousLayout, ClassChooser, Source, hints_at_split
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.wording import counted, some

UNPACKED = "archive"  # in the scratch folder
_MOST_FOLDERS_SEARCHED, _MOST_LISTS_TRIED = 5000, 1000
_EXPECTED = (
    "Give a folder or archive with train/<class>/ and test/<class>/ (or val/), a folder of class folders, "
    f"CIFAR's batches, Hugging Face's parquet files, an .npz file, or {LIST_FILE}. "
    "For any other layout, give oclbench.prepare a PyTorch dataset."
)
_CODE = (".py", ".ipynb", ".sh", ".log")
_NAMED, _MOST_COUNTED, _MOST_SEARCHED = 5, 10_000, 200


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
    choice = (
        f"It holds these archives; give {flag('source')} one: {some(file.name for file in found)}."
        if found
        else _EXPECTED
    )
    raise InputError(f"Found no dataset in {path}. {choice}")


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
        return sources[0] if len(sources) == 1 else _refuse_several(root, found)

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
        raise InputError(f"{root} holds several list files: {some(lists)}. Give {flag('source')} the one to use.")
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
        f"{root} holds several datasets: {some(found)}. Give {flag('source')} one "
        "of them or, if they are parts of one, "
        f"{LIST_FILE}."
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

    reasons = defaultdict(list)
    for path in (*folders, *files):
        reasons[_reason(path)].append(path)
    for reason, paths in reasons.items():
        named = [_named(path, top) for path in paths[:_NAMED]]
        yield f"Left out, {reason} ({len(paths):,}): {some([*named, *paths[_NAMED:]], _NAMED)}."

    nearby = [*files, *(path for folder in folders[:_MOST_SEARCHED] for path in _first_files(folder, _MOST_SEARCHED))]
    if source.test is None:
        with suppress(OSError):
            nearby += [path for path in entries(top.parent)[1] if str(path) not in used]
    if unused := [os.path.relpath(path, top) for path in nearby if _may_hold_split(path, top, source)]:
        yield (
            f"Warning: not used, though it may hold a split: {some(unused)}. To use "
            f"one, give {flag('source', LIST_FILE)}."
        )


def _reason(path: Path) -> str:
    if is_litter(path):
        return "as hidden or system files"
    if not path.exists():
        return "as broken links"
    if path.is_dir():
        return "as folders outside the splits and classes in use"
    return "as images with no class in use" if is_image(path) else "as no images that Pillow opens"


def _named(path: Path, top: Path) -> str:
    if not path.is_dir():
        return str(path.relative_to(top))
    count = len(_first_files(path, _MOST_COUNTED + 1))
    files = f"over {_MOST_COUNTED:,} files" if count > _MOST_COUNTED else counted(count, "file")
    return f"{path.relative_to(top)}/ with {files}"


def _first_files(folder: Path, count: int) -> list[Path]:
    with suppress(OSError):
        return list(islice(files_under(folder), count))
    return []


def _may_hold_split(path: Path, top: Path, source: Source) -> bool:
    if is_litter(path) or path.name.lower().endswith((*_CODE, *ARCHIVES)):
        return False
    if path.parent == top and source.test is None and is_list(path):
        return True
    # A name such as test_0001.txt is that of one image's annotation.
    return hints_at_split(path.stem) and not re.search(r"\d{3}$", path.stem) and not is_image(path)
