"""What a worker process does: one run, which ends in a record or, if it is asked to stop, in a checkpoint."""

import dataclasses
import json
import secrets
import time
import traceback
from collections.abc import Hashable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oclbench.data.store import Dataset, Store
from oclbench.execution.estimate import life_size_key
from oclbench.execution.slots import Slot
from oclbench.execution.workspace import Workspace
from oclbench.records.kept import features_path, model_path
from oclbench.records.record import Execution, InputPlaces, Record
from oclbench.specs.input_files import is_unchanged
from oclbench.specs.plugins import describe_error, installed_plugin
from oclbench.specs.runs import RunSpec
from oclbench.support.errors import InputError, without_folders
from oclbench.support.files import write_text
from oclbench.training.device import (
    configure,
    device_name,
    environment,
    failed_allocations,
    release_memory,
    require_usable,
    uses_tf32,
)
from oclbench.training.dry_run import warm_up
from oclbench.training.features import FeatureCache
from oclbench.training.interface.needs import Need
from oclbench.training.loggers import Logger
from oclbench.training.loop import Run, UnfitStateError
from oclbench.training.registry import method_of
from oclbench.training.state.checkpoints import Checkpoints
from oclbench.training.trained import keep_model

_SECONDS_BETWEEN_REPORTS = 0.25
_WARMED_UP: set[Hashable] = set()
_SAFETY = 3  # a step can take that much longer than the last, as when a task begins


@dataclass(frozen=True)
class JobConfig:
    """Where runs read and write, and how they keep their progress."""

    store: Store
    workspace: Workspace
    checkpoint_every: float = 300
    keep_checkpoints: bool = False
    graphs: bool = False
    loggers: tuple[str, ...] = ()
    deadline: float | None = None  # on this machine's monotonic clock: when the command will stop waiting


@dataclass
class JobReport:
    """A run's progress and notes, which its worker writes to a file for the parent to read."""

    share: float | None = None
    resumed_at: float = 0.0
    seconds_left: float | None = None
    whole_seconds: float | None = None  # for the whole run, at its pace so far
    beats: int = 0  # rises while it trains or evaluates
    notes: list[str] = field(default_factory=list)
    is_spent: bool = False  # the process must take no further run


class CrowdedOutError(Exception):
    """GPU memory ran short beside other runs. The run fails, and is tried again alone."""


