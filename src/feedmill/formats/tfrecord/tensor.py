"""TensorProto, which TensorFlow's `serialize_tensor` writes.

1: dtype   2: shape {2: dims {1: size}}   4: the values' bytes, little-endian
5 to 17: the values as a list, in a field that depends on the dtype
"""

import math
from typing import Any

import numpy as np

from feedmill import limits
from feedmill.casting import cast, objects
from feedmill.core.values import as_array
from feedmill.formats.tfrecord.message import (
    VARINT,
    WireError,
    bodies,
    fields,
    joined_varints,
)
from feedmill.kernels.codes import Array
from feedmill.kernels.wire import delimited, varint

_STRING = 7
# TensorFlow's number for each dtype, and the field that holds a list of its values.
_TYPES = {
    1: ("float32", 5),
    2: ("float64", 6),
    3: ("int32", 7),
    4: ("uint8", 7),
    5: ("int16", 7),
    6: ("int8", 7),
    _STRING: ("object", 8),
    8: ("complex64", 9),
    9: ("int64", 10),
    10: ("bool", 11),
    17: ("uint16", 7),
    18: ("complex128", 12),
    19: ("float16", 13),
    22: ("uint32", 16),
    23: ("uint64", 17),
}
_NUMBERS = {name: number for number, (name, _) in _TYPES.items()}


def serialize_tensor(value: Any) -> bytes:
    """An array as `tf.io.serialize_tensor` writes it."""
    array = as_array([value])[0, ...] if isinstance(value, bytes | str) else as_array(value)
    if array.dtype.name not in _NUMBERS:
        raise TypeError(f"TensorFlow has no tensors of {array.dtype}")
    dims = [delimited(2, b"\x08" + varint(side) if side else b"") for side in array.shape]
    head = b"\x08" + varint(_NUMBERS[array.dtype.name]) + delimited(2, b"".join(dims))
    if array.dtype == object:
        return head + b"".join([delimited(8, item) for item in cast(array, bytes).flat])
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return head + (content and delimited(4, content))


def _last_varint(data: bytes, number: int) -> int:
    return [0, *(v for n, kind, v in fields(data) if (n, kind) == (number, VARINT))][-1]


def parse_tensor(data: bytes) -> Array:
    """The array in a TensorProto; strings come as bytes. Raises FormatError for anything else."""
    number = _last_varint(data, 1)
    if number not in _TYPES:
        raise WireError(f"the value is no tensor, or NumPy has no type for its dtype {number}")
    dtype, list_field = np.dtype(_TYPES[number][0]), _TYPES[number][1]
    shape = [_last_varint(dim, 1) for part in bodies(data, 2) for dim in bodies(part, 2)]
    if len(shape) > limits.RANK or math.prod(filter(None, shape)) > limits.RECORD_BYTES:
        raise WireError(f"the tensor has the impossible shape {shape}")
    count, content = math.prod(shape), [b"", *bodies(data, 4)][-1]
    if content and number != _STRING:
        if len(content) != count * dtype.itemsize:
            raise WireError(f"a {dtype} tensor of shape {shape} cannot have {len(content)} bytes")
        stored = np.frombuffer(content, np.uint8 if dtype.kind == "b" else dtype.newbyteorder("<"))
        return stored.astype(dtype).reshape(shape)
    values = _listed_values(data, dtype, list_field)
    if content or len(values) > count or count - len(values) > limits.IMPLIED_VALUES:
        raise WireError(f"a tensor of shape {shape} cannot have {len(values)} listed values")
    # The last value stands for all that follow it.
    out = np.empty(count, dtype)
    out.fill(values[-1] if len(values) else b"" if number == _STRING else 0)
    out[: len(values)] = values
    return out.reshape(shape)


def _listed_values(data: bytes, dtype: np.dtype[Any], list_field: int) -> Array:
    if dtype.kind == "O":
        return objects(bodies(data, list_field))
    own = [(kind, value) for number, kind, value in fields(data) if number == list_field]
    if dtype.kind in "fc" and dtype != np.float16:
        joined = b"".join(value for kind, value in own if kind != VARINT)
        if len(joined) % dtype.itemsize:
            raise WireError(f"{len(joined)} bytes are no whole number of {dtype} values")
        return np.frombuffer(joined, dtype.newbyteorder("<"))
    words = joined_varints(own)
    return words.astype(np.uint16).view(dtype) if dtype == np.float16 else words.astype(dtype)
