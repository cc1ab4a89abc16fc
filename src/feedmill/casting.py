"""Changing an array's type without changing a value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill.kernels.codes import Array


def objects(items: Sequence[Any]) -> Array:
    """Shape `(n,)`, one object each, even where NumPy would stack them."""
    return np.fromiter(items, object, len(items))


class LossyCastError(ValueError):
    """A value would change. `position` counts through the flattened array."""

    def __init__(self, message: str, position: int = 0) -> None:
        super().__init__(message)
        self.position = position


def cast(array: Array, dtype: Any) -> Array:
    """The array in another type. A float may be rounded to a narrower one; nothing else changes."""
    if dtype is bytes or dtype is str:
        return _cast_text(array, dtype)
    if array.dtype == dtype:
        return array
    if not array.size:
        return np.empty(array.shape, dtype)
    if array.dtype.kind not in "biufc":
        raise LossyCastError(f"{type(array.flat[0]).__name__} values are not {dtype}")
    if array.dtype.kind == "c" and dtype.kind != "c":
        raise LossyCastError(f"complex values are not {dtype}")
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if array.dtype.kind in "fc" and dtype.kind in "fc":
            changed = np.isfinite(array) & ~np.isfinite(result)
        else:
            # Either comparison alone can be fooled, by a wrapped sign or by rounding.
            changed = (result != array) | (result.real.astype(array.dtype) != array)
            changed |= (result.real < 0) != (array < 0)
    if changed.any():
        position = int(changed.argmax())
        raise LossyCastError(f"the value {array.flat[position]} does not fit in {dtype}", position)
    return result


def _cast_text(array: Array, dtype: type) -> Array:
    items = array.reshape(-1).tolist()
    if set(map(type, items)) <= {dtype}:
        return array.astype(object, copy=False)
    for position, item in enumerate(items):
        try:
            if isinstance(item, str):
                items[position] = item.encode() if dtype is bytes else str(item)
            elif isinstance(item, bytes | bytearray | memoryview):
                items[position] = bytes(item) if dtype is bytes else bytes(item).decode()
            else:
                raise LossyCastError(f"{item!r:.60} is not {dtype.__name__}", position)
        except UnicodeError:
            raise LossyCastError(f"{item!r:.60} is not UTF-8 text", position) from None
    return objects(items).reshape(array.shape)
