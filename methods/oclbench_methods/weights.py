"""Task weights as pure functions of the Gram matrix of the task gradients, A = GᵀG.

Each runs a fixed number of iterations on A's device and reads nothing back, so a step never stalls.
"""

import math

import torch
from torch import Tensor

_NEWTON_ITERATIONS = 20  # random problems of up to 20 tasks, with α from 1e-6 to 1e6, need at most 16
_FRANK_WOLFE_ITERATIONS = 250


def alpha_fair_weights(gram: Tensor, alpha: float, ridge: float = 1e-4) -> Tensor:
    """The positive root of A w = w^(−1/α): Eq. 7 of FairOCL. For α = 0, ones.

    Zero or opposed gradients leave the equation without a root, so each diagonal entry a is raised by
    `ridge`·(a + `ridge`). That is above an fp32 Gram matrix's rounding, and moves other roots by about `ridge`.
    """
    if alpha < 0:
        raise ValueError(f"alpha must not be negative; got {alpha}")
    if alpha == 0:
        return torch.ones_like(gram.diagonal())
    matrix = gram.double()
    matrix = matrix + torch.diag(ridge * (matrix.diagonal() + ridge))
    log_weights = -alpha / (1 + alpha) * matrix.diagonal().log()  # the root for orthogonal gradients
    bend = log_weights - alpha / (1 + alpha) * math.log(alpha)  # where the two arms below meet
    for _ in range(_NEWTON_ITERATIONS if len(gram) > 1 else 0):
        weights, targets = log_weights.exp(), (log_weights / -alpha).exp()
        scaled = matrix * weights
        jacobian = scaled + torch.diag(targets / alpha)
        change = torch.linalg.solve_ex(jacobian, targets - scaled.sum(1)).result  # Newton's step, relative to w
        # The step ends on the tangent of the curve (w, w^(−1/α)), and a weight returns to the curve by keeping
        # either coordinate. Keeping w suits the curve's flat arm, and keeping the target its steep one.
        keeping_weight = log_weights + change.clamp_min(-1).log1p()
        keeping_target = log_weights - alpha * (change / -alpha).clamp_min(-1).log1p()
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
        slopes = matrix @ weights
        best = slopes.argmin(0, keepdim=True)
        worst = slopes.masked_fill(weights <= 0, -torch.inf).argmax(0, keepdim=True)
        direction = (corners[best] - corners[worst])[0]
        length = -(slopes @ direction) / (direction @ matrix @ direction).clamp_min(1e-300)
        weights = torch.addcmul(weights, torch.minimum(length, weights[worst]), direction)
    return weights.to(gram.dtype)
