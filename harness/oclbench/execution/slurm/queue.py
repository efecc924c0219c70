"""Talks to Slurm: submits with `sbatch`, and asks `squeue` which of the submitted jobs and their runs remain."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE

from oclbench.execution.slurm.settings import Options, SlurmSettings, as_flags, variable
from oclbench.support.errors import InputError
from oclbench.support.files import write_text
from oclbench.support.values import grouped

JOB_NAME = "oclbench"
REFUSAL = "bench: "  # begins the line of a job's log that says why it could not start
# An association's or a QOS's limit, by its name: the sentence that follows is the same for every policy.
_USERS_LIMIT = re.compile("(Max|Grp)SubmitJob")
# The cluster's MaxJobCount, at which sbatch would try the same array again for two minutes.
_FULL_QUEUE = re.compile("(queue full|unable to accept job), sleeping and retrying")
_OF_AN_ALLOCATION = ("SLURM_", "SRUN_", "CUDA_VISIBLE_DEVICES")
_TO_REACH_SLURM = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")


@dataclass(frozen=True)
class QueuedJob:
    """A job that was submitted to Slurm, and the ids of its runs."""

    id: str  # as `squeue --array` writes it
    cluster: str | None
    token: str  # names the files of its submission
    log: Path
    runs: tuple[str, ...] = field(default=(), compare=False)
    submitted: float = 0.0

    def refusal(self) -> str | None:
        """Why the job could not start, if its log says so."""
        try:
            lines = self.log.read_text(errors="replace").splitlines()
        except OSError:
            return None
        return next((line.removeprefix(REFUSAL) for line in reversed(lines) if line.startswith(REFUSAL)), None)


def log_file(folder: Path, token: str, place: int | str) -> Path:
    return folder / f"{token}_{place}.log"


def modified(path: Path) -> float:
    """When the file last changed, or 0 if there is none."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def ask_slurm(program: str, *arguments: str) -> str:
    # A user's defaults for these commands would hide jobs, or look on another cluster.
    hidden = ("SQUEUE_", "SCANCEL_", "SLURM_CLUSTERS")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    try:
        return subprocess.run(
            [program, *arguments], capture_output=True, text=True, check=True, timeout=120, env=environment
        ).stdout
    except FileNotFoundError:
        raise InputError(f"{program} is not on the PATH. Run this on the cluster's login node.") from None
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        words = " ".join(error.stderr.split()) if isinstance(error.stderr, str) else "it timed out"
        raise InputError(f"{program} failed: {words.rstrip('.')}. Try again when Slurm answers.") from None


def configuration(*flags: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) *= *(.*?) *$", ask_slurm("scontrol", *flags, "show", "config"), re.MULTILINE))


def own_cluster() -> str | None:
    return configuration().get("ClusterName")


def reaching(cluster: str | None) -> list[str]:
    """The flag that reaches another cluster. It needs an accounting database, so this cluster gets none."""
    return [f"--clusters={cluster}"] if cluster and cluster != own_cluster() else []


def note_submission(folder: Path, token: str, job_id: str, cluster: str | None, runs: Sequence[Sequence[str]]) -> None:
    """Saves an array's id and each job's runs. The file is no `*.json`, which would be read as a record."""
    write_text(folder / f"{token}.submission", json.dumps({"id": job_id, "cluster": cluster, "runs": runs}) + "\n")


def last_jobs(folder: Path) -> dict[str, QueuedJob]:
    """By run id: the job that it was last given to."""
    paths = sorted(folder.glob("*.submission"), key=modified)
    return {run: job for path in paths for job in _jobs_in(path) for run in job.runs}


def _jobs_in(path: Path) -> Iterator[QueuedJob]:
    folder, name, submitted = path.parent, path.stem, modified(path)
    try:
        noted = json.loads(path.read_text())
        for place, runs in enumerate(noted["runs"]):
            job_id = f"{noted['id']}_{place}" if len(noted["runs"]) > 1 else noted["id"]
            yield QueuedJob(job_id, noted["cluster"], name, log_file(folder, name, place), tuple(runs), submitted)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete it once its jobs have ended.") from None


