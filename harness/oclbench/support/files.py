"""Atomic writes, and locks between processes."""

import errno
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.values import digest

if TYPE_CHECKING:
    from filelock import SoftFileLease

LEASE_SECONDS = 120  # of silence from another machine; its clock and its cache of the folder may both lag


class WriteError(OSError):
    """A failed `write` names no file, so this does."""

    def __str__(self) -> str:
        advice = " Free some space there, and repeat the command." if self.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        return f"Cannot write to {self.filename}: {self.strerror}.{advice}"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Blames `path` for a full disk, and for any error of the system's that names no file."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        if error.errno and (is_full or error.filename is None):
            raise WriteError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, whenever the writer is killed."""
    partial = path.with_name(f".{digest(path.name)}.{uuid.uuid4().hex}.part")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """What killed writers of `path` left behind. The caller must be its only writer now."""
    for partial in path.parent.glob(f".{digest(path.name)}.*.part"):
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    """One top-level key a line: small, and still readable in a diff."""
    lines = [f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in values.items()]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def lease(path: Path, **options: Any) -> "SoftFileLease":
    """A lock that runs out when its holder falls silent. It needs no `flock`, which cluster file systems may lack."""
    from filelock import SoftFileLease  # slow to import, and most commands take no lock

    return SoftFileLease(path, lease_duration=LEASE_SECONDS, **options)


def require_writable(folder: Path, argument: str) -> None:
    """Creates `folder`, or says which argument chooses another."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        reason = None if os.access(folder, os.W_OK) else "it is read-only"
    except FileExistsError:
        reason = "it is a file"
    except OSError as error:
        reason = str(error.strerror).lower()
    if reason:
        raise InputError(f"Cannot write to {folder}: {reason}. Choose another folder with {flag(argument)}.")
