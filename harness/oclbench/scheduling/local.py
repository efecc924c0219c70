"""Runs a plan on this machine."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, wait
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Self

from joblib import Parallel, delayed

from oclbench.base.records import Record
from oclbench.base.specs import RunSpec, Setup
from oclbench.data.store import Store
from oclbench.scheduling.estimate import estimate_seconds
from oclbench.scheduling.job import Job
from oclbench.scheduling.slots import Slot
from oclbench.scheduling.worker import Worker

OnProgress = Callable[[RunSpec, float], None]


class LocalScheduler:
    """joblib hands out the runs on threads; each thread borrows a free worker and watches over it."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.workers = [Worker(slot) for slot in slots]
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for worker in self.workers:
            worker.stop()

    def estimate(self, setups: Sequence[Setup]) -> dict[str, float]:
        """Seconds for one run of each setup, by id, measured where they will run. Empty if that fails."""
        worker = self.workers[0]
        try:
            return worker.submit(estimate_seconds, setups, worker.slot).result()
        except Exception:  # the runs themselves will meet the cause, and record it
            worker.stop()
            return {}

    def run(self, specs: Sequence[RunSpec], store: Store, results: Path, on_progress: OnProgress) -> Iterator[Record]:
        """Yields each run's record as it ends."""
        workers = self.workers[: len(specs)]
        free: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            free.put(worker)

        def run_one(spec: RunSpec, scratch: Path) -> Record | None:
            worker = free.get()
            neighbours = sum(other.slot.gpu == worker.slot.gpu for other in workers) - 1
            try:
                job = Job(spec, store, results, worker.slot, neighbours, scratch / spec.id)
                return self._watch(job, worker, on_progress)
            finally:
                free.put(worker)

        with TemporaryDirectory(prefix="oclbench-", ignore_cleanup_errors=True) as scratch:
            parallel = Parallel(len(workers), backend="threading", return_as="generator_unordered", batch_size=1)
            try:
                yield from filter(None, parallel(delayed(run_one)(spec, Path(scratch)) for spec in specs))
            except BaseException:
                self._stopping.set()
                raise

    def _watch(self, job: Job, worker: Worker, on_progress: OnProgress) -> Record | None:
        """None if the scheduler was stopped: a run that was cut short did not fail, and leaves no record."""
        if self._stopping.is_set():
            return None
        future = worker.submit(job)
        while not (future.done() or self._stopping.is_set()):
            on_progress(job.spec, job.progress())
            wait([future], timeout=0.5)
        if self._stopping.is_set():
            return None
        try:
            record = future.result()
        except (BrokenExecutor, SystemExit) as error:
            record = job.fail("its worker process died (out of memory, or killed)", str(error))
        if record.status == "failed":
            worker.stop()  # after a CUDA error, a process is of no further use
        return record
