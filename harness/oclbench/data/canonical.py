"""The canonical order and digest of a split, and the splits that are made here: held-out test and validation sets."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256

import numpy as np
from numpy.typing import NDArray

from oclbench.support.values import digest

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


def is_held_out(labels: Labels, share: float) -> NDArray[np.bool_]:
    """Which images form the validation set: a `share` of each class, the same for every method and seed."""
    held = np.zeros(len(labels), bool)
    choose = np.random.default_rng(0)
    for label in np.unique(labels) if share else []:
        members = np.flatnonzero(labels == label)
        held[choose.permutation(members)[: max(1, round(share * len(members)))]] = True
    return held


def is_scored(images: Pixels, labels: Labels, share: float) -> NDArray[np.bool_]:
    """Which held-out images are evaluated: those that are not identical to a training image."""
    held = is_held_out(labels, share)
    middles = [line.tobytes() for line in images[:, images.shape[1] // 2]]  # so that few images are read whole
    suspects = {middles[row] for row in np.flatnonzero(held)} & {middles[row] for row in np.flatnonzero(~held)}
    digests = {row: sha256(images[row].tobytes()).digest() for row, line in enumerate(middles) if line in suspects}
    trained = {digest for row, digest in digests.items() if not held[row]}
    held[[row for row, digest in digests.items() if digest in trained]] = False
    return held


def is_in_test_fifth(labels: Sequence[int], digests: Sequence[tuple[bytes, bytes]]) -> list[bool]:
    """Which images form the test set of a source with no split: every fifth distinct image of a class.

    Images are ordered by their first digests, so names play no part. Those with the same second digest are one image,
    and one that is in several classes is never tested on.
    """
    classes_of: dict[bytes, set[int]] = defaultdict(set)
    for label, (_, identity) in zip(labels, digests, strict=True):
        classes_of[identity].add(label)
    distinct: dict[int, dict[bytes, None]] = defaultdict(dict)
    for (_, identity), label in sorted(zip(digests, labels, strict=True)):
        if len(classes_of[identity]) == 1:
            distinct[label][identity] = None
    held = {identity for identities in distinct.values() for identity in list(identities)[::5]}
    return [identity in held for _, identity in digests]
