"""Operations on the three kinds of column (dense arrays, arrays of objects, Ragged) and batches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedmill import kernels
from feedmill.casting import objects
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.values import as_array
from feedmill.errors import SchemaError
from feedmill.kernels.codes import Array, Ints, offsets_of

Column: TypeAlias = Array | Ragged
Batch: TypeAlias = dict[str, Any]


def as_column(values: Any) -> Column:
    """What a user gave for a column. Lists of differing length, or with None, become Ragged."""
    if isinstance(values, Ragged):
        return values
    if isinstance(values, str | bytes | Mapping) or not hasattr(values, "__len__"):
        raise TypeError(f"a column has a value for each row, but this is {values!r:.60}")
    if not isinstance(values, list | tuple):
        array = as_array(values)
        if array.ndim == 0:
            raise TypeError(f"a column has a value for each row, but this is just {values!r:.60}")
        if array.dtype != object or _is_text_or_images(array):
            return array
        values = array.tolist()
    if all(isinstance(row, np.ndarray) and row.ndim > 1 for row in values):
        if len({row.shape for row in values}) > 1:
            return objects(values)
    elif any(row is None or isinstance(row, Ragged) for row in values):
        return Ragged.from_rows(values)
    try:
        return as_array(values)
    except ValueError:  # The rows differ in length.
        return Ragged.from_rows(values)


def _is_text_or_images(array: Array) -> bool:
    """Whether an array of objects is a column as it stands: one kind of text, or images."""
    kinds = set(map(type, array.flat))
    if kinds == {np.ndarray}:
        return array.ndim == 1 and all(item.ndim > 1 for item in array)
    return kinds <= {bytes} or kinds == {str}


def as_batch(columns: Mapping[str, Any]) -> Batch:
    """What a user gave for a batch, checked to have named columns of one length."""
    batch = {}
    for name, values in columns.items():
        if not isinstance(name, str):
            raise TypeError(f"column names are str, not {name!r}")
        try:
            batch[name] = as_column(values)
        except TypeError as error:
            raise TypeError(f"column {name!r}: {error}") from None
    if len({len(column) for column in batch.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(column)}" for name, column in batch.items())
        raise UnequalColumnsError(f"all columns must have the same number of rows, but {lengths}")
    return batch


class UnequalColumnsError(SchemaError, ValueError):
    """The columns of a batch differ in length."""


def holds_arrays(column: Column) -> bool:
    """Whether a column is an array of objects that are arrays, such as images of varying size."""
    is_objects = isinstance(column, np.ndarray) and column.dtype == object
    return is_objects and isinstance(next(np.asarray(column).flat, None), np.ndarray)


def as_ragged(column: Column) -> Ragged:
    """An array as rows that happen to have one length. A scalar is a row of one."""
    if isinstance(column, Ragged):
        return column
    if holds_arrays(column) and column.ndim == 1:
        return Ragged.from_rows(column)
    length = column.shape[1] if column.ndim > 1 else 1
    values = column.reshape(len(column) * length, *column.shape[2:])
    return ragged(values, np.arange(len(column) + 1, dtype=np.int64) * length)


def on_values(column: Column, change: Callable[[Array], Array]) -> Column:
    """Apply a function to the array at the bottom of a column, keeping any ragged rows."""
    if isinstance(column, Ragged):
        return ragged(on_values(column.values, change), column.offsets)
    return change(column)


def innermost(column: Column) -> Array:
    """The array at the bottom of a column."""
    return innermost(column.values) if isinstance(column, Ragged) else column


def row_of_value(column: Column, position: int) -> int:
    """Which row holds the value at `position` of the flattened innermost array."""
    if isinstance(column, Ragged):
        return (
            int(np.searchsorted(column.offsets, row_of_value(column.values, position), "right")) - 1
        )
    return position // max(1, column[:1].size)


def take(column: Column, rows: Ints) -> Column:
    """A copy of some rows, which must be in range."""
    if isinstance(column, Ragged):
        chosen: Ragged = column[rows]
        return on_values(chosen, _copy_inner_arrays)
    if column.dtype == object:
        return _copy_inner_arrays(column[rows])
    if not (column.flags.c_contiguous and column.size):
        return np.ascontiguousarray(column[rows])
    out = np.empty((len(rows), *column.shape[1:]), column.dtype)
    kernels.run.gather_rows(column, column.nbytes // len(column), np.ascontiguousarray(rows), out)
    return out


def _copy_inner_arrays(array: Array) -> Array:
    if not holds_arrays(array):
        return array
    return objects([item.copy() for item in array.flat]).reshape(array.shape)


def join(columns: Sequence[Any]) -> Column:
    """Columns of one Field, end to end."""
    if len(columns) == 1:
        return columns[0]  # type: ignore[no-any-return]
    if isinstance(columns[0], Ragged):
        lengths = np.concatenate([column.lengths for column in columns])
        # Rows that hold no values do not know their type.
        values = [column.values for column in columns if len(column.values)]
        return ragged(join(values or [columns[0].values]), offsets_of(lengths))
    return np.concatenate(columns)


def memory_of(column: Column) -> int:
    """About how many bytes a column takes, judging objects by the first of them."""
    values = innermost(column)
    if values.dtype != object or not values.size:
        return values.nbytes
    first = values.flat[0]
    return values.size * (64 + (first.nbytes if isinstance(first, np.ndarray) else len(first)))


def row_count(batch: Batch) -> int:
    return len(next(iter(batch.values()), ()))


def slice_batch(batch: Batch, start: int, stop: int) -> Batch:
    return {name: column[start:stop] for name, column in batch.items()}


def take_batch(batch: Batch, rows: Ints) -> Batch:
    return {name: take(column, rows) for name, column in batch.items()}


def join_batches(batches: Sequence[Batch]) -> Batch:
    return {name: join([batch[name] for batch in batches]) for name in batches[0]}


def are_equal(a: Any, b: Any) -> bool:
    """Whether two columns have the same layout and values, counting NaN as equal to NaN."""
    if isinstance(a, Ragged) and isinstance(b, Ragged):
        return are_equal(a.offsets, b.offsets) and are_equal(a.values, b.values)
    if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray)):
        return type(a) is type(b) and bool(a == b)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.dtype == object:
        return all(map(are_equal, a.flat, b.flat))
    return np.array_equal(a, b, equal_nan=a.dtype.kind in "fc")
