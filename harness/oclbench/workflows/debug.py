"""One run in this very process, where an error has its traceback and `breakpoint()` has the terminal."""

import os
from dataclasses import replace

import torch

from oclbench.execution.slots import kernel_environment, make_slots, visible_gpus
from oclbench.planning.plan import Plan, PlannedCell, make_plan
from oclbench.records.metrics import acc
from oclbench.records.record import Record
from oclbench.specs.tuned import load_tuned
from oclbench.support.errors import ArgumentError
from oclbench.support.wording import counted
from oclbench.training.device import configure
from oclbench.training.features import FeatureCache
from oclbench.training.loop import Run
from oclbench.training.registry import method_of
from oclbench.workflows.listener import Listener
from oclbench.workflows.preflight import Preflight
from oclbench.workflows.requests import RunRequest


def debug(request: RunRequest, listener: Listener) -> Record:
    """It leaves no record, since a debugger can change anything. Of several runs, it takes the first of a plug-in."""
    if request.dry_run or request.executor != "local":
        raise ArgumentError(
            "debug", "it runs here and now, so leave out {other}.", "dry_run" if request.dry_run else "executor"
        )
    preflight = Preflight(request, listener, request.results)
    tuned = load_tuned(request.tuned) if request.tuned else None
    cells, store = (
        replace(preflight.cells, seeds=request.seeds, tuned=tuned, equal_compute=False),
        preflight.config.store,
    )
    preflight.make_ready([_first(make_plan(cells, store)).setup])
    entry = _first(plan := make_plan(cells, store))
    spec, setup = entry.runs[0], entry.setup
    among = f", one of {counted(len(plan.runs), 'run')}" if len(plan.runs) > 1 else ""
    listener.say(f"{entry.label} {setup.data.name} M={setup.buffer} seed {spec.seed}{among}. It leaves no record.")
    (slot,) = make_slots(request.device, 1, request.threads, one_per_device=True)
    device = torch.device("cpu" if slot.gpu is None else f"cuda:{visible_gpus().index(slot.gpu)}")
    os.environ.update(kernel_environment())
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
    return record


def _first(plan: Plan) -> PlannedCell:
    return max(plan.entries, key=lambda entry: bool(entry.setup.plugins))
