"""Whether two images are one picture, judged on their pixels at a size that both can bear out.

The limits, in levels of 255, lie between what copies and what the closest different images show:
MNIST's ones, pages of text, and photos moved by 1%. benchmarks/looking.py measures the result.
"""

import numpy as np

from feedmill.kernels.codes import Array, Ints

SMALLEST_SIDE = 12  # Below this, different images are as close as copies.
_SIDES = np.array([8, 16, 32, 64])
_NEEDED_SIDES = np.array([0, 24, 96, 192])

_WORST_SPOT = 15
_WORST_RESIZED_SPOT = 30  # Resizing blurs and shifts edges, which compressing does not.
_COLOUR = 14
_OVERALL, _OVERALL_SHARE = 1.5, 0.2  # The share is of the contrast.
_DETAIL, _DETAIL_SHARE = 0.5, 0.4  # The share is of the differences between neighbouring pixels.


def side_for(shorter_sides: Ints | int) -> Ints:
    """The side of the square at which an image is compared."""
    return _SIDES[np.searchsorted(_NEEDED_SIDES, shorter_sides, "right") - 1]


def are_alike(first: Array, second: Array, is_resized: Array) -> Array:
    """For two stacks of squares in YCbCr, whose sides may differ."""
    side = min(first.shape[-1], second.shape[-1])
    colour = np.abs(_pooled(first[:, 1:], 4) - _pooled(second[:, 1:], 4)).max(axis=(1, 2, 3))
    a, b = (_smoothed(_pooled(squares[:, 0], side)) for squares in (first, second))
    difference = a - b
    spot = np.abs(difference).max(axis=(1, 2))
    contrast = np.maximum(a.std(axis=(1, 2)), b.std(axis=(1, 2)))
    alike: Array = (
        (colour <= _COLOUR)
        & (spot <= np.where(is_resized, _WORST_RESIZED_SPOT, _WORST_SPOT))
        & (_rms(difference) <= _OVERALL + _OVERALL_SHARE * contrast)
        & (_detail(difference) <= _DETAIL + _DETAIL_SHARE * np.maximum(_detail(a), _detail(b)))
    )
    return alike


def _pooled(squares: Array, side: int) -> Array:
    pooled = squares.astype(np.float32)
    while pooled.shape[-1] > side:
        pooled = pooled[..., ::2, :] + pooled[..., 1::2, :]
        pooled = (pooled[..., ::2] + pooled[..., 1::2]) / 4
    return pooled


def _smoothed(planes: Array) -> Array:
    planes = planes[:, 1:] + planes[:, :-1]
    smooth: Array = (planes[..., 1:] + planes[..., :-1]) / 4
    return smooth


def _rms(planes: Array) -> Array:
    rms: Array = np.sqrt(np.square(planes).mean(axis=(1, 2)))
    return rms


def _detail(planes: Array) -> Array:
    detail: Array = np.hypot(_rms(np.diff(planes, axis=1)), _rms(np.diff(planes, axis=2)))
    return detail
