"""From a text file to its records: lines, or runs of lines where a format joins them."""

import codecs
import contextlib
import io
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from feedmill import limits
from feedmill.errors import remedied_by
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.bombs import LimitError
from feedmill.storage.compression import open_stream, peek
from feedmill.storage.files import File, UnskippableError

# `framing(data, line ends, whether the file ends here)` gives the places of those that end records.
Framing: TypeAlias = Callable[[bytes, Ints, bool], Ints]

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
NEWLINE, RETURN = b"\n\r"
# Apart, since a pattern that begins with fixed letters is found far sooner.
_LONG_EXPONENTS = [re.compile(letter + rb'-[0-9]{3,}+(?![a-z"-])') for letter in (b"e", b"E")]


class Position(NamedTuple):
    """Where a piece begins. The offset counts the content unpacked and in UTF-8."""

    offset: int = 0
    line: int = 1  # As editors count.


START = Position()


class Records:
    """Some records of one piece of a file, in UTF-8, each with its line ending."""

    def __init__(
        self, data: bytes, position: Position, starts: Ints, stops: Ints, lines: Ints
    ) -> None:
        self.data = data
        self.position = position  # Of `data`.
        self.starts = starts
        self.stops = stops
        self.lines = lines  # The number of each record's first line.

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> "Records":
        parts = self.starts[rows], self.stops[rows], self.lines[rows]
        return Records(self.data, self.position, *parts)

    def without(self, rows: Sequence[int] | Array) -> "Records":
        return self[np.delete(np.arange(len(self)), rows)] if len(rows) else self

    def leading_bytes(self, skip: int = 0) -> Array:
        """One byte from the start of each record, or the last of one that is shorter."""
        return np.frombuffer(self.data, np.uint8)[np.minimum(self.starts + skip, self.stops - 1)]

    def texts(self) -> list[bytes]:
        """Each record without its line ending."""
        spans = zip(self.starts.tolist(), self.stops.tolist(), strict=True)
        return [self.data[start:stop].rstrip(b"\r\n") for start, stop in spans]

    def joined(self) -> bytes:
        if not len(self):
            return b""
        if (self.starts[1:] == self.stops[:-1]).all():
            return self.data[self.starts[0] : self.stops[-1]]
        return b"\n".join([*self.texts(), b""])


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark announces."""
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def checked_encoding(encoding: str | None) -> str:
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"there is no encoding {encoding!r}") from None
    return codecs.lookup(encoding or "utf-8").name.removesuffix("-sig")


def not_encoded(encoding: str, error: UnicodeError) -> str:
    return (
        f"the text is not {encoding.upper()} ({getattr(error, 'reason', error)}). Save it as "
        "UTF-8, or name its encoding with encoding=, such as 'cp1252' or 'gbk'."
    )


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeError:
        return False


def may_underflow(data: bytes) -> bool:
    """Whether a text may hold a number that is not 0, but too small for a float."""
    return b"0" * 200 in data or any(pattern.search(data) for pattern in _LONG_EXPONENTS)


def is_beyond_floats(number: str) -> bool:
    """Whether a number in digits would become infinite, or would become 0 although it is not."""
    value = abs(float(number))
    return value == np.inf or (not value and bool(re.match(r"[-+0.]*[1-9]", number)))


class TextFile:
    """A file of text, perhaps compressed. A byte order mark overrules `encoding`."""

    def __init__(self, file: File, encoding: str | None = None) -> None:
        self.file = file
        self._asked = checked_encoding(encoding)
        self._storage: tuple[str | None, str] | None = None

    def storage(self) -> tuple[str | None, str]:
        """The compression and the encoding."""
        if self._storage is None:
            compression, head = peek(self.file)
            self._storage = compression, marked_encoding(head) or self._asked
        return self._storage

    @property
    def is_seekable(self) -> bool:
        """Whether reading can begin at any Position."""
        return self.file.is_seekable and self.storage() == (None, "utf-8")

    @contextlib.contextmanager
    def _reader(self, offset: int) -> Iterator[Callable[[int], bytes]]:
        compression, encoding = self.storage()
        with open_stream(self.file, compression) as stream:
            if offset:
                stream.seek(offset)
            if encoding == "utf-8":
                yield stream.read
                return
            text = io.TextIOWrapper(stream, encoding, newline="")
            try:
                yield lambda size: text.read(size).encode()
            except UnicodeError as error:
                refusal = UnskippableError(not_encoded(encoding, error), self.file.path)
                raise remedied_by(refusal, "encoding") from None

    def pieces(
        self, size: int, framing: Framing | None = None, position: Position = START
    ) -> Generator[Records]:
        """All records, blank ones too, about `size` bytes of them at a time."""
        rest, (offset, line) = b"", position
        with self._reader(offset) as read:
            while True:
                block = read(max(size, len(rest)))
                data = rest + block
                if not offset and data.startswith(codecs.BOM_UTF8):
                    data, offset = data[3:], 3
                stops = _line_ends(data, not block)
                lasts = framing(data, stops, not block) if framing else np.arange(len(stops))
                if len(stops := stops[lasts]):
                    starts, firsts = np.r_[0, stops[:-1]], np.r_[0, lasts[:-1] + 1]
                    yield Records(data, Position(offset, line), starts, stops, line + firsts)
                    offset, line = offset + int(stops[-1]), line + int(lasts[-1]) + 1
                if not block:
                    return
                rest = data[stops[-1] :] if len(stops) else data
                if len(rest) > (most := limits.CSV_ROW_BYTES if framing else limits.LINE_BYTES):
                    message = f"line {line}: this row is longer than the limit of {most:,} bytes."
                    raise LimitError(message, self.file.path)


def _line_ends(data: bytes, is_last: bool) -> Ints:
    """The place after each LF, CRLF or CR."""
    array = np.frombuffer(data, np.uint8)
    is_end = array == NEWLINE
    if b"\r" in data:  # One at the very end may be half of a CRLF.
        is_end[:-1] |= (array[:-1] == RETURN) & ~is_end[1:]
    is_end[-1:] |= is_last
    return np.flatnonzero(is_end) + 1
