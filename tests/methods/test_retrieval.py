"""MIR's step and GDumb's sampler and fit, against plain statements of them."""

from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from oclbench.training.dry_run import DryRun
from oclbench.training.registry import method_of
from oclbench_methods.gdumb import rate_share
from oracle import LR, advanced, cross_entropy, loss_on, moved, view, watch, watched
from support import CPU, flat, learner_of, spec_of

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize("pool", ["past-tasks", "buffer"])
def test_mir_replays_the_candidates_whose_loss_would_rise_most(pool):
    step = watched("mir", replay_batch=6, pool=pool)
    (candidates,) = step.draws
    stream = step.gradient(loss_on(step.network, step.batch))
    after, before = (
        F.cross_entropy(network(candidates.images), candidates.labels, reduction="none")
        for network in (moved(step.network, -LR * stream), step.network)
    )
    worst = np.argsort((before - after).detach().numpy())[:6]
    step.assert_direction(stream + step.gradient(loss_on(step.network, candidates[worst])))
    step.assert_same_statistics()
    assert len(set(candidates.rows)) == 30
    assert (candidates.tasks.max() == 3) == (pool == "buffer")


def test_mir_fills_a_large_replay_batch_at_random_and_weighs_each_image_alike():
    step = watched("mir", replay_batch=24)
    candidates, uniform = step.draws
    stream = step.gradient(loss_on(step.network, step.batch))
    after, before = (
        F.cross_entropy(network(candidates.images), candidates.labels, reduction="none")
        for network in (moved(step.network, -LR * stream), step.network)
    )
    replay = candidates[np.argsort((before - after).detach().numpy())[:10]] + uniform
    step.assert_direction(0.4 * stream + 1.6 * step.gradient(loss_on(step.network, replay)))
    assert (len(candidates), len(uniform), uniform.tasks.max()) == (min(50, sum(step.before.buffer.tasks < 3)), 14, 3)


def test_rars_mir_scores_by_the_step_before_and_trains_in_one_pass():
    learner = advanced("mir", replay_batch=6, pool="buffer", variant="rar")
    previous, step = watch(learner).direction.detach(), watch(learner)
    (candidates,) = step.draws
    after, before = (
        F.cross_entropy(network(candidates.images), candidates.labels, reduction="none")
        for network in (moved(step.network, -LR * previous), step.network)
    )
    replay = candidates[np.argsort((before - after).detach().numpy())[:6]]
    of_replay, of_stream = step.network(view(torch.cat([replay.images, step.batch.images]))).split(6)
    step.assert_direction(
        step.gradient(cross_entropy(of_replay, replay.labels) + cross_entropy(of_stream, step.batch.labels))
    )
    step.assert_same_statistics()


def test_mir_replays_nothing_in_the_first_task_and_counts_its_scoring():
    meter = advanced("mir", task=1, steps=5, replay_batch=4, buffer=100).meter
    assert (meter.forward, meter.backward) == (5 * 6 + 5 * (6 + 2 * 20 + 4), 5 * 6 + 5 * (6 + 4))


def test_gdumbs_buffer_gives_each_class_seen_an_equal_share():
    learner, counts = learner_of("gdumb", buffer=50), []
    for batches in learner.stream.phases:
        for rows in batches:
            learner.step(rows)
        counts.append(Counter(learner.method.buffer.labels.tolist()))
    assert [(len(each), each.total(), min(each.values())) for each in counts] == [
        (classes, 50, 50 // classes) for classes in (2, 4, 6, 8, 10)
    ]
    last = np.concatenate(batches)
    for label in set(learner.feed.labels[last]):  # it is greedy: a class's first samples fill its share
        kept = learner.method.buffer.rows[learner.method.buffer.labels == label]
        assert set(kept) <= set(last[learner.feed.labels[last] == label][:6])
    assert learner.meter.forward == 0


def test_gdumbs_rates_are_torchs_warm_restarts_after_an_epoch_at_a_tenth():
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.05)
    schedule, rates = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimiser, 1, 2, 0.0005), [0.005]
    for _ in range(255):
        rates += schedule.get_last_lr()
        optimiser.step(), schedule.step()
    assert [0.05 * rate_share(epoch) for epoch in range(256)] == pytest.approx(rates)


def test_gdumb_fits_the_initial_network_to_its_buffer_with_cutmix():
    learner = advanced("gdumb", task=1, buffer=20, replay_batch=8, lr=0.5, fit_epochs=4)
    method, network = learner.method, learner_of("gdumb", width=4).method.network
    for each in (method.network, network):  # so that some gradients are clipped
        each.head.weight.data *= 8
    random, stored = deepcopy(method.random), next(method.buffer.batches())
    velocity, mixes, clips = 0, 0, 0
    for rate in (0.05, 0.5, 0.5, 0.2525):
        for slots in np.split(random.permutation(20), [8, 16]):
            images, labels = view(stored.images[slots]), stored.labels[slots]
            partners, is_pasted = np.arange(len(slots)), torch.zeros(16, 16, dtype=torch.bool)
            if random.random() < 0.5:
                partners, half = random.permutation(len(slots)), int(16 * random.random() ** 0.5) // 2
                down, across = torch.arange(16) + 0.5 - torch.tensor(random.integers(16, size=2))[:, None]
                is_pasted = (down.abs()[:, None] < half) & (across.abs() < half)
            logits, share = network(torch.where(is_pasted, images[partners], images)), is_pasted.sum() / 256
            loss = (1 - share) * cross_entropy(logits, labels) + share * cross_entropy(logits, labels[partners])
            gradient = flat(torch.autograd.grad(loss, list(network.parameters())))
            mixes, clips = mixes + bool(share), clips + bool(gradient.norm() > 10)
            clipped = gradient * min(1, 10 / (gradient.norm() + 1e-6))
            velocity = 0.9 * velocity + clipped + 1e-6 * flat(network.parameters())
            network = moved(network, -rate * velocity)
    learner.meter.forward = learner.meter.backward = 0
    learner.end_task()
    assert mixes
    assert 0 < clips < 12
    torch.testing.assert_close(*(flat(each.state_dict().values()) for each in (method.predictor(), network)))
    assert (learner.meter.forward, learner.meter.backward) == (4 * 20, 4 * 20)


def test_a_dry_run_does_not_wait_for_gdumbs_fit():
    setup = spec_of("gdumb", "cifar10", 500, protocol="fairocl").setup
    dry_run = DryRun(setup, method_of(setup), CPU)
    dry_run.skip_to(3)
    assert (setup.options.fit_epochs, dry_run.learner.meter.forward) == (256, 0)
