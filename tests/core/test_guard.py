"""Our stand-in for a GPU: every method's step on the `meta` device, under a guard that can fail."""

import numpy as np
import pytest
import torch

from oclbench.checking.guard import GuardError, device_guard
from oclbench.training.device import upload
from oclbench.training.dry_run import DryRun
from oclbench.training.registry import BUILT_IN
from support import spec_of

META = torch.device("meta")


def guarded_step(method, protocol, **overrides):
    sizes = {"batch_size": 1, "replay_batch": 2} if method.name == "mer" else {"batch_size": 4, "replay_batch": 32}
    setup = spec_of(method.name, "digits", 40, protocol=protocol, **sizes | overrides).setup
    dry_run = DryRun(setup, method, META)
    rows = dry_run.skip_to(3)
    meter = dry_run.learner.meter
    meter.forward = meter.backward = 0
    with device_guard():
        dry_run.learner.step(rows)
    return meter


@pytest.mark.parametrize(
    ("name", "protocol", "overrides"),
    [
        *(
            (name, each, {})
            for name in BUILT_IN.methods
            for each in ("fairocl", "pocl")
            if name not in ("gem", "gdumb", "onpro")
        ),
        ("mega", "pocl", {"variant": "i"}),
        ("fairocl", "fairocl", {"weights": "all-tasks", "class_coverage": True, "kd": False}),
        ("er", "fairocl", {"augmentation": "partial", "mean": (0.5, 0.5, 0.5), "standardise_first": True}),
    ],
)
def test_a_step_stays_on_the_device_and_never_waits_for_it(name, protocol, overrides):
    meter = guarded_step(BUILT_IN.find_method(name), protocol, **overrides)
    assert meter.forward > 0
    assert (meter.backward > 0) == (name not in ("ncm", "slda", "randumb", "ranpac"))


def test_gem_reads_back_for_its_quadratic_programme_alone(monkeypatch):
    monkeypatch.setattr("oclbench_methods.gem.gem_weights", lambda gram, _: gram[0])
    assert guarded_step(BUILT_IN.find_method("gem"), "pocl").backward > 0


FAULTS = {
    "item": lambda values: values.sum().item(),
    "branch on a value": lambda values: bool(values.sum() > 0),
    "boolean mask": lambda values: values[values > 0],
    "unique": lambda values: values.unique(),
    "copy to the host": lambda values: values.cpu(),
    "CPU weights": lambda values: torch.ones(3) @ values,
    "CPU index": lambda values: values[torch.arange(2)],
    "list index": lambda values: values[[0, 1]],
    "NumPy index": lambda values: values[np.arange(2)],
    "blocking upload": lambda values: torch.ones(3).to(values.device),
    "tensor from a list": lambda values: torch.tensor([1.0], device=values.device),
    "linalg.solve": lambda values: torch.linalg.solve(values.diag(), values),
    "linalg.eigh": lambda values: torch.linalg.eigh(values.diag()),
}


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_the_guard_rejects(fault):
    values = torch.ones(3, device=META)
    with pytest.raises(GuardError), device_guard():
        fault(values)


def test_the_guard_sees_into_a_methods_backward_pass():
    class ReadsInBackward(BUILT_IN.find_method("er")):
        def descend(self, loss):
            loss.register_hook(lambda gradient: torch.linalg.inv(gradient.view(1, 1)).view(()))
            super().descend(loss)

    with pytest.raises(GuardError, match="waits for the device"):
        guarded_step(ReadsInBackward, "pocl")


def test_the_guard_accepts_uploads_and_unchecked_solves():
    with device_guard():
        values = upload(np.ones(3, np.float32), META)
        assert torch.linalg.solve_ex(values.diag(), values).result.device == META
