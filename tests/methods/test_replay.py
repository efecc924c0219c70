"""One step of each replay method against a plain statement of its loss."""

import math

import pytest
import torch

from oclbench.training.registry import BUILT_IN, network_of
from oracle import LR, advanced, cross_entropy, gradient, loss_on, moved, view, watch, watched
from support import flat, spec_of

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


# A stream batch of 6 and a replay batch of 24: with each image alike, they weigh 2 × 6/30 and 2 × 24/30.
@pytest.mark.parametrize(("mean_over", "weights"), [("batches", (1, 1)), ("images", (0.4, 1.6))])
def test_derpp(mean_over, weights):
    step = watched("der++", alpha=0.3, beta=0.7, mean_over=mean_over)
    first, second = step.draws
    stream = loss_on(step.network, step.batch)
    matching = ((step.network(view(first.images)) - first.extras["logits"]) ** 2).sum() / (24 * 10)
    replay = 0.3 * matching + 0.7 * loss_on(step.network, second)
    step.assert_direction(step.gradient(weights[0] * stream + weights[1] * replay))
    step.assert_same_statistics()
    assert not torch.equal(first.images, second.images)


def test_derpp_keeps_the_logits_from_before_the_update_and_never_refreshes_them():
    step = watched("der++", task=0, steps=0)
    later = advanced("der++", task=0, steps=4).method.buffer.take(torch.arange(6).numpy())
    torch.testing.assert_close(later.extras["logits"], step.network(view(step.batch.images)))


def test_der():
    step = watched("der", alpha=0.3)
    (replay,) = step.draws
    stream = loss_on(step.network, step.batch)
    matching = ((step.network(view(replay.images)) - replay.extras["logits"]) ** 2).sum() / (24 * 10)
    step.assert_direction(step.gradient(0.4 * stream + 1.6 * 0.3 * matching))
    step.assert_same_statistics()


def test_derpp_with_beta_zero_is_der():
    derpp, der = advanced("der++", alpha=0.4, beta=0).method, advanced("der", alpha=0.4).method
    assert torch.equal(flat(derpp.network.state_dict().values()), flat(der.network.state_dict().values()))


@pytest.mark.parametrize("method", ["der", "der++", "cba", "dvc", "mir"])
def test_with_batches_of_one_size_each_image_alike_is_the_authors_form(method):
    ours, theirs = (advanced(method, replay_batch=6, mean_over=each).method.network for each in ("images", "batches"))
    assert torch.equal(flat(ours.state_dict().values()), flat(theirs.state_dict().values()))


def test_joint_is_sgd_on_all_classes_at_once():
    step = watched("joint", task=0, batch_size=40)
    step.assert_direction(step.gradient(loss_on(step.network, step.batch)))
    assert len(step.batch.labels.unique()) > 6


def test_er_ace():
    step = watched("er-ace")
    present_or_future = [*step.batch.labels.unique().tolist(), 8, 9]
    loss = loss_on(step.network, step.batch, among=present_or_future) + loss_on(step.network, *step.draws)
    step.assert_direction(step.gradient(loss))
    step.assert_same_statistics()


def test_er_ace_leaves_out_an_absent_class_of_the_current_task_and_does_not_replay_in_the_first():
    step = watched("er-ace", batch_size=1, steps=9)
    loss = loss_on(step.network, step.batch, among=[step.batch.labels.item(), 8, 9]) + loss_on(
        step.network, *step.draws
    )
    step.assert_direction(step.gradient(loss))
    first = watched("er-ace", task=0)
    first.assert_direction(first.gradient(loss_on(first.network, first.batch)))


@pytest.mark.parametrize(("unseen_among", "unseen"), [(0, range(2, 10)), (5, range(2, 5))])
def test_mkd_ocls_er_ace_masks_and_replays_in_the_first_task(unseen_among, unseen):
    step = watched("er-ace", task=0, batch_size=1, steps=9, plain_first_task=False, unseen_among=unseen_among)
    stream = loss_on(step.network, step.batch, among=[step.batch.labels.item(), *unseen])
    step.assert_direction(step.gradient(stream + loss_on(step.network, *step.draws)))


