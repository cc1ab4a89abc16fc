"""Cutting, resampling, padding and flipping images, with Pillow's filters."""

from typing import Any

import numpy as np

from feedmill.kernels.codes import FILTERS, NEAREST, Array, Ints


def resample_images(
    images: tuple[Array, ...],
    sizes: Ints,
    channels: int,
    axes: Array,
    filter: int,
    outs: tuple[Array, ...],
    /,
) -> None:
    """Fill each of `outs` from its image, which has its row of `sizes` and `channels` of uint8.

    `axes` is a Geometry's table (see codecs/geometry.py), and `filter` a place in FILTERS. There
    are 1 or 3 channels, except that NEAREST takes pixels of any number of bytes.
    The C gives what Pillow 13 gives. Earlier ones may take the axes in another order.
    """
    for image, size, own, out in zip(images, sizes.tolist(), axes, outs, strict=True):
        pixels = image.reshape(-1).view(np.uint8).reshape(*size, channels)
        resample_image(pixels, own, filter, out.reshape(-1).view(np.uint8))


def resample_image(image: Array, axes: Array, filter: int, out: Array) -> None:
    """The same for one image of any type and any channels."""
    numbers = axes.astype(int).T.tolist()
    start, length, flips_part, _, _, size, offset, extent, flips_result = numbers
    part = _flipped(image[start[0] :, start[1] :][: length[0], : length[1]], flips_part)
    box = tuple(axes[::-1, 3:5].T.reshape(-1).tolist())  # Pillow has x before y.
    if size != length or box != (0, 0, *length[::-1]):
        part = _resized(part, tuple(size[::-1]), filter, box)
    seen = part[tuple(slice(max(0, a), max(0, a + n)) for a, n in zip(offset, extent, strict=True))]
    target = _flipped(out.reshape(*extent, *image.shape[2:]), flips_result)
    if seen.shape != target.shape:
        target[...] = 0
    target[max(0, -offset[0]) :, max(0, -offset[1]) :][: seen.shape[0], : seen.shape[1]] = seen


def _flipped(image: Array, flips: list[int]) -> Array:
    return image[:: -1 if flips[0] else 1, :: -1 if flips[1] else 1]


def _resized(image: Array, size: Any, filter: int, box: Any) -> Array:
    from PIL import Image

    def resize(plane: Array) -> Array:
        method = Image.Resampling[FILTERS[filter].upper()]
        return np.asarray(Image.fromarray(plane).resize(size, method, box))

    if image.dtype == np.uint8 and image.shape[2:] in ((), (2,), (3,), (4,)):
        return resize(image)
    if filter == NEAREST:  # Pillow picks the places, so that values of any type stay exact.
        places = np.arange(image.shape[0] * image.shape[1], dtype=np.int32)
        picks: Array = image.reshape(-1, *image.shape[2:])[resize(places.reshape(image.shape[:2]))]
        return picks
    if image.ndim == 3:
        planes = [_resized(image[..., c], size, filter, box) for c in range(image.shape[2])]
        return np.stack(planes, axis=2)
    result = resize(image.astype(np.float32))
    return result if image.dtype.kind == "f" else np.rint(result).clip(0, np.iinfo(image.dtype).max)
