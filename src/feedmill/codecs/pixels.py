"""What an image decodes to, and changing its channels without losing anything."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from feedmill import limits
from feedmill.errors import RowError
from feedmill.kernels.codes import Array
from feedmill.kernels.twins.png import MODES

if TYPE_CHECKING:
    from PIL import Image


class Header(NamedTuple):
    """What an image decodes to. The channels are grey, grey and alpha, RGB, or RGBA."""

    encoding: str
    dtype: str
    height: int
    width: int
    channels: int


def damage(cause: str, row: int = 0) -> RowError:
    """The error for an image that cannot be decoded."""
    return RowError(f"the image cannot be decoded: {cause}. Replace or remove it.", row, True)


def check_size(height: int, width: int, row: int = 0) -> None:
    if height * width > limits.IMAGE_PIXELS:
        limit = f"{limits.IMAGE_PIXELS:,} (feedmill.limits.IMAGE_PIXELS)"
        raise damage(f"its {height} x {width} pixels are more than the limit of {limit}", row)


def has_colour(channels: int) -> bool:
    return channels >= 3


def has_alpha(channels: int) -> bool:
    return channels % 2 == 0


def pixels_of(image: "Image.Image", channels: int, wants_alpha: bool = False) -> Array:
    """An 8-bit Pillow image as `(height, width, channels)`.

    With `wants_alpha`, a colour that the file marks as transparent adds an alpha channel.
    """
    if wants_alpha and not has_alpha(channels) and image.has_transparency_data:
        channels += 1
    plain = image if image.mode == MODES[channels] else image.convert(MODES[channels])
    return np.array(plain).reshape(image.height, image.width, channels)


def joined_bytes(high: Array, low: Array) -> Array:
    """16-bit colour from two passes of Pillow, which keeps only the high byte of each value.

    Told that the byte order is the other one, it keeps the low byte.
    """
    deep: Array = high.astype(np.uint16) << 8 | low
    return deep


def with_channels(pixels: Array, channels: int) -> Array | None:
    """The same image with this many channels, or None if colour or transparency would be lost."""
    present, opaque = pixels.shape[2], np.iinfo(pixels.dtype).max
    if present == channels:
        return pixels
    colours = pixels[..., : 3 if has_colour(present) else 1]
    alpha = pixels[..., -1] if has_alpha(present) else opaque
    if not has_colour(channels) and (colours != colours[..., :1]).any():
        return None
    if not has_alpha(channels) and np.any(alpha != opaque):
        return None
    out = np.empty((*pixels.shape[:2], channels), pixels.dtype)
    count = 3 if has_colour(channels) else 1
    out[..., :count] = colours[..., :count]
    if has_alpha(channels):
        out[..., -1] = alpha
    return out
