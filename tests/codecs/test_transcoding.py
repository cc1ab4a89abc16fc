"""Formats other than PNG and JPEG, and palettes."""

import struct

import numpy as np
import pytest
from image_files import chunk, exact_png, noise, opened, put, saved
from PIL import Image
from tfrecord_tools import example, save

import feedmill as fm
from feedmill.codecs import images
from feedmill.codecs.transcoding import palette_as_indices, portable


@pytest.mark.parametrize("format", ["gif", "webp", "png"])
def test_an_animation_gives_its_first_frame(tmp_path, format):
    red, blue = (Image.new("RGB", (8, 8), colour) for colour in ("red", "blue"))
    blob = saved(red, format, save_all=True, append_images=[blue], lossless=True)
    assert (fm.open(put(tmp_path, {"a.jpg": blob}))[0]["image"][..., :3] == [255, 0, 0]).all()


@pytest.mark.parametrize("format", ["bmp", "gif", "webp", "tiff"])
def test_another_format_among_a_tfrecords_jpegs_is_decoded(tmp_path, format):
    blobs = [saved(noise(8, 8, 3), "jpeg")] * 20 + [saved(noise(5, 6, 3), format)]
    save(tmp_path / "a.tfrecord", *(example(image=[blob]) for blob in blobs))
    ds, expected = fm.open(tmp_path / "a.tfrecord"), opened(blobs[20]).convert("RGB")
    np.testing.assert_array_equal(ds[20]["image"], expected)
    for name, options in [("b.tfrecord", {}), ("folder", {"format": "images"})]:
        fm.write(ds, tmp_path / name, **options)
        np.testing.assert_array_equal(fm.open(tmp_path / name)[20]["image"], expected)


def test_a_column_of_only_gifs_stays_bytes(tmp_path):
    blob = saved(noise(5, 6), "gif")
    save(tmp_path / "a.tfrecord", example(clip=[blob]))
    assert fm.open(tmp_path / "a.tfrecord")[0]["clip"] == blob


@pytest.mark.parametrize("bands", [5, 13])
def test_a_tiff_of_many_bands_says_so(tmp_path, bands):
    entry = struct.pack("<HHIH", 277, 3, 1, 3)
    blob = saved(noise(4, 4, 3), "tiff").replace(entry, entry[:-2] + struct.pack("<H", bands))
    with pytest.raises(fm.FormatError, match=rf"a\.tif.*TIFF of {bands} bands"):
        fm.open(put(tmp_path, {"a.tif": blob}))[0]


def indices_of(blob):
    return images.stored_pixels(portable(palette_as_indices(blob), rotates=True))[..., 0]


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("bits", [1, 4, 8])
def test_a_png_palette_gives_its_indices(bits, interlaced):
    indices = noise(11, 13, 1, bits=bits)
    palette = chunk(b"PLTE", noise(2**bits, 3).tobytes()) + chunk(b"tRNS", b"\0")
    blob = exact_png(indices, 3, bits, interlaced, palette)
    np.testing.assert_array_equal(indices_of(blob), indices[..., 0], strict=True)
    with pytest.raises(fm.SchemaError, match="cannot be decoded"):
        indices_of(blob[:-20])


@pytest.mark.parametrize("format", ["gif", "bmp", "tiff"])
def test_other_palettes_give_their_indices(format):
    blob = saved(Image.fromarray(noise(9, 7, 3)).quantize(20), format)
    np.testing.assert_array_equal(indices_of(blob), opened(blob))
    plain = saved(noise(4, 4, 3), "bmp")
    assert palette_as_indices(plain) is plain
