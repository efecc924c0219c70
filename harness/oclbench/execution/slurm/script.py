"""The batch script, and the options that it is submitted with."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from oclbench.execution.job import JobConfig
from oclbench.execution.slurm.queue import JOB_NAME, log_file
from oclbench.execution.slurm.settings import Options, SlurmSettings, as_flags, over, resources, with_gpus
from oclbench.execution.slurm.task import REQUEUE
from oclbench.support.errors import InputError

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
        log = log_file(folder, token, "%a" if jobs > 1 else 0)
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
            "job-name": JOB_NAME,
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
