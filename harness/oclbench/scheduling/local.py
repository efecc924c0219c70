"""Runs a plan on this machine, sharing the results folder with any other command that uses it."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import Protocol, Self

from joblib import Parallel, delayed

from oclbench.base.claims import Claim
from oclbench.base.records import Record, saved_record
from oclbench.base.specs import RunSpec, Setup
from oclbench.scheduling.estimate import estimate_seconds
from oclbench.scheduling.job import Job, Site, Status
from oclbench.scheduling.sharing import measure_memory, shared_slots
from oclbench.scheduling.slots import Slot
from oclbench.scheduling.worker import Worker

_SECONDS_TO_CHECKPOINT = 25  # Slurm and Kubernetes kill 30 s after SIGTERM, by default
_OUT_OF_GPU_MEMORY = re.compile("OutOfMemoryError|CUDA.* out of memory|ALLOC_FAILED")


class Listener(Protocol):
    def update(self, run: RunSpec, share: float, resumed_at: float) -> None: ...
    def note(self, run: RunSpec, text: str) -> None: ...
    def finish(self, record: Record) -> None: ...


class LocalScheduler:
    """joblib hands out the runs on threads; each thread borrows a free worker and watches over it."""

    def __init__(self, slots: Sequence[Slot], site: Site, started: Worker | None = None) -> None:
        self.workers = [Worker(slot) for slot in slots]
        if started and slots and slots[0] == started.slot:
            self.workers[0] = started
        self.site = site
        self._stopping = threading.Event()
        self._has_measured_memory = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_workers()

    def _stop_workers(self) -> None:
        for worker in self.workers:
            worker.stop()

    def estimate(self, setups: Sequence[Setup], *, quickly: bool = False) -> dict[str, float]:
        """Seconds for one run of each setup, by id, measured where they will run. Empty if that fails."""
        worker = self.workers[0]
        try:
            return worker.submit(estimate_seconds, setups, worker.slot, quickly).result()
        except Exception:  # the runs themselves will meet the cause, and record it
            worker.stop()
            return {}

    @contextmanager
    def estimating(
        self, setups: Sequence[Setup], begin: threading.Event, report: Callable[[dict[str, float]], None]
    ) -> Iterator[None]:
        """Estimates in a process of its own, from when `begin` is set, so that no run waits for it."""
        worker, over = Worker(self.workers[0].slot), threading.Event()

        def estimate() -> None:
            begin.wait()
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
            begin.set()
            thread.join()

    def share_gpus(self, setups: Sequence[Setup]) -> list[Slot]:
        """Adds workers as far as measured memory allows, the first time, and returns all the slots."""
        slots, worker = [worker.slot for worker in self.workers], self.workers[0]
        if self._has_measured_memory:
            return slots
        self._has_measured_memory = True
        try:
            needed, free = worker.submit(measure_memory, setups, worker.slot).result()
        except Exception:  # one run on each GPU is the safe choice
            worker.stop()
            return slots
        shared = shared_slots(slots, needed, free, graphs=self.site.graphs)
        self.workers += [Worker(slot) for slot in shared[len(slots) :]]
        return shared

    def run(self, specs: Sequence[RunSpec], known: Mapping[str, Record], listener: Listener) -> dict[str, Record]:
        """Every run's record, by id. `known` holds those that were there before, and are to be replaced."""
        records, waiting, crowded_out = {}, list(specs), list[RunSpec]()
        known = dict(known)
        workers, announced = self.workers, set[str]()
        while waiting or crowded_out:
            if not waiting:
                self._stop_workers()  # idle workers still hold GPU memory
                workers = list({worker.slot.gpu: worker for worker in self.workers}.values())
                waiting, crowded_out = crowded_out, []
            batch, waiting = waiting, []
            for spec, record, was_crowded in self._pass(batch, workers[: len(batch)], known, listener):
                if record is None:
                    waiting.append(spec)
                elif was_crowded and _OUT_OF_GPU_MEMORY.search(record.error or ""):
                    listener.note(spec, "ran out of GPU memory beside other runs, and will be tried again alone")
                    known[spec.id] = record
                    crowded_out.append(spec)
                else:
                    records[spec.id] = record
                    listener.finish(record)
            for spec in waiting:
                if spec.id not in announced:
                    announced.add(spec.id)
                    listener.note(spec, "is held by another command; waiting for it")
            if waiting:
                time.sleep(1)
        return records

    def _pass(
        self, specs: Sequence[RunSpec], workers: list[Worker], known: Mapping[str, Record], listener: Listener
    ) -> Iterator[tuple[RunSpec, Record | None, bool]]:
        """Tries each run once. It has no record if another command holds it."""
        free: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            free.put(worker)

        def attempt(spec: RunSpec) -> tuple[RunSpec, Record | None, bool]:
            worker = free.get()
            neighbours = sum(other.slot.gpu == worker.slot.gpu for other in workers) - 1
            try:
                return spec, self._attempt(spec, worker, neighbours, known.get(spec.id), listener), neighbours > 0
            finally:
                free.put(worker)

        # With one job, joblib would use this thread, where a signal would cut an attempt short.
        threads = max(2, len(workers))
        outcomes = Parallel(threads, backend="threading", return_as="generator_unordered", batch_size=1)(
            delayed(attempt)(spec) for spec in specs
        )
        try:
            yield from outcomes
        except BaseException:
            self._stopping.set()
            self._reclaim(free, len(workers))
            raise

    def _reclaim(self, free: "SimpleQueue[Worker]", count: int) -> None:
        """Waits while the runs under way write checkpoints. A worker comes back once its claim is released."""
        deadline, back = time.monotonic() + _SECONDS_TO_CHECKPOINT, list[Worker]()
        try:
            with suppress(Empty):
                while len(back) < count:
                    back.append(free.get(timeout=max(0, deadline - time.monotonic())))
        finally:
            for worker in back:
                free.put(worker)

    def _attempt(
        self, spec: RunSpec, worker: Worker, neighbours: int, known: Record | None, listener: Listener
    ) -> Record | None:
        workspace = self.site.workspace
        if self._stopping.is_set() or not (claim := Claim.take(workspace.claims, spec.id)):
            return None
        try:
            if (saved := saved_record(spec, workspace.results)) and saved != known:
                return saved  # another command did it meanwhile
            with TemporaryDirectory(prefix="oclbench-", ignore_cleanup_errors=True) as scratch:
                return self._watch(
                    Job(spec, self.site, worker.slot, neighbours, Path(scratch)), worker, claim, listener
                )
        finally:
            claim.release()

    def _watch(self, job: Job, worker: Worker, claim: Claim, listener: Listener) -> Record | None:
        """None if the run was cut short: it did not fail, and leaves no record."""
        future, told, status = worker.submit(job), set[str](), Status()

        def tell(notes: list[str]) -> None:
            for note in notes:
                if note not in told:
                    told.add(note)
                    listener.note(job.spec, note)

        while not wait([future], timeout=0.25).done:
            status = job.status() or status
            claim.beat(status.share, status.seconds_left)
            listener.update(job.spec, status.share or 0, status.resumed_at)
            tell(status.notes)
            if claim.is_lost or (self._stopping.is_set() and status.share is None):  # there is nothing to save
                worker.stop()
                return None
            if self._stopping.is_set():
                job.ask_to_stop()
        try:
            record, notes = future.result()
            tell(notes)
        except OSError as error:  # the next record could not be written either
            advice = "Free some space and repeat the command; runs go on from their checkpoints"
            raise OSError(f"Cannot write to {self.site.workspace.results}: {error.strerror}. {advice}.") from None
        except (Exception, SystemExit) as error:
            if self._stopping.wait(1):  # the signal that stops the command may have reached the worker first
                return None
            record = job.fail("its worker process died (out of memory, or killed)", str(error))
        if record and record.status == "failed":
            worker.stop()  # after a CUDA error, a process is of no further use
        return record
