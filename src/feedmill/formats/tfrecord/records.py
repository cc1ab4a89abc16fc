"""Records one at a time: `read_records` and `RecordWriter`."""

import atexit
import contextlib
import os
import threading
from collections.abc import Generator, Iterator
from typing import Self

from feedmill import kernels, limits
from feedmill.errors import FormatError, warn
from feedmill.formats.discovery import discover
from feedmill.formats.opening import sidecars_of
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard_writing import output_set
from feedmill.formats.split_names import choose_split
from feedmill.formats.tfrecord.shard import RecordShard
from feedmill.formats.tfrecord.source import shards_of
from feedmill.formats.tfrecord.writing import check_compression
from feedmill.kernels.codes import Bytes
from feedmill.kernels.wire import masked
from feedmill.storage.compression import chosen_compression
from feedmill.storage.output import Sink
from feedmill.storage.places import PathArgument, Paths, as_output
from feedmill.storage.remote.urls import StorageOptions, using_options

_BUFFER_BYTES = 1 << 18


def read_records(
    path: Paths, *, split: str | None = None, storage_options: StorageOptions = None
) -> Iterator[bytes]:
    """Each record's payload, in order, with both checksums checked.

    `path` is anything that `open` takes. Damage raises FormatError after the records before it.
    """
    with using_options(storage_options):
        place, format, splits = discover(path, "tfrecord")
    request = ReadRequest(format, place, splits, choose_split(split, splits, place.path))
    return _payloads(shards_of(sidecars_of(request)))


def _payloads(shards: list[RecordShard]) -> Generator[bytes]:
    for shard in shards:
        count = 0
        for block in shard.blocks():
            sound = kernels.run.check_records(*block.records)[1]
            count += block.size
            if shard.length is None or count <= shard.length:  # A surplus leads on to the error.
                yield from block.records.part(slice(sound)).payloads()
            if sound < block.size:
                block.checked()
        shard.confirm(count)
        if shard.sidecar and (mismatch := shard.sidecar.mismatch(shard.file)):
            raise mismatch


class RecordWriter:
    """Writes records to one file, which appears when the writer is closed.

    If a `with` block ends in an exception, nothing appears. The compression, "gzip" or "zlib",
    follows from the suffix unless it is given.
    """

    def __init__(
        self,
        path: PathArgument,
        *,
        compression: str | None = None,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        self._path = as_output(path)
        compression = chosen_compression(compression, self._path)
        check_compression(compression)
        with using_options(storage_options), contextlib.ExitStack() as cleanup:
            self._output = cleanup.enter_context(output_set(self._path, overwrite))
            self._sink = cleanup.enter_context(Sink(self._output.draft(self._path), compression))
            self._cleanup = cleanup.pop_all()
        self._pending = bytearray()
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._is_open = True
        atexit.register(self._left_open)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self.close()
        else:
            self._end()

    def write(self, record: Bytes) -> None:
        """Add one record."""
        if not isinstance(record, bytes | bytearray | memoryview):
            raise TypeError(f"a record is bytes, not {type(record).__name__}; see encode_example")
        payload = bytes(record)
        if len(payload) > limits.RECORD_BYTES:
            message = f"a record holds at most {limits.RECORD_BYTES:,} bytes, not {len(payload):,}."
            raise FormatError(message, self._path)
        length = len(payload).to_bytes(8, "little")
        with self._lock:
            if not self._is_open or os.getpid() != self._process:
                raise ValueError(f"the writer of {self._path} is closed, or another process's")
            self._pending += b"".join([length, _checksum(length), payload, _checksum(payload)])
            if len(self._pending) >= _BUFFER_BYTES:
                self._flush()

    def _flush(self) -> None:
        pending, self._pending = self._pending, bytearray()
        try:
            self._sink.write(pending)
        except BaseException:
            self._end()  # Part of a record may be in the file, so it must never appear.
            raise

    def close(self) -> None:
        """Finish the file and make it appear. Closing again does nothing."""
        with self._lock:
            if not self._is_open or os.getpid() != self._process:
                return
            try:
                self._flush()
                self._sink.finish()
                self._output.publish_bare()
            finally:
                self._end()

    def _end(self) -> None:
        self._is_open = False
        atexit.unregister(self._left_open)
        self._cleanup.close()

    def _left_open(self) -> None:
        if os.getpid() == self._process:
            self._end()
            warn(f"{self._path} was not written, since its RecordWriter was never closed.")


def _checksum(data: bytes) -> bytes:
    return masked(kernels.run.crc32c(data)).to_bytes(4, "little")
