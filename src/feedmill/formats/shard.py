"""`Shard`: one file of a dataset, as its format reads it."""

import contextlib
import threading
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.columns import Batch, join_batches, memory_of, row_count, take_batch
from feedmill.core.decoding import encoded_field
from feedmill.core.field import IMAGE_ENCODINGS, Schema
from feedmill.core.fitting import fit_batch
from feedmill.core.source import Chunk
from feedmill.errors import FormatError, RowError
from feedmill.formats.sidecar import Sidecar
from feedmill.kernels.codes import Ints
from feedmill.storage.files import File, changed_error
from feedmill.storage.lazy import Lazy

HELD_BYTES = 256 << 20


class MemoryBudget:
    """What a dataset may keep in memory of files that are slow to read at random."""

    def __init__(self) -> None:
        self._left = 2 * HELD_BYTES
        self._lock: Lazy[threading.Lock] = Lazy(per_process=True)

    def claim(self, size: int) -> bool:
        with self._lock.get(threading.Lock):
            is_granted = size <= min(HELD_BYTES, self._left)
            self._left -= size if is_granted else 0
        return is_granted


class Shard:
    """A format overrides `infer_schema` and `scan`, and then `count` and `take` to be fast.

    One with random access may override those two in place of `scan`. Batches need only hold the
    wanted columns in some type that fits their Fields, and a RowError gets its place later.

    The constructor reads nothing, since there may be thousands of remote shards. Its keyword-only
    arguments are the format's options for `open`. A shard is thread-safe, and is pickled.
    """

    is_damaged = False  # Set after `recover`; such a file is only read by `take`.
    scans_past_damage = False  # Whether `scan` leaves out what `recover` found, so that it serves.
    bad_rows: Sequence[int] = ()

    def __init__(self, file: File, sidecar: Sidecar | None = None) -> None:
        self.file = file
        self.sidecar = sidecar
        self.memory = MemoryBudget()  # Then replaced by the one that its dataset shares.
        self.length: int | None = None  # The number of rows, once it is known or promised.
        self._promised_by = "an earlier pass"
        self._held: Lazy[dict[tuple[str, ...], Lazy[Batch]]] = Lazy()
        if sidecar and file.name in sidecar.files:
            self.promise(sidecar.files[file.name].records, sidecar.path)

    def infer_schema(self, most_bytes: int | None) -> Schema:
        """The file's columns, judged by all of it or by about so many unpacked bytes."""
        return self.sidecar.schema if self.sidecar else {}

    @property
    def prefers_scan(self) -> bool:
        """Whether `take` costs much more than `scan`."""
        return not (self.file.is_local and self.file.is_seekable)

    def scan(self, start: int, schema: Schema) -> Generator[Chunk]:
        """The rows from `start` on. Costly work belongs in each chunk's `read`, on the threads."""

        def read(first: int, stop: int) -> Batch:
            return self.take(np.arange(start + first, start + stop), schema)

        yield Chunk(self.counted() - start, read)

    def count(self) -> int:
        """The number of rows, from the file itself."""
        with contextlib.closing(self.scan(0, {})) as chunks:
            return sum(chunk.rows for chunk in chunks)

    def take(self, rows: Ints, schema: Schema) -> Batch:
        """Some rows, at least one, in any order. By default a scan is kept in memory if it fits."""
        if (
            whole := self._held.get(dict)
            .setdefault(tuple(schema), Lazy())
            .get(lambda: self._whole(schema))
        ):
            return take_batch(whole, rows)
        return self.take_by_scanning(rows, schema)

    def take_by_scanning(self, rows: Ints, schema: Schema) -> Batch:
        wanted, places = np.unique(rows, return_inverse=True)
        batches, first = [], int(wanted[0])
        with contextlib.closing(self.scan(first, schema)) as chunks:
            for chunk in chunks:
                for row in wanted[(wanted >= first) & (wanted < first + chunk.rows)].tolist():
                    try:
                        batches.append(fitted(chunk.read(row - first, row - first + 1), schema, 1))
                    except RowError as error:
                        raise error.at(self.file.path, row) from None
                if (first := first + chunk.rows) > wanted[-1]:
                    return take_batch(join_batches(batches), places)
        raise self.miscount(first, self.length) or changed_error(self.file)

    def _whole(self, schema: Schema) -> Batch:
        """All rows, or nothing if they take too much memory or one of them cannot be read."""
        batches = []
        with contextlib.suppress(FormatError, RowError):
            for chunk in self.scan(0, schema):
                batches.append(fitted(chunk.read(0, chunk.rows), schema, chunk.rows))
                if not self.memory.claim(sum(map(memory_of, batches[-1].values()))):
                    return {}
            self.confirm(sum(map(row_count, batches)))
            return join_batches(batches)
        return {}

    def block_starts(self) -> Sequence[int]:
        """The rows that a scan can start at cheaply."""
        return (0,)

    def row_size(self) -> int:
        """About how many bytes a row takes in the unpacked file."""
        return self.file.size // self.length if self.length else 0

    def check(self) -> None:
        """Refuse at once what is cheap to see, if damage is not to be skipped."""

    def recover(self, afresh: bool) -> list[FormatError]:
        """Check the whole file, and return its faults. With `afresh`, trust nothing in the cache.

        Afterwards `length` counts the rows that remain, with `bad_rows` among them. A file of
        which nothing remains raises. Single rows that fail when they are read need no mention.
        """
        self.length = self.count()
        return []

    def promise(self, length: int, source: str) -> None:
        """Take the number of rows from a metadata file, and hold the file against it later."""
        self.length, self._promised_by = length, source

    def counted(self) -> int:
        if self.length is None:
            self.length = self.count()
        return self.length

    def miscount(self, count: int, expected: int | None) -> FormatError | None:
        if expected in (None, count):
            return None
        return FormatError(
            f"the file has {count:,} records, but {self._promised_by} says {expected:,}, so it was "
            'cut short, added to or replaced. Restore it, or open it with on_error="skip" to take '
            "the records that are there.",
            self.file.path,
            count,
        )

    def confirm(self, count: int) -> None:
        """Note the number of rows that a pass has seen, which must be the one that was promised."""
        if error := self.miscount(count, self.length):
            raise error
        self.length = count


def fitted(batch: Batch, schema: Schema, count: int) -> Batch:
    """A shard's batch as a Source gives it: fitted to the schema, with images still encoded."""
    stored = {
        name: encoded_field(field) if field.encoding in IMAGE_ENCODINGS else field
        for name, field in schema.items()
    }
    return fit_batch(batch, stored, count)
