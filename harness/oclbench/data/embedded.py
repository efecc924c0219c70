"""The two datasets that need no download, both cut from scikit-learn's handwritten digits (UCI)."""

import numpy as np

from oclbench.data.canonical import Labels, Pixels


def embedded_splits(name: str) -> list[tuple[Pixels, Labels]]:
    """The training and the test split of `digits` or `micro`."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    grey = (digits.images * 255 // 16).astype(np.uint8)
    # At their own 8×8, a ResNet's last map is one pixel and BatchNorm cannot take a single image.
    images = grey.repeat(2, axis=1).repeat(2, axis=2)[..., None].repeat(3, axis=3)
    train, test = [], []
    for label in range(10 if name == "digits" else 4):
        rows = np.flatnonzero(digits.target == label)
        held_out, rest = rows[4::5], np.delete(rows, np.s_[4::5])
        train.append(rest if name == "digits" else rest[:50])
        test.append(held_out if name == "digits" else held_out[:20])
    splits = map(np.concatenate, (train, test))
    return [(images[rows], digits.target[rows].astype(np.int64)) for rows in splits]
