"""Submits runs to Slurm as job arrays, and writes their batch script."""

import dataclasses
import os
import pickle
import re
import secrets
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from oclbench.data.store import Store
from oclbench.execution.gpu_estimate import largest
from oclbench.execution.job import JobConfig
from oclbench.execution.schedule import Schedule
from oclbench.execution.signals import stoppable
from oclbench.execution.slots import check_spelling
from oclbench.execution.slurm import queue
from oclbench.execution.slurm.settings import Options, SlurmSettings, as_flags, over, resources, with_gpus
from oclbench.execution.slurm.task import REQUEUE, Question, SlurmJob, save_tasks
from oclbench.execution.workspace import Workspace, live_claims
from oclbench.records.record import Record
from oclbench.specs.runs import RunSpec, Setup
from oclbench.support.errors import InputError
from oclbench.support.files import lease, require_writable, write_text
from oclbench.support.reporter import Reporter
from oclbench.support.values import grouped
from oclbench.support.wording import counted

Answer = TypeVar("Answer")
_MOST_SECONDS_BETWEEN_POLLS = 15
_MOST_FAILED_POLLS = 5
_LOG_LINES_SHOWN = 12

_PYTHON_IN_THE_IMAGE = "/opt/venv/bin/python"
_MOST_REQUEUES = 100
_GIGABYTES_FOR_A_RUN = 8
_MINUTES_FOR_RUNS, _MINUTES_FOR_A_QUESTION = 240, 15
_BEFORE_THE_STEP = [
    # Since Slurm 22.05, a step does not inherit its job's CPUs by itself.
    'if [ -n "${SLURM_CPUS_PER_TASK:-}" ]; then export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"; fi',
    # The step is one task on this cluster, whatever the job was asked for with.
    "unset SLURM_CLUSTERS SLURM_NTASKS_PER_NODE SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_TRES",
    "status=0",
]
# The batch script requeues, since a container has no `scontrol`.
_REQUEUEING = [
    f'if [ "$status" = {REQUEUE} ] && [ "${{SLURM_RESTART_COUNT:-0}}" -lt {_MOST_REQUEUES} ]; then',
    '    scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"',
    "fi",
]


@dataclass(frozen=True)
class _Array:
    id: str
    cluster: str | None
    token: str
    size: int


