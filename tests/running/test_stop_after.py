"""`--stop-after`, and the checkpoints that it relies on."""

import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest

from fakes import RESULTS
from oclbench.execution import job, signals
from oclbench.execution.job import Job, JobConfig
from oclbench.execution.resources import duration
from oclbench.execution.slots import Slot
from oclbench.execution.workspace import Workspace
from oclbench.training import evaluation
from oclbench.training.learner import Learner
from support import STORE, run_of, spec_of


@pytest.mark.parametrize(
    ("text", "seconds"), [("20s", 20), ("9m", 540), ("2h", 7200), ("1h30m", 5400), ("1.5H", 5400), ("9 min", 540)]
)
def test_a_time_is_read_with_its_unit(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["9", "0s", "-5m", "m", "9:00", "5ms", "", "1e9s", "9999d"])
def test_any_other_time_is_refused(text):
    with pytest.raises(ValueError, match="20s, 9m or 2h"):
        duration(text)


def test_under_slurm_the_jobs_own_limit_is_named(bench):
    status, printed = bench("run", "--table", "demo", "--executor", "slurm", "--stop-after", "9m")
    assert status == 2
    assert "--time" in printed


@pytest.mark.parametrize("seconds", [1, 20, 540, 7200])
def test_the_signal_comes_before_the_deadline_and_that_before_the_limit(monkeypatch, seconds):
    waits, timer = [], signals.threading.Timer
    monkeypatch.setattr(signals.threading, "Timer", lambda wait, *_: waits.append(wait) or timer(0, list))
    monkeypatch.setattr(signals.time, "monotonic", lambda: 0)
    with signals.stopping_after(seconds) as deadline:
        assert max(0.4 * seconds, seconds - 41) < waits[0] < deadline < seconds


def test_a_plan_that_ends_in_time_exits_as_usual(bench, no_process):
    run = ["run", "--protocol", "demo", "--method", "sgd", "--dataset", "micro", "--seeds", 1, "--stop-after", "2h"]
    assert bench(*run)[0] == 0
    assert not any(isinstance(thread, signals.threading.Timer) for thread in signals.threading.enumerate())


# The command's own timer sends the signal, but it goes off once a run is under way, however slow the machine.
DRIVER = """
import sys, threading, time
from pathlib import Path
from oclbench.execution.workspace import live_claims
from oclbench.cli.main import main

def run(timer):
    while not any(claim.get("share") for claim in live_claims(Path("results/claims")).values()):
        time.sleep(0.05)
    timer.function(*timer.args)

threading.Timer.run = run
sys.exit(main(sys.argv[1:]))
"""


def test_the_command_stops_with_a_checkpoint_and_says_how_far_it_got(bench):
    run = ["run", "--protocol", "demo", "--method", "er", "--dataset", "digits", "--buffer", "50", "--seeds", "2"]
    run += ["--set", "epochs=50", "--jobs", "1", "--device", "cpu", "--stop-after", "9m"]
    done = subprocess.run([sys.executable, "-c", DRIVER, *run], capture_output=True, text=True, timeout=200)
    first, second = json.loads(bench("status", "--json")[1])["runs"]
    assert done.returncode == 143, done
    assert "0 ended, 1 checkpointed, 1 to start" in done.stdout
    assert first["progress"] > 0
    assert second["progress"] is None
    assert f"seed 0: {first['progress']:.1%}" in done.stdout


def test_a_step_that_would_outlast_the_deadline_is_preceded_by_a_checkpoint(monkeypatch):
    now, step, spec, saved = [0.0], Learner.step, spec_of("sgd", "micro", 0), []
    workspace = Workspace(RESULTS)

    def minute_long_step(learner, rows):
        if learner.context.spec is spec:
            saved.append(workspace.saved_progress(spec.id))
            now[0] += 60
        step(learner, rows)

    monkeypatch.setattr(Learner, "step", minute_long_step)
    monkeypatch.setattr(job, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    Job(spec, JobConfig(STORE, workspace, deadline=8.5 * 60), Slot(None, 1), 0, Path())()
    assert saved[:9] == [None] * 6 + [6 / 20, 7 / 20, 8 / 20]


def test_a_run_stopped_inside_its_evaluations_ends_with_the_same_record(monkeypatch):
    monkeypatch.setattr(evaluation, "_PIXELS_PER_BATCH", 0)
    settings = {"batch_size": 25, "evaluate_every": 2}
    expected, state, paused = run_of("er-mkd", "micro", **settings).train(), None, 0
    while True:
        run = run_of("er-mkd", "micro", **settings)
        steps = run.steps(state, must_pause=lambda: True)
        if not list(itertools.islice(steps, 1)):
            break
        state = run.state()
        paused += bool(state["answers"])
        steps.close()
    assert paused == 3 * 1 + 3 * 2  # 40 and then 80 test images, in batches of 32
    outcome = {"accuracy", "anytime", "task_confusion", "traces", "within_task", "class_confusion"}
    assert run.record().model_dump(include=outcome) == expected.model_dump(include=outcome)
