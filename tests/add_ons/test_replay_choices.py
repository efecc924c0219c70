"""Add-ons that choose what is replayed and keep a value for each slot, and LwF."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from oclbench import AddOn, SetupError
from oclbench.specs.plugins import read_plugin
from oclbench.specs.runs import RunSpec
from oclbench.training.dry_run import require_fit
from oclbench.training.learner import Learner
from oclbench.training.pair import paired
from oclbench.training.registry import BUILT_IN, method_of
from oclbench_methods.er import ER
from oracle import LR
from support import CPU, STORE, flat, learner_of, spec_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "prioritised_replay.py"
PLAIN = {"optimiser": "sgd", "lr": LR, "momentum": 0.0, "augmentation": "none", "width": 4}


class Lowest(AddOn):
    """Replays the first slots, and notes what each update held."""

    name = "lowest"

    def setup(self):
        self.seen, self.chosen = [], set()

    def choose(self, candidates, count):
        self.chosen.update(chosen := np.resize(candidates, count))
        return chosen

    def loss(self, update):
        replayed = update.slots[update.is_replayed].numpy()
        assert (self.buffer.labels[replayed] == update.labels[update.is_replayed].numpy()).all()
        self.seen.append((set(replayed), int((~update.is_replayed).sum())))


def pair_of(host, add_on, **settings):
    spec, pair = spec_of(host, buffer=200, **settings), paired(BUILT_IN.find_method(host), add_on)
    options = pair.options_class()(**dict(spec.setup.options))
    setup = spec.setup.__class__(**vars(spec.setup) | {"options": options, "method": pair.name})
    return setup, pair


def learner_with(host, add_on, **settings):
    setup, pair = pair_of(host, add_on, **settings)
    return Learner(RunSpec(setup, 0), pair, STORE.load("digits"), CPU)


@pytest.mark.parametrize("host", ["er", "der++", "er-ace", "mir", "fairocl", "scr", "mega", "er-mkd"])
def test_a_host_replays_what_the_add_on_chose(host):
    learner = learner_with(host, Lowest, batch_size=50, replay_batch=4, width=4)
    learner.train(until=8)
    add_on = learner.method.add_ons["lowest"]
    replayed, streamed = add_on.seen[-1]
    assert replayed
    assert replayed <= add_on.chosen
    assert len(add_on.chosen) < 100
    assert streamed == 50


def test_a_choice_from_outside_the_candidates_or_on_a_host_that_draws_nothing_is_refused():
    class Stray(Lowest):
        name = "stray"

        def choose(self, candidates, count):
            return candidates[:count] + 1000

    with pytest.raises(SetupError, match="must return `count` of its `candidates`"):
        require_fit(*pair_of("er", Stray))
    setup, pair = pair_of("sgd", Lowest)
    assert "stores nothing" in pair.objection(setup.settings, 200)

    class Newest(ER):
        name = "newest"

        def step(self, batch):
            self.descend(loss := self.cross_entropy(self.buffer.take(np.arange(len(self.buffer))[-2:]) + batch))
            self.buffer.add(batch)
            return loss

    with pytest.raises(SetupError, match="draws nothing at random"):
        require_fit(pair_of("er", Lowest)[0], paired(Newest, Lowest))


@pytest.mark.parametrize("host", ["mir", "mega", "er-ace", "gsa"])
def test_a_host_that_replays_only_after_its_first_task_is_not_refused(host):
    assert require_fit(*pair_of(host, Lowest)) is None


def test_a_slots_value_lasts_as_long_as_its_sample():
    learner = learner_of(buffer=30)
    buffer, arrived = learner.method.buffer, {}
    ages = buffer.new_values(0)
    for step, rows in enumerate(learner.stream.phases[0]):
        ages[:] += 1
        buffer.add(learner.feed.batch(rows))
        arrived |= dict.fromkeys(rows.tolist(), step)
        assert ages[:].tolist() == [step - arrived[row] for row in buffer.rows]


def test_the_example_replays_high_losses_more_often():
    assert len(EXAMPLE.read_text().splitlines()) < 30
    learner = learner_of("er+prioritised", registry=BUILT_IN.with_plugin(read_plugin(EXAMPLE)), **PLAIN)
    learner.train(until=40)
    add_on = learner.method.add_ons["prioritised"]
    losses, slots = add_on.losses[:], np.arange(50)
    assert (losses != 5).sum() > 40
    assert np.mean([losses[add_on.choose(slots, 5)] for _ in range(100)]) > 1.2 * losses.mean()
    resumed = learner_of("er+prioritised", registry=BUILT_IN.with_plugin(read_plugin(EXAMPLE)), **PLAIN)
    resumed.restore(deepcopy(learner.snapshot()))
    for each in (learner, resumed):
        each.train(until=45)
    assert torch.equal(*(flat(each.method.network.parameters()) for each in (learner, resumed)))


def test_lwf_distils_the_past_classes_from_the_end_of_the_last_task(float64):
    learner = learner_of("er+lwf", **PLAIN | {"lwf.alpha": 0.7, "lwf.temperature": 3, "class_order": "natural"})
    host, phases = learner_of(**PLAIN | {"class_order": "natural"}), learner.stream.phases
    for each in (learner, host):
        each.train(until=len(phases[0]))
    assert torch.equal(flat(learner.method.network.parameters()), flat(host.method.network.parameters()))
    learner.train(until=len(phases[0]) + len(phases[1]))
    old = deepcopy(learner.method.network)
    learner.train(until=learner.steps_taken + 3)

    method, draws, take = learner.method, [], learner.method.buffer.take
    method.buffer.take = lambda slots: draws.append(take(slots)) or draws[-1]
    new = deepcopy(method.network)
    learner.step(phases[2][3])
    joined = draws[0] + learner.feed.batch(phases[2][3])
    logits = new(joined.images)
    taught, own = ((each[:, :4] / 3).softmax(1) for each in (old(joined.images).detach(), logits))
    loss = F.cross_entropy(logits, joined.labels) + 0.7 * (taught * (taught / own).log()).sum(1).mean()
    expected = flat(new.parameters()) - LR * flat(torch.autograd.grad(loss, list(new.parameters())))
    torch.testing.assert_close(flat(method.network.parameters()), expected)
    assert method_of(learner.context.spec.setup).title == "ER + LwF"
