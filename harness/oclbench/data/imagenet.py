"""Which 100 classes make ImageNet-100. Papers use at least three lists under that name."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.tabular import TableFile

HOU = "the 100 classes of Hou et al."
OWN_CLASSES = "the user's own 100 classes"
_CLASSES, _ALL_CLASSES = 100, 1000
# A few of ILSVRC-2012's classes by their place in WordNet order, as id and as name: enough to recognise its lists.
_LANDMARKS = {
    0: ("n01440764", "tench"),
    7: ("n01514668", "cock"),
    99: ("n01855672", "goose"),
    500: ("n03042490", "cliff dwelling"),
    999: ("n15075141", "toilet tissue"),
}
_WORDNET_ID = re.compile(r"n\d{8}(?!\d)")


def choose_imagenet100(available: list[str], numbered: Sequence[str], selection: str | None) -> list[str]:
    """The 100 classes that `selection` names: `first`, `hou` (Hou et al., 2019) or a file with one class a line.

    They are in WordNet order if it is known. With no selection, a copy of just 100 classes is taken whole.
    """
    ordered = _in_wordnet_order(available, numbered)
    if selection not in (None, "first", "hou"):
        return sorted(_listed(Path(str(selection)).expanduser(), available), key=ordered.index if ordered else str)
    if selection == "hou" and len(available) != _ALL_CLASSES:
        raise InputError(
            f"Hou's list is drawn from all 1000 classes; this copy has {len(available)}. "
            f"If it already holds just those 100, leave out {flag('classes')}."
        )
    if len(available) < _CLASSES:
        raise InputError(f"ImageNet-100 needs 100 class folders; this copy has {len(available)}.")
    if selection is None and len(available) == _CLASSES:
        return ordered or available
    if ordered is None:
        example = next(name for name in available if not _WORDNET_ID.match(name))
        whole = (
            f"leave out {flag('classes')} to take its 100"
            if len(available) == _CLASSES
            else f"list 100 with {flag('classes', 'FILE')}"
        )
        raise InputError(
            f"The '{selection or 'first'}' classes go by WordNet order, which this copy's names, such as '{example}', "
            f"do not give. Name its classes by WordNet id (n01440764), or {whole}."
        )
    if selection == "hou":
        return [ordered[at] for at in sorted(np.random.RandomState(1993).choice(_ALL_CLASSES, _CLASSES, replace=False))]
    return ordered[:_CLASSES]


def describe_imagenet100(classes: list[str], selection: str | None) -> str:
    """The list's name in captions. It checks the classes, since a copy that is not ILSVRC-2012 gives others."""
    if selection == "hou" and _is_landmark(classes[0], 7) and _is_landmark(classes[-1], 999):
        return HOU
    if _is_landmark(classes[0], 0) and _is_landmark(classes[-1], 99):
        return "the first 100 sorted classes"
    return OWN_CLASSES


def _in_wordnet_order(available: list[str], numbered: Sequence[str]) -> list[str] | None:
    if all(map(_WORDNET_ID.match, available)):
        return available
    if len(numbered) == _ALL_CLASSES and all(_is_landmark(numbered[place], place) for place in _LANDMARKS):
        present = set(available)
        if present <= set(numbered):
            return [name for name in numbered if name in present]
    return None


def _is_landmark(name: str, place: int) -> bool:
    """Whether `name` is ILSVRC's class at `place`. Its names list synonyms, as in 'tench, Tinca tinca'."""
    wordnet_id, english = _LANDMARKS[place]
    return name.startswith(wordnet_id) or name.split(",")[0].replace("_", " ").lower() == english


def _listed(path: Path, available: list[str]) -> set[str]:
    """The classes in a file. A line is a class's whole name, or starts with it."""
    if not path.is_file():
        raise InputError(f"{flag('classes')} takes 'first', 'hou' or a file of class names; {path} is none of these.")
    try:
        text = TableFile(path).text()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    lines = [line.strip() for line in text.splitlines()]
    chosen = {line if line in available else words[0] for line in lines if (words := line.replace(",", " ").split())}
    if missing := sorted(chosen - set(available)):
        raise InputError(
            f"{path} lists classes that this copy lacks: {', '.join(missing[:5])}. "
            f"Name them as the copy does, such as '{available[0]}'."
        )
    if len(chosen) != _CLASSES:
        raise InputError(f"{path} lists {len(chosen)} different classes; ImageNet-100 needs 100.")
    return chosen
