"""The files that a plug-in reads. Those that it declares are part of a run's id; the others are noted as it runs."""

import hashlib
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import source_from_cache
from itertools import islice
from pathlib import Path
from typing import Any

from oclbench.specs.siblings import is_library
from oclbench.support.errors import InputError
from oclbench.support.values import digest

InputFiles = tuple[tuple[str, str], ...]  # each path as declared, and the digest of what it holds
ABSENT = "absent"  # in place of a digest: the plug-in tried to open the file, and there was none
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/")
_owners: dict[str, str] = {}  # each plug-in's digest, by the name of its top-level module
# By plug-in and whether it was being imported, each file's digest; None for a file that it wrote.
_opened: dict[tuple[str, bool], dict[Path, str | None]] = defaultdict(dict)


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
            if path.exists() and not path.is_file():  # a pipe or a device would never end
                raise OSError(0, "not a file")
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


def is_unchanged(file: tuple[str, str]) -> bool:
    return present_digest(file[0]) == file[1]


def present_digest(path: str) -> str:
    with suppress(InputError):
        return content_digest(path)
    return ABSENT


def watch_reads(module: str, plugin: str) -> None:
    """From now on, each file that the code in this top-level module opens is put down to the plug-in's digest."""
    if not _owners:
        sys.addaudithook(_note)
    _owners[module] = plugin


def files_read(plugins: Iterable[str]) -> dict[str, str]:
    """The digest of each, by its path. They span this process's life, since a plug-in may keep what it has read."""
    opened = [each for key in plugins for on_import in (True, False) for each in _opened[key, on_import].items()]
    written = {path for path, content in opened if content is None}
    return {
        str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path): content
        for path, content in opened
        if content and path not in written
    }


def forget_reads() -> None:
    """Forgets all but what the plug-ins read as they were imported."""
    for key in [key for key in _opened if not key[1]]:
        del _opened[key]


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int) or not (opener := _opener()):
        return
    file, opened = os.fsdecode(arguments[0]), _opened[opener]
    with suppress(ValueError, OSError):
        path = Path(source_from_cache(file) if file.endswith(".pyc") else file).absolute()
        if arguments[2] & (os.O_WRONLY | os.O_CREAT):
            opened[path] = None
        elif path not in opened and not (str(path).startswith(_SYSTEM) or path.is_dir() or is_library(path)):
            opened[path] = present_digest(str(path))


def _opener() -> tuple[str, bool] | None:
    """The plug-in that is opening a file, unless that is oclbench's doing, or a library's as it is imported."""
    for frame, _ in islice(traceback.walk_stack(sys._getframe()), 2, None):
        package, code = str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code
        if package in _owners:
            return _owners[package], code.co_name == "<module>"
        if package == "oclbench" or (code.co_name == "<module>" and is_library(Path(code.co_filename))):
            break
    return None


def _digest_of(path: Path) -> str:
    status = path.stat()
    return _hashed(path.resolve(), status.st_ctime_ns, status.st_size)


@cache
def _hashed(path: Path, _changed: int, _size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
