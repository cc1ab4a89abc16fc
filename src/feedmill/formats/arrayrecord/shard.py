"""One ArrayRecord file: its records by number, and which of them are damaged."""

import functools
import json
import os
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from feedmill.errors import FormatError
from feedmill.formats.arrayrecord import riegeli
from feedmill.formats.tfrecord.framing import Records
from feedmill.formats.tfrecord.shard import ExampleShard
from feedmill.kernels.codes import Ints
from feedmill.storage import descriptors
from feedmill.storage.cache import CacheEntry
from feedmill.storage.compression import peek
from feedmill.storage.files import LocalFile, UnskippableError, changed_error
from feedmill.storage.unpacked import as_local

_PIECE_BYTES, _MOST_PIECE_ROWS = 2 << 20, 4096


def reader_class() -> Any:
    try:
        from array_record.python.array_record_module import ArrayRecordReader
    except ImportError as error:
        raise ImportError(
            "reading ArrayRecord files needs the array-record package, which exists for Linux and "
            f"for Macs with Apple silicon ({error}). "
            'In a clone of feedmill, run: pip install ".[arrayrecord]"'
        ) from None
    return ArrayRecordReader


@functools.lru_cache(descriptors.most_kept())
def _reader(content: LocalFile, process: int) -> Any:
    """Kept, since opening one reads the file's whole index. Threads share it."""
    options = "readahead_buffer_size:0,max_parallelism:0"
    reader = reader_class()(os.fsencode(content.address), options, file_reader_buffer_size=1 << 12)
    if not reader.ok():
        reader.close()  # Raises the reason.
    return reader


class ArrayRecordShard(ExampleShard):
    _content: LocalFile | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_content": None}  # Another machine has another cache.

    def check(self) -> None:
        is_suspect = self.file.is_local and self.file.size % riegeli.BLOCK_BYTES
        if is_suspect and not peek(self.file)[0]:
            riegeli.check_outline(self.file, self.file.path)

    def _opened(self) -> Any:
        """The package reads only plain local files, so any other is copied into the cache."""
        if self._content is None or not self._content.is_unchanged():
            content = as_local(self.file, peek(self.file)[0])
            riegeli.check_outline(content, self.file.path)
            riegeli.check_sizes(content, self.file)
            self._content = content
        try:
            return _reader(self._content, os.getpid())
        except RuntimeError as error:
            raise FormatError(
                f"the index at the file's end cannot be read ({error}). The file is cut short or "
                'damaged. Restore it, or leave it out of its set with on_error="skip".',
                self.file.path,
            ) from None

    def count(self) -> int:
        return int(self._opened().num_records())

    def payloads(self, rows: Ints) -> list[bytes]:
        reader = self._opened()
        self.confirm(reader.num_records())
        try:
            found: list[bytes] = reader.read(rows.tolist())
        except RuntimeError:
            found = []
        if self._content is self.file and not self._content.is_unchanged():
            raise changed_error(self.file)
        return found or [self._payload(reader, row) for row in rows.tolist()]

    def _payload(self, reader: Any, row: int) -> bytes:
        try:
            payload: bytes = reader.read([row])[0]
        except RuntimeError as error:
            raise FormatError(
                f"the chunk that holds this record is damaged ({error}). Restore the file, or open "
                'it with on_error="skip".',
                self.file.path,
                row,
            ) from None
        return payload

    def _pieces(self) -> Iterator[Ints]:
        count = self.count()
        step = min(max(1, _PIECE_BYTES * count // self.file.size), _MOST_PIECE_ROWS)
        return (np.arange(at, min(at + step, count)) for at in range(0, count, step))

    def sound_records(self) -> Generator[Records]:
        for piece in self._pieces():
            if len(rows := np.setdiff1d(piece, self.bad_rows) if self.bad_rows else piece):
                yield Records.of(self.payloads(rows))

    def recover(self, afresh: bool) -> list[FormatError]:
        """A damaged chunk costs the records in it, and a damaged index the whole file."""

        def examine() -> bytes:
            faults = [fault for piece in self._pieces() for fault in self._faults(piece)]
            return json.dumps([self.count(), faults]).encode()

        entry = CacheEntry([self.file], "damaged-chunks", version=1)
        stored = examine() if afresh else bytes(entry.get_or_compute(examine))
        self.length, faults = json.loads(stored)
        self.bad_rows = [row for row, _ in faults]
        firsts = {message: row for row, message in reversed(faults)}  # One for each chunk.
        return [FormatError(text, self.file.path, row) for text, row in reversed(firsts.items())]

    def _faults(self, rows: Ints) -> Iterator[tuple[int, str]]:
        try:
            self.payloads(rows)
        except UnskippableError:
            raise
        except FormatError:
            reader = self._opened()
            for row in rows.tolist():
                try:
                    self._payload(reader, row)
                except FormatError as error:
                    yield row, error.args[0]

    def row_size(self) -> int:
        return self._record_size or super().row_size()
