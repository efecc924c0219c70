"""Takes added rows out of their tables. Their records stay. No torch."""

from oclbench.records.cells import TableRuns
from oclbench.records.manifests import save_manifests
from oclbench.support.errors import ArgumentError, InputError
from oclbench.support.files import require_writable
from oclbench.support.reporter import Reporter
from oclbench.support.wording import did_you_mean
from oclbench.workflows.requests import RemoveRequest
from oclbench_reports.gather import read_results, select


def remove_rows(request: RemoveRequest, reporter: Reporter) -> dict[str, list[str]]:
    """Returns the rows that went, by table."""
    results = read_results(request.results)
    reporter.left_out(results.problems)
    if not results.tables:
        raise ArgumentError("results", f"there are no tables in {request.results}.")
    tables = select(list(results.tables.values()), request.table)
    for name in request.row:
        _require_added(name, tables)
    leaving = [(each, rows) for each in tables if (rows := _added(each, request.row))]
    require_writable(request.results, "results")
    save_manifests([each.unmarked.removal(rows) for each, rows in leaving], request.results)
    return {each.name: list(map(each.row_name, rows)) for each, rows in leaving}


def _added(table_runs: TableRuns, names: list[str]) -> list[int]:
    return sorted({row for name in names for row in table_runs.rows_named(name) if table_runs.manifest.kind_of(row)})


def _require_added(name: str, tables: list[TableRuns]) -> None:
    if any(_added(each, [name]) for each in tables):
        return
    added = list(dict.fromkeys(each.row_name(row) for each in tables for row in _added(each, each.row_names)))
    advice = did_you_mean(name, added)
    if any(each.rows_named(name) for each in tables):
        advice = " It is a table's own: change the table file, or leave it out of a report with the option hide."
    raise InputError(f"'{name}' is no added row.{advice} Added rows: {'; '.join(added) or 'none'}.")
