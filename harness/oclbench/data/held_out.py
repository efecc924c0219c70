"""A validation split, cut from the training data."""

import numpy as np
from numpy.typing import NDArray

from oclbench.data.canonical import Labels


def is_held_out(labels: Labels, share: float) -> NDArray[np.bool_]:
    """The same share of each class, and the same images for every method and seed."""
    held = np.zeros(len(labels), bool)
    choose = np.random.default_rng(0)
    for label in np.unique(labels) if share else []:
        members = np.flatnonzero(labels == label)
        held[choose.permutation(members)[: max(1, round(share * len(members)))]] = True
    return held
