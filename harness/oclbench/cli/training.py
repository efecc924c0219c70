"""`bench run` and `bench tune`."""

import os
import traceback
from bdb import BdbQuit
from typing import TYPE_CHECKING, Annotated

from oclbench.cli import options as o
from oclbench.cli.options import WHAT, WHERE, Count, Text, Texts, flag, request_of
from oclbench.support.errors import InputError

if TYPE_CHECKING:
    from oclbench.cli.views.runs import RunView
    from oclbench.workflows.requests import RunRequest

_SEEDS = "5 is seeds 0-4; 3,7 is those two; 5-9 is a range. Default: the table's."
_STOP = "End within this time, as in 20s, 9m or 2h, with every run checkpointed. The same command goes on."
_EQUAL = "With --with: add each method with more steps, to match the compute that it has with the add-on."
_DEBUG = "Do one run in this process, with plain tracebacks and breakpoint(). It leaves no record."
_KEEP = "Keep each run's final model, for oclbench.load_model. Finished runs without one are done again."
_SEARCH = "The search"


def run(
    table: o.Table = None,
    protocol: o.Protocol = None,
    method: o.Method = None,
    add_ons: o.AddOns = None,
    dataset: o.Dataset = None,
    buffer: o.Buffer = None,
    settings: o.Settings = None,
    precision: o.Precision = None,
    smoke: o.Smoke = False,
    seeds: Annotated[Text, flag("--seeds", "N|LIST", _SEEDS, WHAT)] = None,
    tuned: Annotated[Text, flag("--settings", "FILE", "Run with what `bench tune` found.", WHAT)] = None,
    rerun: Annotated[bool, flag("--rerun", None, "Also redo finished runs, replacing their records.", WHAT)] = False,
    equal_compute: Annotated[bool, flag("--equal-compute", None, _EQUAL, WHAT)] = False,
    debug: Annotated[bool, flag("--debug", None, _DEBUG, WHAT)] = False,
    keep_model: Annotated[bool, flag("--keep-model", None, _KEEP, o.SAVING)] = False,
    dry_run: Annotated[bool, flag("--dry-run", None, "Show the settings and the time; write nothing.", WHAT)] = False,
    json: Annotated[bool, flag("--json", None, "With --dry-run: print the plan as JSON.", WHAT)] = False,
    shard: Annotated[Text, flag("--shard", "I/N", "Only share I (from 0) of N equal in cost.", WHERE)] = None,
    stop_after: Annotated[Text, flag("--stop-after", "TIME", _STOP, WHERE)] = None,
    device: o.Device = None,
    threads: o.Threads = None,
    executor: o.Executor = None,
    jobs: o.Jobs = None,
    graphs: o.Graphs = False,
    log: o.Log = None,
    checkpoint_every: o.CheckpointEvery = None,
    keep_checkpoints: o.KeepCheckpoints = False,
    checkpoints: o.Checkpoints = None,
    partition: o.Partition = None,
    account: o.Account = None,
    time: o.Time = None,
    gpus: o.Gpus = None,
    max_jobs: o.MaxJobs = None,
    max_array: o.MaxArray = None,
    sbatch: o.Sbatch = None,
    container: o.Container = None,
    runtime: o.Runtime = None,
    site: o.Site = None,
    plugins: o.Plugins = None,
    results: o.Results = None,
    data: o.Data = None,
    offline: o.Offline = False,
) -> int:
    """Run whatever a table still lacks.

    \b
    bench run --table 1 --seeds 5
    bench run --table 1 --method er fairocl --dataset cifar10 --buffer 200
    bench run --table 1 --plugin mine.py --method er der++ --with mine
    bench run --protocol pocl --method er --dataset cifar10 --buffer 600 --set lr=0.1
    """
    from oclbench.cli.views.runs import RunView
    from oclbench.workflows.requests import RunRequest
    from oclbench.workflows.run import run

    request = request_of(RunRequest, locals())
    if json and not dry_run:
        raise InputError("--json goes with --dry-run.")
    view = RunView(as_json=json)
    if request.debug:
        return _debug(request, view)
    outcome = run(request, view)
    view.show(outcome, request.results)
    return int(outcome.ending == "finished" and any(record.status != "done" for record in outcome.records))


def _debug(request: "RunRequest", view: "RunView") -> int:
    from oclbench.execution.slots import kernel_environment

    os.environ.update(kernel_environment())  # before the next line imports torch
    from oclbench.workflows.debug import debug

    try:
        return int(debug(request, view).status != "done")
    except (InputError, BrokenPipeError):
        raise
    except BdbQuit:
        return 1
    except Exception:
        traceback.print_exc()
        return 1


def tune(
    table: o.Table = None,
    protocol: o.Protocol = None,
    method: o.Method = None,
    add_ons: o.AddOns = None,
    dataset: o.Dataset = None,
    buffer: o.Buffer = None,
    settings: o.Settings = None,
    precision: o.Precision = None,
    smoke: o.Smoke = False,
    trials: Annotated[Count, flag("--trials", "N", "For every cell alike. Default: 20.", _SEARCH)] = None,
    seeds: Annotated[Count, flag("--seeds", "N", "Runs in a trial. Default: 1.", _SEARCH)] = None,
    validation: Annotated[
        float | None, flag("--validation", "SHARE", "Of the training data, held out. Default: 0.1.", _SEARCH)
    ] = None,
    ranges: Annotated[Texts, flag("--range", "KEY=RANGE...", "Replace or add one: 'lr=[0.001,1]'.", _SEARCH)] = None,
    out: Annotated[Text, flag("--out", "FILE", "Default: tuned.toml.", _SEARCH)] = None,
    dry_run: Annotated[bool, flag("--dry-run", None, "Show the ranges and the number of runs.", _SEARCH)] = False,
    device: o.Device = None,
    threads: o.Threads = None,
    executor: o.Executor = None,
    jobs: o.Jobs = None,
    graphs: o.Graphs = False,
    log: o.Log = None,
    checkpoint_every: o.CheckpointEvery = None,
    keep_checkpoints: o.KeepCheckpoints = False,
    checkpoints: o.Checkpoints = None,
    partition: o.Partition = None,
    account: o.Account = None,
    time: o.Time = None,
    gpus: o.Gpus = None,
    max_jobs: o.MaxJobs = None,
    max_array: o.MaxArray = None,
    sbatch: o.Sbatch = None,
    container: o.Container = None,
    runtime: o.Runtime = None,
    site: o.Site = None,
    plugins: o.Plugins = None,
    results: o.Results = None,
    data: o.Data = None,
    offline: o.Offline = False,
) -> int:
    """Search each method's settings on held-out training data.

    \b
    bench tune --table 1 --dataset cifar10 --buffer 200 --trials 20
    bench run --table 1 --settings tuned.toml
    """
    from oclbench.cli.views.runs import TuneView
    from oclbench.workflows.requests import TuneRequest
    from oclbench.workflows.tune import tune

    view = TuneView(request := request_of(TuneRequest, locals()))
    view.show_search(outcome := tune(request, view))
    return int(bool(outcome.failed))
