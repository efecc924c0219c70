"""A dataset as found on disk, before it is decoded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

Picture = Path | NDArray[Any]
Sample = tuple[int, Picture]

MOST_IMAGES = 2_000_000  # ImageNet has 1.4 million


class ClassChooser(Protocol):
    def __call__(self, available: list[str], *, numbered: Sequence[str] = ()) -> list[str]:
        """From all sorted classes to those wanted. `numbered` is the source's own numbering, where it has one."""


def every_class(available: list[str], *, numbered: Sequence[str] = ()) -> list[str]:
    return available


@dataclass(frozen=True)
class Source:
    class_names: list[str]
    train: Sequence[Sample]
    test: Sequence[Sample] | None  # None if the source gives no split
    split: str = ""  # which of its parts became which split
    files_read: Sequence[Path] = ()  # other than the samples
    remarks: Sequence[str] = ()  # lines for the summary
    listed_order: tuple[int, ...] | None = None
    note: str = ""
    has_own_classes: bool = False

    @property
    def samples(self) -> list[Sample]:
        return [*self.train, *(self.test or ())]


def sorted_classes(names: Iterable[str]) -> list[str]:
    """Sorted as text, unless all are numbers: folders 0..99 keep the labels they name."""
    ordered = sorted(set(names))
    return sorted(ordered, key=int) if all(name.isdecimal() for name in ordered) else ordered


def joined(*notes: str) -> str:
    return "; ".join(filter(None, notes))
