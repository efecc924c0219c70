"""The steps of a run request: plan, prepare, and then preview, submit or train."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from oclbench.execution.estimate import shard
from oclbench.execution.gpu_estimate import largest
from oclbench.execution.local.worker import Worker
from oclbench.execution.schedule import Rerun, Schedule
from oclbench.planning.plan import Plan, make_plan, missing_runs
from oclbench.planning.request import Request
from oclbench.records.kept import kept_models, stale_ids
from oclbench.records.manifests import load_manifests, save_manifests
from oclbench.records.record import Record, input_states, load_records, saved_record
from oclbench.specs.tables import ILLUSTRATIONS, table_id
from oclbench.specs.tuned import load_tuned
from oclbench.support.errors import InputError
from oclbench.support.wording import counted
from oclbench.workflows.executors import Local, Slurm, executor_for
from oclbench.workflows.illustrations import illustrate
from oclbench.workflows.listener import Listener
from oclbench.workflows.preflight import Preflight, try_out
from oclbench.workflows.published_names import unmatched_published
from oclbench.workflows.requests import RunRequest
from oclbench.workflows.run import RunOutcome


def sweep(request: RunRequest, listener: Listener, started: Worker | None, deadline: float | None) -> RunOutcome:
    preflight = Preflight(request, listener, request.results)
    cells = replace(preflight.cells, seeds=request.seeds, tuned=load_tuned(request.tuned) if request.tuned else None)
    figures = list(dict.fromkeys(table_id(name) for name in cells.tables if table_id(name) in ILLUSTRATIONS))
    tables = [name for name in cells.tables if table_id(name) not in ILLUSTRATIONS]
    if tables or cells.protocol:
        outcome = _train(request, replace(cells, tables=tables), preflight, listener, started, deadline)
    elif cells.methods or cells.datasets or cells.buffers or cells.overrides or cells.add_ons:
        raise InputError(f"{figures[0]} trains nothing, so it takes no method, dataset, buffer size or setting.")
    else:
        outcome = RunOutcome("previewed" if request.dry_run else "finished", Schedule())
    illustrate(figures, request, listener)
    return outcome


def _train(
    request: RunRequest,
    cells: Request,
    preflight: Preflight,
    listener: Listener,
    started: Worker | None,
    deadline: float | None,
) -> RunOutcome:
    config, results = replace(preflight.config, deadline=deadline), request.results
    records, problems = load_records(results)
    listener.left_out(problems)
    states = input_states(results)
    outdated = {key for key, each in records.items() if each.status != "failed" and not each.has_same_inputs(states)}
    records = {key: record for key, record in records.items() if key not in outdated}
    cells = replace(cells, stored=list(load_manifests(results)[0].values()))

    def rerun_of(plan: Plan) -> Rerun:
        return Rerun.of(
            plan.runs, config.workspace, [request.executor, request.device, request.threads, request.graphs]
        )

    def planned() -> Schedule:
        plan = make_plan(cells, config.store)
        plan = shard(plan, *request.shard) if request.shard else plan
        if not request.rerun:
            return Schedule(plan, missing_runs(plan, _with_their_models(plan, records, results)))
        left = missing_runs(plan, rerun_of(plan).redone(records))
        # Slurm's jobs outlive their command, so only the next one can see that a rerun is over.
        return Schedule(plan, left if left or request.executor == "local" else plan.runs)

    schedule = planned()
    for warning in (*schedule.plan.warnings, *unmatched_published(cells.tables, results)):
        listener.warn(warning)
    with executor_for(request, config, listener, is_timed=schedule.plan.is_timed, started=started) as executor:
        try_out(schedule.setups)
        if request.dry_run:
            notes = preflight.data_notes(schedule.setups) + _stale_notes(schedule.plan, records, results)
            return _preview(executor, schedule, notes + largest(schedule.setups))

        preflight.require_data(schedule.setups)
        if schedule.missing:
            executor.check(schedule.setups)  # before an hour's download
        if preflight.make_ready(schedule.setups):
            schedule = planned()
        preflight.archive_plugins(entry.setup for entry in schedule.plan.entries)
        save_manifests(schedule.plan.manifests, results)
        listener.planned(schedule)
        for note in _stale_notes(schedule.plan, records, results):
            listener.say(note)

        if count := len(outdated.intersection(run.id for run in schedule.missing)):
            listener.say(f"Done again, since a file that the plug-in read has changed: {counted(count, 'run')}.")
        again = [run for run in schedule.missing if run.id in records and records[run.id].status == "done"]
        if again and not request.rerun:
            listener.say(f"Finished before, and done again to keep the model: {counted(len(again), 'run')}.")
        if request.rerun and (redone := len(schedule.plan.runs) - len(schedule.missing)):
            listener.say(f"This goes on with an unfinished rerun, which has redone {counted(redone, 'run')}.")
        elif request.rerun:
            rerun_of(schedule.plan).begin(records)
        replaced = _in_place(schedule, records, results)
        if schedule.missing and isinstance(executor, Local):
            records |= executor.run(schedule, replaced, estimate=True)
        elif schedule.missing and isinstance(executor, Slurm):
            executor.submit(schedule, replaced)
            return RunOutcome("submitted", schedule, _of(schedule.plan, load_records(results)[0]))
        if request.rerun:
            rerun_of(schedule.plan).end()
    return RunOutcome("finished", schedule, _of(schedule.plan, records))


def _preview(executor: Local | Slurm, schedule: Schedule, notes: list[str]) -> RunOutcome:
    if not schedule.missing:
        return RunOutcome("previewed", schedule, notes=notes)
    if isinstance(executor, Slurm):
        return RunOutcome("previewed", schedule, notes=notes, script=executor.scheduler.script(schedule.missing))
    schedule, on_devices = executor.preview(schedule)
    return RunOutcome("previewed", schedule, notes=on_devices + notes)


def _with_their_models(plan: Plan, records: Mapping[str, Record], results: Path) -> dict[str, Record]:
    """A finished run that should have a model, and has none, is done again."""
    wanted = [records[run.id] for run in plan.runs if run.keeps_model and run.id in records]
    lacking = {record.id for record in wanted} - kept_models(results, wanted).keys() if wanted else set()
    return {key: record for key, record in records.items() if key not in lacking or record.status != "done"}


def _in_place(schedule: Schedule, records: Mapping[str, Record], results: Path) -> dict[str, Record]:
    """What the runs will overwrite. The copy that counts may lie elsewhere in the folder."""
    again = (run for run in schedule.missing if run.id in records)
    return {run.id: record for run in again if (record := saved_record(run, results))}


def _of(plan: Plan, records: Mapping[str, Record]) -> list[Record]:
    return [records[run.id] for run in plan.runs if run.id in records]


def _stale_notes(plan: Plan, records: Mapping[str, Record], results: Path) -> list[str]:
    names = {plugin.name for entry in plan.entries for plugin in entry.setup.plugins}
    stale = stale_ids((record for record in records.values() if names.intersection(record.plugins)), results)
    return [f"Stale, and not reused, since the plug-in has changed: {counted(len(stale), 'record')}."] if stale else []
