"""JPEG, through libjpeg-turbo: linked by feedmill itself, or else by simplejpeg or by Pillow."""

import contextlib
import functools
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill import kernels, limits
from feedmill.codecs import geometry, resampling
from feedmill.codecs.pixels import Header, pixels_of
from feedmill.kernels.codes import Array, Ints
from feedmill.kernels.twins.jpeg import SIGNATURE as SIGNATURE

LONGEST_SIDE = 65_500  # libjpeg's limit.
HEIGHT, WIDTH, COMPONENTS, MAY_TURN = range(4)  # The columns of `frames_of`.
QUALITY = 95
_CHANNELS = {1: 1, 3: 3, 4: 3}  # CMYK becomes RGB.


def frames_of(blobs: Sequence[bytes]) -> Ints:
    """A row for each file, which starts with zeros if it is no 8-bit JPEG."""
    frames = np.empty((len(blobs), 4), np.int64)
    kernels.run.read_jpeg_headers(tuple(blobs), frames)
    return frames


def header_of(blob: bytes) -> Header | None:
    height, width, components, _ = frames_of([blob])[0].tolist()
    if components not in _CHANNELS:
        return None
    return Header("jpeg", "uint8", height, width, _CHANNELS[components])


def are_plain(frames: Ints, dtype: Any, shape: tuple[int | None, ...]) -> Array:
    """Which of the files `decode_plain` takes, to give images of this type and shape."""
    heights, widths, components, _ = frames.T
    channels = shape[2] if len(shape) == 3 else 1
    if dtype != np.uint8 or channels not in (1, 3):
        return np.zeros(len(frames), bool)
    plain: Array = (components == 1) | (components == channels)
    for sides, wanted in zip((heights, widths), shape, strict=False):
        if wanted is not None:
            plain &= sides == wanted
    plain &= heights * widths <= limits.IMAGE_PIXELS
    return plain


def decode_plain(
    blobs: Sequence[bytes],
    frames: Ints,
    outs: Sequence[Array],
    table: Array | None = None,
    filter: str | None = None,
    draft: bool = False,
) -> Array:
    """Fill `outs` with the images, or with what a Geometry's table makes of them.

    Returns a mask of the files that are done. One with any flaw is left for `decode` to judge.
    """
    done = np.zeros(len(blobs), bool)
    if not blobs:
        return done
    channels = outs[0].shape[2] if outs[0].ndim == 3 else 1
    scales = np.ones((len(blobs), 3), np.int64)  # Height, width, and by how much to shrink them.
    scales[:, :2] = frames[:, :2]
    if table is not None and draft:
        scales[:, 2], table = geometry.drafted(table)
    library, module = kernels.jpeg_library()
    if library == "libjpeg-turbo":
        if table is None:
            table = geometry.whole((frames[:, HEIGHT], frames[:, WIDTH])).table(len(blobs))
        number = resampling.filter_number(filter)
        module.decode_jpegs(tuple(blobs), scales, channels, table, number, tuple(outs), done)
        return done
    decode_one = functools.partial(_by_simplejpeg, module) if module else _by_pillow
    room = np.empty(0 if table is None else scales[:, :2].prod(axis=1).max() * channels, np.uint8)
    for row, (height, width, divisor) in enumerate(scales.tolist()):
        shape = -(-height // divisor), -(-width // divisor), channels
        out = outs[row] if table is None else room[: shape[0] * shape[1] * channels]
        with contextlib.suppress(ValueError, OSError, SyntaxError):
            pixels = decode_one(blobs[row], divisor, out.reshape(shape))
            if table is not None:
                resampling.resample([pixels], table[row : row + 1], filter, [outs[row]])
            done[row] = True
    return done


def _by_simplejpeg(simplejpeg: Any, blob: bytes, divisor: int, out: Array) -> Array:
    height, width, channels = out.shape
    least = {"min_height": height, "min_width": width} if divisor > 1 else {}
    pixels = simplejpeg.decode_jpeg(blob, "GRAY" if channels == 1 else "RGB", buffer=out, **least)
    if pixels.shape != out.shape:
        raise ValueError("it has two headers")
    return out


def _by_pillow(blob: bytes, divisor: int, out: Array) -> Array:
    from PIL.JpegImagePlugin import JpegImageFile

    image = JpegImageFile(io.BytesIO(blob))
    if divisor > 1 or out.shape[2] == 1:
        mode = "L" if out.shape[2] == 1 else None
        image.draft(mode, (image.width // divisor, image.height // divisor))
    if (image.height, image.width) != out.shape[:2]:
        raise ValueError("it has two headers")
    out[...] = pixels_of(image, out.shape[2])
    return out


def decode(blob: bytes, header: Header) -> Array:
    """Any one file, as `(height, width, channels)`."""
    out = np.empty((header.height, header.width, header.channels), np.uint8)
    frames = frames_of([blob])
    if are_plain(frames, out.dtype, out.shape)[0] and decode_plain([blob], frames, [out])[0]:
        return out
    return _by_pillow(blob, 1, out)


def encode(pixels: Array, quality: int = QUALITY) -> bytes:
    """One uint8 image `(height, width, 1 or 3)`."""
    from PIL import Image

    out = io.BytesIO()
    plain = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    Image.fromarray(plain).save(out, "jpeg", quality=quality)
    return out.getvalue()
