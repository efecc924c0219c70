"""Real commands, stopped by real signals, and side by side."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from oclbench.execution.signals import STOPPING
from oclbench.execution.workspace import Workspace, live_claims
from support import outcomes, run_of, saved_records, wait_until

pytestmark = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds workers through Linux's /proc")

RUN = ["run", "--protocol", "demo", "--dataset", "digits", "--buffer", "50", "--device", "cpu", "--jobs", "1"]
PACED = [*RUN, "--plugin", "paced.py", "--method", "paced", "--seeds", "1"]
# It lasts by waiting, which costs no CPU time. What it prints must not fail it once no one reads.
PLUGIN = """
import os, time
from oclbench_methods.er import ER

class Paced(ER):
    name = "paced"

    def step(self, batch):
        print("step", flush=True)
        time.sleep(0.2 * os.path.exists("slowly"))
        return super().step(batch)
"""
# The command writes its progress at once and not each minute, and skips the estimate, which these tests ignore.
BENCH = """
import signal, sys
from oclbench.cli.main import main
from oclbench.cli.views import runs
from oclbench.execution.local.scheduler import LocalScheduler
runs._SECONDS_BETWEEN_NOTES = 0
LocalScheduler.estimate = lambda *_, **__: {}
signal.signal(signal.SIGHUP, signal.SIG_DFL)
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def paced():
    Path("paced.py").write_text(PLUGIN)
    Path("slowly").touch()


def start(*arguments, output=subprocess.PIPE):
    command = [sys.executable, "-c", BENCH, *arguments]
    return subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True, start_new_session=True)


def share_done():
    return max([0, *(claim.get("share") or 0 for claim in live_claims(Path("results/claims")).values())])


def worker_of(process):
    children = [
        pid for path in Path(f"/proc/{process.pid}/task").glob("*/children") for pid in path.read_text().split()
    ]
    (worker,) = (int(pid) for pid in children if "LokyProcess" in Path(f"/proc/{pid}/cmdline").read_text())
    return worker


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


def drain(reader):
    """A terminal holds little, and the command would wait for room."""
    if select.select([reader], [], [], 0)[0]:
        os.read(reader, 1 << 16)


def share_saved():
    return sum(Workspace(Path("results")).saved_progress(path.stem) or 0 for path in Path("results").rglob("*.pt"))


def test_one_run_survives_every_kind_of_stop_with_the_same_bits(bench):
    for stop in (signal.SIGKILL, signal.SIGHUP, signal.SIGPIPE):
        before, (reader, writer) = share_saved(), pty.openpty() if stop == signal.SIGHUP else os.pipe()
        process = start(*PACED, "--checkpoint-every", "0" if stop == signal.SIGKILL else "999", output=writer)
        os.close(writer)
        has_moved = share_saved if stop == signal.SIGKILL else share_done
        wait_until(lambda before=before, has_moved=has_moved, reader=reader: drain(reader) or has_moved() > before)
        worker = worker_of(process)
        assert json.loads(bench("status", "--json")[1])["counts"]["running"] == 1
        for number in STOPPING:  # a terminal and Slurm signal the whole group, but only the command may act
            os.kill(worker, number)
        if stop in (signal.SIGHUP, signal.SIGPIPE):
            os.close(reader)
        if stop != signal.SIGPIPE:
            (os.kill if stop == signal.SIGKILL else os.killpg)(process.pid, stop)
        _, complaints = process.communicate(timeout=60)
        if stop == signal.SIGKILL:
            os.close(reader)
        wait_until(lambda worker=worker: is_gone(worker), 10)
        assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
        assert stop == signal.SIGKILL or complaints.strip() == "bench: stopped. Repeat the command to go on from here."
        assert (saved_records(), share_saved() > before) == ([], True)
        assert "stopped; `bench run` resumes it" in bench("status")[1]
    Path("slowly").unlink()
    assert bench(*PACED)[0] == 0
    (record,) = saved_records()
    unbroken = run_of("er").train().model_dump(mode="json")
    assert (record["accuracy"], record["traces"]) == (unbroken["accuracy"], unbroken["traces"])
    assert record["execution"]["resumes"] == 3
    assert not [*Path("results/checkpoints").iterdir(), *Path("results/claims").iterdir()]


def test_a_dead_worker_spares_the_rest_and_its_run_is_tried_again(bench):
    process = start(*PACED, "--method", "sgd")
    wait_until(share_done)
    os.kill(worker_of(process), signal.SIGKILL)
    printed = "".join(process.communicate(timeout=120))
    assert process.returncode == 1
    assert "worker process died" in printed
    assert "Traceback" not in printed
    (failed,) = (run for run in json.loads(bench("status", "--json")[1])["runs"] if run["state"] == "failed")
    assert "died of SIGKILL (out of memory, or killed)" in failed["detail"]
    assert "SIGKILL" in Path(failed["log"]).read_text()
    assert sorted(record["status"] for record in saved_records()) == ["done", "failed"]


def test_two_commands_share_the_work_and_do_nothing_twice():
    command = [*RUN, "--method", "sgd", "--seeds", "6", "--keep-checkpoints"]
    processes = [start(*command, "--checkpoints", name) for name in ("first", "second")]
    printed = [process.communicate(timeout=120)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert all("6 of 6" in text for text in printed)
    done_by = [{path.name.split(".")[0] for path in Path(name).iterdir()} for name in ("first", "second")]
    assert (done_by[0] & done_by[1], done_by[0] | done_by[1]) == (set(), set(outcomes()))
