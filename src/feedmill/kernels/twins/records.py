"""TFRecord framing: a length, its checksum, the payload, its checksum."""

import functools
import re
import struct
from collections.abc import Callable

from feedmill.kernels import codes
from feedmill.kernels.codes import FRAME_SIZE, HEADER_SIZE, Bytes, Ints, view
from feedmill.kernels.twins.bounds import check_inside
from feedmill.kernels.wire import masked

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_SMALL_LENGTH = re.compile(rb"(?=.{4}\0\0\0\0.{4})", re.DOTALL)


@functools.cache
def _extender() -> Callable[[int, bytes], int]:
    """Imported late: where it has no wheel, as on free-threaded Python, importing it warns."""
    import google_crc32c

    extend: Callable[[int, bytes], int] = google_crc32c.extend
    return extend


def crc32c(data: Bytes, crc: int = 0, /) -> int:
    """The CRC-32C of `data`, continued from that of what came before."""
    return _extender()(crc, bytes(view(data)))


def _masked_crc(data: bytes) -> int:
    return masked(_extender()(0, data))


@functools.lru_cache(maxsize=4096)
def _length_crc(length: int) -> int:
    return _masked_crc(length.to_bytes(8, "little"))


def sealed(payload: bytes) -> bytes:
    """A payload with its header and footer."""
    header = _HEADER.pack(len(payload), _length_crc(len(payload)))
    return header + payload + _FOOTER.pack(_masked_crc(payload))


def frame_records(buffer: Bytes, offset: int, starts: Ints, sizes: Ints, /) -> tuple[int, int, int]:
    """Note where the payloads of the whole records from `offset` on lie, checking each header.

    Returns a status, the number of records, and the offset that follows them.
    """
    data = view(buffer)
    found: list[int] = []
    lengths: list[int] = []
    status = codes.OK
    while len(found) < len(starts) and len(data) - offset >= HEADER_SIZE:
        length, crc = _HEADER.unpack_from(data, offset)
        if crc != _length_crc(length):
            status = codes.BAD_LENGTH_CRC
            break
        if offset + length + FRAME_SIZE > len(data):
            break
        found.append(offset + HEADER_SIZE)
        lengths.append(length)
        offset += length + FRAME_SIZE
    starts[: len(found)] = found
    sizes[: len(found)] = lengths
    return status, len(found), offset


def check_records(buffer: Bytes, starts: Ints, sizes: Ints, /) -> tuple[int, int]:
    """Check the frame around each payload. Returns a status and the number of sound records."""
    data = view(buffer)
    check_inside(starts - HEADER_SIZE, sizes + FRAME_SIZE, len(data))
    for index, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
        length, crc = _HEADER.unpack_from(data, start - HEADER_SIZE)
        if crc != _length_crc(length):
            return codes.BAD_LENGTH_CRC, index
        if length != size:
            return codes.WRONG_LENGTH, index
        end = start + size
        if _masked_crc(bytes(data[start:end])) != _FOOTER.unpack_from(data, end)[0]:
            return codes.BAD_PAYLOAD_CRC, index
    return codes.OK, len(starts)


def find_header(buffer: Bytes, offset: int, /) -> int:
    """The first sound header from `offset` on with a length under 4 GiB, or -1."""
    data = view(buffer)
    for match in _SMALL_LENGTH.finditer(data, offset):
        length, crc = _HEADER.unpack_from(data, match.start())
        if crc == _length_crc(length):
            return match.start()
    return -1
