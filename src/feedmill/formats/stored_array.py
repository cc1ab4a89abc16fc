"""A file that is a header and one array's values, as IDX and .npy are, read by rows."""

import contextlib
import functools
import io
import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from typing import Any, cast

import numpy as np

from feedmill.core import columns
from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.source import Chunk
from feedmill.errors import FormatError
from feedmill.formats.shard import Shard
from feedmill.formats.sidecar import Sidecar
from feedmill.kernels.codes import Array, Ints
from feedmill.storage import unpacked
from feedmill.storage.bombs import check_held
from feedmill.storage.compression import CutShortError, open_stream
from feedmill.storage.files import File, read_ranges
from feedmill.storage.lazy import Lazy

_QUICK_BYTES = 32 << 20  # Stored bytes that take about a second to unpack.
_PIECE_BYTES = 4 << 20
_USUAL_RATIO = 8  # How much more than its stored size a compressed file is given on trust.
_COUNTED_EXCESS = 64 << 20  # A small compressed file can hold terabytes beyond its array.


class StoredArray(Shard, ABC):
    """A subclass reads the header, and words what is wrong with a size.

    A compressed array is kept in memory if it is small, and otherwise unpacked into the cache.
    """

    def __init__(
        self,
        file: File,
        sidecar: Sidecar | None,
        compression: str | None,
        offset: int,
        dtype: np.dtype[Any],
        shape: tuple[int, ...],
        is_fortran: bool = False,
    ) -> None:
        super().__init__(file, sidecar)
        self.compression, self.offset, self.dtype, self.shape = compression, offset, dtype, shape
        self.length = shape[0] if shape else 0
        self.item_size = math.prod(shape[1:]) * dtype.itemsize
        self.data_size = math.prod(shape) * dtype.itemsize
        self.is_fortran = is_fortran
        self._content = unpacked.seekable(file, compression, expected_size=offset + self.data_size)
        self.is_packed = self._content is not file
        self._is_granted: Lazy[bool] = Lazy()
        self._bytes: Lazy[Array] = Lazy()
        self._sound_content: Lazy[File] = Lazy()

    @abstractmethod
    def check_size(self, size: int, is_exact: bool = True) -> None:
        """Require that `size` unpacked bytes, or at least so many, fit the header.

        Too few are a CutShortError whose offset is `size`.
        """

    @abstractmethod
    def values(self, data: Array, shape: tuple[int, ...]) -> Array:
        """Stored bytes, which it may change, as an array in native byte order."""

    def columns(self, items: Array, schema: Schema) -> Batch:
        return dict.fromkeys(schema, items)

    def __len__(self) -> int:
        return self.counted()

    def count(self) -> int:
        return self.shape[0]

    @functools.cached_property
    def is_held(self) -> bool:
        is_slow = self.is_packed and not self.is_damaged
        # Since Python 3.12, several threads may run a cached property. Only one may claim.
        claim = functools.partial(self.memory.claim, self.offset + self.data_size)
        return self.is_fortran or (is_slow and self._is_granted.get(claim))

    @property
    def prefers_scan(self) -> bool:
        is_slow = self.is_packed or not self.file.is_local
        return is_slow and not self.is_held and not self.is_damaged

    def row_size(self) -> int:
        return self.item_size

    def check(self) -> None:
        if self.compression is None:
            self.check_size(self.file.size)
        elif self.is_held and not self._trailer_agrees():
            self._bytes.get(self._read_bytes)
        elif self.file.size <= _QUICK_BYTES and not self._trailer_agrees():
            self._pass_over()  # A small file that claims a large array has likely a bad header.

    def _trailer_agrees(self) -> bool:
        if self.compression != "gzip" or not self.file.is_seekable:
            return False
        size = int.from_bytes(self.file.read(self.file.size - 4), "little")
        return size == self.offset + self.data_size

    def _pass_over(self) -> None:
        with self._reader() as reader:
            reader.skip(self.data_size)
            reader.finish()

    def recover(self, afresh: bool) -> list[FormatError]:
        """The rows before a cut are kept. Any other damage could be anywhere, so it raises."""
        self.length = self.count()
        try:
            if self.is_packed:
                self._pass_over()
            else:
                self.check_size(self.file.size)
        except CutShortError as error:
            # Damage in the middle can make a stream seem unfinished.
            if self.is_fortran or self._trailer_agrees():
                raise
            self._content = unpacked.seekable(self.file, self.compression, up_to_damage=True)
            found = max(0, (error.offset or 0) - self.offset)
            self.length = min(self.length, found // max(1, self.item_size))
            lost = f"That costs {self.count() - self.length:,} of its {self.count():,} rows."
            return [CutShortError(f"{error.args[0]} {lost}", *error.args[1:])]
        return []

    def read(self) -> Array:
        """The whole array, as a new one."""
        return self.values(self._read_bytes(), self.shape)

    def _read_bytes(self) -> Array:
        if self.is_fortran:
            check_held(self.data_size, self.file)
        with self._reader() as reader:
            data = reader.read(self.data_size)
            reader.finish()
        if self.is_fortran:
            items = data.view(f"V{self.dtype.itemsize}").reshape(self.shape, order="F")
            data = np.ascontiguousarray(items).reshape(-1).view(np.uint8)
        return data

    def items(self, rows: Ints) -> Array:
        shape, size = (len(rows), *self.shape[1:]), self.item_size
        if not (len(rows) and size):
            return self.values(np.empty(0, np.uint8), shape)
        if self.is_held:
            is_all = len(rows) == len(self) and bool((np.diff(rows) == 1).all())
            if is_all and self._bytes.peek() is None:
                return self.read()  # The caller keeps this copy, so a second is not held.
            held = self._bytes.get(self._read_bytes).reshape(-1, size)
            return self.values(cast(Array, columns.take(held, rows)).reshape(-1), shape)
        content = self._sound_content.get(self._checked_content)
        data = np.empty(len(rows) * size, np.uint8)
        firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)  # Each run of rows is one read.
        sizes = np.diff(firsts, append=len(rows)) * size
        offsets = self.offset + rows[firsts] * size
        read_ranges([content], np.zeros_like(firsts), offsets, sizes, data, firsts * size)
        return self.values(data, shape)

    def _checked_content(self) -> File:
        if not self.is_damaged:
            self.check_size(self._content.size)
        return self._content

    def take(self, rows: Ints, schema: Schema) -> Batch:
        return self.columns(self.items(rows), schema)

    def scan(self, start: int, schema: Schema) -> Generator[Chunk]:
        """The last piece of a stream comes once the file has proved sound."""
        if not self.prefers_scan:
            yield from super().scan(start, schema)
            return
        step = max(1, _PIECE_BYTES // max(1, self.item_size))
        with self._reader() as reader:
            reader.skip(start * self.item_size)
            if start == len(self):
                reader.finish()
            for first in range(start, len(self), step):
                count = min(step, len(self) - first)
                data = reader.read(count * self.item_size)
                if first + count == len(self):
                    reader.finish()
                items = self.values(data, (count, *self.shape[1:]))
                yield Chunk(count, functools.partial(self._slice, items, schema))

    def _slice(self, items: Array, schema: Schema, start: int, stop: int) -> Batch:
        return self.columns(items[start:stop].copy(), schema)

    @contextlib.contextmanager
    def _reader(self) -> Iterator["_Reader"]:
        if self.compression is None:
            self.check_size(self.file.size)
        with open_stream(self.file, self.compression) as stream:
            reader = _Reader(cast(io.RawIOBase, stream), self)
            reader.skip(self.offset)
            yield reader


class _Reader:
    """Reads exact amounts from a file's unpacked content, and holds its end against the header."""

    def __init__(self, stream: io.RawIOBase, array: StoredArray) -> None:
        self._stream = stream
        self._array = array
        self._offset = 0

    def read(self, size: int) -> Array:
        """The next bytes. Memory grows with those that arrive, whatever the header says."""
        data = np.empty(min(size, _USUAL_RATIO * self._array.file.size + _PIECE_BYTES), np.uint8)
        filled = 0
        while filled < size:
            if filled == len(data):
                data.resize(min(size, 2 * filled), refcheck=False)
            count = self._read_into(data[filled:])
            if not count:
                self._array.check_size(self._offset)
            filled += count
        return data

    def skip(self, size: int) -> None:
        if self._stream.seekable() and not self._array.is_packed:
            self._offset = self._stream.seek(self._offset + size)
            return
        for done in range(0, size, _PIECE_BYTES):
            self.read(min(_PIECE_BYTES, size - done))

    def finish(self) -> None:
        """Read to the end, which also checks a compressed file's trailer."""
        spare, limit = np.empty(1 << 16, np.uint8), self._offset + _COUNTED_EXCESS
        while self._offset < limit and self._read_into(spare):
            pass
        self._array.check_size(self._offset, is_exact=self._offset < limit)

    def _read_into(self, room: Array) -> int:
        try:
            count = self._stream.readinto(room.data) or 0
        except CutShortError as error:
            promise = f"Its header promises {self._array.offset + self._array.data_size:,} bytes."
            raise CutShortError(f"{error.args[0]} {promise}", *error.args[1:]) from None
        self._offset += count
        return count
