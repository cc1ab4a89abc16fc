"""The IDX layout, and what to say when a file departs from it.

bytes 0-1   zero
byte 2      the value type: 08 uint8, 09 int8, 0B int16, 0C int32, 0D float32, 0E float64
byte 3      the number of dimensions
then        a big-endian uint32 for each dimension
then        big-endian values in C order, with no padding, checksum or trailer
"""

import math
import struct
import sys
from typing import Any, NamedTuple

import numpy as np

from feedmill import limits
from feedmill.errors import FormatError
from feedmill.formats.diagnosis import describe
from feedmill.storage.compression import CutShortError

# Each type's byte in the header, and its word in file names.
TYPES: dict[np.dtype[Any], tuple[int, str]] = {
    np.dtype("uint8"): (0x08, "ubyte"),
    np.dtype("int8"): (0x09, "byte"),
    np.dtype("int16"): (0x0B, "short"),
    np.dtype("int32"): (0x0C, "int"),
    np.dtype("float32"): (0x0D, "float"),
    np.dtype("float64"): (0x0E, "double"),
}
MOST_DIMENSIONS = limits.RANK + 1
LONGEST_SIDE = 2**32 - 1
_DTYPES = {code: dtype for dtype, (code, _) in TYPES.items()}
_REWRITE = "Write the header big-endian, as struct.pack('>I', n) does."


class IdxHeader(NamedTuple):
    dtype: np.dtype[Any]  # In native byte order.
    shape: tuple[int, ...]

    @property
    def offset(self) -> int:
        """Where the values begin."""
        return 4 + 4 * len(self.shape)

    @property
    def item_size(self) -> int:
        """The bytes for each step along the first axis."""
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def file_size(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def to_bytes(self) -> bytes:
        rank = len(self.shape)
        return struct.pack(f">HBB{rank}I", 0, TYPES[self.dtype][0], rank, *self.shape)


def has_magic(head: bytes) -> bool:
    """Whether a file begins as an IDX file does. A scalar's header is too weak a sign."""
    return (
        len(head) >= 4
        and head[:2] == b"\0\0"
        and head[2] in _DTYPES
        and 0 < head[3] <= MOST_DIMENSIONS
    )


def parse(head: bytes, path: str) -> IdxHeader:
    """The header at the start of a file's unpacked content."""
    if has_magic(head[:4][::-1]):
        found, meant = (int.from_bytes(head[:4], order) for order in ("big", "little"))
        raise FormatError(
            f"the IDX header was written little-endian: its magic number reads {found} "
            f"({head[:4].hex(' ')}) where {meant} was meant. {_REWRITE}",
            path,
            offset=0,
        )
    if not head or any(head[:2]) or not any(head[:4].ljust(4, b"\1")):
        raise FormatError(
            f"this is not an IDX file, which begins with 00 00 and a type. {describe(head)}", path
        )
    rank = head[3] if len(head) > 3 else 0
    if len(head) > 2 and head[2] not in _DTYPES:
        known = ", ".join(f"{code:02x} ({dtype})" for code, dtype in _DTYPES.items())
        raise FormatError(
            f"the IDX value type is {head[2]:02x}, not one of {known}.", path, None, 2
        )
    if rank > MOST_DIMENSIONS:
        raise FormatError(
            f"the IDX header has {rank} dimensions; at most {MOST_DIMENSIONS} can be read.",
            path,
            offset=3,
        )
    if len(head) < 4 + 4 * rank:
        raise FormatError(
            f"the file is cut short: its IDX header needs {4 + 4 * rank} bytes, but there are "
            f"{len(head)}. Download or copy it again.",
            path,
            offset=len(head),
        )
    header = IdxHeader(_DTYPES[head[2]], struct.unpack_from(f">{rank}I", head, 4))
    if 0 in header.shape:  # Otherwise the file's size says more about what is wrong.
        check_possible(header, path)
    return header


def check_possible(header: IdxHeader, path: str) -> None:
    """NumPy refuses even an empty array if its other sides overflow."""
    sides = header.shape if 0 in header.shape else header.shape[1:]
    if 8 * math.prod(filter(None, sides)) > sys.maxsize:
        raise FormatError(f"the IDX header's shape {header.shape} is impossible.", path, None, 4)


def check_size(header: IdxHeader, size: int, path: str, is_exact: bool = True) -> None:
    """Require that a file of `size` unpacked bytes, or of at least so many, fits its header."""
    if size == header.file_size:
        return
    swapped = tuple(int.from_bytes(side.to_bytes(4, "big"), "little") for side in header.shape)
    if header._replace(shape=swapped).file_size == size:
        raise FormatError(
            f"the sizes in the IDX header were written little-endian: they read {header.shape}, "
            f"but the file's {size} bytes fit {swapped}. {_REWRITE}",
            path,
            offset=4,
        )
    wanted, found = header.file_size - header.offset, size - header.offset
    promise = (
        f"the header promises {header.dtype} of shape {header.shape}, which is {wanted} bytes of "
        f"data ({header.file_size} with the header)"
    )
    if found > wanted:
        more = "" if is_exact else "at least "
        raise FormatError(
            f"{more}{found - wanted} bytes are left over: {promise}, but there are {more}{found} "
            f"({size}). Correct the header's sizes or type, or remove what was appended.",
            path,
            offset=header.file_size,
        )
    items = found // header.item_size
    fault, remedy = "the file is cut short", "Download or copy it again."
    if items and header.shape[0] * header.dtype.itemsize == found:
        fault = "the header's first size is wrong"
        remedy = (
            f"It counts values, not items, and should be {items}. Correct it, or read the items "
            'with on_error="skip".'
        )
    raise CutShortError(
        f"{fault}: {promise}, but there are {found} ({size}), enough for {items} "
        f"whole items. {remedy}",
        path,
        items,
        size,
    )
