"""Trains runs on this machine: claims each, hands it to a worker, watches for a hang, and tries failures again."""

import math
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from oclbench.execution.estimate import estimate_seconds
from oclbench.execution.job import Job, JobConfig, JobReport
from oclbench.execution.listener import Listener
from oclbench.execution.local.pool import NoUsableDeviceError, Pool
from oclbench.execution.local.worker import Worker, WorkerDiedError
from oclbench.execution.signals import SECONDS_TO_CHECKPOINT
from oclbench.execution.slots import Slot
from oclbench.execution.workspace import RunLease, live_claims
from oclbench.records.record import Record, saved_record
from oclbench.specs.plugins import describe_error
from oclbench.specs.runs import RunSpec, Setup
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


class LocalScheduler:
    """Trains runs, or estimates their times, in a pool of workers. Leaving its `with` block stops the workers."""

    def __init__(self, slots: Sequence[Slot], config: JobConfig, started: Worker | None = None) -> None:
        self.pool = Pool(slots, started)
        self.config = config
        self.finished: dict[str, Record] = {}  # by the latest call of `run`, even if that was stopped
        self._proven: set[Gpu] = set()
        self._held: set[Pending] = set()  # by another command, when last tried
        self._announced: set[Pending] = set()
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.stop()

    def estimate(self, setups: Sequence[Setup], *, quickly: bool = False) -> dict[str, float]:
        """Seconds for one run of each setup, by id, measured where they will run. Empty if that fails."""
        return _estimate(self.pool.usable[0], setups, threading.Event(), quickly=quickly)

    @contextmanager
    def estimating(self, setups: Sequence[Setup], report: Callable[[dict[str, float]], None]) -> Iterator[None]:
        """Estimates in a process of its own, once a run is under way, so that no run waits for it."""
        worker, over = Worker(self.pool.usable[0].slot), threading.Event()

        def estimate() -> None:
            while not any(claim.get("share") for claim in live_claims(self.config.workspace.claims).values()):
                if over.wait(0.5):
                    return
            if seconds := _estimate(worker, setups, over):
                report(seconds)
            worker.stop()

        thread = threading.Thread(target=estimate, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def run(self, specs: Sequence[RunSpec], known: Mapping[str, Record], listener: Listener) -> dict[str, Record]:
        """Trains the runs and returns their records, by id. `known` holds earlier records, which are to be replaced."""
        self.finished, self._pending = {}, [Pending(spec, known.get(spec.id)) for spec in specs]
        self._listener = listener
        while self._pending:
            if not self.pool.usable:
                error = NoUsableDeviceError(self.pool.troubles)
                raise OSError(str(error)) if self.finished else error  # only bad input comes before any work
            if self._held.issuperset(self._pending):
                time.sleep(1)
                self._held.clear()
            self._round()
        return self.finished

    def _round(self) -> None:
        """Takes the runs that suit the same workers, with a thread to feed each worker."""
        pool, ready = self.pool, [each for each in self._pending if each not in self._held]
        by_setup = {
            key: pool.for_runs_of(setup) for key, setup in {e.spec.setup.id: e.spec.setup for e in ready}.items()
        }
        if beside := [each for each in ready if not each.alone]:
            workers = by_setup[beside[0].spec.setup.id]
            queue = [each for each in beside if by_setup[each.spec.setup.id] == workers]
        else:
            workers, queue = pool.for_runs_alone(), ready
        pool.stop(but=workers)  # idle workers still hold memory
        workers = [worker for worker in workers if self._next_for(worker, queue)][: len(queue)]
        threads, feeding = ThreadPoolExecutor(len(pool.workers)), []
        try:
            for worker in workers:
                feeding.append(threads.submit(self._feed, worker, workers, queue))
            for future in as_completed(feeding):
                future.result()
        except BaseException:  # the runs under way get time to write checkpoints and release their claims
            self._stopping.set()
            wait(feeding, min(SECONDS_TO_CHECKPOINT, (self.config.deadline or math.inf) - time.monotonic()))
            raise
        finally:
            threads.shutdown(wait=False)

    def _next_for(self, worker: Worker, queue: list[Pending]) -> Pending | None:
        gpus = self.pool.gpus
        return next((each for each in queue if each.may_try(worker.slot.gpu, gpus)), None)

    def _feed(self, worker: Worker, team: list[Worker], queue: list[Pending]) -> None:
        """Gives `worker` one run after another, until the queue has none for it."""
        while not self._stopping.is_set():
            with self._lock:
                if not (run := self._next_for(worker, queue)):
                    return
                queue.remove(run)
            neighbours = sum(each in team and each.slot.gpu == worker.slot.gpu for each in self.pool.usable) - 1
            try:
                record = attempt(
                    run.spec, run.replaces, self.config, worker, neighbours, self._listener, self._stopping
                )
            except UnusableDeviceError as error:
                self.pool.retire(worker, str(error))
                with self._lock:
                    queue.insert(0, run)
                if self.pool.usable:
                    self._listener.note(run.spec, f"moves, as a slot on GPU {worker.slot.gpu} is unusable: {error}")
                return
            with self._lock:
                self._settle(run, record, worker.slot.gpu, neighbours, queue)

    def _settle(self, run: Pending, record: Record | None, gpu: Gpu, neighbours: int, queue: list[Pending]) -> None:
        if record is None:
            self._held.add(run)
            if run not in self._announced and not self._stopping.is_set():
                self._announced.add(run)
                self._listener.note(run.spec, "is held by another command; waiting for it")
            return
        if record.status != "failed":
            self._proven.add(gpu)
        elif how := run.after_failure(gpu, was_alone=not neighbours, gpus=self.pool.gpus, proven=self._proven):
            where = ("" if gpu is None else f" on GPU {gpu}") + (" beside other runs" if neighbours else "")
            self._listener.note(run.spec, f"failed{where} ({record.error}), and will be tried again {how}")
            run.replaces = saved_record(run.spec, self.config.workspace.results)
            if not run.alone:
                queue.insert(0, run)
            return
        self._pending.remove(run)
        self.finished[run.spec.id] = record
        self._listener.finish(record)


def _estimate(
    worker: Worker, setups: Sequence[Setup], over: threading.Event, *, quickly: bool = False
) -> dict[str, float]:
    with suppress(Exception, SystemExit):  # the runs themselves will meet the cause, and record it
        future, vitals = worker.submit(estimate_seconds, setups, worker.slot, quickly), Vitals(worker.cpu_seconds)
        while not (wait([future], timeout=0.1).done or vitals.is_hung or over.is_set()):
            vitals.look()
        return future.result(timeout=0)
    worker.stop()
    return {}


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
    except (UnusableDeviceError, OSError):  # after an OSError, the next record could not be written either
        raise
    except (Exception, SystemExit) as error:
        if stopping.wait(1):  # the signal that stops the command may have reached the worker first
            return None
        cause = error if isinstance(error, WorkerDiedError) else f"its worker process failed: {describe_error(error)}"
        record = job.fail(str(cause), "".join(traceback.format_exception(error)))
    if (record and record.status == "failed") or (job.status() or status).is_spent:
        worker.stop()  # after a CUDA error, a process is of no further use
    return record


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
