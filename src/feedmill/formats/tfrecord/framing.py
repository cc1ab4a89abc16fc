"""A TFRecord file is records end to end, with no header or footer. Each is, little-endian:

    uint64 length, uint32 masked CRC-32C of the length, the payload, uint32 masked CRC-32C of it

Compression wraps the whole file.
"""

import weakref
from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np

from feedmill import kernels, limits
from feedmill.errors import FeedmillError, FormatError, RowError
from feedmill.formats.diagnosis import diagnose
from feedmill.kernels import codes
from feedmill.kernels.codes import FOOTER_SIZE, FRAME_SIZE, HEADER_SIZE, Array, Ints, offsets_of
from feedmill.storage.bombs import check_held
from feedmill.storage.compression import open_stream, peek
from feedmill.storage.files import File, UnskippableError

BLOCK_BYTES = 2 << 20
# Files that are read side by side get smaller blocks, so memory does not grow with their number.
_SHARED_BYTES, _FEWEST_BYTES = 8 << 20, 256 << 10
_streams: weakref.WeakSet[Any] = weakref.WeakSet()
_MOST_RECORDS = 1 << 15  # In a block; more tiny records would only take memory for their spans.
SKIP_REMEDY = (
    'Restore the file, open it with on_error="skip", or copy the intact records with '
    "`feedmill salvage`."
)
_FAULTS = {
    codes.BAD_LENGTH_CRC: "the record's length fails its checksum, so its header is damaged.",
    codes.BAD_PAYLOAD_CRC: "the record's payload fails its checksum, so its bits have changed.",
    codes.WRONG_LENGTH: "the record's length has changed since the file was indexed.",
}


class Records(NamedTuple):
    """Payloads that lie in one buffer."""

    buffer: Array
    starts: Ints
    sizes: Ints

    @classmethod
    def of(cls, payloads: list[bytes]) -> "Records":
        sizes = np.array([len(payload) for payload in payloads], np.int64)
        return cls(np.frombuffer(b"".join(payloads), np.uint8), offsets_of(sizes)[:-1], sizes)

    @classmethod
    def framed(cls, buffer: Array, bounds: Ints) -> "Records":
        """Whole records that begin and end at `bounds`."""
        return cls(buffer, bounds[:-1] + HEADER_SIZE, bounds[1:] - bounds[:-1] - FRAME_SIZE)

    def part(self, rows: slice | Array) -> "Records":
        return Records(self.buffer, self.starts[rows], self.sizes[rows])

    def payloads(self) -> list[bytes]:
        return kernels.run.slice_bytes(*self)

    def check(self) -> None:
        """Check the frames around the payloads. Raises RowError."""
        status, index = kernels.run.check_records(*self)
        if status:
            raise RowError(f"{_FAULTS[status]} {SKIP_REMEDY}", index, is_damage=True)


class Block(NamedTuple):
    """Consecutive records of a file, whose payloads have not been checked yet."""

    records: Records
    path: str
    first: int  # The number of the first record.
    base: int  # The buffer's offset in the unpacked file.

    @property
    def size(self) -> int:
        return len(self.records.starts)

    def offsets(self) -> Ints:
        return self.records.starts + (self.base - HEADER_SIZE)

    def end(self) -> int:
        return self.base + int(self.records.starts[-1] + self.records.sizes[-1]) + FOOTER_SIZE

    def placed(self, error: RowError, skipped: int = 0) -> FeedmillError:
        row = skipped + error.row
        return error.at(self.path, self.first + row, int(self.offsets()[row]))

    def checked(self) -> Records:
        try:
            self.records.check()
        except RowError as error:
            raise self.placed(error) from None
        return self.records


class BatchStarts(NamedTuple):
    """Where batches begin: at record `origin`, and every `step` records from there."""

    origin: int
    step: int

    def surplus(self, first: int, count: int) -> int:
        """How many of a block's records to leave for the next, so that no batch needs joining."""
        surplus = (first + count - self.origin) % self.step
        return surplus if 4 * surplus < count else 0  # They have to be copied.


ANYWHERE = BatchStarts(0, 1)


def starts_with_record(head: bytes) -> bool:
    return kernels.run.find_header(head[:HEADER_SIZE], 0) == 0


def compression_of(file: File) -> str | None:
    """A plain file may begin like a compressed one, so its checksum is asked first."""
    return None if starts_with_record(file.read(0, HEADER_SIZE)) else peek(file)[0]


