"""Whatever a method trains inside a frozen backbone is state: for checkpoints, kept models, teachers and averages."""

from copy import deepcopy
from pathlib import Path

import pytest
import timm
import torch
from torch import nn

import oclbench
from oclbench.checking.repeatability import saved_and_loaded
from oclbench.planning.settings import resolve
from oclbench.specs.plugins import read_plugin
from oclbench.specs.runs import RunSpec
from oclbench.support.errors import InputError, SetupError
from oclbench.training.evaluation import predicting
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.learner import Learner
from oclbench.training.registry import BUILT_IN, method_of
from oclbench.training.state.snapshots import SnapshotError
from oclbench.training.state.walk import kept_bytes
from simulated_graph import SimulatedGraph
from support import CPU, STORE

PLUGIN = Path(__file__).with_name("adapting.py")
OWN = BUILT_IN.with_plugin(read_plugin(PLUGIN))
WAYS = ["norms", "biases", "late", "replaced", "closure", "patched", "local-class", "lone", "prompted", "er+adapting"]
SETTINGS = {"network": "timm:test_vit.mine", "frozen": True, "input_size": 32, "optimiser": "adam", "lr": 0.02}
IMAGES = torch.rand(3, 3, 16, 16, generator=torch.Generator().manual_seed(0))
BACKBONE_BYTES = 4 * 300_000  # a little less than either model has


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbones")
    for architecture in ("test_vit", "test_resnet"):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            torch.save(timm.create_model(architecture).state_dict(), folder / "weights.pt")
        oclbench.prepare(f"timm:{architecture}.mine", folder / "weights.pt", data=folder)
    return folder


@pytest.fixture
def learner_of(data):
    def make(name, steps=3, **settings):
        resnet = {"network": "timm:test_resnet.mine"} if name.startswith("statistics") else {}
        setup = resolve("demo", OWN.find_method(name), STORE.info("micro"), 8, SETTINGS | resnet | settings, OWN, data)
        learner = Learner(RunSpec(setup, 0), method_of(setup), STORE.load("micro"), CPU)
        learner.stream.phases = [batches[:steps] for batches in learner.stream.phases]
        return learner

    return make


def scores(learner):
    with predicting(learner.method) as predict:
        return predict(IMAGES)


def trained_by(method):
    """As the optimisers know them, and not as the network does."""
    parts = [method.host, *method.add_ons.values()]
    optimisers = filter(None, (vars(part)["optimiser"] for part in parts))
    return [weight.data for each in optimisers for group in each.param_groups for weight in group["params"]]


@pytest.mark.parametrize("name", [*WAYS, "scaled", "statistics"])
def test_a_resumed_run_equals_an_unbroken_one_and_saves_no_frozen_weight(learner_of, name):
    unbroken, broken, resumed = (learner_of(f"{name}+mkd+ema") for _ in range(3))
    unbroken.train(), broken.train(until=4)
    resumed.restore(saved_and_loaded(broken))
    resumed.train()
    assert torch.equal(scores(resumed), scores(unbroken))
    assert torch.equal(resumed.method.network(IMAGES), unbroken.method.network(IMAGES))
    assert kept_bytes(resumed.method, 0) == kept_bytes(unbroken.method, 0) < BACKBONE_BYTES / 4


@pytest.mark.parametrize("name", WAYS)
def test_a_teacher_and_an_average_are_the_network_at_weights_averaged_by_hand(learner_of, name):
    learner = learner_of(f"{name}+mkd+ema", **{"mkd.ema_rate": 0.25, "ema.rate": 0.25, "ema.warm_up": False})
    method, weights = learner.method, trained_by(learner.method)
    averages = deepcopy(weights)
    for rows in learner.steps():
        if rows is not None:
            averages = [0.75 * average + 0.25 * weight for average, weight in zip(averages, weights, strict=True)]
    teacher = method.add_ons["mkd"].teacher.network
    found, students = [teacher(IMAGES), deepcopy(teacher)(IMAGES), scores(learner)], method.network.features(IMAGES)
    torch._foreach_copy_(weights, averages)
    with torch.no_grad():
        assert not torch.allclose(students, method.network.features(IMAGES), atol=1e-3)
        assert all(torch.allclose(each, method.network(IMAGES), atol=1e-4) for each in found)


@pytest.mark.parametrize("name", ["norms", "closure", "prompted", "statistics"])
def test_a_copy_stays_as_it_was_and_shares_the_frozen_weights(learner_of, name):
    network = (learner := learner_of(name)).method.network
    first, second = deepcopy(network), deepcopy(network)
    with first.evaluating(), network.evaluating():
        before = network.features(IMAGES)
    for copied, weight in zip(second.parameters(), network.parameters(), strict=True):
        copied.data.mul_(0).add_(weight)  # as an average of the user's own is kept
    learner.train(until=2)
    with first.evaluating(), network.evaluating():
        assert torch.equal(first.features(IMAGES), before) and not torch.equal(network.features(IMAGES), before)
    kernels = [next(each for each in copy.modules() if isinstance(each, nn.Conv2d)).weight for copy in (first, second)]
    assert kernels[0].data_ptr() == kernels[1].data_ptr()


