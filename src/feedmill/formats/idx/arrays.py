"""Reading one IDX file as an array: whole, by rows, or piece by piece."""

import contextlib
import io
from collections.abc import Generator, Iterator
from typing import cast

import numpy as np

from feedmill.core import columns
from feedmill.core.source import digest
from feedmill.errors import FormatError
from feedmill.formats.idx.header import Header, check_size, parse
from feedmill.kernels.codes import Array, Ints
from feedmill.storage import unpacked
from feedmill.storage.compression import CutShortError, open_stream, peek
from feedmill.storage.files import File, read_ranges
from feedmill.storage.lazy import Lazy
from feedmill.storage.places import PathArgument, locate_file
from feedmill.storage.remote.urls import StorageOptions, using_options

_IN_MEMORY_BYTES = 256 << 20  # Larger compressed files are unpacked into the cache instead.
_QUICK_BYTES = 32 << 20  # Stored bytes that take about a second to unpack.
_PIECE_BYTES = 4 << 20
_SAMPLE_BYTES = 1 << 16
_USUAL_RATIO = 8  # How much more than its stored size a compressed file is given on trust.
_COUNTED_EXCESS = 64 << 20  # A small compressed file can hold terabytes beyond its array.


def read_idx(path: PathArgument, *, storage_options: StorageOptions = None) -> Array:
    """The array in an IDX file, plain or compressed, with its stored type and shape.

    The array is writable and in native byte order. See also `write_idx`, and `open` for images
    together with their labels.
    """
    with using_options(storage_options):
        return read_array(locate_file(path))


def read_array(file: File) -> Array:
    """`read_idx` for a File."""
    return IdxFile(file).read()


class IdxFile:
    """An IDX file whose header has been read. It pickles without its content."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._compression, head = peek(file)
        try:
            self.header: Header = parse(head, file.path)
        except FormatError:
            with open_stream(file, self._compression) as stream:  # A broken stream says more.
                stream.read(len(head) + 1)
                stream.read(1)
            raise
        self._content = unpacked.seekable(
            file, self._compression, expected_size=self.header.file_size
        )
        self._array: Lazy[Array] = Lazy()
        self._sound_content: Lazy[File] = Lazy()
        self._is_cut = False
        is_packed, is_small = self._content is not file, self.header.file_size <= _IN_MEMORY_BYTES
        self._is_held = is_packed and is_small
        self.prefers_scan = (is_packed or not file.is_local) and not self._is_held

    def __len__(self) -> int:
        return self.header.shape[0]

    def check_cheaply(self) -> None:
        """Hold the header against the file's size, unless that means unpacking a large file."""
        if self._compression is None:
            check_size(self.header, self.file.size, self.file.path)
        elif self._is_held and not self._trailer_agrees():
            self._array.get(self.read)
        elif self.file.size <= _QUICK_BYTES and not self._trailer_agrees():
            self._pass_over()  # A small file that claims a large array has likely a bad header.

    def _pass_over(self) -> None:
        with self._reader() as reader:
            reader.skip(self.header.file_size - self.header.offset)
            reader.finish()

    def _trailer_agrees(self) -> bool:
        if self._compression != "gzip" or not self.file.is_seekable:
            return False
        return int.from_bytes(self.file.read(self.file.size - 4), "little") == self.header.file_size

    def accept_cut(self) -> int:
        """Check the whole file, and return how many rows precede its end. Other damage raises."""
        try:
            if self._content is self.file:
                self.check_cheaply()
            else:
                self._pass_over()
        except CutShortError as error:
            if self._trailer_agrees():  # Damage in the middle can make a stream seem unfinished.
                raise
            self._content = unpacked.seekable(self.file, self._compression, up_to_damage=True)
            self._is_cut, self._is_held, self.prefers_scan = True, False, False
            found = max(0, (error.offset or 0) - self.header.offset)
            return min(len(self), found // max(1, self.header.item_size))
        return len(self)

    def read(self) -> Array:
        """The whole array, as a new one."""
        with self._reader() as reader:
            data = reader.read(self.header.file_size - self.header.offset)
            reader.finish()
        return self._values(data, self.header.shape)

    def pieces(self, start: int, stop: int, rows: int) -> Generator[Array]:
        """Arrays of so many rows each. The file's last comes once the file has proved sound."""
        with self._reader() as reader:
            reader.skip(start * self.header.item_size)
            if start == len(self):
                reader.finish()
            for first in range(start, stop, rows):
                count = min(rows, stop - first)
                data = reader.read(count * self.header.item_size)
                if first + count == len(self):
                    reader.finish()
                yield self._values(data, (count, *self.header.shape[1:]))

    def take(self, rows: Ints) -> Array:
        shape, size = (len(rows), *self.header.shape[1:]), self.header.item_size
        if not (len(rows) and size):
            return np.empty(shape, self.header.dtype)
        if self._is_held:
            is_all = len(rows) == len(self) and bool((np.diff(rows) == 1).all())
            if is_all and self._array.peek() is None:
                return self.read()  # The caller keeps this copy, so a second is not held.
            return cast(Array, columns.take(self._array.get(self.read), rows))
        content = self._sound_content.get(self._checked_content)
        data = np.empty(len(rows) * size, np.uint8)
        firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)  # Each run of rows is one read.
        sizes = np.diff(firsts, append=len(rows)) * size
        offsets = self.header.offset + rows[firsts] * size
        read_ranges([content], np.zeros_like(firsts), offsets, sizes, data, firsts * size)
        return self._values(data, shape)

    def fingerprint(self) -> bytes:
        """A digest of the header and the first values, the same under any compression."""
        return digest(peek(self.file, _SAMPLE_BYTES)[1])

    def _checked_content(self) -> File:
        if not self._is_cut:
            check_size(self.header, self._content.size, self.file.path)
        return self._content

    @contextlib.contextmanager
    def _reader(self) -> Iterator["_Reader"]:
        if self._compression is None:
            self.check_cheaply()
        with open_stream(self.file, self._compression) as stream:
            reader = _Reader(cast(io.RawIOBase, stream), self.file, self.header)
            reader.skip(self.header.offset)
            yield reader

    def _values(self, data: Array, shape: tuple[int, ...]) -> Array:
        values = data.view(self.header.dtype)
        if not self.header.dtype.newbyteorder(">").isnative:
            values.byteswap(inplace=True)
        return values.reshape(shape)


