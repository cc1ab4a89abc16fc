"""Random erasing, which usually follows `normalize` and so takes channels first too."""

import dataclasses
import math
from typing import Any

import numpy as np

from feedmill import kernels
from feedmill.casting import objects
from feedmill.core.columns import Column, holds_arrays
from feedmill.core.field import Field, is_text
from feedmill.core.fitting import field_of
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.steps import Transform
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.pipeline.transforms.base import BuiltIn
from feedmill.pipeline.transforms.image_transform import as_planes, uniforms
from feedmill.pipeline.transforms.normalize import Normalize

_ATTEMPTS = 10
_SHARES, _RATIOS = (0.02, 0.33), (0.3, 3.3)  # Of the area, and of height to width.


def random_erasing(p: float = 0.25, *, column: str = "image") -> BuiltIn:
    """With the chance `p`, set a random rectangle of 2% to 33% of an image to 0.

    After `normalize`, with channels first or last, that is the mean colour.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"p is a chance from 0 to 1, not {p!r}")
    return _RandomErasing(column, float(p))


@dataclasses.dataclass(frozen=True)
class _RandomErasing(BuiltIn):
    p: float
    normalize: Normalize | None = None  # It runs first, and its new array then needs no copy.
    streams = 1
    is_row_wise = True

    def fused_after(self, before: Transform) -> Transform | None:
        if isinstance(before, Normalize) and before.column == self.column:
            return dataclasses.replace(self, normalize=before)
        return None

    @property
    def name(self) -> str:
        return "normalize" if self.normalize else "random_erasing"

    def output_field(self, field: Field) -> Field:
        if is_text(field) or len(field.shape) < 2:
            raise self.refuse(field, "images")
        return Field(field.dtype, field.shape, sequence=field.sequence)

    def change(self, column: Any, seeds: Any) -> Column:
        return self._erased(
            self.normalize.change(column, None) if self.normalize else column, seeds
        )

    def _erased(self, column: Any, seeds: Array) -> Column:
        if isinstance(column, Ragged):
            return ragged(self._erased(column.values, seeds.repeat(column.lengths)), column.offsets)
        if holds_arrays(column):
            each = zip(column.flat, seeds.repeat(math.prod(column.shape[1:]))[:, None], strict=True)
            results = [np.asarray(self._erased(image[None], seed))[0] for image, seed in each]
            return objects(results).reshape(column.shape)
        if not column.size:
            return np.asarray(column)
        if column.ndim < 3 or column.dtype == object:
            raise self.refuse(field_of(column), "images")
        result: Array = column if self.normalize else column.copy()
        planes = as_planes(result)
        _zero(planes, self.rectangles(planes.shape[2], planes.shape[3], seeds))
        return result

    def rectangles(self, height: int, width: int, seeds: Array) -> Ints:
        """Rows of tops, lefts, heights and widths. The height is 0 where nothing is erased."""
        draws = uniforms(seeds, 3 + 2 * _ATTEMPTS)
        areas = height * width * (_SHARES[0] + draws[3::2] * (_SHARES[1] - _SHARES[0]))
        ratios = _RATIOS[0] * (_RATIOS[1] / _RATIOS[0]) ** draws[4::2]
        heights, widths = np.rint(np.sqrt(areas * ratios)), np.rint(np.sqrt(areas / ratios))
        fits = (heights < height) & (widths < width) & (draws[0] < self.p)
        first = fits.argmax(axis=0), np.arange(len(seeds))
        heights, widths = heights[first] * fits[first], widths[first] * fits[first]
        tops, lefts = draws[1] * (height - heights + 1), draws[2] * (width - widths + 1)
        return np.array([tops, lefts, heights, widths]).astype(np.int64)


def _zero(planes: Array, rectangles: Ints) -> None:
    """Every line of the rectangles in one call, without the GIL."""
    tops, lefts, heights, widths = rectangles
    _, count, height, width, channels = planes.shape
    pixel = channels * planes.itemsize
    rows = np.arange(len(planes)).repeat(heights)
    lines = rows * count * height + np.arange(len(rows)) + (tops - offsets_of(heights)[:-1])[rows]
    targets = ((lines + height * np.arange(count)[:, None]) * width + lefts[rows]) * pixel
    sizes = np.tile(widths[rows] * pixel, count)
    zeros = bytes(width * pixel)
    kernels.run.copy_ranges(zeros, np.zeros_like(sizes), sizes, planes, targets.reshape(-1))
