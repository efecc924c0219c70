"""Datasets given by list files, one for all the images or one for each split, and where their paths count from."""

import dataclasses
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from oclbench.data.readers.list_rows import Row, is_list, read_listing
from oclbench.data.source import ClassChooser, Part, Source, apart_from_split, entries, source_of, split_in, subfolders
from oclbench.support.advice import flag
from oclbench.support.errors import InputError, shortened
from oclbench.support.values import grouped
from oclbench.support.wording import some

_PROBES = 20
_LEVELS_UP = 3  # CORe50 keeps its lists in batches_filelists/NC_inc/run0/, beside core50_128x128/
_MOST_FOLDERS = 2000


def with_other_splits(file: Path) -> list[Path]:
    """`file`, and the lists beside it whose names differ in the split alone."""
    beside = [other for other in entries(file.parent)[1] if _is_other_split(other, file) and is_list(other)]
    return [file, *beside]


def split_lists(lists: Sequence[Path]) -> list[Path]:
    """Those of one folder's lists that are named for training and testing, if there are both."""
    train = [file for file in lists if split_in(file.stem) == "train"]
    others = [file for file in lists if split_in(file.stem) in ("test", "val")]
    if not train or not others:
        return []
    families = [family for file in train if len(family := with_other_splits(file)) > 1]
    if len(families) == 1:
        return families[0]
    unnumbered = {tuple(word for word in apart_from_split(file.name) if not word.isdecimal()) for file in train}
    if len(unnumbered) == 1 and len(others) == 1:  # CORe50 has a list for each training batch
        return train + others
    raise InputError(f"{train[0].parent} holds several lists for training: {some(train)}. Give {flag('source')} one.")


def is_whole_list(file: Path) -> bool:
    """Whether a list that was merely found, with none for another split, can stand for the dataset."""
    return split_in(file.stem) in (None, "train") and (read_listing(file).has_labels or gives_split(file))


def gives_split(file: Path) -> bool:
    """Whether a list has rows of several splits. False if it cannot be read, as with one of bounding boxes."""
    with suppress(InputError):
        return len({row.split for row in read_listing(file).rows}) > 1
    return False


def read_lists(files: Sequence[Path], choose_classes: ClassChooser) -> Source:
    """The dataset that these lists give. A column that names the split comes before a list's own name."""
    listings = [read_listing(file) for file in files]
    has_label_column = any(listing.has_labels for listing in listings)
    images: dict[str, dict[Path, str]] = defaultdict(dict)  # by split, each with its class
    titles, folders, remarks = defaultdict(list), [], []
    for listing in listings:
        file = listing.file
        named = split_in(file.stem) if len(files) > 1 else None
        is_labelled = (listing.has_labels or not has_label_column) and any(row.label for row in listing.rows)
        if named in ("test", "val") and not is_labelled:
            remarks.append(f"Left out, as it has no labels: {file.name}.")
            continue
        for in_column, rows in grouped(listing.rows, lambda row: row.split).items():
            split = in_column or named or "train"
            folders.append(_folder_of_images(file, [row.path for row in rows], in_column or split_in(file.stem)))
            titles[split].append(f"the {split} rows of {file.name}" if in_column else file.name)
            _add(images[split], rows, file, folders[-1])
        remarks += listing.remarks
    if "train" not in images:
        raise InputError(f"{some(files)} lists no training images. Mark some as train, or give no split.")
    if len(images) == 1 and (columns := [name for each in listings for name in each.possible_splits]):
        raise InputError(
            f"{some(files)} has a column '{columns[0]}' that may give a split, but not which images are for testing. "
            "Replace it with split (train or test) or is_train (1 or 0), or remove it to hold out a fifth."
        )
    parts = {
        split: Part.of(some(titles[split], 2), [(label, path) for path, label in labels.items()])
        for split, labels in images.items()
    }
    source = source_of(parts, choose_classes, files[0].parent if len(files) > 1 else files[0])
    classes = source.class_names
    if not has_label_column and (len(classes) < 2 or {"train", "test"} <= set(map(split_in, classes))):
        raise InputError(f"{some(files)} has no labels, and its folders are not classes. Add a label to each line.")
    listed = [path for labels in images.values() for path in labels]
    roots = some(f"{os.path.relpath(folder)}/" for folder in dict.fromkeys(folders))
    remarks.insert(0, f"The paths in {some((file.name for file in files), 3)} count from {roots}.")
    return dataclasses.replace(source, files_read=[*files, *listed], remarks=remarks)


def _is_other_split(other: Path, file: Path) -> bool:
    splits = {split_in(other.stem), split_in(file.stem)}
    return len(splits - {None}) == 2 and apart_from_split(other.name) == apart_from_split(file.name)


def _add(labels: dict[Path, str], rows: list[Row], file: Path, folder: Path) -> None:
    """Adds each row's image, which is under `folder`, to `labels`."""
    for row in rows:
        if (path := _existing(folder, row.path)) is None:
            fault = f"names '{shortened(row.path)}', which is no file in {folder}/"
        elif not row.label:
            fault = f"has no label for {row.path}. Add one, or remove the line"
        elif labels.setdefault(path, row.label) != row.label:
            fault = f"labels {row.path} '{row.label}', and an earlier line '{labels[path]}'"
        else:
            continue
        raise InputError(f"{file}: line {row.line:,} {fault}.")


def _existing(folder: Path, listed: str) -> Path | None:
    """The file that a list names, if it exists. macOS spells an accent in a name as a character of its own."""
    with suppress(OSError):  # a name that is too long, or a private folder
        spellings = (listed, unicodedata.normalize("NFC", listed), unicodedata.normalize("NFD", listed))
        return next(filter(Path.is_file, map(folder.joinpath, spellings)), None)
    return None


def _folder_of_images(file: Path, paths: Sequence[str], split: str | None) -> Path:
    """The nearest folder that has any of the first `paths`. A farther one with more may be another dataset.

    Of several that are as near, it is the one named for the split, or else the one that has every path.
    """
    for ring in _rings(file.parent):
        found = [folder for folder in ring if any(_existing(folder, path) for path in paths[:_PROBES])]
        holders = list({folder.resolve(): folder for folder in found}.values())
        if len(holders) > 1:  # Cars numbers the images of both cars_train/ and cars_test/ from 1
            named = [folder for folder in holders if split and split_in(folder.name) == split]
            holders = named or [each for each in holders if all(_existing(each, path) for path in paths)] or holders
        if len(holders) > 1:
            raise InputError(
                f"The paths in {file}, such as {paths[0]}, could count from several folders: {some(holders)}. "
                "Start each path with its folder."
            )
        if holders:
            return holders[0]
    raise InputError(
        f"{file} lists images such as {paths[0]}, which are neither in {file.parent}/ nor in a folder near it. "
        "Put the list in the folder that its paths count from, or write them in full."
    )


def _rings(folder: Path) -> Iterator[list[Path]]:
    yield [folder]
    yield (inner := _inside([folder]))
    yield _inside(inner)
    for above in folder.resolve().parents[:_LEVELS_UP]:
        yield [above]
        yield _inside([above])
    yield [Path()]  # where a command that wrote the list may have been run


def _inside(folders: list[Path]) -> list[Path]:
    found: list[Path] = []
    for folder in folders:
        with suppress(OSError):  # a neighbour's folder may be private
            found += subfolders(folder) if len(found) < _MOST_FOLDERS else []
    return found[:_MOST_FOLDERS]
