"""A setting's value or a list, cut to what a caption or a label can hold. The web page and the CSV have all of it."""

import re

from oclbench.support.values import digest

_LONGEST_WORD = 40  # fills a line of a two-column paper
_LONGEST_VALUE = 120
_KEPT = 24
_MOST_NAMED = 6


def short_value(text: str) -> str:
    """A list gets spaces to break at. One that is still too long is cut, and a hash tells it from its like."""
    if len(text) <= _LONGEST_WORD:
        return text
    spaced = _spaced(text)
    if len(spaced) <= _LONGEST_VALUE and all(len(word) <= _LONGEST_WORD for word in spaced.split()):
        return spaced
    return f"{cut_value(text)} (hash {digest(text)[:6]})"


def cut_value(text: str) -> str:
    """For a name, which has room for only the start of a long value."""
    if len(text) <= _LONGEST_WORD:
        return text
    return f"{_spaced(text)[:_KEPT].rsplit(' ', 1)[0]} …{']' * text.startswith('[')}"


def _spaced(text: str) -> str:
    return re.sub(r",(?=\S)", ", ", text)


def some(named: list[str]) -> str:
    more = [f"and {len(named) - _MOST_NAMED} more"] if named[_MOST_NAMED:] else []
    return "; ".join(named[:_MOST_NAMED] + more)


def with_short_values(label: str) -> str:
    """For text that names settings as `key = value`."""
    return re.sub(r"(?<= = )[!-~]*[^\s,)]", lambda found: short_value(found[0]), label)
