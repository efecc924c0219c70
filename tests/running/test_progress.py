"""What a command says of its time while it runs."""

import os
import signal
from dataclasses import replace
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from oclbench.api.running import run_selection
from oclbench.cli.views import runs as runs_module
from oclbench.cli.views.plan import print_time
from oclbench.execution import executors
from oclbench.execution.estimate import cheaper_twins
from oclbench.execution.job import Job, JobConfig
from oclbench.execution.listener import Listener
from oclbench.execution.resources import Resources
from oclbench.execution.schedule import Schedule
from oclbench.execution.slots import Slot
from oclbench.execution.workspace import Workspace
from oclbench.planning.plan import make_plan
from oclbench.specs.selection import Selection
from support import STORE, learner_of, spec_of


def schedule_of(seeds):
    request = Selection(tables=["1"], seeds=seeds, methods=["er"], datasets=["cifar10"], buffers=[200])
    plan = make_plan(request, STORE)
    return Schedule(plan, plan.runs, [Slot(None, 1)])


@pytest.mark.parametrize(
    ("seeds", "resumed_at", "said"),
    [
        ([0], 0.0, "60% of the work is done, roughly 4.0 min left"),
        ([0], 0.5, "60% of the work is done, roughly 24 min left"),
        ([0, 1], 0.5, "30% of the work is done, roughly 84 min left"),
        ([0], 0.6, "60% of the work is done"),
    ],
)
def test_time_left_follows_the_pace_since_the_checkpoint(monkeypatch, seeds, resumed_at, said):
    monkeypatch.setattr(runs_module, "time", SimpleNamespace(monotonic=iter([0, 360]).__next__))
    schedule, printed = schedule_of(seeds), StringIO()
    view = runs_module.RunView()
    view.console = Console(file=printed)
    view.started(schedule)
    view.update(schedule.missing[0], 0.6, resumed_at)
    assert printed.getvalue().strip() == said


def test_a_run_reports_where_it_resumed():
    job = Job(spec_of(), JobConfig(STORE, Workspace(Path("results"))), Slot(None, 1), 0, Path())
    job.ask_to_stop()  # so each call takes one step
    for steps in range(3):
        job()
        assert job.status().resumed_at == steps / learner_of().stream.steps


def test_runs_start_before_their_estimate_and_ctrl_c_stops_them(monkeypatch):
    heard = []

    class Heard(Listener):
        def update(self, *_):
            heard.append("update")

        def estimated(self, schedule):
            heard.append("estimated")
            self.seconds = schedule.wall_seconds
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(executors, "_FEW_IMAGES", 0)
    cell = {"protocol": "demo", "method": "sgd", "dataset": "micro", "seeds": 1, "settings": {"epochs": 1000}}
    with pytest.raises(KeyboardInterrupt):
        run_selection(Selection.of(**cell), Resources(device="cpu", jobs=1), listener := Heard())
    assert heard[0] == "update"
    assert listener.seconds > 0


@pytest.mark.parametrize(("seeds", "is_advised"), [([0], False), ([0, 1], True)])
def test_only_several_runs_get_advice_on_narrowing(seeds, is_advised):
    schedule, printed = schedule_of(seeds), StringIO()
    print_time(Console(file=printed), replace(schedule, seconds={schedule.setups[0].id: 3 * 86400}))
    assert ("To narrow it" in printed.getvalue()) == is_advised


def test_a_cheaper_way_is_priced_for_the_runs_that_it_concerns():
    runs = [spec_of("er"), spec_of("fairocl"), spec_of("fairocl", seed=1)]
    twins = cheaper_twins(run.setup for run in runs)
    grouped = spec_of("fairocl", gradients="grouped").setup
    seconds = {runs[0].setup.id: 1, runs[1].setup.id: 10, grouped.id: 4}
    schedule = Schedule(missing=runs, seconds=seconds, twins=twins)
    assert schedule.savings == {"--set fairocl.gradients=grouped": (20, 8)}
    assert replace(schedule, seconds=seconds | {grouped.id: 11}).savings == {}
