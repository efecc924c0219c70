"""The doctor's round. The work is done in workers like those of a run, so a crash is a finding too."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from oclbench.checking.doctor.checks import CHECKS, perform
from oclbench.checking.doctor.findings import Diagnosis, Finding
from oclbench.data.store import Store
from oclbench.execution.estimate import estimate_seconds
from oclbench.execution.local.pool import Pool, free_memory, measure_memory
from oclbench.execution.local.worker import Worker
from oclbench.execution.slots import Slot, make_slots
from oclbench.planning.plan import make_plan
from oclbench.specs.runs import RunSpec, Setup
from oclbench.specs.selection import Selection
from oclbench.support.errors import InputError, first_line, without_folders
from oclbench.training.device import CPU, device_name, require_usable
from oclbench.training.recording.environment import environment
from oclbench.training.registry import Registry

_CONVOLUTION = "convolution", "The device runs a convolution"
_CAPACITY = "capacity", "Table 1 can be measured"
_MORE_MEMORY = "If memory ran out, choose a larger or emptier device, or leave out a dataset with `bench run --dataset`"


@dataclass(frozen=True)
class Examination:
    registry: Registry
    device: str
    threads: int

    def __call__(self, show: Callable[[Diagnosis], None] = lambda _: None) -> Diagnosis:
        """`show` is called after each check, so that a job which runs out of time has said what it knew."""
        diagnosis = Diagnosis(environment=environment(CPU))
        try:
            pool = Pool(make_slots(self.device, None, self.threads, one_per_device=False))
        except InputError as error:
            diagnosis.checks.append(_failure(*_CONVOLUTION, str(error)))
            return diagnosis
        try:
            self._try_devices(pool, diagnosis)
            for name in CHECKS if pool.usable else []:
                show(diagnosis)
                diagnosis.checks.append(self._check(name, pool.usable[0]))
            if pool.usable:
                show(diagnosis)
                self._measure(pool, diagnosis)
        finally:
            pool.stop()
        return diagnosis

    def _try_devices(self, pool: Pool, diagnosis: Diagnosis) -> None:
        """Every GPU is tried. The other checks take the first that works."""
        troubles = [f"GPU {place}: {reason}" for place, reason in _by_place(pool, pool.try_gpus())]
        diagnosis.gpus = len(pool.gpus - {None})
        for worker in pool.usable[:1]:
            try:
                diagnosis.device, diagnosis.environment = worker.submit(_describe, worker.slot).result()
            except Exception as error:
                troubles.append(f"{_cause(error)}. Reinstall PyTorch")
                for each in pool.usable:
                    pool.retire(each, troubles[-1])
        diagnosis.checks.append(
            _failure(*_CONVOLUTION, " ".join(f"{each}." for each in troubles))
            if troubles
            else Finding(*_CONVOLUTION, "ok")
        )

    def _check(self, name: str, worker: Worker) -> Finding:
        check = CHECKS[name]
        if check.needs_gpu and worker.slot.gpu is None:
            return Finding(name, check.claim, "skipped", "it needs a GPU")
        try:
            finding = worker.submit(perform, name, worker.slot, self.registry).result()
        except Exception as error:
            finding = Finding(name, check.claim, "failed", _cause(error), check.remedy)
        if finding.status == "failed":
            worker.stop()  # after a CUDA error, a process is of no further use
        return finding

    def _measure(self, pool: Pool, diagnosis: Diagnosis) -> None:
        worker, runs = pool.usable[0], table_1()
        try:
            fit, seconds = worker.submit(measure_capacity, runs, worker.slot, len(pool.usable)).result()
        except Exception as error:
            diagnosis.checks.append(Finding(*_CAPACITY, "failed", _cause(error), _MORE_MEMORY))
            return
        diagnosis.runs_at_once, diagnosis.table_1_runs = fit, len(runs)
        diagnosis.table_1_seconds = seconds / len(pool.usable)


def _by_place(pool: Pool, troubles: dict[str | None, str]) -> list[tuple[str, str]]:
    """GPUs with one trouble are named together, and by number, since a UUID identifies the machine."""
    places: dict[str, list[str]] = {}
    for place, worker in enumerate(pool.workers):
        if worker.slot.gpu in troubles:
            places.setdefault(troubles[worker.slot.gpu], []).append(str(place))
    return [(", ".join(numbers), reason) for reason, numbers in places.items()]


def _describe(slot: Slot) -> tuple[str, dict[str, str]]:
    require_usable(slot.device)
    return device_name(slot.device), environment(slot.device)


def _failure(name: str, claim: str, message: str) -> Finding:
    """From a message whose first sentence is the cause."""
    cause, _, remedy = message.removesuffix(".").partition(". ")
    return Finding(name, claim, "failed", cause, remedy)


def _cause(error: Exception) -> str:
    return without_folders(f"{type(error).__name__}: {first_line(error)}")[:240].removesuffix(".")


def table_1() -> list[RunSpec]:
    with TemporaryDirectory() as no_data:
        return make_plan(Selection(tables=["1"]), Store(Path(no_data))).runs


def measure_capacity(runs: list[RunSpec], slot: Slot, cpu_slots: int) -> tuple[dict[str, int], float]:
    """In a worker: how many runs of FairOCL fit, by dataset; and the seconds of all the runs, one after another."""
    setups = list({run.setup.id: run.setup for run in runs}.values())
    largest = {setup.data.name: setup for setup in setups if setup.method == "fairocl"}
    fit = {name: _how_many_fit(setup, slot) if slot.gpu else cpu_slots for name, setup in largest.items()}
    seconds = estimate_seconds(setups, slot, quickly=slot.gpu is None)
    return fit, sum(seconds[run.setup.id] for run in runs)


def _how_many_fit(setup: Setup, slot: Slot) -> int:
    """One has just done so, if with little to spare."""
    return max(1, measure_memory(setup, slot).how_many_fit(free_memory(slot)))
