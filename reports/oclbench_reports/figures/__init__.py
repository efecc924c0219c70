"""Figures, at the width of a column or of the text of a two-column paper.

The modules in this package import matplotlib, which is slow, so a report of tables alone never imports them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from oclbench.support.values import grouped
from oclbench_reports.captions import some


@dataclass(frozen=True)
class SavedFigure:
    """A figure that has been written to the report's folder."""

    name: str  # of its .pdf and .png files
    table: str  # the name of the table that it belongs to
    caption: str
    inches: float  # its width


@dataclass(frozen=True)
class Undrawn:
    """A figure that a table asks for, and cannot have."""

    name: str
    table: str
    kind: str
    where: str
    reason: str


def explanations(undrawn: Iterable[Undrawn]) -> list[str]:
    """One for each table and reason."""
    groups = grouped(undrawn, lambda each: (each.table, each.reason))
    return [
        f"Not drawn for table {table}: {', '.join(dict.fromkeys(each.kind for each in group))} "
        f"({some(list(dict.fromkeys(each.where for each in group)))}). {reason}"
        for (table, reason), group in groups.items()
    ]
