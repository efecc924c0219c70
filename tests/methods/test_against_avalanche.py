"""An outside oracle: from the same weights and batches, Avalanche's update must give the same weights.

Optional: `make oracle` installs Avalanche and runs these. Its training loop stays its own; only its
choice of batches is replaced with ours. It keeps losses in fp32, so these run in fp32.
"""

from copy import deepcopy

import pytest
import torch

from oracle import LR, advanced, view, watch, watched
from support import flat

avalanche = pytest.importorskip("avalanche.training", reason="Avalanche is optional; see `make oracle`")


def minibatch(batch):
    return [view(batch.images), batch.labels, torch.zeros_like(batch.labels)]


def their_step(step, strategy_class, batch, *, lr=LR, prepare=lambda _: None, **options):
    """The direction of one iteration of an Avalanche strategy, from the network as it was before ours."""
    network = deepcopy(step.network).to(memory_format=torch.contiguous_format)
    optimiser = torch.optim.SGD(network.parameters(), lr)
    criterion = torch.nn.CrossEntropyLoss()
    strategy = strategy_class(model=network, optimizer=optimiser, criterion=criterion, evaluator=None, **options)
    strategy.dataloader, strategy.is_training = [minibatch(batch)], True
    prepare(strategy)
    strategy.training_epoch()
    return (flat(step.network.parameters()) - flat(network.parameters())) / LR


def assert_agree(step, *arguments, **options):
    step.assert_direction(their_step(step, *arguments, **options), tolerance=1e-4)


def test_sgd():
    step = watched("sgd")
    assert_agree(step, avalanche.Naive, step.batch)


def test_er():
    """Avalanche's replay joins the batches in its loader, and then trains naively."""
    step = watched("er", passes="joint")
    assert_agree(step, avalanche.Naive, step.batch + step.draws[0])


@pytest.mark.parametrize(("method", "options"), [("der", {}), ("der++", {"beta": 0.7})])
def test_der(method, options):
    options = options | {"mean_over": "batches"}
    """Avalanche has one pass and one draw: the same update with no BatchNorm, if each draw is the whole buffer."""
    step = watched(method, network="conv3", width=8, buffer=24, alpha=0.3, **options)

    def prepare(strategy):
        strategy.replay_loader = iter([[*minibatch(step.draws[0]), step.draws[0].extras["logits"]]])

    assert_agree(
        step, avalanche.DER, step.batch, prepare=prepare, batch_size_mem=24, alpha=0.3, beta=options.get("beta", 0)
    )


def test_er_ace():
    """Avalanche halves the loss and masks unseen classes too; in the last task there are none."""
    step = watched("er-ace", task=4)

    def prepare(strategy):
        strategy.replay_loader = iter([minibatch(step.draws[0])])

    assert_agree(step, avalanche.ER_ACE, step.batch, lr=2 * LR, prepare=prepare)


def test_a_gem():
    learner, projected = advanced("a-gem"), 0
    for _ in range(8):
        step, plugin = watch(learner), avalanche.plugins.AGEMPlugin(1, 1)
        plugin.buffers, plugin.buffer_dliter = [None], iter([minibatch(step.draws[0])])
        assert_agree(step, avalanche.Naive, step.batch, plugins=[plugin])
        projected += (their_step(step, avalanche.Naive, step.batch) - step.direction).norm() > 0.01
    assert projected


def test_gem():
    """Avalanche's stream loss spans all classes, as ours does in the last task."""
    step, plugin = watched("gem", task=4), avalanche.plugins.GEMPlugin(12, memory_strength=0.5)
    for task in range(4):
        plugin.memory_x[task], plugin.memory_y[task], plugin.memory_tid[task] = minibatch(step.before.memories[task])

    def prepare(strategy):
        strategy.clock.train_exp_counter = 4

    assert_agree(step, avalanche.Naive, step.batch, prepare=prepare, plugins=[plugin])
    assert (their_step(step, avalanche.Naive, step.batch) - step.direction).norm() > 0.01


def test_ewcs_penalty():
    """Avalanche's importances are another estimate (squared batch gradients), so it is given ours."""
    step, plugin = watched("ewc", task=1, penalty=30), avalanche.plugins.EWCPlugin(30, "online", 1)
    names = [name for name, _ in step.network.named_parameters()]
    for theirs, ours in ((plugin.importances, step.before.fisher), (plugin.saved_params, step.before.anchor)):
        parts = zip(names, step.before.gradients.parts(ours), strict=True)
        theirs[0] = {name: avalanche.utils.ParamData(name, part.shape, init_tensor=part) for name, part in parts}

    def prepare(strategy):
        strategy.clock.train_exp_counter = 1

    assert_agree(step, avalanche.Naive, step.batch, prepare=prepare, plugins=[plugin])


def test_mer():
    step = watched("mer", batch_size=1, replay_batch=4, beta=0.3, gamma=0.6, lists=2)
    lists = iter([minibatch(replay + step.batch) for replay in step.draws])

    def prepare(strategy):
        strategy.buffer.get_batch = lambda *_: next(lists)

    assert_agree(step, avalanche.MER, step.batch, prepare=prepare, n_inner_steps=2, beta=0.3, gamma=0.6)
