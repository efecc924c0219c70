"""A step of CCL-DC and of RAR, against plain statements of them."""

from copy import deepcopy

import pytest
import torch

from oclbench.checking.guard import device_guard
from oclbench.checking.repeatability import saved_and_loaded
from oclbench.support.errors import InputError, SetupError
from oclbench.training.evaluation import predicting
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.learner import Learner
from oracle import LR, advanced, cross_entropy, gradient, loss_on, moved, view
from simulated_graph import SimulatedGraph
from support import STORE, flat, learner_of, spec_of


def harder(images):
    return images.roll(1, 2) ** 2


def next_step(learner):
    """Takes it with repeatable views. Gives the stream batch, and the draws as the buffer holds them."""
    method, draws = learner.method, []
    rows, take = learner.stream.phases[learner.context.task][learner.context.step_in_task], method.buffer.take
    method.host.augment = view
    method.buffer.take = lambda slots, **_: draws.append(method.buffer.rows[slots]) or take(slots)
    learner.meter.forward = learner.meter.backward = 0
    learner.step(rows)
    return learner.feed.batch(rows), [learner.feed.batch(each) for each in draws]


def assert_equal_networks(ours, expected):
    torch.testing.assert_close(flat(ours.state_dict().values()), flat(expected.state_dict().values()))


def divergence(teacher, student, temperature):
    taught, own = (teacher.detach() / temperature).softmax(1), (student / temperature).softmax(1)
    return temperature**2 * (taught * (taught / own).log()).sum(1).mean()


def chain_losses(networks, batch, among=None, temperature=4):
    views = [batch.images, batch.images.flip(2), harder(batch.images.flip(2)), harder(harder(batch.images.flip(2)))]
    first, second = ({at: network(views[at]) for at in (3, 0, 1, 2)} for network in networks)
    return torch.stack(
        [
            0.3 * sum(cross_entropy(own[at], batch.labels, among) for at in range(4))
            + 2 * sum(divergence(other[min(at + 1, 3)], own[at], temperature) for at in range(4))
            for own, other in ((first, second), (second, first))
        ]
    )


@pytest.mark.parametrize("host", ["er", "er-ace"])
def test_ccl_dc(host, float64):
    weights = {"ccl-dc.ce_weight": 0.3, "ccl-dc.kd_weight": 2, "ccl-dc.host_weight": 0.5}
    learner = advanced(f"{host}+ccl-dc", task=1, steps=2, replay_batch=12, **weights)
    add_on = learner.method.add_ons["ccl-dc"]
    add_on.crop, add_on.rand_augment, add_on.peer.augment = lambda images: images.flip(2), harder, view
    ours = learner.method.network, add_on.peer.network
    networks = deepcopy(ours)
    batch, (replay,) = next_step(learner)
    assert (learner.meter.forward, learner.meter.backward) == (2 * 5 * 18, 2 * 5 * 18)

    if host == "er":
        losses = 0.5 * torch.stack([loss_on(network, replay + batch) for network in networks])
        losses = losses + chain_losses(networks, replay + batch)
    else:
        among = [*set(batch.labels.tolist()), *range(4, 10)]
        losses = 0.5 * torch.stack([loss_on(each, batch, among) + loss_on(each, replay) for each in networks])
        losses = losses + chain_losses(networks, batch, among) + chain_losses(networks, replay)
    stepped = [moved(network, -LR * gradient(loss, network)) for network, loss in zip(networks, losses, strict=True)]
    for pair in zip(ours, stepped, strict=True):
        assert_equal_networks(*pair)
    with predicting(learner.method) as predict:
        torch.testing.assert_close(predict(batch.images), sum(each.eval()(batch.images) for each in stepped) / 2)


