"""What the survey's protocol needs of the core: updates, masks, a balanced reservoir, and metrics of the model."""

from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from oclbench.data.store import Store
from oclbench.planning.settings import resolve
from oclbench.records.metrics import metric
from oclbench.records.record import Anytime, Record
from oclbench.specs.runs import RunSpec
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.interface.buffer import ClassBalanced, Offer
from oclbench.training.stream import Stream
from oclbench_methods.er import ER
from oclbench_methods.metrics.probe import logistic_regression
from oracle import LR
from simulated_graph import SimulatedGraph
from support import flat, learner_of, run_of, saved_records, spec_of

PLAIN = {"optimiser": "sgd", "lr": LR, "momentum": 0.0, "augmentation": "none", "width": 4}


def weights(learner):
    return flat(learner.method.network.state_dict().values())


def test_the_surveys_stream_has_its_14220_updates(tmp_path):
    setup = resolve("survey", ER, Store(tmp_path).info("cifar100"), 2000, {})
    stream = Stream(RunSpec(setup, 0), np.arange(50_000) % 100)
    assert stream.sizes == [2375] * 20
    assert stream.steps * setup.settings.updates == 14_220


def test_a_validation_set_starts_with_the_held_out_images():
    def streamed(**settings):
        return set(np.concatenate([rows for phase in learner_of(**settings).stream.phases for rows in phase]))

    assert streamed(held_out=0.1) == streamed(validation=0.1) == streamed(held_out=0.1, validation=0.05)
    assert streamed(held_out=0.05, validation=0.2) < streamed(held_out=0.05) < streamed()


@pytest.mark.parametrize("method", ["er", "der++", "er+ncm"])
def test_updates_are_the_repeat_add_on_and_store_each_sample_once(method):
    ours, repeated = (
        learner_of(method, updates=3, **PLAIN),
        learner_of(f"{method}+repeat", **PLAIN | {"repeat.times": 3}),
    )
    ours.train(until=8), repeated.train(until=8)
    assert torch.equal(weights(ours), weights(repeated))
    assert ours.method.buffer.offered == 8 * ours.method.settings.batch_size


def test_a_run_on_the_first_tasks_is_the_start_of_the_whole_run():
    whole, start = (run_of(first_tasks=count, **PLAIN).train() for count in (0, 2))
    assert start.accuracy == whole.accuracy[:2]
    assert start.class_order == whole.class_order[:2]


@pytest.mark.parametrize("mask", ["seen", "batch"])
def test_a_masked_step_is_cross_entropy_among_those_classes_alone(mask, float64):
    learner = learner_of(train_mask=mask, batch_size=3, replay_batch=2, tasks=2, class_order="natural", **PLAIN)
    learner.train(until=len(learner.stream.phases[0]) + 1)
    method, draws, take = learner.method, [], learner.method.buffer.take
    method.buffer.take = lambda slots: draws.append(take(slots)) or draws[-1]
    before, first, rows = deepcopy(method.network), *learner.stream.phases[1][:2]
    learner.step(rows)

    joined = draws[0] + learner.feed.batch(rows)
    earlier = {*range(5), *learner.feed.labels[first].tolist()} if mask == "seen" else set()
    classes = sorted(earlier | set(joined.labels.tolist()))
    assert len(classes) < 10
    targets = torch.tensor([classes.index(label) for label in joined.labels.tolist()])
    loss = F.cross_entropy(before(joined.images)[:, classes], targets)
    expected = flat(before.parameters()) - LR * flat(torch.autograd.grad(loss, list(before.parameters())))
    torch.testing.assert_close(flat(method.network.parameters()), expected)
    assert method.network(joined.images).min() > -100  # outside a step, nothing is masked


@pytest.mark.parametrize("mask", ["seen", "batch"])
@pytest.mark.parametrize("method", ["der++", "er-mkd", "cls-er", "er+lwf", "er+ccl-dc"])
def test_stored_logits_and_teachers_do_not_blow_up_under_a_mask(method, mask):
    learner = learner_of(method, train_mask=mask, batch_size=50, **PLAIN)
    with learner.tracer.diverted() as traced:
        learner.train(until=9)
    assert max(float(values) for name, values, _ in traced if name == "loss") < 100


def test_masks_updates_and_counting_have_the_same_bits_in_a_graph():
    settings = PLAIN | {"train_mask": "seen", "updates": 2, "buffer_policy": "class-balanced", "batch_size": 24}
    plain, graphed, notes = run_of(**settings), run_of(measure="flops", **settings), []
    graphed.graphs = GraphedSteps(graphed.learner, notes.append, SimulatedGraph)
    assert plain.train().accuracy == graphed.train().accuracy
    assert torch.equal(weights(plain.learner), weights(graphed.learner))
    assert not notes
    assert graphed.graphs.replayed > 30


def kept_by_class_balance(labels, capacity, seed):
    policy, random, kept = ClassBalanced(), np.random.default_rng(seed), np.arange(capacity)
    for row in range(capacity, len(labels)):
        slot = policy.evict(Offer(int(labels[row]), row, capacity, random.random(), lambda: labels[kept]))
        if slot is not None:
            kept[slot] = row
    return kept


