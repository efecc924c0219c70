"""`run`. The clock and the first worker start here, before torch is imported."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from oclbench.api.arguments import Methods, Plugins, StrPath, Tables, command, selection_of
from oclbench.api.notebook import Notebook
from oclbench.execution.listener import Listener
from oclbench.execution.local.worker import head_start
from oclbench.execution.resources import Resources, duration, shard
from oclbench.execution.signals import TimeIsUp, guarded_output, stoppable, stopping_after
from oclbench.execution.slots import kernel_environment
from oclbench.records.record import load_records
from oclbench.specs.selection import Selection
from oclbench.support.advice import flag
from oclbench.support.errors import argument_error

if TYPE_CHECKING:
    import pandas as pd

    from oclbench.api.sweep import RunOutcome


@command
def run_selection(
    selection: Selection,
    resources: Resources,
    listener: Listener,
    *,
    rerun: bool = False,
    dry_run: bool = False,
    debug: bool = False,
    shard: Annotated[Any, BeforeValidator(shard)] = None,
    stop_after: Annotated[Any, BeforeValidator(duration)] = None,
) -> "RunOutcome":
    """Runs whatever the selection still lacks. Raises `TimeIsUp` if `stop_after` ends it."""
    is_local = resources.executor == "local"
    if stop_after and not is_local:
        reason = f"it ends runs on this machine. Under Slurm, {flag('time')} sets each job's limit."
        raise argument_error("stop_after", reason)
    if debug and (dry_run or not is_local):
        other = flag("dry_run" if dry_run else "executor")
        raise argument_error("debug", f"it runs here and now, so leave out {other}.")
    if debug:
        os.environ.update(kernel_environment())  # before the next line imports torch
        from oclbench.api.sweep import run_here

        return run_here(selection, resources, listener)
    with (
        stoppable(),
        stopping_after(stop_after) as deadline,
        head_start(resources.device if is_local else "", resources.threads) as worker,
    ):
        from oclbench.api.sweep import Sweep

        return Sweep(selection, resources, listener, rerun, dry_run, shard).run(worker, deadline)


@command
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
    precision: str | None = None,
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
    **more: Any,
) -> "pd.DataFrame":
    """Does what `bench run` does, and returns the runs that have a record, as `load_records` would.

    With a `table`, the first three arguments filter it. Without one they span a grid, by default under the protocol
    `fairocl` and for one seed. A method or an add-on is a name or a class.
    `add_ons` is `--with`, `settings` is `--set`, and `tuned` is `--settings`. `more` takes the other flags by name.
    With `dry_run`, each row is a planned run, with `to_run`, `estimated_seconds`, `estimate_is_lower_bound` and its
    settings.
    """
    import pandas as pd

    from oclbench.api.frames import frame_of

    if not table:
        protocol, seeds = protocol or "fairocl", 1 if seeds is None else seeds
    cells = {"table": table, "protocol": protocol, "dataset": dataset, "buffer": buffer, "seeds": seeds}
    how = {"tuned": tuned, "smoke": smoke, "equal_compute": equal_compute, "keep_model": keep_model}
    selection = selection_of(method, add_ons, settings, plugins, precision, **cells, **how)
    where, notebook = Resources.of(results=results, data=data, device=device, jobs=jobs, **more), Notebook()
    try:
        with guarded_output(notebook.warn):
            outcome = run_selection(
                selection,
                where,
                notebook,
                rerun=rerun,
                dry_run=dry_run,
                debug=debug,
                shard=shard,
                stop_after=stop_after,
            )
    except TimeIsUp:
        saved, planned = load_records(where.results)[0], notebook.schedule.names if notebook.schedule else {}
        return frame_of((saved[run_id] for run_id in planned if run_id in saved), where.results)
    if outcome.ending != "previewed":
        return frame_of(outcome.records, where.results)
    for note in outcome.notes:
        notebook.say(note)
    rows = [(row.pop("settings"), row.pop("options"), row) for row in outcome.schedule.rows()]
    frame = pd.DataFrame([row | options | settings | row for settings, options, row in rows])
    frame.attrs = {"script": outcome.script, "wall_seconds": outcome.schedule.wall_seconds or None}
    return frame
