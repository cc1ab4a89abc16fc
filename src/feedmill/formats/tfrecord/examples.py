"""Examples one at a time: `encode_example` and `decode_example`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedmill.casting import LossyCastError, cast, objects
from feedmill.core.dataset import dataset_of
from feedmill.core.field import Field, checked_schema
from feedmill.core.in_memory import ArraySource
from feedmill.core.ragged import Ragged
from feedmill.core.values import as_array
from feedmill.errors import FormatError, RowError, SchemaError
from feedmill.formats.tfrecord.decoding import Decoder
from feedmill.formats.tfrecord.framing import Records
from feedmill.formats.tfrecord.message import (
    Feature,
    Message,
    WireError,
    parse_example,
    serialize_message,
)
from feedmill.formats.tfrecord.survey import LIST_PREFIX
from feedmill.kernels.codes import BYTES, FLOAT, INT64, MISSING, Array, Bytes


def encode_example(row: Mapping[str, Any]) -> bytes:
    """A row as a serialized Example.

    Integers and booleans become an int64 list, text a bytes list, and floats a float list, which
    narrows them to float32 as TensorFlow does. Arrays are flattened, but a uint8 image is one value
    of raw bytes. None is left out. A Ragged is a feature list, and makes a SequenceExample.

    >>> encode_example({"a": [1.0]}).hex()
    '0a0f0a0d0a0161120812060a040000803f'
    """
    if not isinstance(row, Mapping) or not all(isinstance(name, str) for name in row):
        raise TypeError(f"a row is a dict by column name, not {row!r:.60}")
    message = Message({}, {})
    for name, value in row.items():
        try:
            if isinstance(value, Ragged):
                key = name.removeprefix(LIST_PREFIX)
                message.feature_lists[key if key in row else name] = list(map(_feature, value))
            elif value is not None:
                message.features[name] = _feature(value)
        except (TypeError, ValueError) as error:
            raise SchemaError(f"feature {name!r} cannot go into an Example: {error}.") from None
    return serialize_message(message)


def _feature(value: Any) -> Feature:
    is_single = isinstance(value, bytes | bytearray | memoryview | str | int | float)
    array = as_array([value] if is_single else value)
    if array.dtype == np.uint8 and array.ndim > 1:
        return Feature(BYTES, [array.tobytes()])
    if isinstance(value, list | tuple) and not array.size:
        return Feature(MISSING, [])  # An empty list has no type, and any kind could be wrong.
    if array.dtype == object:
        return Feature(BYTES, cast(array.reshape(-1), bytes).tolist())
    if array.dtype.kind in "fc":
        return Feature(FLOAT, cast(array.reshape(-1), np.dtype(np.float32)))
    try:
        return Feature(INT64, cast(array.reshape(-1), np.dtype(np.int64)))
    except LossyCastError as error:
        raise ValueError(f"{error}; feedmill.write keeps it, with a sidecar") from None


def decode_example(payload: Bytes, schema: Mapping[str, Field] | None = None) -> dict[str, Any]:
    """A serialized Example or SequenceExample as a row.

    Without a schema, each feature is a 1-D array and each feature list a Ragged; a Feature with no
    kind counts as missing. With one, the row has the schema's columns and no others.

    >>> decode_example(encode_example({"label": 7}))
    {'label': array([7])}
    """
    if not isinstance(payload, bytes | bytearray | memoryview):
        raise TypeError(f"an Example is bytes, not {type(payload).__name__}")
    if schema is not None:
        fields = checked_schema(schema)
        try:
            batch = Decoder(fields)(Records.of([bytes(payload)]))
        except RowError as error:
            raise (FormatError if error.is_damage else SchemaError)(str(error)) from None
        return dict(dataset_of(ArraySource(batch, fields))[0]) if fields else {}
    try:
        features, feature_lists = parse_example(bytes(payload))
    except WireError as error:
        raise FormatError(f"the bytes are no Example: {error}.") from None
    row: dict[str, Any] = {name: _array(f) for name, f in features.items() if f.kind}
    for name, steps in feature_lists.items():
        if len({step.kind for step in steps if len(step.values)}) > 1:
            raise SchemaError(f"the steps of feature list {name!r} hold different kinds of value.")
        row[LIST_PREFIX * (name in features) + name] = Ragged.from_rows(
            [_array(step) if step.kind else None for step in steps]
        )
    return row


def _array(feature: Feature) -> Array:
    return objects(feature.values) if feature.kind == BYTES else np.asarray(feature.values)
