"""One step of SCR, OCM, OnPro and MOSE against a plain statement of its loss."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import oclbench_methods
from oclbench import InputError, SetupError
from oclbench.checking.guard import device_guard
from oclbench.networks.architecture import Tiny
from oclbench.training.dry_run import DryRun
from oclbench.training.evaluation import predicting
from oclbench_methods.onpro import OnPro, close_mixes, random_mixes
from oclbench_methods.parts.contrastive import classes_in_tasks
from oclbench_methods.parts.views import LightViews, rotated
from oracle import LR, advanced, cross_entropy, view, watch
from support import flat, learner_of, spec_of

pytestmark = pytest.mark.usefixtures("float64")

TAU = 0.07
OWN_MODULES = {"mose": ("branches", "heads", "projections", "student")}


def step_of(name, task=2, steps=2, **options):
    learner = advanced(name, task, steps, optimiser="sgd", **{"batch_size": 4} | options)
    learner.method.view = view
    return watch(learner)


def assert_descends(step, loss):
    """The network and the method's own modules have taken one step of SGD on `loss`."""
    names = "network", *OWN_MODULES.get(step.method.name, ["projection"])
    before, after = (
        [each for name in names for each in getattr(method, name).parameters()] for method in (step.before, step.method)
    )
    expected = flat(torch.autograd.grad(loss, before, materialize_grads=True))
    assert expected.norm() > 1e-3
    assert ((flat(before) - flat(after)) / LR - expected).norm() <= 1e-6 * expected.norm()
    step.assert_same_statistics()


def unit(rows):
    return rows / rows.norm(dim=-1, keepdim=True)


def supcon(rows, labels, tau=TAU):
    total, units = 0, unit(rows)
    for i, row in enumerate(units):
        others = torch.arange(len(units)) != i
        terms = (units[others] @ row / tau).exp()
        total -= (terms[labels[others] == labels[i]] / terms.sum()).log().mean()
    return total / len(units)


def cosines_with_means(features, stored, images):
    of_stored, labels = unit(features(stored.images)), stored.labels
    means = torch.stack([unit(of_stored[labels == label].mean(0)) for label in labels.unique()])
    return 1 - torch.cdist(unit(features(images)), means) ** 2 / 2


def test_scr():
    step = step_of("scr")
    (replay,) = step.draws
    images, labels = torch.cat([replay.images, step.batch.images]), torch.cat([replay.labels, step.batch.labels])
    first, _, second = step.before.projection
    rows = [second(first(step.network.features(each)).relu()) for each in (images, view(images))]
    assert (len(replay), first.out_features) == (24, first.in_features)
    assert_descends(step, supcon(torch.cat(rows), labels.repeat(2)))


