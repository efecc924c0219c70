"""Runs a plan on this machine, sharing the results folder with any other command that uses it."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager, suppress
from typing import Self

from oclbench.execution.claims import live_claims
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
    """Trains runs, or estimates their times, in a pool of workers. Leaving its `with` block stops the workers."""

    def __init__(self, slots: Sequence[Slot], config: JobConfig, started: Worker | None = None) -> None:
        self.pool = Pool(slots, started)
        self.config = config
        self.finished: dict[str, Record] = {}  # by the latest call of `run`, even if that was stopped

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
        self.finished, pending = {}, [Pending(spec, known.get(spec.id)) for spec in specs]
        _Sweep(self.pool, self.config, listener, pending, self.finished).finish()
        return self.finished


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


class _Sweep:
    """One call of `run`. Each round takes the runs that suit the same workers, and a thread feeds each worker."""

    def __init__(
        self, pool: Pool, config: JobConfig, listener: Listener, pending: list[Pending], records: dict[str, Record]
    ) -> None:
        self._pool, self._config, self._listener, self._pending = pool, config, listener, pending
        self._records = records
        self._proven: set[Gpu] = set()
        self._held: set[Pending] = set()  # by another command, when last tried
        self._announced: set[Pending] = set()
        self._lock, self._stopping = threading.Lock(), threading.Event()

    def finish(self) -> None:
        while self._pending:
            if not self._pool.usable:
                error = NoUsableDeviceError(self._pool.troubles)
                raise OSError(str(error)) if self._records else error  # only bad input comes before any work
            if self._held.issuperset(self._pending):
                time.sleep(1)
                self._held.clear()
            self._round()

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
        threads, feeding = ThreadPoolExecutor(len(pool.workers)), []
        try:
            for worker in workers:
                feeding.append(threads.submit(self._feed, worker, workers, queue))
            for future in as_completed(feeding):
                future.result()
        except BaseException:  # the runs under way get time to write checkpoints and release their claims
            self._stopping.set()
            wait(feeding, min(SECONDS_TO_CHECKPOINT, (self._config.deadline or math.inf) - time.monotonic()))
            raise
        finally:
            threads.shutdown(wait=False)

    def _next_for(self, worker: Worker, queue: list[Pending]) -> Pending | None:
        gpus = self._pool.gpus
        return next((each for each in queue if each.may_try(worker.slot.gpu, gpus)), None)

    def _feed(self, worker: Worker, team: list[Worker], queue: list[Pending]) -> None:
        """Gives `worker` one run after another, until the queue has none for it."""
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
