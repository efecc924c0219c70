"""`bench run`."""

import signal
import sys
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from oclbench.base.errors import InputError
from oclbench.base.files import require_writable
from oclbench.base.manifests import save_manifests
from oclbench.base.records import Record, load_records
from oclbench.base.specs import RunSpec
from oclbench.cli.output import make_console, print_json
from oclbench.cli.plan_view import PlanView
from oclbench.cli.progress import RunProgress
from oclbench.cli.summary import print_summary
from oclbench.data.catalogue import Download
from oclbench.data.prepare import locate, prepare
from oclbench.data.store import Store
from oclbench.scheduling.local import LocalScheduler
from oclbench.scheduling.plan import Plan, Request, make_plan
from oclbench.scheduling.slots import make_slots


def main(arguments: Namespace) -> int:
    request, store, results = _request(arguments), Store(arguments.data), arguments.results
    console = make_console()
    plan = make_plan(request, store)
    slots = make_slots(arguments.device, arguments.jobs, arguments.threads, one_per_device=plan.is_timed)
    records, problems = load_records(results)
    for problem in problems:
        print(f"bench: left out {problem}", file=sys.stderr)
    finished = {} if arguments.rerun else records
    origins, unavailable = _locate_data(_missing(plan, finished), store, arguments.offline)

    if not arguments.dry_run:
        if unavailable:
            raise InputError("\n".join([*unavailable, "Or leave these out, naming the others with --dataset."]))
        require_writable(results, "--results")
        for name, origin in origins.items():
            prepare(name, origin, store, console)
        if origins:
            plan = make_plan(request, store)  # run ids depend on the images
        for name in {run.setup.data.name for run in _missing(plan, finished)}:
            store.check(name)

    missing = _missing(plan, finished)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with LocalScheduler(slots) as scheduler:
        setups = list({run.setup.id: run.setup for run in missing}.values())
        view = PlanView(plan, missing, scheduler.estimate(setups) if missing else {}, slots)
        if arguments.json:
            print_json(view.as_json(unavailable))
            return 0
        view.print(console, in_full=arguments.dry_run)
        if arguments.dry_run:
            for line in (*unavailable, *(f"{name} will be prepared first." for name in origins)):
                console.print(line)
            return 0
        save_manifests(plan.manifests, results)
        if missing:
            with RunProgress(console, view) as progress:
                for record in scheduler.run(missing, store, results, progress.update):
                    records[record.id] = record
                    progress.finish(record)
    print_summary(console, plan, records, results)
    return 0 if all(records[run.id].status == "done" for run in plan.runs) else 1


def _request(arguments: Namespace) -> Request:
    if bool(arguments.table) == bool(arguments.protocol):
        raise InputError(
            "Give either --table ID (see `bench list tables`), or --protocol P with --method, --dataset and --buffer."
        )
    if arguments.protocol and not (arguments.method and arguments.dataset):
        raise InputError("--protocol needs --method and --dataset, and --buffer for methods that replay.")
    if arguments.json and not arguments.dry_run:
        raise InputError("--json goes with --dry-run.")
    precision = {"precision": arguments.precision} if arguments.precision else {}
    return Request(
        tables=arguments.table,
        protocol=arguments.protocol,
        methods=arguments.method,
        datasets=arguments.dataset,
        buffers=arguments.buffer,
        seeds=arguments.seeds,
        overrides=dict(arguments.set) | precision,
        smoke=arguments.smoke,
    )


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
