"""Manifests: which runs fill which cell of a table, so that a report needs no method code.

Each is named by its content and never rewritten, so results folders merge by copying and by git.
"""

import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, FiniteFloat, model_validator

from oclbench.records.record import Record
from oclbench.specs.settings import as_assignments, owner_and_name
from oclbench.specs.tables import CellAddress, Row, Scenario, Table, natural_key
from oclbench.support import migrations
from oclbench.support.files import write_json
from oclbench.support.formats import Id, Many, read_all
from oclbench.support.values import digest, grouped
from oclbench.support.wording import spelling_key

MANIFEST_FORMAT = 2

Kind = Literal["own", "tuned", "imported"]
Link = Literal["baseline", "equal_compute"]  # the keys in which a row names another
RowKey = tuple[Kind, str, str]  # tells an added row from the others, in every manifest of its table


class Cell(BaseModel):
    """One cell of a manifest: its place in the table, its runs, and what repeats them."""

    row: int
    dataset: str
    buffer: int
    label: str = ""  # of its column
    setup: str
    runs: dict[int, Id] = {}  # seed to run id, for the runs that were asked for
    tasks: int | None = None
    readings: dict[str, str] = {}  # the method's choices where its paper is open to interpretation
    method_title: str = ""  # under which a caption lists the readings
    tuning: str = ""  # for the caption: how the settings were tuned
    tuned_for_other_code: bool = False  # its plug-in has changed since the settings were tuned
    tuned_host: str = ""  # of a row that takes its baseline's tuned values: the setup that the baseline then had
    planned_beside: Many[str] = []  # of an added row: the setups that the table's own rows then had in its column
    # What repeats the runs. An imported cell has none of these.
    protocol: str = ""
    method: str = ""
    settings: dict[str, str] = {}  # those that lie over the protocol, each value as `--set` takes it
    plugins: Many[str] = []

    @property
    def place(self) -> CellAddress:
        return CellAddress(self.row, Scenario(self.dataset, self.buffer, self.label))

    def command(self, seeds: Iterable[int], plugin_paths: Mapping[str, str] | None = None) -> str:
        """The command line that runs these seeds of the cell, or nothing if it was imported."""
        if not self.protocol:
            return ""
        words = ["bench", "run", "--protocol", self.protocol, "--method", self.method]
        words += ["--dataset", self.dataset, "--buffer", str(self.buffer)]
        for name in self.plugins:
            words += ["--plugin", (plugin_paths or {}).get(name, name)] if name.lower().endswith(".py") else []
        words += ["--set", *as_assignments(self.settings)] if self.settings else []
        listed = ",".join(map(str, seeds))
        return shlex.join([*words, "--seeds", listed if "," in listed else f"{listed},"])  # a lone number is a count


class PairParts(BaseModel):
    """What a method such as `er+mkd` is made of."""

    host: str
    add_ons: Many[str]


