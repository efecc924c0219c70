"""Reads a results folder, and sets each cell of each table beside its records."""

from dataclasses import dataclass, replace
from pathlib import Path

from oclbench.records.cell_runs import Cells, with_seed_marks
from oclbench.records.cells import TableRuns
from oclbench.records.illustrations import Illustration, load_illustrations
from oclbench.records.manifests import load_manifests, with_imported
from oclbench.records.plugin_archive import archive_problems
from oclbench.records.record import load_records
from oclbench_reports.published import Literature, load_literature
from oclbench_reports.unlisted import manifests_for


@dataclass(frozen=True)
class Results:
    tables: dict[str, TableRuns]
    illustrations: dict[str, Illustration]
    literature: Literature
    problems: list[str]  # files that were left out


def read_results(folder: Path) -> Results:
    records, problems = load_records(folder)
    listed, manifest_problems = load_manifests(folder)
    illustrations, illustration_problems = load_illustrations(folder)
    literature, paper_problems = load_literature(folder)

    cells = Cells(records.values(), folder)
    for record in cells.unplaced(listed.values()):
        if record.imported:
            listed = {name: with_imported(manifest, record) or manifest for name, manifest in listed.items()}
    tables = {name: _without_empty_rows(TableRuns.of(each, cells), literature) for name, each in listed.items()}
    outside = cells.outside(listed.values())
    for manifest in manifests_for(cell.records[0] for cell in outside.values()):
        column = {cell.place: outside[cell.setup] for cell in manifest.cells}
        tables[manifest.name] = TableRuns(manifest, with_seed_marks(column))
    problems += manifest_problems + archive_problems(folder) + illustration_problems + paper_problems
    return Results(tables, illustrations, literature, problems)


def _without_empty_rows(runs: TableRuns, literature: Literature) -> TableRuns:
    """Hides added rows that nobody asked for, and rows that ran only as tuned and have no published number."""
    table, is_papers = runs.unmarked.base, runs.name in literature.tables  # and no smoke run or variation of it
    quoted = {
        at.row for at in table.places if is_papers and any(literature.number_for(table, at, of) for of in table.metrics)
    }
    unasked = set(range(len(table.rows), len(runs.table.rows))) - runs.asked
    return replace(runs, hidden=frozenset(unasked | (runs.replaced.keys() - quoted)))
