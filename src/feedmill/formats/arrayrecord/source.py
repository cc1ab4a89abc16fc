"""The Source over the ArrayRecord files of one split."""

import functools
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.source import Chunk, Source
from feedmill.errors import RowError
from feedmill.formats.arrayrecord.shard import ArrayRecordShard, reader_class
from feedmill.formats.opening import checked, with_sidecars, without_bad_rows
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard import Shard
from feedmill.formats.tfrecord import tfds
from feedmill.formats.tfrecord.framing import Records
from feedmill.formats.tfrecord.schemas import schemas_of
from feedmill.formats.tfrecord.source import ExampleSource
from feedmill.kernels.codes import Ints


def read(request: ReadRequest) -> Source:
    reader_class()  # Says now, and not in the first batch, that the package is missing.
    shards = [ArrayRecordShard(file, sidecar) for file, sidecar in with_sidecars(request)]
    tfds.promise_lengths(shards)
    shards = checked(shards, request)
    return without_bad_rows(ArrayRecordSource(shards, schemas_of(request, shards)), request)


class ArrayRecordSource(ExampleSource):
    shards: Sequence[ArrayRecordShard]

    def has_index(self) -> bool:
        return not self.prefers_scan

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        firsts = self.first_rows()
        order = np.argsort(indices, kind="stable")
        ordered = indices[order]
        cuts = np.searchsorted(ordered, firsts)
        payloads: list[bytes] = []
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            rows = ordered[cuts[number] : cuts[number + 1]] - firsts[number]
            payloads += self.shards[number].payloads(rows)
        try:
            return self._decoder(columns)(Records.of(payloads).part(np.argsort(order)))
        except RowError as error:
            raise error.at(*self.origin(int(indices[error.row]))) from None

    def scan_shard(
        self, shard: Shard, start: int, schema: Schema, batch_size: int, given: int
    ) -> Generator[Chunk]:
        assert isinstance(shard, ArrayRecordShard)
        shard.confirm(count := shard.count())
        yield Chunk(count - start, functools.partial(self._read, shard, list(schema), start))

    def _read(
        self, shard: ArrayRecordShard, columns: list[str], first: int, start: int, stop: int
    ) -> Batch:
        records = Records.of(shard.payloads(np.arange(first + start, first + stop)))
        try:
            return self._decoder(columns)(records)
        except RowError as error:
            raise error.at(shard.file.path, first + start + error.row) from None