class _Reader:
    """Reads exact amounts from a file's unpacked content, and holds its end against the header."""

    def __init__(self, stream: io.RawIOBase, file: File, header: Header) -> None:
        self._stream = stream
        self._file = file
        self._header = header
        self._offset = 0

    def read(self, size: int) -> Array:
        """The next bytes. Memory grows with those that arrive, whatever the header says."""
        data = np.empty(min(size, _USUAL_RATIO * self._file.size + _PIECE_BYTES), np.uint8)
        filled = 0
        while filled < size:
            if filled == len(data):
                data.resize(min(size, 2 * filled), refcheck=False)
            count = self._read_into(data[filled:])
            if not count:
                check_size(self._header, self._offset, self._file.path)
            filled += count
        return data

    def skip(self, size: int) -> None:
        if self._stream.seekable():
            self._offset = self._stream.seek(self._offset + size)
            return
        for done in range(0, size, _PIECE_BYTES):
            self.read(min(_PIECE_BYTES, size - done))

    def finish(self) -> None:
        """Read to the end, which also checks a compressed file's trailer."""
        spare, limit = np.empty(_SAMPLE_BYTES, np.uint8), self._offset + _COUNTED_EXCESS
        while self._offset < limit and self._read_into(spare):
            pass
        check_size(self._header, self._offset, self._file.path, is_exact=self._offset < limit)

    def _read_into(self, room: Array) -> int:
        try:
            count = self._stream.readinto(room.data) or 0
        except CutShortError as error:
            promise = f"Its header promises {self._header.file_size:,} bytes."
            raise CutShortError(f"{error.args[0]} {promise}", *error.args[1:]) from None
        self._offset += count
        return count
