"""MER, La-MAML and CBA against plain statements. Hyper-gradients are checked by finite differences."""

from copy import deepcopy

import pytest
import torch

from oracle import LR, cross_entropy, gradient, loss_on, moved, view, watched
from support import flat

pytestmark = pytest.mark.usefixtures("float64")


def derivative(function, at, seed):
    """A random direction, and the function's derivative along it."""
    direction = torch.randn(len(at), generator=torch.Generator().manual_seed(seed))
    return direction, (function(at + 1e-8 * direction) - function(at - 1e-8 * direction)) / 2e-8


def test_mer():
    step = watched("mer", batch_size=1, replay_batch=4, beta=0.3, gamma=0.6, lists=2)
    assert [len(draw) for draw in step.draws] == [4, 4]
    network = step.network
    for replay in step.draws:
        start, listed = flat(network.parameters()), replay + step.batch
        for row in range(5):
            copy = deepcopy(network)
            network = moved(network, -LR * gradient(loss_on(copy, listed[row : row + 1]), copy))
        network = moved(network, -0.7 * (flat(network.parameters()) - start))
    step.assert_direction(0.6 * (flat(step.network.parameters()) - flat(network.parameters())) / LR)


def own_task_loss(network, batch):
    logits = network(view(batch.images))
    rows = enumerate(batch.labels.tolist())
    return sum(
        cross_entropy(logits[[row]], [label], [label // 2 * 2, label // 2 * 2 + 1]) for row, label in rows
    ) / len(batch)


def la_maml_step(clip):
    """The step, the rates before it, and the two gradients that it must have used."""
    step = watched("la-maml", chunk_size=4, clip=clip, rate_lr=0.01)
    before, after = (flat(method.gradients.parts(method.rates)) for method in (step.before, step.method))
    assert after.min() > 0
    return step, before, (before - after) / 0.01, step.direction * LR / after


def look_ahead_loss(step, change, rates, clip):
    network, losses = moved(step.network, change), []
    for chunk in (step.batch[:4], step.batch[4:]):
        network = moved(network, -rates * gradient(own_task_loss(network, chunk), network).clamp(-clip, clip))
        losses.append(own_task_loss(network, step.batch + step.draws[0]).item())
    return sum(losses) / 2


def test_la_maml():
    step, rates, of_rates, of_weights = la_maml_step(clip=1e3)
    for seed in range(3):
        direction, expected = derivative(lambda change: look_ahead_loss(step, change, rates, 1e3), 0 * rates, seed)
        assert (of_weights @ direction).item() == pytest.approx(expected, rel=1e-4)
        direction, expected = derivative(lambda other: look_ahead_loss(step, 0 * rates, other, 1e3), rates, seed)
        assert (of_rates @ direction).item() == pytest.approx(expected, rel=1e-4)
    step.network(view((step.batch + step.draws[0]).images))
    step.assert_same_statistics()


def test_la_maml_clips_inner_entries_and_outer_norms():
    step, rates, of_rates, of_weights = la_maml_step(clip=0.01)
    assert (of_weights.norm().item(), of_rates.norm().item()) == pytest.approx((0.01, 0.01), rel=1e-3)
    derivatives = [
        derivative(lambda change: look_ahead_loss(step, change, rates, 0.01), 0 * rates, seed) for seed in range(3)
    ]
    scales = [expected / (of_weights @ direction).item() for direction, expected in derivatives]
    assert scales == pytest.approx([scales[0]] * 3, rel=1e-4)


def adapted_loss(network, adaptor, batches):
    logits = [network(view(batch.images)) for batch in batches]
    return sum(
        weight * cross_entropy(each + adaptor(each.softmax(1)).detach(), batch.labels)
        for each, batch, weight in zip(logits, batches, (0.4, 1.6), strict=True)  # 6 images and 24, each alike
    )


@pytest.mark.parametrize(("steps", "trains_adaptor"), [(4, False), (5, True)])
def test_cba_steps_the_network_with_the_adaptor_held_constant(steps, trains_adaptor):
    step = watched("cba", steps=steps)
    assert torch.equal(flat(step.method.adaptor.parameters()), flat(step.before.adaptor.parameters())) != trains_adaptor
    step.assert_direction(step.gradient(adapted_loss(step.network, step.method.adaptor, [step.batch, step.draws[0]])))
    step.assert_same_statistics()


def test_cbas_adaptor_follows_the_hyper_gradient():
    step = watched("cba", steps=5)
    replay, fresh = step.draws

    def outer_loss(change):
        network = deepcopy(step.network)
        inner = adapted_loss(network, moved(step.before.adaptor, change), [step.batch, replay])
        network.head = moved(network.head, -LR * gradient(inner, network.head))
        return loss_on(network, fresh).item()

    def first_moment(method):
        return flat(method.adaptor_optimiser.state[parameter]["exp_avg"] for parameter in method.adaptor.parameters())

    given_to_adam = (first_moment(step.method) - 0.9 * first_moment(step.before)) / 0.1
    for seed in range(3):
        direction, expected = derivative(outer_loss, 0 * given_to_adam, seed)
        assert (given_to_adam @ direction).item() == pytest.approx(expected, rel=1e-4)
