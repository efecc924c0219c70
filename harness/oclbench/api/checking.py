"""`check` and `doctor`: tests a method for the bugs that a plain run hides, and a device before a night's work."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from oclbench.api.arguments import Methods, Plugins, StrPath, command, plugins_of, selection_of
from oclbench.api.backbones import ready_backbones
from oclbench.api.notebook import NOTEBOOK
from oclbench.api.preflight import one_thread
from oclbench.checking.checks import run_checks
from oclbench.checking.doctor import Diagnosis, Examination
from oclbench.checking.probe import CheckResult
from oclbench.data.store import Store
from oclbench.execution.executors import slurm_for
from oclbench.execution.job import JobConfig
from oclbench.execution.resources import Resources
from oclbench.execution.signals import stoppable
from oclbench.execution.slots import check_spelling
from oclbench.execution.workspace import Workspace
from oclbench.specs.selection import Selection
from oclbench.support.errors import InputError
from oclbench.support.files import require_writable
from oclbench.support.reporter import Reporter
from oclbench.training.registry import load_registry


@command
def check(
    method: Methods = (),
    *,
    add_ons: Methods = (),
    settings: Mapping[str, Any] | None = None,
    plugins: Plugins = (),
    data: StrPath | None = None,
    offline: bool | None = None,
) -> pd.DataFrame:
    """A row for each test of `bench check`, whose `status` is `ok`, `declared`, `skipped`, `warning` or `failed`."""
    selection, resources = selection_of(method, add_ons, settings, plugins), Resources.of(data=data, offline=offline)
    return pd.DataFrame(each.check_row() for each in check_selection(selection, resources, NOTEBOOK, lambda _: None))


@command
def doctor(
    device: str = "auto",
    *,
    plugins: Plugins = (),
    results: StrPath = "results",
    data: StrPath | None = None,
    **more: Any,
) -> pd.DataFrame:
    """A row for each check of `bench doctor`. The frame's `attrs` hold the rest of its `--json`."""
    diagnosis = diagnose(
        Resources.of(device=device, results=results, data=data, **more), plugins, NOTEBOOK, lambda _: None
    )
    frame = pd.DataFrame(each.doctor_row() for each in diagnosis.checks)
    frame.attrs = {name: value for name, value in vars(diagnosis).items() if name != "checks"}
    frame.attrs["passed"] = diagnosis.passed
    return frame


@stoppable()
def diagnose(
    resources: Resources, plugins: Plugins, listener: Reporter, show: Callable[[Diagnosis], None]
) -> Diagnosis:
    """Tests a device, here or in a Slurm job. `show` is given the findings so far."""
    check_spelling(resources.device)
    slurm = slurm_for(resources, JobConfig(Store(resources.data), Workspace(resources.results)), listener)
    registry = load_registry(plugins_of(plugins), listener)
    if slurm is None:
        return Examination(registry, resources.device, resources.threads)(show)

    require_writable(resources.results, "results")
    submitted = []

    def announce(job_id: str) -> None:
        submitted.append(job_id)
        listener.warn(f"submitted job {job_id}, and waiting for it. Ctrl-C cancels it.")

    try:
        return slurm.ask(Examination(registry, slurm.device, slurm.threads), announce)
    except InputError as error:
        if not submitted:
            raise
        remedy = "Check the container, the time limit, and the site file's `setup`"
        return Diagnosis(checks=[CheckResult("failed", str(error), "job", "A Slurm job runs oclbench", remedy)])


@one_thread()
def check_selection(
    selection: Selection, resources: Resources, listener: Reporter, show: Callable[[CheckResult], None]
) -> list[CheckResult]:
    """Tests the selected methods. `show` is given each result as it comes."""
    return run_checks(
        load_registry(selection.plugins, listener),
        selection.methods,
        selection.add_ons,
        selection.overrides,
        resources.data,
        prepare=lambda setup: ready_backbones([setup], listener, offline=resources.offline),
        on_result=show,
    )
