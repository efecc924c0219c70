"""The steps of `run`: plan, prepare, and then preview, submit or train."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import torch

from oclbench.api.preflight import Preflight, one_thread, try_out
from oclbench.execution.estimate import shard
from oclbench.execution.executors import Local, executor_for
from oclbench.execution.gpu_estimate import largest
from oclbench.execution.listener import Listener
from oclbench.execution.local.worker import Worker
from oclbench.execution.resources import Resources
from oclbench.execution.schedule import Rerun, Schedule
from oclbench.execution.slots import make_slots, visible_gpus
from oclbench.execution.slurm.scheduler import SlurmScheduler
from oclbench.planning.plan import Plan, PlannedCell, make_plan, missing_runs
from oclbench.records.illustrations import Illustration, illustration_name, load_illustrations
from oclbench.records.kept import kept_models, stale_ids
from oclbench.records.manifests import load_manifests, save_manifests
from oclbench.records.metrics import acc
from oclbench.records.record import Record, input_states, load_records, saved_record
from oclbench.records.shipped import with_shipped
from oclbench.specs.selection import Selection
from oclbench.specs.tables import ILLUSTRATIONS, is_path, load_table, table_id
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.files import require_writable
from oclbench.support.wording import counted, did_you_mean
from oclbench.training.device import configure
from oclbench.training.features import FeatureCache
from oclbench.training.loop import Run
from oclbench.training.registry import method_of
from oclbench_methods.illustrations import REVISION, compute


@dataclass(frozen=True)
class RunOutcome:
    """How `run` ended, and what it has to show."""

    ending: Literal["previewed", "submitted", "finished"]
    schedule: Schedule
    records: Sequence[Record] = ()  # of the plan's runs, where they have one
    notes: Sequence[str] = ()  # of a preview: on data, devices and stale records
    script: str | None = None  # of a preview: what Slurm would be given


@dataclass(frozen=True)
class Sweep:
    """One `run` command."""

    selection: Selection
    resources: Resources
    listener: Listener
    rerun: bool
    dry_run: bool
    shard: tuple[int, int] | None

    def run(self, started: Worker | None, deadline: float | None) -> RunOutcome:
        """`started` is a worker that is importing torch already."""
        preflight = Preflight(self.selection, self.resources, self.listener, self.resources.results)
        asked, figures = preflight.selection, preflight.illustrations
        if asked.tables or asked.protocol:
            outcome = self._train(preflight, started, deadline)
        elif asked.methods or asked.datasets or asked.buffers or asked.overrides or asked.add_ons:
            raise InputError(f"{figures[0]} trains nothing, so it takes no method, dataset, buffer size or setting.")
        else:
            outcome = RunOutcome("previewed" if self.dry_run else "finished", Schedule())
        self._illustrate(figures)
        return outcome

    def _train(self, preflight: Preflight, started: Worker | None, deadline: float | None) -> RunOutcome:
        resources, listener = self.resources, self.listener
        config, results = replace(preflight.config, deadline=deadline), resources.results
        records, problems = load_records(results)
        listener.left_out(problems)
        states = input_states(results)
        outdated = {
            key for key, each in records.items() if each.status != "failed" and not each.has_same_inputs(states)
        }
        records = {key: record for key, record in records.items() if key not in outdated}
        stored = list(load_manifests(results)[0].values())

        def rerun_of(plan: Plan) -> Rerun:
            return Rerun.of(
                plan.runs, config.workspace, [resources.executor, resources.device, resources.threads, resources.graphs]
            )

        def planned() -> Schedule:
            plan = make_plan(preflight.selection, config.store, stored)
            plan = shard(plan, *self.shard) if self.shard else plan
            if not self.rerun:
                known = _with_their_models(plan, with_shipped(records, plan.shipped), results)
                return Schedule(plan, missing_runs(plan, known))
            plan = replace(plan, shipped={})
            left = missing_runs(plan, rerun_of(plan).redone(records))
            # Slurm's jobs outlive their command, so only the next one can see that a rerun is over.
            return Schedule(plan, left if left or resources.executor == "local" else plan.runs)

        schedule = planned()
        for warning in (*schedule.plan.warnings, *_unmatched_published(preflight.selection.tables, results)):
            listener.warn(warning)
        with executor_for(resources, config, listener, is_timed=schedule.plan.is_timed, started=started) as executor:
            try_out(schedule.setups)
            if self.dry_run:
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

            if count := sum(record.is_shipped for record in _of(schedule.plan, records)):
                listener.say(f"Shipped with oclbench: {counted(count, 'run')}. {flag('rerun', True)} trains them here.")
            if count := len(outdated.intersection(run.id for run in schedule.missing)):
                listener.say(f"Done again, since a file that the plug-in read has changed: {counted(count, 'run')}.")
            again = [run for run in schedule.missing if run.id in records and records[run.id].status == "done"]
            if again and not self.rerun:
                listener.say(f"Finished before, and done again to keep the model: {counted(len(again), 'run')}.")
            if self.rerun and (redone := len(schedule.plan.runs) - len(schedule.missing)):
                listener.say(f"This goes on with an unfinished rerun, which has redone {counted(redone, 'run')}.")
            elif self.rerun:
                rerun_of(schedule.plan).begin(records)
            replaced = _in_place(schedule, records, results)
            if schedule.missing and isinstance(executor, Local):
                records |= executor.run(schedule, replaced, estimate=True)
            elif schedule.missing and isinstance(executor, SlurmScheduler):
                executor.submit(schedule, replaced)
                return RunOutcome("submitted", schedule, _of(schedule.plan, load_records(results)[0]))
            if self.rerun:
                rerun_of(schedule.plan).end()
        return RunOutcome("finished", schedule, _of(schedule.plan, records))

    def _illustrate(self, figures: Sequence[str]) -> None:
        """Computes the figures that need no dataset, in this process."""
        results, smoke, reporter = self.resources.results, self.selection.smoke, self.listener
        stored = load_illustrations(results)[0] if figures and not self.rerun else {}
        for figure in figures:
            title, before = ILLUSTRATIONS[figure], stored.get(illustration_name(figure, smoke))
            if before and before.revision == REVISION:
                reporter.say(f"{title}: done.")
            elif self.dry_run:
                reporter.say(f"{title}: to compute.")
            else:
                reporter.say(f"{title}: computing.")
                require_writable(results, "results")
                with one_thread():
                    kind, panels = compute(figure, quickly=smoke)
                drawn = {"table_id": figure, "smoke": smoke, "title": title, "kind": kind, "panels": panels}
                Illustration.model_validate(drawn | {"revision": REVISION}).save(results)


def _preview(executor: Local | SlurmScheduler, schedule: Schedule, notes: list[str]) -> RunOutcome:
    if not schedule.missing:
        return RunOutcome("previewed", schedule, notes=notes)
    if isinstance(executor, SlurmScheduler):
        return RunOutcome("previewed", schedule, notes=notes, script=executor.script(schedule.missing))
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
    known = with_shipped(records, plan.shipped)
    return [known[run.id] for run in plan.runs if run.id in known]


def _stale_notes(plan: Plan, records: Mapping[str, Record], results: Path) -> list[str]:
    names = {plugin.name for entry in plan.entries for plugin in entry.setup.plugins}
    stale = stale_ids((record for record in records.values() if names.intersection(record.plugins)), results)
    return [f"Stale, and not reused, since the plug-in has changed: {counted(len(stale), 'record')}."] if stale else []


def _unmatched_published(tables: Iterable[str], results: Path) -> Iterator[str]:
    """Names the `published` entries of the user's table files that no printed number answers."""
    for file in filter(is_path, tables):
        table = load_table(file)
        sources = dict.fromkeys([*table.published, *(source for group in table.columns for source in group.published)])
        if not sources:
            continue
        from oclbench_reports.published import load_literature  # it imports pandas

        literature, _ = load_literature(results)
        printed = {number.table for number in literature.numbers}
        for stray in (source for source in sources if source not in printed):
            yield f"{file}: published names '{stray}', which no paper here prints.{did_you_mean(stray, printed)}"
        if table_id(file) not in literature.tables:
            yield f"{file}: published has no effect, as no paper under {results / 'papers'} lists this table."


