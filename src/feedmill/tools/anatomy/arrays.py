"""The bytes of the formats that hold plain arrays: IDX, CIFAR's binary records and .npy."""

import math

import numpy as np

from feedmill.formats.cursor import Cursor
from feedmill.formats.diagnosis import recognise
from feedmill.tools.preview import shape_text

_VALUES = 8
_IDX_TYPES = {
    0x08: ("u1", "unsigned bytes"),
    0x09: ("i1", "signed bytes"),
    0x0B: (">i2", "16-bit integers"),
    0x0C: (">i4", "32-bit integers"),
    0x0D: (">f4", "32-bit floats"),
    0x0E: (">f8", "64-bit floats"),
}
_IMAGE_AXES = ("items", "rows in each image", "columns in each image", "channels in each pixel")
_DIMENSIONS = {1: "one dimension", 2: "two dimensions", 3: "three dimensions"}
_PLANE_BYTES = 32 * 32


def _numbers(data: bytes, dtype: str = "u1") -> str:
    return " ".join(map(str, np.frombuffer(data, dtype)[:_VALUES]))


def idx(cursor: Cursor) -> None:
    if cursor.remaining < 4 or cursor.data[:2] != b"\0\0" or cursor.data[2] not in _IDX_TYPES:
        return
    *_, code, rank = cursor.take(4)
    dtype, kind = _IDX_TYPES[code]
    dimensions = _DIMENSIONS.get(rank, f"{rank} dimensions")
    cursor.annotate(f"magic number: two zeros, {code:02x} for {kind}, {rank:02x} for {dimensions}")
    shape = []
    for axis in range(rank):
        shape.append(int.from_bytes(cursor.take(4), "big"))
        noun = _IMAGE_AXES[axis] if axis == 0 or rank in (3, 4) else f"values along axis {axis}"
        cursor.annotate(f"{shape[-1]:,} {noun}, as a big-endian 32-bit number")
    start, width = cursor.offset, np.dtype(dtype).itemsize
    count = min(_VALUES, math.prod(shape), max(1, cursor.remaining // width))
    values = _numbers(cursor.take(count * width), dtype)
    cursor.annotate(f"the data starts at offset {start}: {values}")
    item_end = start + math.prod(shape[1:]) * width
    if count and item_end > cursor.offset:
        cursor.take(item_end - cursor.offset)
        cursor.annotate(
            f"the rest of the first item: {shape_text(shape[1:])} values in all, row by row; "
            f"the next would start at offset {item_end}"
        )


def cifar(cursor: Cursor) -> None:
    if recognise(cursor.data[:512]) in ("a Python pickle", "a tar archive", "a zip archive"):
        return
    image_bytes = 3 * _PLANE_BYTES
    # Only the size tells CIFAR-100's records, which have two labels, from CIFAR-10's.
    size = cursor.file.size if cursor.file.read(0, 8) == cursor.data[:8] else len(cursor.data)
    fits_one, fits_two = (size % (image_bytes + count) == 0 for count in (1, 2))
    is_named_so = cursor.file.name.startswith(("train.", "test."))
    has_two = is_named_so if fits_one == fits_two else fits_two
    for record in range(2):
        for label in ("coarse label", "fine label") if has_two else ("label",):
            cursor.annotate(f"record {record}: the {label} is {cursor.take(1)[0]}")
        for colour in ("red", "green", "blue"):
            values = _numbers(cursor.take(_PLANE_BYTES))
            cursor.annotate(f"the {colour} plane, 32 rows of 32 bytes: {values} ...", depth=1)


def npy(cursor: Cursor) -> None:
    if not cursor.data.startswith(b"\x93NUMPY"):
        return
    cursor.take(6)
    cursor.annotate("magic number: 93, then NUMPY")
    major, minor = cursor.take(2)
    cursor.annotate(f"version {major}.{minor}")
    size = int.from_bytes(cursor.take(2 if major == 1 else 4), "little")
    cursor.annotate(f"the header has {size:,} bytes, as a little-endian number")
    cursor.annotate(f"header: {cursor.take(size).decode(errors='replace').strip()[:200]}")
    start = cursor.offset
    cursor.take(min(_VALUES, cursor.remaining))
    cursor.annotate(f"the data starts at offset {start}")
