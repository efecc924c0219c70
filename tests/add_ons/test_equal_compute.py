"""A control is planned to cost what its row does, and is called equal only if the records say so."""

from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console

from fakes import RESULTS, finish
from oclbench.cli.views.summary import print_summary
from oclbench.planning.plan import make_plan
from oclbench.records.manifests import save_manifests
from oclbench.records.record import load_records
from oclbench.specs.plugins import read_plugin
from oclbench.specs.selection import Selection
from oclbench.specs.tuned import Tuned, TunedSettings
from oclbench.training.registry import BUILT_IN
from oclbench_reports.gather import read_results
from oclbench_reports.report import write_report
from oclbench_reports.verification import verify
from support import STORE

PLUGIN = """
import torch
from oclbench import AddOn, Options, option

class PassesOptions(Options):
    extra: int = option(1, "further passes")
    after: int = option(0, "steps with none")

class Passes(AddOn):
    name = "passes"
    options: PassesOptions
    steps = 0
    def loss(self, update):
        self.steps += 1
        if self.steps > self.options.after:
            return sum(self.logits(update.images).mean() for _ in range(self.options.extra))

class Backwards(AddOn):
    name = "backwards"
    def loss(self, update):
        for _ in range(3):
            torch.autograd.grad(update.loss, list(self.network.parameters()), retain_graph=True)
"""
TABLE = """
title = "T"
protocol = "demo"
seeds = 2
metrics = ["acc"]
rows = [
    { method = "er" },
    { method = "er+ema" },
    { method = "er", label = "ER (equal compute)", equal_compute = "ER + EMA" },
]
columns = [{ dataset = "micro", buffers = [20, 50] }]
"""
PAPER = """
name = "Mine"
prefix = "mine-"
runs = 3
tables = ["t.toml"]
[[claims]]
table = "t"
text = "EMA beats more steps"
better = { method = "er+ema" }
than = { label = "ER (equal compute)" }
"""
NUMBERS = "table,dataset,buffer,method,variant,metric,mean,spread\n"
TUNED = Tuned(
    method="er+passes",
    protocol="demo",
    dataset="digits",
    buffer=50,
    trials=4,
    seeds=[],
    validation_acc=90,
    set={"passes.extra": 6},
)


@pytest.mark.parametrize(
    ("add_on", "asked", "times"),
    [
        ("passes", {"tuned": TunedSettings(tuned=[TUNED])}, 7),
        ("passes", {"overrides": {"passes.extra": 2, "passes.after": 60}}, (60 + 90 * 3) / 150),
        ("backwards", {}, (1 + 4) / 2),
    ],
)
def test_the_control_is_planned_for_the_row_as_it_runs(add_on, asked, times):
    Path("mine.py").write_text(PLUGIN)
    cell = {"protocol": "demo", "methods": ["er"], "datasets": ["digits"], "buffers": [50], "equal_compute": True}
    registry = BUILT_IN.with_plugin(read_plugin(Path("mine.py")))
    plan = make_plan(Selection(**cell, add_ons=[add_on], plugins=registry.plugins, **asked), STORE)
    (control,) = (entry for entry in plan.entries if entry.setup.method == "er+repeat")
    assert dict(control.setup.options)["repeat.times"] == pytest.approx(times, abs=0.02)
    assert control.label.startswith("ER (control for ER + ")


def outputs(images):
    """All that is shown of runs that passed these images, by method and buffer size. None has no record."""
    (folder := RESULTS / "papers" / "mine").mkdir(parents=True)
    for name, text in (("t.toml", TABLE), ("paper.toml", PAPER), ("numbers.csv", NUMBERS)):
        (folder / name).write_text(text)
    plan = make_plan(Selection(tables=[str(folder / "t.toml")]), STORE)
    save_manifests(plan.manifests, RESULTS)
    for run in plan.runs:
        if count := images.get((run.setup.method, run.setup.buffer), 1000):
            finish(run, 50 + run.seed, images=count)
    write_report(RESULTS, Path("out"), [], margin=2, figures=False)
    texts = {path.name: path.read_text() for path in Path("out").iterdir() if path.is_file()}
    texts["verdicts"] = str([test.note for test in verify(read_results(RESULTS), ["t"], 2).claims])
    if all(images.values()):
        console = Console(width=200, record=True)
        print_summary(console, plan, load_records(RESULTS)[0], RESULTS)
        texts["terminal"] = console.export_text()
    return texts


def test_a_control_within_the_tolerance_is_called_equal():
    texts = outputs({("er+repeat", 20): 1040})
    assert all("ER (equal compute)" in texts[name] for name in ("table-t.md", "table-t.csv", "index.html", "terminal"))
    assert "other compute" not in "".join(texts.values())


def test_a_control_that_is_not_equal_shows_its_ratio_everywhere():
    texts = outputs({("er+repeat", 20): 450, ("er+repeat", 50): 450})
    assert [name for name, text in texts.items() if "equal compute" in text.lower()] == []
    for name in ("table-t.md", "table-t.csv", "index.html", "terminal", "verdicts"):
        assert "ER (0.45× the compute of ER + EMA)" in texts[name], name
    assert r"ER (0.45\ensuremath{\times}" in texts["table-t.tex"]
    assert r"\benchwarn{t/micro/20/er-equal-compute/acc}{^{c}}" in texts["macros.tex"]


def test_each_column_is_measured_by_itself():
    texts = outputs({("er+repeat", 50): 2000})
    control = pd.read_csv("out/table-t.csv").query("method == 'er+repeat'")
    assert (control.compute_ratio.tolist(), control.caveats.isna().tolist()) == ([1, 2], [True, False])
    assert "ER (1.00–2.00× the compute of ER + EMA)" in texts["table-t.md"]


def test_a_control_is_not_called_equal_to_a_row_with_no_result():
    text = outputs({("er+ema", 20): None, ("er+ema", 50): None})["table-t.md"]
    assert ("ER (control for ER + EMA)" in text, "not measured" in text, "equal compute" in text) == (True, True, False)
