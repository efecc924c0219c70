"""The checks that run in a worker on the device, and what to do when one fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oclbench.checking import repeatability
from oclbench.checking.checks import run_check
from oclbench.checking.doctor.findings import Finding
from oclbench.checking.probe import CheckResult, Probe, failed, ok
from oclbench.execution.slots import Slot
from oclbench.support.errors import InputError, without_folders
from oclbench.support.wording import some
from oclbench.training.device import CPU, configure
from oclbench.training.graphs.cuda_graph import CudaGraph
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.interface.augmentation import Augmentation, UnboundedAugmentation
from oclbench.training.learner import Learner
from oclbench.training.registry import Registry
from oclbench.training.state.clones import freeze, thaw
from oclbench.training.state.walk import held
from oclbench.training.stream import Rows

_PIXEL_TOLERANCE = 1e-3  # a quarter of one level in 255
# Rounding tips a few ReLUs: two CPU libraries differ by up to 1% in an update of ResNet-18.
_STEP_TOLERANCE = 0.05
_MOST_OUTLIERS = 2  # it can also tip a method's choice of samples
_MANY_WEIGHTS, _STEPS_WITH_MANY = 10**6, 2  # in each task; the CPU is slow on such a network
_MOST_NAMED = 4
_SMALL_NETWORK = {"network": "tiny"}
_OTHER_SOFTWARE = "Try another GPU, driver or PyTorch version, and report this screen as a bug"
_OWN_METHOD = "For a method of your own, `bench check --plugin FILE` says more"


class NotComparableError(Exception):
    pass


def augmentation_agrees(device: torch.device) -> CheckResult:
    for size in (32, 64, 224):
        pixels = np.random.default_rng(size).integers(0, 256, (8, size, size, 3), np.uint8)
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255  # channels-last, as in a run
        for kind, pipeline, inputs in (
            ("crop-flip", Augmentation, images),
            ("full", Augmentation, images),
            ("full", UnboundedAugmentation, 4 * images - 2),
        ):
            ours, cpus = (_views(pipeline(kind, np.random.default_rng(0)), inputs, each) for each in (device, CPU))
            if not (gap := (ours - cpus).abs().max()) <= _PIXEL_TOLERANCE:
                return failed(f"`{kind}` differs by {gap:.2g} on {size}-pixel images")
    return ok()


def _views(augment: Augmentation, images: Tensor, device: torch.device) -> Tensor:
    """Several batches, since each has one order of colour adjustments."""
    return torch.cat([augment(images.to(device)).cpu() for _ in range(3)])


def steps_agree(probe: Probe) -> CheckResult:
    gaps = step_gaps(probe)
    far = [gap for gap in gaps if not gap <= _STEP_TOLERANCE]
    if len(far) > _MOST_OUTLIERS or not np.isfinite(gaps).all():
        return failed(f"{len(far)} of {len(gaps)} steps differ, by up to {np.max(far):.0%}")
    return ok()


def step_gaps(probe: Probe) -> list[float]:
    """For each step, the largest relative difference in its loss, its update, or the predictions after it."""
    gaps: list[float] = []

    def step(rows: Rows) -> None:
        if reference.context.step_in_task or not reference.context.task:  # or it shows what the task's end left
            thaw(learner, freeze(reference, []))
        cpus = _step(probe, reference, rows)
        if not torch.equal(drawn, torch.get_rng_state()):  # as dropout does; a GPU draws other numbers
            raise NotComparableError
        gaps.append(float(np.max([_gap(*pair) for pair in zip(_step(probe, learner, rows), cpus, strict=True)])))

    def end_task() -> None:
        thaw(learner, freeze(reference, []))
        reference.end_task()
        learner.end_task()

    with probe.learner(CPU) as reference, probe.learner() as learner:
        if any(isinstance(value, torch.Generator) for _, value in held(reference.method)):
            raise NotComparableError
        drawn = torch.get_rng_state()
        if len(_weights(reference)) > _MANY_WEIGHTS:
            reference.stream.phases = [batches[:_STEPS_WITH_MANY] for batches in reference.stream.phases]
        reference.train(step, end_task, until=reference.stream.steps)
    return gaps


def _step(probe: Probe, learner: Learner, rows: Rows) -> list[Tensor]:
    before = _weights(learner)
    with learner.tracer.diverted() as traced:
        learner.step(rows)
    _, loss, _ = traced[-1]
    return [loss.cpu(), _weights(learner) - before, probe.scores(learner, every=60).cpu().nan_to_num(torch.nan, 0, 0)]


def _weights(learner: Learner) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in learner.method.network.parameters()]).cpu()


def _gap(ours: Tensor, cpus: Tensor) -> float:
    return float((ours - cpus).norm() / cpus.norm().clamp_min(1e-4))


def graph_equals_eager(probe: Probe, new_graph: Callable[[torch.device], CudaGraph] = CudaGraph) -> CheckResult:
    """A run checks a graph's first replays itself. This sees the later ones too."""
    with probe.learner() as learner:
        graphs = GraphedSteps(learner, lambda _: None, new_graph)
        learner.train(graphs.step)
        outcome = probe.bits(learner)
    if graphs.fault:
        return failed(graphs.fault)
    if not graphs.replayed:
        raise NotComparableError
    return ok() if outcome == probe.plain_outcome else failed("the run ends with other bits")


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
    full_size = [("er on resnet18", "er", {"network": "resnet18", "width": 0})]
    return [
        *((name, name, _SMALL_NETWORK) for name in registry.methods),
        *((f"er+{name}", f"er+{name}", _SMALL_NETWORK) for name in registry.add_ons),
        ("grouped fairocl", "fairocl", _SMALL_NETWORK | {"gradients": "grouped"}),
        *((f"er on {name}", "er", {"network": name}) for name in registry.architectures),
        *(full_size if device.type == "cuda" else []),
    ]
