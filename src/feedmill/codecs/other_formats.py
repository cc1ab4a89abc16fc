"""BMP, WebP, TIFF, GIF and PPM, through Pillow."""

import io
import re
import sys
from typing import Any

import numpy as np

from feedmill.casting import cast
from feedmill.codecs.pixels import Header, check_size, joined_bytes, pixels_of
from feedmill.kernels.codes import Array

ENCODING = "other"  # In a Header.
_FORMATS = ("BMP", "WEBP", "TIFF", "GIF", "PPM")
_TIFF = rb"II[*+]\0|MM\0[*+]|II\0\*|MM\*\0"
_SIGNATURE = re.compile(rb"BM.{13}\0\0\0|RIFF.{4}WEBP|GIF8[79]a|P[1-6f]\s|" + _TIFF, re.DOTALL)
_BITS_PER_SAMPLE, _ORIENTATION, _SAMPLES_PER_PIXEL = 0x0102, 0x0112, 0x0115  # TIFF tags.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([LBN])")  # Pillow's names for layouts of samples.


def has_signature(blob: bytes) -> bool:
    return _SIGNATURE.match(blob) is not None


def header_of(blob: bytes) -> Header | None:
    try:
        image = opened(blob)
        # Only decoding tells whether these values fit, and which way up a TIFF will come.
        if _is_numbers(image) or _is_deep(image) or _ORIENTATION in getattr(image, "tag_v2", ()):
            pixels = decode(blob)
            return Header(ENCODING, pixels.dtype.name, *pixels.shape)
        return Header(ENCODING, "uint8", *_shape(image))
    except Exception:  # Pillow raises many kinds, and decoding reports them.
        return None


def opened(blob: bytes) -> Any:
    """A Pillow image that is not yet decoded. Of an animation, it is the first frame."""
    from PIL import Image, UnidentifiedImageError

    if re.match(_TIFF, blob) and (bands := _bands(blob)) > 4:
        raise ValueError(
            f"it is a TIFF of {bands} bands, and an image has at most 4 (save such data as .npy)"
        )
    try:
        image = Image.open(io.BytesIO(blob), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError("its header is damaged or of an unsupported kind") from None
    check_size(image.height, image.width)
    if image.format == "TIFF" and (pages := getattr(image, "n_frames", 1)) > 1:
        raise ValueError(f"it holds {pages} frames, and a row takes one (save each by itself)")
    return image


def decode(blob: bytes) -> Array:
    """The pixels as `(height, width, channels)`."""
    image = opened(blob)
    if _is_numbers(image):
        return cast(np.array(image), np.dtype(np.uint16))[..., None]
    channels = _shape(image)[2]
    if not _is_deep(image):
        return pixels_of(image, channels)
    low = opened(blob)
    low.tile = [_with_bytes_swapped(tile) for tile in low.tile]
    return joined_bytes(pixels_of(image, channels), pixels_of(low, channels))


def _bands(tiff: bytes) -> int:
    """Pillow refuses many bands without saying why, and drops a fifth or sixth."""
    from PIL.TiffImagePlugin import ImageFileDirectory_v2

    file = io.BytesIO(tiff)
    tags = ImageFileDirectory_v2(file.read(16 if b"+" in tiff[2:4] else 8))
    file.seek(tags.next or 0)
    tags.load(file)
    return int(tags.get(_SAMPLES_PER_PIXEL, 1))


def _is_numbers(image: Any) -> bool:
    return bool(image.mode.startswith(("I", "F")))


def _shape(image: Any) -> tuple[int, int, int]:
    colours = 1 if image.mode in ("1", "L", "LA") else 3
    channels = 1 if _is_numbers(image) else colours + image.has_transparency_data
    return image.height, image.width, channels


def _is_deep(image: Any) -> bool:
    if image.format == "PPM":
        return any(
            tile[0] != "raw" and image.mode == "RGB" and tile[3][-1] > 255 for tile in image.tile
        )
    return image.format == "TIFF" and int(np.max(image.tag_v2.get(_BITS_PER_SAMPLE, 1))) > 8


def _with_bytes_swapped(tile: Any) -> Any:
    match = _DEEP_COLOUR.fullmatch(tile[3][0])
    if not match:
        raise ValueError("its kind of 16-bit colour would lose depth; save it as a PNG")
    is_little = match[2] == "L" or (match[2] == "N" and sys.byteorder == "little")
    arguments = (match[1] + ("B" if is_little else "L"), *tile[3][1:])
    # Older Pillow has plain tuples.
    return tile._replace(args=arguments) if hasattr(tile, "args") else (*tile[:3], arguments)
