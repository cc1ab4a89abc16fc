import math

import numpy as np
import pytest

import feedmill as fm
from feedmill import transforms

RNG = np.random.default_rng(0)


def check(found, values, axis=None):
    for key in ("min", "max", "mean", "std"):
        expected = getattr(np, f"nan{key}")(np.asarray(values, np.float64), axis)
        np.testing.assert_allclose(found[key], expected, 1e-7)
        assert np.shape(found[key]) == expected.shape


@pytest.mark.parametrize(
    "values",
    [
        RNG.normal(1e9, 1, 20_000),
        RNG.integers(-128, 128, 9000).astype(np.int8),
        RNG.random(9000) < 0.1,
        np.sort(RNG.normal(0, 100, 9000)).astype(np.float16),
        np.append(np.full(5000, math.nan), RNG.random(5000)),
    ],
    ids=["far from zero", "int8", "bool", "float16", "a whole batch of NaN"],
)
def test_numbers(values):
    found = fm.from_arrays(x=values).statistics("x")
    check(found, values)
    assert (found["missing"], found["count"]) == (np.isnan(values).sum(), np.isfinite(values).sum())


def test_empty_rows_and_nan_are_missing():
    found = fm.from_arrays(x=[[1.0, 2.0], [], [math.nan], [6.0]]).statistics("x")
    assert (found["count"], found["missing"], found["mean"]) == (2, 2, 3)
    for ds in (fm.from_arrays(x=[None, None]), fm.from_arrays(x=[1]).select([])):
        found = ds.statistics("x")
        assert found["count"] == 0
        assert all(math.isnan(found[key]) for key in ("min", "max", "mean", "std"))


def test_images_by_channel_and_vectors_by_feature():
    images = RNG.integers(0, [50, 150, 256], (5000, 6, 8, 3), np.uint8)
    ds = fm.from_arrays(image=images, grey=images[..., 0], vector=images[:, 0, :, 1])
    check(ds.statistics("image"), images, (0, 1, 2))
    check(ds.statistics("grey"), images[..., 0])
    check(ds.statistics("vector"), images[:, 0, :, 1], 0)
    assert ds.statistics("image")["count"] == 5000
    planes = ds.map(transforms.normalize(channels_first=True))
    check(planes.statistics("image"), planes["image"], (0, 2, 3))


def test_every_pixel_of_images_of_many_sizes_counts_alike():
    images = [RNG.integers(0, 20 * n, (n, 5, 3), np.uint8) for n in range(1, 9)]
    check(fm.from_arrays(image=images).statistics("image"), np.concatenate(images), (0, 1))


def test_text_is_refused():
    with pytest.raises(fm.SchemaError, match="needs real numbers, but column 'x'"):
        fm.from_arrays(x=["a"]).statistics("x")
