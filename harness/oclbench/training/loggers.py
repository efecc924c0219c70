"""Streams a run to TensorBoard or Weights & Biases.

It passes on the traces and evaluations that the run has already read back, so a step does no more work for it.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

from oclbench.specs.runs import RunSpec
from oclbench.support.errors import first_line
from oclbench.training.loop import Run

# wandb's own limits are 90 s to start and none to finish. Slurm gives a job 90 s of notice.
_WANDB_SECONDS = 30


class _TensorBoard:
    def __init__(self, spec: RunSpec, folder: Path, from_step: int, _attempt: str | None) -> None:
        from torch.utils.tensorboard import SummaryWriter

        setup = spec.setup
        own = folder / "tensorboard" / setup.data.name / setup.method / f"m{setup.buffer}-seed{spec.seed}-{spec.id}"
        self._writer = SummaryWriter(str(own), purge_step=from_step + 1, flush_secs=10)

    def write(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)

    def close(self, failed: bool) -> None:
        self._writer.close()


class _Wandb:
    def __init__(self, spec: RunSpec, folder: Path, _from_step: int, attempt: str | None) -> None:
        import wandb

        setup = spec.setup
        named = {"method": setup.method, "dataset": setup.data.name, "buffer": setup.buffer, "seed": spec.seed}
        self._run: Any = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "oclbench"),
            name=f"{setup.method} {setup.data.name} M={setup.buffer} seed {spec.seed}",
            id=attempt and f"{spec.id}-{attempt}",
            resume="allow",
            group=setup.id,
            dir=folder,
            config=named | {"id": spec.id} | setup.settings.identity() | setup.options.identity(),
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", _WANDB_SECONDS)),
                finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT", _WANDB_SECONDS)),
                finish_timeout_raises=True,
            ),
        )
        self._run.define_metric("*", step_metric="stream_step")

    def write(self, step: int, values: dict[str, float]) -> None:
        self._run.log({"stream_step": step} | values)

    def close(self, failed: bool) -> None:
        try:
            self._run.finish(exit_code=int(failed))
        except TimeoutError:
            raise TimeoutError("the upload timed out; `wandb sync` sends the rest") from None


_Sink = _TensorBoard | _Wandb
_SINKS: dict[str, type[_Sink]] = {"tensorboard": _TensorBoard, "wandb": _Wandb}


class Logger:
    """Sends a run's traces and accuracies to one tracker. Trouble costs the charts and a message, never the run.

    `attempt` is made when a run starts afresh and kept when it resumes, so that its parts form one wandb run.
    """

    def __init__(
        self,
        kind: str,
        run: Run,
        folder: Path,
        from_step: int,
        tell: Callable[[str], None],
        *,
        attempt: str | None = None,
    ) -> None:
        self._kind, self._run, self._tell = kind, run, tell
        self._from_step = from_step  # a resumed run has sent all up to here
        self._sent: dict[str, int] = {}
        self._sink: _Sink | None = None
        try:
            self._sink = _SINKS[kind](run.spec, folder, from_step, attempt)
        except Exception as error:
            self._give_up(error)

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, *_: object) -> None:
        self.close(failed=error_type is not None)

    def pass_on(self) -> None:
        try:
            for step, values in self._news() if self._sink else []:
                if self._sink and step > self._from_step:
                    self._sink.write(step, values)
        except Exception as error:
            self._give_up(error)

    def close(self, failed: bool = False) -> None:
        self.pass_on()
        sink, self._sink = self._sink, None
        try:
            if sink:
                sink.close(failed)
        except Exception as error:
            self._give_up(error)

    def _news(self) -> Iterator[tuple[int, dict[str, float]]]:
        run = self._run
        for name, trace in run.learner.tracer.traces.items():
            for at in self._unsent(f"trace {name}", len(trace.steps)):
                values = trace.values[at]
                names = [name] if name == "loss" else [f"{name}/{number + 1}" for number in range(len(values))]
                yield trace.steps[at], {key: each for key, each in zip(names, values, strict=True) if each is not None}
        for at in self._unsent("anytime", len(run.anytime)):
            yield run.anytime[at].step, {"anytime_accuracy": fmean(run.anytime[at].accuracy)}
        for at in self._unsent("tasks", len(run.evaluations)):
            accuracy, step = run.evaluations[at].accuracy, sum(map(len, run.learner.stream.phases[: at + 1]))
            by_task = {f"task_accuracy/{task + 1}": value for task, value in enumerate(accuracy)}
            yield step, {"accuracy": fmean(accuracy)} | by_task

    def _unsent(self, series: str, count: int) -> range:
        start, self._sent[series] = self._sent.get(series, 0), count
        return range(start, count)

    def _give_up(self, error: Exception) -> None:
        sink, self._sink = self._sink, None
        with suppress(Exception):
            if sink:  # left open, wandb would log this worker's next run into it
                sink.close(failed=True)
        self._tell(f"goes on without {self._kind} ({first_line(error)[:200]})")
