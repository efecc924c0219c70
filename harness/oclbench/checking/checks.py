"""`bench check`: the checks, each under the claim that it tests, and what they are run on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from oclbench.checking import fair_play, guard, learning, repeatability
from oclbench.checking.guard import GuardError
from oclbench.checking.probe import CheckResult, Probe, UnrepeatableError, failed
from oclbench.networks import Architecture
from oclbench.planning.keys import canonical, for_method
from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import Setup
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.wording import spelt
from oclbench.training.interface.add_on import AddOn
from oclbench.training.interface.buffer import BufferPolicy
from oclbench.training.interface.method import Method
from oclbench.training.interface.needs import UndeclaredError
from oclbench.training.registry import Registry
from oclbench.training.state.snapshots import SnapshotError

Check = Callable[[Probe], CheckResult]

REPEATS, RESUMES = "The same seed gives the same bits", "Resuming mid-task is exact"
INPUTS = "Its id covers the files that it reads"
DETERMINISM = "It runs in CUDA's deterministic mode"

CHECKS: dict[str, Check] = {
    "It learns": learning.learns,
    REPEATS: repeatability.repeats,
    RESUMES: repeatability.resumes,
    "Evaluating changes nothing": repeatability.evaluation_is_harmless,
    "A task's end leaves BatchNorm's statistics alone": repeatability.task_end_keeps_statistics,
    "Its own parameters move": learning.parameters_move,
    "Each option has an effect": learning.options_matter,
    "It sees each stream sample once": fair_play.sees_samples_once,
    "It keeps no more than its buffer": fair_play.keeps_to_its_buffer,
    "A step's work does not grow with the buffer": fair_play.replay_is_bounded,
    "It gets no task identity": fair_play.is_blind_to_tasks,
    "It scores each test image alone": fair_play.predicts_images_alone,
    INPUTS: repeatability.reads_only_declared_files,
    "Its step is free of read-backs": guard.never_reads_back,
    DETERMINISM: guard.method_is_deterministic,
}
_POLICY_CHECKS = {claim: CHECKS[claim] for claim in (REPEATS, RESUMES, INPUTS)}


def run_checks(
    registry: Registry,
    methods: Sequence[str],
    add_ons: Sequence[str],
    settings: Mapping[str, Any],
    data_folder: Path,
    *,
    prepare: Callable[[Setup], object],
    on_result: Callable[[CheckResult], object],
) -> list[CheckResult]:
    """Checks the named methods (or `all`, or else the plug-ins'), and the plug-ins' networks and buffer policies.

    If there are `settings`, `prepare` is first given each subject's setup, to get any pretrained weights ready.
    """
    is_all = "all" in map(str.lower, methods)
    chosen, sgd, er = _methods(registry, methods, add_ons, is_all), registry.methods["sgd"], registry.methods["er"]
    exact = canonical(settings, chosen or [er], registry)

    def probe(method: type[Method], **own: Any) -> Probe:
        new = partial(Probe, method, registry=registry, data_folder=data_folder, **for_method(exact, method) | own)
        if exact:  # refused here if they are wrong, and not by each check in turn
            prepare(new().spec().setup)
        return new()

    subjects = {method.name: (probe(method), CHECKS) for method in chosen}
    for name in registry.architectures if is_all else registry.given(Architecture):
        checks: dict[str, Check] = {
            INPUTS: partial(repeatability.network_reads_only_declared_files, name=name),
            DETERMINISM: partial(guard.network_is_deterministic, name=name),
        }
        subjects[f"network {name}"] = probe(sgd), checks
    for name in registry.given(BufferPolicy):
        subjects[f"buffer policy {name}"] = probe(er, buffer_policy=name), _POLICY_CHECKS
    if not subjects:
        raise InputError(f"Name a method, or `all`, or give a file of your own with {flag('plugins')}.")

    results = []
    for subject, (own_probe, checks) in subjects.items():
        for claim, check in checks.items():
            results.append(replace(run_check(check, own_probe), subject=subject, claim=claim))
            on_result(results[-1])
    return results


def _methods(registry: Registry, named: Sequence[str], add_ons: Sequence[str], is_all: bool) -> list[type[Method]]:
    """The methods and pairs to check. An add-on that is given no host is tried on ER."""
    names = list(registry.runnable_methods) if is_all else named or registry.given(Method)
    alone = [name for name in names if spelt(name, registry.add_ons) and not spelt(name, registry.methods)]
    hosts, er = [registry.find_method(name) for name in names if name not in alone], registry.find_method("er")
    if add_ons:
        hosts = [registry.with_add_ons(host, stack) for host in hosts or [er] for stack in add_ons]
    elif is_all or not named:
        alone = list(registry.add_ons) if is_all else registry.given(AddOn)
    return [*hosts, *(registry.with_add_ons(er, name) for name in alone)]


def run_check(check: Check, probe: Probe, *, passing_on: tuple[type[Exception], ...] = ()) -> CheckResult:
    """Runs one check. An error in the method fails it, unless the error is one of `passing_on`."""
    try:
        return check(probe)
    except passing_on:
        raise
    except UnrepeatableError:
        return CheckResult("skipped", "this compares two runs, which differ anyway")
    except (UndeclaredError, SnapshotError, GuardError) as error:  # ours, whose messages need no class name
        return failed(describe_error(error).removeprefix(f"{type(error).__name__}: "))
    except Exception as error:
        return failed(f"it raised {describe_error(error)}")
