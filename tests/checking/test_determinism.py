"""What is accused of raising in CUDA's deterministic mode, and what is not."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from oclbench.checking.checks import CHECKS, DETERMINISM
from oclbench.checking.guard import Findings

ROWS = torch.tensor([0, 1, 1])
LABELS = torch.zeros(2, 4, 4, dtype=torch.long)


def into_three(x, how, reduce):
    return getattr(torch.ones(3), how)(0, ROWS, x.flatten()[:3], reduce=reduce)


# Each is a function of a 2×3×4×4 tensor, and is differentiated if it can be.
REFUSED = [
    ("adaptive average", lambda x: F.adaptive_avg_pool2d(x, 2)),
    ("adaptive average", lambda x: F.adaptive_avg_pool3d(x, 2)),
    ("adaptive average", lambda x: F.interpolate(x, 2, mode="area")),
    ("adaptive max", lambda x: F.adaptive_max_pool2d(x, 1)),
    ("avg_pool3d", lambda x: F.avg_pool3d(x, 2)),
    ("local_response_norm", lambda x: F.local_response_norm(x, 2)),
    ("fractional", lambda x: F.fractional_max_pool2d(x, 2, 2)),
    ("fractional", lambda x: F.fractional_max_pool3d(x, 2, 1)),
    ("interpolation", lambda x: F.interpolate(x[0], 8, mode="linear")),
    ("interpolation", lambda x: F.interpolate(x, 8, mode="bicubic")),
    ("interpolation", lambda x: F.interpolate(x, 2, mode="bilinear", antialias=True)),
    ("interpolation", lambda x: F.interpolate(x, 2, mode="bicubic", antialias=True)),
    ("reflection", lambda x: F.pad(x[0], (1, 1), "reflect")),
    ("reflection", lambda x: F.pad(x, (1,) * 6, "reflect")),
    ("grid_sample", lambda x: F.grid_sample(x, torch.zeros(2, 4, 4, 2), align_corners=True)),
    ("grid_sample", lambda x: F.grid_sample(x[None], torch.zeros(1, 1, 1, 1, 3), align_corners=True)),
    ("ctc_loss", lambda x: F.ctc_loss(x[0], torch.ones(4, 1, dtype=torch.long), [3] * 4, [1] * 4)),
    ("embedding_bag", lambda x: F.embedding_bag(ROWS[None], x[0, 0], mode="max")),
    ("max_unpool", lambda x: F.max_unpool2d(*F.max_pool2d(x.detach(), 2, return_indices=True), 2)),
    ("max_unpool", lambda x: F.max_unpool3d(*F.max_pool3d(x.detach(), 2, return_indices=True), 2)),
    ("spatial", lambda x: F.cross_entropy(x, LABELS)),
    ("put_", lambda x: torch.zeros(3).put_(ROWS, torch.ones(3))),
    ("take", lambda x: x.take(ROWS)),
    ("histc", lambda x: x.detach().histc(4)),
    ("bincount", lambda x: torch.bincount(ROWS, weights=torch.ones(3))),
    ("median", lambda x: x.median(dim=0).values),
    ("median", lambda x: x.nanmedian(1).values),
    ("product", lambda x: into_three(x, "scatter_reduce", "prod")),
    ("product", lambda x: into_three(x.detach(), "scatter_", "multiply")),
    ("index_reduce", lambda x: into_three(x, "index_reduce", "amax")),
]
ALLOWED = [
    lambda x: F.adaptive_avg_pool2d(x, 1),
    lambda x: F.adaptive_avg_pool3d(x, 1),
    lambda x: F.adaptive_avg_pool2d(x.detach(), 2),
    lambda x: F.max_pool2d(F.avg_pool2d(x, 2), 2),
    lambda x: F.interpolate(x, 8),
    lambda x: F.interpolate(x, 8, mode="bilinear"),
    lambda x: F.interpolate(x[None], 8, mode="trilinear"),
    lambda x: F.pad(x, (1,) * 4, "reflect"),
    lambda x: F.pad(x, (1,) * 4, "replicate"),
    lambda x: F.grid_sample(x.detach(), torch.zeros(2, 4, 4, 2), align_corners=True),
    lambda x: F.embedding_bag(ROWS[None], x[0, 0], mode="mean"),
    lambda x: F.cross_entropy(x, LABELS, reduction="none"),
    lambda x: F.cross_entropy(x[0, 0, :3], ROWS),
    lambda x: x.cumsum(0),
    lambda x: x.median(),
    lambda x: ROWS.bincount(),
    lambda x: into_three(x, "scatter_reduce", "amax"),
]


def verdict_on(function):
    findings = Findings()
    with findings.within("a test"):
        result = function(torch.rand(2, 3, 4, 4, requires_grad=True))
        if result.requires_grad:
            result.sum().backward()
    return findings.verdict()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "function"), REFUSED)
def test_a_refused_operation_is_named(name, function):
    assert name in verdict_on(function).detail


@pytest.mark.parametrize("function", ALLOWED)
def test_its_harmless_neighbours_are_not(function):
    assert verdict_on(function).status == "ok"


NETWORKS = """
from torch import nn
from oclbench import Architecture

class Pyramid(Architecture):
    name, side = "pyramid", 2

    def body(self, settings, image_size):
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(self.side), nn.Flatten())

class Global(Pyramid):
    name, side = "global", 1
"""


def test_networks_are_checked_and_what_trains_on_a_cpu_keeps_its_exit_status(bench, monkeypatch):
    monkeypatch.setattr("oclbench.checking.checks.CHECKS", {DETERMINISM: CHECKS[DETERMINISM]})
    Path("mine.py").write_text(NETWORKS)
    status, printed = bench("check", "--plugin", "mine.py")
    assert "in training, the gradient of adaptive average pooling (use avg_pool2d" in printed
    assert status == 0
    assert "mode: network pyramid. " in printed
    assert "--set deterministic=false" in printed
    status, printed = bench("check", "pools-adaptively", "--plugin", Path(__file__).with_name("broken_methods.py"))
    assert status == 0, printed
    assert "warning  It runs in CUDA's deterministic mode: a GPU refuses" in printed
