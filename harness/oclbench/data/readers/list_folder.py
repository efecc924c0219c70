"""The folder that a list file's paths count from."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from oclbench.data.readers.files import subfolders
from oclbench.data.readers.splits import split_in
from oclbench.support.errors import InputError
from oclbench.support.wording import some

_LEVELS_UP = 3  # CORe50 keeps its lists in batches_filelists/NC_inc/run0/, beside core50_128x128/
_MOST_FOLDERS = 2000


def existing(folder: Path, listed: str) -> Path | None:
    """macOS spells an accent in a file's name as a character of its own."""
    spellings = (listed, unicodedata.normalize("NFC", listed), unicodedata.normalize("NFD", listed))
    return next((folder / each for each in spellings if _is_file(folder / each)), None)


def folder_of_images(file: Path, paths: Sequence[str], split: str | None) -> Path:
    """The nearest in which some of `paths` are. A farther one that has more of them may be another dataset."""
    for ring in _rings(file.parent):
        found = {folder: sum(bool(existing(folder, path)) for path in paths) for folder in ring}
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
