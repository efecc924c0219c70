"""Which runs Slurm holds. Each submitted job leaves a list of its runs, and `squeue` says which jobs remain."""

import subprocess
from collections.abc import Iterable
from pathlib import Path

from oclbench.base.errors import InputError
from oclbench.base.files import write_text

JOB_NAME = "oclbench"


def ask_slurm(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    except FileNotFoundError:
        raise InputError(f"{command[0]} is not on the PATH. Run this on the cluster's login node.") from None
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{command[0]} failed: {str(error.stderr).strip()}. Try again when Slurm answers.") from None


def note_submission(folder: Path, job_id: str, run_ids: Iterable[str]) -> None:
    write_text(folder / f"{job_id}.runs", "\n".join(run_ids) + "\n")


def submissions(folder: Path) -> dict[str, list[str]]:
    """Run ids by job id, oldest first."""
    paths = sorted(folder.glob("*.runs"), key=lambda path: path.stat().st_mtime_ns)
    return {path.stem: path.read_text().split() for path in paths}


def held_by_slurm(folder: Path) -> dict[str, tuple[str, str]]:
    """By run id: its job's id and state. `sacct` is no help, since small clusters keep no accounts."""
    submitted = submissions(folder)
    if not submitted:
        return {}
    lines = ask_slurm("squeue", "--noheader", "--array", "--all", f"--name={JOB_NAME}", "--format=%i %T").splitlines()
    states = dict(line.split() for line in lines)
    return {run: (job, states[job].lower()) for job, runs in submitted.items() if job in states for run in runs}