@dataclass(frozen=True)
class Job:
    """One run, ready to be sent to a worker and called there."""

    spec: RunSpec
    config: JobConfig
    slot: Slot
    neighbours: int
    scratch: Path  # on this machine, for messages between the worker and its parent

    def __call__(self) -> tuple[Record | None, list[str]]:
        """Trains the run. Returns its record (None if it was stopped) and its notes. An unusable device raises."""
        device, status = self.slot.device, JobReport()
        configure(device, self.slot.threads)
        if device.type == "cuda":
            require_usable(device)
        record = self._run(status)
        self._report(status)
        if not status.is_spent and not (record and record.status == "failed"):  # or the process ends
            release_memory(device)
        return record, status.notes

    def _run(self, status: JobReport) -> Record | None:
        workspace = self.config.workspace
        checkpoints = Checkpoints(workspace.checkpoint(self.spec.id), self.config.checkpoint_every, status.notes.append)
        try:
            try:
                record = self._train(status, checkpoints)
            except UnfitStateError as error:
                status.notes.append(f"cannot use its checkpoint ({error}), so it starts over")
                checkpoints.remove()
                record = self._train(status, checkpoints)
        except SystemExit as error:
            return self.fail(f"its code called sys.exit: {describe_error(error)}", traceback.format_exc())
        except Exception as error:
            return self.fail(describe_error(error), traceback.format_exc())
        if record:
            setup = self.spec.setup
            InputPlaces(setup=setup.id, files=dict(setup.input_files + setup.undeclared_files())).save(
                workspace.results
            )
            record.save(workspace.results)
            workspace.log(self.spec.id).unlink(missing_ok=True)
            checkpoints.remove()
        return record

    def fail(self, reason: str, details: str) -> Record:
        """Saves and returns a failed record, whose reason names no folder. The log keeps all the `details`."""
        write_text(self.config.workspace.log(self.spec.id), details)
        record = Record.of(self.spec, "failed", error=without_folders(reason.splitlines()[0])[:500])
        record.save(self.config.workspace.results)
        return record

    def status(self) -> JobReport | None:
        """The worker's latest report, if it can be read."""
        try:
            return JobReport(**json.loads((self.scratch / "status").read_text()))
        except (OSError, ValueError):
            return None

    def ask_to_stop(self) -> None:
        with suppress(OSError):
            (self.scratch / "stop").touch()

    def _train(self, status: JobReport, checkpoints: Checkpoints) -> Record | None:
        failures_before = failed_allocations(self.slot.device)
        if (run := self._build(status)) is None:
            return None
        saved = checkpoints.load(self.spec.id)
        if saved and not all(map(is_unchanged, saved.get("read", ()))):
            raise UnfitStateError("a file that it read has changed")
        execution = self._execution(saved["execution"] if saved else None)
        first_step, graphed_before = saved["cost"]["steps"] if saved else 0, execution.graphed_steps or 0
        status.resumed_at = first_step / run.learner.stream.steps
        token = (saved or {}).get("attempt") or secrets.token_hex(4)  # lets a tracker join a resumed run's parts
        if saved:
            status.notes.append(f"resumes at {status.resumed_at:.0%}")
        if self.config.graphs:
            run.use_graphs(status.notes.append)

        def executed() -> Execution:
            replayed = {"graphed_steps": graphed_before + run.graphs.replayed} if run.graphs else {}
            return execution.model_copy(update=replayed)

        def state() -> dict[str, Any]:
            read = self.spec.setup.undeclared_files()
            return run.state() | {"execution": executed().model_dump(), "attempt": token, "read": read}

        def check_memory() -> None:
            if failed_allocations(self.slot.device) > failures_before:
                self._answer_shortage(status)

        pacer, last_beat = Pacer(self.config.deadline), 0.0

        def must_pause() -> bool:
            """Asked between an evaluation's batches."""
            nonlocal last_beat
            if (now := time.monotonic()) - last_beat > _SECONDS_BETWEEN_REPORTS:
                last_beat = now
                self._report(status)
            return pacer.may_overrun() or self._is_asked_to_stop

        ends_slowly = self.config.deadline and run.learner.method.needs & {Need.SECOND_PASS, Need.BUFFER_PASS}
        results, tell = self.config.workspace.results, status.notes.append
        loggers = [Logger(kind, run, results, first_step, tell, attempt=token) for kind in self.config.loggers]
        with ExitStack() as stack:
            for logger in loggers:
                stack.enter_context(logger)
            started, last_report = time.monotonic(), 0.0
            for share in run.steps(saved, must_pause):
                now, must_stop = time.monotonic(), self._is_asked_to_stop
                if now - last_report > _SECONDS_BETWEEN_REPORTS:
                    last_report, status.share = now, share
                    if share > status.resumed_at:
                        status.whole_seconds = (now - started) / (share - status.resumed_at)
                        status.seconds_left = status.whole_seconds * (1 - share)
                    check_memory()
                    self._report(status)
                    for logger in loggers:
                        logger.pass_on()
                status.is_spent |= bool(run.graphs and run.graphs.has_failed_capture)
                must_save = pacer.may_overrun() or (ends_slowly and run.is_at_end_of_task)
                if must_stop or must_save or checkpoints.is_due:
                    check_memory()
                    checkpoints.save(state, share=share)
                    pacer.has_saved()
                if must_stop:
                    return None
            check_memory()
        if self.config.keep_checkpoints:
            checkpoints.save(state, final=True)
        record = run.record().model_copy(update={"execution": executed()})
        # A model that an earlier run kept must not outlive that run's record.
        kept = model_path(results, self.spec.id), features_path(results, self.spec.id)
        if record.status != "done":
            for path in kept:
                path.unlink(missing_ok=True)
        elif self.spec.keeps_model or kept[0].exists():
            keep_model(run.learner, run.test, results, record)
        return record

    @property
    def _is_asked_to_stop(self) -> bool:
        return (self.scratch / "stop").exists()

    def _answer_shortage(self, status: JobReport) -> None:
        """Fails a run that has neighbours, or else warns. Short of memory, torch silently changes to other kernels."""
        if self.neighbours:
            raise CrowdedOutError("GPU memory ran short, which would have changed its kernels")
        status.is_spent = True
        status.notes.append("is short of GPU memory, so its kernels and bits may differ from those on an emptier card")

    def _report(self, status: JobReport) -> None:
        status.beats += 1
        status.notes[:] = dict.fromkeys(status.notes)
        with suppress(OSError):  # a progress bar is not worth a run
            (self.scratch / "status").write_text(json.dumps(dataclasses.asdict(status)))

    def _build(self, status: JobReport) -> Run | None:
        """The run, or None if it was stopped first. A job can be queued for days, so its inputs are checked again."""
        setup, method = self.spec.setup, method_of(self.spec.setup)
        dataset = self.config.store.load_for(setup)
        if dataset.info.fingerprint != setup.data.fingerprint:
            raise InputError(f"the images of {setup.data.name} are not those that this run was planned on")
        if dataclasses.replace(setup, method_revision=method.revision).id != setup.id:
            raise InputError("this run was planned with another revision of oclbench than the one that met it")
        for plugin in setup.plugins:
            if plugin.is_installed and installed_plugin(plugin.name).digest != plugin.digest:
                raise InputError(f"the plug-in {plugin.name} has changed since this run was planned")
        if (key := life_size_key(setup)) not in _WARMED_UP:
            _WARMED_UP.add(key)
            warm_up(setup, method, self.slot.device, every_size=not self.neighbours)  # only such runs are timed
        fed = self._with_features(dataset, status) if setup.settings.shares_features else dataset
        return Run(self.spec, method, fed, self.slot.device) if fed else None

    def _with_features(self, dataset: Dataset, status: JobReport) -> Dataset | None:
        def must_stop() -> bool:
            self._report(status)
            return self._is_asked_to_stop

        folders = self.config.store.root, self.config.workspace.checkpoints
        return FeatureCache(self.spec.setup, dataset, self.slot.device, *folders).featured(
            status.notes.append, must_stop
        )

    def _execution(self, before: dict[str, Any] | None) -> Execution:
        """How the run is executed. If it moved between kinds of device it names all, so no timing cell takes it."""
        device, threads = device_name(self.slot.device), self.slot.threads
        software, tf32 = environment(self.slot.device), uses_tf32(self.slot.device)
        execution = Execution(
            device=device, threads=threads, neighbours=self.neighbours, environment=software, tf32=tf32
        )
        if before:
            execution.resumes = before["resumes"] + 1
            execution.tf32 = tf32 or before.get("tf32")
            execution.graphed_steps = before.get("graphed_steps")
            execution.neighbours = max(self.neighbours, before["neighbours"])
            if (before["device"], before["threads"]) != (device, threads):
                execution.device = f"{before['device'].removesuffix(f', then {device}')}, then {device}"
        return execution


class Pacer:
    """Says when to save a checkpoint before a deadline. On a CPU, a step can outlast `--stop-after`'s warning."""

    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline
        self._since, self._seconds_to_save, self._is_late = time.monotonic(), 0.0, False

    def may_overrun(self) -> bool:
        """Whether more work like that since the last call could end too late to be saved. It stays so until a save."""
        needed = _SAFETY * self._lap() + self._seconds_to_save
        self._is_late |= self._deadline is not None and self._since + needed > self._deadline
        return self._is_late

    def has_saved(self) -> None:
        self._seconds_to_save, self._is_late = self._lap(), False

    def _lap(self) -> float:
        began, self._since = self._since, time.monotonic()
        return self._since - began
