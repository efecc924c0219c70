"""Sets each cell of a table beside its records."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from oclbench.base.manifests import Manifest
from oclbench.base.records import Record


@dataclass(frozen=True)
class CellRuns:
    """The runs of one setup. Nothing else can enter the cell."""

    records: list[Record]
    missing_seeds: list[int]  # asked for, but with no record
    reading: str

    @property
    def done(self) -> list[Record]:
        return [record for record in self.records if record.status == "done"]

    def troubles(self) -> dict[str, list[int]]:
        """The seeds that the mean lacks, by reason."""
        seeds = {
            status: [record.seed for record in self.records if record.status == status]
            for status in ("failed", "diverged")
        }
        return {reason: found for reason, found in (seeds | {"missing": self.missing_seeds}).items() if found}


@dataclass(frozen=True)
class Gathered:
    manifest: Manifest
    cells: dict[tuple[int, str, int], CellRuns]

    def cell(self, row: int, dataset: str, buffer: int) -> CellRuns:
        return self.cells.get((row, dataset, buffer), CellRuns([], [], ""))

    def dataset_title(self, dataset: str) -> str:
        return self.manifest.dataset_titles.get(dataset, dataset)

    @property
    def marks(self) -> list[str]:
        """What sets this apart from the table as published."""
        manifest = self.manifest
        marks = ["Smoke run (embedded digits, tiny network): not a result."] if manifest.smoke else []
        if manifest.overrides:
            changes = ", ".join(f"{key} = {str(value).lower()}" for key, value in manifest.overrides.items())
            marks.append(f"Variation with {changes}.")
        return marks


def by_setup(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.method, record.setup, record.seed)):
        groups[record.setup].append(record)
    return dict(groups)


def gather(manifest: Manifest, setups: Mapping[str, list[Record]]) -> Gathered:
    cells = {}
    for cell in manifest.cells:
        records = setups.get(cell.setup, [])
        missing = sorted(cell.runs.keys() - {record.seed for record in records})
        cells[cell.row, cell.dataset, cell.buffer] = CellRuns(records, missing, cell.reading)
    return Gathered(manifest, cells)
