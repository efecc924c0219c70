"""Submits runs to Slurm as job arrays."""

import dataclasses
import pickle
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from oclbench.data.store import Store
from oclbench.execution.claims import live_claims
from oclbench.execution.job import JobConfig
from oclbench.execution.signals import stoppable
from oclbench.execution.slots import check_spelling
from oclbench.execution.slurm.queue import (
    JobLimitError,
    QueuedJob,
    array_limit,
    ask_slurm,
    job_states,
    last_jobs,
    log_file,
    modified,
    note_submission,
    reaching,
    sbatch,
)
from oclbench.execution.slurm.script import ScriptWriter
from oclbench.execution.slurm.settings import SlurmSettings
from oclbench.execution.slurm.task import Question, SlurmJob, save_tasks
from oclbench.execution.workspace import Workspace
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec
from oclbench.support.advice import flag
from oclbench.support.errors import InputError
from oclbench.support.files import lease, require_writable, write_text
from oclbench.support.values import grouped

Answer = TypeVar("Answer")
_MOST_SECONDS_BETWEEN_POLLS = 15
_MOST_FAILED_POLLS = 5
_LOG_LINES_SHOWN = 12


@dataclass(frozen=True)
class _Array:
    id: str
    cluster: str | None
    token: str
    size: int


