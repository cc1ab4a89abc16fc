"""Where the messages of an Arrow file or stream lie, and what their headers say.

    stream     a schema message, then dictionaries and record batches, and perhaps a size of 0
    message    FF FF FF FF (since Arrow 0.15), the header's size as int32, the header, the body
    file       ARROW1, two zeros, a stream, a footer, the footer's size as int32, ARROW1

Headers and footers are flatbuffers. pyarrow tells nothing of a batch without loading it, so the
few numbers are read here that let rows be counted, batches be skipped and bombs be refused.
Whatever does not add up raises ValueError.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from feedmill import limits
from feedmill.kernels.codes import Ints
from feedmill.storage.files import File

FILE_MAGIC = b"ARROW1"
SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3
_CONTINUATION = b"\xff" * 4
_FIRST_READ_BYTES = 4096


class _Table(NamedTuple):
    """A table in a flatbuffer. Its fields are known by their numbers."""

    content: bytes
    start: int

    def _unpack(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self.content) - struct.calcsize(code):
            raise ValueError("a header points outside itself")
        return int(struct.unpack_from(f"<{code}", self.content, at)[0])

    def _place(self, field: int) -> int | None:
        fields = self.start - self._unpack("i", self.start)
        is_listed = 4 + 2 * field < self._unpack("H", fields)
        offset = self._unpack("H", fields + 4 + 2 * field) if is_listed else 0
        return self.start + offset if offset else None

    def number(self, field: int, code: str) -> int:
        return 0 if (at := self._place(field)) is None else self._unpack(code, at)

    def table(self, field: int) -> Self | None:
        at = self._place(field)
        return None if at is None else self._replace(start=at + self._unpack("I", at))

    def structs(self, field: int, width: int) -> Ints:
        """A vector of structs that are each so many int64 wide."""
        if (vector := self.table(field)) is None:
            return np.empty((0, width), np.int64)
        count = self._unpack("I", vector.start)
        return np.frombuffer(self.content, "<i8", count * width, vector.start + 4).reshape(
            -1, width
        )


def _root(content: bytes) -> _Table:
    return _Table(content, int.from_bytes(content[:4], "little"))


class Message(NamedTuple):
    kind: int
    start: int
    body: int  # Where its body starts.
    stop: int
    rows: int


class BodyParts(NamedTuple):
    """The parts of the body of a record batch or a dictionary."""

    nodes: Ints  # For each array, its length and its number of nulls.
    buffers: Ints  # For each buffer, its offset in the file and its size.
    codec: str | None  # Each buffer is compressed by itself.
    view_buffers: Ints  # For each array of views, how many buffers hold its bytes.


def _read_message(file: File, start: int) -> tuple[Message, _Table | None] | None:
    """A message with the RecordBatch table of its header. None at the end of a stream."""
    head = file.read(start, _FIRST_READ_BYTES)
    prefix = 8 if head.startswith(_CONTINUATION) else 4
    size = int.from_bytes(head[prefix - 4 : prefix], "little")
    if not head or (size == 0 and len(head) >= prefix):
        return None
    if len(head) < prefix or start + prefix + size > file.size:
        raise ValueError("the file is cut short, or a message's size is wrong")
    if size > limits.METADATA_BYTES:
        raise ValueError(f"a header has {size:,} bytes (feedmill.limits.METADATA_BYTES)")
    is_at_hand = prefix + size <= len(head)
    root = _root(head[prefix : prefix + size] if is_at_hand else file.read(start + prefix, size))
    kind, batch, body = root.number(1, "B"), root.table(2), start + prefix + size
    if not body <= (stop := body + root.number(3, "q")) <= file.size:
        raise ValueError("the file is cut short, or a message's size is wrong")
    batch = batch.table(1) if batch and kind == DICTIONARY else batch
    if kind not in (SCHEMA, DICTIONARY, RECORD_BATCH) or batch is None:
        raise ValueError("a message is of no known kind")
    if kind == SCHEMA:
        return Message(kind, start, body, stop, 0), None
    if (rows := batch.number(0, "q")) < 0:
        raise ValueError("a number of rows is negative")
    return Message(kind, start, body, stop, rows), batch


def walk(file: File, start: int) -> Iterator[Message]:
    """The messages of the stream that begins at `start`."""
    while found := _read_message(file, start):
        yield found[0]
        start = found[0].stop


def _footer(file: File) -> _Table:
    ending = file.read(max(0, file.size - 10))
    size = int.from_bytes(ending[:4], "little")
    if not ending.endswith(FILE_MAGIC) or size > min(limits.METADATA_BYTES, file.size - 18):
        raise ValueError("the file is cut short, and has no footer")
    return _root(file.read(file.size - 10 - size, size))


def schema_in_footer(file: File) -> bytes:
    """A file's schema as a message, so that its other messages can be read as a stream.

    pyarrow's reader of files loads all of a batch whatever columns are wanted, and its threads
    abort the process if they hold a Python object when that ends.
    """
    footer = _footer(file)
    if (schema := footer.table(1)) is None or schema.start >= len(footer.content):
        raise ValueError("the footer has no schema")
    # The root's offset; the sizes and fields of its table; the table, which points into the footer.
    head = struct.pack("<I5H2xiIhB5x", 16, 10, 12, 8, 10, 4, 12, 12 + schema.start, 4, SCHEMA)
    header = head + footer.content + bytes(-len(footer.content) % 8)
    return _CONTINUATION + len(header).to_bytes(4, "little") + header


def listed_in_footer(file: File) -> list[Message]:
    """A file's dictionaries, and then its record batches."""
    footer, messages = _footer(file), []
    for field, kind in ((2, DICTIONARY), (3, RECORD_BATCH)):
        for start in footer.structs(field, 3)[:, 0].tolist():
            found = _read_message(file, start) if 0 < start < file.size else None
            if found is None or found[0].kind != kind:
                raise ValueError("the footer points at no message")
            messages.append(found[0])
    return messages


def layout_of(file: File, message: Message) -> BodyParts:
    found = _read_message(file, message.start)
    if found is None or (batch := found[1]) is None:
        raise ValueError("a message has no body")
    buffers, room = batch.structs(2, 2), message.stop - message.body
    if ((buffers < 0) | (buffers > room)).any() or (buffers.sum(axis=1) > room).any():
        raise ValueError("a buffer lies outside its message")
    buffers = buffers + np.array([message.body, 0])
    compression = batch.table(3)
    codec = None if compression is None else "zstd" if compression.number(0, "B") else "lz4"
    return BodyParts(batch.structs(1, 2), buffers, codec, batch.structs(4, 1)[:, 0])
