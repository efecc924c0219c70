"""The canonical order of a split and its digest: the same images give the same arrays from any layout."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from oclbench.support.hashes import digest

Pixels = NDArray[np.uint8]
Labels = NDArray[np.int64]


def image_digest(label: int, pixels: Pixels) -> bytes:
    """SHA-256 of the label (little-endian, in the fewest bytes) followed by the HWC pixels."""
    label_bytes = label.to_bytes(max(1, (label.bit_length() + 7) // 8), "little")
    return hashlib.sha256(label_bytes + pixels.tobytes()).digest()


def canonicalise(images: Pixels, labels: Labels) -> str:
    """Sorts a split in place by label, then by image digest, and returns the digest of the whole."""
    digests = [image_digest(label, pixels) for label, pixels in zip(labels.tolist(), images, strict=True)]
    order = sorted(range(len(labels)), key=lambda row: (labels[row], digests[row]))
    _permute(images, order)
    labels[:] = labels[order]
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()


def fingerprint(train_digest: str, test_digest: str) -> str:
    return digest([train_digest, test_digest])


def _permute(images: Pixels, order: Sequence[int]) -> None:
    """`images[:] = images[order]`, a cycle at a time: ImageNet-100 does not fit in memory twice."""
    placed = [False] * len(order)
    for start in range(len(order)):
        if placed[start]:
            continue
        first, row = images[start].copy(), start
        while order[row] != start:
            images[row] = images[order[row]]
            placed[row], row = True, order[row]
        images[row], placed[row] = first, True
