"""RandAugment (Cubuk et al., 2020) with torchvision's 14 operations, for a whole batch at once on the device.

Each operation is some of a warp, a blend and a table of the 256 levels. Every image goes through all three, with
parameters that idle where its own operation has no part, so the device's work does not depend on the draw.
"""

import math
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from oclbench import AddOn, Method

STRONGEST = 30
OPERATIONS = (
    *("identity", "shear x", "shear y", "translate x", "translate y", "rotate"),
    *("brightness", "colour", "contrast", "sharpness"),
    *("posterise", "solarise", "auto-contrast", "equalise"),
)


class RandAugment:
    """Torchvision's RandAugment for a batch on the device. Make it in `setup`, with `self` as the owner.

    Each image gets `operations` of its own or, with `shared`, those of the whole batch.
    """

    def __init__(self, owner: Method | AddOn, operations: int, magnitude: int, *, shared: bool = False) -> None:
        self._draws = owner.new_draws(f"RandAugment {operations} {magnitude}")
        self._operations, self._magnitude, self._is_shared = operations, magnitude, shared
        settings = owner.settings
        moments = torch.tensor([settings.mean, settings.std], device=owner.device)[:, :, None, None]
        self._mean_and_std = moments if settings.standardise_first else None

    def __call__(self, images: Tensor) -> Tensor:
        if not (self._operations and len(images)):
            return images
        if self._mean_and_std is None:
            return self._of_pixels(images)
        mean, std = self._mean_and_std.unbind()
        return (self._of_pixels(images * std + mean) - mean) / std

    def _of_pixels(self, images: Tensor) -> Tensor:
        known, shape = recipes(self._magnitude, images.shape[-1]), (self._operations, len(images))
        own_shape = (self._operations, 1) if self._is_shared else shape
        drawn = self._draws(lambda random: known[np.broadcast_to(random.integers(len(known), size=own_shape), shape)])
        levels = (images.float().contiguous() * 255.999).clamp_(0, 255).floor_()
        for chosen in drawn.float():
            levels = operate(levels, chosen)
        return levels.to(images.dtype) / 255


@cache
def recipes(magnitude: int, size: int) -> NDArray[np.float64]:
    """The parameters of each operation in turn: a row with a positive sign, and one with a negative."""
    return np.array([_recipe(name, sign * magnitude / STRONGEST, size) for name in OPERATIONS for sign in (1, -1)])


def _recipe(name: str, strength: float, size: int) -> list[float]:
    shear, shift, angle = 0.3 * strength, 2 * int(150 / 331 * size * strength) / size, math.radians(30 * strength)
    warps: dict[str, list[float]] = {  # where each pixel comes from; the image spans −1 to 1
        "shear x": [1, shear, shear, 0, 1, 0],
        "shear y": [1, 0, 0, shear, 1, shear],
        "translate x": [1, 0, -shift, 0, 1, 0],
        "translate y": [1, 0, 0, 0, 1, -shift],
        "rotate": [math.cos(angle), -math.sin(angle), 0, math.sin(angle), math.cos(angle), 0],
    }
    blends = ("colour", "contrast", "sharpness")
    return [
        *warps.get(name, [1, 0, 0, 0, 1, 0]),
        1 + 0.9 * strength * (name in ("brightness", *blends)),
        *(-0.9 * strength * (name == each) for each in blends),
        2 ** round(4 * abs(strength)) if name == "posterise" else 1,
        255 * (1 - abs(strength)) if name == "solarise" else 256,
        name == "auto-contrast",
        name == "equalise",
    ]


def operate(levels: Tensor, chosen: Tensor) -> Tensor:
    """Applies one row of `recipes` to each image. Levels are whole numbers from 0 to 255."""
    warps, shares, of_tables = chosen.split([6, 4, 4], dim=1)
    grid = F.affine_grid(warps.reshape(-1, 2, 3), list(levels.shape), align_corners=False)
    levels = _blended(F.grid_sample(levels, grid, mode="nearest", align_corners=False), shares)
    index = levels.flatten(2).long()
    return _tables(levels, index, of_tables).gather(2, index).view_as(levels)


def _blended(levels: Tensor, shares: Tensor) -> Tensor:
    """Of the image, its grey version, its mean grey and a smoothed version."""
    own, of_grey, of_mean, of_smooth = shares[:, :, None, None].split(1, dim=1)
    red, green, blue = levels.split(1, dim=1)
    greys = (0.2989 * red + 0.587 * green + 0.114 * blue).floor_()
    rows = levels[..., :-2] + levels[..., 1:-1] + levels[..., 2:]
    sums = rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]
    smooth = levels.clone()
    smooth[..., 1:-1, 1:-1] = sums.add_(levels[..., 1:-1, 1:-1], alpha=4).div_(13).round_()
    rest = smooth.mul_(of_smooth).add_(of_grey * greys + of_mean * greys.mean((2, 3), keepdim=True))
    return rest.add_(own * levels).clamp_(0, 255).floor_()


def _tables(levels: Tensor, index: Tensor, parameters: Tensor) -> Tensor:
    """For each image and channel, what each level becomes."""
    quantum, threshold, stretches, equalises = parameters[:, :, None].split(1, dim=1)
    every = torch.arange(256, dtype=levels.dtype, device=levels.device)
    lowest, highest = (each[:, :, None] for each in (levels.amin((2, 3)), levels.amax((2, 3))))
    stretched = ((every - lowest) * (255 / (highest - lowest).clamp_min(1))).floor_()

    counts = index.new_zeros(*index.shape[:2], 256).scatter_add_(2, index, index.new_ones(()).expand_as(index))
    below = counts.cumsum(2) - counts
    per_level = below.gather(2, highest.long()) // 255
    equalised = (below + per_level // 2).to(levels.dtype).div_(per_level.clamp_min(1)).floor_()

    tables = torch.where(every >= threshold, 255 - every, (every / quantum).floor_() * quantum)
    tables = torch.where((stretches > 0) & (highest > lowest), stretched, tables)
    return torch.where((equalises > 0) & (per_level > 0), equalised, tables).clamp_(0, 255)
