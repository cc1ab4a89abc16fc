"""The image transforms, against Pillow and plain NumPy."""

import hashlib
import itertools
import pickle

import numpy as np
import pytest
from PIL import Image, ImageOps

import feedmill as fm
from feedmill import transforms as T

CHANNELS = [(), (1,), (2,), (3,), (4,)]
EVERY = {
    "normalize": T.normalize(0.5, 0.25, channels_first=True),
    "grey": T.grey(),
    "rgb": T.rgb(),
    "invert": T.invert(),
    "stretch": T.resize((5, 7)),
    "crop": T.resize((5, 7), fit="crop"),
    "pad": T.resize((5, 7), fit="pad"),
    "center_crop": T.center_crop((5, 7)),
    "random_crop": T.random_crop((5, 7), 2),
    "random_resized_crop": T.random_resized_crop((5, 7)),
    "random_flip": T.random_flip(),
    "affine": T.random_affine(30, 0.2, (0.5, 2), 10),
    "jitter": T.color_jitter(0.5, 0.5, 0.5, 0.2),
    "rand_augment": T.rand_augment(),
    "erasing": T.random_erasing(0.8),
    "upside_down": T.random_flip(vertical=True),
    "shorter": T.resize(6, fit="shorter", filter="bicubic"),
    "nearest": T.resize((5, 7), filter="nearest"),
}


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(1, 256, shape).astype(dtype)


def run(transform, images, seeds=None):
    seeds = np.arange(len(images)) if seeds is None else seeds
    return transform({"image": images}, seeds)["image"]


def pillow(image):
    return Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)


def assert_same(a, b):
    assert (a.dtype, a.shape) == (b.dtype, b.shape)
    assert a.tobytes() == b.tobytes()


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("channels", CHANNELS)
def test_the_schema_is_true_and_other_columns_are_untouched(name, channels):
    images = noise(6, 9, 11, *channels)
    if name in ("jitter", "rand_augment") and channels in [(2,), (4,)]:
        with pytest.raises(fm.SchemaError, match="after rgb"):
            fm.from_arrays(image=images).map(EVERY[name])
        return
    ds = pickle.loads(pickle.dumps(fm.from_arrays(image=images, other=images).map(EVERY[name])))
    field = ds.schema["image"]
    for rows in (slice(0), slice(1), slice(None)):
        batch = ds[rows]
        result = batch["image"]
        assert (result.dtype, result.shape) == (field.dtype, (len(images[rows]), *field.shape))
        assert result.flags.c_contiguous and result.flags.writeable
        assert_same(batch["other"], images[rows])
    assert_same(ds[4]["image"], ds[:]["image"][4])


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("channels", [(), (3,)])
def test_images_of_differing_size_fare_as_each_would_alone(name, channels):
    images = [noise(*size, *channels) for size in [(9, 11), (20, 8), (5, 7)]]
    result = run(EVERY[name], images)
    for seed, image in enumerate(images):
        assert_same(result[seed], run(EVERY[name], image[None], [seed])[0])
    ds = fm.from_arrays(image=images).map(EVERY[name])
    shape = ds.schema["image"].shape
    for count in (0, 1, 3):
        assert ds[:count]["image"].shape == ((count,) if None in shape else (count, *shape))


@pytest.mark.parametrize("name", EVERY)
def test_a_rows_frames_are_changed_alike(name):
    clips = noise(8, 3, 9, 11, 3)
    frames = [run(EVERY[name], clips[:, i]) for i in range(3)]
    assert_same(run(EVERY[name], clips), np.stack(frames, axis=1))
    uneven = run(EVERY[name], fm.Ragged.from_rows([c[: i % 4] for i, c in enumerate(clips)]))
    for i, clip in enumerate(uneven):
        assert_same(clip, np.stack(frames, axis=1)[i, : i % 4])