class SlurmScheduler:
    """Deals runs into job arrays and submits them, within the cluster's limits."""

    def __init__(
        self, settings: SlurmSettings, config: JobConfig, device: str, threads: int, reporter: Reporter
    ) -> None:
        check_spelling(device := device.lower())
        workspace = Workspace(config.workspace.results.resolve(), config.workspace.checkpoints.resolve())
        self.config = dataclasses.replace(config, store=Store(config.store.root.resolve()), workspace=workspace)
        self.settings, self.threads, self._folder, self._reporter = settings, threads, workspace.slurm, reporter
        # A job that was given a GPU and cannot see it must fail, and not train for days on its CPU.
        self.device = device if device != "auto" else "cuda" if settings.gpu_count else "cpu"
        self.side_by_side = settings.jobs or max(1, settings.gpu_count)
        uses_gpu = bool(settings.gpu_count) or self.device != "cpu"
        self._writer = ScriptWriter(settings, self.config, self.side_by_side, threads, uses_gpu)

    def check(self, setups: Sequence[Setup]) -> None:
        """Says how much memory the jobs' cards must have, since it is not known here which they will get."""
        for note in largest(setups) if self.device != "cpu" else []:
            self._reporter.say(note)

    def script(self, specs: Sequence[RunSpec]) -> str:
        """The first script that `sbatch` would be given. Slurm is not asked for its limits, so this works anywhere."""
        self._mount_inputs(specs)
        jobs = self._jobs_wanted(len(specs))
        limit = 1 if self.settings.sbatch.get("array") is False else self.settings.max_array or jobs
        return self._writer.write("SUBMISSION", min(jobs, limit))[0]

    def submit(self, schedule: Schedule, known: Mapping[str, Record]) -> None:
        """Submits the runs that no job or command holds yet."""
        self._mount_inputs(schedule.missing)
        self._make_folders()
        with lease(self._folder / "submitting.lease"), stoppable():
            specs = self._unheld(schedule.missing, or_failed=True)
            lines = self._submit(specs, known) if specs else []
        held = len(schedule.missing) - len(specs)
        for line in lines + [f"Already queued or running: {counted(held, 'run')}."] * bool(held):
            self._reporter.say(line)
        if self.settings.sbatch.get("wait"):
            self.wait_for(schedule)

    def wait_for(self, schedule: Schedule) -> None:
        _wait_while(lambda: len(self._unheld(schedule.missing)) < len(schedule.missing))

    def ask(self, task: Callable[[], Answer], on_submit: Callable[[str], None]) -> Answer:
        """The result of `task()` in one job like those of the runs. `on_submit` is told the job's id."""
        self._make_folders()
        token = _new_token()
        answer_file, log = self._folder / f"{token}.answer", queue.log_file(self._folder, token, 0)
        with stoppable():
            array = self._queue(token, [Question(task, answer_file)], resumable=False)
            try:
                on_submit(array.id)
                _wait_while(lambda: queue.job_states([queue.QueuedJob(array.id, array.cluster, token, log)]))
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

    def _unheld(self, specs: Sequence[RunSpec], *, or_failed: bool = False) -> list[RunSpec]:
        """The runs that no job or command holds. `or_failed` adds those that failed in a job which goes on."""
        workspace, last = self.config.workspace, queue.last_jobs(self._folder)
        jobs = {spec.id: last[spec.id] for spec in specs if spec.id in last}
        if or_failed:
            jobs = {run: job for run, job in jobs.items() if queue.modified(workspace.log(run)) < job.submitted}
        states, claims = queue.job_states(jobs.values()), live_claims(workspace.claims)
        return [spec for spec in specs if jobs.get(spec.id) not in states and spec.id not in claims]

    def _submit(self, specs: Sequence[RunSpec], known: Mapping[str, Record]) -> list[str]:
        """Halves an array that a limit on jobs refuses, deals all the runs among those accepted, and says so."""
        wanted, limit, arrays = self._jobs_wanted(len(specs)), queue.array_limit(self.settings), list[_Array]()
        # Until the last array is accepted, the first cannot know how many runs are its own.
        hold = wanted > limit
        try:
            while (placed := sum(array.size for array in arrays)) < wanted:
                jobs = self._deal(specs, known, wanted, placed, min(limit, wanted - placed))
                try:
                    arrays.append(self._queue(_new_token(), jobs, hold=hold))
                except queue.JobLimitError:
                    wanted = placed + (-(-len(jobs) // 2) if len(jobs) > 1 else 0)
                    if not wanted:
                        raise
            submitted, placed = [], 0
            for array in arrays:
                jobs = self._deal(specs, known, wanted, placed, array.size)
                if hold:
                    save_tasks(self._folder / f"{array.token}.pickle", jobs)
                runs = [[spec.id for spec in job.specs] for job in jobs]
                queue.note_submission(self._folder, array.token, array.id, array.cluster, runs)
                submitted.append(f"Submitted {counted(sum(map(len, runs)), 'run')} as job {array.id}.")
                placed += array.size
            if hold and not self.settings.sbatch.get("hold"):
                for cluster, own in grouped(arrays, lambda array: array.cluster).items():
                    queue.ask_slurm(
                        "scontrol", *queue.reaching(cluster), "release", ",".join(array.id for array in own)
                    )
        except BaseException:
            self._cancel(arrays)  # or they would stay held for ever
            raise
        packed = f"Slurm's limit on jobs refused more, so these runs take turns in {counted(wanted, 'job')}."
        return submitted + [packed] * (wanted < self._jobs_wanted(len(specs)))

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
            return _Array(*queue.sbatch(script, options | ({"hold": True} if hold else {})), token, len(tasks))
        except InputError:
            self._remove_files(token)
            raise

    def _cancel(self, arrays: Sequence[_Array]) -> None:
        for cluster, own in grouped(arrays, lambda array: array.cluster).items():
            with suppress(InputError):  # what went wrong first says more
                queue.ask_slurm("scancel", *queue.reaching(cluster), *(array.id for array in own))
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


def _wait_while(is_queued: Callable[[], object]) -> None:
    """Waits until jobs have ended. It asks less often as time passes, and bears with a busy controller."""
    started, failures = time.monotonic(), 0
    while True:
        time.sleep(min(1 + (time.monotonic() - started) / 10, _MOST_SECONDS_BETWEEN_POLLS))
        try:
            if not is_queued():
                return
            failures = 0
        except InputError:
            if (failures := failures + 1) == _MOST_FAILED_POLLS:
                raise


@dataclass(frozen=True)
class ScriptWriter:
    """Writes the batch script for an array of jobs."""

    settings: SlurmSettings
    config: JobConfig
    side_by_side: int
    threads: int
    uses_gpu: bool
    input_files: tuple[str, ...] = ()  # as the runs' plug-ins declare them

    def __post_init__(self) -> None:
        misread = "[%\\\\'\",:]" if self.settings.container else "[%\\\\'\"]"
        for folder in self._folders():
            if not str(folder).isprintable() or re.search(misread, str(folder)):
                raise InputError(f"Slurm would misread a character in the path {folder}. Choose a plainer one.")

    def write(self, token: str, jobs: int, *, resumable: bool = True) -> tuple[str, Options]:
        """The script, and the options to repeat on the command line, since SBATCH_* variables beat a script's."""
        folder = self.config.workspace.slurm
        log = queue.log_file(folder, token, "%a" if jobs > 1 else 0)
        explicit = self._explicit(jobs, resumable)
        options = over(self._defaults(log, resumable), explicit)
        place = '"$SLURM_ARRAY_TASK_ID"' if jobs > 1 else "0"
        step = shlex.join([*self._srun(log), *self._python(), str(folder / f"{token}.pickle")])
        lines = [
            "#!/bin/bash",
            *(f"#SBATCH {shlex.quote(flag)}" for flag in as_flags(options)),
            "",
            *self._exports(),
            *self.settings.setup,
            *_BEFORE_THE_STEP,
            f"{step} {place} || status=$?",
            *(_REQUEUEING if options.get("requeue") else []),
            'exit "$status"',
        ]
        return "\n".join(lines) + "\n", explicit

    def _explicit(self, jobs: int, resumable: bool) -> Options:
        settings = self.settings
        options = dict(settings.sbatch)
        if settings.gpu_count and "gpus" not in resources(options) and options.get("gres") is not False:
            options = with_gpus(options, settings.gpus or "1")
        if options.get("requeue") and not resumable:
            options["requeue"] = False
        throttle = options.get("array") or f"%{jobs}"
        # Waiting is the scheduler's job: sbatch would wait for one array before the next was submitted.
        return options | {"array": jobs > 1 and f"0-{jobs - 1}{throttle}", "wait": False, "parsable": False}

    def _defaults(self, log: Path, resumable: bool) -> Options:
        has_tasks = any(name.startswith("ntasks") and value for name, value in self.settings.sbatch.items())
        return {
            "job-name": queue.JOB_NAME,
            "nodes": 1,
            "ntasks-per-node": False if has_tasks else 1,
            "cpus-per-task": self.side_by_side * self.threads,
            "mem": f"{_GIGABYTES_FOR_A_RUN * self.side_by_side}G",
            "time": _MINUTES_FOR_RUNS if resumable else _MINUTES_FOR_A_QUESTION,
            "signal": resumable and "USR2@90",
            "requeue" if resumable else "no-requeue": True,
            "output": str(log),
            "open-mode": "append",
        }

    def _uses(self, runtime: str) -> bool:
        return bool(self.settings.container) and self.settings.runtime == runtime

    def _exports(self) -> list[str]:
        """Tells enroot whether to mount the driver, which fails on a node that has none."""
        return [f"export NVIDIA_VISIBLE_DEVICES={'all' if self.uses_gpu else 'void'}"] if self._uses("pyxis") else []

    def _srun(self, log: Path) -> list[str]:
        """The start of the step's command. Its output goes where `bench status` looks, wherever the job's goes."""
        words = ["srun", "--ntasks=1", "--nodes=1", "--export=ALL", "--unbuffered"]
        words += [f"--output={log}", "--open-mode=append"]
        if self._uses("pyxis"):
            mounts = ",".join(f"{folder}:{folder}" for folder in self._folders())
            words += [f"--container-image={self.settings.container}", f"--container-mounts={mounts}"]
            words += [f"--container-workdir={Path.cwd()}"] if self.input_files else []
        return words

    def _python(self) -> list[str]:
        """The command that runs a task. `-P` keeps modules in the working folder from shadowing real ones."""
        container = self.settings.container
        words = [_PYTHON_IN_THE_IMAGE if container else sys.executable, "-P", "-u"]
        if container and self._uses("apptainer"):
            binds = ["--bind", ",".join(map(str, self._folders()))]
            binds += ["--pwd", str(Path.cwd())] if self.input_files else []
            words = ["apptainer", "exec", *(["--nv"] if self.uses_gpu else []), *binds, container, *words]
        return [*words, "-m", "oclbench.execution.slurm.task"]

    def _folders(self) -> list[Path]:
        workspace = self.config.workspace
        data = [self.config.store.root] if self.config.store.root.exists() else []
        elsewhere = [] if workspace.checkpoints.is_relative_to(workspace.results) else [workspace.checkpoints]
        return list(dict.fromkeys([workspace.results, *data, *elsewhere, *self._input_folders()]))

    def _input_folders(self) -> list[Path]:
        """The folders that a container needs for input files: the working folder, and wherever they or links lead."""
        if not (self.input_files and self.settings.container):
            return []
        paths = [Path(os.path.normpath(Path(each).expanduser().absolute())) for each in self.input_files]
        folders = [each if each.is_dir() else each.parent for path in paths for each in (path, path.resolve())]
        return [Path.cwd(), *(folder for folder in folders if not folder.is_relative_to(Path.cwd()))]
