"""Skipped without a GPU; `test_guard.py` is then the only check of the CUDA path."""

import pytest
import torch

from oclbench import Need
from oclbench.training.registry import find_method, methods
from oclbench.training.rehearsal import Rehearsal
from support import saved_records, spec_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("name", [name for name, method in methods().items() if Need.READ_BACK not in method.needs])
def test_cuda_reports_no_synchronisation_in_a_step(name):
    rehearsal = Rehearsal(spec_of(name, protocol="fairocl").setup, find_method(name), torch.device("cuda"))
    rows = rehearsal.skip_to(3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        rehearsal.learner.step(rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert rehearsal.learner.tracer.flush(0)


def test_the_demo_learns_and_repeats_on_cuda(bench):
    for results in ("first", "second"):
        assert bench("run", "--table", "demo", "--seeds", 1, "--device", "cuda", "--results", results)[0] == 0
    first, second = saved_records("first"), saved_records("second")
    assert [record["traces"] for record in first] == [record["traces"] for record in second]
    assert all(sum(record["accuracy"][-1]) / 5 > 70 for record in first if record["method"] != "sgd")
