"""The little of the layout that is looked at before a file goes to the `array-record` package.

A file is whole blocks of 64 KiB, each of which begins with a header of 24 bytes. Chunks run on
across those headers. Each chunk begins, little-endian:

    uint64 hash of the header, uint64 stored size, uint64 hash of the data,
    uint8 type, uint56 number of records, uint64 decoded size

The last chunks are an index of the others, and in the last block a pointer to that index.
"""

import struct

import numpy as np

from feedmill import limits
from feedmill.errors import FormatError
from feedmill.formats.diagnosis import describe
from feedmill.kernels.wire import varint
from feedmill.storage.bombs import check_held, check_unpacked
from feedmill.storage.cache import CacheEntry
from feedmill.storage.files import File, LocalFile

SIGNATURE = bytes.fromhex("83af70d10d884a3f 0000000000000000 4000000000000000")
BLOCK_BYTES = 1 << 16
_BLOCK_HEADER = 24
_CHUNK_HEADER = struct.Struct("<8xQ8xcI3xQ")


def check_outline(content: File, path: str) -> None:
    head = content.read(0, 512)
    if not head or not SIGNATURE.startswith(head[: len(SIGNATURE)]):
        raise FormatError(f"this is not an ArrayRecord file. {describe(head)}", path, offset=0)
    if content.size % BLOCK_BYTES:
        raise FormatError(
            f"the file has {content.size:,} bytes, but an ArrayRecord file is whole blocks of "
            f"{BLOCK_BYTES:,}. It is cut short, or is a Riegeli file with no index. Download or "
            'write it again, or leave it out of its set with on_error="skip".',
            path,
            offset=content.size,
        )


def check_sizes(content: LocalFile, file: File) -> None:
    """Refuse a compression bomb, since the package unpacks whatever it is given."""
    if file.size * limits.HELD_RATIO > limits.HELD_BYTES:
        return  # It may hold any record, and a large file must open without a pass.
    entry = CacheEntry([file], "decoded-sizes", version=1)
    largest, total = struct.unpack("<dd", entry.get_or_compute(lambda: _decoded_sizes(content)))
    check_held(int(largest), file)
    check_unpacked(int(total), file.stored_size, file.path)


def _decoded_sizes(content: LocalFile) -> bytes:
    """Of the largest chunk, and of all. Damage is left for the package to find."""
    blocks = np.empty((content.size // BLOCK_BYTES, BLOCK_BYTES), np.uint8)
    content.read_into(0, blocks.reshape(-1).data)
    chunks, usable = blocks[:, _BLOCK_HEADER:].tobytes(), BLOCK_BYTES - _BLOCK_HEADER
    largest = total = at = 0
    while at + _CHUNK_HEADER.size <= len(chunks):
        stored, kind, count, decoded = _CHUNK_HEADER.unpack_from(chunks, at)
        end = at + _CHUNK_HEADER.size + stored
        # A compressed stream repeats its size, which tells a large chunk from a flipped bit.
        if end <= len(chunks) and (
            kind == b"t" or (decoded > stored and chunks.find(varint(decoded), at, end) >= 0)
        ):
            largest, total = max(largest, decoded), total + decoded
        if count > stored:  # A chunk is padded to a byte of the file for each of its records.
            block, inside = divmod(at, usable)
            start = block * BLOCK_BYTES + (inside and inside + _BLOCK_HEADER)
            block, inside = divmod(start + count, BLOCK_BYTES)
            end = max(end, block * usable + (inside and max(1, inside - _BLOCK_HEADER)))
        at = end
    return struct.pack("<dd", largest, total)
