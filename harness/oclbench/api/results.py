"""The functions that read or move results. Only `import_matrix` with a `table` imports torch."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pandas as pd

from oclbench.api.arguments import Plugins, StrPath, Tables, request_of
from oclbench.api.frames import frame_of
from oclbench.api.notebook import Notebook
from oclbench.api.wording import naming_arguments
from oclbench.records import record
from oclbench.support.errors import ArgumentError
from oclbench.workflows import exchange, requests
from oclbench.workflows import report as reporting
from oclbench.workflows import status as states
from oclbench.workflows.remove import remove_rows
from oclbench_reports.figures import explanations

if TYPE_CHECKING:
    from oclbench_reports.report import Report
    from oclbench_reports.verification import Verification


@naming_arguments
def load_records(results: StrPath = "results") -> pd.DataFrame:
    """A row for each run: its names, metrics, accuracy matrix, and each setting and option in a column of its own."""
    folder = request_of(requests.WithResults, locals()).results
    if not folder.is_dir():
        raise ArgumentError("results", f"there is no folder at {results}. Give the one that the runs were written to.")
    records, problems = record.load_records(folder)
    Notebook().left_out(problems)
    return frame_of(records.values(), folder)


@naming_arguments
def status(results: StrPath = "results", *, checkpoints: StrPath | None = None) -> pd.DataFrame:
    """A row for each run that has a record or was asked for, with its `state`, the `cause` of that, and `progress`."""
    runs = states.status(request_of(requests.StatusRequest, locals()), Notebook())
    return pd.DataFrame(map(vars, runs), columns=list(states.RunState.__annotations__))


@naming_arguments
def report(
    table: Tables = (),
    *,
    out: StrPath | None = "bench-report",
    tables_only: bool = False,
    hide: str | Iterable[str] = (),
    margin: float = 2,
    results: StrPath = "results",
) -> Report:
    """Writes what `bench report` does, or nothing if `out` is None.

    The result has `tables`, a data frame for each; `figure_names`; and `figure(name, **style)`, a matplotlib figure.
    """
    written = reporting.report(request_of(requests.ReportRequest, locals()), notebook := Notebook())
    for text in explanations(written.undrawn):
        notebook.say(text)
    return written


@naming_arguments
def remove(row: str | Iterable[str], table: Tables = (), *, results: StrPath = "results") -> dict[str, list[str]]:
    """Takes added rows out of tables, as `bench remove` does, and returns their labels by table."""
    return remove_rows(request_of(requests.RemoveRequest, locals()), Notebook())


@naming_arguments
def verify(table: Tables = (), *, margin: float = 2, results: StrPath = "results") -> Verification:
    """The verdicts of `bench verify`: `passed`, and the data frames `cell_frame` and `claim_frame`."""
    return reporting.verify(request_of(requests.VerifyRequest, locals()), Notebook())


@naming_arguments
def import_matrix(
    file: StrPath,
    *,
    method: str,
    dataset: str,
    buffer: int,
    seed: int,
    table: Tables = (),
    replace: bool = False,
    unit: Literal["fraction", "percent"] | None = None,
    rows: Literal["after", "tested"] | None = None,
    order: Literal["file", "number"] | None = None,
    tasks: int | None = None,
    key: str | None = None,
    plugins: Plugins = (),
    results: StrPath = "results",
    data: StrPath | None = None,
) -> pd.DataFrame:
    """Does what `bench import` does, and returns the run as `load_records` would."""
    request = request_of(requests.ImportRequest, locals())
    return frame_of([exchange.import_matrix(request, Notebook()).record], request.results)


@naming_arguments
def export(out: StrPath = "bench-export", *, allow_identifying: bool = False, results: StrPath = "results") -> Path:
    """Writes the bundle of `bench export`, to a new folder or a .zip file. It refuses if any text may identify you."""
    exported = exchange.export(request_of(requests.ExportRequest, locals()), notebook := Notebook())
    for line in exported.identifying:
        notebook.warn(f"this may identify you: {line}")
    return exported.path
