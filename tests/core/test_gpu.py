"""Skipped without a GPU; `test_guard.py` and `test_graphs.py` are then the only checks of the CUDA path."""

import json

import pytest
import torch

from oclbench import Need
from oclbench.execution.local.pool import free_memory, measure_memory
from oclbench.execution.slots import Slot
from oclbench.training.dry_run import DryRun
from oclbench.training.registry import BUILT_IN
from support import outcomes, saved_records, spec_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    "name", [name for name, method in BUILT_IN.methods.items() if Need.READ_BACK not in method.needs]
)
def test_cuda_reports_no_synchronisation_in_a_step(name):
    dry_run = DryRun(spec_of(name, protocol="fairocl").setup, BUILT_IN.find_method(name), torch.device("cuda"))
    rows = dry_run.skip_to(3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        dry_run.learner.step(rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert dry_run.learner.tracer.flush(0)


def test_the_demo_learns_and_repeats_on_cuda(bench):
    for results in ("first", "second"):
        assert bench("run", "--table", "demo", "--seeds", 1, "--device", "cuda", "--results", results)[0] == 0
    first, second = saved_records("first"), saved_records("second")
    assert [record["traces"] for record in first] == [record["traces"] for record in second]
    assert all(sum(record["accuracy"][-1]) / 5 > 70 for record in first if record["method"] != "sgd")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_graphs_replay_most_steps_and_change_no_bit(bench, precision):
    run = ["run", "--protocol", "fairocl", "--dataset", "digits", "--buffer", 100, "--seeds", 1, "--device", "cuda"]
    run += ["--method", "er", "der++", "er-mkd", "fairocl", "--precision", precision]
    assert bench(*run, "--results", "eager")[0] == 0
    status, printed = bench(*run, "--results", "graphs", "--graphs")
    assert status == 0, printed
    assert "runs eagerly" not in printed
    assert outcomes("graphs") == outcomes("eager")
    assert all(record["execution"]["graphed_steps"] > 100 for record in saved_records("graphs"))


def test_the_doctor_skips_nothing_and_finds_nothing(bench):
    status, printed = bench("doctor", "--device", "cuda:0", "--json")
    assert (status, {check["status"] for check in json.loads(printed)["checks"]}) == (0, {"ok"}), printed


def test_tf32_can_be_switched_off_and_the_record_says_so(bench):
    run = ["run", "--protocol", "demo", "--method", "sgd", "--dataset", "micro", "--seeds", 1, "--device", "cuda"]
    assert bench(*run, "--set", "tf32=false")[0] == 0
    execution = saved_records()[0]["execution"]
    assert not execution["tf32"]
    assert "cudnn" in execution["environment"]


def test_measured_memory_covers_a_real_run(bench):
    footprint = measure_memory(spec_of("er-mkd", protocol="fairocl").setup, Slot("0", 1))
    needed, free = footprint.working + footprint.images, free_memory(Slot("0", 1))
    run = ["run", "--protocol", "fairocl", "--method", "er-mkd", "--dataset", "digits", "--buffer", 50, "--seeds", 1]
    assert bench(*run, "--device", "cuda")[0] == 0
    assert saved_records()[0]["cost"]["peak_memory_bytes"] < 1.5 * needed < free
