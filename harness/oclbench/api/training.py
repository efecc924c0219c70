"""`run` and `tune`."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import pandas as pd

from oclbench.api.arguments import Methods, Plugins, StrPath, Tables, Training, request_of
from oclbench.api.frames import frame_of
from oclbench.api.notebook import Notebook
from oclbench.api.wording import naming_arguments
from oclbench.execution.signals import TimeIsUp, guarded_output
from oclbench.records.record import load_records
from oclbench.support.wording import counted
from oclbench.workflows import run as running
from oclbench.workflows.requests import RunRequest, TuneRequest


@naming_arguments
def run(
    method: Methods = (),
    dataset: str | Iterable[str] = (),
    buffer: int | Iterable[int] = (),
    *,
    table: Tables = (),
    protocol: StrPath | None = None,
    add_ons: Methods = (),
    seeds: int | str | Iterable[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Plugins = (),
    tuned: StrPath | None = None,
    smoke: bool = False,
    rerun: bool = False,
    equal_compute: bool = False,
    keep_model: bool = False,
    debug: bool = False,
    dry_run: bool = False,
    shard: tuple[int, int] | None = None,
    stop_after: str | None = None,
    results: StrPath = "results",
    data: StrPath | None = None,
    device: str = "auto",
    jobs: int | None = None,
    **more: Unpack[Training],
) -> pd.DataFrame:
    """Does what `bench run` does, and returns the runs that have a record, as `load_records` would.

    With a `table`, the first three arguments filter it. Without one they span a grid, by default under the protocol
    `fairocl` and for one seed. A method or an add-on is a name or a class.
    `add_ons` is `--with`, `settings` is `--set`, and `tuned` is `--settings`.
    With `dry_run`, each row is a planned run, with `to_run`, `estimated_seconds` and its settings.
    """
    if not table:
        protocol, seeds = protocol or "fairocl", 1 if seeds is None else seeds
    request, notebook = request_of(RunRequest, locals()), Notebook()
    if debug:
        from oclbench.workflows.debug import debug as in_this_process

        return frame_of([in_this_process(request, notebook)], request.results)
    try:
        with guarded_output(notebook.warn):
            outcome = running.run(request, notebook)
    except TimeIsUp:
        saved, planned = load_records(request.results)[0], notebook.schedule.names if notebook.schedule else {}
        return frame_of((saved[run_id] for run_id in planned if run_id in saved), request.results)
    if outcome.ending != "previewed":
        return frame_of(outcome.records, request.results)
    for note in outcome.notes:
        notebook.say(note)
    rows = [(row.pop("settings"), row.pop("options"), row) for row in outcome.schedule.rows()]
    frame = pd.DataFrame([row | options | settings | row for settings, options, row in rows])
    frame.attrs = {"script": outcome.script, "wall_seconds": outcome.schedule.wall_seconds or None}
    return frame


@naming_arguments
def tune(
    method: Methods = (),
    dataset: str | Iterable[str] = (),
    buffer: int | Iterable[int] = (),
    *,
    table: Tables = (),
    protocol: StrPath | None = None,
    add_ons: Methods = (),
    trials: int = 20,
    seeds: int = 1,
    validation: float = 0.1,
    ranges: Mapping[str, Any] | None = None,
    out: StrPath = "tuned.toml",
    settings: Mapping[str, Any] | None = None,
    plugins: Plugins = (),
    smoke: bool = False,
    dry_run: bool = False,
    results: StrPath = "results",
    data: StrPath | None = None,
    device: str = "auto",
    jobs: int | None = None,
    **more: Unpack[Training],
) -> pd.DataFrame:
    """Does what `bench tune` does: writes `out`, for `run(tuned=out)`, and returns a row for each trial.

    With `dry_run`, each row is a range that would be searched. It raises `RuntimeError` if a trial's run fails.
    """
    from oclbench.workflows.tune import tune

    protocol = protocol or (None if table else "fairocl")
    request, notebook = request_of(TuneRequest, locals()), Notebook()
    with guarded_output(notebook.warn):
        outcome = tune(request, notebook)
    if outcome.failed:
        raise RuntimeError(f"{counted(outcome.failed, 'run')} failed; see {outcome.logs}. The same call goes on.")
    rows: list[dict[str, Any]] = []
    for search in outcome.searches:
        cell = {"method": search.start.method, "dataset": search.start.data.name, "buffer": search.start.buffer}
        if dry_run:
            rows += [cell | {"setting": key, "range": str(span)} for key, span in search.space.items()]
            continue
        best = max(range(len(search.scores)), key=lambda number: search.scores[number][0])
        for number, (score, values) in enumerate(search.scores):
            rows.append(cell | {"trial": number + 1, "validation_acc": score, "best": number == best} | values)
        for warning in search.warnings():
            notebook.warn(warning)
    return pd.DataFrame(rows)
