"""The bytes of a TFRecord's first record: its framing, and the fields of its Example."""

from collections.abc import Iterator

import numpy as np

from feedmill import kernels
from feedmill.formats.cursor import ByteCursor, EndOfBytesError
from feedmill.kernels.wire import masked

_FIELDS_OF_A_MAP, _FIELDS_OF_A_LIST = 24, 4
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}

# For each message, the name and type of its fields by number. Types in lower case are values.
_MESSAGES = {
    "Example": {1: ("features", "Features"), 2: ("feature_lists", "FeatureLists")},
    "Features": {1: ("feature", "FeatureEntry")},
    "FeatureEntry": {1: ("key", "text"), 2: ("value", "Feature")},
    "FeatureLists": {1: ("feature_list", "FeatureListEntry")},
    "FeatureListEntry": {1: ("key", "text"), 2: ("value", "FeatureList")},
    "FeatureList": {1: ("feature", "Feature")},
    "Feature": {
        1: ("bytes_list", "BytesList"),
        2: ("float_list", "FloatList"),
        3: ("int64_list", "Int64List"),
    },
    "BytesList": {1: ("value", "bytes")},
    "FloatList": {1: ("value", "floats")},
    "Int64List": {1: ("value", "integers")},
}


class _NotAnExampleError(Exception):
    pass


def _masked_crc(data: bytes) -> bytes:
    return masked(kernels.run.crc32c(data)).to_bytes(4, "little")


def _checksum(cursor: ByteCursor, data: bytes, name: str) -> bool:
    expected = _masked_crc(data)
    is_right = cursor.take(4) == expected
    verdict = "correct" if is_right else f"WRONG, it should be {expected.hex(' ')}"
    cursor.annotate(f"masked CRC-32C of the {name}: {verdict}")
    return is_right


def annotate(cursor: ByteCursor) -> None:
    length = int.from_bytes(stored := cursor.take(8), "little")
    cursor.annotate(f"record 0: its length is {length:,} bytes, as a little-endian 64-bit number")
    if not _checksum(cursor, stored, "length"):
        return
    inside = ByteCursor(cursor.data, cursor.file, cursor.show)
    inside.take(cursor.offset)
    inside.annotate("the framing")
    payload = cursor.take(length)
    cursor.annotate("the payload, which is not an Example")
    try:
        _message(inside, "Example", cursor.offset, depth=1)
        cursor.parts[-1:] = inside.parts[1:]
    except (_NotAnExampleError, EndOfBytesError):
        pass
    _checksum(cursor, payload, "payload")
    length = int.from_bytes(cursor.take(8), "little")
    cursor.annotate(f"record 1: its length is {length:,} bytes, and so on")


def _varint(cursor: ByteCursor) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = cursor.take(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value % 2**64
    raise _NotAnExampleError


def _message(cursor: ByteCursor, message: str, end: int, depth: int) -> None:
    for _ in range(_FIELDS_OF_A_MAP if message.endswith("s") else _FIELDS_OF_A_LIST):
        if cursor.offset == end:
            return
        number, wire_type = divmod(_varint(cursor), 8)
        name, kind = _MESSAGES[message].get(number, ("", ""))
        is_unpacked = (kind, wire_type) in (("integers", _VARINT), ("floats", 5))
        if not kind or (wire_type != _DELIMITED and not is_unpacked):
            raise _NotAnExampleError
        size = _varint(cursor) if wire_type == _DELIMITED else _size_of(cursor, wire_type)
        if cursor.offset + size > end:
            raise _NotAnExampleError
        cursor.annotate(
            f"{message}.{name}: field {number}, {size:,} byte{'s' * (size != 1)}", depth
        )
        if kind in _MESSAGES:
            _message(cursor, kind, cursor.offset + size, depth + 1)
        elif size:
            cursor.annotate(_value(cursor, kind, size), depth + 1)
    if cursor.offset < end:
        cursor.take(end - cursor.offset)
        cursor.annotate(f"more fields of this {message}", depth)


def _size_of(cursor: ByteCursor, wire_type: int) -> int:
    if wire_type in _FIXED_SIZES:
        return _FIXED_SIZES[wire_type]
    start = cursor.offset
    _varint(cursor)
    size, cursor.offset = cursor.offset - start, start
    return size


def _value(cursor: ByteCursor, kind: str, size: int) -> str:
    data = cursor.take(size)
    if kind == "text":
        return cursor.show(data.decode(errors="replace"))
    if kind == "bytes":
        return cursor.show(data)
    if kind == "integers":
        values = np.fromiter(_varints(ByteCursor(data, cursor.file, cursor.show)), np.uint64).view(
            np.int64
        )
        return f"varints, seven bits to a byte, low bits first: {cursor.show(values)}"
    if size % 4:
        raise _NotAnExampleError
    return f"little-endian 32-bit floats: {cursor.show(np.frombuffer(data, '<f4'))}"


def _varints(cursor: ByteCursor) -> Iterator[int]:
    while cursor.remaining:
        yield _varint(cursor)
