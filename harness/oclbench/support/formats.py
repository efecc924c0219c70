"""Opens the JSON files that any release of oclbench wrote: records, manifests, datasets' descriptions and the rest."""

import json
import re
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, FailFast, Field

from oclbench.support.errors import InputError
from oclbench.support.validation import validate

Stored = TypeVar("Stored", bound=BaseModel)
Item = TypeVar("Item")

Many = Annotated[list[Item], FailFast()]  # an error for each of a million items would fill the memory
Id = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]  # files are named by it

# Parsed, a file takes up to twenty times its size, and more if it is all lists and strings.
MOST_MEGABYTES = 32
_MOST_LISTS_AND_STRINGS = 1_000_000
_MOST_VALUES = 300_000  # unless a model sets `most_values`, which it may if its long lists are `Many`
_MOST_LEVELS = 32
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{}"))
_STEP = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_LONGEST_PROBLEM = 600


def read_bounded(path: Path, most_megabytes: float = MOST_MEGABYTES) -> bytes:
    try:
        if path.exists() and not path.is_file():  # a pipe would never end
            raise InputError(f"{path}: not a file.")
        if (size := path.stat().st_size / 1e6) > most_megabytes:
            raise InputError(f"{path}: {size:,.1f} MB is over the limit of {most_megabytes:g} MB for such a file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from None


def read_stored(model: type[Stored], path: Path, newest_format: int) -> Stored:
    text = read_bounded(path)
    _require_within_limits(text, path, getattr(model, "most_values", _MOST_VALUES))
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON ({error}).") from None
    if not isinstance(values, dict) or not isinstance(values.get("format"), int):
        raise InputError(f"{path}: not written by oclbench (it has no 'format' number).")
    if values["format"] > newest_format:
        raise InputError(f"{path}: format {values['format']} is from a newer oclbench. Upgrade to read it.")
    try:
        return validate(model, values, str(path))
    except InputError as error:
        problem, half = str(error), _LONGEST_PROBLEM // 2  # it quotes the value, which may be megabytes long
        raise InputError(f"{problem[:half]} … {problem[-half:]}" if problem[_LONGEST_PROBLEM:] else problem) from None


def _require_within_limits(text: bytes, path: Path, most_values: int) -> None:
    bare, strings = _STRING.subn(b"", text, count=_MOST_LISTS_AND_STRINGS + 1)
    signs = bare.translate(None, _NOT_STRUCTURE)
    for count, most, what in (
        (strings + signs.count(b"[") + signs.count(b"{"), _MOST_LISTS_AND_STRINGS, "lists and strings"),
        (bare.count(b","), most_values, "values"),
        (bare.count(b":"), _MOST_VALUES, "keys"),
    ):
        if count > most:
            raise InputError(f"{path}: it has over {most:,} {what}, which is the limit.")
    if max(accumulate(map(_STEP.__getitem__, signs)), default=0) > _MOST_LEVELS:
        raise InputError(f"{path}: it is nested over {_MOST_LEVELS} levels deep, which is the limit.")


def read_each(model: type[Stored], paths: Iterable[Path], newest_format: int) -> tuple[dict[Path, Stored], list[str]]:
    """The files that open, by path, and what is wrong with each of the others."""
    found, problems = {}, []
    for path in sorted(paths):
        if path.name.startswith("."):  # such as the `._` files that macOS leaves in copies
            continue
        try:
            found[path] = read_stored(model, path, newest_format)
        except InputError as error:
            problems.append(str(error))
    return found, problems


def read_all(model: type[Stored], paths: Iterable[Path], newest_format: int) -> tuple[list[Stored], list[str]]:
    found, problems = read_each(model, paths, newest_format)
    return list(found.values()), problems
