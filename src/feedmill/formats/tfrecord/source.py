"""The Source over the TFRecord files of one split."""

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Mapping, Sequence

import numpy as np

from feedmill.casting import objects
from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.selection import SelectedSource
from feedmill.core.source import Chunk, Source
from feedmill.errors import RowError, warn
from feedmill.formats.opening import Described, checked, with_sidecars, without_bad_rows
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard import Shard
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.sidecar import StaleSidecarError
from feedmill.formats.tfrecord import tfds
from feedmill.formats.tfrecord.assembly import Assembly
from feedmill.formats.tfrecord.decoding import Decoder
from feedmill.formats.tfrecord.framing import BatchStarts, Block, Records, compression_of
from feedmill.formats.tfrecord.recovery import examine
from feedmill.formats.tfrecord.schemas import RECORD, Schemas, schemas_of
from feedmill.formats.tfrecord.shard import RecordShard
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.lazy import Lazy
from feedmill.storage.progress import progress
from feedmill.storage.random_reader import RandomReader
from feedmill.storage.unpacked import check_room

_QUIET_INDEX_BYTES = 256 << 20
_Decode = Callable[[Records], Batch]


def read(request: ReadRequest) -> Source:
    shards = open_shards(request)
    whole = TFRecordSource(shards, schemas_of(request, shards))
    source = without_bad_rows(whole, request)
    if source is whole and any(shard.damage for shard in shards):
        return SelectedSource(whole, np.arange(len(whole)))  # As saved states know it.
    return source


def open_shards(request: ReadRequest) -> list[RecordShard]:
    try:
        return checked(shards_of(with_sidecars(request)), request)
    except StaleSidecarError as mismatch:
        # Damage inside a record says more than a size that differs.
        file = next(file for file in request.files if file.path == mismatch.path)
        raise [*examine(file, compression_of(file)).problems, mismatch][0] from None


def shards_of(described: Described) -> list[RecordShard]:
    shards = [RecordShard(file, sidecar) for file, sidecar in described]
    tfds.promise_lengths([shard for shard in shards if shard.sidecar is None])
    return shards


class ExampleSource(ShardedSource):
    """What the formats whose records are Examples share: the decoding."""

    def __init__(self, shards: Sequence[Shard], schemas: Schemas) -> None:
        super().__init__(shards, schemas.shown)
        self._schemas = schemas
        self._decoders: Lazy[dict[tuple[str, ...], _Decode]] = Lazy()
        self._decoder(list(self.schema))  # Refuses an unreadable Field now.

    def _decoder(self, columns: Sequence[str]) -> _Decode:
        decoders, key = self._decoders.get(dict), tuple(columns)
        if key not in decoders:
            stored = self._schemas.stored
            if stored is None:
                decoders[key] = _undecoded
            elif self._schemas.assemblies.keys() & key:
                decoders[key] = _assembling({n: stored[n] for n in key}, self._schemas.assemblies)
            else:
                is_strict = self._schemas.is_sample and len(key) == len(stored)
                decoders[key] = Decoder({n: stored[n] for n in key}, () if is_strict else None)
        return decoders[key]


class TFRecordSource(ExampleSource):
    shards: Sequence[RecordShard]

    def __init__(self, shards: Sequence[RecordShard], schemas: Schemas) -> None:
        super().__init__(shards, schemas)
        self._index: Lazy[tuple[Ints, RandomReader]] = Lazy()

    def _build_index(self) -> tuple[Ints, RandomReader]:
        """Every shard's bounds end to end, so row r of shard s lies at `r + s`, and a reader."""
        shards = self.shards
        _warn_of_remote_index(shards)
        bounds = np.empty(0, np.int64)
        packed, sizes = 0, []
        indexes = ordered_map(RecordShard.bounds, shards, None if len(shards) > 1 else 0)
        total = sum(shard.file.size for shard in shards)
        with contextlib.closing(indexes), progress("Indexing", total) as advance:
            for shard, own in zip(shards, indexes, strict=True):
                bounds.resize(len(bounds) + len(own), refcheck=False)
                bounds[-len(own) :] = own
                sizes.append(int(own[-1]))
                packed += sizes[-1] if shard.needs_unpacking() else 0
                advance(shard.file.size)
        if packed:
            check_room(packed, shards[0].file.path)
        return bounds, RandomReader([shard.content for shard in shards], sizes)

    def has_index(self) -> bool:
        entries = (shard.index_entry().path for shard in self.shards)
        return not self.prefers_scan and all(map(os.path.exists, entries))

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        if not len(indices):
            return self._decoder(columns)(Records.of([]))
        bounds, reader = self._index.get(self._build_index)
        firsts = self.first_rows()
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

    def scan_shard(
        self, shard: Shard, start: int, schema: Schema, batch_size: int, given: int
    ) -> Generator[Chunk]:
        assert isinstance(shard, RecordShard)
        decode = self._decoder(list(schema))
        with contextlib.closing(
            shard.blocks(start, BatchStarts(start - given, batch_size))
        ) as blocks:
            for block in blocks:
                skipped = max(0, start - block.first)
                read = functools.partial(_read_block, decode, block, skipped)
                yield Chunk(block.size - skipped, read)


def _warn_of_remote_index(shards: Sequence[RecordShard]) -> None:
    """Said beforehand, since the requests for single records begin only after this long wait."""
    remote = [shard for shard in shards if not shard.file.is_local]
    size = sum(s.file.size for s in remote if not os.path.exists(s.index_entry().path))
    if size > _QUIET_INDEX_BYTES:
        warn(
            f"random access to {remote[0].file.path} first fetches {size:,} bytes for an index, "
            'and then costs a request for each record. Read in order, or use shuffle="blocks".'
        )


def _read_block(decode: _Decode, block: Block, skipped: int, start: int, stop: int) -> Batch:
    records = block.records.part(slice(skipped + start, skipped + stop))
    try:
        records.check()
        return decode(records)
    except RowError as error:
        raise block.placed(error, skipped + start) from None


def _assembling(schema: Schema, assemblies: Mapping[str, Assembly]) -> _Decode:
    plain = {name: field for name, field in schema.items() if name not in assemblies}
    parts = {k: f for n in schema if n in assemblies for k, f in assemblies[n].parts.items()}
    decode_plain, decode_parts = Decoder(plain), Decoder(parts)

    def decode(records: Records) -> Batch:
        batch, found = decode_plain(records), decode_parts(records)
        return {name: batch[name] if name in plain else assemblies[name](found) for name in schema}

    return decode


def _undecoded(records: Records) -> Batch:
    return {RECORD: objects(records.payloads())}
