"""The images that tuning scores."""

import numpy as np

from oclbench.data.canonical import is_held_out, is_scored
from support import noise, write_class_folders


def test_no_scored_image_is_also_trained_on():
    random = np.random.default_rng(0)
    for _ in range(10):
        distinct = noise(30, 8, seed=random.integers(1000))
        distinct[:15, 4] = 0  # alike in one line of pixels, and no more
        images, labels = distinct[random.integers(30, size=60)], np.arange(60) % 3
        held = is_held_out(labels, 0.3)
        has_twin = np.array([(images[~held] == image).all((1, 2, 3)).any() for image in images])
        assert (held & has_twin).any()
        assert np.array_equal(is_scored(images, labels, 0.3), held & ~has_twin)


def test_a_class_with_nothing_to_score_is_refused(bench, prepared, tmp_path):
    images, labels = noise(40, 16), np.arange(40) % 2
    images[labels == 1] = images[1]
    write_class_folders(tmp_path / "source/train", images, labels)
    write_class_folders(tmp_path / "source/test", noise(4, 16, seed=1), np.arange(4) % 2)
    prepared(tmp_path / "source")
    grid = "--protocol", "demo", "--dataset", "mine", "--buffer", "10", "--method", "er"
    status, printed = bench("run", *grid, "--set", "tasks=2", "validation=0.2")
    assert status == 2
    assert "identical to a training image" in printed
