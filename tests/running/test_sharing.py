"""Claims, shards and merged folders, with no worker process."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml

from fakes import RESULTS, finish, pretend_prepared, row
from oclbench.execution.estimate import run_cost, shard
from oclbench.execution.resources import shard as shard_of
from oclbench.execution.workspace import LEASE_SECONDS, RunLease, live_claims
from oclbench.planning.plan import make_plan
from oclbench.records.manifests import save_manifests
from oclbench.specs.selection import Selection
from support import STORE, flags_in, spec_of, wait_until

CLAIMS = Path("claims")


HOLDER = """
import sys
from pathlib import Path
from oclbench.execution.workspace import RunLease
lease = RunLease.take(Path("claims"), "run")
print(flush=True)
sys.stdin.read()
"""


def contenders():
    with ThreadPoolExecutor(16) as pool:
        return [lease for lease in pool.map(lambda _: RunLease.take(CLAIMS, "run"), range(64)) if lease]


@pytest.fixture
def holder():
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def fall_silent():
    os.utime(CLAIMS / "run.lease", (0, time.time() - LEASE_SECONDS - 1))


def test_one_contender_gets_a_claim_and_reports_its_progress(monkeypatch):
    monkeypatch.setattr("oclbench.execution.workspace._SECONDS_BETWEEN_BEATS", 0.01)
    (lease,) = contenders()
    fall_silent()
    wait_until(lambda: live_claims(CLAIMS), 10)  # it is renewed with no call of ours
    time.sleep(0.02)
    lease.report(0.5, 7)
    assert live_claims(CLAIMS)["run"].items() >= {"share": 0.5, "seconds_left": 7}.items()
    lease.release()
    assert not list(CLAIMS.iterdir())


@pytest.mark.parametrize("is_reaped", [True, False])
def test_a_dead_commands_claim_is_taken_over_at_once(holder, is_reaped):
    assert list(live_claims(CLAIMS)) == ["run"]
    assert contenders() == []
    holder.kill()
    wait_until(lambda: psutil.Process(holder.pid).status() == psutil.STATUS_ZOMBIE)
    if is_reaped:
        holder.wait()
    assert live_claims(CLAIMS) == {}
    (lease,) = contenders()
    lease.release()
    assert not list(CLAIMS.iterdir())


def test_another_machines_claim_is_taken_over_only_once_it_is_silent(holder, monkeypatch):
    holder.kill()
    holder.wait()
    monkeypatch.setattr("oclbench.execution.workspace._process_space", lambda: "another machine")
    assert list(live_claims(CLAIMS)) == ["run"]
    assert contenders() == []
    fall_silent()
    assert live_claims(CLAIMS) == {}
    (lease,) = contenders()
    lease.release()


def test_a_holder_that_was_taken_over_notices_and_leaves_its_successor_alone(monkeypatch):
    monkeypatch.setattr("oclbench.execution.workspace._SECONDS_BETWEEN_BEATS", 0.01)
    first = RunLease.take(CLAIMS, "run")
    (CLAIMS / "run.lease").unlink()
    second = RunLease.take(CLAIMS, "run")
    wait_until(lambda: first.is_lost, 10)
    first.report(0.5, 1)
    first.release()
    assert live_claims(CLAIMS)["run"]["share"] is None
    assert contenders() == []
    second.release()
    assert not list(CLAIMS.iterdir())


def test_shards_are_disjoint_even_and_the_same_with_or_without_data():
    request = Selection(tables=["1"], methods=["er", "er-mkd", "dvc"])

    def split():
        plan = make_plan(request, STORE)
        return [shard(plan, index, 7).runs for index in range(7)]

    def names(parts):
        return [[(run.setup.method, run.setup.data.name, run.setup.buffer, run.seed) for run in part] for part in parts]

    parts = split()
    assert len({name for part in names(parts) for name in part}) == sum(map(len, parts)) == 180
    loads = [sum(run_cost(run.setup) for run in part) for part in parts]
    assert max(loads) < 1.03 * min(loads)
    pretend_prepared(imagenet100={"train_images": 126_689}, tinyimagenet={"listed_order": tuple(range(199, -1, -1))})
    assert names(split()) == names(parts)


def test_cost_follows_the_arithmetic():
    er, distilled, larger = (
        run_cost(spec_of(method, dataset, 2000, protocol="fairocl").setup)
        for method, dataset in (("er", "cifar10"), ("er-mkd", "cifar10"), ("er", "tinyimagenet"))
    )
    assert er == pytest.approx(5000 * 74 * 3 * 555e6, rel=0.01)  # ResNet-18 takes 555 million for a CIFAR image
    assert (distilled / er, larger / er) == pytest.approx((7 / 3, 2 * 4), rel=0.01)


def test_shards_from_different_machines_merge_by_copying(bench):
    for index in range(2):
        plan = shard(make_plan(Selection(tables=["6"], buffers=[200]), STORE), index, 2)
        save_manifests(plan.manifests, RESULTS)
        for run in plan.runs:
            finish(run, run.seed)
        assert "5 done, 0 running, 5 queued" in bench("status")[1]
        shutil.move(RESULTS, f"machine-{index}")
    for index in range(2):
        shutil.copytree(f"machine-{index}", RESULTS, dirs_exist_ok=True)
    bench("report", "--table", 6)
    assert row(6, "No")[0] == r"$\mathbf{2.00}_{\pm 1.58}$"
    assert "10 done, 0 running, 0 queued" in bench("status")[1]


def test_the_kubernetes_job_runs_each_shard_once():
    job = yaml.safe_load((Path(__file__).parents[2] / "deploy/kubernetes-job.yaml").read_text())["spec"]
    (container,) = job["template"]["spec"]["containers"]
    count = job["completions"]
    commands = [[word.replace("$(SHARD)", str(index)) for word in container["args"]] for index in range(count)]
    assert job["completionMode"] == "Indexed"
    assert [shard_of(flags_in(command)["shard"]) for command in commands] == [(index, count) for index in range(count)]
