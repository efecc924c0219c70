"""`bench run`."""

import dataclasses
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from rich.console import Console

from oclbench.base.errors import InputError
from oclbench.base.files import require_writable
from oclbench.base.illustrations import ILLUSTRATIONS
from oclbench.base.manifests import save_manifests
from oclbench.base.records import Record, load_records
from oclbench.base.specs import RunSpec
from oclbench.base.tables import table_id
from oclbench.base.workspace import Workspace
from oclbench.cli.output import make_console, print_json, print_problems
from oclbench.cli.plan_view import PlanView
from oclbench.cli.progress import RunProgress
from oclbench.cli.request import request_from
from oclbench.cli.submit import make_scheduler, submit
from oclbench.cli.summary import print_summary
from oclbench.data.catalogue import Download
from oclbench.data.prepare import locate, prepare
from oclbench.data.store import Store
from oclbench.scheduling.illustrate import illustrate, missing_illustrations
from oclbench.scheduling.job import Site
from oclbench.scheduling.local import LocalScheduler
from oclbench.scheduling.plan import Plan, Request, make_plan
from oclbench.scheduling.shards import shard
from oclbench.scheduling.signals import stoppable
from oclbench.scheduling.slots import make_slots


@stoppable()
def main(arguments: Namespace) -> int:
    request, console = request_from(arguments), make_console()
    figures = list(dict.fromkeys(table_id(name) for name in request.tables if table_id(name) in ILLUSTRATIONS))
    tables = [name for name in request.tables if table_id(name) not in ILLUSTRATIONS]
    status = 0
    if tables or request.protocol:
        status = _run(dataclasses.replace(request, tables=tables), arguments, console)
    elif request.methods or request.datasets or request.buffers or request.overrides:
        raise InputError(f"{figures[0]} trains nothing, so it takes no --method, --dataset, --buffer or --set.")
    elif arguments.json:
        print_json(PlanView(Plan([], [], [], False), [], {}, []).as_json([]))
    if figures and not arguments.json:
        _illustrate(figures, arguments, console)
    return status


def _illustrate(figures: list[str], arguments: Namespace, console: Console) -> None:
    missing = figures if arguments.rerun else missing_illustrations(figures, arguments.results, smoke=arguments.smoke)
    for name in figures:
        state = "done" if name not in missing else "to compute" if arguments.dry_run else "computing"
        console.print(f"{ILLUSTRATIONS[name]}: {state}.")
        if name in missing and not arguments.dry_run:
            require_writable(arguments.results, "--results")
            illustrate(name, arguments.results, smoke=arguments.smoke)


def _run(request: Request, arguments: Namespace, console: Console) -> int:
    store, results = Store(arguments.data), arguments.results
    site = Site(
        store, Workspace(results, arguments.checkpoints), arguments.checkpoint_every, arguments.keep_checkpoints
    )
    plan = _plan(request, store, arguments)
    slurm = make_scheduler(arguments, site) if arguments.executor == "slurm" else None
    slots = (
        [] if slurm else make_slots(arguments.device, arguments.jobs, arguments.threads, one_per_device=plan.is_timed)
    )
    records, problems = load_records(results)
    print_problems(problems)
    finished = {} if arguments.rerun else records
    origins, unavailable = _locate_data(_missing(plan, finished), store, arguments.offline)

    if not arguments.dry_run:
        if unavailable:
            raise InputError("\n".join([*unavailable, "Or leave these out, naming the others with --dataset."]))
        require_writable(results, "--results")
        if arguments.checkpoints:
            require_writable(arguments.checkpoints, "--checkpoints")
        for name, origin in origins.items():
            prepare(name, origin, store, console, if_missing=True)
        if origins:
            plan = _plan(request, store, arguments)  # run ids depend on the images
        for name in {run.setup.data.name for run in _missing(plan, finished)}:
            store.check(name)
        save_manifests(plan.manifests, results)

    missing = _missing(plan, finished)
    with LocalScheduler(slots, site) as scheduler:
        setups = list({run.setup.id: run.setup for run in missing}.values())
        view = PlanView(plan, missing, scheduler.estimate(setups) if missing and slots else {}, slots)
        if arguments.dry_run:
            script = slurm.script(len(missing)) if slurm and missing else None
            _show(
                view,
                [*unavailable, *(f"{name} will be prepared first." for name in origins)],
                script,
                arguments,
                console,
            )
            return 0
        view.print(console, in_full=False)
        if missing and slurm:
            submit(console, slurm, missing, records)
            return 0
        if missing:
            with RunProgress(console, view) as progress:
                records |= scheduler.run(missing, records, progress)
    print_summary(console, plan, records, results)
    return 0 if all(records[run.id].status == "done" for run in plan.runs) else 1


def _plan(request: Request, store: Store, arguments: Namespace) -> Plan:
    plan = make_plan(request, store)
    return shard(plan, *arguments.shard) if arguments.shard else plan


def _show(view: PlanView, data_notes: list[str], script: str | None, arguments: Namespace, console: Console) -> None:
    if arguments.json:
        print_json(view.as_json(data_notes) | ({"script": script} if script else {}))
        return
    view.print(console, in_full=True)
    for line in (*data_notes, *([f"\n{script}"] if script else [])):
        console.print(line, soft_wrap=True)


def _missing(plan: Plan, records: Mapping[str, Record]) -> list[RunSpec]:
    """A failed run is tried again. A diverged one is a result: it would only diverge again."""
    return [run for run in plan.runs if run.id not in records or records[run.id].status == "failed"]


def _locate_data(runs: list[RunSpec], store: Store, offline: bool) -> tuple[dict[str, Path | Download], list[str]]:
    """Where each unprepared dataset can be had, and what to supply for those that cannot."""
    origins, unavailable = {}, []
    for name in dict.fromkeys(run.setup.data.name for run in runs):
        if not store.is_ready(name):
            try:
                origins[name] = locate(name, store, offline=offline)
            except InputError as error:
                unavailable.append(str(error))
    return origins, unavailable
