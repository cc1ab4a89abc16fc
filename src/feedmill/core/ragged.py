"""`Ragged`, a column whose rows differ in length."""

import operator
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeGuard

import numpy as np

from feedmill import kernels
from feedmill.casting import cast, objects
from feedmill.core.values import as_array, checked_indices, checked_row, is_one_row
from feedmill.kernels.codes import Array, Ints, offsets_of


class Ragged:
    """Rows of differing length: row i is `values[offsets[i]:offsets[i + 1]]`.

    `values` may have more axes, or be a Ragged itself.

    >>> rows = Ragged.from_rows([[1, 2, 3], [], [4]])
    >>> rows.lengths.tolist(), rows.pad().tolist()
    ([3, 0, 1], [[1, 2, 3], [0, 0, 0], [4, 0, 0]])
    """

    __slots__ = ("offsets", "values")
    values: "Array | Ragged"
    offsets: Ints

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values = values if isinstance(values, Ragged) else as_array(values)
        given = np.asarray(offsets)
        if given.ndim != 1 or not len(given) or given.dtype.kind not in "iu":
            raise ValueError("offsets must be a list of integers, one more than there are rows")
        self.offsets = np.ascontiguousarray(given, np.int64)
        if given[0] != 0 or given[-1] != len(self.values) or (self.lengths < 0).any():
            raise ValueError(
                f"offsets must rise from 0 to the number of values, {len(self.values)}, "
                f"but they are {given}"
            )

    @classmethod
    def from_rows(cls, rows: Iterable[Any]) -> "Ragged":
        """From lists or arrays. None is an empty row, and a single value a row of one."""
        return _from_rows(rows)

    @property
    def lengths(self) -> Ints:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[Any]:
        return (self.values[a:b] for a, b in pairwise(self.offsets.tolist()))

    def __getitem__(self, index: Any) -> Any:
        """One row, or a Ragged of the rows that a slice, indices or a mask choose."""
        if is_one_row(index):
            row = checked_row(index, len(self))
            return self.values[self.offsets[row] : self.offsets[row + 1]]
        if isinstance(index, slice) and index.step is None:
            start, stop, _ = index.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        rows = checked_indices(index, len(self))
        starts, lengths = self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows]
        offsets = offsets_of(lengths)
        if _holds_numbers(self.values):
            values = np.empty((offsets[-1], *self.values.shape[1:]), self.values.dtype)
            copy_runs(self.values, starts, lengths, values, offsets[:-1])
            return ragged(values, offsets)
        picks = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        return ragged(self.values[picks], offsets)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ragged) and self.tolist() == other.tolist()

    def __repr__(self) -> str:
        return f"Ragged({self.values!r}, offsets={self.offsets!r})"

    def tolist(self) -> list[Any]:
        """The rows as lists of Python values."""
        values = self.values.tolist()
        if isinstance(self.values, np.ndarray) and self.values.dtype == object:
            values = [v.tolist() if isinstance(v, np.ndarray) else v for v in values]
        return [values[a:b] for a, b in pairwise(self.offsets.tolist())]

    def pad(self, value: Any = 0, length: int | None = None) -> Array:
        """A dense array, each row filled up with `value` to `length`, or to the longest row's.

        A longer row raises ValueError. Rows of text are filled with empty text by default.
        """
        values = self.values.pad(value) if isinstance(self.values, Ragged) else self.values
        lengths = self.lengths
        longest = int(lengths.max(initial=0))
        length = longest if length is None else operator.index(length)
        if longest > length:
            raise ValueError(
                f"row {lengths.argmax()} has {longest} values, more than length={length}; "
                "raise the length, or cut rows with transforms.pad(..., truncate=True)"
            )
        out = _filled((len(self), length, *values.shape[1:]), value, values)
        if _holds_numbers(values):
            copy_runs(values, self.offsets[:-1], lengths, out, np.arange(len(self)) * length)
        else:
            out[np.arange(length) < lengths[:, None]] = values
        return out

    def fill(self, value: Any) -> Array:
        """Shape `(n,)`, for a scalar that is sometimes missing: `value` stands in for it."""
        lengths = self.lengths
        if lengths.max(initial=0) > 1:
            raise ValueError(
                f"fill() is for rows of at most one value, but row {lengths.argmax()} has "
                f"{lengths.max()}; use pad()"
            )
        return self.pad(value, 1)[:, 0]


def ragged(values: Array | Ragged, offsets: Ints) -> Ragged:
    """A Ragged from parts that are known to fit each other."""
    result = Ragged.__new__(Ragged)
    result.values, result.offsets = values, offsets
    return result


def _holds_numbers(values: Any) -> TypeGuard[Array]:
    return isinstance(values, np.ndarray) and values.dtype != object and values.size > 0


def copy_runs(values: Any, starts: Ints, lengths: Ints, out: Array, targets: Ints) -> None:
    """Copy runs along the first axis of an array of numbers, which is not empty, into `out`."""
    size = values.nbytes // len(values)
    source = np.ascontiguousarray(values)
    kernels.run.copy_ranges(source, starts * size, lengths * size, out, targets * size)


def _filled(shape: tuple[int, ...], value: Any, values: Array) -> Array:
    """An array of `value`, in the type of `values`."""
    if values.dtype == object:
        if isinstance(value, int) and value == 0:
            value = "" if isinstance(next(values.flat, None), str) else b""
        out = np.empty(shape, object)
        out.fill(value)
        return out
    if isinstance(value, int) and value == 0:
        return np.zeros(shape, values.dtype)
    try:
        return np.full(shape, cast(np.asarray(value), values.dtype))
    except ValueError as error:
        raise ValueError(f"cannot fill rows of {values.dtype}: {error}") from None


def _from_rows(rows: Iterable[Any]) -> Ragged:
    """Inside a row, arrays of one shape make more axes, and lists make a deeper Ragged."""
    sequences: list[Any] = [
        () if row is None else row if _is_sequence(row) else [row] for row in rows
    ]
    offsets = offsets_of(np.array([len(sequence) for sequence in sequences], np.int64))
    arrays = [sequence for sequence in sequences if isinstance(sequence, np.ndarray)]
    full = [sequence for sequence in sequences if len(sequence)] or arrays
    if full and all(isinstance(sequence, np.ndarray) for sequence in full):
        kinds = {(sequence.dtype, sequence.shape[1:]) for sequence in full}
        if len(kinds) == 1:
            return ragged(as_array(np.concatenate(full)), offsets)
    items = [item for sequence in sequences for item in sequence]
    if not any(map(_is_sequence, items)):
        return ragged(as_array(items), offsets)
    shapes = {item.shape if isinstance(item, np.ndarray) else None for item in items}
    if None not in shapes and len(shapes) == 1:
        return ragged(as_array(np.stack(items)), offsets)
    if None not in shapes and all(item.ndim > 1 for item in items):
        return ragged(objects(items), offsets)
    return ragged(_from_rows(items), offsets)


def _is_sequence(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, list | tuple | range | Ragged)
