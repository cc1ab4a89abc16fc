"""The Source over one CSV file."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.columns import Batch, join_batches, take_batch
from feedmill.core.field import Schema, fixed_size, is_text
from feedmill.core.source import Chunk, ParallelMap, Source, digest
from feedmill.errors import FormatError, warn
from feedmill.formats.csv.parsing import Table
from feedmill.formats.csv.survey import remembered
from feedmill.formats.csv.text import Record
from feedmill.formats.sidecar import Sidecar
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.storage.files import ChangedError, read_ranges, sample_digest
from feedmill.storage.lazy import Lazy

_PIECE_BYTES = 1 << 20
_TEXT_OVERHEAD = 64  # What Python adds to each str.
_OFFSET, _SIZE, _LINE, _NUMBER = range(4)


class CsvSource(Source):
    """Rows are parsed as they are asked for, and kept if they are few and asked for often."""

    def __init__(
        self, table: Table, schema: Schema, sidecar: Sidecar | None, skips: bool, room: int
    ) -> None:
        self.schema = schema
        self._table = table
        self._file = table.text.file
        self._sidecar = sidecar
        self._skips = skips
        self._room = room  # The bytes of memory that its rows may take.
        self._index: Lazy[Ints] = Lazy()
        self._held: Lazy[Batch | None] = Lazy()
        self._row_size: Lazy[int] = Lazy()
        self._rows_parsed = 0
        self._count: int | None = None
        self.prefers_scan = not skips and (table.text.is_packed or not self._file.is_local)
        if skips and (skipped := self._get_index()[-1, _NUMBER] - len(self)):
            line = self._get_index()[-1, _LINE]
            warn(f"{self._file.path}: skipped {skipped:,} bad rows, the first in line {line}.")

    def _get_index(self) -> Ints:
        """A row for each record, and a last one with the first skipped line and the full count."""

        def load() -> Ints:
            key = self.schema if self._skips else None
            stored = remembered(self._table, "index", key, self._build_index)
            return np.frombuffer(stored, np.int64).reshape(-1, 4)

        return self._index.get(load)

    def _build_index(self) -> bytes:
        parts, first_bad, count = [], 0, 0
        for first, records in self._numbered():
            count = first + len(records)
            entries = [(r.offset, len(r.text), r.line, first + i) for i, r in enumerate(records)]
            bad = self._bad_lines(records) if self._skips else []
            first_bad = first_bad or min(bad, default=0)
            part = np.array(entries, np.int64)
            parts.append(part[~np.isin(part[:, _LINE], bad)])
        return b"".join(map(bytes, [*parts, np.array([0, 0, first_bad, count], np.int64)]))

    def _bad_lines(self, records: list[Record]) -> list[int]:
        try:
            self._table.parse(records, self.schema, range(len(records)))
        except FormatError:
            if len(records) == 1:
                return [records[0].line]
            middle = len(records) // 2
            return self._bad_lines(records[:middle]) + self._bad_lines(records[middle:])
        return []

    def _numbered(self) -> Generator[tuple[int, list[Record]]]:
        count = 0
        with contextlib.closing(self._table.records()) as pieces:
            for records in pieces:
                yield count, records
                count += len(records)
        if self._sidecar and not self._skips:
            self._sidecar.check_records(self._file, count)

    def known_length(self) -> int | None:
        if (index := self._index.peek()) is not None:
            return len(index) - 1
        if self._sidecar and not self._skips:
            return self._sidecar.files[self._file.name].records
        return self._count

    def count_with(self, parallel_map: ParallelMap) -> None:
        if self.known_length() is None:
            [self._count] = parallel_map(len, [self])

    def __len__(self) -> int:
        known = self.known_length()
        return len(self._get_index()) - 1 if known is None else known

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        if len(indices) and self._rows_parsed > len(self) // 4 + 1 and (held := self._hold()):
            return take_batch({name: held[name] for name in columns}, indices)
        self._rows_parsed += len(indices)  # A guide only, so a lost update does no harm.
        return self._read(indices, {name: self.schema[name] for name in columns})

    def _read(self, indices: Ints, schema: Schema) -> Batch:
        if not len(indices):
            return self._table.parse([], schema, [])
        entries = self._get_index()[indices]
        pieces = np.cumsum(entries[:, _SIZE] + _TEXT_OVERHEAD) // _PIECE_BYTES
        parts = np.split(entries, np.flatnonzero(np.diff(pieces)) + 1)
        return join_batches([self._read_piece(part, schema) for part in parts])

    def _read_piece(self, entries: Ints, schema: Schema) -> Batch:
        offsets, sizes, lines, numbers = np.ascontiguousarray(entries.T)
        bounds = offsets_of(sizes)
        out = np.empty(bounds[-1], np.uint8)
        content = self._table.text.seekable
        read_ranges([content], np.zeros_like(sizes), offsets, sizes, out, bounds[:-1])
        data, ends = out.tobytes(), bounds.tolist()
        texts = (data[a:b] for a, b in itertools.pairwise(ends))
        records = list(map(Record, texts, lines.tolist(), offsets.tolist()))
        return self._table.parse(records, schema, numbers.tolist())

    def _hold(self) -> Batch | None:
        def load() -> Batch | None:
            if self._memory() > self._room:
                return None
            try:
                return self._read(np.arange(len(self)), self.schema)
            except ChangedError:
                raise
            except FormatError:  # It is reported when its row is asked for.
                return None

        return self._held.get(load)

    def _memory(self) -> int:
        fields = self.schema.values()
        sizes = (
            fixed_size(f.shape) * (_TEXT_OVERHEAD if is_text(f) else f.dtype.itemsize)
            for f in fields
        )
        text = int(self._get_index()[:, _SIZE].sum()) if any(map(is_text, fields)) else 0
        return len(self) * sum(sizes) + text

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        known = self.known_length()
        if self._skips or (known and self._rows_parsed >= known and self._hold()):
            yield from super().scan(start, columns)
            return
        schema, count = {name: self.schema[name] for name in columns}, 0
        with contextlib.closing(self._numbered()) as pieces:
            for first, records in pieces:
                count, passed = first + len(records), max(0, start - first)
                if passed < len(records):
                    read = functools.partial(self._parse, records[passed:], first + passed, schema)
                    yield Chunk(len(records) - passed, read)
        if self._file.size <= self._room and not self._table.text.is_packed:
            self._rows_parsed += count

    def _parse(self, records: list[Record], first: int, schema: Schema, a: int, b: int) -> Batch:
        return self._table.parse(records[a:b], schema, range(first + a, first + b))

    def fingerprint(self) -> bytes:
        kept = self._get_index()[:, _NUMBER].astype("<i8").tobytes() if self._skips else b""
        return digest(sample_digest([self._file]), b"%d" % self._table.dialect.first_line, kept)

    def origin(self, row: int) -> tuple[str, int]:
        return self._file.path, int(self._get_index()[row, _NUMBER]) if self._skips else row

    def stored_row_size(self) -> int:
        def measure() -> int:
            with contextlib.suppress(FormatError), contextlib.closing(self._numbered()) as pieces:
                for _, records in pieces:
                    return sum(len(record.text) + 1 for record in records) // len(records)
            return 0

        return self._row_size.get(measure)