class Manifest(BaseModel):
    """A table as one command planned it, or as several did once they are merged."""

    format: int = MANIFEST_FORMAT
    created: FiniteFloat = Field(default_factory=time.time)
    table_id: str = Field(pattern=r"^[\w+-]+$", max_length=220)
    smoke: bool = False
    overrides: dict[str, Any] = {}
    table: Table
    added: Many[Kind] = []  # what each of the last rows is, where they are not the table's own
    removed: Many[RowKey] = []  # the added rows that have been taken out again
    dataset_titles: dict[str, str] = {}
    pairs: dict[str, PairParts] = {}  # by method, for the rows that have add-ons
    cells: Many[Cell]

    _migrated = model_validator(mode="before")(migrations.manifest)

    @model_validator(mode="after")
    def _check_cells(self) -> Self:
        rows, free = self.table.rows, set(self.table.places)
        if len(self.added) >= len(rows):
            raise ValueError("its table lacks some of its rows")
        for number, cell in enumerate(self.cells, 1):
            if cell.place not in free:
                raise ValueError(f"cells[{number}] has no row and column of its own in its table")
            free.remove(cell.place)
            if cell.method and spelling_key(cell.method) != spelling_key(rows[cell.row].method):
                raise ValueError(f"cells[{number}] is not of the method that it stands under")
        digest([self.overrides, self.content()])  # refuses a number that is not finite
        return self

    @property
    def name(self) -> str:
        """The name of its files and macros. A smoke run or a variation has a name of its own."""
        variation = f"-set-{digest(self.overrides)[:6]}" if self.overrides else ""
        return f"{self.table_id}{'-smoke' if self.smoke else ''}{variation}"

    @property
    def identity(self) -> str:
        """A key that is the same for all manifests of one table, however their overrides were typed."""
        overrides = {key: _meaning(owner_and_name(key)[1], value) for key, value in self.overrides.items()}
        return self.model_copy(update={"overrides": overrides}).name

    @property
    def base(self) -> Table:
        """The table without the rows that were added to it."""
        return self.table.model_copy(update={"rows": self.table.rows[: len(self.table.rows) - len(self.added)]})

    def parts_of(self, row: int) -> list[str]:
        """The names of a row's host and add-ons. A plain method is its own host."""
        method = self.table.rows[row].method
        return [pair.host, *pair.add_ons] if (pair := self.pairs.get(method)) else [method]

    def stages_of(self, row: int) -> list[str]:
        """The methods that lead up to a row's, as in `er`, `er+mkd`, `er+mkd+ncm`."""
        return list(accumulate(self.parts_of(row), "{}+{}".format))

    def kind_of(self, row: int) -> Kind | None:
        position = row - len(self.table.rows) + len(self.added)
        return self.added[position] if position >= 0 else None

    def key_of(self, number: int) -> RowKey | None:
        if (kind := self.kind_of(number)) is None:
            return None
        row = self.table.rows[number]
        if kind == "imported":
            return kind, spelling_key((row.label or [row.method])[0]), ""
        return kind, row.method + row.equal_compute + row.predictor, repr(row.set) + "".join(row.only)

    def removal(self, rows: Iterable[int]) -> Self:
        """The manifest that takes these added rows out, until a later one adds them again."""
        created = max(time.time(), self.created + 0.001)  # another machine's clock may be ahead
        removed = [key for row in rows if (key := self.key_of(row))]
        layout = {"table": self.base, "added": [], "cells": [], "removed": removed}
        return self.model_copy(update=layout | {"created": created})

    def is_tuned(self, row: int) -> bool:
        """Whether the row has tuned values. A control among the tuned rows may have none."""
        has_values = not self.table.rows[row].equal_compute or any(
            cell.tuning for cell in self.cells if cell.row == row
        )
        return self.kind_of(row) == "tuned" and has_values

    def mark_of(self, row: int) -> str:
        """What follows the label of a row among the tuned ones."""
        return " (tuned)" if self.is_tuned(row) else " (for the tuned row)" * (self.kind_of(row) == "tuned")

    def baseline_rows(self, row: int, link: Link = "baseline") -> list[int]:
        """The rows that a row's `link` names, best first: a tuned row prefers tuned ones, and others untuned ones."""
        kinds = ["tuned", None, "own"] if self.kind_of(row) == "tuned" else [None, "own", "tuned"]
        table, wanted = self.table, getattr(self.table.rows[row], link)
        named = [other for other in range(len(table.rows)) if other != row and table.row_name(other) == wanted]
        return [other for kind in kinds for other in named if self.kind_of(other) == kind]

    @property
    def row_order(self) -> list[int]:
        """The row numbers from the top down. An added row stands under its baseline."""
        rows = range(len(self.table.rows))
        under = {row: self.baseline_rows(row)[:1] for row in self.table.rows_with_baseline if self.kind_of(row)}
        order: dict[int, None] = {}

        def place(row: int) -> None:
            if row not in order:
                order[row] = None
                for other in under:
                    if under[other] == [row]:
                        place(other)

        for row in sorted(rows, key=lambda row: bool(under.get(row))):
            place(row)
        return list(order)

    def content(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"created"})


