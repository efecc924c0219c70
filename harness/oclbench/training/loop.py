"""One run from its spec to its record: train through the stream, and evaluate after each task."""

from collections.abc import Callable

import numpy as np
import torch

from oclbench.base.records import Cost, Record
from oclbench.base.specs import RunSpec
from oclbench.data.store import Dataset
from oclbench.training.device import clock, peak_memory, reset_peak_memory
from oclbench.training.evaluation import DivergedError, Evaluation, evaluate
from oclbench.training.feed import Feed
from oclbench.training.learner import Learner
from oclbench.training.method import Method
from oclbench.training.randomness import seeded_torch
from oclbench.training.state import kept_bytes
from oclbench.training.stream import Rows

_TRACE_POINTS = 100

Progress = Callable[[float], None]


class Run:
    def __init__(self, spec: RunSpec, method: type[Method], dataset: Dataset, device: torch.device) -> None:
        reset_peak_memory(device)
        self.spec = spec
        self.device = device
        self.learner = Learner(spec, method, dataset, device)
        self.test = Feed(dataset.test, spec.setup.settings, device, None)
        self.evaluations: list[Evaluation] = []
        self.cost = Cost()

    def train(self, progress: Progress = lambda _: None) -> Record:
        try:
            with seeded_torch(self.spec.seed, "training", self.device):
                for batches in self.learner.stream.phases:
                    self._train_task(batches, progress)
                    self._evaluate()
        except DivergedError as error:
            return self._record(str(error))
        return self._record(None)

    def _train_task(self, batches: list[Rows], progress: Progress) -> None:
        learner, steps = self.learner, self.learner.stream.steps
        window = -(-steps // _TRACE_POINTS)
        started = clock(self.device)
        for start in range(0, len(batches), window):
            learner.feed.prefetch(np.concatenate(batches[start : start + 2 * window]))
            for rows in batches[start : start + window]:
                learner.step(rows)
                self.cost.steps += 1
                progress(self.cost.steps / steps)
            if not learner.tracer.flush(self.cost.steps):
                raise DivergedError(f"the loss or a traced value was not finite by step {self.cost.steps}")
        learner.end_task()
        self.cost.train_seconds += clock(self.device) - started

    def _evaluate(self) -> None:
        learner = self.learner
        started = clock(self.device)
        seen, size = learner.stream.tasks_seen(learner.context.task), self.spec.setup.data.size
        self.evaluations.append(evaluate(learner.method, self.test, learner.stream.task_of_class, seen, size))
        self.cost.evaluation_seconds += clock(self.device) - started

    def _record(self, divergence: str | None) -> Record:
        learner, data = self.learner, self.spec.setup.data
        measured = {
            "train_seconds": round(self.cost.train_seconds, 3),
            "evaluation_seconds": round(self.cost.evaluation_seconds, 3),
            "images_forward": learner.meter.forward,
            "images_backward": learner.meter.backward,
            "peak_memory_bytes": peak_memory(self.device),
            "kept_bytes": kept_bytes(learner.method, 3 * data.size**2),
        }
        return Record.of(
            self.spec,
            "diverged" if divergence else "done",
            error=divergence,
            accuracy=[evaluation.accuracy for evaluation in self.evaluations],
            class_order=learner.stream.class_order.tolist(),
            task_confusion=[evaluation.task_confusion for evaluation in self.evaluations],
            class_correct=[evaluation.class_correct for evaluation in self.evaluations],
            class_total=np.bincount(self.test.labels, minlength=data.classes).tolist(),
            traces=learner.tracer.traces,
            cost=self.cost.model_copy(update=measured),
        )
