"""Each check can fail. That every built-in method passes them all is a step of `.ci/run`."""

import random
import re
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch

from oclbench import AddOn, Method
from oclbench.checking import fair_play, guard, learning, repeatability
from oclbench.checking.checks import CHECKS, run_check
from oclbench.checking.probe import Probe
from oclbench.specs.plugins import read_plugin
from oclbench.training.pair import paired
from oclbench.training.registry import BUILT_IN, parts_of

PLUGIN = read_plugin(Path(__file__).with_name("broken_methods.py"))
BROKEN = parts_of(PLUGIN, Method)
CAUGHT_BY = {
    "never-steps": (learning.learns, "75% is needed"),
    "stops-learning": (learning.learns, "75% is needed"),
    "unseeded-step": (repeatability.repeats, "a generator made with no seed"),
    "unseeded-generator": (repeatability.repeats, "self.mixer differs already after `setup`"),
    "class-state": (repeatability.repeats, "a run changes ClassState.steps"),
    "votes": (fair_play.predicts_images_alone, "depend on the other test images"),
    "remembers-the-test-set": (fair_play.predicts_images_alone, "depend on the other test images"),
    "reads-a-file": (repeatability.reads_only_declared_files, 'input_files = ("scale.txt",)'),
    "hidden-state": (repeatability.resumes, "ends differently"),
    "unsavable-state": (repeatability.resumes, "self.counter is a count"),
    "late-module": (repeatability.resumes, "self.extra was made after `setup`"),
    "test-time-statistics": (repeatability.evaluation_is_harmless, "ends differently"),
    "moves-statistics": (repeatability.task_end_keeps_statistics, "they moved"),
    "zero-penalty": (learning.options_matter, "given for: penalty"),
    "untrained-head": (learning.parameters_move, "self.projector never moves"),
    "adds-twice": (fair_play.sees_samples_once, "Add each batch once"),
    "reads-the-dataset": (fair_play.sees_samples_once, "outside the stream"),
    "undeclared-second-pass": (fair_play.sees_samples_once, "Need.SECOND_PASS"),
    "keeps-a-batch": (fair_play.keeps_to_its_buffer, "self.previous.images"),
    "hoards-features": (fair_play.keeps_to_its_buffer, "grew by"),
    "sweeps-the-buffer": (fair_play.replay_is_bounded, "times the images"),
    "asks-for-tasks": (fair_play.is_blind_to_tasks, "batch.tasks gives task identities"),
    "peeks-at-tasks": (fair_play.is_blind_to_tasks, "one long task"),
    "reads-back": (guard.never_reads_back, "broken_methods.py, line"),
    "reads-back-now-and-then": (guard.never_reads_back, "waits for the device"),
    "forgets-the-device": (guard.never_reads_back, "mixes a CPU tensor"),
    "pools-adaptively": (guard.method_is_deterministic, "in `step`, the gradient of adaptive average pooling"),
    "median-now-and-then": (guard.method_is_deterministic, "in `step`, median"),
    "weighs-counts": (guard.method_is_deterministic, "in `end_task`, bincount with weights (use index_add_)"),
    "predicts-by-median": (guard.method_is_deterministic, "in `predictor`, median"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_fault_is_caught_and_named(name):
    check, message = CAUGHT_BY[name]
    Path("scale.txt").write_text("2")
    verdict = run_check(check, Probe(BROKEN[name], registry=BUILT_IN.with_plugin(PLUGIN)))
    assert verdict.status == ("warning" if check is guard.method_is_deterministic else "failed"), verdict.detail
    assert message in verdict.detail


def test_an_add_ons_task_hook_needs_its_own_declaration_on_a_host_that_has_one():
    class Forgetful(AddOn):
        name = "forgetful"

        def end_task(self):
            self.random.random()

    verdict = run_check(fair_play.is_blind_to_tasks, Probe(paired(BUILT_IN.methods["ewc"], Forgetful)))
    assert (verdict.status, "never called" in verdict.detail) == ("failed", True)


def test_every_check_has_a_method_that_fails_it():
    assert {check for check, _ in CAUGHT_BY.values()} == set(CHECKS.values())


@pytest.mark.parametrize(
    "check", [repeatability.resumes, repeatability.evaluation_is_harmless, fair_play.is_blind_to_tasks]
)
def test_runs_that_never_repeat_are_blamed_for_nothing_else(check):
    assert run_check(check, Probe(BROKEN["unseeded-step"])).status == "skipped"


def test_state_of_any_ordinary_shape_resumes_with_no_code_in_the_method():
    class Eclectic(BUILT_IN.find_method("er")):
        def setup(self):
            self.recent, self.counts, self.labels = deque(maxlen=3), defaultdict(int), set()
            self.scale, self.history = None, np.zeros(0)
            self.dropout = torch.nn.Dropout(0.1)
            self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimiser, 0.99)

        def descend(self, loss):
            self.recent.append(loss.detach())
            self.counts[np.int64(len(self.buffer) % 4)] += 1
            self.labels.add(len(self.buffer))
            self.history = np.append(self.history, self.random.random() + np.random.randn() * random.gauss())  # noqa: NPY002
            self.scale = self.same_scale = sum(self.recent) if self.scale is None else self.scale.add_(1)
            mixed = sum(self.recent) + self.counts[0] + len(self.labels) + self.history.mean() + self.same_scale
            super().descend(self.dropout(loss.expand(4)).mean() / mixed)
            self.schedule.step()

    assert run_check(repeatability.resumes, Probe(Eclectic)).detail == ""


def test_the_method_in_the_docs_passes_as_a_plugin(bench):
    page = (Path(__file__).parents[2] / "docs/adding-a-method.md").read_text()
    Path("random.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    status, printed = bench("check", "--plugin", "random.py")
    assert (status, printed.count("  ok ")) == (0, len(CHECKS)), printed


def test_exceptions_are_shown_and_failures_set_the_status(bench, monkeypatch):
    monkeypatch.setattr("oclbench.checking.checks.CHECKS", {"Its step is free of read-backs": guard.never_reads_back})
    status, printed = bench("check", "GEM", "reads-back", "--plugin", Path(__file__).with_name("broken_methods.py"))
    assert "declared Its step is free of read-backs: it declares a read-back" in printed
    assert (status, printed.splitlines()[-1]) == (1, "1 check failed, in: reads-back.")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no Python file"),
        ("x = 1", "defines no method"),
        ("def broken(:", "SyntaxError"),
        ("\nimport no_such_package", "(mine.py, line 2)"),
        ("from oclbench import Method\nclass Mine(Method):\n    name = 'ER'", "name of a built-in"),
    ],
)
def test_a_faulty_plugin_is_refused(bench, source, message):
    if source:
        Path("mine.py").write_text(source)
    status, printed = bench("check", "mine", "--plugin", "mine.py")
    assert status == 2, printed
    assert message in printed
