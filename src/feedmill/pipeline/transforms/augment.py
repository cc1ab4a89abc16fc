"""Random changes of colour and random warps, with torchvision's meanings."""

import dataclasses
import math
from typing import Any, Self, TypeAlias

import numpy as np

from feedmill import kernels
from feedmill.casting import objects
from feedmill.codecs.geometry import Sizes
from feedmill.codecs.resampling import shapes_of, sizes_of
from feedmill.codecs.warping import Warp, affine, warp_in_place
from feedmill.core.field import Field, Shape
from feedmill.core.values import checked_count
from feedmill.kernels.codes import Adjustment, Array
from feedmill.pipeline.transforms.base import BuiltIn
from feedmill.pipeline.transforms.image_transform import ImageTransform, uniforms
from feedmill.pipeline.transforms.spatial import SpatialTransform

Range: TypeAlias = tuple[float, float]

_JITTERS = (Adjustment.BRIGHTNESS, Adjustment.CONTRAST, Adjustment.SATURATION, Adjustment.HUE)
_LARGEST_FACTOR = 1e6
_STRONGEST = 30
# RandAugment's operations are the Adjustments other than HUE, and these.
_SHEAR_X, _SHEAR_Y, _SHIFT_X, _SHIFT_Y, _ROTATE = _WARPS = range(
    len(Adjustment), len(Adjustment) + 5
)
_OPERATIONS = np.array([*(kind for kind in Adjustment if kind != Adjustment.HUE), *_WARPS])


def color_jitter(
    brightness: float | Range = 0,
    contrast: float | Range = 0,
    saturation: float | Range = 0,
    hue: float | Range = 0,
    *,
    column: str = "image",
) -> BuiltIn:
    """Change each of the four by a random amount, in a random order.

    The first three are multiplied by a factor from `1 - x` to `1 + x`. Hue turns by up to `hue`
    of a full circle, at most 0.5, either way. Each may also be `(lowest, highest)`.

    >>> color_jitter(brightness=(2, 2))({"image": np.uint8([[[30, 200]]])}, [0])["image"].tolist()
    [[[60, 255]]]
    """
    factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
    ranges = [_range(name, given, 1, (0, _LARGEST_FACTOR)) for name, given in factors.items()]
    return _ColorJitter(column, (*ranges, _range("hue", hue, 0, (-0.5, 0.5))))


def random_affine(
    degrees: float | Range = 0,
    translate: float | tuple[float, float] = 0,
    scale: Range = (1, 1),
    shear: float | Range = 0,
    *,
    column: str = "image",
) -> BuiltIn:
    """Turn, shift, scale and shear each image about its centre. Its size stays, and gaps are 0.

    `degrees` and `shear` (along x, in degrees) are the most either way, or `(lowest, highest)`.
    `translate` is the largest share of each side, or of `(width, height)`. `scale` is a range.
    """
    shares = (translate, translate) if np.ndim(translate) == 0 else translate
    if np.shape(shares) != (2,) or not all(0 <= share <= 1 for share in np.ravel(shares)):
        raise ValueError(f"translate is a share from 0 to 1, or two of them, not {translate!r}")
    if np.ndim(scale) == 0:
        raise ValueError(f"scale is (lowest, highest), not {scale!r}")
    x, y = (_range("translate", share, 0, (-1, 1)) for share in np.ravel(shares))
    angles = _range("degrees", degrees, 0, (-3600, 3600)), _range("shear", shear, 0, (-89, 89))
    return _RandomAffine(column, (x, y, _range("scale", scale, 1, (1e-3, 1e3)), *angles))


def rand_augment(count: int = 2, magnitude: int = 9, *, column: str = "image") -> BuiltIn:
    """RandAugment: `count` of 14 warps and changes of colour, with a strength from 0 to 30."""
    count = checked_count("count", count, 0)
    return _RandAugment(column, count, checked_count("magnitude", magnitude, 0, _STRONGEST))


def _range(name: str, given: Any, centre: float, bounds: Range) -> Range:
    """`(lowest, highest)`, from that or from the distance either way."""
    if np.ndim(given) == 0:
        ends = max(centre - given, bounds[0]), centre + given
    else:
        ends = tuple(given) if np.shape(given) == (2,) else (math.nan, math.nan)
    if not bounds[0] <= ends[0] <= ends[1] <= bounds[1]:
        raise ValueError(
            f"{name} must give a range within {bounds[0]:g} and {bounds[1]:g}, but it is {given!r}"
        )
    return float(ends[0]), float(ends[1])


def _within(ranges: tuple[Range, ...], draws: Array) -> Array:
    """A row of numbers for each range."""
    low, high = np.array(ranges).T[..., None]
    numbers: Array = low + draws * (high - low)
    return numbers


