"""`Dataset.statistics`: a column's range, mean and spread, one batch at a time."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedmill.core.columns import Column, holds_arrays, innermost
from feedmill.core.field import Field
from feedmill.core.ragged import Ragged
from feedmill.core.roles import feature_axis
from feedmill.errors import SchemaError
from feedmill.kernels.codes import Array


def statistics(name: str, field: Field, columns: Iterable[Column]) -> dict[str, Any]:
    if np.dtype(field.dtype).kind not in "biuf":
        raise SchemaError(f"statistics needs real numbers, but column {name!r} is {field!r:.200}.")
    axis = feature_axis(field)
    moments = _Moments(1 if axis is None else field.shape[axis] or 0)
    rows = missing = 0
    for column in columns:
        rows += len(column)
        missing += int(_is_missing(column).sum())
        values = innermost(column)
        for array in values.flat if holds_arrays(values) else [values]:
            if array.size:
                by_feature = array[None] if axis is None else np.moveaxis(array, axis, 0)
                moments.add(by_feature.reshape(len(by_feature), -1))
    results = moments.results()
    if axis is None:
        results = {key: values[0].item() for key, values in results.items()}
    return {"count": rows - missing, "missing": missing, **results}


def _is_missing(column: Column) -> Array:
    """For each row, whether it is empty or holds a NaN."""
    if isinstance(column, Ragged):
        return np.asarray((column.lengths == 0) | _has_nan(column))
    return _has_nan(column)


def _has_nan(column: Column) -> Array:
    if isinstance(column, Ragged):
        flags = np.zeros(len(column), bool)
        flags[column.offsets.searchsorted(np.flatnonzero(_has_nan(column.values)), "right") - 1] = 1
        return flags
    if holds_arrays(column):
        flags = np.array([_has_nan(array[None])[0] for array in column.flat])
        return np.asarray(flags.reshape(len(column), -1).any(axis=1))
    if column.dtype.kind != "f":
        return np.zeros(len(column), bool)
    return np.asarray(np.isnan(column).any(tuple(range(1, column.ndim))))


class _Moments:
    """Running figures for each feature.

    Each batch's squares are taken about its own mean and then merged, since a plain sum of squares
    loses the spread of values that lie far from zero.
    """

    def __init__(self, features: int) -> None:
        self._counts, self._means, self._squares = np.zeros((3, features))
        self._lowest: Array | None = None
        self._highest: Array | None = None

    def add(self, values: Array) -> None:
        """`values` has the axes (features, values)."""
        if len(values) != len(self._counts):
            raise SchemaError(
                f"the first rows have {len(self._counts)} values along an axis, but others have "
                f"{len(values)}. Give the map a schema=, with None for a length that varies."
            )
        values = np.ascontiguousarray(values)
        lowest, highest = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        self._lowest = lowest if self._lowest is None else np.fmin(self._lowest, lowest)
        self._highest = highest if self._highest is None else np.fmax(self._highest, highest)
        is_known: Any = ~np.isnan(values) if values.dtype.kind == "f" else True
        counts = values.shape[1] if is_known is True else is_known.sum(axis=1)
        with np.errstate(invalid="ignore", over="ignore"):  # Infinite values give what they give.
            centred = values.astype(np.float64)
            means = centred.sum(axis=1, where=is_known) / np.maximum(counts, 1)
            centred -= means[:, None]
            squares = np.square(centred, out=centred).sum(axis=1, where=is_known)
            share = counts / np.maximum(self._counts + counts, 1)
            self._squares += squares + (means - self._means) ** 2 * self._counts * share
            self._means = self._means * (1 - share) + means * share
        self._counts += counts

    def results(self) -> dict[str, Array]:
        nothing = np.full(len(self._counts), math.nan)
        return {
            "min": nothing if self._lowest is None else self._lowest,
            "max": nothing if self._highest is None else self._highest,
            "mean": np.where(self._counts > 0, self._means, nothing),
            "std": np.sqrt(self._squares / np.where(self._counts > 0, self._counts, nothing)),
        }
