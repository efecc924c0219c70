"""`bench doctor`: tests a device before a long job. It works in workers like a run's, so a crash is reported too."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oclbench.checking import repeatability
from oclbench.checking.checks import Check, run_check
from oclbench.checking.probe import CheckResult, Probe, failed, ok
from oclbench.data.store import Store
from oclbench.execution.estimate import estimate_seconds
from oclbench.execution.local.pool import Pool, free_memory, measure_memory
from oclbench.execution.local.worker import Worker
from oclbench.execution.slots import Slot, make_slots
from oclbench.planning.plan import make_plan
from oclbench.specs.backbones import RANDOM_VIT
from oclbench.specs.runs import RunSpec
from oclbench.specs.selection import Selection
from oclbench.support.errors import InputError, first_line, without_folders
from oclbench.support.values import grouped
from oclbench.support.wording import some
from oclbench.training.device import CPU, configure, device_name, environment, require_usable
from oclbench.training.graphs.cuda_graph import CudaGraph
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.interface.augmentation import Augmentation, UnboundedAugmentation
from oclbench.training.learner import Learner
from oclbench.training.registry import Registry
from oclbench.training.state.clones import freeze, thaw
from oclbench.training.state.walk import held
from oclbench.training.stream import Rows

_MOST_NAMED = 4
_SMALL_NETWORK = {"network": "tiny"}
_RANDOM_VIT = {"network": RANDOM_VIT.name}
_OTHER_SOFTWARE = "Try another GPU, driver or PyTorch version, and report this screen as a bug"
_OWN_METHOD = "For a method of your own, `bench check --plugin FILE` says more"
_MORE_MEMORY = "If memory ran out, choose a larger or emptier device, or leave out a dataset with `bench run --dataset`"

_PIXEL_TOLERANCE = 1e-3  # a quarter of one level in 255
# Rounding tips a few ReLUs: two CPU libraries differ by up to 1% in an update of ResNet-18.
_STEP_TOLERANCE = 0.05
_MOST_OUTLIERS = 2  # it can also tip a method's choice of samples
_MANY_WEIGHTS, _STEPS_WITH_MANY = 10**6, 2  # in each task; the CPU is slow on such a network


@dataclass
class Diagnosis:
    """All that `bench doctor` found out about a device. It is meant for a bug report, so names no user or folder."""

    device: str = "unknown"
    environment: dict[str, str] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    gpus: int = 0
    runs_at_once: dict[str, int] = field(default_factory=dict)  # of FairOCL, by dataset
    table_1_runs: int = 0
    table_1_seconds: float | None = None

    @property
    def passed(self) -> bool:
        return all(check.status != "failed" for check in self.checks)

    def as_json(self) -> dict[str, Any]:
        return {"passed": self.passed} | asdict(self) | {"checks": [check.doctor_row() for check in self.checks]}


@dataclass(frozen=True)
class DeviceCheck:
    """A claim about the device, the remedy if it is false, and the check that each method must pass for it."""

    claim: str
    remedy: str
    of_method: Check | None = None  # None for the augmentation, which involves no method
    needs_gpu: bool = True
    protocol: str = "fairocl"
    without_tf32: bool = False
    left_out: str = "unable to run on its settings"  # what holds for the methods that it cannot judge
    ends_at_a_failure: bool = False


@dataclass(frozen=True)
class Examination:
    """The doctor's work, as a value that can be called here or sent to a Slurm job."""

    registry: Registry
    device: str
    threads: int

    def __call__(self, show: Callable[[Diagnosis], None] = lambda _: None) -> Diagnosis:
        """Runs every check. `show` is called after each, so that a job which runs out of time has said what it knew."""
        diagnosis = Diagnosis(environment=environment(CPU))
        try:
            pool = Pool(make_slots(self.device, None, self.threads, one_per_device=False))
        except InputError as error:
            diagnosis.checks.append(_convolution(str(error)))
            return diagnosis
        try:
            _try_devices(pool, diagnosis)
            if pool.usable:
                for name in CHECKS:
                    show(diagnosis)
                    diagnosis.checks.append(self._check(name, pool.usable[0]))
                show(diagnosis)
                _measure(pool, diagnosis)
        finally:
            pool.stop()
        return diagnosis

    def _check(self, name: str, worker: Worker) -> CheckResult:
        check = CHECKS[name]
        if check.needs_gpu and worker.slot.gpu is None:
            return CheckResult("skipped", "it needs a GPU", name, check.claim)
        try:
            result = worker.submit(_judge_in_worker, name, worker.slot, self.registry).result()
        except Exception as error:
            result = failed(_cause(error))
        if result.status != "failed":
            return CheckResult(result.status, result.detail, name, check.claim)
        worker.stop()  # after a CUDA error, a process is of no further use
        return CheckResult("failed", result.detail, name, check.claim, check.remedy)


