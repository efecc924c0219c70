"""What every reader shares: which files can be images, the dataset that it finds, and the choice of a test set."""

import gzip
import io
import lzma
import mimetypes
import os
import re
import shutil
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from PIL import EpsImagePlugin, Image

from oclbench.support.errors import InputError, first_line
from oclbench.support.wording import in_bytes, some

Picture = Path | NDArray[Any]
Sample = tuple[int, Picture]
# From all the classes, sorted, and the source's own numbering of them if it has one, to the classes that are wanted.
ClassChooser = Callable[[list[str], Sequence[str]], list[str]]

MOST_IMAGES = 2_000_000  # ImageNet has 1.4 million
LIST_FILE = "a list file, with a line of path, label and (if you wish) train or test for each image"
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "val"),
}
_SPLIT_HINTS = {*SPLIT_WORDS, "split", "splits", "trainval", "fold", "folds", "kfold", "holdout", "dev", "eval"}

Named = tuple[str, Picture]  # an image, with the name of its class

_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
_NAMED_BUT_NOT_DECODED = {"BUFR", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
MOST_BYTES = 200 * 10**9
_MOST_GROWTH, _ALWAYS_ALLOWED = 200, 10**9  # images hardly compress; a bomb grows a thousandfold
# A password, or a compression that Python lacks, is a RuntimeError.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, EOFError, zlib.error, RuntimeError)
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def every_class(available: list[str], _numbered: Sequence[str]) -> list[str]:
    return available


@dataclass(frozen=True)
class Source:
    """A dataset's classes and images, with what its reader has to say about them."""

    class_names: list[str]
    train: Sequence[Sample]
    test: Sequence[Sample] | None  # None if the source gives no split
    split: str = ""  # which of its parts became which split
    files_read: Sequence[Path] = ()  # other than the samples
    remarks: Sequence[str] = ()  # lines for the summary
    listed_order: tuple[int, ...] | None = None
    note: str = ""
    has_own_classes: bool = False

    @property
    def samples(self) -> list[Sample]:
        return [*self.train, *(self.test or ())]


def joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))


class AmbiguousLayout(InputError):
    """The folders do not say what the classes or the splits are. List files beside them may."""


@dataclass(frozen=True)
class Part:
    """One split that has labels. `images_of(classes)` reads it only when called, and may skip other classes."""

    title: str
    classes: set[str]
    images_of: Callable[[list[str]], Iterable[Named]]
    files: Sequence[Path] = ()  # that it is read from, other than the images

    @classmethod
    def of(cls, title: str, images: Sequence[Named], files: Sequence[Path] = ()) -> "Part":
        return cls(title, {name for name, _ in images}, lambda _: images, files)


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+", name)]


def split_in(name: str) -> str | None:
    """`train`, `test` or `val`, if a name such as `cars_train` or `TestImages` holds just one of them."""
    found = {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else None


def hints_at_split(name: str) -> bool:
    return not _SPLIT_HINTS.isdisjoint(words(name))


def apart_from_split(name: str) -> tuple[str, ...]:
    """What the names of one dataset's splits share."""
    return tuple(word for word in words(name) if word not in SPLIT_WORDS)


def source_of(parts: Mapping[str, Part], choose: ClassChooser, where: Path, numbered: Sequence[str] = ()) -> Source:
    """The dataset that has these parts, by split. Its test set is `test`, or else `val`.

    Classes are sorted as text, unless all are numbers: folders 0 to 99 keep the labels that they name.
    """
    train, test = parts["train"], parts.get("test") or parts.get("val")
    if test and not train.classes & test.classes:
        raise AmbiguousLayout(
            f"In {where}, {train.title} and {test.title} hold different classes, as in a few-shot split. Give one list "
            "file of all the images, with a path and a label on each line. A fifth of each class is then held out."
        )
    if test and (strays := sorted(test.classes - train.classes)):
        raise InputError(f"In {where}, {test.title} has classes that {train.title} lacks: {some(strays, 10)}.")
    names = sorted(train.classes)
    classes = choose(sorted(names, key=int) if all(map(str.isdecimal, names)) else names, numbered)
    labels = {name: label for label, name in enumerate(classes)}

    def samples(part: Part) -> list[Sample]:
        return [(labels[name], picture) for name, picture in part.images_of(classes) if name in labels]

    if test is None:
        return Source(classes, samples(train), None, files_read=train.files)
    split = f"as given, with {train.title} for training and {test.title} for testing"
    if "test" not in parts:
        split += ", since there is no labelled test split"
    elif "val" in parts:
        split += f"; {parts['val'].title} is left out, since a labelled test split comes first"
    return Source(classes, samples(train), samples(test), split, [*train.files, *test.files])


@cache
def image_suffixes() -> frozenset[str]:
    known = Image.registered_extensions()
    decoded = {*Image.OPEN, "MPO"} - _NAMED_BUT_NOT_DECODED - (set() if EpsImagePlugin.has_ghostscript() else {"EPS"})
    return frozenset(suffix for suffix, kind in known.items() if kind in decoded)


def is_litter(path: Path) -> bool:
    """Whether it is a file or folder that operating systems and editors leave behind."""
    return path.name.startswith(".") or path.name.lower() in _LITTER


def is_image(path: Path) -> bool:
    """Whether it is an image, by its extension or, where that says nothing, by its content."""
    if is_litter(path):
        return False
    if path.suffix.lower() in image_suffixes():
        return True
    if mimetypes.guess_type(path.name)[0] or not path.is_file():
        return False
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            return image.format not in _NAMED_BUT_NOT_DECODED
    except Exception as error:  # each of Pillow's decoders has its own ways to fail
        return isinstance(error, Image.DecompressionBombError)


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """Its folders and its files, sorted, with litter. A link counts as what it leads to."""
    with os.scandir(folder) as found:
        listed = sorted((entry.name, Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()) for entry in found)
    folders, files = ([folder / name for name, is_dir in listed if is_dir == wanted] for wanted in (True, False))
    return folders, files


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder)[0] if not is_litter(path)]


