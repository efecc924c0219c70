"""Every two features meet, on and off, in one of six scenarios. The same invariants hold in all."""

import re
import runpy
import shutil
from itertools import combinations, product
from pathlib import Path
from random import Random

import pandas as pd
import pytest
import timm
import torch

import oclbench
from support import outcomes

FEATURES = ("as_class", "add_on", "tuned", "backbone", "resumed", "rerun", "kept", "moved")
# Two different sets of three of the scenarios 1 to 5 overlap, each has one to itself, and neither has scenario 0.
ON_IN = dict(zip(FEATURES, Random(0).sample(list(combinations(range(1, 6), 3)), len(FEATURES)), strict=True))
SCENARIOS = [{feature for feature in FEATURES if number in ON_IN[feature]} for number in range(6)]

METHOD = """
import os
from torch import nn
from oclbench_methods.er import ER

SCALE = {scale}

class Mine(ER):
    name = "mine"

    def setup(self):
        self.steps = 0
        if model := self.network.pretrained_model():
            norms = [layer for layer in model.modules() if isinstance(layer, nn.LayerNorm)]
            self.trained(nn.ModuleList(norms).requires_grad_())

    def step(self, batch):
        self.steps += 1
        if str(self.steps) == os.environ.get("BREAK_AT"):
            raise RuntimeError("the node went down")
        loss = SCALE * self.cross_entropy(batch + self.buffer.draw(10))
        self.descend(loss)
        self.buffer.add(batch)
        return loss
"""
TUNED = """
[[tuned]]
method = "mine"
protocol = "demo"
dataset = "micro"
buffer = 20
trials = 4
seeds = [1000000]
validation_acc = 90.0
set = { lr = 0.02 }
"""


def test_every_two_features_meet_in_every_way():
    for pair in combinations(FEATURES, 2):
        assert {tuple(each in on for each in pair) for on in SCENARIOS} == set(product((False, True), repeat=2))


def request_for(on, scale=1.0):
    Path("mine.py").write_text(METHOD.format(scale=scale))
    own = (
        {"method": runpy.run_path("mine.py")["Mine"]} if "as_class" in on else {"method": "mine", "plugins": "mine.py"}
    )
    backbone = {"network": "timm:test_vit.mine", "frozen": True, "input_size": 32} if "backbone" in on else {}
    return own | {
        "dataset": "micro",
        "buffer": 20,
        "protocol": "demo",
        "add_ons": ["ema"] * ("add_on" in on),
        "tuned": "tuned.toml" if "tuned" in on else None,
        "settings": backbone,
        "jobs": 1,
    }


@pytest.mark.parametrize("on", SCENARIOS, ids=lambda on: "+".join(sorted(on)) or "plain")
def test_what_is_reported_is_what_ran(bench, monkeypatch, request, on):
    if "as_class" not in on:  # the other scenarios take every feature to a real worker
        request.getfixturevalue("no_process")
    Path("tuned.toml").write_text(TUNED)
    if "backbone" in on:
        torch.manual_seed(0)
        torch.save(timm.create_model("test_vit").state_dict(), "vit.pt")
        oclbench.prepare("timm:test_vit.mine", "vit.pt")
    asked, results = request_for(on) | {"keep_model": "kept" in on}, Path("results")

    if "resumed" in on:
        with monkeypatch.context() as patch:
            patch.setenv("BREAK_AT", "13")
            assert set(oclbench.run(**asked, checkpoint_every=0).status) == {"failed"}
    runs = oclbench.run(**asked)
    assert set(runs.status) == {"done"}
    assert set(runs.lr) == {0.02 if "tuned" in on else 0.03}
    first = outcomes()
    if "resumed" in on:
        assert all('"resumes": 1' in path.read_text() for path in results.rglob("*.json"))
    if "rerun" in on:
        oclbench.run(**asked | {"keep_model": False}, rerun=True)
        assert outcomes() == first
    elif "resumed" in on:
        oclbench.run(**asked, results="unbroken")
        assert outcomes("unbroken") == first
    if "moved" in on:
        results = Path(shutil.move(results, "old/results"))
    assert not oclbench.run(**asked, results=results, dry_run=True, executor="slurm").to_run.any()

    for run in runs.itertuples() if "kept" in on else ():
        model = oclbench.load_model(run.id, results=results)
        batch = next(model.batches("test", 1000))
        right = model.predict(batch.images).argmax(1) == batch.labels
        assert 100 * right.float().mean().item() == pytest.approx(run.image_acc)

    assert bench("report", "--results", results, "--out", "report", "--tables-only")[0] == 0
    (table,) = Path("report").glob("table-*.csv")
    cells = pd.read_csv(table).query("metric == 'acc'")
    assert sorted(cells["mean"]) == pytest.approx(sorted(runs.acc), abs=0.005)
    for output in (table.with_suffix(".tex"), table.with_suffix(".md"), Path("report/macros.tex")):
        assert {f"{acc:.2f}" for acc in runs.acc} <= set(re.findall(r"\d+\.\d\d", output.read_text())), output

    changed = oclbench.run(**request_for(on, scale=2.0), results=results, dry_run=True, executor="slurm")
    assert changed.to_run.all()
    assert set(changed.id).isdisjoint(runs.id)
