"""Tests methods and networks for the bugs that a plain run hides."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from oclbench.checking.checks import CHECKS, DETERMINISM, INPUTS, POLICY_CHECKS, Check, run_check
from oclbench.checking.determinism import network_is_deterministic
from oclbench.checking.probe import Probe
from oclbench.checking.repeatability import network_reads_only_declared_files
from oclbench.networks import Architecture
from oclbench.planning.keys import canonical, for_method
from oclbench.support.errors import ArgumentError
from oclbench.support.wording import spelt
from oclbench.training.interface.add_on import AddOn
from oclbench.training.interface.buffer import BufferPolicy
from oclbench.training.interface.method import Method
from oclbench.training.registry import Registry
from oclbench.workflows.backbones import ready_backbones
from oclbench.workflows.listener import Listener
from oclbench.workflows.plugins import load_plugins
from oclbench.workflows.requests import CheckRequest
from oclbench.workflows.threads import one_thread


@dataclass(frozen=True)
class Checked:
    subject: str
    claim: str
    status: Literal["ok", "declared", "skipped", "warning", "failed"]
    detail: str


def check(request: CheckRequest, listener: Listener) -> list[Checked]:
    subjects, found = _subjects(request, load_plugins(request, listener)[0], listener), []
    if not subjects:
        raise ArgumentError("method", "name one, or `all`, or give a file of your own with {other}.", "plugins")
    with one_thread():
        for subject, (probe, checks) in subjects.items():
            for claim, each in checks.items():
                result = run_check(each, probe)
                found.append(Checked(subject, claim, "warning" if result.only_warns else result.status, result.detail))
                listener.checked(found[-1])
    return found


def _methods(request: CheckRequest, registry: Registry, is_all: bool) -> list[type[Method]]:
    """An add-on that is given no host is tried on ER."""
    names = list(registry.methods) if is_all else request.method or registry.given(Method)
    alone = [name for name in names if spelt(name, registry.add_ons) and not spelt(name, registry.methods)]
    hosts, er = [registry.find_method(name) for name in names if name not in alone], registry.find_method("er")
    if request.add_ons:
        hosts = [registry.with_add_ons(host, stack) for host in hosts or [er] for stack in request.add_ons]
    elif is_all or not request.method:
        alone = list(registry.add_ons) if is_all else registry.given(AddOn)
    return [*hosts, *(registry.with_add_ons(er, name) for name in alone)]


def _subjects(
    request: CheckRequest, registry: Registry, listener: Listener
) -> dict[str, tuple[Probe, dict[str, Check]]]:
    known = registry.methods
    is_all = "all" in map(str.lower, request.method)
    networks = registry.architectures if is_all else registry.given(Architecture)
    methods = _methods(request, registry, is_all)
    settings = canonical(request.settings, methods or [known["er"]], registry)

    def probe(method: type[Method], **own: Any) -> Probe:
        new = partial(Probe, method, registry=registry, data_folder=request.data, **for_method(settings, method) | own)
        if settings:  # refused here if they are wrong, and not by each check in turn
            ready_backbones([new().spec().setup], listener, offline=request.offline)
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
