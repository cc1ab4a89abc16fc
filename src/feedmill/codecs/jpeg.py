"""JPEG, through libjpeg-turbo: by simplejpeg where it is installed, and otherwise by Pillow."""

import contextlib
import functools
import importlib
import io
import struct
from typing import Any

import numpy as np

from feedmill.codecs.pixels import Header, pixels_of
from feedmill.kernels.codes import Array

SIGNATURE = b"\xff\xd8\xff"
LONGEST_SIDE = 65_500  # libjpeg's limit.
_QUALITY = 95
_FRAME = struct.Struct(">BHHB")  # Bits, height, width, components.
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BARE_MARKERS = frozenset([0x00, 0x01, 0xFF, *range(0xD0, 0xD9)])  # No length follows these.
_END_MARKERS = (0xD9, 0xDA)
_CHANNELS = {1: 1, 3: 3, 4: 3}  # CMYK becomes RGB.


def _frame(blob: bytes) -> tuple[int, ...] | None:
    at = 2
    # Decoders pass over stray bytes between segments.
    while 0 <= (at := blob.find(b"\xff", at)) <= len(blob) - 4 - _FRAME.size:
        marker = blob[at + 1]
        if marker in _FRAME_MARKERS:
            return _FRAME.unpack_from(blob, at + 4)
        if marker in _END_MARKERS:
            break
        at += 1 if marker in _BARE_MARKERS else 2 + (blob[at + 2] << 8 | blob[at + 3])
    return None


def header_of(blob: bytes) -> Header | None:
    bits, height, width, components = _frame(blob) or (0, 0, 0, 0)
    if bits != 8 or not height or not width or components not in _CHANNELS:
        return None
    return Header("jpeg", "uint8", height, width, _CHANNELS[components])


@functools.cache
def _accelerator() -> Any:
    try:
        return importlib.import_module("simplejpeg")
    except (ImportError, ValueError):  # ValueError: it was built for another NumPy.
        return None


def decode_plain(blob: bytes, out: Array) -> bool:
    """Decode into `out` if this is a flawless grey or RGB file of just its shape."""
    height, width, channels = out.shape
    if channels in (1, 3) and _frame(blob) == (8, height, width, channels) and _accelerator():
        with contextlib.suppress(ValueError):
            _accelerator().decode_jpeg(blob, "GRAY" if channels == 1 else "RGB", buffer=out)
            return True
    return False


def decode(blob: bytes, header: Header) -> Array:
    """Any one file, as `(height, width, channels)`."""
    out = np.empty((header.height, header.width, header.channels), np.uint8)
    if decode_plain(blob, out):
        return out
    from PIL.JpegImagePlugin import JpegImageFile

    image = JpegImageFile(io.BytesIO(blob))
    if image.size != (header.width, header.height):
        raise ValueError("it has two headers")
    return pixels_of(image, header.channels)


def encode(pixels: Array) -> bytes:
    """One uint8 image `(height, width, 1 or 3)`."""
    from PIL import Image

    out = io.BytesIO()
    plain = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    Image.fromarray(plain).save(out, "jpeg", quality=_QUALITY)
    return out.getvalue()
