"""A table's copy in the cache, laid out so that any rows are gathered without a loop over them.

    chunks     for each column, its arrays: int64 offsets for each axis that varies, and for the
               bytes of each text, then the values. Each array begins at a multiple of 8.
    table      int64, a row for each chunk: its number of rows, then the address of each array
    ending     the number of chunks as int64, and the CRC-32C of the table as int64

The schema is part of the entry's name, and tells how many arrays there are.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedmill import kernels
from feedmill.casting import objects
from feedmill.core.columns import Batch, Column, row_count
from feedmill.core.field import Field, Schema, Shape, array_dtype, fixed_size, is_text
from feedmill.core.ragged import Ragged, ragged
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.storage.drafts import Draft, Sink

VERSION = 1
_ALIGNMENT = 8


def storable(field: Field) -> Field:
    """The Field with no fixed axis outside one that varies."""
    depth = _ragged_depth(field.shape)
    return Field(field.dtype, (None,) * depth + field.shape[depth:])


def _ragged_depth(shape: Shape) -> int:
    return max((axis + 1 for axis, side in enumerate(shape) if side is None), default=0)


def write_store(batches: Iterable[Batch], schema: Schema, draft: Draft) -> None:
    """Store batches that fit a schema of `storable` Fields."""
    table, size = [], 0
    with Sink(draft) as sink:
        for batch in batches:
            table.append([row_count(batch)])
            for name, field in schema.items():
                for array in _arrays(batch[name], field):
                    table[-1].append(size)
                    sink.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
                    sink.write(bytes(-array.nbytes % _ALIGNMENT))
                    size += array.nbytes + -array.nbytes % _ALIGNMENT
        stored = np.array(table, np.int64).tobytes()
        sink.write(stored + np.array([len(table), kernels.run.crc32c(stored)], np.int64).tobytes())
        sink.finish()


def _arrays(column: Any, field: Field) -> Iterator[Array]:
    depth = _ragged_depth(field.shape)
    for axis in range(depth):
        if isinstance(column, Ragged):
            yield column.offsets
            column = column.values
        else:  # An array in each row.
            yield offsets_of(np.array([len(array) for array in column], np.int64))
            items = [item for array in column for item in array]
            column = objects(items) if axis + 1 < depth else np.array(items, array_dtype(field))
    if not is_text(field):
        yield column.astype(field.dtype, copy=False)
        return
    texts = column.reshape(-1).tolist()
    if field.dtype is str:
        texts = [text.encode(errors="surrogatepass") for text in texts]
    yield offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
    yield np.frombuffer(b"".join(texts), np.uint8)


class ColumnStore:
    """What `write_store` wrote, mapped into memory. Raises ValueError if it is not whole."""

    def __init__(self, path: str, schema: Schema) -> None:
        import pyarrow as pa

        with pa.memory_map(path) as file:  # Unlike Python's map, it keeps no descriptor open.
            self._bytes = np.frombuffer(file.read_buffer(), np.uint8)
        self._words = self._bytes.view(np.int64)
        counts = [_ragged_depth(field.shape) + is_text(field) + 1 for field in schema.values()]
        chunks, checksum = self._words[-2:].tolist()
        table = self._words[-2 - chunks * (1 + sum(counts)) : -2]
        if kernels.run.crc32c(table.tobytes()) != checksum:
            raise ValueError("the copy is damaged")
        rows, *addresses = table.reshape(chunks, 1 + sum(counts)).T.copy()
        self._first_rows = offsets_of(rows)
        ends = np.cumsum(counts).tolist()
        self._columns = {
            name: (field, addresses[end - count : end])
            for (name, field), count, end in zip(schema.items(), counts, ends, strict=True)
        }

    def __len__(self) -> int:
        return int(self._first_rows[-1])

    def take(self, rows: Ints, names: Iterable[str]) -> Batch:
        chunks = self._first_rows.searchsorted(rows, "right") - 1
        rows = rows - self._first_rows[chunks]
        return {name: self._gather(*self._columns[name], chunks, rows, None) for name in names}

    def _gather(
        self, field: Field, addresses: list[Ints], chunks: Ints, starts: Ints, lengths: Ints | None
    ) -> Column:
        """Runs of a column's items, each inside one chunk. Without `lengths`, single items."""
        shape: Any = field.shape[_ragged_depth(field.shape) :]
        width = fixed_size(shape)
        if len(addresses) == 1:
            lengths = np.ones_like(starts) if lengths is None else lengths
            size, offsets = width * field.dtype.itemsize, offsets_of(lengths)
            values = np.empty((offsets[-1], *shape), field.dtype)
            if values.size:
                places, targets = addresses[0][chunks] + starts * size, offsets[:-1] * size
                kernels.run.copy_ranges(self._bytes, places, lengths * size, values, targets)
            return values
        is_at_texts = len(addresses) == 2 and is_text(field)
        count = len(starts) if lengths is None else int(lengths.sum())
        if is_at_texts and shape:
            lengths = np.ones_like(starts) if lengths is None else lengths
            starts, lengths = starts * width, lengths * width
        if lengths is not None:
            offsets = offsets_of(lengths)
            chunks = chunks.repeat(lengths)
            starts = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
        words = (addresses[0][chunks] >> 3) + starts
        starts = self._words[words]
        lengths = self._words[words + 1] - starts
        if not is_at_texts:
            items = self._gather(field, addresses[1:], chunks, starts, lengths)
            return ragged(items, offsets_of(lengths))
        texts: list[Any] = kernels.run.slice_bytes(
            self._bytes, addresses[1][chunks] + starts, lengths
        )
        if field.dtype is str:
            texts = [text.decode(errors="surrogatepass") for text in texts]
        return objects(texts).reshape(count, *shape)


def existing_store(path: str, schema: Schema) -> ColumnStore | None:
    with contextlib.suppress(OSError, ValueError):
        return ColumnStore(path, schema)
    return None
