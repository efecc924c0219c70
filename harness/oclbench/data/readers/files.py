"""Which files and folders can be part of a dataset, and how an archive of them is unpacked within limits."""

import gzip
import io
import lzma
import mimetypes
import os
import shutil
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from PIL import EpsImagePlugin, Image

from oclbench.data.source import MOST_IMAGES
from oclbench.support.errors import InputError
from oclbench.support.wording import in_bytes

_LITTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "thumbs.db", "desktop.ini"}
_NAMED_BUT_NOT_DECODED = {"BUFR", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
MOST_BYTES = 200 * 10**9
_MOST_GROWTH, _ALWAYS_ALLOWED = 200, 10**9  # images hardly compress; a bomb grows a thousandfold
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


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
    return [folder / name for name, is_dir in listed if is_dir], [
        folder / name for name, is_dir in listed if not is_dir
    ]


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
    limits = {
        f"more than {MOST_IMAGES:,} files": files > MOST_IMAGES,
        f"more than {MOST_BYTES // 10**9} GB": size > MOST_BYTES,
        f"over {_MOST_GROWTH} times its own size": size > max(_ALWAYS_ALLOWED, _MOST_GROWTH * archive.stat().st_size),
        f"more than the {in_bytes(room)} that there is room for": size > room,
    }
    for what, is_exceeded in limits.items():
        if is_exceeded:
            raise InputError(f"{archive} unpacks to {what}. If that is right, unpack it yourself and give the folder.")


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
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, EOFError, zlib.error):
        raise InputError(f"{archive} is not a whole zip or tar archive. If it was cut off, fetch it again.") from None
    except (RuntimeError, NotImplementedError) as error:  # a password, or a compression that Python lacks
        raise InputError(f"Cannot unpack {archive}: {error}. Unpack it yourself and give the folder.") from None
    return links


def _write_member(archive: Path, tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Unpacks one file, inside `folder` alone. Debian 12's Python predates tarfile's own filters."""
    target = (folder / member.name.lstrip("/")).resolve()
    if not target.is_relative_to(folder.resolve()):
        raise InputError(f"Refusing to unpack {archive}: '{member.name}' would land outside its folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tar.extractfile(member) or io.BytesIO() as source, target.open("wb") as file:
        shutil.copyfileobj(source, file)
