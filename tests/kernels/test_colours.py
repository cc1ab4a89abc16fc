"""The kernels that change colours and warp, against their twins."""

import numpy as np
import pytest

from feedmill.codecs.resampling import shapes_of
from feedmill.kernels import twins
from feedmill.kernels.codes import Adjustment

AMOUNTS = {"HUE": (-0.5, 0.5), "POSTERIZE": (1, 9), "SOLARIZE": (0, 260)}


def images_of(rng, channels):
    sizes = [(1, 1), (2, 9), (9, 2), (3, 3), *rng.integers(1, 70, (20, 2))]
    ranges = np.sort(rng.integers(0, 256, (len(sizes), 2)))
    return [
        rng.integers(low, high + 1, (*size, channels), np.uint8)
        for size, (low, high) in zip(sizes, ranges, strict=True)
    ]


def changed(kernel, images, *arguments):
    copies = tuple(image.copy() for image in images)
    kernel(copies, shapes_of(copies), *arguments)
    return np.concatenate([copy.ravel() for copy in copies])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", Adjustment, ids=lambda kind: kind.name)
@pytest.mark.parametrize("run", ["c", "portable-c"], indirect=True)
def test_colours_equal_the_twins(run, kind, channels):
    rng = np.random.default_rng(kind)
    images = images_of(rng, channels)
    kinds = np.full((len(images), 2), kind.value)
    amounts = rng.uniform(*AMOUNTS.get(kind.name, (0, 2.5)), kinds.shape)
    expected = changed(twins.adjust_colours, images, kinds, amounts)
    np.testing.assert_array_equal(changed(run.adjust_colours, images, kinds, amounts), expected)


@pytest.mark.parametrize("pixel_size", [1, 3, 8])
def test_warps_equal_the_twins(native, pixel_size):
    rng = np.random.default_rng(pixel_size)
    images = images_of(rng, pixel_size)
    steps = (rng.normal([1, 0, 0, 0, 1, 0], [0.5, 0.5, 5] * 2, (len(images), 6)) * 65536).astype(
        int
    )
    steps[4] = rng.integers(-(2**46), 2**46, 6)
    expected = changed(twins.warp_images, images, steps)
    np.testing.assert_array_equal(changed(native.warp_images, images, steps), expected)
    assert 0.1 < (expected == 0).mean() < 0.9


@pytest.mark.parametrize("shape", [(4, 5, 3), (4, 4, 0), (-4, -4, 3), (2**62, 4, 3), (4, 4, 1)])
def test_shapes_that_do_not_fit_are_refused(native, shape):
    images, shapes = (np.zeros((4, 4, 3), np.uint8),), np.array([shape])
    with pytest.raises(ValueError, match="do not fit"):
        native.warp_images(images, shapes, np.zeros((1, 6), np.int64))
    with pytest.raises(ValueError, match="do not fit"):
        native.adjust_colours(images, shapes, np.ones((1, 1), np.int64), np.ones((1, 1)))
