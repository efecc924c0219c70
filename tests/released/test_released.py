"""What release 7aada73 offered still works. That release wrote `stored/` and the two lists: add to them, never edit."""

import json
import shlex
from pathlib import Path

import pytest

from released import surface
from released.parsed import parsed

PROMISED = json.loads((surface.HERE / "surface.expected").read_text())
COMMANDS = json.loads((surface.HERE / "commands.expected").read_text())


@pytest.fixture(autouse=True)
def stored(monkeypatch, tmp_path, no_gpu_estimate):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", "/home/user")
    monkeypatch.delenv("OCLBENCH_SITE", raising=False)
    surface.unpack()


@pytest.mark.parametrize("view", surface.VIEWS)
def test_all_that_was_offered_is_still_there(view):
    tuned_since = {"demo: 9c7444b41533ec84"}  # the changelog has it
    assert sorted(set(PROMISED[view.__name__]) - set(view()) - tuned_since) == []


def test_every_command_line_means_what_it_did():
    for line, given in COMMANDS["lines"].items():
        words = shlex.split(line)
        expected, found = COMMANDS["defaults"][words[0]] | given, parsed(words)
        assert {flag: found[flag] for flag in expected} == expected, line


def test_the_stored_plugin_and_settings_file_reuse_their_runs():
    line = "run --table mine.toml --plugin mine.py --settings tuned.toml --dry-run --json --executor slurm"
    plan = json.loads(surface.bench(line)[1])
    assert (len(plan["runs"]), plan["to_run"]) == (2, 0)


def test_a_checkpoint_from_the_middle_of_a_task_resumes():
    status, printed = surface.bench(
        "run --protocol demo --method er --dataset digits --buffer 50 --seeds 1 --set width=4"
    )
    assert (status, "resumes at" in printed) == (0, True), printed
    expected = json.loads(Path("unbroken.expected").read_text())
    (record,) = (json.loads(path.read_text()) for path in Path("results").rglob(f"*{expected['id']}.*json"))
    assert record["execution"]["resumes"] == 1
    # It was saved near the end, since another CPU's rounding grows with each step.
    losses = [[value for (value,) in each["traces"]["loss"]["values"]] for each in (record, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-2)
    assert record["accuracy"][:-1] == expected["accuracy"][:-1]
