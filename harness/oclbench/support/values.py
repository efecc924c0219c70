"""Small helpers for plain values: their stable hash, grouping, building many at once, and shortening their text."""

import gc
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")

_LONGEST_WORD = 40  # fills a line of a two-column paper
_LONGEST_VALUE = 120
_KEPT = 24  # characters of a value that is cut


def digest(value: Any) -> str:
    """64 bits of the SHA-256 of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Groups and their members keep the order in which they came."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


@contextmanager
def uncollected() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def short_value(text: str) -> str:
    """A setting's value as a caption can hold it: with spaces to break at, or else cut and followed by a hash."""
    if len(text) <= _LONGEST_WORD:
        return text
    spaced = _spaced(text)
    if len(spaced) <= _LONGEST_VALUE and all(len(word) <= _LONGEST_WORD for word in spaced.split()):
        return spaced
    return f"{cut_value(text)} (hash {digest(text)[:6]})"


def cut_value(text: str) -> str:
    """The start of a long value, for use in a name."""
    if len(text) <= _LONGEST_WORD:
        return text
    return f"{_spaced(text)[:_KEPT].rsplit(' ', 1)[0]} …{']' * text.startswith('[')}"


def _spaced(text: str) -> str:
    return re.sub(r",(?=\S)", ", ", text)
