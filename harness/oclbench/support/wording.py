"""Counts, times and lists, as messages give them."""

from collections.abc import Iterable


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
