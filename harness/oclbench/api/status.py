"""`status`: the state of every run that has a record or that some command asked for. No torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from oclbench.api.arguments import StrPath, command
from oclbench.api.notebook import NOTEBOOK
from oclbench.execution.resources import Resources
from oclbench.execution.slurm.queue import QueuedJob, job_states, last_jobs, modified
from oclbench.execution.workspace import Workspace, live_claims
from oclbench.records.cells import stale_runs
from oclbench.records.kept import archive_problems, stale_ids
from oclbench.records.manifests import load_manifests
from oclbench.records.record import Record, load_records
from oclbench.records.shipped import shipped_for, with_shipped
from oclbench.support.errors import InputError
from oclbench.support.reporter import Reporter

if TYPE_CHECKING:
    import pandas as pd

State = Literal["done", "running", "queued", "failed", "diverged", "stale", "hung"]
Cause = Literal[
    "claimed", "in Slurm", "plug-in changed", "outdated", "refused", "recorded", "stopped", "job lost", "not started"
]


@dataclass(frozen=True)
class RunState:
    """One run, and how far it has come."""

    method: str
    dataset: str
    buffer: int
    seed: int
    id: str
    state: State
    cause: Cause
    message: str  # Slurm's words, the run's error, or a long pause in its progress
    log: Path | None
    progress: float | None
    seconds_left: float | None


@command
def status(results: StrPath = "results", *, checkpoints: StrPath | None = None) -> "pd.DataFrame":
    """A row for each run that has a record or was asked for, with its `state`, the `cause` of that, and `progress`."""
    import pandas as pd

    runs = run_states(Resources.of(results=results, checkpoints=checkpoints), NOTEBOOK)
    return pd.DataFrame(map(vars, runs), columns=list(RunState.__annotations__))


def run_states(resources: Resources, reporter: Reporter) -> list[RunState]:
    workspace = Workspace(resources.results, resources.checkpoints)
    records, problems = load_records(workspace.results)
    manifests, manifest_problems = load_manifests(workspace.results)
    jobs, in_slurm = dict[str, QueuedJob](), dict[QueuedJob, str]()
    try:
        jobs = last_jobs(workspace.slurm)
        in_slurm = job_states(job for run, job in jobs.items() if _is_owed(run, job, records.get(run), workspace))
    except InputError as error:
        problems.append(f"Slurm's queue: {error}")
    reporter.left_out(problems + manifest_problems + archive_problems(workspace.results))
    changed, stale = stale_ids(records.values(), workspace.results), stale_runs(records.values(), workspace.results)
    claims = live_claims(workspace.claims)
    records = with_shipped(records, shipped_for(manifests.values()))

    def judge(run_id: str) -> tuple[State, Cause, str]:
        record, job, checkpoint = records.get(run_id), jobs.get(run_id), workspace.checkpoint(run_id)
        owing = job if job and _is_owed(run_id, job, record, workspace) else None
        if (claim := claims.get(run_id)) is not None:
            return "hung" if claim.get("is_hung") else "running", "claimed", claim.get("pause", "")
        if owing and owing in in_slurm:
            return "queued", "in Slurm", f"Slurm job {owing.id}, {in_slurm[owing]}"
        if run_id in stale:
            return "stale", "plug-in changed" if run_id in changed else "outdated", ""
        if owing and modified(owing.log) > modified(checkpoint) and (reason := owing.refusal()):
            return record.status if record else "queued", "refused", reason
        if record:
            return record.status, "recorded", record.error or ""
        return "queued", "stopped" if checkpoint.exists() else "job lost" if job else "not started", ""

    def state_of(run_id: str, name: tuple[str, str, int, int]) -> RunState:
        (state, cause, message), claim, job = judge(run_id), claims.get(run_id, {}), jobs.get(run_id)
        log = workspace.log(run_id) if (state, cause) == ("failed", "recorded") else job.log if job else None
        progress = workspace.saved_progress(run_id) if state == "queued" else claim.get("share")
        return RunState(*name, run_id, state, cause, message, log, progress, claim.get("seconds_left"))

    named = {
        run_id: (manifest.table.rows[cell.row].method, cell.dataset, cell.buffer, seed)
        for manifest in manifests.values()
        for cell in manifest.cells
        for seed, run_id in cell.runs.items()
    } | {record.id: (record.method, record.dataset, record.buffer, record.seed) for record in records.values()}
    return [state_of(run_id, name) for run_id, name in sorted(named.items(), key=lambda item: item[1])]


def _is_owed(run_id: str, job: QueuedJob, record: Record | None, workspace: Workspace) -> bool:
    """A failure from before the job was submitted is the job's to mend; one from after is its outcome."""
    return record is None or (record.status == "failed" and modified(workspace.log(run_id)) < job.submitted)
