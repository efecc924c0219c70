"""The doctor's comparisons: a device against the CPU, and a CUDA graph against eager steps."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from oclbench.checking.probe import Probe
from oclbench.checking.results import CheckResult, failed, ok
from oclbench.training.device import CPU
from oclbench.training.graphs.cuda_graph import CudaGraph
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.interface.augmentation import Augmentation, UnboundedAugmentation
from oclbench.training.learner import Learner
from oclbench.training.state.clones import freeze, thaw
from oclbench.training.state.walk import held
from oclbench.training.stream import Rows

_PIXEL_TOLERANCE = 1e-3  # a quarter of one level in 255
# Rounding tips a few ReLUs: two CPU libraries differ by up to 1% in an update of ResNet-18.
_STEP_TOLERANCE = 0.05
_MOST_OUTLIERS = 2  # it can also tip a method's choice of samples
_MANY_WEIGHTS, _STEPS_WITH_MANY = 10**6, 2  # in each task; the CPU is slow on such a network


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
