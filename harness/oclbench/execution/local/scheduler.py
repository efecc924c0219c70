"""Runs a plan on this machine, sharing the results folder with any other command that uses it."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from joblib import Parallel, delayed

from oclbench.execution.estimate import estimate_seconds
from oclbench.execution.job import JobConfig
from oclbench.execution.listener import Listener
from oclbench.execution.local.attempt import Gpu, Pending, Vitals, attempt
from oclbench.execution.local.pool import NoUsableDeviceError, Pool
from oclbench.execution.local.worker import Worker
from oclbench.execution.signals import SECONDS_TO_CHECKPOINT
from oclbench.execution.slots import Slot
from oclbench.records.record import Record, saved_record
from oclbench.specs.runs import RunSpec, Setup
from oclbench.training.device import UnusableDeviceError


class LocalScheduler:
    def __init__(self, slots: Sequence[Slot], config: JobConfig, started: Worker | None = None) -> None:
        self.pool = Pool(slots, started)
        self.config = config
        self.finished: dict[str, Record] = {}  # by the latest call of `run`
        self._has_begun = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.pool.stop()

    def estimate(self, setups: Sequence[Setup], *, quickly: bool = False) -> dict[str, float]:
        """Seconds for one run of each setup, by id, measured where they will run. Empty if that fails."""
        worker = self.pool.usable[0]
        with suppress(Exception, SystemExit):  # the runs themselves will meet the cause, and record it
            future, vitals = worker.submit(estimate_seconds, setups, worker.slot, quickly), Vitals(worker.cpu_seconds)
            while not (wait([future], timeout=1).done or vitals.is_hung):
                vitals.look()
            return future.result(timeout=0)
        worker.stop()
        return {}

    @contextmanager
    def estimating(self, setups: Sequence[Setup], report: Callable[[dict[str, float]], None]) -> Iterator[None]:
        """Estimates in a process of its own, once a run is under way, so that no run waits for it."""
        worker, over = Worker(self.pool.usable[0].slot), threading.Event()

        def estimate() -> None:
            self._has_begun.wait()
            if not over.is_set():
                future = worker.submit(estimate_seconds, setups, worker.slot)
                while not over.wait(0.1) and not future.done():
                    pass
                if future.done() and not future.exception():
                    report(future.result())
                worker.stop()

        thread = threading.Thread(target=estimate, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            self._has_begun.set()
            thread.join()

    def run(self, specs: Sequence[RunSpec], known: Mapping[str, Record], listener: Listener) -> dict[str, Record]:
        """Every run's record, by id. `known` holds those that were there before, and are to be replaced."""
        self.finished, pending = {}, [Pending(spec, known.get(spec.id)) for spec in specs]
        return _Sweep(self.pool, self.config, _Relay(listener, self.finished, self._has_begun), pending).finish()


@dataclass(frozen=True)
class _Relay(Listener):
    """Passes progress on, and keeps what the scheduler itself needs of it."""

    listener: Listener
    finished: dict[str, Record]
    has_begun: threading.Event

    def update(self, run: RunSpec, share: float, resumed_at: float) -> None:
        if share:
            self.has_begun.set()
        self.listener.update(run, share, resumed_at)

    def note(self, run: RunSpec, text: str) -> None:
        self.listener.note(run, text)

    def hung(self, run: RunSpec, is_hung: bool) -> None:
        self.listener.hung(run, is_hung)

    def finish(self, record: Record) -> None:
        self.finished[record.id] = record
        self.listener.finish(record)


class _Sweep:
    """Works in rounds, each of the runs that take the same workers. joblib gives each worker a thread to feed it."""

    def __init__(self, pool: Pool, config: JobConfig, listener: Listener, pending: list[Pending]) -> None:
        self._pool, self._config, self._listener, self._pending = pool, config, listener, pending
        self._records: dict[str, Record] = {}
        self._proven: set[Gpu] = set()
        self._held: set[Pending] = set()  # by another command, when last tried
        self._announced: set[Pending] = set()
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._at_work = {worker: threading.Lock() for worker in pool.workers}

    def finish(self) -> dict[str, Record]:
        while self._pending:
            if not self._pool.usable:
                error = NoUsableDeviceError(self._pool.troubles)
                raise OSError(str(error)) if self._records else error  # only bad input comes before any work
            if self._held.issuperset(self._pending):
                time.sleep(1)
                self._held.clear()
            self._round()
        return self._records

    def _round(self) -> None:
        pool, ready = self._pool, [each for each in self._pending if each not in self._held]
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
        # With one job, joblib would use this thread, where a signal would cut an attempt short.
        feeding = Parallel(max(2, len(workers)), backend="threading", return_as="generator_unordered", batch_size=1)
        try:
            list(feeding(delayed(self._feed)(worker, workers, queue) for worker in workers))
        except BaseException:
            self._wind_down()
            raise

    def _next_for(self, worker: Worker, queue: list[Pending]) -> Pending | None:
        gpus = self._pool.gpus
        return next((each for each in queue if each.may_try(worker.slot.gpu, gpus)), None)

    def _feed(self, worker: Worker, team: list[Worker], queue: list[Pending]) -> None:
        with self._at_work[worker]:
            while not self._stopping.is_set():
                with self._lock:
                    if not (run := self._next_for(worker, queue)):
                        return
                    queue.remove(run)
                neighbours = sum(each in team and each.slot.gpu == worker.slot.gpu for each in self._pool.usable) - 1
                try:
                    record = attempt(
                        run.spec, run.replaces, self._config, worker, neighbours, self._listener, self._stopping
                    )
                except UnusableDeviceError as error:
                    self._pool.retire(worker, str(error))
                    with self._lock:
                        queue.insert(0, run)
                    if self._pool.usable:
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
        elif how := run.after_failure(gpu, was_alone=not neighbours, gpus=self._pool.gpus, proven=self._proven):
            where = ("" if gpu is None else f" on GPU {gpu}") + (" beside other runs" if neighbours else "")
            self._listener.note(run.spec, f"failed{where} ({record.error}), and will be tried again {how}")
            run.replaces = saved_record(run.spec, self._config.workspace.results)
            if not run.alone:
                queue.insert(0, run)
            return
        self._pending.remove(run)
        self._records[run.spec.id] = record
        self._listener.finish(record)

    def _wind_down(self) -> None:
        """Waits while the runs under way write checkpoints and release their claims."""
        self._stopping.set()
        deadline = min(time.monotonic() + SECONDS_TO_CHECKPOINT, self._config.deadline or math.inf)
        for lock in self._at_work.values():
            if lock.acquire(timeout=max(0, deadline - time.monotonic())):
                lock.release()
