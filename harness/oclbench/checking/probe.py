"""The short run that every check looks into, and a check's result."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from oclbench.data.store import Store
from oclbench.planning.settings import resolve
from oclbench.specs.backbones import is_pretrained
from oclbench.specs.runs import RunSpec
from oclbench.training.device import CPU, choose_kernels
from oclbench.training.evaluation import predicting
from oclbench.training.feed import Feed
from oclbench.training.interface.batch import Batch
from oclbench.training.interface.method import Method
from oclbench.training.interface.needs import Need
from oclbench.training.learner import Learner
from oclbench.training.randomness import seeded
from oclbench.training.registry import BUILT_IN, Registry

BUFFER = 60
IMAGE_SIZE = 32  # for a network that is checked alone; many cannot take the digits' 16 pixels
# Four tasks, or POCL's weights would hardly move; ten steps, of which its released code idles for six.
TASKS, STEPS = 4, 10
_SMALL = {"width": 4, "replay_batch": 12, "augmentation": "crop-flip"}
_LARGEST_BATCH = 6


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check.

    `declared` is an exception to the rule that the method states in its `needs`. `warning` is a failure that the user
    can work around, so it sets no exit status.
    """

    status: Literal["ok", "declared", "skipped", "warning", "failed"]
    detail: str = ""
    subject: str = ""  # the method or network that was checked; for the doctor, the check's short name
    claim: str = ""
    remedy: str = ""

    def check_row(self) -> dict[str, str]:
        """Its columns in `bench check`'s data frame."""
        return {"subject": self.subject, "claim": self.claim, "status": self.status, "detail": self.detail}

    def doctor_row(self) -> dict[str, str]:
        """Its keys in `bench doctor`'s JSON and data frame."""
        row = self.check_row()
        return {"name": row.pop("subject"), **row, "remedy": self.remedy}


def ok(detail: str = "") -> CheckResult:
    return CheckResult("ok", detail)


def failed(detail: str) -> CheckResult:
    return CheckResult("failed", detail)


def declared(need: Need, detail: str = "") -> CheckResult:
    return CheckResult("declared", f"it declares {need.value}{f' ({detail})' if detail else ''}")


def undeclared(need: Need, detail: str) -> CheckResult:
    return failed(f"{detail}. If that is meant, add Need.{need.name} to `needs`")


class UnrepeatableError(Exception):
    """Two plain runs differ, so no difference between runs says anything."""


class Probe:
    """Makes short runs of one method on the digits, with settings that a check can vary."""

    def __init__(
        self,
        method: type[Method],
        device: torch.device = CPU,
        protocol: str = "demo",
        registry: Registry = BUILT_IN,
        data_folder: Path = Path("data"),
        **settings: Any,
    ) -> None:
        self.method, self.device, self.registry = method, device, registry
        self._protocol, self._data_folder, self._settings = protocol, data_folder, settings
        self._specs: dict[str, RunSpec] = {}
        self.dataset = Store(Path()).load("digits")

    def spec(self, buffer: int = BUFFER, **overrides: Any) -> RunSpec:
        """The run's spec. It is cached, so that the core's reading of a backbone's file is not blamed on the method."""
        if (key := repr((buffer, overrides))) not in self._specs:
            what = self._protocol, self.method, self.dataset.info, buffer, self._settings | overrides
            self._specs[key] = RunSpec(resolve(*what, self.registry, self._data_folder), 0)
        return self._specs[key]

    @contextmanager
    def learner(self, device: torch.device | None = None, buffer: int = BUFFER, **overrides: Any) -> Iterator[Learner]:
        """A new learner on a short stream, in which each task ends with a batch of one sample."""
        settings = self.spec().setup.settings
        small = _SMALL | ({"width": 0} if is_pretrained(settings.network) else {}) | self._settings
        spec = self.spec(buffer, **small | {"batch_size": min(_LARGEST_BATCH, settings.batch_size)} | overrides)
        choose_kernels(device := device or self.device, spec.setup.settings)
        learner = Learner(spec, self.method, self.dataset, device)
        phases = learner.stream.phases[:TASKS]
        steps = STEPS * TASKS // len(phases)
        learner.stream.phases = [[*batches[:steps][:-1], batches[:steps][-1][:1]] for batches in phases]
        with seeded(spec.seed, "training", device):
            yield learner

    def outcome(self, after_step: Callable[[Learner], object] | None = None, **overrides: Any) -> str:
        """The `bits` at the end of a short run."""
        with self.learner(**overrides) as learner:
            for rows in learner.steps():
                if after_step and rows is not None:
                    after_step(learner)
            return self.bits(learner)

    @cached_property
    def plain_outcome(self) -> str:
        return self.outcome()

    @cached_property
    def is_repeatable(self) -> bool:
        return self.outcome() == self.plain_outcome

    def differs(self, outcome: str, plain: str | None = None) -> bool:
        """Whether `outcome` differs from a plain run's. Raises `UnrepeatableError` if plain runs differ too."""
        if (is_different := outcome != (plain or self.plain_outcome)) and not self.is_repeatable:
            raise UnrepeatableError
        return is_different

    def test_images(self, learner: Learner, every: int = 1) -> Batch:
        test = Feed(self.dataset.test, learner.method.settings, learner.context.device, None)
        return test.batch(np.arange(0, len(test.labels), every))

    def scores(self, learner: Learner, every: int = 1) -> Tensor:
        """The method's class scores for the test images."""
        with predicting(learner.method) as predict:
            return predict(self.test_images(learner, every).images)

    def bits(self, learner: Learner) -> str:
        """A hash of the network and of the method's predictions."""
        tensors = [*learner.method.network.state_dict().values(), self.scores(learner, every=10)]
        return hashlib.sha256(b"".join(tensor.detach().cpu().numpy().tobytes() for tensor in tensors)).hexdigest()
