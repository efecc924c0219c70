"""A host with add-ons, against the host alone and against hand calculations."""

import pickle
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize
from torch.nn import functional as F

from oclbench.checking import guard, learning, repeatability
from oclbench.checking.checks import run_check
from oclbench.checking.probe import STEPS, Probe
from oclbench.specs.plugins import read_plugin
from oclbench.training.evaluation import predicting
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.registry import BUILT_IN
from simulated_graph import SimulatedGraph
from support import flat, learner_of, run_of, spec_of

OWN = BUILT_IN.with_plugin(read_plugin(Path(__file__).with_name("own_add_ons.py")))
WITH_GRADIENTS = [name for name in BUILT_IN.methods if name not in ("ncm", "slda", "randumb", "ranpac")]
REFUSING_FROZEN = ("scr", "mose", "l2p", "dualprompt", "mvp")  # the network of that name, in own_add_ons.py


def probe_of(name, **settings):
    return Probe(OWN.find_method(name), registry=OWN, **settings)


def bits_after(name, steps=STEPS + 8, **settings):
    with (probe := probe_of(name, **settings)).learner() as learner:
        learner.train(until=4 if name.startswith("mer") else steps)
        return probe.bits(learner)


@pytest.mark.parametrize("host", [name for name in WITH_GRADIENTS if name != "gdumb"])  # which takes none
def test_at_weight_zero_a_pair_has_the_bits_of_its_host(host):
    alone = bits_after(host)
    assert bits_after(f"{host}+everything", **{"everything.weight": 0}) == alone
    assert bits_after(f"{host}+again") != alone


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("der+++mkd", {"mkd.weight": 0}),
        ("er+ema", {"ema.rate": 1}),
        ("er+repeat", {"repeat.times": 1}),
        ("der+++mutual", {"mutual.weight": 0}),
        ("gsa+mutual+everything", {"mutual.weight": 0, "everything.weight": 0}),
    ],
)
def test_an_add_on_that_is_turned_off_leaves_the_host(name, settings):
    assert bits_after(name, **settings) == bits_after(OWN.find_method(name).host_class.name)


@pytest.mark.parametrize("host", ["er", "a-gem", "dvc", "la-maml"])
def test_the_add_ons_gradient_is_added_to_the_hosts_step(host, float64):
    """Through `descend`, a gradient made by hand, two backward passes, and no optimiser."""
    pair, alone = (learner_of(name, registry=OWN, width=4) for name in (f"{host}+again", host))
    rows = alone.stream.phases[0][0]
    start, batch = deepcopy(alone.method.network), alone.feed.batch(rows)
    gradient = flat(torch.autograd.grad(F.cross_entropy(start(batch.images), batch.labels), list(start.parameters())))
    pair.step(rows), alone.step(rows)
    more = flat(alone.method.network.parameters()) - flat(pair.method.network.parameters())
    if host == "la-maml":  # it clips the sum, and has a rate for each weight
        assert flat(each.grad for each in pair.method.network.parameters()) == pytest.approx(
            flat(each.grad for each in alone.method.network.parameters()) + 0.5 * gradient
        )
    else:
        assert more == pytest.approx(0.03 * 0.5 * gradient)


def test_er_with_mkd_is_er_mkd(float64):
    settings = {"augmentation": "full", "optimiser": "adam", "lr": 1e-3, "width": 4, "batch_size": 50}
    pair, method = run_of("er+mkd", **settings), run_of("er-mkd", **settings)
    ours, theirs = pair.train(), method.train()
    assert (ours.accuracy, ours.cost.images_forward) == (theirs.accuracy, theirs.cost.images_forward)
    assert flat(pair.learner.method.network.state_dict().values()) == pytest.approx(
        flat(method.learner.method.network.state_dict().values()), abs=1e-8
    )


@pytest.mark.parametrize(
    ("settings", "shares"), [({}, [9 / 10, 9 / 11, 9 / 12, 0.7, 0.7]), ({"ema.warm_up": False}, [0.7] * 5)]
)
def test_ema_tests_the_average_and_trains_the_host(settings, shares):
    learner = learner_of("er+ema", width=4, **{"ema.rate": 0.7}, **settings)
    network = learner.method.network

    def state():
        return flat(each for each in network.state_dict().values() if each.is_floating_point())

    average = state()
    for rows, share in zip(learner.stream.phases[0], shares, strict=False):
        learner.step(rows)
        average = (1 - share) * average + share * (trained := state())
    with predicting(learner.method):
        assert state() == pytest.approx(average, abs=1e-6)
    assert torch.equal(state(), trained)


