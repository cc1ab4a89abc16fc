"""Zstandard streams, through pyarrow. RFC 8878 describes the frame's header."""

import io
from collections.abc import Generator
from typing import Any, BinaryIO

from feedmill.kernels.codes import Bytes, view
from feedmill.storage.decompressors import StreamError, Unpacked
from feedmill.storage.files import File

MAGIC = b"\x28\xb5\x2f\xfd"
_BLOCK_BYTES = 128 << 10
_INPUT_BYTES = 64 << 10
_MOST_WINDOW_BYTES = 1 << 27  # The library's limit, which pyarrow cannot raise.
_SINGLE_SEGMENT, _HAS_CHECKSUM, _DICTIONARY = 0x20, 0x04, 0x03


def unreadable_feature(head: bytes) -> str | None:
    """What a frame's header asks for that pyarrow lacks, with the `zstd` flag that it takes."""
    if len(head) < 6 or not head.startswith(MAGIC):
        return None
    if head[4] & _DICTIONARY:
        return "a dictionary (-D)"
    window = (8 + (head[5] & 7)) << (7 + (head[5] >> 3))
    if head[4] & _SINGLE_SEGMENT:  # The window is the content, whose size follows.
        window = int.from_bytes(head[5 : 5 + (1 << (head[4] >> 6))], "little")
    return "a long window (--long=31)" if window > _MOST_WINDOW_BYTES else None


class Compressor:
    """Writes one frame. pyarrow leaves out its checksum, so that is added here."""

    def __init__(self) -> None:
        import pyarrow as pa
        import xxhash

        self._output = _Output()
        self._stream = pa.CompressedOutputStream(self._output, "zstd")
        self._checksum = xxhash.xxh64()
        self._has_begun = False

    def compress(self, data: Bytes) -> bytes:
        self._checksum.update(view(data))
        self._stream.write(view(data))
        return self._drain()

    def flush(self) -> bytes:
        self._stream.close()
        return self._drain() + (self._checksum.intdigest() & 0xFFFFFFFF).to_bytes(4, "little")

    def _drain(self) -> bytes:
        packed, self._output.packed = self._output.packed, bytearray()
        if packed and not self._has_begun:
            self._has_begun = True
            packed[len(MAGIC)] |= _HAS_CHECKSUM
        return bytes(packed)


class _Output(io.RawIOBase):
    def __init__(self) -> None:
        self.packed = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.packed += data
        return len(data)


class _Input(io.RawIOBase):
    """Notes how reading ended, since pyarrow raises OSError for a cut, damage and a bad disk."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.used = 0
        self.is_at_end = self.has_failed = False

    def readable(self) -> bool:
        return True

    def read(self, size: int = _INPUT_BYTES) -> bytes:
        self.has_failed = True
        data = self._stream.read(size)
        self.used, self.is_at_end, self.has_failed = self.used + len(data), not data, False
        return data


def unpack(file: File, careful_from: int | None) -> Generator[Unpacked]:
    """`careful_from` counts unpacked bytes."""
    import pyarrow as pa

    given = 0
    with file.stream() as stream:
        source = _Input(stream)
        with pa.CompressedInputStream(source, "zstd") as unpacked:
            try:
                while piece := unpacked.read(
                    _BLOCK_BYTES if careful_from is None or given < careful_from else 1
                ):
                    given += len(piece)
                    yield piece, source.used
            except OSError as error:
                if source.has_failed:
                    raise
                raise StreamError(None if source.is_at_end else str(error), given) from None
