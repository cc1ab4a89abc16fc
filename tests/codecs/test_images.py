"""PNG and JPEG against Pillow and TensorFlow."""

import zlib

import numpy as np
import pytest
from image_files import chunk, exact_png, noise, opened, oriented, png_file, png_head, saved
from PIL import Image

from feedmill import Field, limits
from feedmill.casting import objects
from feedmill.codecs import images
from feedmill.core.decoding import Decode, common_field
from feedmill.errors import RowError

SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def decoded(blob):
    """The pixels under the inferred Field, which must not depend on whether sizes may vary."""
    fields = [common_field([images.header_of(blob)], vary) for vary in (False, True)]
    fixed, varying = (images.decode([blob], f.dtype, f.shape)[0] for f in fields)
    np.testing.assert_array_equal(fixed, varying, strict=True)
    assert fixed.flags.writeable and varying.flags.writeable and varying.flags.c_contiguous
    return fixed


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(
    ("colour", "bits", "mode"),
    [(0, bits, "L") for bits in (1, 2, 4, 8)]
    + [(3, bits, mode) for bits in (1, 2, 4, 8) for mode in ("RGB", "RGBA")]
    + [(2, 8, "RGB"), (4, 8, "LA"), (6, 8, "RGBA")],
)
def test_every_kind_of_png_equals_pillows(colour, bits, mode, interlaced):
    extra = chunk(b"PLTE", noise(2**bits, 3).tobytes()) if colour == 3 else b""
    extra += chunk(b"tRNS", b"\0\x80") if (colour, mode) == (3, "RGBA") else b""
    blob = exact_png(noise(11, 13, SAMPLES[colour], bits=bits), colour, bits, interlaced, extra)
    np.testing.assert_array_equal(decoded(blob), np.array(opened(blob).convert(mode)), strict=True)


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("colour", [0, 2, 4, 6])
def test_16_bits_are_kept(colour, interlaced):
    samples = noise(11, 13, SAMPLES[colour], bits=16)
    pixels = decoded(exact_png(samples, colour, 16, interlaced))
    np.testing.assert_array_equal(pixels, samples.squeeze(), strict=True)


def test_a_transparent_colour_counts_only_where_there_is_alpha():
    blob = saved(np.array([[3, 7]], np.uint8), transparency=7)
    assert decoded(blob).tolist() == [[3, 7]]
    assert images.decode([blob], "uint8", (1, 2, 2))[0].tolist() == [[[3, 255], [7, 0]]]


@pytest.mark.parametrize("size", [(1, 1), (17, 3), (40, 57)])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize(
    "options",
    [{}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}, {"keep_rgb": True}],
    ids=str,
)
def test_every_kind_of_jpeg_equals_pillows(each_jpeg_decoder, size, mode, options):
    blob = saved(Image.fromarray(noise(*size, 3)).convert(mode), "jpeg", **options)
    expected = np.array(opened(blob).convert("L" if mode == "L" else "RGB"))
    np.testing.assert_array_equal(decoded(blob), expected, strict=True)


@pytest.mark.parametrize("subsampling", ["440", "411"])
def test_rare_subsampling_equals_pillows(oracle, subsampling):
    blob = oracle("simplejpeg").encode_jpeg(noise(37, 45, 3), colorsubsampling=subsampling)
    np.testing.assert_array_equal(decoded(blob), np.array(opened(blob)))


def test_jpeg_metadata_and_stray_bytes_change_nothing(each_jpeg_decoder):
    blob = oriented(noise(8, 24, 3), 6, "jpeg", comment=saved(noise(5, 5), "jpeg"))
    padded = blob.replace(b"\xff\xfe", b"junk\xff\xff\xfe", 1)
    for each in (blob, padded):
        np.testing.assert_array_equal(decoded(each), np.array(opened(blob)))
    assert images.header_of(padded) == ("jpeg", "uint8", 8, 24, 3)


@pytest.mark.parametrize("format", ["png", "jpeg"])
def test_a_cut_image_is_damage_in_its_row(each_jpeg_decoder, format):
    blob = saved(noise(9, 9, 3), format)
    for size in range(0, len(blob) - 12, 3):
        for shape in ((9, 9, 3), (None, None, 3)):
            with pytest.raises(RowError, match="cannot be decoded") as caught:
                images.decode([blob, blob[:size]], "uint8", shape)
            assert (caught.value.row, caught.value.is_damage) == (1, True)


def test_a_flipped_bit_in_a_png_is_damage():
    blob = bytearray(saved(noise(9, 9), compress_level=0))
    blob[60] ^= 1
    with pytest.raises(RowError, match="checksum"):
        decoded(bytes(blob))