def test_ema_forgets_its_random_start_on_a_short_stream():
    assert np.mean(run_of("er+ema", "micro", 20).train().accuracy[-1]) > 85


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
def test_ncm_agrees_with_scikit_learn_and_names_no_absent_class():
    learner = learner_of("er+ncm", width=4)
    learner.train(until=45)
    stored, test = next(learner.method.buffer.batches()), learner.feed.batch(np.arange(0, 1400, 7))
    with predicting(learner.method) as predict:
        of_stored, of_test = (normalize(learner.method.network.features(each.images)) for each in (stored, test))
        ours = predict(test.images).argmax(1)
    theirs = NearestCentroid().fit(of_stored, stored.labels)
    theirs.centroids_ = normalize(theirs.centroids_)
    assert ours.tolist() == theirs.predict(of_test).tolist()
    assert len(theirs.classes_) == 4


def test_a_peer_is_the_host_with_other_weights_on_the_same_samples_and_views():
    learner = learner_of("er+mutual", registry=OWN, augmentation="full", **{"mutual.weight": 0})
    host, peer = learner.method.host, learner.method.add_ons["mutual"].peer
    assert not torch.equal(host.network.head.weight, peer.network.head.weight)
    peer.network.load_state_dict(host.network.state_dict())
    learner.train(until=12)
    assert torch.equal(flat(host.network.parameters()), flat(peer.network.parameters()))
    assert learner.method.buffer.offered == 120
    assert learner.meter.forward == 4 * (120 + 0 + 10 + 20 + 30 + 8 * 32)


def test_repeating_offers_each_batch_once_and_costs_what_it_says():
    alone, pair = (
        learner_of(name, width=4, **more) for name, more in (("sgd", {}), ("sgd+repeat", {"repeat.times": 2.5}))
    )
    alone.train(until=8), pair.train(until=8)
    assert (alone.meter.forward, pair.meter.forward) == (80, 200)
    alone, pair = learner_of("er", width=4), learner_of("er+repeat", width=4)
    alone.train(until=20), pair.train(until=20)
    assert pair.method.buffer.rows.tolist() == alone.method.buffer.rows.tolist()


def test_an_add_on_gets_task_ends_that_its_host_does_not():
    learner = learner_of("er+counts-tasks", "micro", registry=OWN)
    learner.train()
    assert learner.method.add_ons["counts-tasks"].ended == [0, 1]
    with pytest.raises(Exception, match="Declare it"):
        learner.method.host.task  # noqa: B018


@pytest.mark.parametrize(
    "check", [repeatability.resumes, repeatability.evaluation_is_harmless, learning.parameters_move]
)
def test_a_stack_of_add_ons_resumes_and_trains_its_modules(check):
    verdict = run_check(check, probe_of("er-ace+everything+mutual+ema+ncm"))
    assert verdict.status == "ok", verdict.detail


def test_a_pair_reads_nothing_back():
    verdict = run_check(guard.never_reads_back, probe_of("a-gem+mixup+mutual+mkd"))
    assert verdict.status == "ok", verdict.detail


@pytest.mark.parametrize(
    ("name", "note"), [("der+++mixup+mkd+repeat", None), ("er+mutual+ema", None), ("er+everything", "on the host")]
)
def test_a_pair_is_replayed_as_a_graph(name, note):
    outcomes, notes = [], []
    for is_graphed in (False, True):
        run = run_of(name, buffer=24, registry=OWN, width=4, replay_batch=12, batch_size=12, augmentation="crop-flip")
        run.learner.stream.phases = [batches[:3] for batches in run.learner.stream.phases]
        run.graphs = GraphedSteps(run.learner, notes.append, SimulatedGraph) if is_graphed else None
        run.learner.stream.phases[0] *= 4
        record = run.train()
        outcomes.append((record.accuracy, record.traces, record.cost.images_forward))
    assert outcomes[0] == outcomes[1]
    assert (note in notes[0]) if note else (notes, run.graphs.replayed > 15) == ([], True)


def test_a_pair_trains_in_bf16():
    assert np.mean(run_of("er+mkd+again", registry=OWN, precision="bf16", width=8, tasks=2).train().accuracy[-1]) > 60


def test_a_pair_travels_to_a_worker():
    spec = spec_of("der+++mutual+ema", registry=OWN, **{"mutual.weight": 2, "beta": 0.1})
    arrived = pickle.loads(pickle.dumps(spec))
    assert (arrived.setup.options, arrived.setup.plugins) == (spec.setup.options, OWN.plugins)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in WITH_GRADIENTS if name not in REFUSING_FROZEN),
        ("fairocl", {"gradients": "grouped"}),
        ("er+mkd+ema", {}),
    ],
)
def test_every_method_trains_the_head_on_a_frozen_body(name, settings):
    with probe_of(name, network="frozen", **settings).learner() as learner:
        network = learner.method.fitted if name == "gdumb" else learner.method.network
        body, head = flat(network.body.state_dict().values()), network.head.weight.clone()
        learner.train(until=STEPS + 2)
    assert torch.equal(flat(network.body.state_dict().values()), body)
    assert not torch.equal(network.head.weight, head)
