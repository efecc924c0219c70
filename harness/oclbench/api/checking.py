"""`check` and `doctor`: tests a method for the bugs that a plain run hides, and a device before a night's work."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import pandas as pd

from oclbench.api.arguments import Methods, Plugins, StrPath, command, plugins_of, selection_of
from oclbench.api.backbones import ready_backbones
from oclbench.api.notebook import NOTEBOOK
from oclbench.api.preflight import one_thread
from oclbench.api.wording import in_python
from oclbench.checking.checks import CHECKS, DETERMINISM, INPUTS, POLICY_CHECKS, Check, run_check
from oclbench.checking.determinism import network_is_deterministic
from oclbench.checking.doctor.examination import Examination
from oclbench.checking.doctor.findings import Diagnosis, Finding
from oclbench.checking.probe import Probe
from oclbench.checking.repeatability import network_reads_only_declared_files
from oclbench.data.store import Store
from oclbench.execution.executors import slurm_for
from oclbench.execution.job import JobConfig
from oclbench.execution.resources import Resources
from oclbench.execution.signals import stoppable
from oclbench.execution.slots import check_spelling
from oclbench.execution.workspace import Workspace
from oclbench.networks import Architecture
from oclbench.planning.keys import canonical, for_method
from oclbench.specs.selection import Selection
from oclbench.support.errors import ArgumentError, InputError
from oclbench.support.files import require_writable
from oclbench.support.reporter import Reporter
from oclbench.support.wording import spelt
from oclbench.training.interface.add_on import AddOn
from oclbench.training.interface.buffer import BufferPolicy
from oclbench.training.interface.method import Method
from oclbench.training.registry import Registry, load_registry


@dataclass(frozen=True)
class Checked:
    subject: str
    claim: str
    status: Literal["ok", "declared", "skipped", "warning", "failed"]
    detail: str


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
    return pd.DataFrame(map(vars, check_selection(selection, resources, NOTEBOOK, lambda _: None)))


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
    frame = pd.DataFrame(vars(each) | {"remedy": in_python(each.remedy)} for each in diagnosis.checks)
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
        return Diagnosis(checks=[Finding("job", "A Slurm job runs oclbench", "failed", str(error), remedy)])


def check_selection(
    selection: Selection, resources: Resources, listener: Reporter, show: Callable[[Checked], None]
) -> list[Checked]:
    """Tests the selected methods. `show` is given each result as it comes."""
    subjects, found = _subjects(selection, resources, load_registry(selection.plugins, listener), listener), []
    if not subjects:
        raise ArgumentError("method", "name one, or `all`, or give a file of your own with {other}.", "plugins")
    with one_thread():
        for subject, (probe, checks) in subjects.items():
            for claim, each in checks.items():
                result = run_check(each, probe)
                found.append(Checked(subject, claim, "warning" if result.only_warns else result.status, result.detail))
                show(found[-1])
    return found


def _methods(selection: Selection, registry: Registry, is_all: bool) -> list[type[Method]]:
    """An add-on that is given no host is tried on ER."""
    names = list(registry.methods) if is_all else selection.methods or registry.given(Method)
    alone = [name for name in names if spelt(name, registry.add_ons) and not spelt(name, registry.methods)]
    hosts, er = [registry.find_method(name) for name in names if name not in alone], registry.find_method("er")
    if selection.add_ons:
        hosts = [registry.with_add_ons(host, stack) for host in hosts or [er] for stack in selection.add_ons]
    elif is_all or not selection.methods:
        alone = list(registry.add_ons) if is_all else registry.given(AddOn)
    return [*hosts, *(registry.with_add_ons(er, name) for name in alone)]


def _subjects(
    selection: Selection, resources: Resources, registry: Registry, listener: Reporter
) -> dict[str, tuple[Probe, dict[str, Check]]]:
    known = registry.methods
    is_all = "all" in map(str.lower, selection.methods)
    networks = registry.architectures if is_all else registry.given(Architecture)
    methods = _methods(selection, registry, is_all)
    settings = canonical(selection.overrides, methods or [known["er"]], registry)

    def probe(method: type[Method], **own: Any) -> Probe:
        new = partial(
            Probe, method, registry=registry, data_folder=resources.data, **for_method(settings, method) | own
        )
        if settings:  # refused here if they are wrong, and not by each check in turn
            ready_backbones([new().spec().setup], listener, offline=resources.offline)
        return new()

    subjects = {each.name: (probe(each), CHECKS) for each in methods}
    for name in networks:
        checks: dict[str, Check] = {
            INPUTS: partial(network_reads_only_declared_files, name=name),
            DETERMINISM: partial(network_is_deterministic, name=name),
        }
        subjects[f"network {name}"] = probe(known["sgd"]), checks
    for name in registry.given(BufferPolicy):
        subjects[f"buffer policy {name}"] = probe(known["er"], buffer_policy=name), POLICY_CHECKS
    return subjects
