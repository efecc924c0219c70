"""`bench status`."""

from argparse import Namespace
from collections import Counter
from typing import Any

from oclbench.base.claims import live_claims
from oclbench.base.errors import InputError
from oclbench.base.manifests import load_manifests
from oclbench.base.plugin_archive import stale_ids
from oclbench.base.records import load_records
from oclbench.base.slurm_queue import held_by_slurm, submissions
from oclbench.base.workspace import Workspace
from oclbench.cli.output import duration, make_console, print_json, print_problems, print_table

_STATES = ("done", "running", "queued", "failed", "diverged", "stale")
_MOST_QUEUED_SHOWN = 10


def main(arguments: Namespace) -> int:
    runs = _runs(Workspace(arguments.results, arguments.checkpoints))
    counts = Counter(run["state"] for run in runs)
    if arguments.json:
        print_json({"counts": {state: counts[state] for state in _STATES}, "runs": runs})
        return 0
    console = make_console()
    queued = [run for run in runs if run["state"] == "queued"]
    shown = [run for run in runs if run["state"] not in ("done", "queued")] + queued[:_MOST_QUEUED_SHOWN]
    if shown:
        keys = ("state", "method", "dataset", "buffer", "seed", "detail", "log")
        print_table(console, [key.capitalize() for key in keys], ([run[key] for key in keys] for run in shown))
        console.print(f"… and {len(queued) - _MOST_QUEUED_SHOWN} more queued.\n" if queued[_MOST_QUEUED_SHOWN:] else "")
    summary = ", ".join(f"{counts[state]} {state}" for state in _STATES if counts[state] or state != "stale")
    console.print(
        f"{summary}." if runs else f"Nothing has been run in {arguments.results}. Name another folder with --results."
    )
    return 0


def _runs(workspace: Workspace) -> list[dict[str, Any]]:
    """Every run that has a record or that some command asked for."""
    records, problems = load_records(workspace.results)
    manifests, manifest_problems = load_manifests(workspace.results)
    try:
        in_slurm = held_by_slurm(workspace.slurm)
    except InputError as error:
        in_slurm = {}
        problems.append(f"Slurm's queue: {error}")
    print_problems(problems + manifest_problems)
    stale = stale_ids(records.values(), workspace.results)
    claims = live_claims(workspace.claims)
    last_jobs = {run: job for job, runs in submissions(workspace.slurm).items() for run in runs}

    named = {
        run_id: (manifest.table.rows[cell.row].method, cell.dataset, cell.buffer, seed)
        for manifest in manifests.values()
        for cell in manifest.cells
        for seed, run_id in cell.runs.items()
    } | {record.id: (record.method, record.dataset, record.buffer, record.seed) for record in records.values()}

    runs = []
    for run_id, name in sorted(named.items(), key=lambda item: item[1]):
        record, claim, job = records.get(run_id), claims.get(run_id), in_slurm.get(run_id)
        log = workspace.slurm / f"{last_jobs[run_id]}_0_log.out" if run_id in last_jobs else None
        if claim is not None:
            state, detail = "running", _progress(claim)
        elif job and not (record and record.status != "failed"):
            state, detail = "queued", f"Slurm job {job[0]}, {job[1]}"
        elif run_id in stale:
            state, detail = "stale", "its plug-in has changed since"
        elif record:
            state, detail = record.status, record.error or ""
            log = workspace.log(run_id) if record.status == "failed" else log
        elif workspace.checkpoint(run_id).exists():
            state, detail = "queued", "stopped; `bench run` resumes it"
        else:
            state, detail = "queued", "its Slurm job ended early; repeat `bench run`" if log else "not started"
        runs.append(
            dict(zip(("method", "dataset", "buffer", "seed"), name, strict=True))
            | {"id": run_id, "state": state, "detail": detail, "log": str(log or "")}
            | {"progress": (claim or {}).get("share"), "seconds_left": (claim or {}).get("seconds_left")}
        )
    return runs


def _progress(claim: dict[str, Any]) -> str:
    if claim.get("share") is None:
        return "starting"
    left = claim.get("seconds_left")
    return f"{claim['share']:.0%}" + ("" if left is None else f", roughly {duration(left)} left")
