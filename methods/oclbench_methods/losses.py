"""Losses that several methods use."""

from torch import Tensor
from torch.nn import functional as F

# Far enough below any logit to vanish from a softmax, yet finite: −∞ turns second derivatives into NaN.
_LEFT_OUT = -1e9


def cross_entropy_among(logits: Tensor, labels: Tensor, allowed: Tensor, reduction: str = "mean") -> Tensor:
    """Cross-entropy with the softmax over the `allowed` classes alone: one mask for all rows, or one each."""
    return F.cross_entropy(logits.masked_fill(~allowed, _LEFT_OUT), labels, reduction=reduction)
