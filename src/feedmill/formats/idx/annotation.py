"""An IDX file's first bytes, explained."""

import math

import numpy as np

from feedmill.formats.cursor import SHOWN_VALUES, ByteCursor, first_numbers

_TYPES = {
    0x08: ("u1", "unsigned bytes"),
    0x09: ("i1", "signed bytes"),
    0x0B: (">i2", "16-bit integers"),
    0x0C: (">i4", "32-bit integers"),
    0x0D: (">f4", "32-bit floats"),
    0x0E: (">f8", "64-bit floats"),
}
_IMAGE_AXES = ("items", "rows in each image", "columns in each image", "channels in each pixel")
_DIMENSIONS = {1: "one dimension", 2: "two dimensions", 3: "three dimensions"}


def annotate(cursor: ByteCursor) -> None:
    if cursor.remaining < 4 or cursor.data[:2] != b"\0\0" or cursor.data[2] not in _TYPES:
        return
    *_, code, rank = cursor.take(4)
    dtype, kind = _TYPES[code]
    dimensions = _DIMENSIONS.get(rank, f"{rank} dimensions")
    cursor.annotate(f"magic number: two zeros, {code:02x} for {kind}, {rank:02x} for {dimensions}")
    shape = []
    for axis in range(rank):
        shape.append(int.from_bytes(cursor.take(4), "big"))
        noun = _IMAGE_AXES[axis] if axis == 0 or rank in (3, 4) else f"values along axis {axis}"
        cursor.annotate(f"{shape[-1]:,} {noun}, as a big-endian 32-bit number")
    start, width = cursor.offset, np.dtype(dtype).itemsize
    count = min(SHOWN_VALUES, math.prod(shape), max(1, cursor.remaining // width))
    values = first_numbers(cursor.take(count * width), dtype)
    cursor.annotate(f"the data starts at offset {start}: {values}")
    item_end = start + math.prod(shape[1:]) * width
    if count and item_end > cursor.offset:
        cursor.take(item_end - cursor.offset)
        sides = "x".join(map(str, shape[1:]))
        cursor.annotate(
            f"the rest of the first item: {sides} values in all, row by row; "
            f"the next would start at offset {item_end}"
        )
