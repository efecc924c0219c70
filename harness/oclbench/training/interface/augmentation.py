"""The protocols' augmentations. The host draws each image's parameters; the device applies them in bulk.

Every call runs the same operations whatever is drawn, so a step's shapes depend on its batch sizes alone.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from oclbench.training.device import upload
from oclbench.training.graphs.tape import decide

Floats = NDArray[np.float64]
Blend = Callable[[Tensor, Tensor], Tensor]

KINDS = ("none", "crop-flip", "partial", "mild", "full")  # `mild` is a resized crop and a flip; no protocol has it
_PADDING = 4
_CROP_TRIES = 10
_MILD_AREA = 0.6
_JITTER_CHANCE, _GREY_CHANCE = 0.8, 0.2
_HUE = 3  # 0 to 2 are brightness, saturation and contrast, as the columns of `blend`


def resample(images: Tensor, windows: Tensor) -> Tensor:
    """Stretches a window of each image over its whole size: bilinear, corners aligned, zeros outside.

    A row of `windows` holds the pixel coordinates of the first and last column, then of the first and
    last row. A window that runs backwards mirrors the image, so crops, shifts and flips are one operation.
    """
    size = images.shape[-1]
    ends = windows * (2 / max(size - 1, 1)) - 1
    along = torch.linspace(0, 1, size, device=images.device)
    columns, rows = torch.lerp(ends[:, 0::2, None], ends[:, 1::2, None], along).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(columns[:, None, :], rows[:, :, None]), dim=3)
    return F.grid_sample(images, grid, mode="bilinear", padding_mode="zeros", align_corners=True)


def grey(images: Tensor) -> Tensor:
    """Each image's grey level, as one channel."""
    red, green, blue = images.chunk(3, dim=1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def blend(images: Tensor, shares: Tensor) -> Tensor:
    """Mixes each image, its grey version and its mean grey, by the three columns of `shares`.

    With a factor f, brightness is (f, 0, 0), saturation (f, 1 − f, 0) and contrast (f, 0, 1 − f).
    """
    own, of_grey, of_mean = shares[:, :, None, None].split(1, dim=1)
    greys = grey(images)
    rest = torch.addcmul(of_mean * greys.mean((2, 3), keepdim=True), of_grey, greys)
    return torch.addcmul(rest, own, images).clamp_(0, 1)


def blend_unless_idle(images: Tensor, shares: Tensor) -> Tensor:
    """The same, but a factor of 1 leaves an image as it is, where `blend` would still clip it to [0, 1]."""
    return torch.where(shares[:, :1, None, None] == 1, images, blend(images, shares))


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Rotates each image's HSV hue by a fraction of a full turn."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    from_green_or_blue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = torch.where(value == red, green - blue, from_green_or_blue) / chroma.clamp_min(1e-12)
    # Red, green and blue peak a third of a turn apart; each falls off with its distance from the hue.
    peaks = torch.arange(0, 6, 2, device=images.device).view(1, 3, 1, 1)
    turned = (sixths + (6 * turns.view(-1, 1, 1, 1) - peaks + 3)).div_(6)
    distance = turned.sub_(turned.floor()).sub_(0.5).abs_().mul_(6)
    return torch.addcmul(value, chroma, distance.sub_(1).clamp_(0, 1), value=-1)


class Augmentation:
    """Called on images in [0, 1], it returns a random view of each."""

    _blend = staticmethod(blend)

    def __init__(self, kind: str, random: np.random.Generator) -> None:
        if kind not in KINDS:
            raise ValueError(f"no augmentation is called '{kind}'. Choose from: {', '.join(KINDS)}")
        self._kind = kind
        self._random = random

    def __call__(self, images: Tensor) -> Tensor:
        count, size = len(images), images.shape[-1]
        if self._kind == "none" or not count:
            return images
        drawn = upload(decide(lambda: self._draw(count, size)), images.device).to(images.dtype)
        if self._kind != "full":
            return resample(images, drawn)
        crops, before_hue, turns, after_hue, chances = drawn.split([4, 9, 1, 9, 2], dim=1)
        is_jittered, is_grey = chances.bool()[:, :, None, None].split(1, dim=1)
        images = resample(images, crops)
        images = torch.where(is_jittered, jitter(images, before_hue, turns, after_hue, self._blend), images)
        return torch.where(is_grey, grey(images), images)

    def _draw(self, count: int, size: int) -> NDArray[np.float32]:
        """A row of parameters for each image."""
        if self._kind == "mild":
            return draw_crops(self._random, count, size, _MILD_AREA).astype(np.float32)
        if self._kind != "full":
            return draw_shifts(self._random, count, size, shared=self._kind == "partial").astype(np.float32)
        drawn = [draw_crops(self._random, count, size), *draw_jitter(self._random, count)]
        chances = self._random.random((count, 2)) < (_JITTER_CHANCE, _GREY_CHANCE)
        return np.hstack([*drawn, chances], dtype=np.float32)


class UnboundedAugmentation(Augmentation):
    """An augmentation of images of any range. As in kornia, only a blend that changes them clips them."""

    _blend = staticmethod(blend_unless_idle)


def jitter(images: Tensor, before_hue: Tensor, turns: Tensor, after_hue: Tensor, stage: Blend = blend) -> Tensor:
    for shares in before_hue.split(3, dim=1):
        images = stage(images, shares)
    images = shift_hue(images, turns)
    for shares in after_hue.split(3, dim=1):
        images = stage(images, shares)
    return images


def draw_shifts(random: np.random.Generator, count: int, size: int, *, shared: bool) -> Floats:
    """Windows for zero-padding by 4 and cropping back; one offset for all if `shared`."""
    corners = random.integers(-_PADDING, _PADDING + 1, (1 if shared else count, 2))
    return _windows(random, np.broadcast_to(corners, (count, 2)), np.full((count, 2), size))


def draw_crops(random: np.random.Generator, count: int, size: int, smallest: float = 0.2) -> Floats:
    """Windows of at least the `smallest` share of the area and an aspect of 3/4 to 4/3, by kornia's rules."""
    areas = random.uniform(smallest, 1, (count, _CROP_TRIES)) * size**2
    aspects = np.exp(random.uniform(np.log(3 / 4), np.log(4 / 3), (count, _CROP_TRIES)))
    tries = np.sqrt(np.stack([areas * aspects, areas / aspects], axis=2)).round().astype(np.int64)
    fits = (tries.min(axis=2) > 0) & (tries.max(axis=2) < size)
    first_fit = tries[np.arange(count), fits.argmax(axis=1)]
    sides = np.where(fits.any(axis=1, keepdims=True), first_fit, (size, round(size * 3 / 4)))
    return _windows(random, random.integers(0, size - sides + 1), sides)


def draw_jitter(random: np.random.Generator, count: int) -> tuple[Floats, Floats, Floats]:
    """Three blends before the hue shift, the shift, and three blends after it; three of the six do nothing.

    The factors are each image's own. The order of the four adjustments is shared by the batch.
    """
    order = random.permutation(4).tolist()
    shares = np.zeros((count, 7, 3))
    shares[:, :, 0] = 1
    for stage, adjustment in enumerate(order, start=3 - order.index(_HUE)):
        if adjustment != _HUE:
            factors = random.uniform(0.6, 1.4, count)
            shares[:, stage, adjustment] = 1 - factors
            shares[:, stage, 0] = factors
    return (
        shares[:, :3].reshape(count, 9),
        random.uniform(-0.1, 0.1, (count, 1)),
        shares[:, 4:].reshape(count, 9),
    )


def _windows(random: np.random.Generator, corners: NDArray[np.int64], sides: NDArray[np.int64]) -> Floats:
    """Windows for `resample` from (x, y) corners and sides, half of them mirrored."""
    windows = np.stack([corners, corners + sides - 1], axis=2).astype(np.float64)
    mirrored = random.random(len(windows)) < 0.5
    windows[mirrored, 0] = windows[mirrored, 0, ::-1]
    return windows.reshape(-1, 4)
