"""A protocol of the user's own."""

import json
import shlex
from pathlib import Path

import pytest

from oclbench.records.manifests import load_manifests

PROTOCOL = """
[[blocks]]
source = "Ours"
set = { network = "tiny", replay_batch = 7, weight_decay = 0.001 }

[[blocks]]
source = "Ours"
methods = ["DERpp"]
set = { lr = 0.01 }
"""
TABLE = """
title = "Ours"
protocol = "ours.toml"
seeds = 1
metrics = ["acc"]
rows = [{ method = "er" }, { method = "der++" }]
columns = [{ dataset = "micro", buffers = [20] }]
"""


@pytest.fixture(autouse=True)
def paper():
    Path("paper").mkdir()
    Path("paper/ours.toml").write_text(PROTOCOL)
    Path("paper/main.toml").write_text(TABLE)


def planned(bench, *words):
    status, printed = bench(*words, "--dry-run", "--json", "--executor", "slurm")
    assert status == 0, printed
    return json.loads(printed)["runs"]


def test_a_table_finds_its_protocol_beside_it_and_stores_no_path(bench):
    assert bench("run", "--table", Path("paper/main.toml").resolve(), "--jobs", 1)[0] == 0
    grid = ["--method", "er", "der++", "--dataset", "micro", "--buffer", 20, "--seeds", 1]
    runs = planned(bench, "run", "--protocol", "paper/ours.toml", *grid)
    found = [(run["to_run"], run["settings"]["replay_batch"], run["settings"]["lr"]) for run in runs]
    assert found == [(False, 7, 0.03), (False, 7, 0.01)]
    assert not any(str(Path.cwd()) in path.read_text() for path in Path("results").rglob("*.*"))

    Path("paper/ours.toml").unlink()
    for cell, run in zip(load_manifests(Path("results"))[0]["main"].cells, runs, strict=True):
        assert planned(bench, *shlex.split(cell.command([0]))[1:])[0]["id"] == run["id"]
    assert bench("report", "--tables-only")[0] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no protocol file at paper/ours.toml"),
        (PROTOCOL.replace("replay_batch", "replay_bach"), "replay_bach"),
        ('metrics = ["acccuracy"]' + PROTOCOL, "unknown metric"),
        ("blocks = [", "not valid TOML"),
    ],
)
def test_a_fault_is_named(bench, text, message):
    Path("paper/ours.toml").write_text(text) if text else Path("paper/ours.toml").unlink()
    status, printed = bench("run", "--protocol", "paper/ours.toml", "--method", "sgd", "--dataset", "micro")
    assert status == 2
    assert message in printed
