"""`bench run` with real worker processes."""

import getpass
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from oclbench.scheduling.job import Job
from oclbench.scheduling.slots import Slot
from support import STORE, saved_records, spec_of

MICRO = ["run", "--protocol", "demo", "--dataset", "micro", "--buffer", "20", "--device", "cpu"]
SLOW = ["run", "--protocol", "pocl", "--dataset", "digits", "--buffer", "300", "--device", "cpu", "--method", "pocl"]
needs_proc = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds workers through Linux's /proc")


def outcomes(results):
    return {record["id"]: (record["accuracy"], record["traces"]) for record in saved_records(results)}


def snapshot():
    return {path: path.stat().st_mtime_ns for path in Path("results").rglob("*") if path.is_file()}


def test_only_what_is_missing_runs(bench):
    status, printed = bench(*MICRO, "--method", "er", "--seeds", 5, "--jobs", 1)
    assert (status, "5 to run" in printed, "roughly" in printed, "±" in printed) == (0, True, True, True)
    first = snapshot()
    assert "5 done, 0 to run" in bench(*MICRO, "--method", "er", "--seeds", 5)[1]
    assert snapshot() == first
    assert "5 done, 5 to run" in bench(*MICRO, "--method", "er", "--seeds", 10, "--jobs", 1)[1]
    assert first.items() <= snapshot().items()
    assert sorted(record["seed"] for record in saved_records()) == list(range(10))

    text = json.dumps(saved_records())
    assert all(f'"{secret}"' not in text for secret in (getpass.getuser(), socket.gethostname()))
    assert "/" not in text.replace("w/", "")  # some processors' names have a "w/"


def test_a_seed_gives_the_same_bits_alone_or_in_a_sweep_with_any_jobs(bench):
    smoke = ["run", "--table", 1, "--smoke", "--dataset", "micro", "--device", "cpu"]
    assert bench(*smoke, "--seeds", 2, "--jobs", 2, "--results", "two")[0] == 0
    assert bench(*smoke, "--seeds", 2, "--jobs", 1, "--results", "one")[0] == 0
    assert bench(*smoke, "--seeds", "1,", "--method", "fairocl", "--results", "alone")[0] == 0
    assert outcomes("one") == outcomes("two")
    ((run_id, outcome),) = outcomes("alone").items()
    assert outcomes("two")[run_id] == outcome
    assert len({json.dumps(outcome) for outcome in outcomes("two").values()}) == len(outcomes("two"))
    assert {record["execution"]["neighbours"] for record in saved_records("two")} == {1}


def test_a_diverged_run_spares_the_rest_and_is_not_repeated(bench):
    command = [*MICRO, "--method", "sgd", "er", "--seeds", 1, "--jobs", 1, "--set", "network=conv3", "sgd.lr=1e30"]
    assert bench(*command)[0] == 1
    assert {record["method"]: record["status"] for record in saved_records()} == {"er": "done", "sgd": "diverged"}
    status, printed = bench(*command)
    assert (status, "0 to run" in printed, "seed 0 diverged" in printed) == (1, True, True)


def test_a_failed_run_leaves_a_record_without_paths_and_a_log_with_them(monkeypatch):
    def fail(*_):
        raise OSError("cannot open /home/someone/data/train_images.npy")

    monkeypatch.setattr(type(STORE), "load", fail)
    record = Job(spec_of(), STORE, Path("results"), Slot(None, 1), 0, Path("progress"))()
    assert (saved_records()[0]["status"], record.error) == ("failed", "OSError: cannot open train_images.npy")
    assert "/home/someone/" in Path("results/logs", f"{record.id}.log").read_text()


def test_a_dry_run_lists_the_grid_warns_of_days_and_writes_nothing(bench):
    status, printed = bench("run", "--table", 1, "--method", "fairocl", "--dry-run", "--device", "cpu", "--jobs", 1)
    assert status == 0
    assert all(text in printed for text in ("60 to run", "replay_batch=160", "would take days", "--dataset cifar10"))
    assert not list(Path().iterdir())


def start_training(*flags):
    """A real `bench run` and its worker's process id, once that has begun to train."""
    Path("scratch").mkdir()
    process = subprocess.Popen(
        [sys.executable, "-m", "oclbench", *SLOW, "--jobs", "1", *flags],
        env=os.environ | {"TMPDIR": str(Path("scratch").resolve())},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    wait_until(lambda: list(Path("scratch").glob("oclbench-*/*")))
    children = [
        pid for path in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in path.read_text().split()
    ]
    (worker,) = (int(pid) for pid in children if "LokyProcess" in Path(f"/proc/{pid}/cmdline").read_text())
    return process, worker


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


@needs_proc
def test_a_dead_worker_spares_the_rest_and_its_run_is_tried_again(bench):
    process, worker = start_training("--method", "sgd", "--seeds", "1")
    os.kill(worker, signal.SIGKILL)
    printed, _ = process.communicate(timeout=120)
    assert (process.returncode, "worker process died" in printed, "Traceback" in printed) == (1, True, False)
    assert {record["method"]: record["status"] for record in saved_records()} == {"pocl": "failed", "sgd": "done"}
    assert json.loads(bench(*SLOW, "sgd", "--seeds", 1, "--dry-run", "--json")[1])["to_run"] == 1


@needs_proc
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_no_worker_and_no_record(stop):
    process, worker = start_training("--seeds", "2")
    process.send_signal(stop)
    printed, _ = process.communicate(timeout=60)
    wait_until(lambda: is_gone(worker))
    assert (process.returncode != 0, "Traceback" in printed, saved_records()) == (True, False, [])
