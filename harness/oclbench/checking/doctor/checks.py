"""The checks that run in a worker on the device, and what to do when one fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from oclbench.checking import repeatability
from oclbench.checking.checks import run_check
from oclbench.checking.doctor.agreement import NotComparableError, augmentation_agrees, graph_equals_eager, steps_agree
from oclbench.checking.doctor.findings import Finding
from oclbench.checking.probe import Probe
from oclbench.checking.verdicts import CheckResult
from oclbench.execution.slots import Slot
from oclbench.specs.settings import Settings
from oclbench.support.errors import InputError, without_folders
from oclbench.support.wording import some
from oclbench.training.device import configure
from oclbench.training.registry import Registry

_MOST_NAMED = 4
_SMALL_NETWORK = {"network": "tiny"}
_OTHER_SOFTWARE = "Try another GPU, driver or PyTorch version, and report this screen as a bug"
_OWN_METHOD = "For a method of your own, `bench check --plugin FILE` says more"


@dataclass(frozen=True)
class Check:
    claim: str
    remedy: str
    needs_gpu: bool = False
    of_method: Callable[[Probe], CheckResult] | None = None
    protocol: str = "fairocl"
    without_tf32: bool = False
    left_out: str = ""  # what holds for the methods that it cannot judge
    ends_at_a_failure: bool = False


CHECKS = {
    "augmentation": Check("The augmentation agrees with the CPU's", f"Do not train here. {_OTHER_SOFTWARE}", True),
    # Adam turns a gradient's rounding into a whole step, so this protocol is one with SGD.
    "steps": Check(
        "Each method's steps agree with the CPU's (TF32 off)",
        f"Do not train these here. {_OTHER_SOFTWARE}. {_OWN_METHOD}",
        True,
        steps_agree,
        "demo",
        without_tf32=True,
        left_out="drawing from torch's generators",
    ),
    "repeat": Check("A run repeats bit for bit", f"{_OWN_METHOD}. {_OTHER_SOFTWARE}", False, repeatability.repeats),
    "resume": Check("A run resumes bit for bit", f"{_OWN_METHOD}. {_OTHER_SOFTWARE}", False, repeatability.resumes),
    "graphs": Check(
        "A captured graph equals eager steps",
        "Leave out --graphs; runs without it are not affected",
        True,
        graph_equals_eager,
        left_out="never captured",
        ends_at_a_failure=True,  # a failed capture can break CUDA for the methods after it
    ),
}


def perform(name: str, slot: Slot, registry: Registry) -> Finding:
    configure(slot.device, slot.threads)
    return judge(name, slot.device, registry)


def judge(name: str, device: torch.device, registry: Registry) -> Finding:
    check = CHECKS[name]
    if check.of_method is None:
        verdict = augmentation_agrees(device)
        if verdict.status == "failed":
            return Finding(name, check.claim, "failed", verdict.detail, check.remedy)
        return Finding(name, check.claim, "ok")
    verdicts = {}
    for label, probe in _probes(device, check.protocol, check.without_tf32, registry).items():
        verdicts[label] = found = _verdict(check, probe)
        if check.ends_at_a_failure and found and found.status == "failed":
            break
    judged = {label: verdict for label, verdict in verdicts.items() if verdict}
    if failures := [label for label, verdict in judged.items() if verdict.status in ("failed", "skipped")]:
        detail = f"{some(failures, _MOST_NAMED)}: {without_folders(judged[failures[0]].detail)[:240].removesuffix('.')}"
        return Finding(name, check.claim, "failed", detail, check.remedy)
    others = [label for label in verdicts if label not in judged]
    left_out = f"; {check.left_out or 'unable to run on its settings'}: {some(others, _MOST_NAMED)}" if others else ""
    return Finding(name, check.claim, "ok" if judged else "skipped", f"{len(judged)} methods and variants{left_out}")


def _verdict(check: Check, probe: Probe) -> CheckResult | None:
    """None if the check does not apply to the method."""
    assert check.of_method
    try:
        return run_check(check.of_method, probe, passing_on=(NotComparableError, InputError))
    except (NotComparableError, InputError):
        return None


@cache  # a probe keeps its plain run, with which three checks compare
def _probes(device: torch.device, protocol: str, without_tf32: bool, registry: Registry) -> dict[str, Probe]:
    exact = {"tf32": False} if without_tf32 else {}
    return {
        label: Probe(registry.find_method(name), device, protocol, registry, Path(), **own | exact)
        for label, name, own in _subjects(device, registry)
    }


def _subjects(device: torch.device, registry: Registry) -> list[tuple[str, str, dict[str, Any]]]:
    """Each method on a small network, the variants with kernels of their own, and the networks that runs use."""
    usual = Settings()
    full_size = [("er on resnet18", "er", {"network": usual.network, "width": usual.width})]
    return [
        *((name, name, _SMALL_NETWORK) for name in registry.methods),
        *((f"er+{name}", f"er+{name}", _SMALL_NETWORK) for name in registry.add_ons),
        ("grouped fairocl", "fairocl", _SMALL_NETWORK | {"gradients": "grouped"}),
        *((f"er on {name}", "er", {"network": name}) for name in registry.architectures),
        *(full_size if device.type == "cuda" else []),
    ]