@pytest.mark.parametrize(
    "blob", [b"", b"text", b"\xff\xd8\xff", b"\xff\xd8\xff" * 9, png_head(0, 1)]
)
def test_other_bytes_have_no_header(blob):
    assert images.header_of(blob) is None


@pytest.mark.parametrize(("side", "words"), [(2**31 - 1, "IMAGE_PIXELS"), (13_000, "cannot hold")])
def test_no_memory_is_taken_on_a_headers_word(side, words):
    blob = png_file(png_head(side, side, 6), zlib.compress(bytes(99)))
    for shape in ((side, side, 4), (None, None, 4)):
        with pytest.raises(RowError, match=words):
            images.decode([blob] * 4096, "uint8", shape)


@pytest.mark.parametrize("format", ["png", "jpeg"])
def test_the_limit_on_pixels_can_be_changed(monkeypatch, format):
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 80)
    with pytest.raises(RowError, match="limit of 80"):
        images.decode([saved(noise(9, 9), format)], "uint8", (None, None))


def test_a_mix_gets_colour_and_alpha():
    kinds = [("L", "png"), ("LA", "png"), ("P", "png"), ("RGB", "jpeg"), ("L", "jpeg")]
    blobs = [saved(Image.fromarray(noise(5, 6, 3)).convert(m), format) for m, format in kinds]
    assert common_field(map(images.header_of, blobs)) == Field("u1", (5, 6, 4), encoding="png")
    expected = [np.array(opened(blob).convert("RGBA")) for blob in blobs]
    np.testing.assert_array_equal(images.decode(blobs, "uint8", (5, 6, 4)), expected)


@pytest.mark.parametrize(
    ("pixels", "shape", "field"),
    [
        (noise(2, 2, 3), (2, 2), "'uint8', (2, 2, 3)"),
        (noise(2, 2, 4), (None, None, 3), "'uint8', (None, None, 4)"),
        (noise(2, 2, 2), (2, 2, 3), "'uint8', (2, 2, 4)"),
        (noise(2, 2, bits=16), (2, 2), "'uint16', (2, 2)"),
        (noise(2, 3), (2, 2, 1), "'uint8', (None, None, 1)"),
    ],
)
def test_a_loss_is_refused_with_the_field_to_pass(pixels, shape, field):
    step = Decode("image", Field("uint8", shape, encoding="png"))
    with pytest.raises(RowError) as caught:
        step.apply({"image": objects([saved(noise(2, 2)), saved(pixels)])}, None)
    assert f"Field({field}, encoding='png')" in str(caught.value)
    assert (caught.value.row, caught.value.is_damage) == (1, False)


def test_channels_that_say_nothing_may_go():
    grey = noise(3, 4)
    blob = saved(Image.fromarray(grey).convert("RGBA"))
    np.testing.assert_array_equal(images.decode([blob], "uint8", (3, 4))[0], grey)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_agrees_with_tensorflow_both_ways(oracle, channels, bits):
    tf, stack = oracle("tensorflow"), noise(3, 10, 7, channels, bits=bits)
    stack[1, 2:] = 0
    for pixels, blob in zip(stack, images.encode(stack, "png"), strict=True):
        np.testing.assert_array_equal(tf.io.decode_png(blob, dtype=stack.dtype), pixels)
        np.testing.assert_array_equal(decoded(tf.io.encode_png(pixels).numpy()), pixels.squeeze())


def test_images_of_any_size_and_stride_are_encoded():
    originals = [noise(1, 1), noise(9, 4, 3)[::-1, ::2], noise(3, 5).T]
    for pixels, blob in zip(originals, images.encode(objects(originals), "png"), strict=True):
        np.testing.assert_array_equal(np.array(opened(blob)), pixels)
    assert images.encode(noise(1, 8, 8, 1), "jpeg")[0] == saved(noise(8, 8), "jpeg", quality=95)


@pytest.mark.parametrize(
    ("bad", "encoding"),
    [
        (np.full((2, 2), 0.5), "png"),
        (np.full((2, 2), -1), "png"),
        (np.full((2, 2), 256), "jpeg"),
        (noise(2, 2, 4), "jpeg"),
        (noise(2, 2, 5), "png"),
        (noise(0, 2), "png"),
    ],
)
def test_what_an_encoding_cannot_hold_is_refused(bad, encoding):
    with pytest.raises(RowError, match="cannot hold") as caught:
        images.encode(objects([noise(2, 2), bad]), encoding)
    assert caught.value.row == 1