def test_ccl_dcs_derpp_distils_at_three_and_stores_the_peers_mean_logits(float64):
    own = {"ccl-dc.ce_weight": 0.3, "ccl-dc.kd_weight": 2, "ccl-dc.variant": "der++", "mean_over": "batches"}
    learner = advanced("der+++ccl-dc", task=1, steps=2, replay_batch=12, alpha=0, beta=1, **own)
    add_on = learner.method.add_ons["ccl-dc"]
    add_on.crop, add_on.rand_augment, add_on.peer.augment = lambda images: images.flip(2), harder, view
    ours = learner.method.network, add_on.peer.network
    networks = deepcopy(ours)
    batch, (_, second) = next_step(learner)

    losses = torch.stack([loss_on(each, batch) + loss_on(each, second) for each in networks])
    losses = losses + chain_losses(networks, second + batch, temperature=3)
    for network, before, loss in zip(ours, networks, losses, strict=True):
        torch.testing.assert_close(flat(network.parameters()), flat(before.parameters()) - LR * gradient(loss, before))
    stored = next(learner.method.buffer.batches()).extras["logits"][-len(batch) :]
    torch.testing.assert_close(stored, sum(each(view(batch.images)) for each in networks) / 2)


@pytest.mark.parametrize(("add_on", "passes"), [("ccl-dc", 8), ("mkd", 3)])
def test_with_its_own_draw_an_add_on_replays_where_its_host_does_not(add_on, passes):
    """In the first task, GSA's batch of past tasks is empty."""
    counts = []
    for own_draw in (False, True):
        learner = advanced(f"gsa+{add_on}", task=0, replay_batch=12, **{f"{add_on}.own_draw": own_draw})
        next_step(learner)
        counts.append(learner.meter.forward)
    assert counts[1] - counts[0] == passes * 12


def test_rar(float64):
    learner = advanced("er+rar", task=1, steps=2, replay_batch=12, **{"rar.repeats": 3})
    learner.method.add_ons["rar"].rand_augment, network = harder, deepcopy(learner.method.network)
    offered = learner.method.buffer.offered
    batch, draws = next_step(learner)
    for replay in draws:
        joined = replay + batch
        loss = cross_entropy(network(view(harder(joined.images))), joined.labels)
        network = moved(network, -LR * gradient(loss, network))
    assert_equal_networks(learner.method.network, network)
    assert len({tuple(each.rows) for each in draws}) == 3
    assert (learner.meter.forward, learner.method.buffer.offered - offered) == (3 * 18, 6)
    stored = next(learner.method.buffer.batches())
    assert torch.equal(stored.images, learner.feed.batch(stored.rows).images)


def test_peers_get_the_same_images_from_rar():
    learner = learner_of("der+++ccl-dc+rar", width=4)
    host, peer = learner.method.host, learner.method.add_ons["ccl-dc"].peer
    peer.network.load_state_dict(host.network.state_dict())
    learner.train(until=3)
    assert_equal_networks(host.network, peer.network)


def test_they_resume_replay_as_a_graph_and_stay_on_the_device():
    def new():
        learner = learner_of("er+ccl-dc+rar", buffer=6, width=2, batch_size=6, replay_batch=4, **{"rar.repeats": 1})
        learner.stream.phases = [learner.stream.phases[0][:8]]
        return learner

    eager, resumed, notes = new(), new(), []
    eager.train(until=1)
    resumed.restore(snapshot := saved_and_loaded(eager))
    graphs = GraphedSteps(resumed, notes.append, SimulatedGraph)
    eager.train(), resumed.train(graphs.step)
    assert (notes, graphs.replayed) == ([], 5)
    assert torch.equal(*(flat(each.method.network.state_dict().values()) for each in (eager, resumed)))

    guarded = Learner(eager.context.spec, type(eager.method), STORE.load("digits"), torch.device("meta"))
    guarded.restore(snapshot)
    with device_guard():
        guarded.train(until=2)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("sgd+rar", "RAR reads the buffer, and SGD stores nothing"),
        ("gem+rar", "own store"),
        ("mer+ccl-dc", "several times in a step"),
        ("gdumb+ema", "learns nothing in its steps"),
    ],
)
def test_a_senseless_pair_is_refused(name, reason):
    with pytest.raises(InputError, match=reason):
        spec_of(name)


def test_a_loss_that_the_host_does_not_show_cannot_be_weighted():
    with pytest.raises(SetupError, match="host_weight=1"):
        learner_of("dvc+ccl-dc", width=4, **{"ccl-dc.host_weight": 0.5}).train(until=1)
