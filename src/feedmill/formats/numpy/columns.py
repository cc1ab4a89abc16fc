"""The columns that `write` stores as several arrays: ragged rows, and bytes."""

import itertools
from typing import Any, Protocol

import numpy as np

from feedmill.casting import objects
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, Schema, fixed_size
from feedmill.core.ragged import ragged
from feedmill.errors import FormatError
from feedmill.formats.numpy.arrays import NpyArray
from feedmill.formats.shard import Shard
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.storage.files import File


class Rows(Protocol):
    def __len__(self) -> int: ...

    def items(self, rows: Ints) -> Any: ...


def varying_axes(field: Field) -> int:
    """How many of a Field's first axes vary."""
    return sum(1 for _ in itertools.takewhile(lambda side: side is None, field.shape))


def offsets_key(key: str, level: int) -> str:
    return f"{key}.offsets{level + 1 if level else ''}"


class RaggedRows:
    """Ragged rows, from their values and their offsets."""

    def __init__(self, values: Rows, offsets: NpyArray) -> None:
        if offsets.dtype.kind != "i" or len(offsets.shape) != 1 or not len(offsets):
            raise FormatError("this array holds no offsets. Write it again.", offsets.file.path)
        self._values = values
        self._offsets = offsets

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def items(self, rows: Ints) -> Column:
        starts, stops = self._offsets.items(rows), self._offsets.items(rows + 1)
        if ((starts < 0) | (stops < starts) | (stops > len(self._values))).any():
            message = "the offsets do not fit their values. Write the file again."
            raise FormatError(message, self._offsets.file.path)
        offsets = offsets_of(stops - starts)
        picks = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
        return ragged(self._values.items(picks), offsets)


class BytesRows:
    """Rows of `bytes` values in a fixed shape, from runs of uint8."""

    def __init__(self, runs: Rows, shape: Any) -> None:
        self._runs = runs
        self._shape = shape

    def __len__(self) -> int:
        return len(self._runs) // max(1, fixed_size(self._shape))

    def items(self, rows: Ints) -> Column:
        size = fixed_size(self._shape)
        runs = self._runs.items((rows[:, None] * size + np.arange(size)).reshape(-1))
        return objects([run.tobytes() for run in runs]).reshape(len(rows), *self._shape)


class AssembledColumn(Shard):
    """One file's part of such a column."""

    def __init__(self, file: File, rows: Rows) -> None:
        super().__init__(file)
        self._rows = rows
        self.length = len(rows)

    def count(self) -> int:
        return len(self._rows)

    def take(self, rows: Ints, schema: Schema) -> Batch:
        return dict.fromkeys(schema, self._rows.items(rows))
