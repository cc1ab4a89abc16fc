"""`TableShard`: a file that gives Arrow record batches in order, as all formats of tables do."""

import contextlib
import errno
import functools
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Collection, Generator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from feedmill.core.columns import Batch, join_batches, memory_of, row_count, take_batch
from feedmill.core.decoding import encoded_field
from feedmill.core.field import IMAGE_ENCODINGS, Schema
from feedmill.core.source import Chunk
from feedmill.errors import RowError
from feedmill.formats.shard import Shard, fitted
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.tables import column_store
from feedmill.kernels.codes import Ints
from feedmill.storage import cache
from feedmill.storage.drafts import Draft
from feedmill.storage.files import File, changed_error
from feedmill.storage.lazy import Lazy
from feedmill.storage.progress import progress

if TYPE_CHECKING:
    import pyarrow as pa

Taker: TypeAlias = Callable[[Ints, Collection[str]], Batch]

SMALL_FILE_BYTES = 4 << 20  # Parsing so much again is about as quick as keeping a copy.
_SPARE_BYTES = 8 << 20
_MOST_LOOKUPS = 8  # Calls of `take` that scan for their rows, before the file is copied.
_LOOKUP_SHARE = 0.25  # And the share of its rows that they may pass over in all.


class TableShard(Shard):
    """A format overrides `record_batches`, and `count` and `block_starts` where they are cheap.

    Open such shards with `opening.open_tables`. A scan keeps nothing. For random access, a small
    file is held in memory and any other is copied into the cache once, so that rows are gathered
    from there. The first few single rows are found by scanning, since a glance needs no copy.
    """

    declares_columns = False  # Whether `infer_schema(0)` tells them from the metadata alone.

    def __init__(self, file: File, sidecar: Sidecar | None = None) -> None:
        super().__init__(file, sidecar)
        self.wanted: tuple[str, ...] | None = None  # What `open` was given as `columns`.
        self.dataset_columns: Collection[str] | None = None  # Once the schema is settled.
        self.masks: list[str] = []  # The images of which a palette gives its indices.
        self._copies: Lazy[dict[tuple[Any, ...], Lazy[Taker]]] = Lazy()
        self._scanned_share = 0.0

    def record_batches(
        self, start: int, columns: Collection[str] | None
    ) -> "Generator[pa.RecordBatch]":
        """The rows from `start` on, which is one of `block_starts`, a few megabytes at a time.

        `columns` are names as in a batch, such as `a/b`, or None for all; more may come. Batches
        may differ in their types and columns. Give an empty one if there are no rows. Errors are
        FormatErrors, and after `recover` the damaged rows are left out.

        It is not abstract, since a `LineShard` has a scan and a survey of its own.
        """
        raise NotImplementedError

    def reading_options(self) -> object:
        """Whatever the rows depend on besides the file. Its repr goes into the cache's names."""
        return None

    def cache_entry(self, kind: str, *depends_on: object, version: int) -> cache.CacheEntry:
        described: tuple[object, ...] = (
            type(self).__name__,
            self.reading_options(),
            self.is_damaged,
            depends_on,
        )
        described += tuple(self.masks)
        digest = hashlib.sha256(ascii(described).encode()).hexdigest()[:16]
        return cache.CacheEntry([self.file], f"{kind}-{digest}", version=version)

    def described_columns(self) -> Schema | None:
        """The columns, if a sidecar tells them all."""
        return self.sidecar.schema if self.sidecar else None

    def infer_schema(self, most_bytes: int | None) -> Schema:
        from feedmill.core.arrow.survey import surveyed_schema

        with contextlib.closing(self.record_batches(0, self.wanted)) as batches:
            try:
                return surveyed_schema(batches, self.wanted, most_bytes)
            except RowError as error:
                raise error.at(self.file.path, error.row) from None

    def column_names(self) -> list[str]:
        """All that `columns=` could name, judged by the first batch. For messages."""
        from feedmill.core.arrow.leaves import all_leaves

        with contextlib.closing(self.record_batches(0, None)) as batches:
            return [
                leaf.name for b in itertools.islice(batches, 1) for leaf in all_leaves(b.schema)
            ]

    def time_unit(self, name: str) -> str | None:
        """What a column counts in, if it holds times."""
        return None

    @property
    def prefers_scan(self) -> bool:
        return True

    def _block_start(self, row: int) -> int:
        starts = self.block_starts() if row else (0,)
        return int(starts[int(np.searchsorted(starts, row, "right")) - 1])

    def scan(self, start: int, schema: Schema) -> Generator[Chunk]:
        from feedmill.core.arrow.to_columns import BatchConverter

        first, converter = self._block_start(start), None
        with contextlib.closing(self.record_batches(first, schema)) as batches:
            for batch in batches:
                skipped, first = max(0, start - first), first + batch.num_rows
                if skipped < batch.num_rows:
                    if converter is None or not converter.suits(batch):
                        converter = BatchConverter(
                            batch.schema, schema, not self.sidecar, self.masks
                        )
                    read = functools.partial(converter.convert, batch.slice(skipped))
                    yield Chunk(batch.num_rows - skipped, read)

    def take(self, rows: Ints, schema: Schema) -> Batch:
        if not schema:
            return {}
        copies = self._copies.get(dict)
        for names, copy in list(copies.items()):
            if (taker := copy.peek()) and schema.keys() <= set(names):
                return taker(rows, schema)
        if self._is_worth_scanning_for(rows, schema):
            return self.take_by_scanning(rows, schema)
        taker = copies.setdefault(tuple(schema), Lazy()).get(lambda: self._copy(schema))
        return taker(rows, schema)

    def _is_worth_scanning_for(self, rows: Ints, schema: Schema) -> bool:
        if self.file.size <= SMALL_FILE_BYTES or os.path.exists(self._copy_entry(schema).path):
            return False
        passed = int(rows.max()) - self._block_start(int(rows.min()))
        self._scanned_share += max(passed / self.counted(), _LOOKUP_SHARE / _MOST_LOOKUPS)
        return self._scanned_share <= _LOOKUP_SHARE

    def _copy_entry(self, schema: Schema) -> cache.CacheEntry:
        return self.cache_entry("table", schema, version=column_store.VERSION)

    def _copy(self, schema: Schema) -> Taker:
        if self.file.size <= SMALL_FILE_BYTES and (held := self._in_memory(schema)):
            return held
        try:
            return self._in_cache(schema).take
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            if held := self._in_memory(schema):
                return held
            message = (
                f"{error.strerror}. Random access to {self.file.path} needs an unpacked copy of it "
                "in the cache. Make room, set FEEDMILL_CACHE to a folder on a larger disk, or "
                'read it in order or with shuffle="blocks", which need no copy'
            )
            raise OSError(error.errno, message, cache.root()) from None

    def _in_memory(self, schema: Schema) -> Taker | None:
        batches = []
        with contextlib.closing(self._all_batches(schema)) as every:
            for batch in every:
                if not self.memory.claim(sum(map(memory_of, batch.values()))):
                    return None
                batches.append(batch)
        whole = join_batches(batches)
        return lambda rows, names: take_batch({name: whole[name] for name in names}, rows)

    def _in_cache(self, schema: Schema) -> column_store.ColumnStore:
        entry = self._copy_entry(schema)
        stored = {
            name: column_store.storable(encoded_field(f) if f.encoding in IMAGE_ENCODINGS else f)
            for name, f in schema.items()
        }

        def write(draft: Draft) -> None:
            column_store.write_store(self._batches_to_copy(schema), stored, draft)

        path = entry.file(write).path
        if (store := column_store.existing_store(path, stored)) is None:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)
            store = column_store.ColumnStore(entry.file(write).path, stored)
        self.confirm(len(store))
        if (local := self.file.on_disk()) and not local.is_unchanged():
            raise changed_error(self.file)
        return store

    def _all_batches(self, schema: Schema) -> Generator[Batch]:
        count = 0
        with contextlib.closing(self.scan(0, schema)) as chunks:
            for chunk in chunks:
                try:
                    yield fitted(chunk.read(0, chunk.rows), schema, chunk.rows)
                except RowError as error:
                    raise error.at(self.file.path, count + error.row) from None
                count += chunk.rows
        self.confirm(count)

    def _batches_to_copy(self, schema: Schema) -> Generator[Batch]:
        """It stops before the disk is full, which would harm other programs too."""
        folder = cache.writable_folder("derived")
        with progress(f"Unpacking {self.file.name}", self.length, "rows") as advance:
            for batch in self._all_batches(schema):
                free = shutil.disk_usage(folder).free
                if free < _SPARE_BYTES + sum(map(memory_of, batch.values())):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                yield batch
                advance(row_count(batch))
