"""Real jobs on a private cluster that has limits, and is asked in other ways than the default."""

import functools
import json
import os
import subprocess
from pathlib import Path

import pytest
import torch

from oclbench.execution.job import JobConfig
from oclbench.execution.slurm.scheduler import SlurmScheduler
from oclbench.execution.slurm.settings import slurm_settings
from oclbench.execution.workspace import Workspace
from oclbench.support.errors import InputError
from oclbench.support.reporter import Reporter
from private_slurm import jobs, private_slurm, slurm
from support import STORE, saved_records, wait_until

pytestmark = pytest.mark.slurm
RUN = ["run", "--protocol", "demo", "--dataset", "micro", "--buffer", 20, "--method", "er", "--executor", "slurm"]


@pytest.fixture(autouse=True)
def no_site_file(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith(("OCLBENCH_SITE", "SBATCH_", "SLURM_CLUSTERS"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def cluster(tmp_path_factory):
    """One for each test, since jobs that have ended still count towards MaxJobCount."""
    with private_slurm(tmp_path_factory.mktemp("slurm"), "MaxJobCount=4", ",max_array_tasks=2"):
        yield


def scheduler(**options):
    return SlurmScheduler(
        slurm_settings(None, {"sbatch": options}), JobConfig(STORE, Workspace(Path("results"))), "auto", 1, Reporter()
    )


def test_a_plan_larger_than_the_queue_is_done_by_one_command(bench, cluster):
    slurm("sbatch", "--hold", "--wrap=true")
    (other,) = jobs()
    status, printed = bench(*RUN, "--seeds", 7, "--gpus", 0, "--sbatch", "wait")
    assert status == 0, printed
    assert "Submitted" in printed
    assert "take turns in" in printed
    assert list(jobs()) == [other]
    done = sorted((record["seed"], record["status"], record["execution"]["neighbours"]) for record in saved_records())
    assert done == [(seed, "done", 0) for seed in range(7)]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the job would find a real GPU")
def test_a_job_that_cannot_see_its_gpu_says_so_and_trains_nothing(bench, cluster):
    assert bench(*RUN, "--seeds", 2, "--max-jobs", 1, "--gpus", 0, "--sbatch", "gpus-per-node=1")[0] == 0
    (job,) = jobs()
    wait_until(lambda: not jobs())
    assert saved_records() == []
    assert "ExitCode=2:0" in slurm("scontrol", "show", "job", job)
    runs = json.loads(bench("status", "--json")[1])["runs"]
    assert ["could not start: PyTorch sees no CUDA device" in run["detail"] for run in runs] == [True, True]
    assert "Traceback" not in Path(runs[0]["log"]).read_text()
    assert bench("status")[1].count("sees no CUDA device") == 1


def test_a_question_is_answered_from_inside_an_allocation(cluster, monkeypatch):
    inside = slurm("salloc", "--quiet", "--mem-per-cpu=1G", "--gpus=2", "env", "--null")
    variables = dict(entry.split("=", 1) for entry in inside.split("\0") if entry.startswith("SLURM_"))
    assert "SLURM_MEM_PER_CPU" in variables
    for name, value in (variables | {"SBATCH_TIMELIMIT": "9", "SBATCH_PARTITION": "nowhere"}).items():
        monkeypatch.setenv(name, value)
    heard, words = [], "echo $CUDA_VISIBLE_DEVICES $SLURM_MEM_PER_NODE $(squeue -h -j $SLURM_JOB_ID -o '%i %l')"
    answer = scheduler(partition="main").ask(functools.partial(subprocess.getoutput, words), heard.append)
    assert answer.split() == ["0", "8192", *heard, "9:00"]
    assert list(Path("results/slurm").iterdir()) == []


def test_a_question_that_fails_or_is_interrupted_leaves_no_job(cluster):
    def interrupt(job):
        assert {"TimeLimit=00:15:00", "Requeue=0"} <= set(slurm("scontrol", "show", "job", job).split())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scheduler(hold=True).ask(int, interrupt)
    assert jobs() == {}
    with pytest.raises(InputError, match=r"(?s)gave no result.*invalid literal"):
        scheduler(output="elsewhere.out").ask(functools.partial(int, "x"), print)
