"""feedmill's own Huffman decoder inside libjpeg-turbo, against Pillow."""

import numpy as np
import pytest
from image_files import noise, opened, saved
from PIL import Image

from feedmill import kernels
from feedmill.codecs import geometry, jpeg

pytestmark = pytest.mark.parametrize("each_jpeg_decoder", ["libjpeg-turbo"], indirect=True)


def decoded(blobs, channels=3):
    """Each file's pixels, or None where it is left to the slower way."""
    frames = jpeg.frames_of(blobs)
    outs = [np.empty((*size, channels), np.uint8) for size in frames[:, :2].tolist()]
    done = jpeg.decode_plain(blobs, frames, outs)
    return [out if is_done else None for out, is_done in zip(outs, done, strict=True)]


def test_any_coefficients_and_tables(each_jpeg_decoder):
    y, x = np.mgrid[:96, :131]
    finest = np.cos((x % 8 + 0.5) * 7 * np.pi / 8) * np.cos((y % 8 + 0.5) * 7 * np.pi / 8)
    originals = [
        noise(96, 131, 3),  # Full blocks, with long codes.
        noise(96, 131, 3, bits=1) * 255,  # The largest values.
        noise(96, 131, bits=3),  # Grey, with short codes.
        (128 + finest * x).astype(np.uint8),  # Runs of zeros up to the last coefficient.
        np.kron(noise(40, 40, bits=1), np.full((8, 8), 255, np.uint8)),  # Only DC, at its extremes.
    ]
    blobs = [
        saved(pixels, "jpeg", quality=quality, subsampling=subsampling, optimize=optimize)
        for pixels in originals
        for quality, subsampling in [(20, 0), (75, 2), (95, 1), (100, 0)]
        for optimize in (False, True)
    ]
    for blob, pixels in zip(blobs, decoded(blobs), strict=True):
        np.testing.assert_array_equal(pixels, opened(blob).convert("RGB"))


def test_a_changed_byte_gives_pillows_pixels_or_none(each_jpeg_decoder):
    sound, rng = saved(noise(40, 48, 3, bits=6), "jpeg", quality=95), np.random.default_rng(0)
    places = rng.integers(sound.index(b"\xff\xda") + 14, len(sound) - 2, 300)
    blobs = [sound[:at] + rng.bytes(1) + sound[at + 1 :] for at in places]
    results = [pair for pair in zip(blobs, decoded(blobs), strict=True) if pair[1] is not None]
    assert 50 < len(results) < 300
    for blob, pixels in results:
        np.testing.assert_array_equal(pixels, opened(blob))
    assert decoded([sound[:-300] + b"\xff\xd9"]) == [None]


@pytest.mark.parametrize("subsampling", range(3))
def test_cropped_drafts_equal_whole_ones(each_jpeg_decoder, monkeypatch, subsampling):
    blobs = [saved(noise(190, 333, 3), "jpeg", subsampling=subsampling)] * 4
    lengths = np.array([15, 30, 60, 120])
    parts = geometry.Geometry(geometry.scaled(61, lengths, 12), geometry.scaled(150, lengths, 12))
    outs = np.empty((2, 4, 12, 12, 3), np.uint8)
    for out in outs:
        assert jpeg.decode_plain(
            blobs, jpeg.frames_of(blobs), list(out), parts.table(4), "bicubic", True
        ).all()
        monkeypatch.setenv("FEEDMILL_JPEG", "pillow")
        kernels.jpeg_library.cache_clear()
    np.testing.assert_array_equal(*outs)


def test_one_channel_of_a_colour_file_is_its_luma(each_jpeg_decoder):
    blob = saved(noise(40, 50, 3), "jpeg")
    image = opened(blob)
    image.draft("L", None)
    np.testing.assert_array_equal(Image.fromarray(decoded([blob], 1)[0][..., 0]), image)
