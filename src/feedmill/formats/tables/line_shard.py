"""`LineShard`: a text file with a row in each record, as CSV, JSON Lines and plain text have."""

import contextlib
import functools
import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from feedmill.core.columns import Batch, join_batches
from feedmill.core.field import Schema
from feedmill.core.source import Chunk
from feedmill.errors import FormatError, remedied_by
from feedmill.formats import sampling
from feedmill.formats.opening import checked
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard import HELD_BYTES, fitted
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.tables import table_shard
from feedmill.formats.tables.lines import START, Framing, Position, Records, TextFile
from feedmill.formats.tables.table_shard import TableShard
from feedmill.kernels.codes import Ints
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.compression import CutShortError, open_stream
from feedmill.storage.files import UnskippableError, changed_error
from feedmill.storage.lazy import Lazy

T = TypeVar("T")
S = TypeVar("S", bound="LineShard")

PIECE_BYTES = 1 << 20
_SUSPECT_RATIO = 100
_WORTH_CACHING_BYTES = 1 << 18
_CHUNK_VALUES = 1 << 22  # Short lines may stand for rows of very many missing values.


class BadRowsError(Exception):
    """Why some of the records that were given cannot be read, by their places among them.

    A reason follows the words "line 7". With no reasons, the records only disagree with each
    other, and can be read apart.
    """

    def __init__(self, reasons: dict[int, str], *remedies: str) -> None:
        super().__init__(reasons)
        self.reasons = reasons
        self.remedies = remedies


