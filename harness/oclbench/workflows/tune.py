"""Searches each cell's settings on held-out training data, in rounds of a few trials."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from oclbench.execution.schedule import Schedule
from oclbench.execution.signals import stoppable
from oclbench.planning.plan import Plan, missing_runs
from oclbench.planning.request import choose_cells
from oclbench.planning.unmatched import unmatched
from oclbench.records.record import Record, saved_record
from oclbench.specs.tuned import TunedSettings, load_tuned
from oclbench.support.errors import require_extra
from oclbench.support.files import lease, require_writable
from oclbench.workflows.executors import Local, Slurm, executor_for
from oclbench.workflows.listener import Listener
from oclbench.workflows.preflight import Preflight, try_out
from oclbench.workflows.requests import TuneRequest
from oclbench.workflows.threads import one_thread

if TYPE_CHECKING:  # it needs Optuna, which is an extra
    from oclbench.tuning.search import Search

_TRIALS_AT_ONCE = 4  # fixed, so that the trials do not depend on the machine


@dataclass(frozen=True)
class TuneOutcome:
    searches: Sequence["Search"]
    failed: int = 0  # runs; the search ends with the round that has any
    logs: Path | None = None


def tune(request: TuneRequest, listener: Listener) -> TuneOutcome:
    require_extra("optuna", "tune", "Tuning")
    from oclbench.tuning.campaign import Campaign

    results = request.results / "tuning"
    preflight = Preflight(request, listener, results)
    earlier = _entries_in(request.out)  # a damaged file is refused before the search, not after it

    @one_thread()
    def planned() -> Campaign:
        chosen = choose_cells(preflight.cells, preflight.config.store)[1]
        return Campaign(chosen, request.validation, request.seeds, request.ranges, earlier)

    campaign = planned()
    for warning in unmatched(campaign.chosen):
        listener.warn(warning)
    for note in campaign.left_out:
        listener.say(note)
    listener.searching(campaign.searches)
    if request.dry_run:
        return TuneOutcome(campaign.searches)

    with stoppable(), executor_for(request, preflight.config, listener, is_timed=False) as executor:
        try_out(starts := [each.start for each in campaign.searches])
        require_writable(request.out.parent, "out")
        preflight.require_data(starts)
        executor.check(starts)
        if preflight.make_ready(starts):
            campaign = planned()
        preflight.archive_plugins(each.start for each in campaign.searches)
        for searches in campaign.stages():
            trials = int(min(request.trials, max(search.size for search in searches)))
            for done in range(0, trials, _TRIALS_AT_ONCE):
                count = min(_TRIALS_AT_ONCE, trials - done)
                plan = Plan([entry for search in searches for entry in search.ask(count)])
                known = _saved(plan, results)
                schedule = Schedule(plan, list({spec.id: spec for spec in missing_runs(plan, known)}.values()))
                listener.say(f"Trials {done + 1} to {done + count} of {trials}: {len(schedule.missing)} to run.")
                if schedule.missing:
                    _complete(executor, schedule, known)
                if failed := missing_runs(plan, records := _saved(plan, results)):
                    logs = results / ("logs" if failed[0].id in records else "slurm")
                    return TuneOutcome(campaign.searches, len(failed), logs)
                for search in searches:
                    search.tell(records)
    with lease(request.out.with_name(f".{request.out.name}.lease")):
        _entries_in(request.out).updated([search.winner() for search in campaign.searches]).save(request.out)
    return TuneOutcome(campaign.searches)


def _entries_in(path: Path) -> TunedSettings:
    return load_tuned(path) if path.exists() else TunedSettings()


def _saved(plan: Plan, results: Path) -> dict[str, Record]:
    return {run.id: record for run in plan.runs if (record := saved_record(run, results))}


def _complete(executor: Local | Slurm, schedule: Schedule, known: dict[str, Record]) -> None:
    if isinstance(executor, Slurm):
        executor.submit(schedule, known)
        executor.wait_for(schedule)
        return
    executor.run(schedule, known)
