"""One Arrow file or stream. Its record batches are its groups of rows."""

import json
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from feedmill.core.arrow.leaves import Leaf
from feedmill.errors import FormatError
from feedmill.formats.arrow import messages
from feedmill.formats.arrow.messages import DICTIONARY, RECORD_BATCH, SCHEMA, Message
from feedmill.formats.arrow.windows import Arrays, by_column
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.tables.row_groups import BATCH_BYTES, ArrowInput, RowGroupShard
from feedmill.formats.tables.table_shard import SMALL_FILE_BYTES
from feedmill.kernels.codes import Ints
from feedmill.storage.bombs import check_held, check_unpacked
from feedmill.storage.files import File
from feedmill.storage.lazy import Lazy

WHOLE_BATCH_BYTES = 32 << 20  # A larger one is read in parts.
_FEATHER_1 = b"FEA1"


class _Index(NamedTuple):
    schema: pa.Schema
    schema_message: bytes
    batches: list[Message]
    sizes: Ints
    others: list[Message]  # The dictionaries, after the schema unless a footer holds that.
    fault: str | None  # Why the messages end early, if they do.


class ArrowShard(RowGroupShard):
    group_name = "record batch"

    def __init__(self, file: File, sidecar: Sidecar | None, features: dict[str, Any]) -> None:
        super().__init__(file, sidecar, features)
        self._index: Lazy[_Index] = Lazy()
        self._may_end_early = False
        # The last dictionaries that were read, since every batch of a stream needs them again.
        self._preamble: Lazy[dict[int, bytes]] = Lazy()

    @property
    def index(self) -> _Index:
        index = self._index.get(self._read_index)
        if index.fault and not self._may_end_early:
            raise self._early_end(index)
        return index

    def _early_end(self, index: _Index) -> FormatError:
        return FormatError(
            f'{index.fault}. Restore it, or open it with on_error="skip" to take the rows before.',
            self.file.path,
            int(index.sizes.sum()),
            max((message.stop for message in (*index.batches, *index.others)), default=0),
        )

    def _read_index(self) -> _Index:
        with self.reading("the schema") as source:
            if self.content.read(0, 4) == _FEATHER_1:
                table = self._feather_1()
                return _Index(table.schema, b"", [], np.array([table.num_rows], np.int64), [], None)
            if self.file.size <= SMALL_FILE_BYTES:
                listing = self._list_messages()
            else:
                entry = self.cache_entry("messages", version=1)
                listing = bytes(entry.get_or_compute(self._list_messages))
            listed, fault = json.loads(listing)
            every = [Message(*numbers) for numbers in listed]
            batches = [message for message in every if message.kind == RECORD_BATCH]
            others = [message for message in every if message.kind != RECORD_BATCH]
            check_unpacked(sum(m.rows for m in batches), self.file.stored_size, self.file.path)
            if _is_stream(others):
                stored = bytes(source.range(others[0].start, others[0].stop - others[0].start))
            else:
                stored = messages.schema_in_footer(self.content)
            schema = pa.ipc.open_stream(stored).schema
        sizes = np.array([message.rows for message in batches], np.int64)
        return _Index(schema, stored, batches, sizes, others, fault)

    def _list_messages(self) -> bytes:
        """As JSON, with the fault that ends them. A file without its footer is a stream."""
        is_file, fault = self.content.read(0, 6) == messages.FILE_MAGIC, None
        if is_file:
            try:
                return json.dumps([messages.listed_in_footer(self.content), None]).encode()
            except ValueError as error:
                fault = str(error)
        found: list[Message] = []
        try:
            for message in messages.walk(self.content, 8 * is_file):
                if (message.kind == SCHEMA) == bool(found):
                    raise ValueError("a stream has one schema, which comes first")
                found.append(message)
        except ValueError as error:
            fault = fault or str(error)
        if found and not fault and self.content.size - found[-1].stop > 8:
            fault = "more bytes follow the end of the stream"
        if found:
            return json.dumps([found, fault]).encode()
        if is_file or self.content.read(0, 4) == b"\xff" * 4:
            raise ValueError(fault or "the stream is empty")
        raise self.not_of_format("an Arrow file or stream")

    def _feather_1(self) -> pa.Table:
        """Feather's first version, which pandas wrote until 2020, can only be read whole."""
        import pyarrow.feather

        check_held(self.content.size, self.file)
        return pyarrow.feather.read_table(pa.BufferReader(self.content.read()), use_threads=False)

    def arrow_schema(self) -> pa.Schema:
        return self.index.schema

    def group_sizes(self) -> Ints:
        return self.index.sizes

    def recover(self, afresh: bool) -> list[FormatError]:
        self._may_end_early = True
        return super().recover(afresh) + [self._early_end(self.index)] * bool(self.index.fault)

    def read_group(
        self, source: ArrowInput, number: int, leaves: Sequence[Leaf]
    ) -> Generator[pa.RecordBatch]:
        index, names = self.index, {leaf.names[0] for leaf in leaves}
        rows = int(index.sizes[number])
        if not names:
            yield pa.record_batch([pa.nulls(rows)], ["rows"]).select([])
            return
        if not index.batches:
            yield from self._feather_1().to_batches()
            return
        message = index.batches[number]
        layout, size = messages.layout_of(self.content, message), message.stop - message.body
        fields = {place: field for place, field in enumerate(index.schema) if field.name in names}
        if size <= WHOLE_BATCH_BYTES and (
            self.content.is_local or len(fields) == len(index.schema)
        ):
            source.prefetch([(message.start, message.stop)])
            if Arrays.of(source, layout).unpacked_size() <= WHOLE_BATCH_BYTES:
                yield self._read_whole(source, number, list(fields), [(message.body, size)])
                return
        columns = by_column(source, index.schema, layout)
        sizes = {place: columns[place].unpacked_size() for place in fields}
        check_unpacked(sum(sizes.values()), self.file.stored_size, self.file.path)
        is_native = _has_native_byte_order(index)  # If not, pyarrow must swap the bytes.
        windows = {p: columns[p].window(f.type) if is_native else None for p, f in fields.items()}
        whole: dict[int, pa.Array] = {}
        if places := [place for place, window in windows.items() if window is None]:
            check_held(sum(sizes[place] for place in places), self.file)
            ranges = [(b.offset, b.stored_size) for p in places for b in columns[p].buffers]
            batch = self._read_whole(source, number, places, ranges)
            whole = dict(zip(places, batch.columns, strict=True))
        step = max(1, BATCH_BYTES * rows // max(1, sum(sizes.values())))
        for start in range(0, rows, step):
            stop = min(rows, start + step)
            arrays = [w(start, stop) if w else whole[p][start:stop] for p, w in windows.items()]
            yield pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields.values()))

    def _read_whole(
        self, source: ArrowInput, number: int, places: list[int], ranges: list[tuple[int, int]]
    ) -> pa.RecordBatch:
        """Some columns of a batch, whose bytes lie at these offsets and have these sizes."""
        others, message = self.index.others, self.index.batches[number]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=places)
        needed = [m for m in others if m.start < message.start or not _is_stream(others)]
        preamble = self._read_preamble(source, [m for m in needed if m.kind == DICTIONARY])
        # The pages of the other columns are never touched, and so take no memory.
        shift = len(preamble) - message.start
        stream = np.zeros(shift + message.stop, np.uint8)
        stream.data[: len(preamble)] = preamble
        for at, size in [(message.start, message.body - message.start), *ranges]:
            stream.data[shift + at : shift + at + size] = source.range(at, size)
        source.prefetch([])
        return pa.ipc.open_stream(pa.py_buffer(stream), options=options).read_next_batch()

    def _read_preamble(self, source: ArrowInput, needed: Sequence[Message]) -> bytes:
        held = self._preamble.get(dict)
        if (preamble := held.get(len(needed))) is None:
            check_held(sum(message.stop - message.start for message in needed), self.file)
            layouts = (messages.layout_of(self.content, m) for m in needed)
            check_held(sum(Arrays.of(source, own).unpacked_size() for own in layouts), self.file)
            parts = [source.range(m.start, m.stop - m.start) for m in needed]
            preamble = b"".join([self.index.schema_message, *parts])
            held.clear()
            held[len(needed)] = preamble
        return preamble


def _has_native_byte_order(index: _Index) -> bool:
    as_stored = pa.ipc.IpcReadOptions(ensure_native_endian=False)
    return bool(pa.ipc.open_stream(index.schema_message, options=as_stored).schema == index.schema)


def _is_stream(others: Sequence[Message]) -> bool:
    return bool(others) and others[0].kind == SCHEMA
