"""The training loop."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from oclbench.data.store import Dataset
from oclbench.records.record import MOST_CLASSES_CONFUSED, Anytime, Cost, Measured, Record, keeps_confusion
from oclbench.specs.input_files import require_unchanged
from oclbench.specs.runs import RunSpec
from oclbench.specs.tables import FLOPS
from oclbench.training.device import choose_kernels, clock, peak_memory, reset_peak_memory
from oclbench.training.evaluation import (
    MAIN,
    WITHIN_TASK,
    Answers,
    DivergedError,
    Evaluation,
    batch_size_for,
    class_confusion,
    classify,
    measured,
    mixed,
    tally,
)
from oclbench.training.feed import Feed
from oclbench.training.flops import Flops, of_stored_features
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.interface.method import Method
from oclbench.training.learner import Learner
from oclbench.training.randomness import seeded
from oclbench.training.registry import metrics_of
from oclbench.training.state.snapshots import SnapshotError
from oclbench.training.state.walk import kept_bytes
from oclbench.training.stream import Rows

_TRACE_POINTS = 100


class UnfitStateError(Exception):
    """A saved state does not fit the method as it is now."""


class Run:
    """One run from its spec to its record: it trains through the stream, and evaluates after each task."""

    def __init__(self, spec: RunSpec, method: type[Method], dataset: Dataset, device: torch.device) -> None:
        require_unchanged(spec.setup.input_files)
        choose_kernels(device, spec.setup.settings)
        reset_peak_memory(device)
        self.spec = spec
        self.device = device
        self.learner = Learner(spec, method, dataset, device)
        self.test = Feed(dataset.test, spec.setup.settings, device, None)
        self.evaluations: list[Evaluation] = []
        self.anytime: list[Anytime] = []
        self.graphs: GraphedSteps | None = None
        self.cost = Cost()
        self._flops = Flops() if FLOPS in spec.setup.settings.measure else None
        if self._flops and spec.setup.settings.shares_features:
            image = self.learner.feed.batch(np.zeros(1, np.int64)).images
            self._flops.beforehand = sum(self.learner.stream.sizes) * of_stored_features(
                self.learner.method.network, image
            )
        self._metrics = metrics_of(spec.setup)
        self._measured_values: dict[str, list[float | None]] = {name: [] for name in self._metrics}
        self._answers: Answers = {}  # so far, in an evaluation that has paused
        self._class_confusion: list[list[int]] = []
        self._divergence: str | None = None
        self._training_since: float | None = None

    def use_graphs(self, tell: Callable[[str], None]) -> None:
        if self.device.type == "cuda":
            self.graphs = GraphedSteps(self.learner, tell, off_the_clock=self.off_the_clock)

    def train(self) -> Record:
        for _ in self.steps():
            pass
        return self.record()

    def steps(
        self, state: dict[str, Any] | None = None, must_pause: Callable[[], bool] = lambda: False
    ) -> Iterator[float]:
        """Trains from the start or from `state`, yielding the share done at each point where `state()` is whole.

        An evaluation can take minutes on a CPU, so it yields too whenever `must_pause`.
        """
        with seeded(self.spec.seed, "training", self.device):
            if state:
                self._restore(state)
            try:
                yield from self._evaluate_if_due(must_pause)
                for _ in self.learner.steps(self._step, self._end_task):
                    yield from self._evaluate_if_due(must_pause)
                    yield self._share
            except DivergedError as error:
                self._divergence = str(error)

    def _step(self, rows: Rows) -> None:
        learner = self.learner
        batches, at = learner.stream.phases[learner.context.task], learner.context.step_in_task
        window = -(-learner.stream.steps // _TRACE_POINTS)
        self._start_clock()
        if at % window == 0:
            learner.feed.prefetch(np.concatenate(batches[at : at + 2 * window]))
        if self._flops and self._flops.counts_step(self.cost.steps, learner.stream.steps):
            with self._flops.counting(learner.meter, is_step=True):
                (self.graphs.eager_step if self.graphs else learner.step)(rows)
        else:
            (self.graphs or learner).step(rows)
        self.cost.steps += 1
        ends_window = (at + 1) % window == 0 or at + 1 == len(batches)
        if ends_window and not learner.tracer.flush(self.cost.steps):
            raise DivergedError(f"the loss or a traced value was not finite by step {self.cost.steps}. Try a lower lr")

    def _end_task(self) -> None:
        self._start_clock()
        with self._flops.counting(self.learner.meter, is_step=False) if self._flops else nullcontext():
            self.learner.end_task()

    @property
    def _share(self) -> float:
        return self.cost.steps / self.learner.stream.steps

    @property
    def is_at_end_of_task(self) -> bool:
        context, phases = self.learner.context, self.learner.stream.phases
        return context.task < len(phases) and context.step_in_task == len(phases[context.task])

    def state(self) -> dict[str, Any]:
        """All that a checkpoint holds. The time until the next step, which is spent saving this, is off the clock."""
        return {
            "id": self.spec.id,
            "cost": self._total_cost().model_dump(),
            "learner": self.learner.snapshot(),
            "traces": self.learner.tracer.snapshot(),
            "evaluations": [dict(vars(evaluation)) for evaluation in self.evaluations],
            "anytime": [each.model_dump() for each in self.anytime],
            "answers": self._answers,
            "class_confusion": self._class_confusion,
            "measured": self._measured_values,
            "flops": self._flops and asdict(self._flops),
        }

    def _restore(self, state: dict[str, Any]) -> None:
        try:
            self.learner.restore(state["learner"])
        except (SnapshotError, RuntimeError, ValueError) as error:
            raise UnfitStateError(str(error)) from None
        self.learner.tracer.restore(state["traces"], self.device)
        self.evaluations = [Evaluation(**values) for values in state["evaluations"]]
        self.anytime = [Anytime(**values) for values in state.get("anytime", [])]
        self._answers, self._class_confusion = state.get("answers", {}), state.get("class_confusion", [])
        self._measured_values, self._flops = state.get("measured", {}), self._flops and Flops(**state["flops"])
        self.cost = Cost(**state["cost"])

    def _start_clock(self) -> None:
        if self._training_since is None:
            self._training_since = clock(self.device)

    def _stop_clock(self) -> None:
        if self._training_since is not None:
            self.cost.train_seconds += clock(self.device) - self._training_since
            self._training_since = None

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Inside, time does not count as training. It is for one-off work in the middle of a step."""
        self._stop_clock()
        try:
            yield
        finally:
            self._start_clock()

    def _evaluate_if_due(self, must_pause: Callable[[], bool]) -> Iterator[float]:
        task, steps, every = self.learner.context.task, self.cost.steps, self.spec.setup.settings.evaluate_every
        if len(self.evaluations) < task:
            evaluation = yield from self._evaluate(task, must_pause)
            settings = self.spec.setup.settings
            is_kept = keeps_confusion(task, len(self.learner.stream.phases)) and not settings.first_tasks
            self.evaluations.append(evaluation if is_kept else replace(evaluation, task_confusion=[]))
        elif every and len(self.anytime) < steps // every:
            evaluation = yield from self._evaluate(task + 1, must_pause)
            self.anytime.append(Anytime(step=steps, accuracy=[round(each, 4) for each in evaluation.accuracy]))
        if self._metrics and task and not self.learner.context.step_in_task:
            yield from self._measure(task)

    def _measure(self, task: int) -> Iterator[float]:
        """Takes the metrics that are due after `task`. One can take minutes, so the state may be saved before it."""
        stream = self.learner.stream
        for name, metric in self._metrics.items():
            due = task if metric.after_every_task else int(task == len(stream.phases))
            if len(self._measured_values[name]) < due:
                yield self._share
                started, rows = clock(self.device), self._test_rows(stream.tasks_seen(task))
                self._measured_values[name].append(measured(metric, self.learner, self.test, rows))
                self.cost.evaluation_seconds += clock(self.device) - started

    def _test_rows(self, seen: int) -> Rows:
        return mixed(np.flatnonzero(self.learner.stream.task_of_class[self.test.labels] < seen))

    def _evaluate(self, phases: int, must_pause: Callable[[], bool]) -> Generator[float, None, Evaluation]:
        self._stop_clock()
        method, stream, size = self.learner.method, self.learner.stream, self.spec.setup.data.size
        seen = stream.tasks_seen(phases)
        rows = self._test_rows(seen)
        while True:
            started, left = clock(self.device), rows[len(self._answers.get(MAIN, ())) :]
            found = classify(method, self.test, left, batch_size_for(size), stream.task_of_class, seen, must_pause)
            self._answers = {name: [*self._answers.get(name, ()), *classes] for name, classes in found.items()}
            self.cost.evaluation_seconds += clock(self.device) - started
            if len(self._answers[MAIN]) == len(rows):
                return self._tallied(self.test.labels[rows], seen)
            yield self._share

    def _tallied(self, labels: Rows, seen: int) -> Evaluation:
        answers, self._answers = {name: np.array(classes) for name, classes in self._answers.items()}, {}
        task_of_class, classes = self.learner.stream.task_of_class, self.spec.setup.data.classes
        if self.learner.context.task == len(self.learner.stream.phases) and classes <= MOST_CLASSES_CONFUSED:
            self._class_confusion = class_confusion(labels, answers[MAIN], classes)
        tallies = {name: tally(labels, predicted, task_of_class, seen) for name, predicted in answers.items()}
        main = tallies.pop(MAIN)
        return replace(main, other_accuracy={name: each.accuracy for name, each in tallies.items()})

    def _total_cost(self) -> Cost:
        self._stop_clock()
        return Cost(
            steps=self.cost.steps,
            train_seconds=round(self.cost.train_seconds, 3),
            evaluation_seconds=round(self.cost.evaluation_seconds, 3),
            images_forward=self.learner.meter.forward,
            images_backward=self.learner.meter.backward,
            flops=self._flops.total(self.learner.meter, self.cost.steps) if self._flops else None,
            peak_memory_bytes=max(self.cost.peak_memory_bytes, peak_memory(self.device)),
            kept_bytes=kept_bytes(self.learner.method, 3 * self.spec.setup.data.size**2),
        )

    def record(self) -> Record:
        """The run's record. It has a further predictor's accuracies only if every evaluation has them."""
        further = [evaluation.other_accuracy for evaluation in self.evaluations]
        names = [name for name in further[0] if all(name in each for each in further)] if further else []
        others = {name: [[round(value, 4) for value in each[name]] for each in further] for name in names}
        return Record.of(
            self.spec,
            "diverged" if self._divergence else "done",
            error=self._divergence,
            accuracy=[evaluation.accuracy for evaluation in self.evaluations],
            anytime=self.anytime,
            class_order=[classes.tolist() for classes in self.learner.stream.class_order],
            task_confusion=[evaluation.task_confusion for evaluation in self.evaluations],
            class_confusion=self._class_confusion,
            within_task=others.pop(WITHIN_TASK, []),
            other_accuracy=others,
            class_correct=[evaluation.class_correct for evaluation in self.evaluations],
            class_total=np.bincount(self.test.labels, minlength=self.spec.setup.data.classes).tolist(),
            traces=self.learner.tracer.traces,
            measured={
                name: Measured(title=each.title or name, higher_is_better=each.higher_is_better, values=values)
                for name, each in self._metrics.items()
                if (values := self._measured_values[name])
            },
            cost=self._total_cost(),
        )
