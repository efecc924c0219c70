"""The leaderboard's finished runs, which come with the package. No other table uses them."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from oclbench.records.manifests import Manifest, load_manifests, merge
from oclbench.records.record import Record, load_records
from oclbench.specs.tables import LEADERBOARD

_FOLDER = Path(__file__).parents[1] / "shipped"  # a results folder
Key = TypeVar("Key")


@cache
def _records() -> dict[str, Record]:
    return {key: each.model_copy(update={"is_shipped": True}) for key, each in load_records(_FOLDER)[0].items()}


def shipped_for(manifests: Iterable[Manifest]) -> dict[str, Record]:
    """By id, the shipped runs that have the very ids that the leaderboard's cells ask for."""
    cells = (cell for manifest in manifests if manifest.table_id == LEADERBOARD for cell in manifest.cells)
    return {key: _records()[key] for cell in cells for key in cell.runs.values() if key in _records()}


def with_leaderboard(manifests: dict[str, Manifest]) -> dict[str, Manifest]:
    """A folder's manifests with the shipped one. Where the folder has a leaderboard, that one's layout counts."""
    shipped = load_manifests(_FOLDER)[0][LEADERBOARD].model_copy(update={"created": 0})
    return manifests | {LEADERBOARD: merge([shipped, manifests.get(LEADERBOARD, shipped)])}


def with_shipped(records: Mapping[Key, Record], shipped: Mapping[Key, Record]) -> dict[Key, Record]:
    """A folder's records, with the shipped run wherever it has none or only a failure."""
    filling = {key: run for key, run in shipped.items() if key not in records or records[key].status == "failed"}
    return {**records, **filling}
