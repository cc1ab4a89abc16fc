"""Images of any size, type and encoding, averaged down to small squares that can be compared."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from feedmill.codecs import images
from feedmill.codecs.pixels import damage
from feedmill.core.columns import Column
from feedmill.errors import RowError
from feedmill.kernels.codes import Array
from feedmill.tools.thumbnails import as_image, drafts

_STACKED_PIXELS = 128 * 128  # Larger images are handled one at a time.
_WHITES = np.array([1, 4, 16, 255, 1023, 4095, 16383, 65535, *2.0 ** np.arange(18, 128, 2)])
_RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]], np.float32
)
_GREY_TO_YCBCR = np.array([[1], [0], [0]], np.float32)
_NO_COLOUR = np.array([[0], [128], [128]], np.float32)


class ImageStack(NamedTuple):
    """Rows of a batch whose images have one `size`. Their `pixels` are `scale` times smaller."""

    rows: list[int]
    pixels: Array  # (image, height, width, channel)
    size: tuple[int, int]
    scale: int = 1


def stacks_of(
    column: Column, least_side: int | None = None, grey: bool = False
) -> Iterator[ImageStack]:
    """A column's images. With `least_side`, a JPEG may come that small, and perhaps `grey`.

    An array that is empty, or has no image's shape, is in no ImageStack.
    """
    if isinstance(column, np.ndarray) and column.dtype != object:
        if arrays := [image for image in map(as_image, column) if image is not None]:
            yield _whole(list(range(len(column))), np.stack(arrays))
        return
    alike: defaultdict[images.Header, list[int]] = defaultdict(list)
    for row, value in enumerate(column):
        if not isinstance(value, bytes):
            if (image := as_image(value)) is not None:
                yield _whole([row], image[None])
        elif header := images.header_of(value):
            alike[header].append(row)
        else:
            raise damage("it is empty, or in no format that is known", row)
    for header, rows in alike.items():
        if least_side and (small := drafts([column[r] for r in rows], header, least_side, grey)):
            yield ImageStack(rows, small[0], (header.height, header.width), small[1])
        elif header.height * header.width > _STACKED_PIXELS:
            yield from (_decoded(column, [row], header) for row in rows)
        else:
            yield _decoded(column, rows, header)


def _whole(rows: list[int], pixels: Array) -> ImageStack:
    return ImageStack(rows, pixels, (pixels.shape[1], pixels.shape[2]))


def _decoded(blobs: Column, rows: list[int], header: images.Header) -> ImageStack:
    shape = (header.height, header.width, header.channels)
    try:
        return _whole(rows, images.decode([blobs[row] for row in rows], header.dtype, shape))
    except RowError as error:
        error.row = rows[error.row]
        raise


def squares_of(stack: ImageStack, side: int, least_side: int, smooth: bool = False) -> Array:
    """`(image, 3, side, side)` uint8 in YCbCr, each pixel the mean of just the area that it covers.

    `smooth` widens that area by half a pixel all round. What is transparent is mid grey.
    """
    pixels, factor = stack.pixels, max(1, min(stack.pixels.shape[1:3]) // least_side)
    if pixels.dtype != np.uint8:
        pixels = _as_uint8(pixels)
    if factor > 1:
        pixels = np.stack([_reduced(image, factor) for image in pixels])
    planes: Array = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    if planes.shape[1] in (2, 4):
        planes = 128 + (planes[:, :-1] - 128) * (planes[:, -1:] / 255)
    down, across = (
        _weights(count, length / (stack.scale * factor), side, smooth)
        for count, length in zip(planes.shape[2:], stack.size, strict=True)
    )
    # In strips, since BLAS would share a larger product among threads that fight with ours.
    strips = down.reshape(-1, 2 if side > 16 else side, down.shape[1])
    small = (strips @ planes[:, :, None] @ across.T).reshape(len(planes), -1, side * side)
    colours = (_RGB_TO_YCBCR if small.shape[1] == 3 else _GREY_TO_YCBCR) @ small + _NO_COLOUR
    squares: Array = np.rint(colours).clip(0, 255).astype(np.uint8).reshape(-1, 3, side, side)
    return squares


def _as_uint8(pixels: Array) -> Array:
    """White is the nearest usual one, so a copy whose brightest pixel differs gets the same."""
    reals = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    highest = np.abs(reals).max(axis=(1, 2, 3), keepdims=True)
    white = _WHITES.take(np.searchsorted(_WHITES, highest / 1.2), mode="clip")
    black = np.where(reals.min(axis=(1, 2, 3), keepdims=True) < -0.2 * white, -white, 0)
    scaled: Array = np.rint(((reals - black) / (white - black)).clip(0, 1) * 255).astype(np.uint8)
    return scaled


def _reduced(image: Array, factor: int) -> Array:
    from PIL import Image

    plain = image[..., 0] if image.shape[2] == 1 else image
    return np.atleast_3d(np.asarray(Image.fromarray(plain).reduce(factor)))


@functools.lru_cache(maxsize=1024)
def _weights(count: int, extent: float, side: int, smooth: bool) -> Array:
    """`(side, count)`. The picture ends at `extent`, which may be within the last pixel."""
    edges, pixels = np.arange(side + 1), np.arange(count)
    starts, stops = (edges[:-1] - smooth / 2).clip(0), (edges[1:] + smooth / 2).clip(0, side)
    before, through = ((e[:, None] * (extent / side) - pixels).clip(0, 1) for e in (starts, stops))
    covered = through - before
    weights: Array = (covered / covered.sum(axis=1, keepdims=True)).astype(np.float32)
    return weights