def read_blocks(
    file: File,
    compression: str | None,
    offset: int = 0,
    record: int = 0,
    grid: BatchStarts = ANYWHERE,
) -> Generator[Block]:
    """A file's records in order, from a plain file's `offset` on. Damage is raised in its turn."""
    starts, sizes = np.empty((2, _MOST_RECORDS), np.int64)
    rest, is_over, failure = np.empty(0, np.uint8), False, None
    stream: Any
    with open_stream(file, compression) as stream:
        _streams.add(stream)
        if offset:
            stream.seek(offset)
        while not is_over:
            room = _room(rest, None if compression else file.size - offset, file, record, offset)
            buffer = np.empty(room, np.uint8)
            buffer[: len(rest)] = rest
            try:
                filled = len(rest) + stream.readinto(buffer[len(rest) :].data)
            except UnskippableError:
                raise
            except FormatError as error:
                filled, failure = len(rest), error.args[0]
            is_over = filled == len(rest)
            buffer, at, is_full = buffer[:filled], 0, True
            while is_full:
                status, count, at = kernels.run.frame_records(buffer, at, starts, sizes)
                is_full = count == _MOST_RECORDS
                if not (status or is_over) and (surplus := grid.surplus(record, count)):
                    count -= surplus
                    at = int(starts[count]) - HEADER_SIZE
                if count:
                    records = Records(buffer, starts[:count].copy(), sizes[:count].copy())
                    yield Block(records, file.path, record, offset)
                    record += count
                if status:
                    raise _bad_header(buffer[at:], file.path, record, offset + at)
            rest, offset = buffer[at:], offset + at
    if failure:
        raise FormatError(failure, file.path, record, offset)
    if len(rest):
        raise _cut_short(rest, len(rest), file.path, record, offset)


def _length(header: Array) -> int:
    return int.from_bytes(header[:8].tobytes(), "little")


def _room(rest: Array, available: int | None, file: File, record: int, offset: int) -> int:
    """The size of the next buffer. Memory follows the bytes that are there, not a length field."""
    needed = _length(rest) + FRAME_SIZE if len(rest) >= HEADER_SIZE else 0
    if available is not None and needed > available:
        raise _cut_short(rest, available, file.path, record, offset)
    if needed > limits.RECORD_BYTES + FRAME_SIZE:
        message = (
            f"the record claims {needed - FRAME_SIZE:,} bytes, over the limit of "
            f"{limits.RECORD_BYTES:,}. Write the data as smaller records."
        )
        raise FormatError(message, file.path, record, offset)
    if available or len(rest) > BLOCK_BYTES:  # Until then, the stream may just be cut short.
        check_held(needed, file)
    block = min(BLOCK_BYTES, max(_FEWEST_BYTES, _SHARED_BYTES // len(_streams)))
    if available is None:
        return min(max(needed, len(rest)), 2 * len(rest)) + block
    return min(max(needed, len(rest)) + block, available)


def _not_tfrecord(head: Array, path: str, offset: int) -> FormatError | None:
    found = None if offset else diagnose(head[:512].tobytes())
    return found and FormatError(f"this is not a TFRecord file. It is {found.words}.", path, 0, 0)


def _bad_header(rest: Array, path: str, record: int, offset: int) -> FormatError:
    fault = _FAULTS[codes.BAD_LENGTH_CRC]
    if not offset:
        fault = (
            f"{fault[:-1]}, or this is no TFRecord file: it begins {rest[:12].tobytes().hex(' ')}."
        )
    return _not_tfrecord(rest, path, offset) or FormatError(
        f"{fault} {SKIP_REMEDY}", path, record, offset
    )


def _cut_short(rest: Array, available: int, path: str, record: int, offset: int) -> FormatError:
    if len(rest) < HEADER_SIZE:
        where = f"header: only {available} of its {HEADER_SIZE} bytes are there"
    else:
        needed = _length(rest) + FRAME_SIZE
        where = f"payload: with its frame it takes {needed:,} bytes, but {available:,} are there"
    message = (
        f"the file is cut short in this record's {where}. Its download or its writer did not "
        f"finish. {SKIP_REMEDY}"
    )
    other = _not_tfrecord(rest, path, offset) if len(rest) < HEADER_SIZE else None
    return other or FormatError(message, path, record, offset)
