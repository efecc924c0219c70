"""Loggers, the bundle's anonymity, and shell completion."""

import getpass
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fakes import finish, planned
from oclbench.records.record import Record
from oclbench.training import loggers as watchers
from support import run_of, saved_records

RUN = ["run", "--protocol", "demo", "--method", "fairocl", "--dataset", "micro", "--buffer", 20, "--seeds", 1]


def test_loggers_get_what_the_record_has(bench, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    status, printed = bench(*RUN, "--log", "tensorboard", "--log", "wandb")
    assert status == 0, printed
    assert "goes on without" not in printed
    (record,) = saved_records("results/micro")
    events = EventAccumulator(str(next(Path("results/tensorboard").glob("*/*/*")))).Reload()
    losses = record["traces"]["loss"]
    assert [event.step for event in events.Scalars("loss")] == losses["steps"]
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([value for (value,) in losses["values"]])
    assert events.Scalars("accuracy")[-1].value == pytest.approx(sum(record["accuracy"][-1]) / 2)
    assert events.Scalars("task_weights/2")[-1].value == 1
    logged = next(Path("results/wandb").glob("offline-run-*/*.wandb")).read_bytes()
    assert all(name in logged for name in (b"task_weights/2", b"accuracy", b"loss"))
    assert "left out" not in bench("status")[1]


def test_a_broken_logger_costs_a_note(monkeypatch):
    def refuse(*_):
        raise OSError("no network")

    monkeypatch.setitem(watchers._SINKS, "wandb", refuse)
    run, notes = run_of(dataset="micro"), []
    watcher = watchers.Logger("wandb", run, Path(), 0, notes.append)
    run.train()
    watcher.close()
    assert notes == ["goes on without wandb (no network)"]


def test_a_bundle_leaves_out_what_identifies_and_refuses_the_rest(bench, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "zebulon")
    monkeypatch.setattr(socket, "gethostname", lambda: "gpu17.example.org")
    table = 'title = "By Zebulon"\nprotocol = "demo"\nmetrics = ["acc"]\nrows = [{ method = "er" }]\n'
    Path("mine.toml").write_text(table + 'columns = [{ dataset = "micro", buffers = [20] }]')
    done, failed = planned("mine.toml", seeds=[0, 1])
    finish(done)
    Record.of(failed, "failed", error="gpu17 is on fire").save(Path("results"))
    path = next(Path("results").rglob("*seed0*.json"))
    path.write_text(path.read_text().replace('"environment": {', '"environment": {"commit": "c0ffee"'))
    assert "c0ffee" in path.read_text()

    status, printed = bench("export")
    assert (status, Path("bench-export").exists()) == (2, False)
    assert "tables/mine.toml, line 1: Zebulon" in printed
    assert bench("export", "--allow-identifying")[0] == 0
    everything = "".join(path.read_text() for path in Path("bench-export").rglob("*") if path.is_file())
    assert not any(text in everything for text in ("gpu17", "c0ffee", str(Path.cwd())))
    assert "1 done, 1 to run" in bench("run", "--table", "bench-export/tables/mine.toml", "--seeds", 2, "--dry-run")[1]
    assert bench("export")[0] == bench("export", "--out", "results/bundle")[0] == 2


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("bench tu", {"tune"}),
        ("bench run --plu", {"--plugin"}),
        ("bench run --method er-", {"er-ace", "er-mkd"}),
        ("bench run --method sgd er-", {"er-ace", "er-mkd"}),
        ("bench run --protocol p", {"pocl"}),
        ("bench run --table pocl-1", {"pocl-1", "pocl-10"}),
        ("bench run --dataset cifar", {"cifar10", "cifar100"}),
    ],
)
def test_bash_completes(line, offered):
    script = f"""
        eval "$(bench completion bash)"
        COMP_WORDS=({line}) COMP_CWORD={len(line.split()) - 1}
        $(complete -p bench | sed 's/.*-F //; s/ .*//') bench 2>/dev/null
        echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert set(subprocess.check_output(["bash", "-c", script], env=environment, text=True).split()) == offered
