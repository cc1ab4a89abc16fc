"""Sources end to end."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from feedmill.core import columns as ops
from feedmill.core.columns import Batch
from feedmill.core.source import Chunk, ParallelMap, Source, digest
from feedmill.kernels.codes import Ints, offsets_of


class ChainedSource(Source):
    """Sources with one schema, end to end.

    A chain of chains is kept flat, so that one grown in a loop does not overflow the stack. But
    its fingerprint is a digest of its parts' digests, so `nesting` remembers how it was put
    together, in postfix: 0 is the next source, and any other number joins so many parts.
    """

    def __init__(self, sources: Sequence[Source], nesting: list[int] | None = None) -> None:
        self.sources = sources
        self.nesting = nesting or nesting_of([None] * len(sources))
        self.schema = sources[0].schema
        self.prefers_scan = any(source.prefers_scan for source in sources)

    @functools.cached_property
    def bounds(self) -> Ints:
        return offsets_of(np.array([len(source) for source in self.sources], np.int64))

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def known_length(self) -> int | None:
        return None if any(s.known_length() is None for s in self.sources) else len(self)

    def count_with(self, parallel_map: ParallelMap) -> None:
        for source in self.sources:
            source.count_with(parallel_map)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return take_from_parts(
            self.bounds, indices, lambda part, rows, _: self.sources[part].take(rows, columns)
        )

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        for number, own_start in self.parts_from(start):
            yield from self.sources[number].scan(own_start, columns)

    def parts_from(self, start: int) -> Generator[tuple[int, int]]:
        """The number of each source that a scan meets, and its first row there."""
        for number, source in enumerate(self.sources):
            if start and start >= len(source):
                start -= len(source)
            else:
                yield number, start
                start = 0

    def blocks(self) -> Ints:
        pairs = zip(self.sources, self.bounds, strict=False)
        return np.concatenate([*(s.blocks()[:-1] + first for s, first in pairs), [len(self)]])

    def fingerprint(self) -> bytes:
        return self._nested_digest(source.fingerprint() for source in self.sources)

    def former_fingerprint(self) -> bytes:
        return self._nested_digest(source.former_fingerprint() for source in self.sources)

    def _nested_digest(self, fingerprints: Iterator[bytes]) -> bytes:
        stack: list[bytes] = []
        for count in self.nesting:
            if count:
                stack[-count:] = [digest(*stack[-count:])]
            else:
                stack.append(next(fingerprints))
        return stack[0]

    @property
    def former_prefers_scan(self) -> bool:
        return any(source.former_prefers_scan for source in self.sources)

    def origin(self, row: int) -> tuple[str | None, int | None]:
        part = int(np.searchsorted(self.bounds, row, "right")) - 1
        return self.sources[part].origin(row - int(self.bounds[part]))

    def stored_row_size(self) -> int:
        return max(source.stored_row_size() for source in self.sources)


def chained(sources: Sequence[Source]) -> ChainedSource:
    """One flat chain of sources that may be chains themselves."""
    inner = [source if type(source) is ChainedSource else None for source in sources]
    flat: list[Source] = []
    for source, chain in zip(sources, inner, strict=True):
        flat += [source] if chain is None else chain.sources
    return ChainedSource(flat, nesting_of(inner))


def nesting_of(parts: Sequence[ChainedSource | None]) -> list[int]:
    """The `nesting` of a chain that takes in these chains' sources. None is a single source."""
    nesting: list[int] = []
    for chain in parts:
        nesting += [0] if chain is None else chain.nesting
    return [*nesting, len(parts)]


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
