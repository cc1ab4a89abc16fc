"""128 bits for each row, equal where the values are, whichever types and layout hold them.

One split may have int32 where another has float64, or lists where another has no missing value.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from feedmill.core.columns import Column, holds_arrays
from feedmill.core.ragged import Ragged
from feedmill.kernels.codes import Array, Ints
from feedmill.kernels.hashing import GOLDEN, mix

_LANES = np.array([GOLDEN, mix(GOLDEN)], np.uint64)


def of_bytes(values: Iterable[bytes | Array]) -> Array:
    """`(n, 2)` uint64, as all digests here."""
    joined = b"".join(hashlib.sha256(value).digest()[:16] for value in values)  # type: ignore[arg-type]
    return np.frombuffer(joined, np.uint64).reshape(-1, 2).copy()


def of_rows(columns: Sequence[Column]) -> Array:
    total = np.zeros((len(columns[0]), 2), np.uint64)
    for column in columns:
        is_scalar = isinstance(column, np.ndarray) and column.ndim == 1
        total = mix(total + _of_items(column[:, None] if is_scalar else column))
    return total


def _of_items(column: Column) -> Array:
    if isinstance(column, Ragged):
        return _of_lists(_of_items(column.values), column.offsets)
    if column.ndim > 1:
        rows, length = column.shape[:2]
        items = column.reshape(rows * length, *column.shape[2:])
        return _of_lists(_of_items(items), np.arange(rows + 1) * length)
    if holds_arrays(column):
        return np.concatenate([_of_items(array[None]) for array in column])
    if column.dtype == object:
        return of_bytes(
            v.encode(errors="surrogatepass") if isinstance(v, str) else v for v in column.tolist()
        )
    if column.dtype.kind == "c":
        return _of_items(np.stack([column.real, column.imag], axis=1))
    return _of_numbers(column)


def _of_numbers(numbers: Array) -> Array:
    reals = numbers.astype(np.float64) + 0.0  # Adding makes -0.0 into 0.0.
    reals[np.isnan(reals)] = np.nan
    digests: Array = mix(reals.view(np.uint64)[:, None] + _LANES)
    if numbers.dtype.kind in "iu":  # Floats cannot tell the largest integers apart.
        large = np.abs(reals) >= 2**53
        digests[large] = mix(digests[large] + numbers[large].astype(np.uint64)[:, None])
    return digests


def _of_lists(items: Array, offsets: Ints) -> Array:
    places = np.arange(len(items)) - np.repeat(offsets[:-1], np.diff(offsets)) + 1
    sums = np.zeros((len(items) + 1, 2), np.uint64)
    np.cumsum(mix(items + places.astype(np.uint64)[:, None] * _LANES), axis=0, out=sums[1:])
    digests: Array = mix(sums[offsets[1:]] - sums[offsets[:-1]] + _LANES[::-1])
    return digests


def of_pixels(stack: Array) -> Array:
    """For `(n, height, width, channels)`. Grey stored as RGB, or an opaque alpha, is no change."""
    plain = [_plainest(image) for image in stack]
    layouts = of_bytes(f"{image.dtype.char}{image.shape}".encode() for image in plain)
    digests: Array = of_bytes(plain) + layouts
    return digests


def _plainest(image: Array) -> Array:
    if image.dtype != np.uint8:
        with np.errstate(invalid="ignore"):
            narrow = image.astype(np.uint8)
        image = narrow if (narrow == image).all() else image.astype(np.float64) + 0.0
    if image.shape[2] in (2, 4) and (image[..., -1] == 255).all():
        image = image[..., :-1]
    # Most colour shows in one line.
    if image.shape[2] == 3 and all(
        (p == p[..., :1]).all() for p in (image[len(image) // 2], image)
    ):
        image = image[..., :1]
    return np.ascontiguousarray(image)