@pytest.mark.parametrize("name", EVERY)
def test_arguments_are_left_unchanged_and_need_not_be_contiguous(name):
    images = noise(4, 9, 22, 3)[:, :, ::2]
    assert_same(run(EVERY[name], images), run(EVERY[name], images.copy()))
    assert_same(images, noise(4, 9, 22, 3)[:, :, ::2])


@pytest.mark.usefixtures("each_kernel_set")
@pytest.mark.parametrize("channels", [*CHANNELS, (6,)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_normalize_is_its_formula_bit_for_bit(channels, dtype):
    images = noise(3, 17, 19, *channels, dtype=dtype)
    per_channel = np.linspace(0.1, 0.7, *channels or [1], dtype=np.float32)
    for mean, std in [(0, 1), (0.1307, 0.3081), (per_channel, 0.24), (0.48, per_channel)]:
        expected = (images.astype("f") / np.float32(255) - np.float32(mean)) / np.float32(std)
        assert_same(run(T.normalize(mean, std), images), expected)
        first = expected.transpose(0, 3, 1, 2) if channels else expected[:, None]
        assert_same(run(T.normalize(mean, std, channels_first=True), images), first)


@pytest.mark.parametrize("channels", CHANNELS)
def test_colours_equal_pillows(channels):
    images = noise(2, 64, 64, *channels)
    for transform, mode in [(T.grey(), "L"), (T.rgb(), "RGB")]:
        assert_same(run(transform, images), np.array([pillow(i).convert(mode) for i in images]))
    expected = 255 - images
    if channels in [(2,), (4,)]:
        expected[..., -1] = images[..., -1]
    assert_same(run(T.invert(), images), expected)


def test_other_pixel_types_keep_their_range():
    white = np.full((1, 4, 4, 3), 65535, np.uint16)
    assert_same(run(T.grey(), white), white[..., 0])
    assert_same(run(T.resize(2), white), white[:, :2, :2])
    assert not run(T.invert(), white).any()
    images = noise(2, 12, 9, 3)
    for transform in (T.grey(), T.resize(5)):
        result = run(transform, images.astype(np.float32))
        assert result.dtype == np.float32
        np.testing.assert_allclose(result, run(transform, images), atol=1.01)


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
@pytest.mark.parametrize("size", [(40, 20), (12, 60), (6, 6)])
@pytest.mark.parametrize("filter", ["bilinear", "bicubic", "nearest"])
def test_resizing_is_within_a_level_of_pillows(channels, size, filter):
    images, method = noise(2, *size, *channels), Image.Resampling[filter.upper()]
    shorter = [int(16 * side / min(size)) for side in size[::-1]]
    for fit, wanted, oracle in [
        ("stretch", (16, 20), lambda image: image.resize((20, 16), method)),
        ("crop", (16, 20), lambda image: ImageOps.fit(image, (20, 16), method)),
        ("pad", (16, 20), lambda image: ImageOps.pad(image, (20, 16), method)),
        ("shorter", 16, lambda image: image.resize(shorter, method)),
    ]:
        expected = np.array([oracle(pillow(image)) for image in images])
        result = run(T.resize(wanted, fit=fit, filter=filter), images)
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert np.abs(result - expected.astype(int)).max() <= (filter != "nearest")


@pytest.mark.usefixtures("each_kernel_set")
@pytest.mark.parametrize("dtype", [bool, np.int16, np.int64, np.float32])
def test_the_nearest_neighbour_keeps_values_of_any_type(dtype):
    images = noise(2, 12, 9)
    transform = T.resize((5, 20), filter="nearest")
    table = (np.arange(256) % 7 * (2**53 + 1) // 8191).astype(dtype)
    assert_same(run(transform, table[images]), table[run(transform, images)])


def test_a_sliver_survives_padding_and_cropping():
    sliver = np.full((1, 1, 999), 7, np.uint8)
    assert run(T.resize(3, fit="pad"), sliver)[0].tolist() == [[0] * 3, [7] * 3, [0] * 3]
    assert (run(T.resize(3, fit="crop"), sliver) == 7).all()
    assert (run(T.random_resized_crop(3), sliver) == 7).all()


def test_center_crop():
    images = noise(2, 9, 12, 3)
    assert_same(run(T.center_crop((4, 6)), images), images[:, 2:6, 3:9])


@pytest.mark.usefixtures("each_kernel_set")
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_random_crops_are_every_window_equally_often(dtype):
    image = np.arange(1, 61).astype(dtype).reshape(4, 5, 3)
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    windows = [padded[y : y + 4, x : x + 4].tobytes() for y in range(3) for x in range(4)]
    crops = run(T.random_crop(4, padding=1), np.stack([image] * 2400))
    counts = np.bincount([windows.index(crop.tobytes()) for crop in crops], minlength=12)
    assert counts.min() > 140 and counts.max() < 260


@pytest.mark.usefixtures("each_kernel_set")
@pytest.mark.parametrize("form", ["stack", "clips", "lists", "varying"])
def test_a_crop_and_a_flip_give_together_what_they_give_apart(form):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 3, 8, 9, 3), np.uint8)
    column = {
        "stack": pixels[:, 0],
        "clips": pixels,
        "lists": fm.Ragged(pixels[:, 0], [0, 5, 5, 22, 40]),
        "varying": [row[0, i % 3 :, i % 2 :] for i, row in enumerate(pixels)],
    }[form]
    cropped = fm.from_arrays(image=column).map(T.random_crop((6, 7), 2))
    together = cropped.map(T.random_flip()).map(T.random_flip())
    apart = cropped.map(lambda batch: batch).map(T.random_flip()).map(T.random_flip())
    loaders = [fm.Loader(dataset, 7, shuffle=True, seed=3) for dataset in (together, apart)]
    for ours, expected in zip(*loaders, strict=True):
        for row, other in zip(ours["image"], expected["image"], strict=True):
            np.testing.assert_array_equal(row, other)


def test_two_flips_draw_independently():
    images = noise(2000, 2, 9, 3)
    ds = fm.from_arrays(a=images, b=images)
    batch = ds.map(T.random_flip(column="a")).map(T.random_flip(column="b"))[:]
    flips = [(batch[name] != images).any(axis=(1, 2, 3)) for name in "ab"]
    assert_same(batch["a"], np.where(flips[0][:, None, None, None], images[:, :, ::-1], images))
    counts = np.bincount(flips[0] * 2 + flips[1])
    assert counts.min() > 420 and counts.max() < 580
    assert_same(ds.map(T.random_flip(column="a")).map(T.random_flip(column="b"))["b"], batch["b"])


def test_random_resized_crops_keep_to_their_bounds():
    # Each pixel holds its own place, and enlarging keeps the outermost ones.
    places = np.stack(np.mgrid[:60, :80], axis=2).astype(np.float32)
    transform = T.random_resized_crop(90, scale=(0.1, 0.4), ratio=(1, 2))
    crops = run(transform, np.stack([places] * 300))
    first, last = crops[:, 0, 0].round(), crops[:, -1, -1].round()
    heights, widths = (last - first + 1).T
    shares, ratios = heights * widths / 4800, widths / heights
    assert 0.09 < shares.min() < 0.12 and 0.38 < shares.max() < 0.42
    assert 0.95 < ratios.min() < 1.05 and 1.9 < ratios.max() < 2.1
    assert first.min(axis=0).tolist() == [0, 0] and last.max(axis=0).tolist() == [59, 79]


def test_a_random_resized_crop_that_cannot_fit_takes_the_centre():
    images = noise(3, 6, 30)
    transform = T.random_resized_crop(6, scale=(1, 1), ratio=(1, 1))
    assert_same(run(transform, images), images[:, :, 12:18])


@pytest.mark.usefixtures("each_kernel_set")
def test_pinned_augmentation():
    images = (np.arange(20 * 432) % 251).astype(np.uint8).reshape(20, 12, 12, 3)
    ds = fm.from_arrays(image=images).map(T.random_crop(12, 3)).map(T.random_flip())
    # A part as large as the result is not resampled, so Pillow's version does not matter.
    ds = ds.map(T.random_resized_crop(6, scale=(0.25, 0.25), ratio=(1, 1)))
    [batch] = fm.Loader(ds, 20, shuffle=True, seed=1)
    assert hashlib.sha256(batch["image"]).hexdigest()[:16] == "81e0e005d50a78a1"


def test_an_image_too_small_to_crop_is_named():
    ds = fm.from_arrays(image=[noise(9, 9), noise(8, 8), noise(3, 9)])
    with pytest.raises(fm.SchemaError, match=r"row 2: column 'image': random_crop .* \(3, 9\)"):
        ds.map(T.random_crop(6, padding=1))[[2, 0]]
    with pytest.raises(fm.SchemaError, match=r"at least \(10, 10\)"):
        fm.from_arrays(image=noise(2, 9, 9)).map(T.center_crop(10))


@pytest.mark.parametrize("name", [name for name in EVERY if name not in ("normalize", "erasing")])
@pytest.mark.parametrize(
    "column",
    [noise(2, 784), noise(2, 3, 32, 32), [b"\x89PNG", b""], fm.Ragged.from_rows([[1], [2, 3]])],
    ids=["flat", "channels-first", "bytes", "tokens"],
)
def test_what_is_no_image_is_refused(name, column):
    ds = fm.from_arrays(image=column)
    with pytest.raises(fm.SchemaError, match="needs .* but column 'image' is"):
        ds.map(EVERY[name])
    with pytest.raises(fm.SchemaError, match="needs .* but column 'image' is"):
        ds.map(lambda batch: batch).map(EVERY[name])[:]


def test_a_transform_that_was_not_called_is_explained():
    with pytest.raises(TypeError, match=r"map\(normalize\(...\)\)"):
        fm.from_arrays(image=np.zeros((1, 2, 2), np.uint8)).map(T.normalize)


def test_a_missing_column_and_missing_seeds_are_explained():
    with pytest.raises(fm.SchemaError, match="only 'picture'.*column="):
        fm.from_arrays(picture=noise(1, 2, 2)).map(T.grey())
    with pytest.raises(TypeError, match="random_flip is random"):
        T.random_flip()({"image": noise(1, 2, 2)})


@pytest.mark.parametrize(
    "make",
    [
        lambda: T.resize(0),
        lambda: T.resize(2.5),
        lambda: T.resize((2, 3, 3)),
        lambda: T.resize(2, fit="fill"),
        lambda: T.resize((2, 3), fit="shorter"),
        lambda: T.resize(2, filter="lanczos"),
        lambda: T.random_crop(2, padding=-1),
        lambda: T.random_resized_crop(2, scale=(0.5, 2)),
        lambda: T.random_resized_crop(2, ratio=(2, 1)),
        lambda: T.color_jitter(-0.1),
        lambda: T.color_jitter(hue=0.6),
        lambda: T.color_jitter(contrast=(2, 1)),
        lambda: T.random_affine(translate=2),
        lambda: T.random_affine(scale=(0, 1)),
        lambda: T.random_affine(scale=0.5),
        lambda: T.random_affine(shear=90),
        lambda: T.rand_augment(2, 31),
        lambda: T.random_erasing(1.5),
        lambda: T.normalize(std=0),
        lambda: T.normalize([0, 0], [1, 1, 1]),
        lambda: T.grey(column=["a", "b"]),
    ],
)
def test_bad_arguments_are_refused_at_once(make):
    with pytest.raises((TypeError, ValueError)):
        make()


def test_transformed_real_images_survive_a_round_trip(real_data, tmp_path):
    mnist = fm.open(real_data / "mnist", split="test").select(range(50))
    for number, chain in enumerate(itertools.permutations([T.invert(), T.rgb(), T.resize(14)], 2)):
        ds = mnist.map(chain[0]).map(chain[1])
        back = fm.open(fm.write(ds, tmp_path / f"{number}.tfrecord"))
        assert_same(back["image"], ds["image"])
        assert_same(back["label"], mnist["label"])
