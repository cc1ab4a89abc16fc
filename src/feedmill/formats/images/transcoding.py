"""Image files as PNG or JPEG bytes that show the right way up when they are decoded as stored."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedmill.casting import cast
from feedmill.codecs import images, png
from feedmill.codecs.pixels import Header, joined_bytes, pixels_of
from feedmill.errors import RowError
from feedmill.formats.diagnosis import describe
from feedmill.kernels.codes import Array

_OTHER_FORMATS = ("BMP", "WEBP", "TIFF", "GIF", "PPM")
_ORIENTATION, _BITS_PER_SAMPLE = 0x0112, 0x0102  # EXIF and TIFF tags.
_DEEP_COLOUR = re.compile(r"(RGB[AX]?;16)([LBN])")  # Pillow's names for layouts of samples.
# By EXIF orientation: whether rows and columns change places, and then the step through each.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def portable(blob: bytes, rotates: bool) -> bytes:
    """The same bytes if they will do, and otherwise a PNG. Raises RowError for a bad image."""
    if images.encoding_of(blob) and not (rotates and _turn(blob)):
        return blob
    return png.encode(upright_pixels(blob, rotates)[None])[0]


def portable_header(blob: bytes, rotates: bool) -> Header | None:
    """The header of `portable(blob)`, found with less work. None for a bad image."""
    if header := images.header_of(blob):
        turn = _turn(blob) if rotates else None
        if turn and turn[0]:
            header = header._replace(height=header.width, width=header.height)
        return header._replace(encoding="png") if turn else header
    try:
        pixels = upright_pixels(blob, rotates)
    except RowError:
        return None
    return Header("png", pixels.dtype.name, *pixels.shape)


def upright_pixels(blob: bytes, rotates: bool) -> Array:
    """Any image file as `(height, width, channels)`. Raises RowError for a bad one."""
    if images.encoding_of(blob):
        header = images.header_of(blob)
        dtype = header.dtype if header else "uint8"
        shape = (header.height, header.width, header.channels) if header else (None, None)
        pixels: Array = images.decode([blob], dtype, shape)[0]
        turn = _turn(blob) if rotates else None
    else:
        with _pillow_errors(blob):
            image = _open(blob)
            pixels = _foreign_pixels(image, blob)
            turn = _turn_of(image)  # After loading, which for TIFF applies and removes the tag.
    if turn is None:
        return pixels
    return (pixels.swapaxes(0, 1) if turn[0] else pixels)[:: turn[1], :: turn[2]]


def _turn(blob: bytes) -> tuple[bool, int, int] | None:
    """How a PNG or JPEG must be turned. Most have no metadata, which a search shows quickly."""
    if not any(word in blob for word in (b"Exif\0", b"eXIf", b"type exif", b":Orientation")):
        return None
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    try:
        header = images.header_of(blob)
        images.check_size(*(header[2:4] if header else (0, 0)))
        is_png = blob.startswith(png.SIGNATURE)
        return _turn_of((PngImageFile if is_png else JpegImageFile)(io.BytesIO(blob)))
    except Exception:  # Decoding reports damage to the image itself.
        return None


def _turn_of(image: Any) -> tuple[bool, int, int] | None:
    try:
        return _TURNS.get(image.getexif().get(_ORIENTATION))
    except Exception:  # Viewers, too, show an image with unreadable metadata as it is stored.
        return None


@contextlib.contextmanager
def _pillow_errors(blob: bytes) -> Iterator[None]:
    from PIL import UnidentifiedImageError

    try:
        yield
    except (RowError, MemoryError):
        raise
    except UnidentifiedImageError:
        formats = "PNG, JPEG, BMP, WebP, TIFF, GIF or PPM"
        message = f"this is no readable {formats} image. {describe(blob[:512])}"
        raise RowError(message, is_damage=True) from None
    except Exception as error:  # Pillow raises many kinds.
        raise images.damage(str(error)) from None


def _open(blob: bytes) -> Any:
    from PIL import Image

    image = Image.open(io.BytesIO(blob), formats=_OTHER_FORMATS)
    images.check_size(image.height, image.width)
    if (frames := getattr(image, "n_frames", 1)) > 1:
        message = f"the file holds {frames} frames, and a row takes one. Save each by itself."
        raise RowError(message, is_damage=True)
    return image


def _foreign_pixels(image: Any, blob: bytes) -> Array:
    if image.mode.startswith(("I", "F")):
        return cast(np.asarray(image), np.dtype(np.uint16))[..., None]
    is_grey = image.mode in ("1", "L", "LA")
    channels = (1 if is_grey else 3) + image.has_transparency_data
    if not _is_deep(image):
        return pixels_of(image, channels)
    low = _open(blob)
    low.tile = [_with_bytes_swapped(tile) for tile in low.tile]
    return joined_bytes(pixels_of(image, channels), pixels_of(low, channels))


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
