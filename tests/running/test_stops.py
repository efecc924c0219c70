"""Hung runs, stopped reruns, lost output and full disks, with no worker process."""

import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from oclbench.cli.views import runs
from oclbench.execution import workspace
from oclbench.execution.job import Job, JobConfig, JobReport
from oclbench.execution.listener import Listener
from oclbench.execution.local.scheduler import LocalScheduler, Vitals, attempt
from oclbench.execution.local.worker import Worker
from oclbench.execution.schedule import Schedule
from oclbench.execution.signals import stoppable
from oclbench.execution.slots import Slot
from oclbench.execution.workspace import Workspace
from oclbench.planning.plan import Plan, PlannedCell
from oclbench.records.record import Record, load_records
from oclbench.support.errors import Stopped
from oclbench.support.files import write_text
from oclbench.training.learner import Learner
from support import STORE, spec_of

RESULTS = Path("results")
CONFIG = JobConfig(STORE, Workspace(RESULTS))
RUN = ["run", "--protocol", "demo", "--method", "er", "--dataset", "micro", "--buffer", 20, "--device", "cpu"]


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0, cpu=0)
    monkeypatch.setattr("oclbench.execution.local.scheduler.time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


@pytest.mark.parametrize(
    ("step", "whole", "load", "hung_after"),
    [(1, 100, 0, 30), (20, 2000, 0, 200), (1, 100, 0.05, 600), (1, 1000, 1, 3000), (None, None, 0, 90)],
)
def test_a_pause_is_judged_by_the_runs_own_pace_and_its_use_of_the_cpu(clock, step, whole, load, hung_after):
    watched = Vitals(lambda: clock.cpu)

    def after(seconds, beats):
        for _ in range(seconds):
            clock.seconds, clock.cpu = clock.seconds + 1, clock.cpu + load
            watched.look(beats, whole)
        return watched.is_hung

    beats = 3 if step else 0
    assert not any(after(step, beat) for beat in range(1, beats + 1))
    assert not after(hung_after - (step or 0), beats)
    assert after(6, beats)
    assert watched.pause.endswith("busy" if load else "idle")
    assert (after(1, 4), watched.pause) == (False, "")


def test_time_asleep_is_no_pause(clock):
    watched = Vitals(lambda: 0)
    for clock.seconds in (1, 4, 86400):
        watched.look(1, 10)
    assert not watched.is_hung


def test_a_hung_run_is_shown_as_hung_and_does_not_hold_up_a_stop(bench, monkeypatch):
    for name in ("_LEAST_IDLE_SECONDS", "_SECONDS_BETWEEN_SAMPLES"):
        monkeypatch.setattr(f"oclbench.execution.local.scheduler.{name}", 0)
    monkeypatch.setattr(workspace, "_SECONDS_BETWEEN_BEATS", 0.01)
    monkeypatch.setattr(runs, "_SECONDS_BETWEEN_NOTES", 0)
    monkeypatch.setattr(
        Worker, "submit", lambda _, job: job._report(JobReport(0.9, seconds_left=1, whole_seconds=10)) or Future()
    )
    spec, stopping, printed, seen = spec_of(), threading.Event(), StringIO(), []
    Record.of(spec, "failed").save(RESULTS)  # so that status knows of it
    shown = runs.RunView()
    shown.console = Console(file=printed)
    shown.started(Schedule(Plan([PlannedCell("ER", spec.setup, [spec])]), [spec]))

    class Watching(Listener):
        update, hung = shown.update, shown.hung

        def note(self, run, text):
            shown.note(run, text)
            shown.update(run, 0.9, 0)
            seen.extend([json.loads(bench("status", "--json")[1])["runs"][0], bench("status")[1]])
            stopping.set()

    failed = load_records(RESULTS)[0][spec.id]
    assert attempt(spec, failed, CONFIG, Worker(Slot(None, 1)), 0, Watching(), stopping) is None
    assert (seen[0]["state"], seen[0]["seconds_left"]) == ("hung", None)
    assert all(text in seen[1] for text in ("0 running", "1 hung", "no progress for"))
    assert all(text in printed.getvalue() for text in ("seed 0 seems hung", "90% of the work is done, 1 run hung"))


def test_sys_exit_in_a_step_is_a_failure_that_says_so(monkeypatch):
    monkeypatch.setattr(Learner, "step", lambda *_: sys.exit(3))
    record, _ = Job(spec_of(), CONFIG, Slot(None, 1), 0, Path())()
    assert (record.status, record.error) == ("failed", "its code called sys.exit: SystemExit: 3")


@pytest.fixture
def trained(monkeypatch):
    """The seeds that were trained, at once. Seed 2 is stopped while `stops` is set."""
    log = SimpleNamespace(seeds=[], stops=False)

    def submit(_, job):
        if log.stops and job.spec.seed == 2:
            raise KeyboardInterrupt
        log.seeds.append(job.spec.seed)
        (record := Record.of(job.spec, "done", accuracy=[[50], [50, 50]], class_order=[[0, 1], [2, 3]])).save(RESULTS)
        (future := Future()).set_result((record, []))
        return future

    monkeypatch.setattr(Worker, "submit", submit)
    monkeypatch.setattr(LocalScheduler, "estimate", lambda *_, **__: {})
    return log


def test_a_stopped_rerun_goes_on_and_a_finished_one_starts_again(bench, trained):
    command = [*RUN, "--seeds", 4, "--jobs", 1, "--rerun"]
    assert bench(*command[:-1])[0] == 0
    for trained.stops, status, seeds in (
        (True, 130, [0, 1]),
        (True, 130, []),
        (False, 0, [2, 3]),
        (False, 0, range(4)),
    ):
        trained.seeds.clear()
        assert (bench(*command)[0], trained.seeds) == (status, list(seeds))


def test_a_rerun_trains_wherever_the_newest_copy_lies(bench, trained):
    command = [*RUN, "--seeds", 1, "--rerun"]
    bench(*command)
    shutil.move(RESULTS / "micro", "oldest")
    bench(*command)
    shutil.move(RESULTS / "micro", RESULTS / "archive")
    bench(*command)
    shutil.move(RESULTS / "micro", RESULTS / "newer")
    shutil.move("oldest", RESULTS / "micro")
    (path,) = (RESULTS / "micro").rglob("*.json")
    path.write_text(path.read_text().replace("50.0", "40.0"))
    assert (bench(*command)[0], trained.seeds) == (0, [0] * 4)


@pytest.mark.parametrize("under_nohup", [False, True])
@pytest.mark.parametrize("sent", [signal.SIGHUP, signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_stops_unless_nohup_ignores_it_and_a_stray_sigpipe_never_does(sent, under_nohup):
    before, stopped_by = signal.signal(signal.SIGHUP, signal.SIG_IGN if under_nohup else lambda *_: None), None
    try:
        with stoppable():
            signal.raise_signal(signal.SIGPIPE)
            signal.raise_signal(sent)
    except Stopped as stop:
        stopped_by = stop.signal
    finally:
        signal.signal(signal.SIGHUP, before)
    assert stopped_by == (None if under_nohup and sent == signal.SIGHUP else sent)


@pytest.mark.parametrize("words", ["--version", "status --json"])
def test_a_closed_pipe_ends_a_command_quietly(words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "oclbench", *words.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_full_disk_names_the_file_and_keeps_the_old_one(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_text(path := Path("out", "table.tex"), "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"Cannot write to out/table\.tex: No space left on device\. Free") as raised:
        write_text(path, "new")
    assert pickle.loads(pickle.dumps(raised.value)).filename == str(path)  # as it comes from a worker
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]
