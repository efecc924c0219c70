"""Methods that reshape a gradient, against plain statements of their equations."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy import optimize
from torch import nn

from oracle import advanced, gradient, loss_on, watch, watched
from support import flat

pytestmark = pytest.mark.usefixtures("float64")


def task_samples(learner, count):
    """The first samples of the task that the learner is in."""
    return learner.feed.batch(np.concatenate(learner.stream.phases[learner.context.task])[:count])


def test_a_gem_projects_on_a_conflict_and_only_then():
    conflicts = []
    for task in range(3):
        step = watched("a-gem", task=task)
        current, reference = (step.gradient(loss_on(step.network, batch)) for batch in (step.batch, *step.draws))
        conflicts.append(current @ reference < 0)
        step.assert_direction(current - conflicts[-1] * (current @ reference) / (reference @ reference) * reference)
    assert any(conflicts)
    assert not all(conflicts)


def test_gem():
    step = watched("gem", buffer=50, margin=0.1)
    firsts = [np.concatenate(batches)[:10] for batches in step.learner.stream.phases[:3]]  # 50 over five tasks
    past = torch.stack([step.gradient(loss_on(step.network, step.learner.feed.batch(rows))) for rows in firsts])
    current = step.gradient(loss_on(step.network, step.batch, among=list(range(8))))
    assert (past @ current < 0).any()
    quadratic, linear = (past @ past.T + 1e-3 * torch.eye(3)).numpy(), (past @ current).numpy()
    found = optimize.minimize(
        lambda v: (v @ quadratic @ v / 2 + linear @ v, quadratic @ v + linear),
        np.ones(3),
        jac=True,
        bounds=[(0.1, None)] * 3,
        tol=1e-14,
    )
    step.assert_direction(current + torch.tensor(found.x) @ past, tolerance=1e-5)
    step.assert_same_statistics()


@pytest.mark.parametrize("variant", ["i", "ii"])
def test_mega(variant):
    step = watched("mega", variant=variant)
    assert step.draws[0].labels.max() < 6
    loss, memory_loss = (loss_on(step.network, batch) for batch in (step.batch, *step.draws))
    current, memory = step.gradient(loss), step.gradient(memory_loss)
    if variant == "i":
        step.assert_direction(current + (memory_loss / loss).item() * memory)
        return
    # The angle of the turn, by search as in the paper, where the method has a closed form.
    apart = torch.cosine_similarity(current, memory, dim=0).acos().item()
    angle = optimize.minimize_scalar(
        lambda turn: -loss.item() * np.cos(turn) - memory_loss.item() * np.cos(apart - turn),
        bounds=(0, np.pi),
        options={"xatol": 1e-9},
    ).x
    sideways = memory - (memory @ current) / (current @ current) * current
    step.assert_direction(np.cos(angle) * current + np.sin(angle) * current.norm() * sideways / sideways.norm())


def test_ewc():
    learner, fisher = advanced("ewc", task=0, penalty=30, fisher_decay=0.5), 0
    for _ in range(2):
        network, samples = deepcopy(learner.method.network).eval(), task_samples(learner, 18)
        losses = [loss_on(network, samples[row : row + 1]) for row in range(18)]
        fisher = 0.5 * fisher + sum((-loss).exp().item() * gradient(loss, network) ** 2 for loss in losses) / 18
        anchor = flat(network.parameters())
        learner.end_task()
        step = [watch(learner) for _ in range(3)][-1]
    weights = torch.cat([parameter.reshape(-1) for parameter in step.network.parameters()])
    plain, penalty = loss_on(step.network, step.batch), 30 * (fisher * (weights - anchor) ** 2).sum()
    assert step.gradient(penalty).norm() > 0.01 * step.gradient(plain).norm()
    step.assert_direction(step.gradient(plain + penalty))


def test_ogd():
    learner, kept = advanced("ogd", task=0, directions=20), []
    for _ in range(2):
        network, samples = deepcopy(learner.method.network).eval(), task_samples(learner, 5)
        kept += [
            gradient(network(image[None])[0, label], network)
            for image, label in zip(samples.images, samples.labels, strict=True)
        ]
        learner.end_task()
        step = [watch(learner) for _ in range(3)][-1]
    basis, plain = torch.linalg.qr(torch.stack(kept).T).Q, step.gradient(loss_on(step.network, step.batch))
    step.assert_direction(plain - basis @ (basis.T @ plain))


def layer_rows(network, images):
    """For each layer, what its weights multiply, cut out one position at a time."""
    rows, maps, network = {}, images, deepcopy(network).eval()
    for index, layer in enumerate([*network.body, network.head]):
        if isinstance(layer, nn.Conv2d):
            padded, starts = nn.functional.pad(maps, [1] * 4), range(0, maps.shape[2], 2)
            rows[index] = torch.cat([padded[:, :, y : y + 3, x : x + 3].flatten(1) for y in starts for x in starts])
        elif isinstance(layer, nn.BatchNorm2d):
            rows[index] = (maps.permute(0, 2, 3, 1).flatten(0, 2) - layer.running_mean) / (
                layer.running_var + 1e-5
            ).sqrt()
        elif isinstance(layer, nn.Linear):
            rows[index] = maps.clone()
        maps = layer(maps).detach()
    return rows


def gradients_by_layer(step, loss):
    layers = enumerate([*step.network.body, step.network.head])
    own = {index: list(layer.parameters()) for index, layer in layers}
    return {index: list(torch.autograd.grad(loss, each, retain_graph=True)) for index, each in own.items() if each}


def test_gpm():
    learner = advanced("gpm", task=0, samples=12, energy=0.9, energy_step=0.05)
    bases = {0: torch.zeros(27, 0), 3: torch.zeros(36, 0)}
    for energy in (0.9, 0.95):
        rows = layer_rows(learner.method.network, task_samples(learner, 12).images)
        for index, basis in bases.items():
            inputs = rows[index].T
            for vector in torch.linalg.svd(inputs - basis @ basis.T @ inputs, full_matrices=False).U.T:
                if (bases[index].T @ inputs).square().sum() < energy * inputs.square().sum():
                    bases[index] = torch.column_stack([bases[index], vector])
            assert basis.shape[1] < bases[index].shape[1] < len(basis)
        learner.end_task()
        step = [watch(learner) for _ in range(3)][-1]
    expected = gradients_by_layer(step, loss_on(step.network, step.batch))
    for index, basis in bases.items():
        plain = expected[index][0].flatten(1)
        expected[index] = [plain - plain @ basis @ basis.T]
        expected[index + 1] = [0 * each for each in expected[index + 1]]  # its BatchNorm is frozen
    step.assert_direction(flat(each for parts in expected.values() for each in parts))


def test_lpr():
    step = watched("lpr", omega=2, patch_exponent=1, refresh_every=4)  # the watched step is number 12
    replay, whole = step.draws
    assert len(whole) == 60
    expected = gradients_by_layer(step, loss_on(step.network, replay + step.batch))

    def preconditioned(gradients, rows):
        return gradients @ (torch.eye(rows.shape[1]) + 2 / (len(rows) / 60) * rows.T @ rows / 60).inverse()

    for index, rows in layer_rows(step.network, whole.images).items():
        weight, *bias = expected[index]
        ones = torch.ones(len(rows))
        if weight.dim() == 4:
            expected[index] = [preconditioned(weight.flatten(1), rows)]
        elif weight.dim() == 2:
            both = preconditioned(torch.column_stack([weight, *bias]), torch.column_stack([rows, ones]))
            expected[index] = [both[:, :-1], both[:, -1]]
        else:
            pairs = zip(torch.column_stack([weight, *bias]), rows.T, strict=True)
            expected[index] = torch.stack(
                [preconditioned(pair, torch.column_stack([row, ones])) for pair, row in pairs]
            ).T
    step.assert_direction(flat(each for parts in expected.values() for each in parts))
    step.assert_same_statistics()
