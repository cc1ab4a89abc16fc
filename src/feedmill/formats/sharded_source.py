"""The Source over the shards of one split."""

import contextlib
import functools
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.chain import take_from_parts
from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.source import Chunk, ParallelMap, Source
from feedmill.errors import RowError
from feedmill.formats.shard import Shard, fitted
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.files import sample_digest
from feedmill.storage.lazy import Lazy
from feedmill.storage.progress import progress

_SHARDS_MEASURED = 4


class ShardedSource(Source):
    def __init__(self, shards: Sequence[Shard], schema: Schema) -> None:
        self.shards = shards
        self.schema = schema
        self._firsts: Lazy[Ints] = Lazy()
        self._row_size: Lazy[int] = Lazy()

    @functools.cached_property
    def prefers_scan(self) -> bool:  # type: ignore[override]
        is_streamed = any(shard.prefers_scan for shard in self.shards)
        return is_streamed and not any(shard.is_damaged for shard in self.shards)

    def _uncounted(self) -> list[Shard]:
        return [shard for shard in self.shards if shard.length is None]

    def first_rows(self) -> Ints:
        """Each shard's first row, and then the length."""

        def count() -> Ints:
            shards = self._uncounted()
            counts = ordered_map(Shard.counted, shards, None if len(shards) > 1 else 0)
            with contextlib.closing(counts), progress("Counting", len(shards), "files") as advance:
                for _ in counts:
                    advance(1)
            return offsets_of(np.array([shard.length for shard in self.shards], np.int64))

        return self._firsts.get(count)

    def __len__(self) -> int:
        return int(self.first_rows()[-1])

    def known_length(self) -> int | None:
        return None if self._uncounted() else len(self)

    def count_with(self, parallel_map: ParallelMap) -> None:
        shards = self._uncounted()
        for shard, count in zip(shards, parallel_map(Shard.counted, shards), strict=True):
            shard.length = count

    def blocks(self) -> Ints:
        pairs = zip(self.shards, self.first_rows(), strict=False)
        starts = [np.asarray(shard.block_starts(), np.int64) + first for shard, first in pairs]
        return np.concatenate([*starts, [len(self)]])

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        schema = {name: self.schema[name] for name in columns}
        if not len(indices):
            return fitted({}, schema, 0)

        def read(number: int, rows: Ints, places: Ints) -> Batch:
            shard = self.shards[number]
            try:
                return fitted(shard.take(rows, schema), schema, len(rows))
            except RowError as error:
                raise error.at(shard.file.path, int(rows[error.row])) from None

        if len(self.shards) == 1:
            return read(0, indices, indices)
        return take_from_parts(self.first_rows(), indices, read)

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        return self.scan_batches(start, columns, 1)

    def scan_batches(self, start: int, columns: Sequence[str], size: int) -> Generator[Chunk]:
        if any(shard.is_damaged for shard in self.shards):
            yield from Source.scan(self, start, columns)
            return
        schema = {name: self.schema[name] for name in columns}
        first = given = 0
        if start:
            first = int(np.searchsorted(self.first_rows(), start, "right")) - 1
            start -= int(self.first_rows()[first])
        for shard in self.shards[first:]:
            count = start
            with contextlib.closing(self.scan_shard(shard, start, schema, size, given)) as chunks:
                for chunk in chunks:
                    count += chunk.rows
                    # Surplus rows lead on to the error, also in a scan that would stop early.
                    if chunk.rows and (shard.length is None or count <= shard.length):
                        yield chunk
            shard.confirm(count)
            start, given = 0, given + count - start

    def scan_shard(
        self, shard: Shard, start: int, schema: Schema, batch_size: int, given: int
    ) -> Generator[Chunk]:
        """One shard's part of a scan in batches, which has given so many rows before it."""
        with contextlib.closing(shard.scan(start, schema)) as chunks:
            for chunk in chunks:
                yield Chunk(chunk.rows, functools.partial(_read, shard, chunk, start, schema))
                start += chunk.rows

    def fingerprint(self) -> bytes:
        return sample_digest([shard.file for shard in self.shards])

    def origin(self, row: int) -> tuple[str, int]:
        if (firsts := self._firsts.peek()) is not None:
            number = int(np.searchsorted(firsts[:-1], row, "right")) - 1
            return self.shards[number].file.path, row - int(firsts[number])
        # A scan has counted every shard before the row's, and counting the rest could fail.
        for shard in self.shards:
            if shard.length is None or row < shard.length:
                break
            row -= shard.length
        return shard.file.path, row

    def stored_row_size(self) -> int:
        sizes = (shard.row_size() for shard in self.shards[:_SHARDS_MEASURED])
        return self._row_size.get(lambda: next(filter(None, sizes), 0))


def _read(shard: Shard, chunk: Chunk, first: int, schema: Schema, start: int, stop: int) -> Batch:
    try:
        return fitted(chunk.read(start, stop), schema, stop - start)
    except RowError as error:
        raise error.at(shard.file.path, first + start + error.row) from None
