"""Numbers and types that the kernels share with their callers. c/kernels.h repeats the numbers."""

import enum
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Bytes: TypeAlias = bytes | bytearray | memoryview | NDArray[np.uint8]

# What a kernel says about the data.
OK = 0
BAD_LENGTH_CRC = 1
BAD_PAYLOAD_CRC = 2
WRONG_LENGTH = 3
IRREGULAR = 4
UNKNOWN_KEY = 5
NOT_DENSE = 6
SHORT_READ = 7
OS_ERROR = 8

# What a feature holds. The three kinds of list are their protobuf field numbers.
MISSING, BYTES, FLOAT, INT64, STEPS = range(5)

# A cell is four int64 that describe one feature of one record: its kind, its number of values
# (or steps), and where the body of its list lies in the buffer.
KIND, COUNT, START, SIZE = range(4)

FILTERS = ("nearest", "bilinear", "bicubic")
NEAREST = 0


class Adjustment(enum.IntEnum):
    """A change of colours. The amount is a factor, except where a comment says otherwise."""

    NONE = 0
    BRIGHTNESS = 1
    CONTRAST = 2
    SATURATION = 3
    HUE = 4  # A share of a full turn.
    SHARPNESS = 5
    POSTERIZE = 6  # The bits to keep.
    SOLARIZE = 7  # The lowest level to invert.
    AUTOCONTRAST = 8  # These two take no amount.
    EQUALIZE = 9


HEADER_SIZE = 12
FOOTER_SIZE = 4
FRAME_SIZE = HEADER_SIZE + FOOTER_SIZE


class Slot(NamedTuple):
    """Where `decode_examples` puts one key.

    A dense slot has the `kind` and `length` that every record must have, and `out` takes the
    values; for BYTES that is one value of `length` bytes. With kind MISSING, `out` is zeroed
    beforehand and takes a cell per record.
    """

    key: bytes
    is_sequence: bool
    kind: int
    length: int
    out: Array


class WireColumn(NamedTuple):
    """One key's values for `encode_examples`. An array of offsets is empty where it is unused."""

    key: bytes
    kind: int
    data: Array  # int64, float32, or the bytes values joined.
    value_offsets: Ints  # For BYTES: where each value lies in `data`.
    list_offsets: Ints  # Which values make each list.
    step_offsets: Ints  # For a feature list: which lists make each record.


def view(buffer: Bytes) -> memoryview:
    """Any contiguous buffer as a memoryview of bytes."""
    if isinstance(buffer, np.ndarray):
        return buffer.reshape(-1).view(np.uint8).data
    return memoryview(buffer).cast("B")


def offsets_of(lengths: Array) -> Ints:
    """Where each run starts when runs of these lengths lie end to end, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=offsets[1:])
    return offsets
