"""Which 100 classes make ImageNet-100. Papers use at least three lists under that name."""

from pathlib import Path

import numpy as np

from oclbench.base.errors import InputError

_CLASSES = 100
_FIRST_AND_HUNDREDTH = ("n01440764", "n01855672")


def choose_imagenet100(available: list[str], selection: str) -> list[str]:
    """`first` (sorted), `hou` (Hou et al., 2019) or the path of a file with one WordNet id a line."""
    if selection == "first":
        if len(available) < _CLASSES:
            raise InputError(f"ImageNet-100 needs 100 class folders; this copy has {len(available)}.")
        return available[:_CLASSES]
    if selection == "hou":
        if len(available) != 1000:
            raise InputError(
                f"Hou's list is drawn from all 1000 classes; this copy has {len(available)}. "
                "If it already holds just those 100, leave out --classes."
            )
        return sorted(np.random.RandomState(1993).choice(available, _CLASSES, replace=False).tolist())
    path = Path(selection).expanduser()
    if not path.is_file():
        raise InputError(f"--classes takes 'first', 'hou' or a file of class names; {path} is none of these.")
    lines = path.read_text(encoding="utf-8-sig", errors="replace").replace(",", " ").splitlines()
    chosen = sorted({line.split()[0] for line in lines if line.strip()})
    if missing := sorted(set(chosen) - set(available)):
        raise InputError(f"{path} lists classes that have no folder: {', '.join(missing[:5])}.")
    if len(chosen) != _CLASSES:
        raise InputError(f"{path} lists {len(chosen)} different classes; ImageNet-100 needs 100.")
    return chosen


def describe_imagenet100(classes: list[str], selection: str) -> str:
    if selection == "hou":
        return "the 100 classes of Hou et al."
    if (classes[0], classes[-1]) == _FIRST_AND_HUNDREDTH:
        return "the first 100 sorted classes"
    return "the user's own 100 classes"