@pytest.mark.parametrize("seed", range(5))
def test_class_balance_gives_equal_shares_and_a_small_class_all_it_has(seed):
    labels = np.repeat([3, 0, 2, 1], [60, 200, 4, 90])
    counts = Counter(labels[kept_by_class_balance(labels, 50, seed)].tolist())
    assert counts.pop(2) == 4
    assert sorted(counts.values()) == [15, 15, 16]


def test_class_balance_keeps_each_sample_of_a_class_equally_often():
    labels = np.concatenate([np.tile([0, 1], 10), np.tile([2, 3], 10)])
    kept = np.bincount(np.concatenate([kept_by_class_balance(labels, 8, seed) for seed in range(1500)]))
    assert stats.chisquare(kept).pvalue > 0.01


def test_the_probe_is_scikit_learns_logistic_regression():
    random = np.random.default_rng(0)
    labels = random.integers(4, size=200)
    features = random.normal(size=(4, 6))[labels] + random.normal(size=(200, 6))
    weight, bias = logistic_regression(torch.tensor(features), torch.tensor(labels))
    theirs = LogisticRegression(tol=1e-10, max_iter=1000).fit(features, labels)
    np.testing.assert_allclose(weight, theirs.coef_, atol=2e-3)
    np.testing.assert_allclose(bias, theirs.intercept_, atol=2e-3)


def test_probed_accuracy_sees_what_the_head_has_forgotten_and_changes_nothing():
    plain, probed = (run_of("sgd", measure=names, **PLAIN | {"width": 16}).train() for names in ([], ["probe_acc"]))
    assert probed.accuracy == plain.accuracy
    assert metric("probe_acc").of(probed) > 80 > 30 > metric("acc").of(probed)
    assert metric("probe_acc").of(plain) is None


def counted(network, images):
    with FlopCounterMode(display=False) as counter:
        network(images).sum().backward()
    return counter.get_total_flops()


@pytest.mark.parametrize("frozen", [False, True])
def test_flops_are_torchs_count_for_every_image_that_was_trained_on(frozen):
    run = run_of(measure="flops", frozen=frozen, updates=2, **PLAIN)
    cost, network = run.train().cost, run.learner.method.network
    one_image = counted(network, torch.rand(2, 3, 16, 16)) // 2
    assert cost.flops == one_image * cost.images_forward
    with FlopCounterMode(display=False) as forward:
        network(torch.rand(1, 3, 16, 16))
    assert (one_image < 1.2 * forward.get_total_flops()) if frozen else (one_image > 2 * forward.get_total_flops())


def test_sampled_flops_of_periodic_work_are_close_to_the_full_count(monkeypatch):
    settings = PLAIN | {"measure": "flops", "batch_size": 24, "refresh_every": 4, "buffer": 20}
    sampled = run_of("lpr", **settings).train().cost.flops
    monkeypatch.setattr("oclbench.training.flops._STRIDES", (1,))
    assert sampled == pytest.approx(run_of("lpr", **settings).train().cost.flops, rel=0.15)


def test_a_run_resumes_to_the_same_record_from_any_point():
    settings = {"dataset": "micro", "buffer": 20, "protocol": "survey", "network": "tiny", "width": 4, "batch_size": 20}
    whole, states = run_of(**settings), []
    for _ in whole.steps():
        states.append(deepcopy(whole.state()))
    expected = whole.record()
    for state in (states[3], *states[-2:]):  # the last two are just before the probe, and after it
        resumed = run_of(**settings)
        list(resumed.steps(state))
        record = resumed.record()
        assert (record.accuracy, record.measured) == (expected.accuracy, expected.measured)
        assert record.cost.flops == expected.cost.flops > 0


def test_min_acc_by_hand():
    anytime = [Anytime(step=step, accuracy=row) for step, row in enumerate([[9], [40, 8], [70, 85], [55, 30, 60]])]
    record = Record.model_construct(
        accuracy=[[95], [60, 90], [50, 45, 70]], class_order=[[0], [1], [2]], anytime=anytime
    )
    assert metric("min_acc").of(record) == (40 + 30) / 2  # the 9 and the 8 are from before their tasks ended


def test_stored_features_cost_one_pass_of_the_backbone_for_each_stream_image(bench):
    cell = ("--protocol", "si-blurry", "--method", "ncm", "--dataset", "micro", "--seeds", 1, "--jobs", 1)
    assert bench("run", *cell, "--set", "measure=flops", "evaluate_every=0")[0] == 0
    unstored = run_of("ncm", "micro", 0, protocol="si-blurry", measure="flops", evaluate_every=0).train()
    assert saved_records()[0]["cost"]["flops"] == unstored.cost.flops > 1e8


def test_a_further_add_on_keeps_what_the_protocol_gives_the_pair_under_it():
    pair, longer = (spec_of(name, protocol="survey").setup for name in ("er+lwf", "er+lwf+ema"))
    assert longer.settings == pair.settings != spec_of(protocol="survey").setup.settings
    assert dict(pair.options).items() < dict(longer.options).items()
