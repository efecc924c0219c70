"""Which runs Slurm holds. Each submission leaves a list of its jobs and their runs; `squeue` says which jobs remain."""

import json
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oclbench.support.errors import InputError
from oclbench.support.files import write_text
from oclbench.support.grouping import grouped

JOB_NAME = "oclbench"
REFUSAL = "bench: "  # begins the line of a job's log that says why it could not start


@dataclass(frozen=True)
class QueuedJob:
    id: str  # as `squeue --array` writes it
    cluster: str | None
    token: str  # names the files of its submission
    log: Path
    runs: tuple[str, ...] = field(default=(), compare=False)
    submitted: float = 0.0

    def refusal(self) -> str | None:
        try:
            lines = self.log.read_text(errors="replace").splitlines()
        except OSError:
            return None
        return next((line.removeprefix(REFUSAL) for line in reversed(lines) if line.startswith(REFUSAL)), None)


def log_file(folder: Path, token: str, place: int | str) -> Path:
    return folder / f"{token}_{place}.log"


def modified(path: Path) -> float:
    """0 if there is no such file."""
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
    """The flag needs an accounting database, so it is kept for clusters other than this one."""
    return [f"--clusters={cluster}"] if cluster and cluster != own_cluster() else []


def note_submission(folder: Path, token: str, job_id: str, cluster: str | None, runs: Sequence[Sequence[str]]) -> None:
    """`runs` has an entry for each job. The file is no `*.json`, which would be read as a record."""
    write_text(folder / f"{token}.submission", json.dumps({"id": job_id, "cluster": cluster, "runs": runs}) + "\n")


def last_jobs(folder: Path) -> dict[str, QueuedJob]:
    """By run id: the job that it was last given to."""
    paths = sorted([*folder.glob("*.runs"), *folder.glob("*.submission")], key=modified)
    return {run: job for path in paths for job in _jobs_in(path) for run in job.runs}


def _jobs_in(path: Path) -> Iterator[QueuedJob]:
    folder, name, submitted = path.parent, path.stem, modified(path)
    try:
        if path.suffix == ".runs":  # from a version that submitted through submitit: one job, named by its id
            cluster, log = os.environ.get("SLURM_CLUSTERS"), folder / f"{name}_0_log.out"
            yield QueuedJob(name, cluster, JOB_NAME, log, tuple(path.read_text().split()), submitted)
            return
        noted = json.loads(path.read_text())
        for place, runs in enumerate(noted["runs"]):
            job_id = f"{noted['id']}_{place}" if len(noted["runs"]) > 1 else noted["id"]
            yield QueuedJob(job_id, noted["cluster"], name, log_file(folder, name, place), tuple(runs), submitted)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Delete it once its jobs have ended.") from None


def job_states(jobs: Iterable[QueuedJob]) -> dict[QueuedJob, str]:
    """Of those that Slurm still holds. `sacct` is no help, since small clusters keep no accounts."""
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
