"""Counts, times and lists as messages give them, and the matching of typed names to those that are known."""

import difflib
import re
from collections.abc import Iterable
from functools import lru_cache

from oclbench.support.errors import InputError, shortened


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.{int(seconds < 10 * length)}f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def percent(share: float) -> str:
    """A long run's first hour must not read as nothing."""
    return f"{share:.{int(0 < share < 0.1)}%}"


def in_bytes(size: int) -> str:
    for unit, length in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= length:
            return f"{size / length:,.1f} {unit}"
    return counted(size, "byte")


def some(items: Iterable[object], most: int = 5) -> str:
    listed = list(map(str, items))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


@lru_cache(4096)  # planning a table asks a million times
def spelling_key(name: str) -> str:
    """A name without the differences people type: `DER++`, `derpp` and `Der_PP` are one."""
    return re.sub(r"[-_\s]", "", name.lower().replace("+", "p"))


def spelt(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` spells, if any."""
    candidates, key = list(known), spelling_key(name)
    return name if name in candidates else next((each for each in candidates if spelling_key(each) == key), None)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    by_key = {spelling_key(candidate): candidate for candidate in known}
    close = difflib.get_close_matches(spelling_key(name), by_key, n=1)
    return f" Did you mean '{by_key[close[0]]}'?" if close else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    name, names = shortened(name), list(dict.fromkeys(known))
    return InputError(f"Unknown {kind} '{name}'.{did_you_mean(name, names)} Choose from: {', '.join(names)}.")


def choose(kind: str, name: str, known: Iterable[str]) -> str:
    """The known name that `name` spells."""
    candidates = list(known)
    if (found := spelt(name, candidates)) is None:
        raise unknown(kind, name, candidates)
    return found
