"""Choosing an IDX type that changes no value."""

from typing import Any

import numpy as np

from feedmill.casting import LossyCastError, cast
from feedmill.core.field import listed
from feedmill.errors import RowError, SchemaError
from feedmill.formats.idx.header import TYPES
from feedmill.kernels.codes import Array

INT32 = np.dtype("int32")
_WIDER = {"bool": "uint8", "uint16": "int32", "float16": "float32"}


def type_for(dtype: np.dtype[Any], what: str) -> np.dtype[Any] | None:
    """The IDX type that holds any value of `dtype`, or None if that depends on the values."""
    wider = np.dtype(_WIDER.get(dtype.name, dtype))
    if wider not in TYPES and wider.kind not in "iu":
        held = "text or objects" if dtype.kind == "O" else dtype
        raise SchemaError(f"{what} holds {held}, but IDX holds only {listed(map(str, TYPES))}.")
    return wider if wider in TYPES else None


def fitting_int32(values: Array, what: str) -> Array:
    """The values, if IDX's widest integer holds them."""
    try:
        cast(extremes(values), INT32)
    except LossyCastError as error:
        row = np.argwhere(np.atleast_1d(values == extremes(values)[error.position]))[0, 0]
        message = f"in {what}, {error}, IDX's widest integer. Convert it to float64, or use another"
        raise RowError(f"{message} format.", int(row)) from None
    return values


def extremes(values: Array) -> Array:
    return np.array([values.min(initial=0), values.max(initial=0)], values.dtype)


def narrowest(values: Array) -> np.dtype[Any]:
    low, high = extremes(values).tolist()
    names = (n for n in ("uint8", "int16") if np.iinfo(n).min <= low and high <= np.iinfo(n).max)
    return np.dtype(next(names, INT32))
