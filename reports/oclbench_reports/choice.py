"""The tables that a command asks for, without the rows that it hides."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from oclbench.records.cells import TableRuns
from oclbench.specs.tables import table_id
from oclbench.support.errors import ArgumentError, InputError
from oclbench.support.wording import unknown


def is_everything(asked: Sequence[str]) -> bool:
    return not asked or "all" in map(str.lower, asked)


def with_hidden(tables: Sequence[TableRuns], names: Sequence[str]) -> list[TableRuns]:
    for name in names:
        if not any(each.rows_named(name) for each in tables):
            raise ArgumentError("hide", str(unknown("row", name, (row for each in tables for row in each.row_names))))
    found = [
        replace(each, hidden=each.hidden.union(*map(each.rows_named, names))) if names else each for each in tables
    ]
    shown = [each for each in found if each.places]
    if tables and not shown:
        raise ArgumentError("hide", "that leaves no row to show.")
    return shown


class _Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def table_id(self) -> str: ...


Named = TypeVar("Named", bound=_Named)


def select(available: Sequence[Named], asked: Sequence[str]) -> list[Named]:
    """All, or those asked for. A table's id selects its smoke runs and variations too."""
    if is_everything(asked):
        return list(available)
    selected: dict[str, Named] = {}
    for name in asked:
        matches = [each for each in available if name in (each.table_id, each.name)]
        matches = matches or [each for each in available if each.table_id == table_id(name)]
        if not matches:
            raise InputError(
                f"Table {name} has not been run here (bench run --table {name}). "
                f"These have: {', '.join(each.name for each in available)}."
            )
        selected |= {each.name: each for each in matches}
    return list(selected.values())
