"""Checks that nothing but the spec and the seed decides a run's bits."""

import io
from typing import Any

import torch

from oclbench.checking.causes import cause_of_difference, drawn_on_import
from oclbench.checking.probe import STEPS, Probe
from oclbench.checking.verdicts import CheckResult, failed, ok
from oclbench.training.learner import Learner

_INTERRUPTIONS = (3, 2 * STEPS + 7)  # in the first task, and late in the third


def repeats(probe: Probe) -> CheckResult:
    for plugin in probe.spec().setup.plugins:
        if plugin.is_file and (name := drawn_on_import(plugin)):
            return failed(f"{name} is drawn as the file is loaded, with no seed. Draw it in `setup`")
    return ok() if probe.is_repeatable else failed(f"two runs differ: {cause_of_difference(probe)}")


def saved_and_loaded(learner: Learner) -> dict[str, Any]:
    """A snapshot that has been through a file."""
    torch.save(learner.snapshot(), file := io.BytesIO())
    snapshot: dict[str, Any] = torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)
    return snapshot


def resumes(probe: Probe) -> CheckResult:
    for step in _INTERRUPTIONS:
        with probe.learner() as learner:
            learner.train(until=step)
            snapshot = saved_and_loaded(learner)
        with probe.learner() as learner:
            learner.restore(snapshot)
            learner.train()
            if probe.differs(probe.bits(learner)):
                return failed(
                    f"a run resumed after step {step} ends differently. Keep all state in attributes, "
                    "not in closures, iterators or `.grad`"
                )
    return ok()


def evaluation_is_harmless(probe: Probe) -> CheckResult:
    if not probe.differs(probe.outcome(after_step=lambda learner: probe.scores(learner, every=40))):
        return ok()
    return failed("a run evaluated after every step ends differently. `predictor` must change and draw nothing")


def task_end_keeps_statistics(probe: Probe) -> CheckResult:
    with probe.learner() as learner:
        before = _statistics(learner)
        for rows in learner.steps():
            if rows is None and not all(map(torch.equal, before, _statistics(learner))):
                return failed("they moved. Make its passes inside `with self.network.evaluating():`")
            before = _statistics(learner)
    return ok()


def _statistics(learner: Learner) -> list[torch.Tensor]:
    return [statistic.clone() for statistic in learner.method.network.buffers()]
