"""Manifests: which runs fill which cell of a table, so that a report needs no method code.

Each is named by its content, so results folders merge by copying.
"""

import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from oclbench.base.files import digest, write_json
from oclbench.base.records import read_all
from oclbench.base.settings import as_typed
from oclbench.base.tables import Place, Scenario, Table, natural_key

MANIFEST_FORMAT = 1


class Cell(BaseModel):
    row: int
    dataset: str
    buffer: int
    label: str = ""  # of its column
    setup: str
    runs: dict[int, str] = {}  # seed to run id, for the runs that were asked for
    reading: str = ""
    command: str = ""  # repeats the cell, given --seeds

    @property
    def place(self) -> Place:
        return Place(self.row, Scenario(self.dataset, self.buffer, self.label))


class Manifest(BaseModel):
    format: int = MANIFEST_FORMAT
    created: float = Field(default_factory=time.time)
    table_id: str = Field(pattern=r"^[\w+-]+$")
    smoke: bool = False
    overrides: dict[str, Any] = {}
    table: Table
    dataset_titles: dict[str, str] = {}
    cells: list[Cell]

    @property
    def name(self) -> str:
        """A smoke run or a variation of a table is a table of its own."""
        variation = f"-set-{digest(self.overrides)[:6]}" if self.overrides else ""
        return f"{self.table_id}{'-smoke' if self.smoke else ''}{variation}"

    def content(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"created"})


def merge(manifests: Iterable[Manifest]) -> Manifest:
    """One table from its manifests: the newest lays it out, and each adds the seeds it asked for."""
    *older, newest = sorted(manifests, key=lambda manifest: (manifest.created, digest(manifest.content())))
    cells: dict[Place, Cell] = {}
    asked: dict[str, dict[int, str]] = defaultdict(dict)
    for manifest in (*older, newest):
        for cell in manifest.cells:
            asked[cell.setup] |= cell.runs
            # An older manifest may know a dataset that the newest one's machine had not prepared.
            if manifest.table == newest.table:
                cells[cell.place] = cell
    merged = [cell.model_copy(update={"runs": asked[cell.setup]}) for _, cell in sorted(cells.items())]
    return newest.model_copy(update={"cells": merged})


def load_manifests(results: Path) -> tuple[dict[str, Manifest], list[str]]:
    """Each table's merged manifest by name, and the problems met."""
    found, problems = read_all(Manifest, results.rglob("*.manifest"), MANIFEST_FORMAT)
    by_name: dict[str, list[Manifest]] = defaultdict(list)
    for manifest in found:
        by_name[manifest.name].append(manifest)
    return {name: merge(by_name[name]) for name in sorted(by_name, key=natural_key)}, problems


def save_manifests(manifests: Iterable[Manifest], results: Path) -> None:
    """Writes those that add something, so that a repeated command leaves the folder as it was."""
    existing, _ = load_manifests(results)
    for manifest in manifests:
        known = existing.get(manifest.name)
        if known is None or merge([known, manifest]).content() != known.content():
            path = results / "manifests" / f"{manifest.name}-{digest(manifest.content())}.manifest"
            write_json(path, manifest.model_dump(mode="json"))


def command_for(protocol: str, method: str, dataset: str, buffer: int, values: Mapping[str, Any]) -> str:
    """The `bench run` that gives one setup."""
    words = ["bench", "run", "--protocol", protocol, "--method", method, "--dataset", dataset, "--buffer", str(buffer)]
    assignments = [f"{key}={as_typed(value)}" for key, value in values.items()]
    return shlex.join([*words, "--set", *assignments] if values else words)
