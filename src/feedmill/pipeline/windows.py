"""Reading the rows that `shuffle="blocks"` mixes at one time, in bounded memory."""

import contextlib
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Generator, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from feedmill.core.columns import (
    Batch,
    holds_arrays,
    innermost,
    join_batches,
    row_count,
    slice_batch,
    take_batch,
)
from feedmill.core.source import Chunk, Source
from feedmill.kernels.codes import Ints

WINDOW_BYTES = 12 << 20
_MOST_WINDOW_ROWS = 1 << 16
_MOST_BYTES_IN_MEMORY = 64 << 20
_PIECE_BYTES = 1 << 20
_MOST_UNEVEN_ROWS = 256  # Of rows whose size may jump, so many are read before looking at it.
_MEASURED_ROWS = 64


def size_of(batch: Batch) -> int:
    """The bytes of a batch. Unlike `memory_of`, it looks at every object."""
    size = 0
    for values in map(innermost, batch.values()):
        if values.dtype != object:
            size += values.nbytes
        elif holds_arrays(values):
            size += sum(item.nbytes + 64 for item in values.flat)
        else:
            size += sum(map(len, values.flat)) + 64 * values.size
    return size


class BlockReader(NamedTuple):
    """Reads consecutive rows. Where any row can be sought, that is cheaper than many scans."""

    source: Source
    columns: Sequence[str]
    by_scan: bool

    def pieces(self, cuts: Sequence[int]) -> Generator[Batch]:
        """The rows from the first cut to the last, about a megabyte at a time and never across
        a cut."""
        scan = type(self.source).scan if self.by_scan else Source.scan
        fields = [self.source.schema[name] for name in self.columns]
        is_even = all(
            isinstance(f.dtype, np.dtype) and None not in f.shape and f.encoding in (None, "raw")
            for f in fields
        )
        most = _MOST_WINDOW_ROWS if is_even else _MOST_UNEVEN_ROWS
        chunk, at, amount = None, 0, most if is_even else 4
        with contextlib.closing(scan(self.source, cuts[0], self.columns)) as chunks:
            for left in np.diff(cuts).tolist():
                parts, size = [], 0
                while left:
                    if chunk is None or at == chunk.rows:
                        chunk, at = next(chunks), 0
                        continue
                    count = min(amount, left, chunk.rows - at)
                    parts.append(chunk.read(at, at + count))
                    at, left, added = at + count, left - count, size_of(parts[-1])
                    amount = max(1, min(count * _PIECE_BYTES // (added + 1), 8 * amount, most))
                    size += added
                    if size >= _PIECE_BYTES or not left:
                        yield join_batches(parts)
                        parts, size = [], 0

    def rows_within(self, size: int) -> int:
        """How many rows take about so many bytes, judged by a few."""
        length = len(self.source)
        count = min(length, _MEASURED_ROWS)
        if self.by_scan:
            sample = self.pieces(range(count + 1))
        else:
            places = np.arange(count)[:, None] * length // max(1, count)
            sample = (self.source.take(place, self.columns) for place in places)
        rows = total = 0
        with contextlib.closing(sample):
            for batch in sample:
                rows, total = rows + 1, total + size_of(batch)
                if total > WINDOW_BYTES:
                    break
        return min(_MOST_WINDOW_ROWS, size // max(1, total // max(1, rows)))


def shuffled_window(pieces: Iterable[Batch], order: Ints) -> Chunk:
    """The rows of all the pieces, in this order.

    A window's rows are fixed beforehand, since the order must not depend on what is read. So where
    they turn out far larger than those that were measured, they wait in a temporary file.
    """
    held: list[Batch] = []
    size, spilled = 0, None
    for piece in pieces:
        held.append(piece)
        size += size_of(piece)
        if size > _MOST_BYTES_IN_MEMORY:
            spilled = spilled or _SpilledRows()
            while held:
                spilled.extend(held.pop(0))
    if spilled:
        return Chunk(len(order), lambda start, stop: spilled.take(order[start:stop]))
    batch = join_batches(held)
    return Chunk(len(order), lambda start, stop: take_batch(batch, order[start:stop]))


class _SpilledRows:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(prefix="feedmill-window-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets: list[int] = []
        self._lock = threading.Lock()

    def extend(self, batch: Batch) -> None:
        try:
            for row in range(row_count(batch)):
                self._offsets.append(self._file.tell())
                pickle.dump(slice_batch(batch, row, row + 1), self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            error.add_note(
                f"shuffle='blocks' keeps rows that are too large for memory in "
                f"{tempfile.gettempdir()}. Point TMPDIR at a folder with more room."
            )
            raise

    def take(self, rows: Ints) -> Batch:
        batches = []
        with self._lock:
            for row in rows.tolist():
                self._file.seek(self._offsets[row], os.SEEK_SET)
                batches.append(pickle.load(self._file))
        return join_batches(batches)
