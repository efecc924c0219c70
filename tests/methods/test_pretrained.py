"""L2P, DualPrompt, MVP and RanPAC, on the random ViT."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from sklearn.linear_model import Ridge

import oclbench
from oclbench.checking.repeatability import saved_and_loaded
from oclbench.networks.pretrained.models import load_model
from oclbench.planning.plan import make_plan
from oclbench.specs.selection import Selection
from oclbench.support.errors import InputError
from oclbench.training.evaluation import predicting
from oclbench.training.graphs.steps import GraphedSteps
from oclbench.training.randomness import seeded
from simulated_graph import SimulatedGraph
from support import CPU, STORE, flat, learner_of, spec_of

PAPERS_WEIGHTS = "timm:vit_base_patch16_224.orig_in21k"
# What the authors' models gave from our initial weights and batches, with their own Adam: each step's choices and
# loss, the norms of the last step's gradients, and the norm of the scores afterwards. L2P's is AnAppleCore/FlyGCL at
# 79a6b51, which trains the keys. The others are moonjunyyy/Si-Blurry at c4024ce.
AUTHORS = {
    "l2p": (
        "695346239596017693755679112690 901473956223156693219360156397 231969356039561657199403764912 "
        "231566315826453680573216965791 231493219523548294136758932941",
        [1.210710448, 1.324925933, 1.348205535, 1.285220304, 1.099398878],
        [0.03204834025, 0.2129058121, 2.145809522],
        2.985553071,
    ),
    "dualprompt": (
        "669651 932695 293696 262636 232263",
        [1.888841933, 1.905655954, 1.575615968, 1.358612306, 1.234091388],
        [0.1161853756, 0.19387873, 0.1599087938, 2.228372548],
        5.368146957,
    ),
    "mvp": (
        "285215 046079 333333 489881 676777",
        [1.264694359, 1.292497827, 1.332925092, 1.293256788, 1.175091199],
        [0.01998117965, 0.07054743365, 0.02495049845, 0.01391249844, 1.000787107],
        2.663478033,
    ),
}
SMALL = {"batch_size": 3, "replay_batch": 2}


def scores(learner):
    with predicting(learner.method) as predict:
        return predict(learner.feed.batch(np.arange(0, 1400, 100)).images)


def train(learner, until, step=None):
    with seeded(until, "training", CPU):
        learner.train(step, until=until)


@pytest.mark.parametrize("name", AUTHORS)
def test_five_steps_are_those_of_the_authors_code(name, float64):
    learner = learner_of(name, buffer=0, train_mask="batch", lr=0.005, batch_size=6)
    method, chosen, (first, second, *_) = learner.method, [], learner.stream.phases
    with learner.tracer.diverted() as traced:
        for rows in [*first[:3], *second[:2]]:
            learner.step(rows)
            chosen.append("".join(map(str, method.prompts.chosen.flatten().tolist())))
    head = method.network.head.weight
    trained = [each for each in method.prompts.parameters() if each.requires_grad]
    choices, losses, gradients, norm = AUTHORS[name]
    assert " ".join(chosen) == choices
    assert [loss.item() for _, loss, _ in traced] == pytest.approx(losses, rel=1e-6)  # traces are in float32
    assert [each.grad.norm().item() for each in (*trained, head)] == pytest.approx(gradients, rel=1e-7)
    assert scores(learner).norm().item() == pytest.approx(norm, rel=1e-7)
    assert set(head.grad.any(1).nonzero().flatten().tolist()) == set(learner.feed.labels[rows])
    assert (learner.meter.forward, learner.meter.backward) == (2 * 30, 30)  # the query is a pass too


def test_ranpac_is_one_ridge_fit_and_names_no_absent_class(float64):
    learner = learner_of("ranpac", ridge=30.0)
    learner.stream.phases = [batches[:3] for batches in learner.stream.phases]
    learner.train(until=9)
    vit = load_model(learner.context.spec.setup.backbone, 16).eval()

    def projected(rows):
        with torch.no_grad():
            return (vit((learner.feed.batch(rows).images - 0.3) / 0.5) @ learner.method.projection).relu()

    rows = np.concatenate([rows for batches in learner.stream.phases[:3] for rows in batches])
    targets = np.eye(10)[learner.feed.labels[rows]]
    expected = Ridge(30, fit_intercept=False).fit(projected(rows), targets).predict(projected(np.arange(0, 1400, 100)))
    assert scores(learner).numpy() == pytest.approx(np.where(targets.any(0), expected, -np.inf), abs=1e-9)


def test_ranpacs_adapters_start_idle_lie_beside_the_mlp_and_train_for_their_steps_alone():
    learner, plain = learner_of("ranpac", adapter_steps=2), learner_of("ranpac").method
    method, images = learner.method, learner.feed.batch(np.arange(4)).images
    assert torch.equal(method.features(images), plain.features(images))
    train(learner, 1)
    assert method.predictor() is method.network
    train(learner, 2)
    adapted = flat(method.adapters.parameters())
    train(learner, 4)
    assert torch.equal(adapted, flat(method.adapters.parameters())) and scores(learner).isinf().any()

    block, adapter = method.network.pretrained_model().blocks[4], method.adapters[4].eval()
    tokens, bare = torch.rand(2, 5, 64), plain.network.pretrained_model().blocks[4]
    beside = adapter.scale * adapter.layers(tokens + bare.attn(bare.norm1(tokens)))
    assert beside.abs().max() > 1e-2 and torch.allclose(block(tokens), bare(tokens) + beside, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"), [("l2p+mkd", {}), ("mvp+mkd+ema", {}), ("ranpac+mkd+ema", {"adapter_steps": 3})]
)
def test_prompts_and_adapters_are_resumed_and_a_teacher_has_its_own(name, options):
    first, second = (learner_of(name, **SMALL, **options, train_mask="seen") for _ in range(2))
    teacher, images = first.method.add_ons["mkd"].teacher.network, first.feed.batch(np.arange(4)).images
    with (start := deepcopy(teacher)).evaluating():
        before = start.features(images)
        train(first, 2)
        assert torch.equal(start.features(images), before)
    with teacher.evaluating(), first.method.network.evaluating():
        own, students = (torch.dist(each.features(images), before) for each in (teacher, first.method.network))
    assert 0 < own != students > 0
    second.restore(saved_and_loaded(first))
    train(first, 4), train(second, 4)
    assert torch.equal(scores(first), scores(second))


def test_a_step_with_replay_is_replayed_as_a_graph():
    (eager, graphed), notes = (learner_of("mvp", buffer=3, **SMALL, train_mask="batch") for _ in range(2)), []
    graphs = GraphedSteps(graphed, notes.append, SimulatedGraph)
    train(eager, 9), train(graphed, 9, graphs.step)
    assert not notes and graphs.replayed and torch.equal(scores(eager), scores(graphed))
    assert eager.method.prompts.counts.sum() == 10 + 3 + 8 * 5  # one for each expert, and each training image


def test_a_smoke_run_downloads_nothing_and_its_kept_models_score_what_their_records_say():
    cell = {"table": "si-blurry", "method": ["mvp", "ranpac"], "dataset": "micro", "settings": {"updates": 1}}
    oclbench.run(**cell, smoke=True, seeds=1, keep_model=True, jobs=1)
    records = oclbench.load_records().set_index("method")
    for name in cell["method"]:
        (test,) = (model := oclbench.load_model(name)).batches()
        accuracy = 100 * (model.predict(test.images).argmax(1) == test.labels).float().mean().item()
        assert accuracy == pytest.approx(records.image_acc[name], abs=0.01) and accuracy > 50


def test_the_tables_rows_have_the_papers_weights_and_one_mask_unless_they_are_the_control():
    setups = [each.setup for each in make_plan(Selection(tables=["si-blurry"], seeds=[0]), STORE).entries]
    assert {each.settings.network for each in setups} == {PAPERS_WEIGHTS}
    assert [each.method for each in setups if each.settings.train_mask != "seen"] == ["sgd"]
    assert {each.method for each in setups if not each.settings.shares_features} == set(AUTHORS)
    assert {each.buffer for each in setups if each.method == "l2p"} == {0, 500, 2000}
    assert spec_of("l2p", "cifar10", 0, protocol="fairocl").setup.settings.network == PAPERS_WEIGHTS


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("l2p", {"network": "resnet18"}, "pretrained ViT"),
        ("ranpac", {"network": "tiny"}, "pretrained ViT"),
        ("mvp", {"frozen": False}, "frozen=true"),
        ("l2p", {"selected": 11}, "more than the pool"),
        ("l2p+ncm", {}, "reads the buffer"),
    ],
)
def test_settings_that_cannot_work_are_refused(name, settings, reason):
    with pytest.raises(InputError, match=reason):
        spec_of(name, buffer=0, **settings)


@pytest.mark.parametrize(
    ("network", "reason"), [("timm:test_resnet.mine", "plain ViT"), ("timm:test_vit.r160_in1k", "downloads are off")]
)
def test_another_model_or_missing_weights_are_refused_before_any_run(bench, network, reason):
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pt")
    oclbench.prepare("timm:test_resnet.mine", "weights.pt")
    line = f"run --protocol demo --dataset micro --method mvp --set network={network}"
    status, printed = bench(*line.split())
    assert status == 2 and reason in " ".join(printed.split())
    assert not list(Path("results").rglob("*.json"))