def pair_loss(similarities, labels, *, is_stream=False, class_weight=2):
    """`labels` has a (class, version) for each row."""
    total = 0
    for i, row in enumerate(similarities):
        terms = ((row - row.max().item()) / TAU).exp() * ((torch.arange(len(row)) != i) | (not is_stream))
        losses = -(terms / (terms.sum() + 1e-8) + 1e-8).log()
        classmates = losses[[j for j, label in enumerate(labels) if label == labels[i]]].mean()
        total += class_weight * classmates + losses[(i + len(row) // 2) % len(row)] if is_stream else classmates
    return total / len(labels)


def contrast(step, *sets):
    """L_new, and L_buf if there is a second set of (images, labels). Also each set's projections and pseudo-classes."""
    options, loss, found = step.method.options, 0, []
    pairs = [torch.cat([turned := rotated(images, options.versions), view(turned)]) for images, _ in sets]
    passed = step.network.features(torch.cat(pairs)).split(list(map(len, pairs)))
    for number, (features, (_, labels)) in enumerate(zip(passed, sets, strict=True)):
        units = unit(step.before.projection(features))
        offset = step.before.offsets._random.integers(128 - 16)
        similarities = units @ units.T + options.feature_slice * units @ unit(features)[:, offset : offset + 16].T
        classes = [(label, version) for version in range(options.versions) for label in labels.tolist()]
        scale = options.similarity_scale if step.method.task else 1
        loss += pair_loss(scale * similarities, 2 * classes, is_stream=not number, class_weight=options.class_weight)
        found.append((units, classes))
    return loss, found


def test_ocm_in_the_first_task():
    step = step_of("ocm", task=0, versions=16, similarity_scale=0.5)
    loss, _ = contrast(step, (step.batch.images, step.batch.labels))
    assert not step.draws
    assert_descends(step, loss + cross_entropy(step.network(view(step.batch.images)), step.batch.labels))


@pytest.mark.parametrize(
    ("options", "replayed"),
    [
        ({"replay_per_class": 2, "similarity_scale": 0.5, "logit_weight": 1}, 12),
        ({"replay_per_class": 0, "replay_batch": 14, "feature_slice": False, "class_weight": 1, "logit_weight": 3}, 14),
    ],
)
def test_ocm(options, replayed):
    learner = advanced("ocm", 1, 2, optimiser="sgd", batch_size=4, versions=5, **options)
    old, old_projection = deepcopy([learner.method.network, learner.method.projection])
    learner.end_task()
    learner.method.view = view
    learner.train(until=learner.steps_taken + 1)
    step = watch(learner)
    (replay,) = step.draws
    loss, (_, (units, classes)) = contrast(step, (step.batch.images, step.batch.labels), (replay.images, replay.labels))
    old_units = unit(old_projection(old.features(rotated(replay.images, 5))))
    logits = step.network(view(replay.images))
    loss += pair_loss(units[: len(classes)] @ old_units.T, classes) + cross_entropy(logits, replay.labels)
    assert len(replay) == replayed
    assert_descends(step, loss + options["logit_weight"] * F.mse_loss(logits[:, :4], old(view(replay.images))[:, :4]))


def prototype_loss(first, second, labels):
    classes = labels.unique()
    means = torch.stack([units[labels == label].mean(0) for units in (first, second) for label in classes])
    return supcon(means, classes.repeat(2), 0.5), (means[: len(classes)] + means[len(classes) :]) / 2


def prototype_losses(step, units):
    """OPE(B) + OPE(R). The prototypes of R must be those that were kept."""
    replay, count = step.draws[-1], len(step.batch)
    of_stream, _ = prototype_loss(units[:count], units[len(units) // 2 :][:count], step.batch.labels)
    projected = step.before.projection(step.network.features(torch.cat([replay.images, view(replay.images)])))
    of_replay, means = prototype_loss(*unit(projected).chunk(2), replay.labels)
    torch.testing.assert_close(step.method.prototypes, torch.zeros(10, 16).index_copy(0, replay.labels.unique(), means))
    return of_stream + of_replay


def test_onpro_in_the_first_task():
    step = step_of("onpro", task=0, steps=3, versions=5, replay_per_class=2)
    loss, ((units, _),) = contrast(step, (step.batch.images, step.batch.labels))
    loss += prototype_losses(step, units)
    assert len(step.draws[-1]) == 12
    assert_descends(step, loss + cross_entropy(step.network(view(step.batch.images)), step.batch.labels))


@pytest.mark.parametrize("mixed_labels", ["number", "larger"])
def test_onpro(mixed_labels):
    options = {"versions": 5, "replay_per_class": 2, "random_mixes": 0.6, "mix_chance": 1}
    step = step_of("onpro", mixed_labels=mixed_labels, **options)
    first, second, replay = step.draws
    slots = step.before.random.choice(len(step.before.buffer), 12, replace=False)
    shares = torch.tensor(step.before._draw_mixes(slots)[2]).float().double()
    assert (len(first), len(replay), shares.count_nonzero()) == (12, 12, 12)
    assert set(first.rows[:7]) == set(second.rows[:7]) < set(replay.rows)
    assert (first.labels[7:] < second.labels[7:]).all()
    images = (1 - shares.view(-1, 1, 1, 1)) * first.images + shares.view(-1, 1, 1, 1) * second.images
    labels = (1 - shares) * first.labels + shares * second.labels
    labels = labels if mixed_labels == "number" else torch.where(shares > 0.5, second.labels, first.labels)
    loss, ((units, _), _) = contrast(step, (step.batch.images, step.batch.labels), (images, labels))
    logits = step.network(view(images))
    for each, weights in ((first, 1 - shares), (second, shares)):
        loss += (weights * F.cross_entropy(logits, each.labels, reduction="none")).mean()
    assert_descends(step, loss + prototype_losses(step, units))


def test_onpro_mixes_nothing_in_a_tasks_first_step():
    first, second, replay = step_of("onpro", task=1, steps=2, mix_chance=1).draws
    assert first.rows.tolist() != second.rows.tolist()
    learner = advanced("onpro", 0, 2, mix_chance=1)
    learner.end_task()
    first, second, replay = watch(learner).draws
    assert first.rows.tolist() == second.rows.tolist() == replay.rows.tolist()


def test_onpro_reads_back_its_prototypes_alone(monkeypatch):
    monkeypatch.setattr(OnPro, "_draw_mixes", lambda self, slots: random_mixes(self.random, slots, 1))
    dry_run = DryRun(spec_of("onpro", views="light").setup, OnPro, torch.device("meta"))
    rows = dry_run.skip_to(3)
    before = dry_run.learner.meter.backward
    with device_guard():
        dry_run.learner.step(rows)
    assert dry_run.learner.meter.backward > before


MEMBERS = [np.array([0, 1]), np.array([10]), np.array([20, 21, 22])]


def test_close_classes_get_more_mixes():
    # Distances of 0.5, 1.5 and 1 give the pairs 61.3%, 16.2% and 22.5%.
    first, second, shares = close_mixes(np.random.default_rng(0), MEMBERS, np.array([[0], [0.5], [1.5]]), 1000, 1)
    pairs = list(zip(first // 10, second // 10, strict=True))
    assert [pairs.count(pair) for pair in ((0, 1), (0, 2), (1, 2))] == [613, 162, 225]
    assert {*first, *second} == {0, 1, 10, 20, 21, 22}
    assert (shares.mean(), shares.var()) == pytest.approx((0.5, 1 / 7.2), abs=0.02)  # Beta(0.4, 0.4)


@pytest.mark.parametrize("count", [1, 2, 4, 5])
def test_rounded_shares_are_made_up_at_random_with_as_many_draws_whatever_the_prototypes(count):
    seen = set()
    for seed in range(20):
        one, other = np.random.default_rng(seed), np.random.default_rng(seed)
        first, second, shares = close_mixes(one, MEMBERS, np.eye(3), count, 0)
        close_mixes(other, MEMBERS, np.array([[0], [0], [1]]), count, 0)
        assert (len(first), shares.any(), one.random()) == (count, False, other.random())
        seen.add(tuple(first // 10 + second // 10))
    assert len(seen) == 3


def test_random_mixes_take_their_chance_twice():
    random = np.random.default_rng(0)
    shares = np.array([random_mixes(random, np.arange(30), 0.6)[2] for _ in range(2000)])
    assert (shares.any(1).mean(), (shares > 0).mean(), shares.max()) == pytest.approx((0.6, 0.36, 0.6), abs=0.025)


def experts(method, images):
    """By hand, from the weights."""

    def down(maps, layers):
        for at, stride in ((0, 2), (4, 1)):
            depthwise, pointwise, norm = layers[at : at + 3]
            maps = F.conv2d(maps, depthwise.weight, stride=stride, padding=1, groups=maps.shape[1])
            maps = norm(F.conv2d(maps, pointwise.weight)).relu()
        return maps

    stages, features = method.network.stages(images)
    found = []
    for number, (maps, branch) in enumerate(zip(stages, method.branches, strict=False)):
        gate = branch.gate[8](down(maps, branch.gate)).relu()
        maps = maps * F.interpolate(gate, scale_factor=2, mode="bilinear").sigmoid()
        for block in range(len(stages) - 1 - number):
            maps = down(maps, branch.align[8 * block :])
        found.append(maps.mean((2, 3)))
    return [*found, features]


@pytest.mark.parametrize(
    ("task", "options", "drawn", "current"),
    [
        (0, {"replay_batch": 6}, [6], 0),
        (2, {"replay_batch": 10, "network": "resnet18", "width": 2}, [1, 7], 3),
        (1, {"replay_batch": 18, "replay_per_class": 1, "distillation_weight": 3}, [5, 4], 4),
    ],
)
def test_mose(task, options, drawn, current):
    step = step_of("mose", task, **options)
    method, parts = step.before, [step.batch + step.draws[0]]
    assert [len(set(each.rows)) for each in step.draws] == drawn
    assert set(step.draws[0].tasks) == {task}
    if task:
        assert max(step.draws[1].tasks) < task
        parts.append(step.batch[:current] + step.draws[1])
    plain = [torch.cat([part.images, part.images.flip(3)]) for part in parts]
    features = experts(method, torch.cat([rows for images in plain for rows in (images, view(images))]))
    labels, new, loss = torch.cat([part.labels.repeat(4) for part in parts]), 4 * len(parts[0]), 0
    for each, head, projection in zip(features, [*method.heads, step.network.head], method.projections, strict=True):
        loss += supcon(projection(each), labels)
        loss += cross_entropy(head(each[:new]), labels[:new], [2 * task, 2 * task + 1] if task else None)
        loss += 2 * cross_entropy(head(each[new:]), labels[new:]) if task else 0
    student = unit(method.student(features[-1]))
    gaps = sum((student - unit(each.detach())).square().sum().sqrt() for each in features[:-1])
    assert_descends(step, loss + options.get("distillation_weight", 1) * gaps)


@pytest.mark.parametrize("name", ["scr", "mose"])
def test_predictions_are_by_the_nearest_class_mean(name):
    learner = advanced(name, task=1, steps=2, optimiser="sgd")
    method, images = learner.method, learner.feed.batch(np.arange(0, 1400, 70)).images
    stored = next(method.buffer.batches())
    with predicting(method) as predict:
        compared = [(predict(images), cosines_with_means(method.network.features, stored, images))]
        if name == "mose":
            of_side = cosines_with_means(lambda each: experts(method, each)[0], stored, images)
            compared.append((method.other_predictors()["moe"](images), (compared[0][1] + of_side) / 2))
    for scores, expected in compared:
        torch.testing.assert_close(scores[:, :4], expected)
        assert (scores[:, 4:] == -torch.inf).all()


def test_moe_mose_survives_an_add_on():
    def scores(name):
        learner = learner_of(name, width=4)
        learner.train(until=2)
        with predicting(learner.method):
            return learner.method.other_predictors()["moe"](learner.feed.batch(np.arange(8)).images)

    assert torch.equal(scores("mose+ncm"), scores("mose"))


@pytest.mark.parametrize("tasks", [5, "6,1,3"])
def test_classes_are_counted_as_the_stream_splits_them(tasks):
    learner = learner_of("mose", width=4, tasks=tasks)
    expected = np.cumsum([0, *map(len, learner.stream.class_order)]).tolist()
    assert [classes_in_tasks(learner.method, count) for count in range(len(expected))] == expected


def test_mose_starts_from_kaimings_weights():
    method = learner_of("mose", network="resnet18", width=8).method
    modules = *method.network.modules(), *method.branches.modules()
    weights = [layer.weight for layer in modules if isinstance(layer, nn.Conv2d)]
    assert flat(each * (each[:, 0].numel() / 2) ** 0.5 for each in weights).std() == pytest.approx(1, abs=0.02)
    plain, of_er = learner_of("mose", kaiming_start=False).method, learner_of("er").method
    assert torch.equal(flat(plain.network.parameters()), flat(of_er.network.parameters()))


def test_mose_refuses_a_network_without_stages(monkeypatch):
    with pytest.raises(InputError, match=r"stages.*Use one of: resnet18"):
        spec_of("mose", network="conv3")
    monkeypatch.setattr(Tiny, "body", lambda *_: nn.Flatten())
    with pytest.raises(SetupError, match="stages"):
        learner_of("mose")


def test_on_a_frozen_body_scr_is_refused_and_mose_trains_its_experts(monkeypatch):
    body = Tiny.body
    monkeypatch.setattr(Tiny, "body", lambda *given: body(*given).requires_grad_(False))
    with pytest.raises(SetupError, match="frozen"):
        learner_of("scr")
    method = (learner := learner_of("mose", width=4)).method
    frozen, branches = flat(method.network.body.state_dict().values()), flat(method.branches.parameters())
    learner.train(until=2)
    assert torch.equal(flat(method.network.body.state_dict().values()), frozen)
    assert not torch.equal(flat(method.branches.parameters()), branches)


@pytest.mark.parametrize("name", ["ocm", "onpro"])
def test_the_authors_views_and_adam(name):
    method = learner_of(name, protocol="pocl", network="tiny").method
    assert isinstance(method.view, LightViews)
    assert {group["betas"] for group in method.optimiser.param_groups} == {(0.9, 0.99)}


@pytest.mark.parametrize(("name", "forward", "frozen"), [("scr", 148, 0), ("ocm", 2432, 1088), ("onpro", 2560, 0)])
def test_the_images_of_a_step_at_the_papers_sizes(name, forward, frozen):
    torch.set_default_dtype(torch.float32)
    learner = learner_of(name, buffer=100, protocol="fairocl", network="tiny", width=2)
    for batches in learner.stream.phases[:4]:
        learner.method.buffer.add(learner.feed.batch(np.concatenate(batches[:2])))
        learner.end_task()
    learner.step(learner.stream.phases[4][0])
    assert (learner.meter.forward, learner.meter.backward) == (forward + frozen, forward)


def test_supcon_skips_an_anchor_that_is_alone_in_its_class():
    units = torch.tensor([[1.0, 0.0], [0.6, 0.8], [0.0, 1.0]], requires_grad=True)
    by_hand = (math.log(1 + math.exp(0 - 0.6)) + math.log(1 + math.exp(0.8 - 0.6))) / 2
    assert oclbench_methods.supcon(units, torch.tensor([7, 7, 3]), 1).item() == pytest.approx(by_hand)
    (loss := oclbench_methods.supcon(units, torch.tensor([1, 2, 3]), 1)).backward()
    assert (loss.item(), units.grad.abs().sum().item()) == (0, 0)
