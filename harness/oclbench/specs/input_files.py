"""The files that a plug-in says it reads. Their content is part of a run's id, and their place is not."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from oclbench.support.errors import InputError
from oclbench.support.hashes import digest

InputFiles = tuple[tuple[str, str], ...]  # each path as declared, and the digest of what it holds


def declared_files(parts: Iterable[Any], values: Mapping[str, Any]) -> InputFiles:
    """Of a method, a network and so on. A path may name one of `values` in braces."""
    paths = []
    for part in parts:
        declared = part.input_files
        for path in [declared] if isinstance(declared, str | Path) else declared:
            try:
                paths.append(str(path).format_map(values))
            except (KeyError, IndexError, ValueError):
                raise InputError(f"in {part.__name__}'s input_files, '{path}' names no setting or option.") from None
    return tuple((path, content_digest(path)) for path in dict.fromkeys(paths) if path)


def content_digest(declared: str) -> str:
    path = Path(declared).expanduser()
    try:
        if not path.is_dir():
            return _digest_of(path)
        files = sorted(file for file in path.rglob("[!.]*") if file.is_file())
        return digest({file.relative_to(path).as_posix(): _digest_of(file) for file in files})
    except OSError as error:
        raise InputError(
            f"its input file {declared} cannot be read ({str(error.strerror).lower()}). "
            "Paths in input_files count from the working folder."
        ) from None


def require_unchanged(files: InputFiles) -> None:
    for path, planned in files:
        if content_digest(path) != planned:
            raise InputError(f"its input file {path} has changed since this run was planned")


def _digest_of(path: Path) -> str:
    status = path.stat()
    return _hashed(path.resolve(), status.st_ctime_ns, status.st_size)


@cache
def _hashed(path: Path, _changed: int, _size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