def _try_devices(pool: Pool, diagnosis: Diagnosis) -> None:
    """Tries a convolution on every GPU. Those that fail are named by number, since a UUID identifies the machine."""
    reasons, gpus = pool.try_gpus(), [worker.slot.gpu for worker in pool.workers]
    places = grouped((place for place, gpu in enumerate(gpus) if gpu in reasons), lambda place: reasons[gpus[place]])
    troubles = [f"GPU {', '.join(map(str, numbers))}: {reason}" for reason, numbers in places.items()]
    diagnosis.gpus = len(pool.gpus - {None})
    for worker in pool.usable[:1]:
        try:
            diagnosis.device, diagnosis.environment = worker.submit(_describe, worker.slot).result()
        except Exception as error:
            troubles.append(f"{_cause(error)}. Reinstall PyTorch")
            for each in pool.usable:
                pool.retire(each, troubles[-1])
    diagnosis.checks.append(_convolution(". ".join(troubles)))


def _convolution(trouble: str) -> CheckResult:
    """The first check's result. The first sentence of `trouble` is the cause, and the rest is the remedy."""
    cause, _, remedy = trouble.removesuffix(".").partition(". ")
    return CheckResult("failed" if trouble else "ok", cause, "convolution", "The device runs a convolution", remedy)


def _describe(slot: Slot) -> tuple[str, dict[str, str]]:
    require_usable(slot.device)
    return device_name(slot.device), environment(slot.device)


def _cause(error: Exception) -> str:
    return _shareable(f"{type(error).__name__}: {first_line(error)}")


def _shareable(text: str) -> str:
    return without_folders(text)[:240].removesuffix(".")


def _judge_in_worker(name: str, slot: Slot, registry: Registry) -> CheckResult:
    configure(slot.device, slot.threads)
    return judge(CHECKS[name], slot.device, registry)


def judge(check: DeviceCheck, device: torch.device, registry: Registry) -> CheckResult:
    """Runs a check on every method, and sums up the results in one."""
    if check.of_method is None:
        return augmentation_agrees(device)
    judged, others = {}, []
    for label, probe in _probes(device, check.protocol, check.without_tf32, registry).items():
        try:
            judged[label] = result = run_check(check.of_method, probe, passing_on=(NotComparableError, InputError))
        except (NotComparableError, InputError):
            others.append(label)
            continue
        if check.ends_at_a_failure and result.status == "failed":
            break
    if failures := [label for label, result in judged.items() if result.status in ("failed", "skipped")]:
        return failed(f"{some(failures, _MOST_NAMED)}: {_shareable(judged[failures[0]].detail)}")
    left_out = f"; {check.left_out}: {some(others, _MOST_NAMED)}" if others else ""
    return CheckResult("ok" if judged else "skipped", f"{len(judged)} methods and variants{left_out}")


@cache  # a probe keeps its plain run, with which three checks compare
def _probes(device: torch.device, protocol: str, without_tf32: bool, registry: Registry) -> dict[str, Probe]:
    exact = {"tf32": False} if without_tf32 else {}
    return {
        label: Probe(registry.find_method(name), device, protocol, registry, Path(), **own | exact)
        for label, name, own in _subjects(device, registry)
    }


