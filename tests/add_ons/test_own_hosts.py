"""An add-on treats a host by what it does, whatever class it comes from."""

from pathlib import Path

import pytest
import torch

from oclbench.specs.plugins import read_plugin
from oclbench.training.registry import BUILT_IN
from support import flat, learner_of, spec_of

SOURCE = """
from torch import nn

from oclbench import AddOn, Method
from oclbench_methods.er import ER
from oclbench_methods.er_ace import ERACE
from oclbench_methods.mer import MER

def step(self, batch):
    loss = 2 * self.cross_entropy(self.buffer.draw(5) + batch)
    self.descend(loss)
    self.buffer.add(batch)
    return loss

Plain, OfER, OfERACE, OfMER = (
    type(name, (base,), {"name": name, "step": step, "__module__": __name__})
    for name, base in [("plain", Method), ("of-er", ER), ("of-er-ace", ERACE), ("of-mer", MER)]
)

class Twice(Method):
    name = "twice"

    def step(self, batch):
        self.descend(self.cross_entropy(batch))
        return step(self, batch)

class Normed(ER):
    name = "normed"

    def setup(self):
        self.norm = self.trained(nn.BatchNorm1d(self.classes))

    def logits(self, batch):
        return self.norm(super().logits(batch))

class Decay(AddOn):
    name = "decay"

    def after_step(self, batch):
        self.optimiser.param_groups[0]["lr"] *= 0.99

class Early(AddOn):
    name = "early"

    def setup(self):
        self.groups = self.optimiser.param_groups
"""


@pytest.fixture
def registry():
    Path("mine.py").write_text(SOURCE)
    return BUILT_IN.with_plugin(read_plugin(Path("mine.py")))


@pytest.mark.parametrize(("host", "add_on"), [("of-er", "mkd"), ("of-er-ace", "ccl-dc"), ("of-mer", "ccl-dc")])
def test_a_subclass_with_its_own_step_is_treated_as_any_method_with_that_step(registry, host, add_on):
    def weights(name):
        (learner := learner_of(name, registry=registry, width=4, batch_size=5)).train(until=3)
        return flat(learner.method.network.parameters())

    assert torch.equal(weights(f"{host}+{add_on}"), weights(f"plain+{add_on}"))


def test_only_the_runs_that_were_wrong_have_a_new_revision(registry):
    names = ["er+mkd", "lpr+mkd", "plain+mkd", "er-ace+ccl-dc", "of-er+mkd", "normed+mkd", "of-er-ace+ccl-dc"]
    assert [spec_of(name, registry=registry).setup.method_revision for name in names] == [2, 2, 2, 2, 3, 3, 3]


@pytest.mark.parametrize(
    ("name", "message"),
    [("er+decay", "self.host.optimiser"), ("er+early", "self.host.optimiser"), ("twice+ccl-dc", "several times")],
)
def test_a_slip_is_refused_before_any_run(registry, bench, name, message):
    line = "run --protocol demo --dataset micro --buffer 20 --seeds 1 --plugin mine.py --method"
    status, printed = bench(*line.split(), name)
    assert status == 2 and message in " ".join(printed.split())


def test_a_methods_own_batch_norm_takes_a_batch_of_one(registry):
    learner = learner_of("normed", registry=registry, width=4, batch_size=1)
    learner.train(until=1)
    assert not learner.method.norm.running_mean.any() and learner.method.norm.bias.any()
    learner.train(until=2)
    assert learner.method.norm.running_mean.any()
