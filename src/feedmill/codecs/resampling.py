"""Applying a Geometry to decoded images of any type."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill import kernels
from feedmill.casting import objects
from feedmill.codecs.geometry import Geometry, Sizes, either, plus, unflipped
from feedmill.kernels.codes import FILTERS, NEAREST, Array, Ints
from feedmill.kernels.twins.resample import resample_image


def sizes_of(images: Array) -> Sizes:
    """The heights and widths of a stack of images, or of an array of objects that are images."""
    if images.dtype != object:
        return images.shape[1:3]
    sizes = np.array([image.shape[:2] for image in images], np.int64).reshape(-1, 2)
    return sizes[:, 0], sizes[:, 1]


def shapes_of(images: Sequence[Array]) -> Ints:
    """Each image's height, width and bytes in a pixel, as the kernels take them."""
    shapes = np.array([(*image.shape[:2], image.nbytes) for image in images], np.int64).reshape(
        -1, 3
    )
    shapes[:, 2] //= shapes[:, 0] * shapes[:, 1]
    return shapes


def moved(images: Array, geometry: Geometry, stacks: bool) -> Array:
    """New images, as one array if `stacks` and as objects if not."""
    if images.dtype != object and _is_one_window(geometry, images.shape[1:3]):
        return _windows(images, geometry)
    if images.dtype != object:
        out = blank(geometry, len(images), images.shape[3:], images.dtype, stacks)
    elif len({(image.dtype, image.shape[2:]) for image in images}) == 1:
        out = blank(geometry, len(images), images[0].shape[2:], images[0].dtype, stacks)
    else:  # A user's map may give any mix.
        results = []
        for image, axes in zip(images, geometry.table(len(images)), strict=True):
            results.append(np.empty((*axes[:, 7].astype(int), *image.shape[2:]), image.dtype))
            resample([image], axes[None], geometry.filter, results[-1:])
        return np.stack(results) if stacks else objects(results)
    resample(list(images), geometry.table(len(images)), geometry.filter, list(out))
    return out


def blank(
    geometry: Geometry, count: int, channels: tuple[int, ...], dtype: Any, stacks: bool
) -> Array:
    """Room for the results."""
    if stacks:
        return np.empty((count, *geometry.sizes, *channels), dtype)
    sides = (np.broadcast_to(sides, count).tolist() for sides in geometry.sizes)
    return objects([np.empty((*size, *channels), dtype) for size in zip(*sides, strict=True)])


def filter_number(filter: str | None) -> int:
    return FILTERS.index(filter) if filter else NEAREST


def resample(
    images: Sequence[Array], table: Array, filter: str | None, outs: Sequence[Array]
) -> None:
    """Fill each of `outs` from its image and its axes. The images have one type and channels."""
    if not images:
        return
    number, pixel_size = filter_number(filter), images[0].itemsize * math.prod(images[0].shape[2:])
    if number == NEAREST or (images[0].dtype == np.uint8 and pixel_size in (1, 3)):
        sources = tuple(map(np.ascontiguousarray, images))
        sizes = np.array([image.shape[:2] for image in images], np.int64)
        kernels.run.resample_images(sources, sizes, pixel_size, table, number, tuple(outs))
    else:
        for image, axes, out in zip(images, table, outs, strict=True):
            resample_image(image, axes, number, out)


def _is_one_window(geometry: Geometry, size: tuple[int, ...]) -> bool:
    """Whether the kernel for small stacked images can do it, which has no cost for each."""
    rows, columns = geometry[:2]
    is_upright = rows.flips_part is False and rows.flips_result is False
    pads_a_part = geometry.pads and (rows.length, columns.length) != size
    return geometry.filter is None and is_upright and not pads_a_part


def _windows(images: Array, geometry: Geometry) -> Array:
    rows, columns = geometry[:2]
    out = np.empty((len(images), *geometry.sizes, *images.shape[3:]), images.dtype)
    if out.size:
        left = unflipped(columns.offset, columns.extent, columns.length, columns.flips_part)
        windows = np.empty((len(images), 3), np.int64)
        windows[:, 0] = plus(rows.start, rows.offset)
        windows[:, 1] = plus(columns.start, left)
        windows[:, 2] = either(columns.flips_part, columns.flips_result)
        pixel_size = images.itemsize * math.prod(images.shape[3:])
        source, size = np.ascontiguousarray(images), images.shape[1:3]
        kernels.run.crop_pixels(source, size, pixel_size, windows, out, geometry.sizes)
    return out
