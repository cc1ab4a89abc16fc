"""Crops and resizes that run inside the decoder give what they give after it."""

import cProfile
import hashlib
import itertools
import pstats

import numpy as np
import pytest
from image_files import noise, opened, oriented, put, saved
from PIL import Image, ImageOps
from tfrecord_tools import example, save

import feedmill as fm
from feedmill import kernels, limits
from feedmill import transforms as T
from feedmill.formats.images import survey

RECIPE = [T.random_resized_crop(24), T.random_flip()]
CHAINS = {
    "training": [T.rgb(), *RECIPE, T.normalize(channels_first=True)],
    "evaluation": [T.resize(28, fit="shorter", filter="bicubic"), T.center_crop(24)],
    "varying": [T.random_flip(), T.resize(9, fit="shorter"), T.random_flip(vertical=True)],
    "padded": [T.random_flip(), T.random_crop(30, 9), T.random_flip(), T.random_crop((3, 20))],
    "twice": [T.random_crop(17), T.resize((20, 40), fit="pad"), T.random_flip(), T.resize(8)],
    "grey": [T.grey(), T.resize(12, fit="crop", filter="nearest")],
}


def photo(height, width, seed=0):
    """Smooth with some grain, so that a shift of one pixel shows."""
    coarse = Image.fromarray(noise(height // 8 + 1, width // 8 + 1, 3, seed=seed))
    return np.asarray(coarse.resize((width, height))) // 8 * 7 + noise(height, width, 3, bits=5)


def odd_files():
    kinds = [{"subsampling": number} for number in range(3)]
    kinds += [{"progressive": True}, {"keep_rgb": True}, {"restart_marker_blocks": 3}]
    files = [saved(photo(41 + 9 * i, 83 - 7 * i), "jpeg", **kind) for i, kind in enumerate(kinds)]
    image = Image.fromarray(photo(50, 37))
    files += [saved(image.convert(mode), "jpeg") for mode in ("L", "CMYK")]
    files += [oriented(photo(33, 60), 6, "jpeg"), saved(image), saved(image, "webp")]
    return [*files, files[2].replace(b"\xff\xda", b"stray\xff\xda", 1), files[0] + b"trailer"]


def folder_of(root, blobs):
    return put(root, {f"{row}.jpg": blob for row, blob in enumerate(blobs)})


def records_of(root, blobs):
    return save(root / "a.tfrecord", *(example(image=[blob], label=[1]) for blob in blobs))


def mapped(dataset, steps, apart=False):
    for step in steps:
        dataset = (dataset.map(lambda batch: batch) if apart else dataset).map(step)
    return dataset


def assert_same_epoch(dataset, other, seed=0):
    loaders = [fm.Loader(d, 7, shuffle=True, seed=seed, workers=0) for d in (dataset, other)]
    for ours, expected in zip(*loaders, strict=True):
        assert ours["image"].shape == expected["image"].shape
        for image, wanted in zip(ours["image"], expected["image"], strict=True):
            np.testing.assert_array_equal(image, wanted, strict=True)


@pytest.mark.parametrize("name", CHAINS)
def test_fused_and_unfused_give_the_same_bytes(each_jpeg_decoder, tmp_path, name):
    blobs = odd_files()
    upright = [np.array(ImageOps.exif_transpose(opened(blob)).convert("RGB")) for blob in blobs]
    fused = mapped(fm.open(folder_of(tmp_path, blobs)), CHAINS[name])
    for seed in range(3):
        assert_same_epoch(fused, mapped(fm.from_arrays(image=upright), CHAINS[name], True), seed)
    assert len(fused[:0]["image"]) == 0


@pytest.mark.parametrize("subsampling", ["420", "422", "440", "411", "Gray"])
def test_every_small_window_equals_the_whole_images(oracle, tmp_path, subsampling):
    blob = oracle("simplejpeg").encode_jpeg(noise(50, 70, 3), colorsubsampling=subsampling)
    ds = fm.open(records_of(tmp_path, [blob] * 150))
    whole = fm.from_arrays(image=[np.array(opened(blob))] * 150)
    for size in (1, (2, 17), (19, 3)):
        assert_same_epoch(ds.map(T.random_crop(size)), whole.map(T.random_crop(size)))


def test_real_photos(real_data):
    ds = fm.open(real_data / "photos")
    assert_same_epoch(mapped(ds, RECIPE), mapped(ds, RECIPE, apart=True))


def test_any_run_of_transforms_gives_what_they_give_apart():
    steps = [T.random_crop(9, 2), T.center_crop(9), T.random_flip(), T.random_flip(vertical=True)]
    steps += [T.random_resized_crop(11), T.resize(10, fit="shorter"), T.resize(13, fit="pad")]
    ds = fm.from_arrays(image=noise(7, 12, 15, 3))
    for chain in itertools.product(steps, repeat=3):
        assert_same_epoch(mapped(ds, chain), mapped(ds, chain, apart=True))


def test_a_seed_gives_the_crops_of_the_first_release():
    places = [np.stack(np.mgrid[:side, : 90 - side], axis=2).astype("f4") for side in range(2, 88)]
    ds = mapped(fm.from_arrays(image=places), [T.random_resized_crop(90), T.random_flip()])
    [batch] = fm.Loader(ds, 99, shuffle=True, seed=5)
    corners = batch["image"][:, ::89, ::89].round().astype("u1")  # Enlarging keeps these.
    assert hashlib.sha256(corners.tobytes()).hexdigest()[:16] == "ee975688b1342014"


@pytest.mark.parametrize("stored", [folder_of, records_of])
def test_python_does_little_for_each_photo(tmp_path, stored):
    if (kernels.active(), kernels.jpeg_decoder()) != ("native", "libjpeg-turbo"):
        return  # The slower ways loop in Python.
    ds = fm.open(stored(tmp_path, [saved(photo(30, 30 + i % 9), "jpeg") for i in range(512)]))
    ds = ds.rename_columns({"image": "x"}).select_columns("x").rename_columns({"x": "image"})
    loader, profile = fm.Loader(mapped(ds, CHAINS["training"]), 256, workers=0), cProfile.Profile()
    with profile:
        assert sum(len(batch["image"]) for batch in loader) == 512
    assert pstats.Stats(profile).total_calls < 20 * 512
    assert set(loader.stats()["map_seconds"]) & {"rgb", "random_resized_crop"} == set()


@pytest.mark.parametrize("stored", [folder_of, records_of])
def test_a_cut_file_is_named_even_if_the_crop_is_whole(each_jpeg_decoder, tmp_path, stored):
    sound = saved(photo(200, 40), "jpeg")
    ds = fm.open(stored(tmp_path, [saved(photo(9, 9)), sound, sound[:-40]])).map(T.center_crop(4))
    with pytest.raises(fm.FormatError, match=r"(2\.jpg|record 2).*truncated"):
        ds[[1, 0, 2]]


def test_the_limit_on_pixels_holds(each_jpeg_decoder, tmp_path, monkeypatch):
    ds = fm.open(folder_of(tmp_path, [saved(photo(9, side), "jpeg") for side in (9, 20)]))
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 100)
    with pytest.raises(fm.FormatError, match=r"1\.jpg.*limit of 100"):
        mapped(ds, RECIPE)[:]


def test_a_file_that_changes_is_noticed(tmp_path):
    ds = mapped(fm.open(folder_of(tmp_path, [saved(photo(9, 9), "jpeg")] * 3)), RECIPE)
    put(tmp_path, {"1.jpg": saved(photo(20, 20), "jpeg")})
    with pytest.raises(fm.FormatError, match=r"1\.jpg.*changed"):
        ds[:]


@pytest.mark.parametrize("size", [10, 22, 45, 150])
def test_a_draft_shows_the_same_part(each_jpeg_decoder, tmp_path, size):
    waves = np.sin(np.mgrid[:203, :317] / 14).sum(axis=0) * 60 + 128
    ds = fm.open(records_of(tmp_path, [saved(waves.astype("u1"), "jpeg", quality=95)] * 8))
    for make in (T.random_resized_crop, T.resize):
        exact, draft = (
            mapped(ds, [T.random_flip(), make(size, draft=draft)])["image"].astype(int)
            for draft in (False, True)
        )
        assert np.abs(exact - draft).mean() < 2
        assert (exact == draft).all() == (size == 150)  # Then there are no pixels to spare.


@pytest.mark.parametrize("first", [T.rgb(), T.grey()], ids=["rgb", "grey"])
def test_a_late_transparent_png_passes_a_conversion(tmp_path, monkeypatch, first):
    monkeypatch.setattr(survey, "_WHOLE_FILES", 2)
    monkeypatch.setattr(survey, "_SAMPLE_FILES", 1)
    blobs = [saved(noise(9, 9), "jpeg"), saved(noise(9, 8, 3), "jpeg"), saved(noise(7, 9, 4))]
    ds = fm.open(folder_of(tmp_path, blobs))
    with pytest.raises(fm.SchemaError, match=r"2\.jpg.*rgb\(\)"):
        ds[2]
    whole = fm.from_arrays(image=[np.array(opened(blob).convert("RGBA")) for blob in blobs])
    for steps in ([first], [first, *RECIPE]):
        assert_same_epoch(mapped(ds, steps), mapped(whole, steps))
