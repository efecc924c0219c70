"""ER-MKD and FairOCL against plain statements of their equations."""

import numpy as np
import pytest
import torch
from scipy import optimize

from oracle import advanced, cross_entropy, view, watched
from support import flat

pytestmark = pytest.mark.usefixtures("float64")


def sample_losses(step, weight, tau):
    """Each sample's loss, from the three forward passes in their stated order, and each sample's task."""
    joined = step.draws[0] + step.batch
    augmented, raw = step.network(view(joined.images)), step.network(joined.images)
    teacher = step.before.teacher.network(view(joined.images))

    def divergence(target, logits):
        p, q = (target / tau).softmax(0), (logits / tau).softmax(0)
        return tau**2 * (p * (p / q).log()).sum()

    losses = [
        cross_entropy(augmented[[row]], [label])
        + weight / 2 * (divergence(teacher[row], augmented[row]) + divergence(teacher[row], raw[row]))
        for row, label in enumerate(joined.labels)
    ]
    return torch.stack(losses), joined.labels // 2


def task_gradients(step, losses, tasks):
    assert tasks.unique().tolist() == [0, 1, 2, 3]
    assert (step.draws[0].labels // 2 == 3).any()  # replayed rows of the current task must join its loss
    return torch.stack([step.gradient(losses[tasks == task].mean()) for task in range(4)])


def scipy_weights(rows, alpha):
    gram = (rows @ rows.T).numpy()
    start = np.full(len(gram), 1 / len(gram))
    return torch.tensor(optimize.least_squares(lambda w: gram @ w - w ** (-1 / alpha), start, bounds=(0, np.inf)).x)


def test_er_mkd():
    step = watched("er-mkd", kd_weight=2.5, temperature=4, ema_rate=0.2)
    step.assert_direction(step.gradient(sample_losses(step, 2.5, 4)[0].mean()))
    step.assert_same_statistics()


@pytest.mark.parametrize("method", ["er-mkd", "fairocl"])
def test_the_teacher_follows_the_updated_student_and_prediction_averages_them(method):
    step = watched(method, ema_rate=0.2)
    student, teacher = flat(step.method.network.parameters()), flat(step.method.teacher.network.parameters())
    torch.testing.assert_close(teacher, 0.8 * flat(step.before.teacher.network.parameters()) + 0.2 * student)
    predictor = step.method.predictor()
    torch.testing.assert_close(flat(predictor.parameters()), (student + teacher) / 2)
    assert torch.equal(flat(predictor.buffers()), flat(step.method.network.buffers()))
    assert torch.equal(flat(step.method.network.parameters()), student)


@pytest.mark.parametrize(("start", "scale"), [("copy", 1), ("near-zero", 0.01 / 0.99)])
def test_the_teachers_start(start, scale):
    method = advanced("er-mkd", task=0, steps=0, ema_rate=0.01, teacher_start=start).method
    torch.testing.assert_close(flat(method.teacher.network.parameters()), scale * flat(method.network.parameters()))


def test_er_mkd_without_distillation_gives_its_student_ers_parameters():
    ours, er = advanced("er-mkd", kd_weight=0).method, advanced("er").method
    torch.testing.assert_close(flat(ours.network.parameters()), flat(er.network.parameters()))


@pytest.mark.parametrize("alpha", [0.5, 1.5])
@pytest.mark.parametrize("reading", ["written", "normalised", "all-tasks"])
def test_fairocl(reading, alpha):
    step = watched("fairocl", weights=reading, alpha=alpha)
    rows = task_gradients(step, *sample_losses(step, 5.5, 3))
    if reading == "all-tasks":
        weights = scipy_weights(rows, alpha)
        expected = weights / weights[3] @ rows
    else:
        weights = scipy_weights(rows[:3], alpha)
        expected = rows[3] + (weights / weights.mean() if reading == "normalised" else weights) @ rows[:3]
    step.assert_direction(expected, tolerance=1e-3)  # the ridge
    step.assert_same_statistics()


def test_fairocl_with_one_past_task_still_solves():
    step = watched("fairocl", task=1, weights="written", alpha=0.5)
    losses, tasks = sample_losses(step, 5.5, 3)
    past, current = (step.gradient(losses[tasks == task].mean()) for task in (0, 1))
    step.assert_direction(current + past.norm() ** (-2 / 3) * past, tolerance=1e-3)


def test_fairocl_with_alpha_zero_has_unit_weights():
    step = watched("fairocl", alpha=0)
    step.assert_direction(task_gradients(step, *sample_losses(step, 5.5, 3)).sum(0))


def test_fair_without_kd():
    step = watched("fairocl", kd=False, weights="written")
    joined = step.draws[0] + step.batch
    logits = step.network(view(joined.images))
    losses = torch.stack([cross_entropy(logits[[row]], [label]) for row, label in enumerate(joined.labels)])
    rows = task_gradients(step, losses, joined.labels // 2)
    step.assert_direction(rows[3] + scipy_weights(rows[:3], 0.5) @ rows[:3], tolerance=1e-3)
    assert step.method.predictor() is step.method.network


@pytest.mark.parametrize(
    ("ablation", "twin", "options"),
    [({"kd": False}, "er", {}), ({"kd": True}, "er-mkd", {"temperature": 3, "ema_rate": 0.1})],
)
def test_without_fair_weights_fairocl_is_er_or_er_mkd(ablation, twin, options):
    ours, theirs = advanced("fairocl", fair=False, **ablation).method, advanced(twin, **options).method
    torch.testing.assert_close(flat(ours.predictor().parameters()), flat(theirs.predictor().parameters()))


def test_class_coverage_reaches_the_draw():
    step = watched("fairocl", class_coverage=True, replay_batch=8)
    assert sorted(step.draws[0].labels.tolist()) == list(range(8))


def test_adam_gets_each_gradient_in_its_own_place():
    """The fused optimiser reads raw memory, so a gradient laid out unlike its parameter is silently scrambled."""
    step = watched("fairocl", optimiser="adam", lr=1e-3, weights="written")
    rows = task_gradients(step, *sample_losses(step, 5.5, 3))
    direction = rows[3] + scipy_weights(rows[:3], 0.5) @ rows[:3]
    state = [step.before.optimiser.state[parameter] for parameter in step.network.parameters()]
    count = state[0]["step"].item() + 1
    first = (0.9 * flat(each["exp_avg"] for each in state) + 0.1 * direction) / (1 - 0.9**count)
    second = (0.999 * flat(each["exp_avg_sq"] for each in state) + 0.001 * direction**2) / (1 - 0.999**count)
    expected = flat(step.network.parameters()) - 1e-3 * first / (second.sqrt() + 1e-8)
    torch.testing.assert_close(flat(step.method.network.parameters()), expected, atol=1e-6, rtol=0)
