"""What a job asks for, given the environment, a site file and flags."""

import os
import shlex
from pathlib import Path

import pytest
import tomli_w

from oclbench.execution.job import JobConfig
from oclbench.execution.slurm.scheduler import SlurmScheduler
from oclbench.execution.slurm.settings import slurm_settings
from oclbench.execution.workspace import Workspace
from oclbench.support.reporter import Reporter
from support import STORE, spec_of


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SBATCH_", "SLURM_CLUSTERS"))]:
        monkeypatch.delenv(name)


def asked(site=None, **flags):
    Path("site.toml").write_text(tomli_w.dumps({"slurm": site or {}}))
    settings = slurm_settings(Path("site.toml"), flags)
    scheduler = SlurmScheduler(settings, JobConfig(STORE, Workspace(Path("results"))), "auto", 1, Reporter())
    lines = [
        shlex.split(line)[1] for line in scheduler.script([spec_of()] * 6).splitlines() if line.startswith("#SBATCH")
    ]
    return scheduler, dict(line.removeprefix("--").partition("=")[::2] for line in lines)


def about(options, *words):
    return {name: value for name, value in options.items() if name.startswith(words)}


def test_every_default_can_be_left_out_or_replaced():
    _, defaults = asked()
    assert {"nodes", "signal", "output", "time", "mem", "gres", "requeue", "array", "job-name"} <= defaults.keys()
    for name in defaults:
        assert asked({"sbatch": {name: False}})[1].keys() == defaults.keys() - {name}
        value = "%7" if name == "array" else "77"
        assert asked(sbatch={name: value})[1][name].endswith(value)


@pytest.mark.parametrize(
    ("site", "flags", "expected", "count"),
    [
        ({}, {}, {"gres": "gpu:1"}, 1),
        ({}, {"gpus": "0"}, {}, 0),
        ({"sbatch": {"gpus-per-node": "a100:2"}}, {}, {"gpus-per-node": "a100:2"}, 2),
        ({"gpus": 0, "sbatch": {"gpus-per-node": 1}}, {}, {"gpus-per-node": "1"}, 1),
        ({"sbatch": {"gpus-per-node": 1}}, {"gpus": "h100:4"}, {"gpus-per-node": "h100:4"}, 4),
        ({"sbatch": {"gpus-per-node": 1}}, {"gpus": "0", "sbatch": {"gpus_per_node": False}}, {}, 0),
        ({"gpus": 2}, {"sbatch": {"gpus-per-task": "1"}}, {"gpus-per-task": "1"}, 1),
        ({"sbatch": {"gres": "scratch:10"}}, {"gpus": "2"}, {"gres": "gpu:2,scratch:10"}, 2),
        ({"sbatch": {"gres": "gpu:1,tmp:9G"}}, {"sbatch": {"gpus": "3"}}, {"gres": "tmp:9G", "gpus": "3"}, 3),
        ({"sbatch": {"gres": "gpu:a100"}}, {}, {"gres": "gpu:a100"}, 1),
        ({"sbatch": {"gres": "shard:8"}}, {}, {"gres": "shard:8"}, 1),
        ({"sbatch": {"gres": "none"}}, {}, {"gres": "none"}, 0),
        ({"sbatch": {"gres": False}}, {"gpus": "3"}, {}, 3),
        ({"sbatch": {"tres-per-task": "gres/gpu=1,cpu=4"}}, {"gpus": "2"}, {"tres-per-task": "gres/gpu=2,cpu=4"}, 2),
    ],
)
def test_gpus_are_booked_once_and_then_used(site, flags, expected, count):
    scheduler, options = asked(site, **flags)
    assert about(options, "gres", "gpus", "tres") == expected
    assert (scheduler.device, scheduler.side_by_side) == ("cuda" if count else "cpu", max(1, count))


@pytest.mark.parametrize(
    ("ours", "theirs", "value"),
    [
        ("mem", "mem-per-cpu", "2G"),
        ("mem", "mem-per-gpu", "2G"),
        ("cpus-per-task", "cpus-per-gpu", 4),
        ("cpus-per-task", "tres-per-task", "cpu=4"),
        ("ntasks-per-node", "ntasks", 1),
        ("ntasks-per-node", "ntasks-per-gpu", 1),
        ("requeue", "no-requeue", True),
    ],
)
def test_an_alternative_takes_the_place_of_a_default(ours, theirs, value):
    assert asked(sbatch={theirs: value})[1].keys() == asked()[1].keys() - {ours} | {theirs}


def test_flags_beat_the_site_file_which_beats_the_environment(monkeypatch):
    monkeypatch.setenv("SBATCH_MEM_PER_CPU", "1G")
    site = {"sbatch": {"mem-per-gpu": "2G", "mem-bind": "local"}}
    assert about(asked()[1], "mem") == {"mem-per-cpu": "1G"}
    assert about(asked(site)[1], "mem") == {"mem-per-gpu": "2G", "mem-bind": "local"}
    assert about(asked(site, sbatch={"mem": "3G"})[1], "mem") == {"mem": "3G", "mem-bind": "local"}


def test_a_job_that_may_not_be_requeued_does_not_try():
    assert "scontrol requeue" in asked()[0].script([spec_of()])
    for options in ({"requeue": False}, {"no-requeue": True}):
        assert "scontrol requeue" not in asked(sbatch=options)[0].script([spec_of()])
