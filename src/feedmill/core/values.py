"""Turning users' values into arrays, and arrays into other types, without changing a value."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill.casting import objects
from feedmill.kernels.codes import Array, Ints


def as_array(values: Any) -> Array:
    """Native-order numbers, or an array of objects for text."""
    if isinstance(values, list | tuple | range):
        return _from_list(values)
    if isinstance(values, np.ndarray) and hasattr(values, "mask") and values.mask.any():
        raise TypeError("a masked array's hidden values would be used; call its filled() first")
    array = np.asarray(values)
    if array.dtype.kind == "U" and array.nbytes:
        characters = np.ascontiguousarray(array).view(f"{array.dtype.byteorder}u4")
        if characters.max() > sys.maxunicode:  # NumPy would raise a SystemError.
            raise ValueError(f"a text holds {characters.max():#x}, which is no character")
    if array.dtype.kind in "SUT":
        return array.astype(object)
    if array.dtype.kind not in "biufcO":
        raise TypeError(f"a column holds numbers, bytes or str, not {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _from_list(values: Sequence[Any]) -> Array:
    if not values:
        return np.empty(0, np.int64)
    if (text := _as_text(values)) is not None:
        return text
    array = np.array(values)
    if array.dtype.kind in "iub" or (array.dtype.kind in "fc" and _are_floats(values)):
        return as_array(array)
    # NumPy drops the zero bytes that end text, turns numbers among text into text, and rounds
    # large integers that stand beside negative ones or floats.
    items = np.array(values, object).reshape(-1).tolist()
    if (text := _as_text(items)) is not None:
        return text.reshape(array.shape)
    if array.dtype.kind not in "fc":
        kinds = sorted({type(item).__name__ for item in items})
        raise TypeError(
            f"a column holds numbers of up to 64 bits, or bytes, or str, not {' and '.join(kinds)}"
        )
    if all(isinstance(item, int | np.integer) for item in items):
        numbers = [int(item) for item in items]
        if max(numbers) < 2**63 or min(numbers) >= 0:
            dtype = np.int64 if max(numbers) < 2**63 else np.uint64
            return np.array(numbers, dtype).reshape(array.shape)
    for item, stored in zip(items, array.reshape(-1).tolist(), strict=True):
        if isinstance(item, int | np.integer) and int(item) != stored:
            raise TypeError(f"no number type holds {item} exactly beside the other values")
    return array


def _as_text(items: Sequence[Any]) -> Array | None:
    if all(isinstance(item, bytes | bytearray | memoryview) for item in items):
        return objects([bytes(item) for item in items])
    return objects(items) if all(isinstance(item, str) for item in items) else None


def _are_floats(values: Any) -> bool:
    if isinstance(values, list | tuple):
        return set(map(type, values)) <= {float} or all(map(_are_floats, values))
    return isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "fc"


def is_one_row(index: Any) -> bool:
    """Whether an index is a single integer. True is not one."""
    if isinstance(index, int | np.integer):
        return not isinstance(index, bool)
    return getattr(index, "ndim", None) == 0 and np.asarray(index).dtype.kind in "iu"


def checked_row(index: Any, length: int) -> int:
    """An index that may be negative, as a row number."""
    row = int(index)
    if not -length <= row < length:
        raise IndexError(f"row {row} is outside {length} rows")
    return row % length


def checked_indices(index: Any, length: int) -> Ints:
    """A slice, a mask, or indices that may be negative, as a new array of row numbers."""
    if isinstance(index, slice):
        return np.arange(*index.indices(length), dtype=np.int64)
    given = np.asarray(index)
    if given.ndim != 1 or (len(given) and given.dtype.kind not in "iub"):
        raise TypeError(
            f"rows are chosen by a slice, a list of integers or a boolean mask, not {index!r:.60}"
        )
    if given.dtype == bool:
        if len(given) != length:
            raise IndexError(f"the mask has {len(given)} entries, but there are {length} rows")
        return np.flatnonzero(given).astype(np.int64, copy=False)
    if not len(given):
        return np.empty(0, np.int64)
    lowest, highest = int(given.min()), int(given.max())
    if lowest < -length or highest >= length:
        raise IndexError(f"row {highest if highest >= length else lowest} is outside {length} rows")
    rows = given.astype(np.int64)
    return rows % length if lowest < 0 else rows


def checked_count(name: str, value: Any, lowest: int, highest: int = 2**63 - 1) -> int:
    """An integer argument that must lie in a range."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not lowest <= int(value) <= highest:
        bound = f"at least {lowest}" if int(value) < lowest else f"at most {highest}"
        raise ValueError(f"{name} must be {bound}, not {value}")
    return int(value)