def _copied(images: Array) -> Array:
    return objects([image.copy() for image in images]) if images.dtype == object else images.copy()


def _adjust(images: Array, kinds: Array, amounts: Array) -> None:
    """In place. `kinds` and `amounts` have a row for each turn, and a column for each image."""
    each = tuple(images)
    kernels.run.adjust_colours(each, shapes_of(each), kinds.T.copy(), amounts.T.copy())


def _check_colours(transform: BuiltIn, field: Field, shape: Shape) -> None:
    if field.dtype != np.uint8 or shape[2:] not in ((), (1,), (3,)):
        needs = "grey or RGB images of uint8 (so it goes after rgb and before normalize)"
        raise transform.refuse(field, needs)


@dataclasses.dataclass(frozen=True)
class _ColorJitter(ImageTransform):
    ranges: tuple[Range, ...]
    streams = 1

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        _check_colours(self, field, shape)
        return shape

    def on_images(self, images: Array, seeds: Any) -> Array:
        draws, result = uniforms(seeds, 8), _copied(images)
        is_used = [own != (same, same) for own, same in zip(self.ranges, (1, 1, 1, 0), strict=True)]
        kinds, order = np.where(is_used, _JITTERS, Adjustment.NONE), draws[4:].argsort(axis=0)
        amounts = _within(self.ranges, draws[:4])[order, np.arange(len(images))]
        _adjust(result, kinds[order], amounts)
        return result


@dataclasses.dataclass(frozen=True)
class _RandomAffine(SpatialTransform):
    ranges: tuple[Range, ...]  # Of the shifts along x and y, the scale, the turn and the shear.
    streams = 1

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        return shape

    def motions(self, sizes: Sizes, seeds: Any) -> list[Warp]:
        x, y, scale, degrees, shear = _within(self.ranges, uniforms(seeds, len(self.ranges)))
        shift, slopes = (
            (np.rint(x * sizes[1]), np.rint(y * sizes[0])),
            (np.tan(np.radians(shear)), 0),
        )
        return [affine(sizes, len(seeds), degrees=degrees, shift=shift, scale=scale, shear=slopes)]

    def on_images(self, images: Array, seeds: Any) -> Array:
        result = _copied(images)
        warp_in_place(result, *self.motions(sizes_of(images), seeds))
        return result


@dataclasses.dataclass(frozen=True)
class _RandAugment(SpatialTransform):
    count: int
    magnitude: int
    keeps_colours: bool = False
    streams = 1

    def for_mask(self, column: str) -> Self:
        return dataclasses.replace(super().for_mask(column), keeps_colours=True)

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        if not self.keeps_colours:
            _check_colours(self, field, shape)
        return shape

    def choose(self, seeds: Array) -> tuple[Array, Array]:
        """Each turn's operation for each image, and its strength from -1 to 1."""
        draws = uniforms(seeds, 2 * self.count)
        operations = _OPERATIONS[(draws[::2] * len(_OPERATIONS)).astype(np.int64)]
        return operations, np.where(draws[1::2] < 0.5, -1, 1) * (self.magnitude / _STRONGEST)

    def motions(self, sizes: Sizes, seeds: Any) -> list[Warp]:
        return [_warp(sizes, *turn) for turn in zip(*self.choose(seeds), strict=True)]

    def on_images(self, images: Array, seeds: Any) -> Array:
        result, sizes = _copied(images), sizes_of(images)
        strength = self.magnitude / _STRONGEST
        for operations, strengths in zip(*self.choose(seeds), strict=True):
            warp_in_place(result, _warp(sizes, operations, strengths))
            if not self.keeps_colours:
                amounts = 1 + 0.9 * strengths
                amounts[operations == Adjustment.POSTERIZE] = round(8 - 4 * strength)
                amounts[operations == Adjustment.SOLARIZE] = 255 * (1 - strength)
                kinds = np.where(operations < len(Adjustment), operations, Adjustment.NONE)
                _adjust(result, kinds[None], amounts[None])
        return result


def _warp(sizes: Sizes, operations: Array, strengths: Array) -> Warp:
    """One turn of RandAugment. It shears about the corner, and rotates about the centre."""
    shear_x, shear_y, x, y, turn = (operations == np.array(_WARPS)[:, None]) * strengths
    return affine(
        sizes,
        len(operations),
        degrees=30 * turn,
        shift=(np.trunc(150 / 331 * sizes[1] * x), np.trunc(150 / 331 * sizes[0] * y)),
        shear=(0.3 * shear_x, 0.3 * shear_y),
        pivot=(operations == _ROTATE) / 2,
    )