def test_cls_er():
    step = watched("cls-er", consistency_weight=0.4, plastic_chance=1, stable_chance=0.3)
    (replay,) = step.draws
    stable, plastic = (network(view(replay.images)) for network in (step.before.stable, step.before.plastic))
    surer = [stable[row].softmax(0)[label] > plastic[row].softmax(0)[label] for row, label in enumerate(replay.labels)]
    assert 0 < sum(surer) < len(surer)
    targets = torch.stack([(stable if chosen else plastic)[row] for row, chosen in enumerate(surer)])
    loss = (
        loss_on(step.network, step.batch + replay) + 0.4 * ((step.network(view(replay.images)) - targets) ** 2).mean()
    )
    step.assert_direction(step.gradient(loss))
    step.assert_same_statistics()


@pytest.mark.parametrize(("decay", "kept"), [(0.99, 1 - 1 / 14), (0.5, 0.5)])  # the watched step is the 13th
def test_cls_ers_averages(decay, kept):
    step = watched("cls-er", decay=decay, plastic_chance=1, stable_chance=0)
    expected = kept * flat(step.before.plastic.parameters()) + (1 - kept) * flat(step.method.network.parameters())
    torch.testing.assert_close(flat(step.method.plastic.parameters()), expected)
    assert torch.equal(flat(step.method.stable.parameters()), flat(step.before.stable.parameters()))


def test_pcr():
    step = watched("pcr")
    parts, proxies = (step.batch, *step.draws), step.network.head.weight
    features = torch.cat([step.network.features(torch.cat([part.images, view(part.images)])) for part in parts])
    labels = [label for part in parts for label in 2 * part.labels.tolist()]
    loss = 0
    for feature, label in zip(features, labels, strict=True):
        scores = (
            torch.stack([feature @ proxy / (feature.norm() + 1e-6) / (proxy.norm() + 1e-6) for proxy in proxies]) / 0.09
        )
        loss -= (scores[label].exp() / sum(scores[other].exp() for other in labels)).log() / len(labels)
    step.assert_direction(step.gradient(loss))
    step.assert_same_statistics()

    network = step.method.network.eval()
    cosines = torch.cosine_similarity(network.features(step.batch.images)[:, None], network.head.weight, dim=2)
    torch.testing.assert_close(step.method.predictor()(step.batch.images), cosines, atol=1e-5, rtol=0)


@pytest.mark.parametrize("steps", [4, 5])
def test_gsa(steps):
    step = watched("gsa", task=2, steps=steps, buffer=200, replay_batch=64)
    current, old = step.draws
    new = step.batch + current
    assert (len(current), len(old)) == (22, 42)
    assert (set(current.labels.tolist()), set(old.labels.tolist())) == ({4, 5}, {0, 1, 2, 3})
    within = loss_on(step.network, new, among=[4, 5])

    mixed = old + new[:21]
    chances = step.network(view(mixed.images))[:, :6].softmax(1)
    raising, lowering = step.before.raising.tolist(), step.before.lowering.tolist()
    for row, label in zip(chances.tolist(), mixed.labels.tolist(), strict=True):
        for other, chance in enumerate(row):
            raising[other] += (1 - chance) * (other == label)
            lowering[other] += chance * (other != label)
    weights = [1 if steps < 5 else 2 / (1 + math.exp(1 - raising[each] / lowering[each])) for each in range(6)]
    across = sum(-weights[label] * row[label].log() for row, label in zip(chances, mixed.labels, strict=True)) / 63
    step.assert_direction(step.gradient(within + 2 * across))
    step.assert_same_statistics()
    assert step.method.raising.tolist() == pytest.approx(raising)


