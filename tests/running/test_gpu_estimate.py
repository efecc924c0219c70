"""The GPU memory of a run, as it is worked out with no GPU."""

from pathlib import Path

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from oclbench.execution import gpu_estimate
from oclbench.execution.gpu_estimate import gpu_bytes, largest, too_large
from oclbench.training.dry_run import DryRun
from oclbench.training.registry import built_in_methods, method_of
from support import CPU, spec_of

GREEDY = """
import torch
from oclbench import Method, Need

class Greedy(Method):
    name = "greedy"
    needs = frozenset({{Need.TASKS}})

    def step(self, batch):
        print("noise")
        self.descend(loss := self.cross_entropy(batch))
        {step}
        return loss

    def end_task(self):
        {end_task}

    def predictor(self):
        {predictor}
        return self.network
"""


def dry_run(bench, **code):
    Path("greedy.py").write_text(GREEDY.format(**{"step": "", "end_task": "pass", "predictor": ""} | code))
    line = "run --protocol demo --dataset micro --buffer 20 --plugin greedy.py --dry-run --executor slurm"
    status, printed = bench(*line.split())
    assert (status, "noise" in printed) == (0, False)
    return " ".join(printed.split())


@pytest.mark.parametrize("method", ["er", "er-mkd"])
def test_the_estimate_is_near_what_real_tensors_take(method):
    setup = spec_of(method, "cifar10", 200, protocol="fairocl", width=16).setup
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as seen:
        DryRun(setup, method_of(setup), CPU, life_size=True).reach_peak()
    changes = sorted((each.start_ns(), each.nbytes()) for each in seen.profiler.kineto_results.events())
    real = torch.tensor([size for _, size in changes]).cumsum(0).max().item()
    assert 0.8 * real < gpu_bytes(setup) < 1.05 * real


@pytest.mark.parametrize("place", ["step", "end_task", "predictor"])
def test_it_covers_steps_the_end_of_a_task_and_evaluation(bench, place):
    printed = dry_run(bench, **{place: "torch.empty(3 * 10**9, device=self.device)"})
    assert "the largest run is greedy on micro, with at least 12.0 GB" in printed


def test_a_method_whose_shapes_depend_on_values_is_named_as_having_no_estimate(bench):
    assert "no estimate of the GPU memory of greedy" in dry_run(bench, step="batch.labels.unique()")


def test_a_loop_that_waits_for_a_value_ends(bench, monkeypatch):
    monkeypatch.setattr(gpu_estimate, "_MOST_OPERATIONS", 2000)
    assert "the largest run is greedy" in dry_run(bench, step="while loss.item() > 0.5: pass")


def test_every_built_in_method_has_an_estimate():
    setups = [spec_of(name, "micro", 8, replay_batch=4).setup for name in built_in_methods()]
    assert [setup.method for setup in setups if not gpu_bytes(setup)] == []


def test_only_the_runs_that_cannot_fit_are_named_each_with_what_to_lower():
    cells = [("er", "tinyimagenet"), ("ocm", "cifar10"), ("ocm", "tinyimagenet")]
    setups = [spec_of(method, dataset, 2000, protocol="fairocl").setup for method, dataset in cells]
    (warning,) = too_large(setups, 40 * 10**9)
    assert warning.startswith("OCM on tinyimagenet will run out of GPU memory: it needs at least 48.")
    assert "replay_batch" in warning
    halved = spec_of("ocm", "tinyimagenet", 2000, protocol="fairocl", precision="bf16").setup
    assert too_large([halved], 40 * 10**9) == []
    assert "largest run is OCM on tinyimagenet" in largest(setups)[0]
    assert too_large(setups, 80 * 10**9) == []
