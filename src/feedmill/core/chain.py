"""Sources end to end."""

import functools
from collections.abc import Callable, Generator, Sequence

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.columns import Batch
from feedmill.core.source import Chunk, Source, Spread, digest
from feedmill.kernels.codes import Ints, offsets_of


class ChainedSource(Source):
    """Sources with one schema, end to end."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self.schema = sources[0].schema
        self.prefers_scan = any(source.prefers_scan for source in sources)

    @functools.cached_property
    def _bounds(self) -> Ints:
        return offsets_of(np.array([len(source) for source in self._sources], np.int64))

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def known_length(self) -> int | None:
        return None if any(s.known_length() is None for s in self._sources) else len(self)

    def count_with(self, spread: Spread) -> None:
        for source in self._sources:
            source.count_with(spread)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return take_from_parts(
            self._bounds, indices, lambda part, rows, _: self._sources[part].take(rows, columns)
        )

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        for source in self._sources:
            if start and start >= len(source):
                start -= len(source)
            else:
                yield from source.scan(start, columns)
                start = 0

    def blocks(self) -> Ints:
        pairs = zip(self._sources, self._bounds, strict=False)
        return np.concatenate([*(s.blocks()[:-1] + first for s, first in pairs), [len(self)]])

    def fingerprint(self) -> bytes:
        return digest(*(source.fingerprint() for source in self._sources))

    def former_fingerprint(self) -> bytes:
        return digest(*(source.former_fingerprint() for source in self._sources))

    @property
    def former_prefers_scan(self) -> bool:
        return any(source.former_prefers_scan for source in self._sources)

    def origin(self, row: int) -> tuple[str | None, int | None]:
        part = int(np.searchsorted(self._bounds, row, "right")) - 1
        return self._sources[part].origin(row - int(self._bounds[part]))

    def stored_row_size(self) -> int:
        return max(source.stored_row_size() for source in self._sources)


def take_from_parts(bounds: Ints, indices: Ints, read: Callable[[int, Ints, Ints], Batch]) -> Batch:
    """Rows from parts that lie end to end, by `read(part, its rows, their places in the batch)`."""
    parts = np.searchsorted(bounds, indices, "right") - 1
    order = np.argsort(parts, kind="stable")
    used, firsts = np.unique(parts[order], return_index=True)
    groups = zip(used.tolist() or [0], np.split(order, firsts[1:]), strict=True)
    batches = [read(part, indices[places] - bounds[part], places) for part, places in groups]
    if len(batches) == 1:
        return batches[0]
    return ops.take_batch(ops.join_batches(batches), np.argsort(order))
