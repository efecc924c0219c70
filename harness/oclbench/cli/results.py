"""The commands that read or move results: `status`, `report`, `remove`, `verify`, `import` and `export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from oclbench.cli import names
from oclbench.cli import options as o
from oclbench.cli.options import Count, Text, Texts, flag, resources_of

_MARGIN = "The difference from a published number that still counts as reproducing it. Default: 2."
_JOINED = "The tables that it joins. Default: all that have its dataset and buffer size."
_ROWS = "`after` if a row is a point in training; `tested` if it is one task."
_ORDER = "Tasks were learned in the order of the `file`, or of the `number` in their labels."
_OPEN = "Where the file leaves it open"

Tables = Annotated[Texts, flag("--table", "ID...", "Only these tables.", autocompletion=names.tables)]
Margin = Annotated[float, flag("--margin", "POINTS", _MARGIN)]


def status(json: o.Json = False, results: o.Results = "results", checkpoints: o.Checkpoints = None) -> None:
    """Show what is done, running, queued, failed or diverged."""
    from oclbench.api.status import run_states
    from oclbench.cli.views.output import Terminal
    from oclbench.cli.views.results import show_status

    resources = resources_of({"results": results, "checkpoints": checkpoints})
    show_status(run_states(resources, Terminal()), resources.results, as_json=json)


def report(
    table: Tables = None,
    out: Annotated[str, flag("--out", "DIR", "Default: bench-report.")] = "bench-report",
    tables_only: Annotated[bool, flag("--tables-only", None, "Draw no figures, which take most of the time.")] = False,
    hide: Annotated[Texts, flag("--hide", "ROW...", "Leave these rows out, by label or method.")] = None,
    margin: Margin = 2,
    results: o.Results = "results",
) -> None:
    """Turn records into tables, figures and a web page.

    bench report --table 1 --out paper/results
    """
    from oclbench.api.results import report
    from oclbench.cli.views.output import Terminal
    from oclbench.cli.views.results import show_report

    written = report(
        table or (),
        out=out,
        tables_only=tables_only,
        hide=hide or (),
        margin=margin,
        results=results,
        listener=Terminal(),
    )
    show_report(written, Path(out).expanduser())


def remove(
    row: Annotated[list[str], Argument(help="Their labels or methods.")],
    table: Tables = None,
    results: o.Results = "results",
) -> None:
    """Take added rows out of tables, and keep their records.

    A plug-in's row, a pair, or a tuned or imported row.

    bench remove er+mkd "ER (tuned)" --table 1
    """
    from oclbench.api.results import remove
    from oclbench.cli.views.output import Terminal
    from oclbench.cli.views.results import show_removed

    show_removed(remove(row, table or (), results=results, listener=Terminal()))


def verify(
    table: Tables = None,
    in_full: Annotated[bool, flag("--all", None, "Every cell and claim, in place of one screen.")] = False,
    json: o.Json = False,
    margin: Margin = 2,
    results: o.Results = "results",
) -> int:
    """Set the results beside the published numbers and claims.

    bench verify --table pocl-6 --all
    """
    from oclbench.api.results import verify
    from oclbench.cli.views.output import Terminal
    from oclbench.cli.views.verdicts import show_verification

    verification = verify(table or (), margin=margin, results=results, listener=Terminal())
    show_verification(verification, Path(results).expanduser(), as_json=json, in_full=in_full)
    return int(not verification.passed)


def import_(
    file: Annotated[str, Argument(help="One run's accuracy matrix, or a library's log.")],
    method: Annotated[str, flag("--method", "M", "The row's name.")],
    dataset: Annotated[str, flag("--dataset", "D", "The run's dataset.", autocompletion=names.datasets)],
    buffer: Annotated[int, flag("--buffer", "N", "Its buffer size.")],
    seed: Annotated[int, flag("--seed", "S", "Its seed.")],
    table: Annotated[Texts, flag("--table", "ID...", _JOINED, autocompletion=names.tables)] = None,
    replace: Annotated[bool, flag("--replace", None, "Replace what was imported for this seed.")] = False,
    unit: Annotated[
        Text, flag("--unit", "UNIT", "The numbers are accuracies, as a `fraction` or `percent`.", _OPEN)
    ] = None,
    rows: Annotated[Text, flag("--rows", "KIND", _ROWS, _OPEN)] = None,
    order: Annotated[Text, flag("--order", "KIND", _ORDER, _OPEN)] = None,
    tasks: Annotated[Count, flag("--tasks", "N", "The number of tasks in a whole run.", _OPEN)] = None,
    key: Annotated[Text, flag("--key", "NAME", "The entry, sheet, run or classifier to read.", _OPEN)] = None,
    results: o.Results = "results",
    data: o.Data = None,
    plugins: o.Plugins = None,
) -> None:
    """Read an accuracy matrix that other code saved.

    CSV, TSV, JSON, .npy or .xlsx, or what Avalanche, Mammoth, PyCIL, FACIL or mkd_ocl wrote.

    bench import theirs.csv --method "Their ER" --dataset cifar10 --buffer 200 --seed 0
    """
    from oclbench.api.exchange import import_matrix
    from oclbench.cli.views.output import Terminal

    run: dict[str, Any] = {"method": method, "dataset": dataset, "buffer": buffer, "seed": seed, "table": table or ()}
    choices: dict[str, Any] = {"unit": unit, "rows": rows, "order": order, "tasks": tasks, "key": key}
    import_matrix(
        file, **run, **choices, replace=replace, plugins=plugins or (), results=results, data=data, listener=Terminal()
    )


def export(
    out: Annotated[str, flag("--out", "PATH", "A new folder, or a .zip file. Default: bench-export.")] = "bench-export",
    allow_identifying: Annotated[bool, flag("--allow-identifying", None, "Export even what may identify you.")] = False,
    results: o.Results = "results",
) -> None:
    """Write an anonymous bundle for reviewers.

    bench export --out supplement.zip
    """
    from oclbench.api.exchange import export
    from oclbench.cli.views.output import Terminal

    export(out, allow_identifying=allow_identifying, results=results, listener=Terminal())
