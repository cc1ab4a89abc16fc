"""Columns in memory as a Source, and a fingerprint from any Source's rows."""

from collections.abc import Sequence

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Schema
from feedmill.core.fitting import schema_of
from feedmill.core.ragged import Ragged
from feedmill.core.source import Source, digest
from feedmill.kernels.codes import Ints

_SAMPLE_ROWS = 64
_SAMPLE_VALUES = 4096


class ArraySource(Source):
    """Columns in memory, or mapped from the cache. They are not copied."""

    def __init__(self, batch: Batch, schema: Schema | None = None) -> None:
        self._batch = batch
        self.schema = schema_of(batch) if schema is None else schema

    def __len__(self) -> int:
        return ops.row_count(self._batch)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return {name: ops.take(self._batch[name], indices) for name in columns}

    def column(self, name: str) -> Column:
        """A whole column, which is not a copy and must not be changed."""
        column: Column = self._batch[name]
        return column

    def fingerprint(self) -> bytes:
        return fingerprint_of_rows(self)

    def stored_row_size(self) -> int:
        return sum(map(ops.memory_of, self._batch.values())) // max(1, len(self))


def fingerprint_of_rows(source: Source) -> bytes:
    """A fingerprint from evenly spread rows, the same however the source stores them."""
    count = min(len(source), _SAMPLE_ROWS)
    rows = np.array([i * (len(source) - 1) // max(1, count - 1) for i in range(count)], np.int64)
    batch = source.take(rows, sorted(source.schema))
    return digest(str(len(source)).encode(), *(_sample(c) for c in batch.values()))


def _sample(value: object) -> bytes:
    if isinstance(value, Ragged):
        return digest(_sample(value.offsets), _sample(value.values))
    if isinstance(value, np.ndarray):
        some = value.reshape(-1)[:: value.size // _SAMPLE_VALUES | 1]
        if value.dtype == object:
            return digest(*map(_sample, some))
        return some.astype(value.dtype.newbyteorder("<")).tobytes()
    return value if isinstance(value, bytes) else str(value).encode(errors="surrogatepass")
