"""Losses that several methods use."""

from typing import Literal

from torch import Tensor
from torch.nn import functional as F

from oclbench import Options, option

# Far enough below any logit to vanish from a softmax, yet finite: −∞ turns second derivatives into NaN.
_LEFT_OUT = -1e9


def masked_logits(logits: Tensor, allowed: Tensor) -> Tensor:
    """Logits whose softmax spans the `allowed` classes alone: one mask for all rows, or one for each."""
    return logits.masked_fill(~allowed, _LEFT_OUT)


def cross_entropy_among(logits: Tensor, labels: Tensor, allowed: Tensor, reduction: str = "mean") -> Tensor:
    """Cross-entropy whose softmax spans the `allowed` classes alone."""
    return F.cross_entropy(masked_logits(logits, allowed), labels, reduction=reduction)


class TwoMeansOptions(Options):
    """Options of a method that adds a mean over the stream batch to a mean over a replay batch."""

    mean_over: Literal["batches", "images"] = option(
        "batches",
        "what weighs alike; `images` is given where the replay batch is the larger, outside papers' tables",
        neutral=True,
    )


def batch_weights(options: Options, streamed: int, replayed: int) -> tuple[float, float]:
    """The weights of the stream's mean loss and of the replay's. They sum to 2, and are 1 for batches of one size."""
    if not replayed or not isinstance(options, TwoMeansOptions) or options.mean_over == "batches":
        return 1, 1
    return 2 * streamed / (streamed + replayed), 2 * replayed / (streamed + replayed)