def _meaning(setting: str, value: Any) -> Any:
    if setting == "class_order" and isinstance(value, str) and re.fullmatch(r"[0-9,\s]+", value):
        return _meaning(setting, [float(number) for number in re.findall(r"\d{1,9}", value)])
    if setting in ("network", "buffer_policy") and isinstance(value, str):
        return spelling_key(value)
    if isinstance(value, list | tuple):
        return [_meaning("", each) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def merge(manifests: Iterable[Manifest]) -> Manifest:
    """One table from its manifests: the newest lays it out, and each adds the seeds and rows it asked for."""
    *older, newest = sorted(manifests, key=lambda manifest: (manifest.created, digest(manifest.content())))
    cells: dict[tuple[RowKey | int, Scenario], Cell] = {}
    asked: dict[str, dict[int, str]] = defaultdict(dict)
    base, added, removed = newest.base, dict[RowKey, Row](), set[RowKey]()
    for manifest in (*older, newest):
        # An older manifest may know a dataset that the newest one's machine had not prepared.
        is_current, own = manifest.base.has_cells_of(base), defaultdict(list)
        if gone := set(manifest.removed):
            removed |= gone
            added = {key: row for key, row in added.items() if key not in gone}
            cells = {at: cell for at, cell in cells.items() if at[0] not in gone}
        for cell in manifest.cells:
            if not manifest.kind_of(cell.row):
                own[cell.place.scenario].append(cell.setup)
        for cell in manifest.cells:
            asked[cell.setup] |= cell.runs
            if key := manifest.key_of(cell.row):
                removed.discard(key)
            if is_current and key:
                added[key] = manifest.table.rows[cell.row]
                beside = [] if key[0] == "imported" else cell.planned_beside or own[cell.place.scenario]
                cell = cell.model_copy(update={"planned_beside": beside})
            if is_current:
                cells[key or cell.row, cell.place.scenario] = cell
    numbers: dict[RowKey | int, int] = {key: number for number, key in enumerate(added, len(base.rows))}
    merged = [
        cell.model_copy(update={"row": numbers.get(key, cell.row), "runs": asked[cell.setup]})
        for (key, _), cell in cells.items()
    ]
    merged.sort(key=lambda cell: cell.place)
    table = base.with_rows(list(added.values()))
    overrides = (*older, newest)[0].overrides  # as first typed, so that the table keeps its name
    layout = {"cells": merged, "table": table, "added": [kind for kind, *_ in added], "overrides": overrides}
    pairs = {method: parts for manifest in (*older, newest) for method, parts in manifest.pairs.items()}
    return newest.model_copy(update=layout | {"removed": sorted(removed), "pairs": pairs})


def with_imported(manifest: Manifest, record: Record) -> Manifest | None:
    """The manifest with a row for an imported record, or None if no column has its dataset, buffer and tasks."""
    tasks = {cell.place.scenario: cell.tasks for cell in manifest.cells if cell.tasks}
    cells = [
        Cell(row=len(manifest.table.rows), **scenario._asdict(), setup=record.setup)
        for scenario in manifest.table.scenarios
        if scenario[:2] == (record.dataset, record.buffer) and tasks.get(scenario, record.tasks) == record.tasks
    ]
    table = manifest.table.with_rows([manifest.table.row_for(record.method, record.label)])
    longer = {"table": table, "added": [*manifest.added, "imported"], "cells": [*manifest.cells, *cells[:1]]}
    joined = manifest.model_copy(update=longer)
    return merge([joined]) if cells and joined.key_of(len(manifest.table.rows)) not in manifest.removed else None


def load_manifests(results: Path) -> tuple[dict[str, Manifest], list[str]]:
    """Each table's merged manifest by name, and the problems met."""
    found, problems = read_all(Manifest, results.rglob("*.manifest"), MANIFEST_FORMAT)
    tables = grouped(found, lambda manifest: manifest.identity)
    merged = sorted(map(merge, tables.values()), key=lambda manifest: natural_key(manifest.name))
    return {manifest.name: manifest for manifest in merged}, problems


def save_manifests(manifests: Iterable[Manifest], results: Path) -> None:
    """Writes those that add something, so that a repeated command leaves the folder as it was."""
    existing = {manifest.identity: manifest for manifest in load_manifests(results)[0].values()}
    for manifest in manifests:
        known = existing.get(manifest.identity)
        if known is None or merge([known, manifest]).content() != known.content():
            path = (
                results / "manifests" / f"{manifest.name}-{digest(values := manifest.model_dump(mode='json'))}.manifest"
            )
            write_json(path, values)
