"""Resizes, with Pillow's filters, which also smooth what they shrink."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from feedmill.codecs.geometry import Axis, Geometry, PerImage, Sizes, scaled
from feedmill.core.field import Field, Shape
from feedmill.kernels.codes import FILTERS
from feedmill.pipeline.transforms.base import BuiltIn
from feedmill.pipeline.transforms.geometric import ToSize
from feedmill.pipeline.transforms.image_transform import checked_size, uniforms

_ATTEMPTS = 10
_FITS = ("stretch", "crop", "pad", "shorter")


def resize(
    size: int | Sequence[int],
    *,
    fit: str = "stretch",
    filter: str = "bilinear",
    draft: bool = False,
    column: str = "image",
) -> BuiltIn:
    """Images of `size`, which is `(height, width)` or one number for a square.

    Where the proportions differ, `fit` says whether to "stretch" the image, to "crop" its longer
    side about the centre, or to "pad" its shorter side with zeros. With "shorter", the shorter
    side becomes `size` and the proportions stay. `filter` may also be "bicubic" or "nearest".
    `draft` lets a large JPEG be decoded at a smaller scale, which gives slightly other pixels.

    >>> resize((1, 4), fit="pad")({"image": np.full((1, 2, 4), 9, np.uint8)})["image"].tolist()
    [[[0, 9, 9, 0]]]
    """
    if fit not in _FITS:
        raise ValueError(f"fit must be one of {_FITS}, not {fit!r}")
    if fit == "shorter" and np.ndim(size):
        raise ValueError(f"with fit='shorter', size is one number, not {size!r}")
    return _Resize(column, checked_size(size), filter, bool(draft), fit)


def random_resized_crop(
    size: int | Sequence[int],
    *,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    filter: str = "bilinear",
    draft: bool = False,
    column: str = "image",
) -> BuiltIn:
    """A random part of each image, resized: the usual augmentation for ImageNet.

    The part's share of the area lies within `scale`, and its width over its height within `ratio`.
    `filter` and `draft` are as for `resize`.
    """
    for name, bounds, most in (("scale", scale, 1), ("ratio", ratio, math.inf)):
        if np.shape(bounds) != (2,) or not (0 < bounds[0] <= bounds[1] < math.inf):
            raise ValueError(f"{name} is (lowest, highest), both above 0, not {bounds!r}")
        if bounds[1] > most:
            raise ValueError(f"{name} cannot exceed {most}, but it is {bounds!r}")
    return _RandomResizedCrop(
        column, checked_size(size), filter, bool(draft), (scale[0], scale[1]), (ratio[0], ratio[1])
    )


@dataclasses.dataclass(frozen=True)
class _Resampling(ToSize):
    filter: str
    draft: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.filter not in FILTERS:
            raise ValueError(f"filter must be one of {FILTERS}, not {self.filter!r}")

    def for_mask(self, column: str) -> Self:
        return dataclasses.replace(super().for_mask(column), filter="nearest")

    @property
    def makes_pixels(self) -> bool:
        return True

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        can_blend = field.dtype in (np.uint8, np.uint16) or field.dtype.kind == "f"
        if self.filter != "nearest" and not can_blend:
            raise self.refuse(field, "uint8, uint16 or float pixels, or filter='nearest'")
        return super().output_shape(field, shape)


@dataclasses.dataclass(frozen=True)
class _Resize(_Resampling):
    fit: str

    @property
    def has_fixed_size(self) -> bool:
        return self.fit != "shorter"

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        result = super().output_shape(field, shape)
        if self.fit != "shorter":
            return result
        return shape if None in shape[:2] else (*self.geometry(shape[:2]).sizes, *shape[2:])

    def geometry(self, sizes: Any, seeds: Any = None) -> Geometry:
        rows, columns = (self._axis(sizes, axis) for axis in (0, 1))
        return Geometry(rows, columns, self.filter, self.fit == "pad", self.draft)

    def _axis(self, sizes: Sizes, axis: int) -> Axis:
        side, wanted = sizes[axis], self.size[axis]
        zooms = self.size[0] / sizes[0], self.size[1] / sizes[1]
        if self.fit == "shorter":
            return scaled(0, side, _plain(wanted * side // np.minimum(*sizes)))
        if self.fit == "crop":
            margin = np.maximum(0, side - wanted / np.maximum(*zooms)) / 2
            return scaled(0, side, wanted)._replace(low=margin, high=side - margin)
        if self.fit == "pad":
            size = np.rint(side * np.minimum(*zooms)).clip(1)
            return scaled(0, side, size)._replace(offset=-((wanted - size) // 2), extent=wanted)
        return scaled(0, side, wanted)


def _plain(numbers: PerImage) -> PerImage:
    return numbers if np.ndim(numbers) else int(numbers)


@dataclasses.dataclass(frozen=True)
class _RandomResizedCrop(_Resampling):
    scale: tuple[float, float]
    ratio: tuple[float, float]
    streams = 1

    def geometry(self, sizes: Sizes, seeds: Any) -> Geometry:
        """The first attempt that fits, or else the image's centre."""
        draws, sides = uniforms(seeds, 2 + 2 * _ATTEMPTS), np.reshape(sizes, (2, -1))
        shares = self.scale[0] + draws[2::2] * (self.scale[1] - self.scale[0])
        ratios = self.ratio[0] * (self.ratio[1] / self.ratio[0]) ** draws[3::2]
        parts = np.empty((_ATTEMPTS + 1, 2, len(seeds)))  # (attempt, axis, image)
        parts[:-1, 0] = np.sqrt(sides[0] * sides[1] * shares / ratios)
        parts[:-1, 1] = parts[:-1, 0] * ratios
        nearest = np.minimum(np.maximum(sides[1] / sides[0], self.ratio[0]), self.ratio[1])
        parts[-1] = np.minimum(sides, (sides[1] / nearest, sides[0] * nearest))
        parts = np.maximum(np.rint(parts), 1)
        chosen = (parts <= sides).all(axis=1).argmax(axis=0)
        lengths = parts[chosen, :, np.arange(len(seeds))].T
        slack = sides - lengths
        starts = np.floor(np.where(chosen < _ATTEMPTS, draws[:2] * (slack + 1), slack / 2))
        rows, columns = map(scaled, starts, lengths, self.size)
        return Geometry(rows, columns, self.filter, draft=self.draft)
