"""One step of each replay method against a plain statement of its loss."""

import pytest
import torch

from oracle import advanced, cross_entropy, loss_on, view, watched

pytestmark = pytest.mark.usefixtures("float64")


def test_sgd():
    step = watched("sgd")
    step.assert_direction(step.gradient(loss_on(step.network, step.batch)))
    assert len(step.method.buffer) == 0


def test_er_with_one_mean():
    step = watched("er", passes="joint")
    (replay,) = step.draws
    images, labels = torch.cat([replay.images, step.batch.images]), torch.cat([replay.labels, step.batch.labels])
    assert len(replay) == 24
    step.assert_direction(step.gradient(cross_entropy(step.network(view(images)), labels)))
    step.assert_same_statistics()


def test_er_with_two_passes():
    step = watched("er", passes="separate")
    step.assert_direction(step.gradient(loss_on(step.network, step.batch) + loss_on(step.network, *step.draws)))
    step.assert_same_statistics()


def test_a_batch_never_replays_itself():
    step = watched("er", task=0, steps=1)
    assert torch.equal(
        *(batch.images.sum((1, 2, 3)).sort().values for batch in (*step.draws, step.before.buffer.draw(99)))
    )
    assert (len(step.draws[0]), len(step.method.buffer)) == (6, 12)


def test_derpp():
    step = watched("der++", alpha=0.3, beta=0.7)
    first, second = step.draws
    stream = loss_on(step.network, step.batch)
    matching = ((step.network(view(first.images)) - first.extras["logits"]) ** 2).sum() / (24 * 10)
    step.assert_direction(step.gradient(stream + 0.3 * matching + 0.7 * loss_on(step.network, second)))
    step.assert_same_statistics()
    assert not torch.equal(first.images, second.images)


def test_derpp_keeps_the_logits_from_before_the_update_and_never_refreshes_them():
    step = watched("der++", task=0, steps=0)
    later = advanced("der++", task=0, steps=4).method.buffer.take(torch.arange(6).numpy())
    torch.testing.assert_close(later.extras["logits"], step.network(view(step.batch.images)))