def job_states(jobs: Iterable[QueuedJob]) -> dict[QueuedJob, str]:
    """The state of each job that Slurm still holds, from `squeue`: small clusters keep no accounts for `sacct`."""
    by_cluster = grouped(set(jobs), lambda job: job.cluster)
    return {job: state for cluster, own in by_cluster.items() for job, state in _states_on(cluster, own).items()}


def _states_on(cluster: str | None, jobs: Sequence[QueuedJob]) -> dict[QueuedJob, str]:
    ids, elsewhere = sorted({job.id.partition("_")[0] for job in jobs}), reaching(cluster)
    # Asked about a single job, squeue fails once Slurm has forgotten it. Asked about a list, it does not.
    flags = ["--noheader", "--array", "--all", f"--jobs={','.join([*ids, ids[0]])}", "--format=%i|%T|%r|%j|%o"]
    try:
        lines = ask_slurm("squeue", *elsewhere, *flags).splitlines()
    except InputError as error:
        files = f"{jobs[0].log.parent / jobs[0].token}.submission"
        advice = f" If the jobs on {cluster} have ended, delete {files} and any other that names that cluster."
        raise InputError(f"{error}{advice if elsewhere else ''}") from None
    listed, states = {words[0]: words[1:] for line in lines if len(words := line.split("|", 4)) == 5}, {}
    for job in jobs:
        if job.id in listed:
            state, reason, name, script = listed[job.id]
            if name == JOB_NAME or f"/{job.token}.sh" in script:  # Slurm uses ids again
                states[job] = state.lower() + (f" ({reason})" if state == "PENDING" and reason != "None" else "")
    return states


class JobLimitError(InputError):
    """Slurm refused an array for its size, and may accept fewer jobs."""


def sbatch(script: Path, options: Options) -> tuple[str, str | None]:
    """Submits a script, and returns the job's id and its cluster."""
    command, here = ["sbatch", "--parsable", *as_flags(options), str(script)], own_cluster()
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, env=_environment(options)) as process:
        assert process.stdout and process.stderr
        said = []
        for line in process.stderr:
            said.append(line.strip().removeprefix("sbatch: ").removeprefix("error: ").rstrip("."))
            if _FULL_QUEUE.search(line):
                process.terminate()
        printed = process.stdout.read()
    # A site's wrapper may print lines of its own.
    if accepted := re.findall(r"^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?$", printed, re.MULTILINE):
        return accepted[-1][0], accepted[-1][1] or here
    words = "; ".join(filter(None, said)) or printed.strip() or "sbatch named no job"
    if _USERS_LIMIT.search(words) or _FULL_QUEUE.search(words):
        raise JobLimitError(
            f"Slurm has no room for even one more job: {words}. Repeat the command once some have ended."
        )
    advice = "Set an option with --sbatch NAME=VALUE, or leave one out with NAME=false; --dry-run shows them all"
    raise InputError(f"Slurm refused the jobs: {words}. {advice}.")


def array_limit(settings: SlurmSettings) -> int:
    """The most jobs in one array, on whichever cluster takes it."""
    if settings.sbatch.get("array") is False:
        return 1
    limits = [settings.max_array] if settings.max_array else []
    for cluster in str(settings.sbatch.get("clusters") or "").split(","):
        values = configuration(*reaching(None if cluster == "all" else cluster))
        limits.append(int(values.get("MaxArraySize", 1000)))
        limits += map(int, re.findall(r"max_array_tasks=(\d+)", values.get("SchedulerParameters", "")))
    return max(1, min(limits))


def _environment(options: Options) -> dict[str, str]:
    """The variables for `sbatch`, less those of an enclosing job, which the new job's `srun` would obey."""
    dropped = {variable(name) for name, value in options.items() if value is False}
    if options.get("clusters") is False:
        dropped.add("SLURM_CLUSTERS")
    if "SLURM_JOB_ID" in os.environ:
        dropped |= {name for name in os.environ if name.startswith(_OF_AN_ALLOCATION) and name not in _TO_REACH_SLURM}
    return {name: value for name, value in os.environ.items() if name not in dropped}
