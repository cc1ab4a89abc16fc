"""Columns made of stored arrays, and the Source over them."""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from feedmill.casting import objects
from feedmill.core.chain import take_from_parts
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, Schema, fixed_size
from feedmill.core.fitting import fit_batch
from feedmill.core.in_memory import sampled_rows
from feedmill.core.ragged import ragged
from feedmill.core.source import Source
from feedmill.errors import FormatError, RowError
from feedmill.formats.numpy.arrays import StoredArray
from feedmill.kernels.codes import Ints, offsets_of


class Rows(Protocol):
    def __len__(self) -> int: ...

    def take(self, rows: Ints) -> Any: ...


def varying_axes(field: Field) -> int:
    """How many of a Field's first axes vary."""
    return sum(1 for _ in itertools.takewhile(lambda side: side is None, field.shape))


def offsets_key(key: str, level: int) -> str:
    return f"{key}.offsets{level + 1 if level else ''}"


class Runs:
    """Ragged rows, from their values and their offsets."""

    def __init__(self, values: Rows, offsets: StoredArray) -> None:
        if offsets.dtype.kind != "i" or len(offsets.shape) != 1 or not len(offsets):
            raise FormatError("this array holds no offsets. Write it again.", offsets.file.path)
        self._values = values
        self._offsets = offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def take(self, rows: Ints) -> Column:
        starts, stops = self._offsets.take(rows), self._offsets.take(rows + 1)
        if ((starts < 0) | (stops < starts) | (stops > len(self._values))).any():
            message = "the offsets do not fit their values. Write the file again."
            raise FormatError(message, self._offsets.file.path)
        offsets = offsets_of(stops - starts)
        picks = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
        return ragged(self._values.take(picks), offsets)


class Blobs:
    """Rows of `bytes` values in a fixed shape, from runs of uint8."""

    def __init__(self, runs: Rows, shape: Any) -> None:
        self._runs = runs
        self._shape = shape

    def __len__(self) -> int:
        return len(self._runs) // max(1, fixed_size(self._shape))

    def take(self, rows: Ints) -> Column:
        size = fixed_size(self._shape)
        runs = self._runs.take((rows[:, None] * size + np.arange(size)).reshape(-1))
        return objects([run.tobytes() for run in runs]).reshape(len(rows), *self._shape)


class NumpySource(Source):
    """Each column is one or more parts, end to end."""

    def __init__(self, parts: dict[str, list[Rows]], schema: Schema, path: str) -> None:
        self.schema = schema
        self._parts = parts
        self._path = path
        self._bounds = {
            name: offsets_of(np.array([len(part) for part in own], np.int64))
            for name, own in parts.items()
        }

    def lengths(self) -> dict[str, int]:
        return {name: int(bounds[-1]) for name, bounds in self._bounds.items()}

    def __len__(self) -> int:
        return min(self.lengths().values())

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return {name: self._column(name, indices) for name in columns}

    def _column(self, name: str, indices: Ints) -> Column:
        def read(part: int, rows: Ints, places: Ints) -> Batch:
            stored = {name: self._parts[name][part].take(rows)}
            try:
                return fit_batch(stored, {name: self.schema[name]}, len(rows))
            except RowError as error:
                raise error.at(self._path, int(indices[places[error.row]])) from None

        column: Column = take_from_parts(self._bounds[name], indices, read)[name]
        return column

    def fingerprint(self) -> bytes:
        return sampled_rows(self)

    def origin(self, row: int) -> tuple[str, int]:
        return self._path, row
