"""The Source over a collection of TFRecord files."""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from feedmill.casting import objects
from feedmill.core.columns import Batch
from feedmill.core.source import Chunk, Source, Spread
from feedmill.errors import RowError, warn
from feedmill.formats.tfrecord.decoding import Decoder
from feedmill.formats.tfrecord.framing import Block, Grid, Records
from feedmill.formats.tfrecord.schemas import RECORD, Layout
from feedmill.formats.tfrecord.shard import Shard
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.cache import CacheEntry
from feedmill.storage.files import sample_digest
from feedmill.storage.lazy import Lazy
from feedmill.storage.progress import progress
from feedmill.storage.random_reader import RandomReader
from feedmill.storage.unpacked import check_room

_QUIET_INDEX_BYTES = 256 << 20
_Decode = Callable[[Records], Batch]


class TFRecordSource(Source):
    def __init__(self, shards: Sequence[Shard], layout: Layout) -> None:
        self._shards = shards
        self._layout = layout
        self.schema = layout.schema
        self._firsts: Lazy[Ints] = Lazy()
        self._index: Lazy[tuple[Ints, RandomReader]] = Lazy()
        self._decoders: Lazy[dict[tuple[str, ...], _Decode]] = Lazy()
        self._decoder(list(self.schema))  # Refuses an unreadable Field now.

    @functools.cached_property
    def prefers_scan(self) -> bool:  # type: ignore[override]
        shards = self._shards
        is_streamed = any(
            not (s.file.is_local and s.file.is_seekable) or s.compression for s in shards
        )
        return is_streamed and not any(shard.damage for shard in shards)

    def _decoder(self, columns: Sequence[str]) -> _Decode:
        decoders, key = self._decoders.get(dict), tuple(columns)
        if key not in decoders:
            stored = self._layout.stored
            if stored is None:
                decoders[key] = _undecoded
            else:
                is_strict = self._layout.is_sample and len(key) == len(stored)
                decoders[key] = Decoder({n: stored[n] for n in key}, () if is_strict else None)
        return decoders[key]

    def _each_index(self, shards: Sequence[Shard]) -> Iterator[Ints]:
        indexes = ordered_map(Shard.bounds, shards, None if len(shards) > 1 else 0)
        total = sum(shard.file.size for shard in shards)
        with contextlib.closing(indexes), progress("Indexing", total) as advance:
            for shard, bounds in zip(shards, indexes, strict=True):
                advance(shard.file.size)
                yield bounds

    def blocks(self) -> Ints:
        def count() -> Ints:
            for _ in self._each_index([shard for shard in self._shards if shard.count is None]):
                pass
            return offsets_of(np.array([shard.count for shard in self._shards], np.int64))

        return self._firsts.get(count)

    def count_with(self, spread: Spread) -> None:
        uncounted = [shard for shard in self._shards if shard.count is None]
        counts = spread(lambda shard: len(shard.bounds()) - 1, uncounted)
        for shard, count in zip(uncounted, counts, strict=True):
            shard.count = count

    def __len__(self) -> int:
        return int(self.blocks()[-1])

    def known_length(self) -> int | None:
        return None if any(shard.count is None for shard in self._shards) else len(self)

    def _build_index(self) -> tuple[Ints, RandomReader]:
        """Every shard's bounds end to end, so row r of shard s lies at `r + s`, and a reader."""
        _warn_of_remote_index(self._shards)
        bounds = np.empty(0, np.int64)
        packed, sizes = 0, []
        for shard, own in zip(self._shards, self._each_index(self._shards), strict=True):
            bounds.resize(len(bounds) + len(own), refcheck=False)
            bounds[-len(own) :] = own
            sizes.append(int(own[-1]))
            packed += sizes[-1] if shard.needs_unpacking() else 0
        if packed:
            check_room(packed, self._shards[0].file.path)
        return bounds, RandomReader([shard.content for shard in self._shards], sizes)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        if not len(indices):
            return self._decoder(columns)(Records.of([]))
        bounds, reader = self._index.get(self._build_index)
        firsts = self.blocks()
        which = np.searchsorted(firsts, indices, "right") - 1
        places = indices + which
        offsets = bounds[places]
        sizes = bounds[places + 1] - offsets
        targets = offsets_of(sizes)
        buffer = np.empty(targets[-1], np.uint8)
        reader.read(which, offsets, sizes, buffer, targets[:-1])
        records = Records.framed(buffer, targets)
        try:
            records.check()
            return self._decoder(columns)(records)
        except RowError as error:
            raise error.at(*self.origin(int(indices[error.row])), int(offsets[error.row])) from None

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        return self.scan_batches(start, columns, 1)

    def scan_batches(self, start: int, columns: Sequence[str], size: int) -> Generator[Chunk]:
        decode, first, given = self._decoder(columns), 0, 0
        if start:
            first = int(np.searchsorted(self.blocks(), start, "right")) - 1
            start -= int(self.blocks()[first])
        for shard in self._shards[first:]:
            with contextlib.closing(shard.blocks(start, Grid(start - given, size))) as blocks:
                for block in blocks:
                    skipped = max(0, start - block.first)
                    given += block.size - skipped
                    read = functools.partial(_read_block, decode, block, skipped)
                    yield Chunk(block.size - skipped, read)
            start = 0

    def fingerprint(self) -> bytes:
        return sample_digest([shard.file for shard in self._shards])

    def origin(self, row: int) -> tuple[str, int]:
        # A scan has counted every shard before the row's, and counting the rest could fail.
        for shard in self._shards:
            if shard.count is None or row < shard.count:
                break
            row -= shard.count
        return shard.file.path, row

    def stored_row_size(self) -> int:
        return self._layout.record_size


def _warn_of_remote_index(shards: Sequence[Shard]) -> None:
    """Said beforehand, since the requests for single records begin only after this long wait."""
    remote = [shard.file for shard in shards if not shard.file.is_local]
    size = sum(
        file.size
        for file in remote
        if not os.path.exists(CacheEntry([file], "index", version=1).path)
    )
    if size > _QUIET_INDEX_BYTES:
        warn(
            f"random access to {remote[0].path} first fetches {size:,} bytes for an index, and "
            'then costs a request for each record. Read in order, or use shuffle="blocks".'
        )


def _read_block(decode: _Decode, block: Block, skipped: int, start: int, stop: int) -> Batch:
    records = block.records.part(slice(skipped + start, skipped + stop))
    try:
        records.check()
        return decode(records)
    except RowError as error:
        raise block.placed(error, skipped + start) from None


def _undecoded(records: Records) -> Batch:
    return {RECORD: objects(records.payloads())}
