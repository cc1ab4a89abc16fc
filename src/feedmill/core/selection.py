"""Some rows of another Source."""

import contextlib
import functools
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.columns import Batch
from feedmill.core.source import Chunk, Source, digest
from feedmill.errors import FeedmillError
from feedmill.kernels.codes import Ints


class SelectedSource(Source):
    """Some rows of another source, in any order."""

    def __init__(self, source: Source, rows: Ints) -> None:
        if isinstance(source, SelectedSource):
            rows = source._rows[rows]
            source = source._source
        self._source: Source = source
        self._rows: Ints = rows
        self._is_in_order = bool((rows[1:] >= rows[:-1]).all())
        self.schema = source.schema
        self.prefers_scan = source.prefers_scan and self._is_in_order

    @property
    def selection(self) -> tuple[Source, Ints]:
        return self._source, self._rows

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return self._source.take(self._rows[indices], columns)

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        wanted = self._rows[start:]
        if not self.prefers_scan or not len(wanted):
            yield from super().scan(start, columns)
            return
        first = int(wanted[0])
        with contextlib.closing(self._source.scan(first, columns)) as chunks:
            for chunk in chunks:
                count = int(np.searchsorted(wanted, first + chunk.rows))
                yield Chunk(count, functools.partial(_pick, chunk, wanted[:count] - first))
                wanted, first = wanted[count:], first + chunk.rows
                if not len(wanted):
                    return

    def blocks(self) -> Ints:
        if not self._is_in_order:
            return super().blocks()
        return np.searchsorted(self._rows, self._source.blocks())

    def file_starts(self) -> Ints:
        if not self._is_in_order:
            return np.arange(len(self))
        return np.searchsorted(self._rows, self._source.file_starts())

    def fingerprint(self) -> bytes:
        return digest(self._source.fingerprint(), self._rows.astype("<i8").tobytes())

    def former_fingerprint(self) -> bytes:
        return digest(self._source.former_fingerprint(), self._rows.astype("<i8").tobytes())

    @property
    def former_prefers_scan(self) -> bool:
        return self._source.former_prefers_scan and self._is_in_order

    def origin(self, row: int) -> tuple[str | None, int | None]:
        return self._source.origin(int(self._rows[row]))

    def stored_row_size(self) -> int:
        return self._source.stored_row_size()


def _pick(chunk: Chunk, rows: Ints, start: int, stop: int) -> Batch:
    rows = rows[start:stop]
    try:
        return ops.take_batch(chunk.read(int(rows[0]), int(rows[-1]) + 1), rows - rows[0])
    except FeedmillError:  # The fault may lie in a row that is left out.
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        if len(runs) == 1:
            raise
    return ops.join_batches([_pick(chunk, run, 0, len(run)) for run in runs])
