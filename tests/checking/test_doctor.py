"""Each of the doctor's checks can fail. `cpu:0` stands in for a GPU: code can tell it from `cpu`."""

import dataclasses
import json
from functools import partial
from pathlib import Path

import pytest
import torch

from oclbench import Method
from oclbench.checking import doctor
from oclbench.checking.doctor import graph_equals_eager
from oclbench.checking.probe import Probe
from oclbench.specs.plugins import read_plugin
from oclbench.training.registry import BUILT_IN, parts_of
from simulated_graph import Drifts, SimulatedGraph
from support import spec_of

DEVICE = torch.device("cpu", 0)
BROKEN = parts_of(read_plugin(Path(__file__).with_name("broken_methods.py")), Method)
ER = BUILT_IN.find_method("er")


class WrongGradient(ER):
    def descend(self, loss):
        super().descend(loss + (0.1 * (loss - loss.detach()) if self.device.index == 0 else 0))


class WrongPredictions(ER):
    def predictor(self):
        return lambda images: self.network(images).roll(int(self.device.index == 0), 1)


class Rounds(ER):
    def descend(self, loss):
        super().descend(loss * (1 + 1e-6 * (self.device.index == 0)))


class DropsOut(ER):
    def descend(self, loss):
        super().descend(loss * torch.rand(()))


class DriftsLate(Drifts):
    first_wrong_replay = 5  # after those that a run checks by itself


class CannotCapture(SimulatedGraph):
    def capture(self, step, optimisers):
        raise RuntimeError("operation not permitted when stream is capturing")


@pytest.fixture
def judge(monkeypatch):
    def judged(name, graph=SimulatedGraph, **methods):
        check = doctor.CHECKS[name]
        if name == "graphs":
            check = dataclasses.replace(check, of_method=partial(graph_equals_eager, new_graph=graph))
        probes = {label: Probe(method, DEVICE, check.protocol, network="tiny") for label, method in methods.items()}
        monkeypatch.setattr(doctor, "_probes", lambda *_: probes)
        return doctor.judge(check, DEVICE, BUILT_IN)

    return judged


@pytest.mark.parametrize(
    ("name", "faulty", "words"),
    [
        ("steps", WrongGradient, "40 of 40 steps differ, by up to 10%"),
        ("steps", WrongPredictions, "40 of 40 steps differ"),
        ("repeat", BROKEN["unseeded-step"], "two runs differ"),
        ("resume", BROKEN["hidden-state"], "a run resumed after step 3 ends differently"),
    ],
)
def test_a_faulty_method_is_named(judge, name, faulty, words):
    finding = judge(name, er=ER, mine=faulty)
    assert finding.status == "failed", finding
    assert finding.detail.startswith(f"mine: {words}"), finding


def test_rounding_passes_and_a_method_that_cannot_be_compared_is_named(judge):
    finding = judge("steps", rounds=Rounds, drops=DropsOut)
    assert finding.status == "ok", finding
    assert finding.detail.endswith("generators: drops"), finding
    assert judge("steps", drops=DropsOut).status == "skipped"


def test_a_sampler_that_is_off_by_half_a_pixel_is_found(judge, monkeypatch):
    assert judge("augmentation").status == "ok"
    views, sample = doctor._views, torch.nn.functional.grid_sample

    def views_with_a_fault(augment, images, device):
        with monkeypatch.context() as patch:
            if device.index == 0:
                shifted = lambda images, grid, **_: sample(images, grid, align_corners=False)  # noqa: E731
                patch.setattr(torch.nn.functional, "grid_sample", shifted)
            return views(augment, images, device)

    monkeypatch.setattr(doctor, "_views", views_with_a_fault)
    finding = judge("augmentation")
    assert finding.status == "failed", finding
    assert "differs by" in finding.detail


def test_a_true_graph_passes_and_eager_methods_are_named(judge):
    finding = judge("graphs", er=ER, gem=BUILT_IN.find_method("gem"))
    assert finding.status == "ok", finding
    assert finding.detail.endswith("never captured: gem"), finding


@pytest.mark.parametrize(("graph", "words"), [(DriftsLate, "the run ends with other bits"), (CannotCapture, "capture")])
def test_the_first_faulty_graph_ends_that_check(judge, graph, words):
    finding = judge("graphs", graph, er=ER, der=BUILT_IN.find_method("der"))
    assert finding.status == "failed", finding
    assert finding.detail.startswith(f"er: {words}"), finding


def test_the_screen_on_a_cpu_says_what_it_skipped_and_names_a_plugin_that_fails(bench, monkeypatch):
    """The one test with real workers. Its plug-in spares them the other methods, and one small cell is Table 1."""
    Path("mine.py").write_text(
        "import random\n"
        "from oclbench.checking import doctor\n"
        "from oclbench_methods.er import ER\n"
        "doctor._subjects = lambda *_: [(name, name, {'network': 'tiny'}) for name in ('er', 'mine')]\n"
        "class Mine(ER):\n"
        "    name = 'mine'\n"
        "    def descend(self, loss):\n"
        "        super().descend(loss * random.SystemRandom().random())\n"
    )
    monkeypatch.setattr(doctor, "_subjects", doctor._subjects)
    assert len(doctor.table_1()) == 465
    monkeypatch.setattr(doctor, "table_1", lambda: [spec_of("fairocl", "micro", seed=seed) for seed in range(5)])
    status, printed = bench("doctor", "--device", "cpu", "--plugin", "mine.py")
    assert status == 1, printed
    assert len(printed.splitlines()) <= 24, printed
    assert printed.count("it needs a GPU") == 3, printed
    assert "FAILED   A run repeats bit for bit: mine: two runs differ" in printed
    assert "`bench check --plugin FILE` says more" in printed
    assert "Table 1 (5 runs) would take" in printed
    assert str(Path.cwd()) not in printed


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU would work")
@pytest.mark.parametrize("counted", [0, 2])
def test_a_gpu_that_is_absent_or_has_no_driver_fails_the_first_check(bench, monkeypatch, counted):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: counted)
    status, printed = bench("doctor", "--device", "cuda", "--json")
    found = json.loads(printed)
    (check,) = found["checks"]
    assert status == 1
    assert not found["passed"]
    assert list(check) == ["name", "claim", "status", "detail", "remedy"]
    assert check["name"] == "convolution"
    assert check["status"] == "failed"
    assert check["remedy"]
    assert check["detail"].startswith("GPU 0, 1: " if counted else "PyTorch sees no CUDA device")


@pytest.mark.parametrize("flags", [["--device", "gpu"], ["--partition", "gpu"], ["--plugin", "absent.py"]])
def test_bad_flags_are_refused(bench, flags):
    status, printed = bench("doctor", *flags)
    assert status == 2, printed
    assert flags[1] in printed or flags[0] in printed, printed
