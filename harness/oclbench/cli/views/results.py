"""What `report`, `remove` and `status` show."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from oclbench.api.status import Cause, RunState, State
from oclbench.cli.views.output import (
    NARROW,
    aligned,
    heading,
    make_console,
    print_json,
    print_lines,
    results_flag,
    text_width,
    wrapped,
)
from oclbench.support.wording import counted, duration, percent

if TYPE_CHECKING:
    from oclbench_reports.report import Report

_MOST_SHOWN = 10
_URGENCY: list[State] = ["hung", "failed", "diverged", "running", "stale", "queued"]
_HEADERS = ["State", "Method", "Dataset", "Buffer", "Seed", "Progress"]
_DETAILS: dict[Cause, str] = {
    "plug-in changed": "its plug-in has changed since",
    "outdated": "the data, protocol or oclbench revision has changed since",
    "refused": "its Slurm job could not start: ",
    "stopped": "stopped; `bench run` resumes it",
    "job lost": "its Slurm job ended early; repeat `bench run`",
    "not started": "not started",
}


def show_report(report: Report, out: Path) -> None:
    console, figures = make_console(), counted(len(report.figures), "figure")
    for sheet in report.sheets:
        console.print(f"{out / f'table-{sheet.name}.tex'}: {sheet.fill}", soft_wrap=True)
    console.print(f"Each table is also there as .md and .csv, beside {figures} and macros.tex.")
    console.print(f"All of it: {out / 'index.html'}, or {out / 'report.tex'}", soft_wrap=True)


def show_removed(removed: dict[str, list[str]]) -> None:
    console = make_console()
    for table, rows in removed.items():
        console.print(f"Taken out of table {table}: {'; '.join(rows)}.", soft_wrap=True)
    console.print("The records are kept. The command that added a row brings it back, with no run repeated.")


def show_status(runs: list[RunState], results: Path, *, as_json: bool) -> None:
    found = Counter(run.state for run in runs)
    counts = {state: found[state] for state in get_args(State)}
    if as_json:
        print_json({"counts": counts, "runs": [_as_json(run) for run in runs]})
        return
    width = text_width(NARROW)
    if not runs:
        nothing = f"Nothing has been run in {results}. Name another folder with --results."
        print_lines(make_console(), wrapped(nothing, width))
        return
    summary = [f"{count} {state}" for state, count in counts.items() if count or state not in ("stale", "hung")]
    lines = heading(f"{', '.join(summary)}.", width) + _refusals(runs, width) + _unfinished(runs, width)
    if counts["done"] == len(runs):
        lines.append(f"For tables and figures: bench report{results_flag(results)}")
    print_lines(make_console(), lines)


def _refusals(runs: list[RunState], width: int) -> list[str]:
    refused, lines = dict[str, list[RunState]](), []
    for run in runs:
        if run.cause == "refused":
            refused.setdefault(run.message, []).append(run)
    for reason, own in refused.items():
        lines += ["", f"{counted(len(own), 'run')} could not start under Slurm:", *wrapped(reason, width, lead="  ")]
        lines += ["Mend that, and repeat `bench run`. A log:", f"  {own[0].log}"]
    return lines


def _unfinished(runs: list[RunState], width: int) -> list[str]:
    """Every run that is under way, and the first few of each other state."""
    shown, seen = [], Counter[str]()
    unfinished = (run for run in runs if run.state != "done" and run.cause != "refused")
    for run in sorted(unfinished, key=lambda run: (_URGENCY.index(run.state), not _is_under_way(run))):
        seen[run.state] += not _is_under_way(run)
        if seen[run.state] <= _MOST_SHOWN:
            shown.append(run)
    if not shown:
        return []
    header, *rows = aligned([_HEADERS, *map(_row, shown)])
    indent = max(map(len, (header, *rows))) + 2
    lines = ["", f"{header.ljust(indent)}Detail".rstrip(), "─" * max(indent + len("Detail"), min(width, NARROW))]
    for run, row in zip(shown, rows, strict=True):
        beside = (row.ljust(indent) + _detail(run)).rstrip()
        lines += [beside] if len(beside) <= width else [row, *wrapped(_detail(run), width, lead="  ")]
        lines += [f"  log: {run.log}"] if run.log else []
    more = [f"{count - _MOST_SHOWN} more {state}" for state, count in seen.items() if count > _MOST_SHOWN]
    return lines + (wrapped(f"… and {', '.join(more)}. --json lists every run.", width) if more else [])


def _is_under_way(run: RunState) -> bool:
    return run.cause in ("claimed", "stopped") or run.progress is not None


def _detail(run: RunState) -> str:
    if run.state != "running" or run.message:
        return _DETAILS.get(run.cause, "") + run.message
    if run.progress is None:
        return "starting"
    return "" if run.seconds_left is None else f"roughly {duration(run.seconds_left)} left"


def _row(run: RunState) -> list[object]:
    share = "" if run.progress is None else percent(run.progress)
    return [run.state, run.method, run.dataset, run.buffer, run.seed, share]


def _as_json(run: RunState) -> dict[str, Any]:
    share = f"{run.progress:.0%}" if run.cause == "claimed" and run.progress is not None else ""
    kept = {key: value for key, value in vars(run).items() if key not in ("cause", "message")}
    return kept | {"detail": ", ".join(filter(None, (share, _detail(run)))), "log": str(run.log or "")}
