import colorsys
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as vision

from oclbench.training.interface.augmentation import (
    Augmentation,
    draw_crops,
    draw_jitter,
    draw_shifts,
    grey,
    jitter,
    resample,
    shift_hue,
)
from support import learner_of, spec_of

IMAGES = torch.rand(16, 3, 32, 32, generator=torch.Generator().manual_seed(0))
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "standardise_first": True}


def tensor(array):
    return torch.tensor(array, dtype=torch.float32)


def box(window):
    """Top, left, height and width, and whether the window is mirrored."""
    first, last, top, bottom = map(int, window)
    return (top, min(first, last), bottom - top + 1, abs(last - first) + 1), first > last


def test_shifts_are_torchvisions_pad_crop_and_flip():
    windows = draw_shifts(np.random.default_rng(0), 16, 32, shared=False)
    for image, window, ours in zip(IMAGES, windows, resample(IMAGES, tensor(windows)), strict=True):
        (top, left, _, _), mirrored = box(window)
        expected = vision.crop(vision.pad(image, [4]), top + 4, left + 4, 32, 32)
        torch.testing.assert_close(ours, vision.hflip(expected) if mirrored else expected, atol=1e-5, rtol=0)


def test_crops_are_a_crop_and_a_resize_with_aligned_corners():
    windows = draw_crops(np.random.default_rng(0), 16, 32)
    for image, window, ours in zip(IMAGES, windows, resample(IMAGES, tensor(windows)), strict=True):
        place, mirrored = box(window)
        expected = F.interpolate(vision.crop(image, *place)[None], 32, mode="bilinear", align_corners=True)[0]
        torch.testing.assert_close(ours, vision.hflip(expected) if mirrored else expected, atol=1e-5, rtol=0)


@given(st.floats(-0.5, 0.5))
def test_hue_is_torchvisions(turn):
    images = torch.cat([IMAGES[:2], IMAGES[:1].round(), grey(IMAGES[:1]).expand(1, 3, 32, 32)])
    ours = shift_hue(images, torch.full((4,), turn))
    torch.testing.assert_close(ours, vision.adjust_hue(images, turn), atol=1e-5, rtol=0)


def test_jitter_is_torchvisions_four_adjustments_in_any_order():
    adjust = [vision.adjust_brightness, vision.adjust_saturation, vision.adjust_contrast]
    orders = set()
    for seed in range(120):
        before, turns, after = draw_jitter(np.random.default_rng(seed), 2)
        ours = jitter(IMAGES[:2], tensor(before), tensor(turns), tensor(after))
        for row in range(2):
            expected, order = IMAGES[row], []
            for shares in [*before[row].reshape(3, 3), None, *after[row].reshape(3, 3)]:
                if shares is None:
                    expected, order = vision.adjust_hue(expected, turns[row, 0]), [*order, 3]
                elif shares[0] != 1:
                    kind = 1 if shares[1] else 2 if shares[2] else 0
                    assert 0.6 <= shares[0] <= 1.4
                    expected, order = adjust[kind](expected, shares[0]), [*order, kind]
            orders.add(tuple(order))
            torch.testing.assert_close(ours[row], expected, atol=5e-4, rtol=0)  # its grey has 0.2989 for 0.299
    assert orders == set(itertools.permutations(range(4)))


def plainly_jittered(pixels, before, turn, after):
    """Rows of RGB through the four real adjustments alone, and their order. All but the hue's end with a clip."""
    order = []
    for shares in [*before.reshape(3, 3), None, *after.reshape(3, 3)]:
        if shares is None:
            hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
            pixels = np.array([colorsys.hsv_to_rgb((hue + turn) % 1, *rest) for hue, *rest in hsv])
            order.append("hue")
        elif shares[0] != 1:
            greys = pixels @ [[0.299], [0.587], [0.114]]
            order.append("saturation" if shares[1] else "contrast" if shares[2] else "brightness")
            towards = {"brightness": 0, "saturation": greys, "contrast": greys.mean()}[order[-1]]
            pixels = (shares[0] * pixels + (1 - shares[0]) * towards).clip(0, 1)
    return pixels, tuple(order)


