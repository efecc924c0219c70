"""The functions that read results: `load_records`, `report`, `verify` and `remove`. No torch."""

from collections.abc import Iterable
from typing import Annotated

import pandas as pd
from pydantic import Field

from oclbench.api.arguments import StrPath, Tables, command, path_of
from oclbench.api.frames import frame_of
from oclbench.api.notebook import NOTEBOOK
from oclbench.execution.signals import stoppable
from oclbench.records import record
from oclbench.records.cells import TableRuns
from oclbench.records.manifests import save_manifests
from oclbench.support.errors import InputError, argument_error
from oclbench.support.files import require_writable
from oclbench.support.reporter import Reporter
from oclbench.support.validation import listed, several
from oclbench.support.wording import did_you_mean
from oclbench_reports import verification
from oclbench_reports.figures import explanations
from oclbench_reports.gather import read_results, select
from oclbench_reports.report import Report, write_report

Margin = Annotated[float, Field(ge=0, le=100)]


@command
def load_records(results: StrPath = "results") -> pd.DataFrame:
    """A row for each run: its names, metrics, accuracy matrix, and each setting and option in a column of its own."""
    if not (folder := path_of(results)).is_dir():
        raise argument_error("results", f"there is no folder at {results}. Give the one that the runs were written to.")
    records, problems = record.load_records(folder)
    NOTEBOOK.left_out(problems)
    return frame_of(records.values(), folder)


@command
def report(
    table: Tables = (),
    *,
    out: StrPath | None = "bench-report",
    tables_only: bool = False,
    hide: str | Iterable[str] = (),
    margin: Margin = 2,
    results: StrPath = "results",
    listener: Reporter = NOTEBOOK,
) -> Report:
    """Writes what `bench report` does, or nothing if `out` is None.

    The result has `tables`, a data frame for each; `figure_names`; and `figure(name, **style)`, a matplotlib figure.
    """
    folder, target = path_of(results), None if out is None else path_of(out)
    with stoppable():  # so that any signal removes the unfinished files
        written = write_report(
            folder, target, _names(table), margin=margin, figures=not tables_only, hide=several(hide)
        )
    listener.left_out(written.problems)
    for sheet in written.sheets:
        for absence in sheet.table_runs.absences:
            listener.warn(f"table {sheet.name} has no result for {absence}.")
        for text in sheet.stray_headings:
            listener.warn(f"table {sheet.name} renames '{text}', which is none of its headings.")
    for text in explanations(written.undrawn):
        listener.say(text)
    return written


@command
def verify(
    table: Tables = (), *, margin: Margin = 2, results: StrPath = "results", listener: Reporter = NOTEBOOK
) -> verification.Verification:
    """The verdicts of `bench verify`: `passed`, and the data frames `cell_frame` and `claim_frame`."""
    found = read_results(path_of(results), _names(table))
    verdicts = verification.verify(found, _names(table), margin)
    listener.left_out(found.problems + verdicts.unmatched)
    return verdicts


def _names(tables: Tables) -> list[str]:
    return list(map(str, listed(tables)))


@command
def remove(
    row: str | Iterable[str], table: Tables = (), *, results: StrPath = "results", listener: Reporter = NOTEBOOK
) -> dict[str, list[str]]:
    """Takes added rows out of tables, as `bench remove` does, and returns their labels by table. Records stay."""
    folder, names = path_of(results), several(row)
    found = read_results(folder)
    listener.left_out(found.problems)
    if not found.tables:
        raise argument_error("results", f"there are no tables in {folder}.")
    tables = select(list(found.tables.values()), _names(table))
    for name in names:
        _require_added(name, tables)
    leaving = [(each, rows) for each in tables if (rows := _added(each, names))]
    require_writable(folder, "results")
    save_manifests([each.unmarked.removal(rows) for each, rows in leaving], folder)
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