class LineShard(TableShard, ABC):
    """A format overrides `parse`, and `rows_in` if some records are no rows.

    Open such shards with `with_schema`. Rows are parsed when they are read, so a bad one is an
    error only then. An index of the pieces lets a scan of a plain file start anywhere.
    """

    framing: Framing | None = None

    def __init__(self, text: TextFile, sidecar: Sidecar | None = None) -> None:
        super().__init__(text.file, sidecar)
        self.text = text
        self.schema: Schema = {}
        self._index: Lazy[Ints] = Lazy()
        self._parsed: Lazy[dict[Position, Any]] = Lazy()
        self._skipped = np.empty(0, np.int64)  # The records that `recover` has left out.
        self._is_cut = False

    def rows_in(self, records: Records) -> Records:
        return records

    @abstractmethod
    def parse(self, records: Records, schema: Schema) -> Batch:
        """Some rows, at least one, in types that fit the schema. Raises BadRowsError."""

    def convert(self, parsed: Any, start: int, stop: int, schema: Schema) -> Batch | None:
        """Some rows from what `survey` kept of a piece, or None to have them parsed again."""
        return None

    def piece_bytes(self) -> int:
        return PIECE_BYTES

    def reading_options(self) -> object:
        return self.text.storage(), self._skipped.tolist()

    def pieces(self, start: int = 0) -> Generator[tuple[int, Records]]:
        """Each piece's first record and its rows, from a piece at or before record `start`."""
        first, position, index = 0, START, []
        if start and self.text.is_seekable:
            entries = self._piece_index()[:-1]
            first, *place = entries[np.searchsorted(entries[:, 0], start, "right") - 1].tolist()
            position = Position(*place)
        pieces = self.text.pieces(self.piece_bytes(), self.framing, position)
        with contextlib.closing(pieces), contextlib.suppress(*[CutShortError] * self._is_cut):
            for piece in pieces:
                if len(rows := self.rows_in(piece)):
                    index.append((first, *piece.position))
                    yield first, rows
                    first += len(rows)
        if not start and self._index.peek() is None:
            self._index.set(np.array([*index, (first, 0, 0)], np.int64))

    def _piece_index(self) -> Ints:
        """Each piece's first record, offset and line, and then the number of records."""

        def build() -> Any:
            for _ in self.pieces():
                pass
            return self._piece_index().tolist()

        return self._index.get(lambda: np.array(self.remembered("pieces", build), np.int64))

    def remembered(self, kind: str, compute: Callable[[], Any], *depends_on: object) -> Any:
        """JSON that takes a pass over the file to find, kept in the cache unless that is quick."""
        if self.file.size < _WORTH_CACHING_BYTES:
            return compute()
        entry = self.cache_entry(kind, self._is_cut, *depends_on, version=1)
        return json.loads(bytes(entry.get_or_compute(lambda: json.dumps(compute()).encode())))

    def survey(
        self, look: Callable[[Records], tuple[T, Any, int]], most_bytes: int | None, keeps: bool
    ) -> Generator[T]:
        """What `look` finds in each piece, on threads. Reading reports a file that is cut short.

        `look` also gives what it has parsed, and its size. With `keeps`, that serves the first
        pass as far as memory allows, so that a small file is parsed once.
        """
        keeps = keeps and most_bytes is None and self.file.size <= HELD_BYTES
        left = HELD_BYTES

        def wanted() -> Generator[Records]:
            with contextlib.closing(self.pieces()) as pieces, contextlib.suppress(CutShortError):
                if most_bytes is None:
                    self._refuse_bomb()
                for _, rows in pieces:
                    yield rows
                    if (
                        most_bytes is not None
                        and rows.position.offset + len(rows.data) > most_bytes
                    ):
                        return

        workers = None if self.file.size > self.piece_bytes() else 0
        results = ordered_map(lambda rows: (rows.position, look(rows)), wanted(), workers)
        with contextlib.closing(results):
            for position, (found, parsed, size) in results:
                if keeps and parsed and (left := left - size) >= 0 and self.memory.claim(size):
                    self._parsed.get(dict)[position] = parsed
                yield found

    def _refuse_bomb(self) -> None:
        """Unpacking alone meets the limit on size much sooner than parsing does."""
        compression = self.text.storage()[0]
        size = sampling.unpacked_size([self.file], lambda _: compression)
        if size > _SUSPECT_RATIO * self.file.size:
            with open_stream(self.file, compression) as stream, contextlib.suppress(CutShortError):
                while stream.read(PIECE_BYTES):
                    pass

    def measured_size(self) -> int:
        """The unpacked size, up to a little more than is ever surveyed whole."""

        def measure() -> int:
            size = 0
            try:
                with open_stream(self.file, compression) as stream:
                    while size <= sampling.WHOLE_BYTES and (piece := stream.read(PIECE_BYTES)):
                        size += len(piece)
            except UnskippableError:
                raise
            except FormatError:  # Reading reports the damage.
                pass
            return size

        compression = self.text.storage()[0]
        return int(self.remembered("size", measure)) if compression else self.file.size

    def forget_survey(self) -> None:
        self._parsed.get(dict).clear()

    def count(self) -> int:
        return int(self._piece_index()[-1, 0]) - len(self._skipped)

    @property
    def prefers_scan(self) -> bool:
        return not (self.file.is_local and self.text.is_seekable)

    def records_of(self, rows: Ints) -> Ints:
        """The numbers that rows have among the file's records, with the skipped ones counted."""
        before = self._skipped - np.arange(len(self._skipped))
        return rows + np.searchsorted(before, rows, "right")

    def scan(self, start: int, schema: Schema) -> Generator[Chunk]:
        if start and start >= self.counted():
            return
        wanted = int(self.records_of(np.array([start]))[0]) if start else 0
        step = max(1, _CHUNK_VALUES // max(1, len(schema)))
        with contextlib.closing(self.pieces(wanted)) as pieces:
            for first, rows in pieces:
                numbers = np.arange(max(first, wanted), first + len(rows))
                if len(self._skipped):
                    numbers = numbers[~np.isin(numbers, self._skipped)]
                # Pieces that begin elsewhere than the survey's also end elsewhere.
                is_whole = not start and len(numbers) == len(rows) <= step
                parsed = self._parsed.get(dict).pop(rows.position, None) if is_whole else None
                for part in np.split(numbers, range(step, len(numbers), step)):
                    read = functools.partial(self._read, rows[part - first], part, parsed, schema)
                    yield Chunk(len(part), read)

    def _read(
        self, rows: Records, numbers: Ints, parsed: Any, schema: Schema, start: int, stop: int
    ) -> Batch:
        if not schema or start == stop:
            return {}
        if parsed and (batch := self.convert(parsed, start, stop, schema)) is not None:
            return batch
        return self._parsed_or_refused(rows[start:stop], numbers[start:stop], schema)

    def _parsed_or_refused(self, rows: Records, numbers: Ints, schema: Schema) -> Batch:
        try:
            return self.parse(rows, schema)
        except BadRowsError as error:
            reasons, remedies = error.reasons, error.remedies
        if not reasons:
            halves = (rows[half] for half in _halves(len(rows)))
            parts = zip(halves, (numbers[half] for half in _halves(len(rows))), strict=True)
            read = functools.partial(self._parsed_or_refused, schema=schema)
            return join_batches([fitted(read(*part), schema, len(part[0])) for part in parts])
        if row := min(reasons):  # An earlier row may fail a later check.
            self._parsed_or_refused(rows[:row], numbers[:row], schema)
        raise remedied_by(FormatError(*self._placed(rows, numbers, row, reasons[row])), *remedies)

    def _placed(self, rows: Records, numbers: Ints, row: int, reason: str) -> list[Any]:
        """The arguments of a row's FormatError."""
        offset = rows.position.offset + int(rows.starts[row])
        return [f"line {rows.lines[row]}{reason}", self.file.path, int(numbers[row]), offset]

    def take(self, rows: Ints, schema: Schema) -> Batch:
        is_run = 1 < len(rows) == rows[-1] - rows[0] + 1 and (np.diff(rows) == 1).all()
        is_small = self.file.size <= table_shard.SMALL_FILE_BYTES
        if is_run and not is_small and self.text.is_seekable:
            return self._run(int(rows[0]), len(rows), schema)
        try:
            return super().take(rows, schema)
        except FormatError as error:
            # A copy of the file fails at any bad row, but a glance at the others should not.
            is_elsewhere = error.record is not None and error.record not in rows
            if is_elsewhere and (is_small or is_run or len(rows) == 1):
                return (
                    self._run(int(rows[0]), len(rows), schema)
                    if is_run
                    else (self.take_by_scanning(rows, schema))
                )
            raise

    def _run(self, start: int, count: int, schema: Schema) -> Batch:
        batches = []
        with contextlib.closing(self.scan(start, schema)) as chunks:
            for chunk in chunks:
                if size := min(count, chunk.rows):
                    batches.append(fitted(chunk.read(0, size), schema, size))
                if not (count := count - size):
                    return join_batches(batches)
        raise self.miscount(self.count(), self.length) or changed_error(self.file)

    def _block_start(self, row: int) -> int:
        return row if self.text.is_seekable else 0

    def row_size(self) -> int:
        with contextlib.suppress(FormatError):
            for rows in self.text.pieces(1 << 16, self.framing):
                return int(rows.stops[-1]) // len(rows)
        return 0

    def recover(self, afresh: bool) -> list[FormatError]:
        found = self._faults() if afresh else self.remembered("faults", self._faults, self.schema)
        count, bad_rows, cut = found
        self._is_cut = cut is not None
        self._skipped = np.array([record for _, _, record, _ in bad_rows], np.int64)
        self.length = count - len(bad_rows)
        faults = [*bad_rows, cut] if cut else bad_rows
        return [FormatError(message, self.file.path, *place) for message, _, *place in faults]

    def _faults(self) -> tuple[int, list[Any], Any]:
        """The number of records, the errors of the bad ones, and that of an early end."""
        stored = self.sidecar.files.get(self.file.name) if self.sidecar else None
        is_shortened = stored is not None and self.file.size < stored.size

        def check(piece: tuple[int, Records]) -> tuple[int, list[Any]]:
            first, rows = piece
            numbers = np.arange(first, first + len(rows))
            if is_shortened and not rows[-1:].joined().endswith(b"\n"):  # It may still parse.
                last = self._placed(rows, numbers, -1, ": the file is cut short in this line.")
                return len(rows), [*self._bad_rows(rows[:-1], numbers[:-1]), last]
            return len(rows), self._bad_rows(rows, numbers)

        count, bad_rows = 0, []
        try:
            for size, bad in ordered_map(check, self.pieces()):
                count += size
                bad_rows += sorted(bad, key=lambda fault: fault[2])
        except CutShortError as error:  # After any other damage, no earlier byte can be trusted.
            return count, bad_rows, error.args
        return count, bad_rows, None

    def _bad_rows(self, rows: Records, numbers: Ints) -> list[Any]:
        try:
            if len(rows):
                self.parse(rows, self.schema)
        except BadRowsError as error:
            reasons = error.reasons
        else:
            return []
        found = [self._placed(rows, numbers, row, reason) for row, reason in reasons.items()]
        rows, numbers = rows.without(list(reasons)), np.delete(numbers, list(reasons))
        return found + [f for h in _halves(len(rows)) for f in self._bad_rows(rows[h], numbers[h])]

    @property
    def rows_skipped(self) -> int:
        return len(self._skipped)


def _halves(count: int) -> tuple[slice, slice]:
    return slice(count // 2), slice(count // 2, None)


def surveyed(
    own: Sequence[S],
    others: Sequence[Sequence[S]],
    look: Callable[[S, int | None], T],
    request: ReadRequest,
) -> tuple[list[T], bool]:
    """`sampling.survey`. But skipping reads every row, and must not take a late type for damage."""
    if not request.damage.goes_on:
        return sampling.survey(own, others, look, LineShard.measured_size) if own else ([], False)
    found = []
    for shard in itertools.chain(own, *others):
        try:
            found.append(look(shard, None))
        except FormatError:  # Checking the file reports it.
            if list(own) == [shard]:
                raise
    return found, False


def with_schema(shards: Sequence[S], schema: Schema, request: ReadRequest) -> list[S]:
    """The shards, ready to give these columns and, if damage is skipped, less their bad rows."""
    for shard in shards:
        shard.schema = schema
    kept = checked(shards, request)
    request.damage.rows_left_out += sum(shard.rows_skipped for shard in kept)
    return kept