def test_writing_to_a_copys_frozen_weights_reaches_no_other_network(learner_of):
    network = learner_of("norms").method.network
    before, first, second, third = network.features(IMAGES), *(deepcopy(network) for _ in range(3))
    first.pretrained_model().pos_embed.mul_(9)
    assert not torch.equal(first.features(IMAGES), before)
    assert torch.equal(second.features(IMAGES), before) and torch.equal(network.features(IMAGES), before)
    next(each for each in third.modules() if isinstance(each, nn.Conv2d)).reset_parameters()
    with pytest.raises(SetupError, match="copies share"):
        third(IMAGES)
    assert torch.equal(learner_of("norms").method.network.features(IMAGES), before)


def test_training_mode_does_not_thaw_a_frozen_backbone(learner_of):
    network = learner_of("er", network="timm:test_resnet.mine").method.network
    model = network.pretrained_model()
    assert network.eval().train().head.training and not any(layer.training for layer in model.modules())


def test_peers_have_prompts_of_their_own(learner_of):
    (learner := learner_of("prompted+ccl-dc+ema")).train(until=2)
    host, peer = learner.method.host, learner.method.add_ons["ccl-dc"].peer
    assert [set(each.network.parameters()) for each in (host, peer)] == [
        {*each.network.head.parameters(), *each.prompts} for each in (host, peer)
    ]


@pytest.mark.parametrize(("name", "fix"), [("er+ema+adapting", "adapting+ema"), ("early-teacher", "hooks first")])
def test_weights_that_come_after_the_average_was_made_are_refused_before_any_run(data, bench, name, fix):
    line = "run --protocol demo --dataset micro --buffer 20 --set network=timm:test_vit.mine frozen=true input_size=32"
    status, printed = bench(*line.split(), "--method", name, "--plugin", PLUGIN, "--data", data)
    assert status == 2 and fix in " ".join(printed.split())


def test_a_state_is_not_restored_without_a_hook_that_came_after_setup(learner_of):
    (first := learner_of("late-hook")).train(until=4)
    with pytest.raises(SnapshotError, match="hooks changed"):
        learner_of("late-hook").restore(saved_and_loaded(first))


def test_an_adapted_backbone_is_replayed_as_a_graph(learner_of):
    eager, graphed, notes = learner_of("closure+mkd+ema", 9), learner_of("closure+mkd+ema", 9), []
    graphs = GraphedSteps(graphed, notes.append, SimulatedGraph)
    eager.train(until=9), graphed.train(graphs.step, until=9)
    assert not notes and graphs.replayed and torch.equal(scores(eager), scores(graphed))


def without_the_backbone(snapshot):
    """As format 1 has it: the network's own part holds neither the model nor what its hooks use."""
    layers = snapshot["method"]["parts"]["network"]["parts"]["_modules"]["parts"]
    layers.pop("attached", None)
    del layers["body"]["parts"]["_modules"]["parts"]["timm"]
    return snapshot


@pytest.mark.parametrize("name", ["prompted", "replaced", "norms", "closure", "statistics"])
def test_a_state_without_the_backbone_is_taken_only_if_attributes_hold_all_that_was_trained(learner_of, name):
    (first := learner_of(name)).train()
    snapshot, second = without_the_backbone(saved_and_loaded(first)), learner_of(name)
    if name in ("prompted", "replaced"):
        second.restore(snapshot)
        assert torch.equal(scores(first), scores(second))
    else:
        with pytest.raises(SnapshotError, match="which the method trains"):
            second.restore(snapshot)


def test_a_kept_model_scores_what_its_record_says_or_is_refused(data):
    what = {"protocol": "demo", "dataset": "micro", "buffer": 20, "seeds": 1, "settings": SETTINGS, "data": data}
    oclbench.run(method=["prompted+ema", "scaled"], plugins=[PLUGIN], keep_model=True, jobs=1, **what)
    records = oclbench.load_records().set_index("method")
    for name in records.index:
        model = oclbench.load_model(name, data=data)
        (test,) = model.batches()
        for predict in (model.predict, model.network):
            right = predict(test.images).argmax(1) == test.labels
            assert 100 * right.float().mean().item() == pytest.approx(records.image_acc[name], abs=0.01)

    saved = torch.load(path := Path(f"results/models/{records.id['scaled']}.pt"), weights_only=True)
    torch.save({"format": 1, "learner": without_the_backbone(saved["learner"])}, path)
    with pytest.raises(InputError, match="frozen backbone"):
        oclbench.load_model("scaled", data=data)


def test_check_takes_the_settings_that_a_method_needs(data, bench):
    line = ["check", "closure", "--plugin", PLUGIN, "--data", data, "--set", "network=timm:test_vit.mine"]
    _, printed = bench(*line, "frozen=true", "input_size=16", "batch_size=20")
    assert "ok       Resuming" in printed and printed.count("  ok  ") >= 14, printed
    status, printed = bench(*line, "frozn=true")
    assert status == 2 and "frozen" in printed


def test_batch_norm_takes_a_lone_value_by_its_running_statistics(learner_of):
    network = learner_of("sgd", network="timm:test_resnet.mine", frozen=False).method.network
    plain = timm.create_model("test_resnet", num_classes=0)
    plain.load_state_dict(network.pretrained_model().state_dict())
    inputs = network.body.inputs(IMAGES)
    assert torch.allclose(network.features(IMAGES), plain(inputs), atol=1e-4)
    plain.layer4.eval()  # where 32 pixels have become one
    assert torch.allclose(network.features(IMAGES[:1]), plain(inputs[:1]), atol=1e-4)
    assert all(layer.training for layer in network.modules())
