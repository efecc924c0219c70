"""Unpacks an archive, within its own folder and within stated limits."""

import gzip
import io
import lzma
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from oclbench.data.source import MOST_IMAGES
from oclbench.support.errors import InputError
from oclbench.support.wording import in_bytes

MOST_BYTES = 200 * 10**9
_MOST_GROWTH, _ALWAYS_ALLOWED = 200, 10**9  # images hardly compress; a bomb grows a thousandfold
SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")


def is_archive(file: Path) -> bool:
    """By its name or, since a download may have lost that, by its content."""
    return file.name.lower().endswith(SUFFIXES) or zipfile.is_zipfile(file) or tarfile.is_tarfile(file)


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
    """Returns the names of the links in it, which are not unpacked."""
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
    """By hand, since Debian 12's Python predates tarfile's own filters."""
    target = (folder / member.name.lstrip("/")).resolve()
    if not target.is_relative_to(folder.resolve()):
        raise InputError(f"Refusing to unpack {archive}: '{member.name}' would land outside its folder.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tar.extractfile(member) or io.BytesIO() as source, target.open("wb") as file:
        shutil.copyfileobj(source, file)