def run_here(selection: Selection, resources: Resources, listener: Listener) -> RunOutcome:
    """One run in this process, for a debugger. It leaves no record. Of several, it takes the first of a plug-in."""
    preflight = Preflight(selection, resources, listener, resources.results)
    cells, store = preflight.selection.but(equal_compute=False), preflight.config.store
    if not (cells.tables or cells.protocol):
        raise InputError(f"{preflight.illustrations[0]} trains nothing, so it has no run to debug.")
    preflight.make_ready([_first(make_plan(cells, store)).setup])
    entry = _first(plan := make_plan(cells, store))
    spec, setup = entry.runs[0], entry.setup
    among = f", one of {counted(len(plan.runs), 'run')}" if len(plan.runs) > 1 else ""
    listener.say(f"{entry.label} {setup.data.name} M={setup.buffer} seed {spec.seed}{among}. It leaves no record.")
    (slot,) = make_slots(resources.device, 1, resources.threads, one_per_device=True)
    device = torch.device("cpu" if slot.gpu is None else f"cuda:{visible_gpus().index(slot.gpu)}")
    if device.type == "cuda":
        torch.cuda.set_device(device)  # seeding reaches the current GPU alone
    configure(device, slot.threads)
    dataset = store.load_for(setup)
    if setup.settings.shares_features:
        cache = FeatureCache(setup, dataset, device, store.root, preflight.config.workspace.checkpoints)
        dataset = cache.featured(lambda text: listener.say(f"It {text}."), lambda: False) or dataset
    run, told = Run(spec, method_of(setup), dataset, device), 0
    for _ in run.steps():
        for evaluation in run.evaluations[told:]:
            told, each = told + 1, " ".join(f"{value:.1f}" for value in evaluation.accuracy)
            listener.say(f"After task {len(evaluation.accuracy)}: Acc {acc([evaluation.accuracy]):.2f} ({each})")
    if (record := run.record()).error:
        listener.say(f"It diverged: {record.error}.")
    return RunOutcome("finished", Schedule(), [record])


def _first(plan: Plan) -> PlannedCell:
    return max(plan.entries, key=lambda entry: bool(entry.setup.plugins))