def test_ccl_dcs_gsa_trains_on_a_crop_and_its_mirror_image():
    learner = advanced("gsa", task=2, steps=4, buffer=200, replay_batch=64, views="mirrored")
    learner.method.crop = lambda images: images.roll(1, 2)  # the digits are grey already
    step = watch(learner)

    def loss(batch, among):
        crops = batch.images.roll(1, 2)
        return cross_entropy(step.network(torch.cat([crops, crops.flip(3)])), batch.labels.repeat(2), among)

    new = step.batch + step.draws[0]
    step.assert_direction(step.gradient(loss(new, [4, 5]) + 2 * loss(step.draws[1] + new[:21], list(range(6)))), 1e-4)


@pytest.mark.parametrize("replay_batch", [8, 64])
def test_dvc(replay_batch):
    step = watched("dvc", replay_batch=replay_batch, candidates=20, consistency_weight=4)
    (candidates,) = step.draws

    def unit(rows):
        return rows / rows.norm(dim=1, keepdim=True)

    def dual_view_loss(batch):
        raw, augmented = unit(step.network(torch.cat([batch.images, view(batch.images)]))).split(len(batch))
        p, p_tilde, q = (
            each.softmax(1) for each in (raw, augmented, step.before.combiner(torch.cat([raw, augmented], 1)))
        )
        entropies = sum((each.mean(0) * each.mean(0).log()).sum() for each in (p, p_tilde, q)) / 3
        distance = (torch.cat([q, q]) - torch.cat([p, p_tilde])).abs().mean()
        return cross_entropy(torch.cat([raw, augmented]), [*batch.labels, *batch.labels]) + entropies + 4 * distance

    def size(network):
        features = network.features(torch.cat([candidates.images, view(candidates.images)]))[:20]
        errors = unit(network.head(features)).softmax(1) - torch.eye(10)[candidates.labels]
        return errors.norm(1, dim=1) * unit(features).norm(1, dim=1)

    stream = dual_view_loss(step.batch)
    change = -LR * step.gradient(stream)
    scores = size(moved(step.network, change)) - size(moved(step.network, 0 * change))
    replay = candidates[scores.argsort(descending=True)[:replay_batch].numpy()]
    loss = 2 * (6 * stream + len(replay) * dual_view_loss(replay)) / (6 + len(replay))
    step.assert_direction(step.gradient(loss))
    step.assert_same_statistics()
    expected = flat(step.before.combiner.parameters()) - LR * gradient(loss, step.before.combiner)
    torch.testing.assert_close(flat(step.method.combiner.parameters()), expected)


@pytest.mark.parametrize("replay_batch", [8, 20, 64])
def test_dvcs_scoring_pass_can_count_in_the_statistics_even_where_it_is_skipped(replay_batch):
    on, off = (
        watched("dvc", replay_batch=replay_batch, candidates=20, scoring_statistics=each) for each in (True, False)
    )
    assert torch.equal(flat(on.method.network.parameters()), flat(off.method.network.parameters()))

    learner = advanced("dvc", replay_batch=replay_batch, candidates=20, scoring_statistics=True)
    passes = []
    learner.method.network.body.register_forward_pre_hook(lambda _, inputs: passes.append(inputs[0]))
    step = watch(learner)
    (candidates,) = step.draws
    for images in (passes[0], torch.cat([candidates.images, view(candidates.images)]), passes[-1]):
        step.network(images)
    for ours, plain in zip(step.method.network.buffers(), step.network.buffers(), strict=True):
        if ours.is_floating_point():
            torch.testing.assert_close(ours, plain, atol=1e-12, rtol=0)


@pytest.mark.parametrize("network", BUILT_IN.networks)
def test_fairocls_protocol_counts_dvcs_scoring_pass_wherever_there_are_statistics(network):
    setup = spec_of("dvc", protocol="fairocl", network=network.upper()).setup
    assert setup.options.scoring_statistics == bool(list(network_of(setup).buffers()))


def test_dvcs_scoring_pass_counts_under_fairocls_protocol_alone():
    counts = [spec_of("dvc", protocol=name).setup.options.scoring_statistics for name in ("fairocl", "pocl", "demo")]
    assert counts == [True, False, False]
