"""One try at a run: claim it, hand it to a worker, watch for a hang, and decide whether to try it again."""

import threading
import time
import traceback
from collections.abc import Callable, Set
from concurrent.futures import wait
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from oclbench.execution.claims import RunLease
from oclbench.execution.job import Job, JobConfig, JobReport
from oclbench.execution.listener import Listener
from oclbench.execution.local.worker import Worker, WorkerDiedError
from oclbench.records.record import Record, saved_record
from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import RunSpec
from oclbench.support.wording import duration
from oclbench.training.device import UnusableDeviceError

Gpu = str | None  # None is the CPU
_LEAST_IDLE_SECONDS, _LEAST_BUSY_SECONDS = 30.0, 600.0
_IDLE_SECONDS_AT_START, _BUSY_SECONDS_AT_START = 90.0, 3600.0  # a network file system can keep an import waiting
_LEAST_PAUSE_SECONDS = 10.0
_TIMES_THE_LONGEST_PAUSE = 10
_TIMES_THE_WHOLE_RUN = 3  # a pass between tasks may cost as much as training did
_SECONDS_BETWEEN_SAMPLES = 2.0
_IDLE_SHARE = 0.01  # of one core
_LONGEST_LAP = 5.0  # more than that between two looks, and the watcher was suspended too


def attempt(
    spec: RunSpec,
    replaces: Record | None,
    config: JobConfig,
    worker: Worker,
    neighbours: int,
    listener: Listener,
    stopping: threading.Event,
) -> Record | None:
    """Trains a run in `worker` and returns its record. None if another command holds the run, or it was stopped."""
    if stopping.is_set() or not (lease := RunLease.take(config.workspace.claims, spec.id)):
        return None
    try:
        if (saved := saved_record(spec, config.workspace.results)) and saved != replaces:
            return saved  # another command did it meanwhile
        with TemporaryDirectory(prefix="oclbench-", ignore_cleanup_errors=True) as scratch:
            return _watch(Job(spec, config, worker.slot, neighbours, Path(scratch)), worker, lease, listener, stopping)
    finally:
        lease.release()


def _watch(job: Job, worker: Worker, lease: RunLease, listener: Listener, stopping: threading.Event) -> Record | None:
    future, told, status = worker.submit(job), set[str](), JobReport()
    vitals, was_hung = Vitals(worker.cpu_seconds), False

    def tell(notes: list[str]) -> None:
        for note in notes:
            if note not in told:
                told.add(note)
                listener.note(job.spec, note)

    while not wait([future], timeout=0.25).done:
        status = job.status() or status
        vitals.look(status.beats, status.whole_seconds)
        lease.report(status.share, status.seconds_left, vitals.pause, is_hung=vitals.is_hung)
        listener.update(job.spec, status.share or 0, status.resumed_at)
        tell(status.notes)
        if vitals.is_hung != was_hung:
            listener.hung(job.spec, was_hung := vitals.is_hung)
            advice = "If it stays so, stop the command and repeat it"
            listener.note(job.spec, f"seems hung: {vitals.pause}. {advice}" if was_hung else "is going again")
        if lease.is_lost or (stopping.is_set() and (status.share is None or was_hung)):  # nothing can be saved
            worker.stop()
            return None
        if stopping.is_set():
            job.ask_to_stop()
    if was_hung:
        listener.hung(job.spec, False)
    try:
        record, notes = future.result()
        tell(notes)
    except UnusableDeviceError:
        raise
    except OSError as error:  # the next record could not be written either
        advice = "Free some space and repeat the command; runs go on from their checkpoints"
        raise OSError(
            f"Cannot write to {error.filename or job.config.workspace.results}: {error.strerror}. {advice}."
        ) from None
    except (Exception, SystemExit) as error:
        if stopping.wait(1):  # the signal that stops the command may have reached the worker first
            return None
        cause = error if isinstance(error, WorkerDiedError) else f"its worker process failed: {describe_error(error)}"
        record = job.fail(str(cause), "".join(traceback.format_exception(error)))
    if (record and record.status == "failed") or (job.status() or status).is_spent:
        worker.stop()  # after a CUDA error, a process is of no further use
    return record


@dataclass(eq=False)
class Pending:
    """A run that has no final record yet."""

    spec: RunSpec
    replaces: Record | None
    alone: bool = False
    _failed_on: set[Gpu] = field(default_factory=set)
    _failed_alone_on: set[Gpu] = field(default_factory=set)

    def may_try(self, gpu: Gpu, gpus: Set[Gpu]) -> bool:
        """Whether the run may go to `gpu`. The GPUs where it has failed come last."""
        return gpu in ((gpus - self._failed_on) or (gpus - self._failed_alone_on) or gpus)

    def after_failure(self, gpu: Gpu, *, was_alone: bool, gpus: Set[Gpu], proven: Set[Gpu]) -> str | None:
        """Notes a failure, and says how the run will be tried again, if at all. `proven` GPUs have finished a run."""
        self._failed_on.add(gpu)
        if was_alone:
            self._failed_alone_on.add(gpu)
        if gpus <= self._failed_alone_on or (len(self._failed_on) > 1 and self._failed_alone_on & proven):
            return None
        self.alone = len(self._failed_on) > 1 or gpus <= self._failed_on
        return "alone" if self.alone and not was_alone else "on another GPU"


class Vitals:
    """Judges whether a worker hangs, from its reports, its own pace so far and its use of the CPU."""

    def __init__(self, cpu_seconds: Callable[[], float]) -> None:
        self._cpu_seconds, self._looked = cpu_seconds, time.monotonic()
        self._beats, self._whole_seconds = 0, 0.0
        self._silent = self._idle = self._longest_pause = 0.0
        self._sampled, self._used = 0.0, -1.0

    def look(self, beats: int = 0, whole_seconds: float | None = None) -> None:
        """Takes a reading. `beats` rises as work gets done; `whole_seconds` is what the run would take at its pace."""
        before, self._looked = self._looked, time.monotonic()
        self._silent += min(self._looked - before, _LONGEST_LAP)
        if beats != self._beats:
            self._longest_pause = max(self._longest_pause, self._silent) if self._beats else 0
            self._beats, self._whole_seconds = beats, whole_seconds or 0
            self._silent = self._idle = self._sampled = 0
        elif (lap := self._silent - self._sampled) >= _SECONDS_BETWEEN_SAMPLES:
            used, self._used, self._sampled = self._used, self._cpu_seconds(), self._silent
            self._idle = self._idle + lap if abs(self._used - used) < _IDLE_SHARE * lap else 0

    @property
    def is_hung(self) -> bool:
        usual, has_pace = _TIMES_THE_LONGEST_PAUSE * self._longest_pause, bool(self._whole_seconds)
        idle = _LEAST_IDLE_SECONDS if has_pace else _IDLE_SECONDS_AT_START
        busy = _LEAST_BUSY_SECONDS if has_pace else _BUSY_SECONDS_AT_START
        is_idle = self._idle > max(idle, usual)
        return is_idle or self._silent > max(busy, usual, _TIMES_THE_WHOLE_RUN * self._whole_seconds)

    @property
    def pause(self) -> str:
        """Describes a pause that is long for this run. During one, the time left is not known."""
        is_long = self._beats and self._silent > max(_LEAST_PAUSE_SECONDS, 2 * self._longest_pause)
        if not (is_long or self.is_hung):
            return ""
        return f"no progress for {duration(self._silent)}, and its process is {'idle' if self._idle else 'busy'}"
