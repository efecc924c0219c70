"""`tune`: searches each cell's settings on held-out training data, in rounds of a few trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd
from pydantic import Field

from oclbench.api.arguments import Methods, Plugins, StrPath, Tables, as_if_typed, command, path_of, selection_of
from oclbench.api.notebook import Notebook
from oclbench.api.preflight import Preflight, one_thread, try_out
from oclbench.execution.executors import Local, executor_for
from oclbench.execution.listener import Listener
from oclbench.execution.resources import Resources
from oclbench.execution.schedule import Schedule
from oclbench.execution.signals import guarded_output, stoppable
from oclbench.execution.slurm.scheduler import SlurmScheduler
from oclbench.planning.cells import choose_cells
from oclbench.planning.plan import Plan, missing_runs
from oclbench.planning.unmatched import unmatched
from oclbench.records.record import Record, saved_record
from oclbench.specs.selection import Selection
from oclbench.specs.tuned import TunedSettings, load_tuned
from oclbench.support.errors import InputError, require_extra
from oclbench.support.files import lease, require_writable
from oclbench.support.wording import counted

if TYPE_CHECKING:  # it needs Optuna, which is an extra
    from oclbench.tuning.search import Search

_TRIALS_AT_ONCE = 4  # fixed, so that the trials do not depend on the machine


@dataclass(frozen=True)
class TuneOutcome:
    """The searches, which end with the first round that has a failed run."""

    searches: Sequence["Search"]
    failed: int = 0
    logs: Path | None = None


@command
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
    first_tasks: int = 0,
    ranges: Mapping[str, Any] | None = None,
    out: StrPath = "tuned.toml",
    settings: Mapping[str, Any] | None = None,
    precision: str | None = None,
    plugins: Plugins = (),
    smoke: bool = False,
    dry_run: bool = False,
    results: StrPath = "results",
    data: StrPath | None = None,
    device: str = "auto",
    jobs: int | None = None,
    **more: Any,
) -> pd.DataFrame:
    """Does what `bench tune` does: writes `out`, for `run(tuned=out)`, and returns a row for each trial.

    With `dry_run`, each row is a range that would be searched. It raises `RuntimeError` if a trial's run fails.
    """
    protocol = protocol or (None if table else "fairocl")
    cells = {"table": table, "protocol": protocol, "dataset": dataset, "buffer": buffer, "smoke": smoke}
    selection, notebook = selection_of(method, add_ons, settings, plugins, precision, **cells), Notebook()
    with guarded_output(notebook.warn):
        where = Resources.of(results=results, data=data, device=device, jobs=jobs, **more)
        budget = trials, seeds, validation, first_tasks, ranges
        outcome = tune_selection(selection, where, notebook, *budget, out, dry_run=dry_run)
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


@command
def tune_selection(
    selection: Selection,
    resources: Resources,
    listener: Listener,
    trials: Annotated[int, Field(ge=1, le=10_000)],
    seeds: Annotated[int, Field(ge=1, le=10_000)],
    validation: Annotated[float, Field(gt=0, le=0.5)],
    first_tasks: Annotated[int, Field(ge=0)],
    ranges: Mapping[str, Any] | None,
    out: StrPath,
    *,
    dry_run: bool,
) -> TuneOutcome:
    """`tune`: searches each selected cell's settings, and writes the best to `out`."""
    require_extra("optuna", "tune", "Tuning")
    from oclbench.tuning.search import Campaign, Scoring

    results, out = resources.results / "tuning", path_of(out)
    preflight = Preflight(selection, resources, listener, results)
    if preflight.illustrations:
        raise InputError(f"{preflight.illustrations[0]} trains nothing, so it has nothing to tune.")
    earlier = _entries_in(out)  # a damaged file is refused before the search, not after it

    @one_thread()
    def planned() -> Campaign:
        chosen = choose_cells(preflight.selection, preflight.config.store)[1]
        return Campaign(chosen, Scoring(validation, first_tasks), seeds, as_if_typed(ranges or {}), earlier)

    campaign = planned()
    for warning in unmatched(campaign.chosen):
        listener.warn(warning)
    for note in campaign.left_out:
        listener.say(note)
    counts = [int(min(trials, search.size)) for search in campaign.searches]
    listener.say(
        f"Tuning {counted(len(counts), 'cell')} with {counted(max(counts), 'trial')} each: "
        f"{counted(sum(counts) * seeds, 'run')}, scored on {validation:.0%} of the training data"
        + (f", after {counted(first_tasks, 'task')}." if first_tasks else ".")
    )
    for search, count in zip(campaign.searches, counts, strict=True):
        spans = "; ".join(f"{key} {span}" for key, span in search.space.items())
        listener.say(f"  {search.label}: {spans}" + f" (only {count} trials differ)" * (count < trials))
    if dry_run:
        return TuneOutcome(campaign.searches)

    with stoppable(), executor_for(resources, preflight.config, listener, is_timed=False) as executor:
        try_out(starts := [each.start for each in campaign.searches])
        require_writable(out.parent, "out")
        preflight.require_data(starts)
        executor.check(starts)
        if preflight.make_ready(starts):
            campaign = planned()
        preflight.archive_plugins(each.start for each in campaign.searches)
        for searches in campaign.stages():
            most = int(min(trials, max(search.size for search in searches)))
            for done in range(0, most, _TRIALS_AT_ONCE):
                count = min(_TRIALS_AT_ONCE, most - done)
                plan = Plan([entry for search in searches for entry in search.ask(count)])
                known = _saved(plan, results)
                schedule = Schedule(plan, list({spec.id: spec for spec in missing_runs(plan, known)}.values()))
                listener.say(f"Trials {done + 1} to {done + count} of {most}: {len(schedule.missing)} to run.")
                if schedule.missing:
                    _complete(executor, schedule, known)
                if failed := missing_runs(plan, records := _saved(plan, results)):
                    logs = results / ("logs" if failed[0].id in records else "slurm")
                    return TuneOutcome(campaign.searches, len(failed), logs)
                for search in searches:
                    search.tell(records)
    with lease(out.with_name(f".{out.name}.lease")):
        _entries_in(out).updated([search.winner() for search in campaign.searches]).save(out)
    return TuneOutcome(campaign.searches)


def _entries_in(path: Path) -> TunedSettings:
    return load_tuned(path) if path.exists() else TunedSettings()


def _saved(plan: Plan, results: Path) -> dict[str, Record]:
    return {run.id: record for run in plan.runs if (record := saved_record(run, results))}


def _complete(executor: Local | SlurmScheduler, schedule: Schedule, known: dict[str, Record]) -> None:
    if isinstance(executor, SlurmScheduler):
        executor.submit(schedule, known)
        executor.wait_for(schedule)
        return
    executor.run(schedule, known)
