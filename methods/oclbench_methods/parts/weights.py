"""Task weights as pure functions of the Gram matrix of the task gradients, A = GᵀG.

Each returns one weight for each row of A, and the update is the weighted sum of the gradients. Where the
current task has a role of its own, it is the last row. Only GEM's and `min_norm_weights_on_host` read A back.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_NEWTON_ITERATIONS = 20  # random problems of up to 20 tasks, with α from 1e-6 to 1e6, need at most 16
_FRANK_WOLFE_ITERATIONS = 250
_TINY = 1e-30


def uniform_weights(gram: Tensor) -> Tensor:
    """A weight of 1 for each gradient, as in plain replay."""
    return torch.ones_like(gram.diagonal())


def agem_weights(gram: Tensor) -> Tensor:
    """A-GEM's weights: just enough of the past tasks' mean gradient to remove a conflict with it."""
    past, against = gram[:-1, :-1], gram[:-1, -1]
    weight = (-against.sum() / past.sum().clamp_min(_TINY)).clamp_min(0)
    return F.pad(weight.expand(len(past)), (0, 1), value=1)


def gem_weights(gram: Tensor, margin: float = 0.5, ridge: float = 1e-3) -> Tensor:
    """GEM's weights: on any conflict, the solution of its quadratic programme, which SciPy finds on the CPU.

    That is the v ≥ `margin` that minimises ½vᵀ(A + `ridge`·I)v + bᵀv over the past tasks, where b holds their
    products with the current gradient.
    """
    from scipy.optimize import nnls

    matrix = gram.detach().double().cpu().numpy()
    past, against = matrix[:-1, :-1] + ridge * np.eye(len(gram) - 1), matrix[:-1, -1]
    weights = np.append(np.zeros_like(against), 1)
    if (against < 0).any() and np.isfinite(matrix).all():
        # With v = margin + z and the quadratic factored as RᵀR, it is non-negative least squares in z.
        values, vectors = np.linalg.eigh(past)
        kept = values > 1e-12 * values[-1]
        roots, basis = np.sqrt(values[kept]), vectors[:, kept].T
        linear = against + margin * past.sum(axis=1)
        weights[:-1] = margin + nnls(roots[:, None] * basis, -(basis @ linear) / roots)[0]
    return torch.from_numpy(weights).to(gram)


def mega_i_weights(gram: Tensor, losses: Tensor, threshold: float = 1e-10) -> Tensor:
    """MEGA-I's weights for the rows (memory, current): the memory's loss over the current loss, and 1.

    Once the current loss is at most `threshold`, the memory's gradient is taken alone.
    """
    return torch.where(losses[1] > threshold, losses / losses[1], torch.eye(2, device=gram.device)[0])


def mega_ii_weights(gram: Tensor, losses: Tensor) -> Tensor:
    """MEGA-II's weights for the rows (memory, current): along Σ ℓᵢgᵢ/‖gᵢ‖, at the current gradient's length."""
    matrix = gram.double()
    weights = losses * matrix.diagonal().clamp_min(_TINY).rsqrt()
    squared_length = weights @ matrix @ weights
    are_parallel = matrix[0, 0] * matrix[1, 1] - matrix[0, 1] ** 2 <= 1e-10  # then there is no plane to turn in
    unturned = torch.eye(2, device=gram.device)[1]
    return torch.where(are_parallel, unturned, weights * (matrix[1, 1] / squared_length).sqrt()).to(gram.dtype)


def alpha_fair_weights(gram: Tensor, alpha: float, ridge: float = 1e-4) -> Tensor:
    """The positive root of A w = w^(−1/α): Eq. 7 of FairOCL. For α = 0, ones.

    Zero or opposed gradients leave the equation without a root, so each diagonal entry a is raised by
    `ridge`·(a + `ridge`). That is above an fp32 Gram matrix's rounding, and moves other roots by about `ridge`.
    """
    if alpha < 0:
        raise ValueError(f"alpha must not be negative; got {alpha}")
    if alpha == 0:
        return uniform_weights(gram)
    matrix = gram.double()
    matrix = matrix + torch.diag(ridge * (matrix.diagonal() + ridge))
    log_weights = -alpha / (1 + alpha) * matrix.diagonal().log()  # the root for orthogonal gradients
    bend = log_weights - alpha / (1 + alpha) * math.log(alpha)  # where the two arms below meet
    # On a GPU the time goes on launches, so w and its target w^(−1/α) are the two rows of one tensor.
    inverse_powers = matrix.new_full((2, 1), -alpha)
    inverse_powers[0].fill_(1)
    for _ in range(_NEWTON_ITERATIONS if len(gram) > 1 else 0):
        weights, targets = (log_weights / inverse_powers).exp()
        jacobian = matrix * weights
        residual = targets - jacobian.sum(1)
        jacobian.diagonal().addcdiv_(targets, inverse_powers[1], value=-1)
        change = torch.linalg.solve_ex(jacobian, residual).result  # Newton's step, relative to w
        # The step ends on the tangent of the curve (w, w^(−1/α)), and a weight returns to the curve by keeping
        # either coordinate. Keeping w suits the curve's flat arm, and keeping the target its steep one.
        keeping_weight, keeping_target = log_weights + inverse_powers * (change / inverse_powers).clamp_min(-1).log1p()
        log_weights = bend.clamp(keeping_weight, keeping_target)
    return log_weights.exp().to(gram.dtype)


def min_norm_weights(gram: Tensor) -> Tensor:
    """The λ on the simplex that minimises λᵀAλ: Eq. 10 of POCL, by Frank-Wolfe from uniform weights.

    Steps are pairwise, from the worst task in use to the best. The paper's plain steps have the same limit,
    but never bring a weight to zero and approach it only as 1/t.
    """
    matrix, count = gram.double(), len(gram)
    corners = torch.eye(count, dtype=matrix.dtype, device=matrix.device)
    weights = corners.mean(0)
    for _ in range(_FRANK_WOLFE_ITERATIONS if count > 2 else count - 1):  # on a line, one search is exact
        gradient = matrix @ weights
        best = gradient.argmin(0, keepdim=True)
        worst = gradient.masked_fill(weights <= 0, -torch.inf).argmax(0, keepdim=True)
        direction = (corners[best] - corners[worst])[0]
        length = -(gradient @ direction) / (direction @ matrix @ direction).clamp_min(1e-300)
        weights = torch.addcmul(weights, torch.minimum(length, weights[worst]), direction)
    return weights.to(gram.dtype)


def min_norm_weights_on_host(gram: Tensor) -> Tensor:
    """The same steps in NumPy. On a GPU, one read-back replaces thousands of launches on a tiny matrix."""
    matrix, count = gram.detach().cpu().double().numpy(), len(gram)
    corners, weights = np.eye(count), np.full(count, 1 / count)
    with np.errstate(all="ignore"):  # a run that diverges is reported as such, with no warnings
        for _ in range(_FRANK_WOLFE_ITERATIONS if count > 2 else count - 1):
            gradient = matrix @ weights
            worst = np.where(weights <= 0, -np.inf, gradient).argmax()
            direction = corners[gradient.argmin()] - corners[worst]
            length = -(gradient @ direction) / np.maximum(direction @ matrix @ direction, 1e-300)
            weights = weights + np.minimum(length, weights[worst]) * direction
    return torch.from_numpy(weights).to(gram)