def files_under(folder: Path) -> Iterator[Path]:
    """The files at any depth, except in litter folders and behind links that lead back up."""
    waiting, seen = [folder], set(folder.resolve().parents)
    while waiting:
        current = waiting.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            folders, files = entries(current)
            yield from files
            waiting += [inner for inner in reversed(folders) if not is_litter(inner)]


def images_under(folder: Path) -> Iterator[Path]:
    return filter(is_image, files_under(folder) if folder.is_dir() else ())


def has_own_images(folder: Path) -> bool:
    return any(map(is_image, entries(folder)[1]))


def is_archive(file: Path) -> bool:
    """Whether it is a zip or tar file, by its name or, since a download may have lost that, by its content."""
    return file.name.lower().endswith(ARCHIVES) or zipfile.is_zipfile(file) or tarfile.is_tarfile(file)


def check_size(archive: Path, size: int, files: int, room: int) -> None:
    most = min(MOST_BYTES, room, max(_ALWAYS_ALLOWED, _MOST_GROWTH * archive.stat().st_size))
    if size > most or files > MOST_IMAGES:
        raise InputError(
            f"{archive} unpacks to more than {in_bytes(most)} or {MOST_IMAGES:,} files, which is the limit for its "
            "size and the room here. If that is right, unpack it yourself and give the folder."
        )


def unpack(archive: Path, folder: Path) -> list[str]:
    """Unpacks an archive into `folder`, and returns the names of its links, which are left out."""
    folder.mkdir(parents=True, exist_ok=True)
    room, links = shutil.disk_usage(folder).free, []
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as packed:
                check_size(archive, sum(member.file_size for member in packed.filelist), len(packed.filelist), room)
                packed.extractall(folder)  # drops `..` and leading slashes from names
        else:
            with tarfile.open(archive) as tar:
                size = 0
                for files, member in enumerate(tar, 1):
                    size += member.size
                    check_size(archive, size, files, room)
                    if member.isfile():  # a dataset needs no links, and links are how archives escape
                        _write_member(archive, tar, member, folder)
                    elif not member.isdir():
                        links.append(member.name)
    except _DAMAGE as error:
        raise InputError(
            f"Cannot unpack {archive} ({first_line(error)}). If it was cut off, fetch it again. "
            "Otherwise unpack it yourself and give the folder."
        ) from None
    return links


def _write_member(archive: Path, tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Unpacks one file, inside `folder` alone. Debian 12's Python predates tarfile's own filters."""
    target = (folder / member.name.lstrip("/")).resolve()
    if not target.is_relative_to(folder.resolve()):
        raise InputError(f"Refusing to unpack {archive}: '{member.name}' would land outside its folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tar.extractfile(member) or io.BytesIO() as source, target.open("wb") as file:
        shutil.copyfileobj(source, file)
