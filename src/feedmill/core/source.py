"""`Source`, what a format gives: rows by index, and rows in order."""

import bisect
import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedmill.core.columns import Batch, join_batches
from feedmill.core.field import Schema
from feedmill.kernels.codes import Ints

# Like `map`, but perhaps on other machines.
ParallelMap: TypeAlias = Callable[[Callable[[Any], int], Sequence[Any]], list[int]]


class Chunk(NamedTuple):
    """Consecutive rows, still undecoded. Any thread may `read(start, stop)` some of them."""

    rows: int
    read: Callable[[int, int], Batch]


class Cuts(NamedTuple):
    """Consecutive runs of rows: where each starts, and where the last stops unless at the end."""

    starts: Sequence[int]
    stop: int | None = None

    def part(self, runs: range) -> "Cuts":
        stop = self.starts[runs.stop] if runs.stop < len(self.starts) else self.stop
        return Cuts(self.starts[runs.start : runs.stop], stop)


ALL_ROWS = Cuts((0,))


class Source(ABC):
    """Immutable, thread-safe, and picklable as a description of its files.

    Its batches are new arrays that the caller may keep and change. A column whose Field has an
    image encoding comes as the encoded bytes; the Dataset decodes it.
    """

    schema: Schema
    prefers_scan = False  # Whether random access costs much more than reading in order.

    @abstractmethod
    def __len__(self) -> int:
        """The number of rows. Finding it may cost a pass over the data."""

    def known_length(self) -> int | None:
        """The number of rows, if finding it costs nothing."""
        return len(self)

    def has_index(self) -> bool:
        """Whether `take` is ready to read consecutive rows as quickly as a scan does."""
        return False

    def count_with(self, parallel_map: ParallelMap) -> None:  # noqa: B027
        """Make any pass that `len` would with this map, and keep the counts, also in pickles."""

    @abstractmethod
    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        """The rows at these indices, which are in range, may repeat, and may be none at all."""

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        """The rows from `start` on, in order. A source that can should do so with no index."""
        yield Chunk(
            len(self) - start, lambda a, b: self.take(np.arange(start + a, start + b), columns)
        )

    def scan_batches(self, start: int, columns: Sequence[str], size: int) -> Generator[Chunk]:
        """As `scan`, but where it is cheap, chunks end where batches of this size do."""
        return self.scan(start, columns)

    def blocks(self) -> Ints:
        """The first row of each part that a scan can start at cheaply, and then the length."""
        return np.array([0, len(self)], np.int64)

    @abstractmethod
    def fingerprint(self) -> bytes:
        """A digest of sizes and a bounded sample of content, but not of paths or times.

        Loader states hold it, so what it gives for the same data must never change.
        """

    def former_fingerprint(self) -> bytes:
        """What the first release gave for `fingerprint`, which its saved states hold."""
        return self.fingerprint()

    @property
    def former_prefers_scan(self) -> bool:
        """The first release's `prefers_scan`, on which the blocks of its saved states depend."""
        return self.prefers_scan

    def file_starts(self) -> Ints:
        """Among these rows is each whose `origin` is another file than the row's before."""
        return self.blocks()[:-1]

    def origin(self, row: int) -> tuple[str | None, int | None]:
        """A row's file and its record there, for messages."""
        return None, row

    def stored_row_size(self) -> int:
        """About how many bytes a row takes, where the schema cannot tell."""
        return 0


def digest(*parts: bytes) -> bytes:
    """One fingerprint from several."""
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


def slice_chunk(chunk: Chunk, start: int, stop: int) -> Chunk:
    return Chunk(stop - start, lambda a, b: chunk.read(start + a, start + b))


def runs_of(chunks: Iterable[Chunk], cuts: Cuts) -> Generator[Iterable[Chunk]]:
    """The chunks of each run that has rows, from a scan that begins at the first cut."""
    edges = [*cuts.starts, 2**63 if cuts.stop is None else cuts.stop]

    def numbered() -> Generator[tuple[int, Chunk]]:
        at = edges[0]
        for chunk in chunks:
            first = at
            while at < first + chunk.rows:
                # Only a row past the stop ends the scan, since a file is checked at its end.
                if at == edges[-1]:
                    return
                run = bisect.bisect_right(edges, at)
                end = min(edges[run], first + chunk.rows)
                yield run, slice_chunk(chunk, at - first, end - first)
                at = end

    for _, run in itertools.groupby(numbered(), lambda pair: pair[0]):
        yield (chunk for _, chunk in run)


def regroup(
    chunks: Iterable[Chunk], batch_size: int, most_batches: Callable[[], int] = lambda: 1
) -> Generator[Chunk]:
    """The same rows in chunks of whole batches; only the last may be short.

    A batch that spans chunks comes alone, so that nothing more is copied to join it.
    """
    pending: list[Chunk] = []
    missing = batch_size
    for chunk in chunks:
        at = 0
        while at < chunk.rows:
            whole = 0 if pending else min((chunk.rows - at) // batch_size, most_batches())
            rows = whole * batch_size or min(missing, chunk.rows - at)
            part = slice_chunk(chunk, at, at + rows)
            at += rows
            if whole:
                yield part
                continue
            pending.append(part)
            missing -= rows
            if not missing:
                yield _joined(pending)
                pending, missing = [], batch_size
    if pending:
        yield _joined(pending)


def _joined(parts: list[Chunk]) -> Chunk:
    def read(start: int, stop: int) -> Batch:
        batches = []
        for part in parts:
            if start < part.rows and stop > 0:
                batches.append(part.read(max(start, 0), min(stop, part.rows)))
            start, stop = start - part.rows, stop - part.rows
        return join_batches(batches)

    return Chunk(sum(part.rows for part in parts), read)