class SlurmScheduler:
    """Deals runs into job arrays and submits them, within the cluster's limits."""

    def __init__(self, settings: SlurmSettings, config: JobConfig, device: str, threads: int) -> None:
        check_spelling(device := device.lower())
        workspace = Workspace(config.workspace.results.resolve(), config.workspace.checkpoints.resolve())
        self.config = dataclasses.replace(config, store=Store(config.store.root.resolve()), workspace=workspace)
        self.settings, self.threads, self._folder = settings, threads, workspace.slurm
        # A job that was given a GPU and cannot see it must fail, and not train for days on its CPU.
        self.device = device if device != "auto" else "cuda" if settings.gpu_count else "cpu"
        self.side_by_side = settings.jobs or max(1, settings.gpu_count)
        self.packed_into: int | None = None  # jobs, if a limit of Slurm's cut the last submission down
        uses_gpu = bool(settings.gpu_count) or self.device != "cpu"
        self._writer = ScriptWriter(settings, self.config, self.side_by_side, threads, uses_gpu)

    def gpu_surprise(self, *, asked_for_none: bool) -> str | None:
        """A warning if the jobs would book a GPU that the user may not expect."""
        if self.settings.gpu_count and self.device == "cpu":
            advice = f"To book none, give {flag('gpus', '0')} and no sbatch option that asks for one."
            return f"each job books a GPU, which {flag('device', 'cpu')} leaves idle. {advice}"
        if self.settings.gpu_count and asked_for_none:
            advice = f"To book none, leave that option out with {flag('sbatch', 'false', 'NAME')}."
            return f"an sbatch option books a GPU despite {flag('gpus', '0')}, so the runs use it. {advice}"
        return None

    def script(self, specs: Sequence[RunSpec]) -> str:
        """The first script that `sbatch` would be given. Slurm is not asked for its limits, so this works anywhere."""
        self._mount_inputs(specs)
        jobs = self._jobs_wanted(len(specs))
        limit = 1 if self.settings.sbatch.get("array") is False else self.settings.max_array or jobs
        return self._writer.write("SUBMISSION", min(jobs, limit))[0]

    def submit(self, specs: Sequence[RunSpec], known: Mapping[str, Record]) -> Iterator[tuple[str, int]]:
        """Submits the runs that no job or command holds yet. Yields each array's id and its number of runs."""
        self._mount_inputs(specs)
        self._make_folders()
        with lease(self._folder / "submitting.lease"), stoppable():
            submitted = self._submit(self.unheld(specs, or_failed=True), known)
        yield from submitted
        if self.settings.sbatch.get("wait"):
            jobs = last_jobs(self._folder)
            _wait_for([jobs[spec.id] for spec in specs if spec.id in jobs])

    def ask(self, task: Callable[[], Answer], on_submit: Callable[[str], None]) -> Answer:
        """The result of `task()` in one job like those of the runs. `on_submit` is told the job's id."""
        self._make_folders()
        token = _new_token()
        answer_file, log = self._folder / f"{token}.answer", log_file(self._folder, token, 0)
        with stoppable():
            array = self._queue(token, [Question(task, answer_file)], resumable=False)
            try:
                on_submit(array.id)
                _wait_for([QueuedJob(array.id, array.cluster, token, log)])
            except BaseException:
                self._cancel([array])
                raise
        # Listing the folder makes NFS look again for a file that another machine has just written.
        if answer_file not in list(self._folder.iterdir()):
            lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:] if log.exists() else []
            unstarted = f"It was cancelled before it began, or its node cannot write to {self._folder}."
            ending = "\n  ".join([f"Its log, {log}, ends:", *lines]) if lines else unstarted
            raise InputError(f"Slurm job {array.id} gave no result. {ending}")
        answer: Answer = pickle.loads(answer_file.read_bytes())
        self._remove_files(token)
        return answer

    def unheld(self, specs: Sequence[RunSpec], *, or_failed: bool = False) -> list[RunSpec]:
        """The runs that no job or command holds. `or_failed` adds those that failed in a job which goes on."""
        workspace, last = self.config.workspace, last_jobs(self._folder)
        jobs = {spec.id: last[spec.id] for spec in specs if spec.id in last}
        if or_failed:
            jobs = {run: job for run, job in jobs.items() if modified(workspace.log(run)) < job.submitted}
        states, claims = job_states(jobs.values()), live_claims(workspace.claims)
        return [spec for spec in specs if jobs.get(spec.id) not in states and spec.id not in claims]

    def _submit(self, specs: Sequence[RunSpec], known: Mapping[str, Record]) -> list[tuple[str, int]]:
        """Halves an array that a limit on jobs refuses, and deals all the runs among the jobs that are accepted."""
        self.packed_into = None
        if not specs:
            return []
        wanted, limit, arrays = self._jobs_wanted(len(specs)), array_limit(self.settings), list[_Array]()
        # Until the last array is accepted, the first cannot know how many runs are its own.
        hold = wanted > limit
        try:
            while (placed := sum(array.size for array in arrays)) < wanted:
                jobs = self._deal(specs, known, wanted, placed, min(limit, wanted - placed))
                try:
                    arrays.append(self._queue(_new_token(), jobs, hold=hold))
                except JobLimitError:
                    self.packed_into = wanted = placed + (-(-len(jobs) // 2) if len(jobs) > 1 else 0)
                    if not wanted:
                        raise
            submitted, placed = [], 0
            for array in arrays:
                jobs = self._deal(specs, known, wanted, placed, array.size)
                if hold:
                    save_tasks(self._folder / f"{array.token}.pickle", jobs)
                runs = [[spec.id for spec in job.specs] for job in jobs]
                note_submission(self._folder, array.token, array.id, array.cluster, runs)
                submitted.append((array.id, sum(map(len, runs))))
                placed += array.size
            if hold and not self.settings.sbatch.get("hold"):
                for cluster, own in grouped(arrays, lambda array: array.cluster).items():
                    ask_slurm("scontrol", *reaching(cluster), "release", ",".join(array.id for array in own))
        except BaseException:
            self._cancel(arrays)  # or they would stay held for ever
            raise
        return submitted

    def _mount_inputs(self, specs: Sequence[RunSpec]) -> None:
        paths = dict.fromkeys(path for spec in specs for path, _ in spec.setup.input_files)
        self._writer = dataclasses.replace(self._writer, input_files=tuple(paths))

    def _jobs_wanted(self, runs: int) -> int:
        return min(-(-runs // self.side_by_side), self.settings.max_jobs or runs)

    def _deal(
        self, specs: Sequence[RunSpec], known: Mapping[str, Record], jobs: int, first: int, count: int
    ) -> list[SlurmJob]:
        """Deals the runs among `jobs` jobs, and returns `count` of them. A setup's seeds run side by side."""
        if len(specs) > jobs:
            order = {setup: place for place, setup in enumerate(dict.fromkeys(spec.setup.id for spec in specs))}
            specs = sorted(specs, key=lambda spec: order[spec.setup.id])
        groups = [specs[at : at + self.side_by_side] for at in range(0, len(specs), self.side_by_side)]
        hands = [[spec for group in groups[place::jobs] for spec in group] for place in range(first, first + count)]
        how = (self.config, self.device, self.threads, self.side_by_side)
        return [SlurmJob(hand, {run.id: known[run.id] for run in hand if run.id in known}, *how) for hand in hands]

    def _queue(
        self, token: str, tasks: Sequence[Callable[[], object]], *, hold: bool = False, resumable: bool = True
    ) -> _Array:
        text, options = self._writer.write(token, len(tasks), resumable=resumable)
        save_tasks(self._folder / f"{token}.pickle", tasks)
        write_text(script := self._folder / f"{token}.sh", text)
        try:
            return _Array(*sbatch(script, options | ({"hold": True} if hold else {})), token, len(tasks))
        except InputError:
            self._remove_files(token)
            raise

    def _cancel(self, arrays: Sequence[_Array]) -> None:
        for cluster, own in grouped(arrays, lambda array: array.cluster).items():
            with suppress(InputError):  # what went wrong first says more
                ask_slurm("scancel", *reaching(cluster), *(array.id for array in own))
        for array in arrays:
            self._remove_files(array.token)

    def _make_folders(self) -> None:
        require_writable(self._folder, "results")
        require_writable(self.config.workspace.checkpoints, "checkpoints")

    def _remove_files(self, token: str) -> None:
        for path in self._folder.glob(f"{token}[._]*"):
            path.unlink(missing_ok=True)


def _new_token() -> str:
    """A name for a submission's files. A job's id is not known beforehand, and two clusters may give the same."""
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"


def _wait_for(jobs: Sequence[QueuedJob]) -> None:
    """Waits until the jobs have ended. It asks less often as time passes, and bears with a busy controller."""
    started, failures = time.monotonic(), 0
    while True:
        time.sleep(min(1 + (time.monotonic() - started) / 10, _MOST_SECONDS_BETWEEN_POLLS))
        try:
            if not job_states(jobs):
                return
            failures = 0
        except InputError:
            if (failures := failures + 1) == _MOST_FAILED_POLLS:
                raise
