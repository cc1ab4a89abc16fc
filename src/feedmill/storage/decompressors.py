"""Unpacking a file piece by piece, with the standard library's codecs or in Hadoop's blocks.

A decompressor drops the output of the call that fails. So after a failure each is run again with
the error's `careful_from`, and takes tiny steps from there to give all that precedes the damage.
"""

import contextlib
import zlib
from collections.abc import Generator
from typing import Any, BinaryIO, TypeAlias

from feedmill.storage.files import File

Unpacked: TypeAlias = tuple[bytes, int]  # A piece, and the number of stored bytes used so far.

WINDOW_BITS = {"gzip": 31, "zlib": 15}
OUTPUT_BYTES = 1 << 19
_INPUT_BYTES = 1 << 16
_XZ_MEMORY = 1 << 28  # The highest preset needs 65 MB; a header may ask for 4 GB.
_MOST_CHUNK_BYTES = 64 << 20  # Hadoop's buffer has 256 KB unless it is configured.
_MOST_SNAPPY_RATIO = 22  # Its longest copy makes 64 bytes of three.


class StreamError(Exception):
    """The stream has the `damage` that a library reported or, if that is None, is cut short."""

    def __init__(self, damage: str | None, careful_from: int | None = None) -> None:
        self.damage = damage
        self.careful_from = careful_from


def _decompressor(compression: str, fast: bool) -> tuple[Any, type[Exception]]:
    if compression == "xz":
        import lzma

        return lzma.LZMADecompressor(memlimit=_XZ_MEMORY), lzma.LZMAError
    if compression == "bzip2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    library: Any = zlib
    if fast:
        with contextlib.suppress(ImportError):
            from isal import isal_zlib

            library = isal_zlib
    return library.decompressobj(WINDOW_BITS[compression]), library.error


def _stored_pieces(file: File, careful_from: int | None) -> Generator[tuple[int, bytes]]:
    offset = 0
    with file.stream() as stream:
        # Reads grow: a peek needs little, and a long pass should not pay for many calls.
        while data := stream.read(_INPUT_BYTES * (4 if offset >= 16 * _INPUT_BYTES else 1)):
            step = len(data) if careful_from is None or offset < careful_from else 1
            for at in range(0, len(data), step):
                yield offset, data[at : at + step]
            offset += len(data)


def unpack_members(file: File, compression: str, careful_from: int | None) -> Generator[Unpacked]:
    """Every member of a gzip, zlib, xz or bzip2 file. `careful_from` counts stored bytes.

    Zero bytes between or after members are padding.
    """
    member: Any = None
    fed = 0
    for offset, data in _stored_pieces(file, careful_from):
        fed += len(data)
        while member or (data := data.lstrip(b"\0")):
            if member is None:
                member, failure = _decompressor(compression, fast=careful_from is None)
            try:
                piece = member.decompress(data, OUTPUT_BYTES)
            except failure as error:
                raise StreamError(str(error), offset) from None
            data = getattr(member, "unconsumed_tail", b"")
            yield piece, fed - len(member.unused_data if member.eof else data)
            if member.eof:
                member, data = None, member.unused_data
            elif not piece and not data:
                break
    if member:
        raise StreamError(None)


def _snappy_size(chunk: bytes) -> int:
    """The unpacked size that a chunk begins with, as a varint."""
    size = 0
    for place, byte in enumerate(chunk[:5]):
        size |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            return size
    return 0


def _is_snappy_chunk(block_left: int, stored: int, size: int) -> bool:
    is_in_proportion = size <= _MOST_SNAPPY_RATIO * stored and stored <= 32 + size + size // 6
    return 0 < size <= min(block_left, _MOST_CHUNK_BYTES) and is_in_proportion


def may_be_hadoop_snappy(head: bytes) -> bool:
    """The format has no signature, but its first three lengths must agree."""
    block, stored = int.from_bytes(head[:4], "big"), int.from_bytes(head[4:8], "big")
    size = _snappy_size(head[8:])
    is_first_chunk = size == block or (size >= 1 << 15 and block < 1 << 28)
    return is_first_chunk and _is_snappy_chunk(block, stored, size)


def _exactly(stream: BinaryIO, size: int, start: bytes = b"") -> bytes:
    if len(data := start + stream.read(size - len(start))) < size:
        raise StreamError(None)
    return data


def unpack_hadoop_snappy(file: File) -> Generator[Unpacked]:
    """A block is its unpacked size and then chunks, each its stored size and raw Snappy.

    The sizes are big-endian, of four bytes. There is no checksum and no trailer.
    """
    import pyarrow as pa

    codec, used = pa.Codec("snappy"), 0
    with file.stream() as stream:
        while start := stream.read(4):
            left, used = int.from_bytes(_exactly(stream, 4, start), "big"), used + 4
            while left:
                stored = int.from_bytes(_exactly(stream, 4), "big")
                chunk = _exactly(stream, stored) if stored < 2 * _MOST_CHUNK_BYTES else b""
                size = _snappy_size(chunk)
                if not _is_snappy_chunk(left, stored, size):
                    raise StreamError("the sizes of a block do not agree")
                try:
                    piece = codec.decompress(chunk, size, asbytes=True)
                except OSError as error:
                    raise StreamError(str(error)) from None
                left, used = left - size, used + 4 + stored
                yield piece, used
