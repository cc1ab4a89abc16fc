"""Affine maps of images and of their boxes."""

from typing import NamedTuple

import numpy as np

from feedmill import kernels
from feedmill.codecs import resampling
from feedmill.codecs.geometry import PerImage, Sizes
from feedmill.kernels.codes import Array, Ints


class Warp(NamedTuple):
    """For each image, the matrix `(2, 3)` that takes a point `(x, y, 1)` to its new place.

    The image keeps its size. Each pixel takes the nearest one's value, or 0 from beyond the edges.
    """

    matrices: Array
    sizes: Sizes

    def moved_boxes(self, corners: Array, rows: Ints) -> Array:
        """The upright boxes around what becomes of these, each in the image of its row."""
        xs, ys = corners[:, None, [0, 2, 0, 2]], corners[:, None, [1, 1, 3, 3]]
        own = self.matrices[rows]
        points = own[..., :1] * xs + own[..., 1:2] * ys + own[..., 2:]  # (box, axis, corner)
        return np.concatenate([points.min(axis=2), points.max(axis=2)], axis=1)


def affine(
    sizes: Sizes,
    count: int,
    *,
    degrees: PerImage = 0,
    shift: tuple[PerImage, PerImage] = (0, 0),
    scale: PerImage = 1,
    shear: tuple[PerImage, PerImage] = (0, 0),
    pivot: PerImage = 0.5,
) -> Warp:
    """A shear, a scaling and a clockwise turn about a share of each side, and then a shift.

    Pairs are (x, y), and `shear` is the tangents of its angles. The order is torchvision's.
    """
    cos, sin = np.cos(np.radians(degrees)) * scale, np.sin(np.radians(degrees)) * scale
    x, y = sizes[1] * pivot, sizes[0] * pivot
    matrices = np.empty((count, 2, 3))
    for axis, (along, across) in enumerate([(cos, -sin), (sin, cos)]):
        first = along - across * shear[1]
        second = across - first * shear[0]
        rest = (x, y)[axis] + shift[axis] - first * x - second * y
        matrices[:, axis, 0], matrices[:, axis, 1], matrices[:, axis, 2] = first, second, rest
    return Warp(matrices, sizes)


def warp_in_place(images: Array, warp: Warp) -> None:
    """Change a stack, or an array of objects, whose images are contiguous."""
    rows = np.flatnonzero((warp.matrices != np.eye(2, 3)).any(axis=(1, 2)))
    (a, b, c), (d, e, f) = warp.matrices[rows].transpose(1, 2, 0)
    inverse = np.array([e, -b, b * f - c * e, -d, a, c * d - a * f]) / (a * e - b * d)
    inverse[[2, 5]] += (inverse[[0, 3]] + inverse[[1, 4]]) / 2  # From the centres of pixels.
    steps = np.floor(inverse.T * 65536 + 0.5).clip(-(2**46), 2**46).astype(np.int64, order="C")
    chosen = tuple([images[row] for row in rows.tolist()])
    kernels.run.warp_images(chosen, resampling.shapes_of(chosen), steps)
