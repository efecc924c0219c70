"""`bench run`, from its command line to its records."""

import getpass
import json
import re
import socket
from pathlib import Path

from oclbench.execution.job import Job, JobConfig
from oclbench.execution.local.scheduler import LocalScheduler
from oclbench.execution.slots import Slot
from oclbench.execution.workspace import Workspace
from support import STORE, outcomes, saved_records, spec_of

MICRO = ["run", "--protocol", "demo", "--dataset", "micro", "--buffer", "20", "--device", "cpu"]


def snapshot():
    return {path: path.stat().st_mtime_ns for path in Path("results").rglob("*") if path.is_file()}


def test_only_what_is_missing_runs(bench, no_process):
    status, printed = bench(*MICRO, "--method", "er", "--seeds", 5, "--jobs", 1)
    assert status == 0
    assert "5 to run" in printed
    assert "roughly" in printed
    assert "±" in printed
    first = snapshot()
    assert "5 done, 0 to run" in bench(*MICRO, "--method", "er", "--seeds", 5)[1]
    assert snapshot() == first
    assert "5 done, 5 to run" in bench(*MICRO, "--method", "er", "--seeds", 10, "--jobs", 1)[1]
    assert first.items() <= snapshot().items()
    assert sorted(record["seed"] for record in saved_records()) == list(range(10))

    text = json.dumps(saved_records())
    assert all(f'"{secret}"' not in text for secret in (getpass.getuser(), socket.gethostname()))
    assert not re.search(r"(?<!\w)/[\w.-]+/", text)  # an absolute path


def test_a_time_that_leaves_out_passes_over_the_buffer_is_shown_as_a_lower_bound(bench, no_process):
    status, printed = bench(*MICRO, "--method", "er", "lpr", "gdumb", "--seeds", 1, "--jobs", 1, "--dry-run")
    assert (status, "Time: over" in printed, "roughly" in printed) == (0, True, False)
    assert "passes over the whole buffer are left out" in printed
    assert sorted(re.findall(r"^(\S+) +1 × over", printed, re.MULTILINE)) == ["GDumb", "LPR"]


def test_a_seed_gives_the_same_bits_alone_or_in_a_sweep_with_any_jobs(bench, monkeypatch):
    monkeypatch.setattr(LocalScheduler, "estimate", lambda *_, **__: {})
    smoke = ["run", "--table", 1, "--smoke", "--dataset", "micro", "--device", "cpu"]
    sweep = [*smoke, "--method", "er", "er-mkd", "pocl", "fairocl"]
    assert bench(*sweep, "--seeds", 2, "--jobs", 2, "--results", "two")[0] == 0
    assert bench(*sweep, "--seeds", "1,", "--jobs", 1, "--results", "alone")[0] == 0
    assert len(alone := outcomes("alone")) == 4
    assert {run_id: outcomes("two")[run_id] for run_id in alone} == alone
    assert len({json.dumps(outcome) for outcome in outcomes("two").values()}) == len(outcomes("two"))
    assert {record["execution"]["neighbours"] for record in saved_records("two")} == {1}


def test_a_diverged_run_spares_the_rest_and_is_not_repeated(bench, no_process):
    command = [*MICRO, "--method", "sgd", "er", "--seeds", 1, "--jobs", 1, "--set", "network=conv3", "sgd.lr=1e30"]
    assert bench(*command)[0] == 1
    assert {record["method"]: record["status"] for record in saved_records()} == {"er": "done", "sgd": "diverged"}
    status, printed = bench(*command)
    assert status == 1
    assert "0 to run" in printed
    assert "seed 0 diverged" in printed


def test_a_failed_run_leaves_a_record_without_paths_and_a_log_with_them(monkeypatch):
    def fail(*_):
        raise OSError("cannot open /home/someone/data/train_images.npy")

    monkeypatch.setattr(type(STORE), "load", fail)
    record, _ = Job(spec_of(), JobConfig(STORE, Workspace(Path("results"))), Slot(None, 1), 0, Path())()
    assert (saved_records()[0]["status"], record.error) == ("failed", "OSError: cannot open train_images.npy")
    assert "/home/someone/" in Path("results/logs", f"{record.id}.log").read_text()


def test_a_dry_run_lists_the_grid_warns_of_days_and_writes_nothing(bench, no_process):
    cells = ["--table", 1, "--method", "fairocl", "--buffer", 1000, "--seeds", 30]
    status, printed = bench("run", *cells, "--dry-run", "--device", "cpu", "--jobs", 1)
    assert status == 0
    assert all(text in printed for text in ("60 to run", "replay_batch=160", "would take days", "--dataset cifar10"))
    assert not list(Path().iterdir())
