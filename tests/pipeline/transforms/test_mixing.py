"""Erasing and mixing. An integration test compares their draws with torchvision's."""

import numpy as np
import pytest
from image_files import noise

import feedmill as fm
from feedmill import transforms as T

EITHER = pytest.mark.parametrize("mix", [T.mixup, T.cutmix])


def shades(count, dtype=np.float32):
    """Each image is all over ten times its label."""
    images = np.zeros((count, 12, 12, 3), dtype) + 10 * np.arange(count, dtype=dtype).reshape(
        -1, 1, 1, 1
    )
    return fm.from_arrays(image=images, label=np.arange(count))


@EITHER
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_labels_tell_what_is_in_the_images(mix, dtype):
    ds = shades(20, dtype).map(mix(1, 20)).map(T.cutmix(1, 20) if mix is T.cutmix else mix(1, 20))
    assert ds.schema["label"] == fm.Field("float32", 20)
    own_shares = set()
    for batch in fm.Loader(ds.select(range(20)), 5, shuffle=True):
        assert (batch["image"].dtype, batch["label"].dtype) == (dtype, np.float32)
        np.testing.assert_allclose(batch["label"].sum(axis=1), 1, rtol=1e-6)
        own_shares.add(batch["label"].max())
    assert len(own_shares) == 4
    for batch in fm.Loader(shades(20, dtype).map(mix(1, 20)), 5, shuffle=True):
        expected = batch["label"] @ np.arange(0, 200, 10)
        np.testing.assert_allclose(batch["image"].mean(axis=(1, 2, 3)), expected, atol=0.501)
    assert ds[3]["label"][3] == 1 and ds[:0]["label"].shape == (0, 20)


@EITHER
@pytest.mark.parametrize("shuffle", [False, True, "blocks"])
def test_rows_that_only_pad_are_not_mixed_in(mix, shuffle):
    plain = shades(11).map(lambda batch: batch | {"row": batch["label"]})
    for ds in (
        plain.map(mix(5, 11)),
        fm.concat([plain.map(mix(5, 11)), plain.select([]).map(mix(4, 11))]),
    ):
        *_, batch = fm.Loader(ds, 7, shuffle=shuffle, remainder="pad")
        valid, alone = batch["_valid"], np.eye(11)[batch["row"]]
        assert valid.sum() == 4 and (batch["label"][valid] != alone[valid]).any()
        totals = batch["label"][valid].sum(axis=0)
        np.testing.assert_allclose(totals, alone[valid].sum(axis=0), atol=1e-6)
        np.testing.assert_array_equal(batch["label"][~valid], alone[~valid])


@EITHER
def test_what_cannot_be_mixed_is_refused(mix):
    masked = shades(3).map(lambda batch: batch | {"m": batch["image"]}).with_targets(masks="m")
    with pytest.raises(fm.SchemaError, match=r"cannot mix the targets \['m'\]"):
        masked.map(mix(1, 3))
    assert masked.select_columns(["image", "label"]).map(mix(1, 3))[:]["label"].shape == (3, 3)
    with pytest.raises(fm.SchemaError, match="images of one size"):
        fm.from_arrays(image=[noise(3, 4), noise(4, 4)], label=[0, 1]).map(mix(1, 2))
    with pytest.raises(fm.SchemaError, match="row 2.*the label 2"):
        shades(3).map(mix(1, 2))[:]
    with pytest.raises(ValueError, match="alpha"):
        mix(0, 3)


@pytest.mark.usefixtures("each_kernel_set")
def test_erasing_takes_one_rectangle_with_channels_first_or_last():
    images = noise(30, 14, 19, 3) | 1
    ds = fm.from_arrays(image=images)
    last = ds.map(T.random_erasing(1))["image"]
    for image, original in zip(last, images, strict=True):
        is_erased = (image == 0).any(axis=2)
        assert (is_erased == np.outer(is_erased.any(axis=1), is_erased.any(axis=0))).all()
        assert is_erased.any() and (image == original * ~is_erased[..., None]).all()
    normalized = ds.map(T.normalize(channels_first=True))
    for before in (normalized, normalized.map(dict)):
        first = before.map(T.random_erasing(1))["image"]
        np.testing.assert_array_equal(first, last.transpose(0, 3, 1, 2) / np.float32(255))


def test_a_full_recipe_is_the_same_on_any_threads_and_after_a_resume():
    ds = fm.from_arrays(image=noise(40, 20, 24, 3), label=np.arange(40) % 5)
    steps = [T.random_resized_crop(16), T.color_jitter(0.4, 0.4, 0.4, 0.1), T.rand_augment()]
    for step in [*steps, T.random_affine(10), T.normalize(), T.random_erasing(), T.mixup(1, 5)]:
        ds = ds.map(step)
    first, threaded, resumed = (fm.Loader(ds, 8, shuffle=True, workers=n) for n in (0, 3, 1))
    batches = iter(first)
    expected = [next(batches)]
    resumed.load_state_dict(first.state_dict())
    expected += batches
    np.testing.assert_equal(list(threaded), expected)
    np.testing.assert_equal(list(resumed), expected[1:])
    assert not np.array_equal(next(iter(threaded))["image"], expected[0]["image"])
