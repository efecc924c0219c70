"""Submits runs to Slurm as job arrays, through submitit."""

import dataclasses
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from oclbench.base.claims import live_claims
from oclbench.base.errors import InputError
from oclbench.base.records import Record
from oclbench.base.slurm_queue import JOB_NAME, ask_slurm, held_by_slurm, note_submission
from oclbench.base.specs import RunSpec
from oclbench.base.workspace import Workspace
from oclbench.data.store import Store
from oclbench.scheduling.job import Site
from oclbench.scheduling.slurm_job import REQUEUE, SlurmJob
from oclbench.scheduling.slurm_settings import SlurmSettings

_PYTHON_IN_THE_IMAGE = "/opt/venv/bin/python"
_MOST_REQUEUES = 100
_GIGABYTES_FOR_A_RUN = 8
# The batch script requeues, since a container has no `scontrol`.
_AFTER_THE_STEP = [
    "status=$?",
    f'if [ "$status" = {REQUEUE} ] && [ "${{SLURM_RESTART_COUNT:-0}}" -lt {_MOST_REQUEUES} ]; then',
    '    scontrol requeue "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"',
    "fi",
    'exit "$status"',
]


class SlurmScheduler:
    def __init__(self, settings: SlurmSettings, site: Site, device: str, threads: int) -> None:
        try:
            import submitit  # noqa: F401
        except ImportError:
            raise InputError("Slurm needs submitit. In oclbench's folder: pip install '.[slurm]'") from None
        workspace = Workspace(site.workspace.results.resolve(), site.workspace.checkpoints.resolve())
        self.site = dataclasses.replace(site, store=Store(site.store.root.resolve()), workspace=workspace)
        self.settings, self.threads = settings, threads
        # A job that was given a GPU and cannot see it must fail, and not train for days on its CPU.
        self.device = device if device != "auto" else "cuda" if settings.gpu_count else "cpu"
        self.runs_per_job = settings.jobs or max(1, settings.gpu_count)
        for folder in self._folders():
            if not str(folder).isprintable() or re.search(
                "[%\\\\'\",:]" if settings.container else "[%\\\\'\"]", str(folder)
            ):
                raise InputError(f"Slurm would misread a character in the path {folder}. Choose a plainer one.")

    def script(self, runs: int) -> str:
        """What `sbatch` would be given. submitit's executor exists only where Slurm does, so it is not asked."""
        from submitit.slurm.slurm import _make_sbatch_string

        folder, jobs = self.site.workspace.slurm, -(-runs // self.runs_per_job)
        command = f"{self._python()} -u -m submitit.core._submit {shlex.quote(str(folder))}"
        count = min(jobs, self.settings.max_array or jobs)
        return _make_sbatch_string(command, folder, map_count=count if count > 1 else None, **self._parameters())

    def submit(self, specs: Sequence[RunSpec], known: Mapping[str, Record]) -> Iterator[tuple[str, int]]:
        """Those that nothing holds yet. Yields each array's id and its number of runs."""
        import submitit

        workspace, limit = self.site.workspace, self._array_limit()
        for folder in (workspace.slurm, workspace.checkpoints):
            folder.mkdir(parents=True, exist_ok=True)
        executor = submitit.SlurmExecutor(workspace.slurm, python=self._python())
        executor.update_parameters(**self._parameters())
        with FileLock(workspace.slurm / "submitting.lock"):
            jobs = self._jobs(self.unheld(specs), known)
            for start in range(0, len(jobs), limit):
                array = jobs[start : start + limit]
                try:
                    submitted = executor.submit_array(array)
                except submitit.core.utils.FailedJobError as error:
                    advice = "Correct the option; or, if it is a limit on jobs, repeat the command later"
                    raise InputError(f"Slurm refused the jobs: {str(error).strip()}. {advice}.") from None
                for job, handle in zip(array, submitted, strict=True):
                    note_submission(workspace.slurm, handle.job_id, [spec.id for spec in job.specs])
                yield submitted[0].job_id.partition("_")[0], sum(len(job.specs) for job in array)

    def unheld(self, specs: Sequence[RunSpec]) -> list[RunSpec]:
        workspace = self.site.workspace
        held = held_by_slurm(workspace.slurm).keys() | live_claims(workspace.claims).keys()
        return [spec for spec in specs if spec.id not in held]

    def _jobs(self, specs: list[RunSpec], known: Mapping[str, Record]) -> list[SlurmJob]:
        """Runs that share a job are seeds of one setup where possible, so that they end together."""
        if self.runs_per_job > 1:
            order = {setup: place for place, setup in enumerate(dict.fromkeys(spec.setup.id for spec in specs))}
            specs = sorted(specs, key=lambda spec: order[spec.setup.id])
        groups = [specs[at : at + self.runs_per_job] for at in range(0, len(specs), self.runs_per_job)]
        return [
            SlurmJob(
                group, {run.id: known[run.id] for run in group if run.id in known}, self.site, self.device, self.threads
            )
            for group in groups
        ]

    def _array_limit(self) -> int:
        match = re.search(r"^MaxArraySize\s*=\s*(\d+)", ask_slurm("scontrol", "show", "config"), re.MULTILINE)
        limit = max(1, int(match[1])) if match else 1000
        return min(limit, self.settings.max_array or limit)

    def _folders(self) -> list[Path]:
        workspace = self.site.workspace
        data = [self.site.store.root] if self.site.store.root.exists() else []
        elsewhere = [] if workspace.checkpoints.is_relative_to(workspace.results) else [workspace.checkpoints]
        return [workspace.results, *data, *elsewhere]

    def _python(self) -> str:
        """`-P` keeps modules in the working folder from shadowing real ones."""
        settings, words = self.settings, [_PYTHON_IN_THE_IMAGE if self.settings.container else sys.executable, "-P"]
        if settings.container and settings.runtime == "apptainer":
            binds = ["--bind", ",".join(map(str, self._folders()))]
            words = ["apptainer", "exec", *(["--nv"] if settings.gpu_count else []), *binds, settings.container, *words]
        return shlex.join(words)

    def _parameters(self) -> dict[str, Any]:
        settings, step = self.settings, []
        if settings.container and settings.runtime == "pyxis":
            mounts = ",".join(f"{folder}:{folder}" for folder in self._folders())
            step = [f"--container-image={settings.container}", f"--container-mounts={mounts}"]
        options = {name.replace("-", "_"): value for name, value in settings.sbatch.items() if value is not False}
        has_memory = any(name.startswith("mem") for name in options)
        return {
            "job_name": JOB_NAME,
            "partition": settings.partition,
            "account": settings.account,
            "time": settings.time,
            "gres": f"gpu:{settings.gpus}" if settings.gpu_count else None,
            "cpus_per_task": self.runs_per_job * self.threads,
            "ntasks_per_node": 1,
            "mem": None if has_memory else f"{_GIGABYTES_FOR_A_RUN * self.runs_per_job}G",
            "wckey": None,
            "stderr_to_stdout": True,
            "additional_parameters": {"requeue": True} | options,
            # Since Slurm 22.05, a step does not inherit its job's CPUs by itself.
            "setup": [*settings.setup, 'export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"'],
            "srun_args": step,
            "teardown": _AFTER_THE_STEP,
        }
