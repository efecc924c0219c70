"""The views of the contrastive methods: their light augmentation, and the rotations that make pseudo-classes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from oclbench import Draws, Method, Predictor, grey, resample

_SMALLEST_AREA, _GREY_CHANCE = 0.3, 0.25


class LightViews:
    """The views of OCM, OnPro and MOSE: a resized crop, sometimes in grey and, with `flips`, mirrored.

    Nothing is clipped, so images may have any range.
    """

    def __init__(self, draws: Draws, *, flips: bool = True) -> None:
        self._draws = draws
        self._flip_chance = 0.5 if flips else 0.0

    def __call__(self, images: Tensor) -> Tensor:
        count, size = len(images), images.shape[-1]
        boxes, is_grey = self._draws(lambda random: self._draw(random, count, size)).split([4, 1], dim=1)
        images = resized_crops(images, boxes.to(images.dtype))
        return torch.where(is_grey.bool()[:, :, None, None], grey(images), images)

    def _draw(self, random: np.random.Generator, count: int, size: int) -> NDArray[np.float64]:
        sides = np.full((count, 2), np.inf)
        while (redrawn := np.flatnonzero((sides.min(1) < 1) | (sides.max(1) > size))).size:
            areas = random.uniform(_SMALLEST_AREA, 1, len(redrawn)) * size**2
            aspects = np.exp(random.uniform(np.log(3 / 4), np.log(4 / 3), len(redrawn)))
            sides[redrawn] = np.sqrt([areas * aspects, areas / aspects]).T.round()
        corners = random.integers(2 * (size - sides.astype(np.int64)) + 1) / 2  # on half pixels too
        boxes = np.stack([corners, corners + sides], axis=2)
        is_mirrored, is_grey = (random.random((count, 2)) < (self._flip_chance, _GREY_CHANCE)).T
        boxes[is_mirrored, 0] = boxes[is_mirrored, 0, ::-1]
        return np.column_stack([boxes.reshape(count, 4), is_grey])


def views_of(method: Method, kind: str) -> Predictor:
    """For `setup`: the function that makes views of a `kind`, which is `light`, `unflipped` or `protocol`."""
    return method.augment if kind == "protocol" else LightViews(method.new_draws("views"), flips=kind == "light")


def resized_crops(images: Tensor, boxes: Tensor) -> Tensor:
    """Each image's box, enlarged. A box is its left, right, top and bottom edge; one that runs backwards mirrors."""
    # Enlarged pixels at the border reach past the image, where `resample` has zeros. So the border is repeated
    # once, and the view gets a border too, which is cut off.
    starts, ends = boxes[:, 0::2], boxes[:, 1::2]
    half_pixel = (ends - starts) / (2 * images.shape[-1])
    windows = torch.stack([starts - half_pixel, ends + half_pixel], dim=2).flatten(1) + 0.5
    return resample(F.pad(images, (1, 1, 1, 1), mode="replicate"), windows)[:, :, 1:-1, 1:-1]


def rotated(images: Tensor, versions: int = 16) -> Tensor:
    """The first `versions` of OCM's 16 rotated versions of a batch, one after another.

    Neither half of an image, the left, the right or both are turned upside down in place. Each of those four is then
    turned whole, by no to three quarters.
    """
    left, right = images.tensor_split(2, dim=3)
    halves = [torch.cat([one, other], dim=3) for other in _both_ways(right) for one in _both_ways(left)]
    return torch.cat([halves[version // 4].rot90(version % 4, (2, 3)) for version in range(versions)])


def _both_ways(images: Tensor) -> tuple[Tensor, Tensor]:
    return images, images.flip(2, 3)
