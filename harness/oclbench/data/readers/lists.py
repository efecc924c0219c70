"""Datasets given by list files, one for all the images or one for each split, and where their paths count from."""

import dataclasses
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from oclbench.data.readers.files import entries, subfolders
from oclbench.data.readers.list_rows import Listing, is_list, read_listing
from oclbench.data.readers.splits import Part, apart_from_split, hints_at_split, source_of, split_in
from oclbench.data.source import ClassChooser, Source
from oclbench.support.errors import InputError, shortened
from oclbench.support.wording import counted, some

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
    raise InputError(f"{train[0].parent} holds several lists for training: {some(train)}. Give --from one of them.")


def is_whole_list(file: Path) -> bool:
    """Whether a list that was merely found, with none for another split, can stand for the dataset."""
    return split_in(file.stem) in (None, "train") and (read_listing(file).has_labels or gives_split(file))


def gives_split(file: Path) -> bool:
    """False also for a file that cannot be read as a list, such as one of bounding boxes beside class folders."""
    with suppress(InputError):
        return len({row.split for row in read_listing(file).rows}) > 1
    return False


def read_lists(files: Sequence[Path], choose_classes: ClassChooser) -> Source:
    listings = [read_listing(file) for file in files]
    gathered = _Gathered()
    has_label_column = any(listing.has_labels for listing in listings)
    for listing in listings:
        named = split_in(listing.file.stem) if len(files) > 1 else None
        is_labelled = listing.has_labels or not has_label_column
        if named in ("test", "val") and not (is_labelled and any(row.label for row in listing.rows)):
            gathered.remarks.append(f"Left out, as it has no labels: {listing.file.name}.")
        else:
            gathered.add(listing, named)
    if "train" not in gathered.images:
        raise InputError(f"{some(files)} lists no training images. Mark some as train, or give no split.")
    parts = {
        split: Part(some(gathered.titles[split], 2), [(label, path) for path, label in images.items()])
        for split, images in gathered.images.items()
    }
    source = source_of(parts, choose_classes, files[0].parent if len(files) > 1 else files[0])
    if source.test is None and (unused := [name for each in listings for name in each.unused if hints_at_split(name)]):
        raise InputError(
            f"{some(files)} has a column '{unused[0]}' that may give a split, but not which images are for testing. "
            "Replace it with split (train or test) or is_train (1 or 0), or remove it to hold out a fifth."
        )
    folders_named = source.class_names
    if not has_label_column and (len(folders_named) < 2 or {"train", "test"} <= set(map(split_in, folders_named))):
        raise InputError(f"{some(files)} has no labels, and its folders are not classes. Add a label to each line.")
    folders = some(f"{os.path.relpath(folder)}/" for folder in gathered.folders)
    remarks = [f"The paths in {some((file.name for file in files), 3)} count from {folders}."]
    if gathered.repeats:
        remarks.append(f"Left out, as repeats of earlier lines: {counted(gathered.repeats, 'line')}.")
    listed = [path for images in gathered.images.values() for path in images]
    return dataclasses.replace(source, files_read=[*files, *listed], remarks=[*remarks, *gathered.remarks])


def _fault(file: Path, line: int, what: str) -> InputError:
    return InputError(f"{file}: line {line:,} {what}.")


def _is_other_split(other: Path, file: Path) -> bool:
    splits = {split_in(other.stem), split_in(file.stem)}
    return len(splits - {None}) == 2 and apart_from_split(other.name) == apart_from_split(file.name)


class _Gathered:
    """The images of all the lists, by split."""

    def __init__(self) -> None:
        self.images: dict[str, dict[Path, str]] = defaultdict(dict)
        self.titles: dict[str, list[str]] = defaultdict(list)
        self.folders: dict[Path, None] = {}
        self.remarks: list[str] = []
        self.repeats = 0

    def add(self, listing: Listing, named: str | None) -> None:
        """`named` is the split that the list's name gives. A column comes before it."""
        file, folders = listing.file, dict[str | None, Path]()
        for row in listing.rows:
            split = row.split or named or "train"
            if row.split not in folders:
                probes = [each.path for each in listing.rows if each.split == row.split][:_PROBES]
                folders[row.split] = _folder_of_images(file, probes, row.split or split_in(file.stem))
                self.folders[folders[row.split]] = None
                self.titles[split].append(f"the {split} rows of {file.name}" if row.split else file.name)
            path = _existing(folders[row.split], row.path)
            if path is None:
                raise _fault(
                    file, row.line, f"names '{shortened(row.path)}', which is no file in {folders[row.split]}/"
                )
            if not row.label:
                raise _fault(file, row.line, f"has no label for {row.path}. Add one, or remove the line")
            self.repeats += path in self.images[split]
            if (earlier := self.images[split].setdefault(path, row.label)) != row.label:
                raise _fault(file, row.line, f"labels {row.path} '{row.label}', and an earlier line '{earlier}'")
        if not listing.has_labels:
            self.remarks.append(f"{file.name} has no labels, so each image's folder names its class.")
        if listing.unused:
            self.remarks.append(f"Left out, as further columns of {file.name}: {some(listing.unused)}.")
        if listing.heading:
            above = counted(listing.heading, "line")
            self.remarks.append(f"Left out, as a heading: {above} above the first image in {file.name}.")


def _existing(folder: Path, listed: str) -> Path | None:
    """macOS spells an accent in a file's name as a character of its own."""
    spellings = (listed, unicodedata.normalize("NFC", listed), unicodedata.normalize("NFD", listed))
    return next((folder / each for each in spellings if _is_file(folder / each)), None)


def _folder_of_images(file: Path, paths: Sequence[str], split: str | None) -> Path:
    """The nearest in which some of `paths` are. A farther one that has more of them may be another dataset."""
    for ring in _rings(file.parent):
        found = {folder: sum(bool(_existing(folder, path)) for path in paths) for folder in ring}
        holders = list({folder.resolve(): folder for folder, count in found.items() if count}.values())
        if len(holders) > 1:  # Cars numbers the images of both cars_train/ and cars_test/ from 1
            named = [folder for folder in holders if split and split_in(folder.name) == split]
            holders = named or [folder for folder in holders if 2 * found[folder] > len(paths)] or holders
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


def _is_file(path: Path) -> bool:
    with suppress(OSError):  # a name that is too long, or a private folder
        return path.is_file()
    return False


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