def test_standardised_images_are_not_clipped_before_the_first_adjustment():
    augment = learner_of(augmentation="full", **IMAGENET).method.augment
    images, orders = (IMAGES[:1, :, :6, :6] - 0.45) / 0.225, set()
    for seed in range(120):
        before, turns, after = draw_jitter(np.random.default_rng(seed), 1)
        whole_image, jittered_not_grey = [[0, 5, 0, 5]], [[1, 0]]
        drawn = np.hstack([whole_image, before, turns, after, jittered_not_grey], dtype=np.float32)
        augment._draw = lambda *_, drawn=drawn: drawn
        expected, order = plainly_jittered(images[0].flatten(1).T.double().numpy(), before, turns.item(), after)
        assert augment(images)[0].flatten(1).T.numpy() == pytest.approx(expected, abs=2e-5)
        orders.add(order)
    assert len(orders) == 24


@pytest.mark.parametrize(
    ("changed", "is_revised"),
    [
        ({}, True),
        ({"mean": (0, 0, 0.1), "std": (1, 1, 1)}, True),
        ({"mean": (0, 0, 0), "std": (1, 0.9, 1)}, True),
        ({"mean": (0, 0, 0), "std": (1, 1, 1)}, False),
        ({"mean": (-1, -1, -1), "std": (2, 2, 3)}, False),
        ({"standardise_first": False}, False),
        ({"augmentation": "partial"}, False),
    ],
)
def test_only_runs_that_jitter_outside_the_unit_range_have_its_revision(changed, is_revised):
    revisions = spec_of(**{"augmentation": "full"} | IMAGENET | changed).setup.revisions
    assert ("jitter" in revisions) == is_revised


def test_crop_draws_stay_inside_and_span_the_stated_ranges():
    boxes = [box(window) for window in draw_crops(np.random.default_rng(0), 5000, 64)]
    top, left, height, width = np.array([place for place, _ in boxes]).T
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 64, 64)
    assert (height * width).min() / 64**2 == pytest.approx(0.2, abs=0.01)
    assert ((width / height).min(), (width / height).max()) == pytest.approx((3 / 4, 4 / 3), abs=0.04)
    assert np.mean([mirrored for _, mirrored in boxes]) == pytest.approx(0.5, abs=0.03)


def test_only_partial_shares_one_offset():
    def offsets(shared):
        return {box(window)[0][:2] for window in draw_shifts(np.random.default_rng(0), 2000, 32, shared=shared)}

    assert len(offsets(True)) == 1
    assert offsets(False) == set(itertools.product(range(-4, 5), repeat=2))


def test_full_jitters_four_in_five_and_greys_one_in_five():
    colour = torch.tensor([0.6, 0.4, 0.2])
    pixels = Augmentation("full", np.random.default_rng(0))(colour.view(1, 3, 1, 1).expand(4000, 3, 8, 8))[:, :, 4, 4]
    assert (pixels.std(dim=1) < 1e-6).float().mean() == pytest.approx(0.2, abs=0.02)
    assert ((pixels - colour).abs().amax(dim=1) < 1e-5).float().mean() == pytest.approx(0.2 * 0.8, abs=0.02)


@pytest.mark.parametrize("kind", ["crop-flip", "partial", "full"])
def test_each_use_is_a_new_view_and_the_input_is_untouched(kind):
    augment, images = Augmentation(kind, np.random.default_rng(0)), IMAGES.clone()
    first, second = augment(images), augment(images)
    assert torch.equal(images, IMAGES)
    assert not torch.equal(first, second)
    assert torch.equal(first, Augmentation(kind, np.random.default_rng(0))(images))
