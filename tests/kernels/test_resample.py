"""The resampler against Pillow, and the JPEG header's parser against its twin."""

import numpy as np
import pytest
from image_files import noise, oriented, saved
from PIL import Image

from feedmill.kernels import twins
from feedmill.kernels.codes import FILTERS


def random_axis(rng, side):
    length = rng.integers(1, side + 1)
    low, high = np.sort(rng.uniform(0, length, 2)) if rng.random() < 0.2 else (0, length)
    size = length if rng.random() < 0.2 else rng.integers(1, 70)
    offset, extent = rng.integers([-9, 1], 60) if rng.random() < 0.4 else (0, size)
    flips = rng.integers(2, size=2)
    start = rng.integers(side - length + 1)
    return [start, length, flips[0], low, high, size, offset, extent, flips[1]]


def by_pillow(image, axes, filter):
    start, length, flips, low, high, size, offset, extent, flips_after = axes[::-1].T

    def cut(image, start, length, flips):
        image = image.crop((*start, *start + length))
        for flip in np.flatnonzero(flips).tolist():
            image = image.transpose(flip)
        return image

    part = cut(Image.fromarray(image), start, length, flips)
    method = Image.Resampling[filter.upper()]
    resized = part.resize(size.astype(int).tolist(), method, (*low, *high))
    return np.asarray(cut(resized, offset, extent, flips_after))


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize("channels", [1, 3])
def test_any_cut_scale_and_flip_is_within_a_level_of_pillows(run, channels, filter):
    rng = np.random.default_rng(channels)
    for _ in range(150):
        size = rng.integers(1, rng.choice([8, 60, 300]), 2)
        image = rng.integers(0, 256, (*size, 3)[: 2 + channels // 3], np.uint8)
        axes = np.array([random_axis(rng, side) for side in size], float)
        expected = by_pillow(image, axes, filter)
        out = np.full(expected.shape, 77, np.uint8)
        run.resample_images(
            (image,), size[None], channels, axes[None], FILTERS.index(filter), (out,)
        )
        assert np.abs(out - expected.astype(int)).max() <= (filter != "nearest"), axes


@pytest.mark.parametrize("wrong", [(0, -1), (0, 1), (1, 9), (3, np.nan), (4, 9), (5, 0), (7, 5)])
def test_axes_that_do_not_fit_are_refused(native, wrong):
    axes = np.array([[[0, 8, 0, 0, 8, 4, 0, 4, 0]] * 2], float)
    axes[0, 1, wrong[0]] = wrong[1]
    with pytest.raises(ValueError, match="do not fit"):
        native.resample_images((noise(8, 8),), np.array([[8, 8]]), 1, axes, 1, (noise(4, 4),))


def headers(run, files):
    out = np.full((len(files), 4), -1)
    run.read_jpeg_headers(tuple(files), out)
    return out.tolist()


def test_jpeg_headers(run):
    xmp = b'<x tiff:Orientation="6"/>'
    files = [oriented(noise(5, 7, 3), orientation, "jpeg") for orientation in (1, 3)]
    files += [saved(noise(9, 2), "jpeg", xmp=xmp), saved(noise(9, 2)), b""]
    assert headers(run, files) == [[5, 7, 3, 0], [5, 7, 3, 1], [9, 2, 1, 1], [0] * 4, [0] * 4]


def test_damaged_jpeg_headers_are_read_alike(native):
    rng, sound = np.random.default_rng(0), oriented(noise(5, 7, 3), 1, "jpeg")[:260]
    files = [sound[:size] for size in range(len(sound))]
    for at in range(len(sound)):
        files += [sound[:at] + bytes([v]) + sound[at + 1 :] for v in (0, 255, rng.integers(256))]
    assert headers(native, files) == headers(twins, files)
