"""What crops, flips and resizes do to each image of a batch, apart from any pixels.

Descriptions compose, so several transforms cost one pass, and a decoder can tell from the result
which part of a file it needs.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedmill.kernels.codes import Array, Ints

PerImage: TypeAlias = Any  # An array with a number for each image, or one number for them all.
Sizes: TypeAlias = tuple[PerImage, PerImage]  # Heights and widths.


class Axis(NamedTuple):
    """What happens to the rows, or to the columns, in this order."""

    # A part is cut out of the image, and may be reversed.
    start: PerImage
    length: PerImage
    flips_part: PerImage
    # The range from `low` to `high` of the part is resampled to `size` pixels.
    low: PerImage
    high: PerImage
    size: PerImage
    # The result is cut out of those, with zeros beyond their edges, and may be reversed.
    offset: PerImage
    extent: PerImage
    flips_result: PerImage


def part(start: PerImage, length: PerImage, flips: PerImage = False) -> Axis:
    """Pixels that all lie inside the image."""
    return Axis(start, length, flips, 0, length, length, 0, length, False)


def window(side: PerImage, offset: PerImage, extent: PerImage) -> Axis:
    """Pixels that may reach beyond the image's side."""
    return Axis(0, side, False, 0, side, side, offset, extent, False)


def scaled(start: PerImage, length: PerImage, size: PerImage) -> Axis:
    """A part, resampled to `size` pixels."""
    return Axis(start, length, False, 0, length, size, 0, size, False)


class Geometry(NamedTuple):
    rows: Axis
    columns: Axis
    filter: str | None = None  # None if nothing is resampled.
    pads: bool = False
    draft: bool = False  # Whether a JPEG may be decoded at a smaller scale.

    @property
    def sizes(self) -> Sizes:
        """Those of the results."""
        return self.rows.extent, self.columns.extent

    def then(self, after: "Geometry") -> "Geometry":
        """Both in turn. At most one of the two may resample or pad."""
        if self.filter is None and not self.pads:
            rows, columns = map(_in_part, self[:2], after[:2])
            return Geometry(rows, columns, *after[2:])
        rows, columns = map(_in_result, self[:2], after[:2])
        return Geometry(rows, columns, *self[2:])

    def moved_boxes(self, corners: Array, rows: Ints) -> Array:
        """What becomes of boxes `(x0, y0, x1, y1)`, each in the image of its row."""
        moved = np.empty_like(corners)
        for place, axis in enumerate((self.columns, self.rows)):
            own = Axis(*(numbers[rows] if np.ndim(numbers) else numbers for numbers in axis))
            ends = corners[:, place::2].T - own.start
            ends = np.where(own.flips_part, own.length - ends[::-1], ends).clip(own.low, own.high)
            ends = (ends - own.low) * own.size / (own.high - own.low) - own.offset
            moved[:, place::2] = np.where(own.flips_result, own.extent - ends[::-1], ends).T
        return moved

    def table(self, count: int) -> Array:
        """The axes as the kernels take them: float64 of shape `(count, 2, 9)`."""
        table = np.empty((count, 2 * len(Axis._fields)))
        for place, numbers in enumerate((*self.rows, *self.columns)):
            table[:, place] = numbers
        return table.reshape(count, 2, len(Axis._fields))


def whole(sizes: Sizes) -> Geometry:
    """The images as they are."""
    return Geometry(part(0, sizes[0]), part(0, sizes[1]))


def _in_part(first: Axis, second: Axis) -> Axis:
    start = unflipped(second.start, second.length, first.length, first.flips_part)
    flips = either(first.flips_part, second.flips_part)
    return Axis(plus(first.start, start), second.length, flips, *second[3:])


def _in_result(first: Axis, second: Axis) -> Axis:
    start = unflipped(second.start, second.length, first.extent, first.flips_result)
    flips = either(first.flips_result, second.flips_part)
    return Axis(*first[:6], plus(first.offset, start), second.length, flips)


# Most numbers are a plain 0 or False. On small images, sparing NumPy those shows in the speed.


def plus(a: PerImage, b: PerImage) -> PerImage:
    return b if type(a) is int and not a else a if type(b) is int and not b else a + b


def either(a: PerImage, b: PerImage) -> PerImage:
    """Whether just one of two flips is made."""
    return b if a is False else a if b is False else a ^ b


def unflipped(start: PerImage, length: PerImage, side: PerImage, flips: PerImage) -> PerImage:
    """Where a range of a side started before that side was perhaps reversed."""
    return start if flips is False else np.where(flips, side - start - length, start)


def drafted(table: Array) -> tuple[Array, Array]:
    """By how much each image can shrink and keep enough pixels: 1, 2, 4 or 8, and its new axes."""
    axes = Axis(*np.moveaxis(table, 2, 0))
    surplus = ((axes.high - axes.low) / axes.size).min(axis=1, keepdims=True)
    divisors = 2 ** np.floor(np.log2(surplus.clip(1, 8)))
    start, stop = axes.start / divisors, (axes.start + axes.length) / divisors
    first, last = np.floor(start), np.ceil(stop)
    margin = np.where(axes.flips_part, last - stop, start - first)
    low, high = margin + axes.low / divisors, margin + axes.high / divisors
    smaller = axes._replace(
        start=first, length=last - first, low=low, high=np.minimum(high, last - first)
    )
    return divisors[:, 0].astype(np.int64), np.stack(smaller, axis=2)
