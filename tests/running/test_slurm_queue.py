"""Submission and `bench status` against stand-ins for Slurm's commands, for what needs an accounting database."""

import errno
import fcntl
import json
import os
import pickle
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from oclbench.execution.slurm.queue import last_jobs
from oclbench.execution.workspace import Workspace
from oclbench.records.record import Record
from support import spec_of

RUN = ["run", "--protocol", "demo", "--dataset", "digits", "--buffer", 50, "--method", "er", "--executor", "slurm"]
WORKSPACE = Workspace(Path("results"))

# The words and the formats are Slurm 22.05's. Each cluster numbers its jobs from 1.
STAND_IN = """
import json, os, pathlib, sys
program, flags = pathlib.Path(sys.argv[0]).name, dict(word.partition("=")[::2] for word in sys.argv[1:])
path = pathlib.Path("slurm-state")
state = json.loads(path.read_text())
state["calls"].append([program, *sys.argv[1:]])
path.write_text(json.dumps(state))
cluster = flags.get("--clusters", "here")
queue = state["queues"].setdefault(cluster, {})
if program == "sbatch":
    size = int(flags.get("--array", "0-0").split("%")[0][2:]) + 1
    if reason := state.get("refusal") or (len(queue) + size > state["limit"] and "AssocMaxSubmitJobLimit"):
        sys.exit(f"sbatch: error: {reason}\\nsbatch: error: Batch job submission failed: Job violates "
                 "accounting/QOS policy (job submit limit, user's size and/or time limits)")
    number = len(queue) + 1
    queue |= {f"{number}_{place}" if size > 1 else str(number): "oclbench" for place in range(size)}
    print(f"{number};{cluster}" if "--clusters" in flags else number)
elif program == "squeue" and "SQUEUE_USERS" not in os.environ:
    for job, name in queue.items():
        print(f"{job}|PENDING|Priority|{name}|/somewhere/script.sh")
elif "config" in flags:
    print(f"ClusterName = {cluster}\\nMaxArraySize = 1001")
path.write_text(json.dumps(state))
"""


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("OCLBENCH_SITE", "SBATCH_", "SLURM_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    Path("bin").mkdir()
    for name in ("sbatch", "squeue", "scontrol", "scancel"):
        Path("bin", name).write_text(f"#!{sys.executable} -S{STAND_IN}")
        Path("bin", name).chmod(0o755)
    Path("slurm-state").write_text(json.dumps({"calls": [], "queues": {}, "limit": 100}))


def state(**changes):
    changed = json.loads(Path("slurm-state").read_text()) | changes
    Path("slurm-state").write_text(json.dumps(changed))
    return changed


def calls(program):
    return [call[1:] for call in state()["calls"] if call[0] == program]


def runs(bench):
    return json.loads(bench("status", "--json")[1])["runs"]


def pickled_jobs():
    paths = WORKSPACE.slurm.glob("*.pickle")
    return [pickle.loads(task) for path in paths for task in pickle.loads(path.read_bytes())]


@pytest.mark.parametrize(("flags", "sizes"), [([], [3, 4, 4]), (["--max-array", 2], [2, 2, 2, 2, 3])])
def test_one_command_submits_the_whole_plan_under_a_limit_on_jobs(bench, flags, sizes):
    state(limit=5)
    status, printed = bench(*RUN, "--seeds", 11, *flags)
    assert status == 0, printed
    assert f"take turns in {len(sizes)} jobs" in printed
    jobs = pickled_jobs()
    assert sorted(len(job.specs) for job in jobs) == sizes
    assert sorted(spec.seed for job in jobs for spec in job.specs) == list(range(11))
    assert {job.runs for job in last_jobs(WORKSPACE.slurm).values()} == {
        tuple(spec.id for spec in job.specs) for job in jobs
    }
    assert "Already queued or running: 11 runs" in bench(*RUN, "--seeds", 11)[1]


def test_a_full_queue_is_reported(bench):
    state(limit=0)
    status, printed = bench(*RUN, "--seeds", 3)
    assert status == 2, printed
    assert "no room for even one more job: AssocMaxSubmitJobLimit" in printed


def test_another_policys_refusal_is_reported_once(bench):
    state(refusal="QOSMaxWallDurationPerJobLimit")
    status, printed = bench(*RUN, "--seeds", 8)
    assert status == 2
    assert "QOSMaxWallDurationPerJobLimit" in printed
    assert len(calls("sbatch")) == 1
    assert list(WORKSPACE.slurm.iterdir()) == []


def test_two_clusters_may_give_the_same_job_id(bench, monkeypatch):
    monkeypatch.setenv("SQUEUE_USERS", "someone-else")
    assert "as job 1." in bench(*RUN, "--seeds", 1)[1]
    assert "as job 1." in bench(*RUN, "--seeds", 2, "--sbatch", "clusters=there")[1]
    assert "Already queued or running: 2 runs" in bench(*RUN, "--seeds", 2)[1]
    state(queues={"here": {"1": "someone's later job"}, "there": {"1": "oclbench"}})
    here, there = runs(bench)
    assert "ended early" in here["detail"]
    assert there["detail"] == "Slurm job 1, pending (Priority)"
    assert here["log"] != there["log"]


def test_submitting_needs_no_flock(bench, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert "Submitted 2 runs" in bench(*RUN, "--seeds", 2)[1]


def test_a_run_that_fails_in_a_packed_job_is_shown_and_submitted_again(bench):
    bench(*RUN, "--seeds", 2, "--max-jobs", 1)
    (submission,) = WORKSPACE.slurm.glob("*.submission")
    os.utime(submission, (1000, 1000))
    Record.of(spec := spec_of(seed=0), "failed", error="a fault").save(WORKSPACE.results)
    WORKSPACE.log(spec.id).parent.mkdir()
    WORKSPACE.log(spec.id).touch()
    os.utime(WORKSPACE.log(spec.id), (2000, 2000))
    assert [run["state"] for run in runs(bench)] == ["failed", "queued"]
    assert "Submitted 1 run " in bench(*RUN, "--seeds", 2)[1]
    assert [run["state"] for run in runs(bench)] == ["queued", "queued"]


def test_status_lists_every_stopped_run_with_its_progress(bench):
    bench(*RUN, "--seeds", 14)
    state(queues={})
    with ZipFile(WORKSPACE.checkpoint(spec_of(seed=13).id), "w") as checkpoint:
        checkpoint.comment = b"0.375"
    assert [run["progress"] for run in runs(bench)] == [None] * 13 + [0.375]
    printed = bench("status")[1]
    assert "13 38% stopped; `bench run` resumes it" in " ".join(printed.split())
    assert "and 3 more queued" in printed
