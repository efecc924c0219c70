"""The optimisers' first step, by hand."""

import pytest
import torch

from oclbench.specs.settings import Settings
from oclbench.training.interface.part import make_optimiser
from support import CPU


@pytest.mark.parametrize(
    ("kind", "expected"), [("sgd", 2 - 0.1 * (-3 + 0.5 * 2)), ("adam", 2 + 0.1), ("adamw", 2 * (1 - 0.1 * 0.5) + 0.1)]
)
def test_weight_decay_joins_the_gradient_except_in_adamw(kind, expected):
    weight = torch.nn.Parameter(torch.tensor([2.0]))
    optimiser = make_optimiser([weight], Settings(optimiser=kind, lr=0.1, weight_decay=0.5), CPU)
    weight.grad = torch.tensor([-3.0])
    optimiser.step()
    assert weight.item() == pytest.approx(expected)
