"""Equal-compute controls: how their compute compares with that of the rows they match, as the records show it."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from oclbench.records.cells import CellRuns
from oclbench.records.gains import COMPUTE, counterparts
from oclbench.records.manifests import Manifest
from oclbench.specs.tables import CellAddress, Row

TOLERANCE = 0.05  # of the ratio, either way


def with_compute(manifest: Manifest, cells: Mapping[CellAddress, CellRuns]) -> dict[CellAddress, CellRuns]:
    """The cells, with the measured ratio in each control that has a result. One with no ratio is not equal either."""
    measured = dict(cells)
    for place, target in counterparts(manifest, cells, "equal_compute").items():
        if place in cells and (own := cells[place].by_seed(COMPUTE).values()):
            other = cells[target].by_seed(COMPUTE).values() if target and target in cells else []
            ratio = fmean(own) / fmean(other) if any(other) else None
            is_other = ratio is None or abs(ratio - 1) > TOLERANCE
            measured[place] = replace(cells[place], compute_ratio=ratio, has_other_compute=is_other)
    return measured


def as_measured(manifest: Manifest, cells: Mapping[CellAddress, CellRuns], number: int) -> Row:
    """The row as it is shown. A control keeps its label only if it has results, and all of them are equal."""
    table, row = manifest.table, manifest.table.rows[number]
    done = [cell for place, cell in cells.items() if place.row == number and cell.done] if row.equal_compute else []
    if not row.equal_compute or (done and not any(cell.has_other_compute for cell in done)):
        return row
    if not (ratios := [cell.compute_ratio for cell in done if cell.compute_ratio is not None]):
        return row.model_copy(update={"label": table.control_label(number)})
    span = "–".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (min(ratios), max(ratios))))
    return row.model_copy(update={"label": table.control_label(number, f"{span}× the compute of")})
