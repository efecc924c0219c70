"""Brings what earlier releases stored up to date, as it is read. No other module knows the older forms.

Each function takes and returns parsed JSON. What it does not recognise passes unchanged, for validation to judge.
"""

import re
import shlex
from collections.abc import Callable
from typing import Any


def dataset_info(stored: Any) -> Any:
    """Adds `has_own_classes` and `is_enlarged`, which older files state only in their note."""
    match stored:
        case {"note": str(note)} if "is_enlarged" not in stored:
            return {"has_own_classes": "user's own" in note, "is_enlarged": "enlarged" in note} | stored
    return stored


def dataset_description(stored: Any, describe_imagenet100: Callable[[list[str], str], str]) -> Any:
    """Adds `overlap`, which older files state only in their summary. They may also credit Hou with other classes."""
    match stored:
        case {"info": dict(info), "class_names": list(names)} if "overlap" not in info:
            found = re.search(r"the splits overlap\. (\d[\d,]*) of", str(stored.get("summary")))
            facts: dict[str, object] = {"overlap": int(found[1].replace(",", "")) if found else 0}
            if names and info.get("note") == "the 100 classes of Hou et al.":
                note = describe_imagenet100(list(map(str, names)), "hou")
                facts |= {"note": note, "has_own_classes": True} if "user's own" in note else {}
            return stored | {"info": info | facts}
    return stored


def manifest(stored: Any) -> Any:
    """Converts format 1, which holds a pair as its name alone, and a cell's readings and command as text."""
    match stored:
        case {"format": 1, "table": {"rows": list(rows)}, "cells": list(cells)}:
            pairs = {}
            for name in (str(row.get("method")) for row in rows if isinstance(row, dict)):
                host, *add_ons = re.split(r"\+(?=[^+])", name)  # `der+++mkd` is `der++` with `mkd`
                if add_ons:
                    pairs[name] = {"host": host, "add_ons": add_ons}
            cells = [cell | _readings(cell) | _command(cell) if isinstance(cell, dict) else cell for cell in cells]
            return stored | {"format": 2, "pairs": pairs, "cells": cells}
    return stored


def _readings(cell: dict[str, Any]) -> dict[str, Any]:
    """The fields in a text such as `POCL (reading = paper)`."""
    if not (found := re.fullmatch(r"(.*) \((\w+ = .*)\)", str(cell.get("reading")))):
        return {}
    return {"method_title": found[1], "readings": dict(re.findall(r"(\w+) = (.*?)(?=, \w+ = |$)", found[2]))}


def _command(cell: dict[str, Any]) -> dict[str, Any]:
    """The fields in a command line. Raises ValueError if it is damaged."""
    line = str(cell.get("command"))
    match shlex.split(line) if re.search(r"""['"\\]""", line) else line.split():  # shlex is slow
        case ["bench", "run", "--protocol", protocol, "--method", method, "--dataset", data, "--buffer", size, *rest]:
            if (data, size) != (cell.get("dataset"), str(cell.get("buffer"))):
                raise ValueError("a cell is not of the dataset and buffer size that it stands under")
            end = rest.index("--set") if "--set" in rest else len(rest)
            settings = dict(assignment.split("=", 1) for assignment in rest[end + 1 :])
            return {"protocol": protocol, "method": method, "plugins": rest[1:end:2], "settings": settings}
    return {}