def _subjects(device: torch.device, registry: Registry) -> list[tuple[str, str, dict[str, Any]]]:
    """Each method on a small network, the variants with kernels of their own, and the networks that runs use."""
    methods = registry.runnable_methods.items()
    full_size = [("er on resnet18", "er", {"network": "resnet18", "width": 0})]
    return [
        *((name, name, _RANDOM_VIT if each.needs_backbone else _SMALL_NETWORK) for name, each in methods),
        *((f"er+{name}", f"er+{name}", _SMALL_NETWORK) for name in registry.add_ons),
        ("grouped fairocl", "fairocl", _SMALL_NETWORK | {"gradients": "grouped"}),
        *((f"er on {name}", "er", {"network": name}) for name in registry.architectures),
        *(full_size if device.type == "cuda" else []),
    ]


def _measure(pool: Pool, diagnosis: Diagnosis) -> None:
    worker, runs = pool.usable[0], table_1()
    try:
        diagnosis.runs_at_once, seconds = worker.submit(_capacity, runs, worker.slot, len(pool.usable)).result()
    except Exception as error:
        diagnosis.checks.append(
            CheckResult("failed", _cause(error), "capacity", "Table 1 can be measured", _MORE_MEMORY)
        )
    else:
        diagnosis.table_1_runs, diagnosis.table_1_seconds = len(runs), seconds / len(pool.usable)


def table_1() -> list[RunSpec]:
    with TemporaryDirectory() as no_data:
        return make_plan(Selection(tables=["1"]), Store(Path(no_data))).runs


def _capacity(runs: list[RunSpec], slot: Slot, cpu_slots: int) -> tuple[dict[str, int], float]:
    """In a worker: how many runs of FairOCL fit, by dataset; and the seconds of all the runs, one after another."""
    setups = list({run.setup.id: run.setup for run in runs}.values())
    largest = {setup.data.name: setup for setup in setups if setup.method == "fairocl"}
    fit = {
        name: max(1, measure_memory(setup, slot).how_many_fit(free_memory(slot))) if slot.gpu else cpu_slots
        for name, setup in largest.items()
    }
    seconds = estimate_seconds(setups, slot, quickly=slot.gpu is None)
    return fit, sum(seconds[run.setup.id] for run in runs)


class NotComparableError(Exception):
    """The comparison does not apply to this method."""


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
    """Several augmented batches, since each has one order of colour adjustments."""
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
    """Compares a whole graphed run with an eager one. A run itself checks only a graph's first replays."""
    with probe.learner() as learner:
        graphs = GraphedSteps(learner, lambda _: None, new_graph)
        learner.train(graphs.step)
        outcome = probe.bits(learner)
    if graphs.fault:
        return failed(graphs.fault)
    if not graphs.replayed:
        raise NotComparableError
    return ok() if outcome == probe.plain_outcome else failed("the run ends with other bits")


CHECKS = {
    "augmentation": DeviceCheck("The augmentation agrees with the CPU's", f"Do not train here. {_OTHER_SOFTWARE}"),
    "steps": DeviceCheck(
        "Each method's steps agree with the CPU's (TF32 off)",
        f"Do not train these here. {_OTHER_SOFTWARE}. {_OWN_METHOD}",
        steps_agree,
        protocol="demo",  # it uses SGD; Adam would turn a gradient's rounding into a whole step
        without_tf32=True,
        left_out="drawing from torch's generators",
    ),
    "repeat": DeviceCheck(
        "A run repeats bit for bit", f"{_OWN_METHOD}. {_OTHER_SOFTWARE}", repeatability.repeats, needs_gpu=False
    ),
    "resume": DeviceCheck(
        "A run resumes bit for bit", f"{_OWN_METHOD}. {_OTHER_SOFTWARE}", repeatability.resumes, needs_gpu=False
    ),
    "graphs": DeviceCheck(
        "A captured graph equals eager steps",
        "Leave out --graphs; runs without it are not affected",
        graph_equals_eager,
        left_out="never captured",
        ends_at_a_failure=True,  # a failed capture can break CUDA for the methods after it
    ),
}
