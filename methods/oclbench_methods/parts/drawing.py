"""Draws from a part of the buffer."""

import numpy as np
from numpy.typing import NDArray

from oclbench import Batch, Method


def draw_among(method: Method, eligible: NDArray[np.bool_], count: int, *, replace: bool = False) -> Batch:
    """A random batch from the `eligible` slots. Even with `replace`, it is never larger than their number."""
    slots = np.flatnonzero(eligible)
    drawn = method.random.choice(slots, min(count, len(slots)), replace=replace)
    return method.buffer.take(drawn, drawn_from=slots)
