"""Feature specs, and parsing Examples by them with TensorFlow's rules."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from feedmill.casting import objects
from feedmill.compat.tensorflow import values
from feedmill.compat.tensorflow.values import STRING, as_bytes, as_tensor
from feedmill.errors import SchemaError
from feedmill.formats.tfrecord.message import Feature, Message, parse_message
from feedmill.kernels.codes import BYTES, FLOAT, INT64, MISSING, Array

_DTYPES: dict[int, np.dtype[Any]] = {
    BYTES: STRING,
    FLOAT: np.dtype(np.float32),
    INT64: np.dtype(np.int64),
}
_ABSENT = Feature(MISSING, [])


class FixedLenFeature(NamedTuple):
    """As many values as `shape` holds. `default_value` stands in for a missing feature."""

    shape: Any
    dtype: Any
    default_value: Any = None


class VarLenFeature(NamedTuple):
    """Any number of values, parsed into a sparse tensor."""

    dtype: Any


class FixedLenSequenceFeature(NamedTuple):
    """Any number of steps of one `shape`. `default_value` pads the shorter rows of a batch."""

    shape: Any
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None


Specs = Mapping[str, FixedLenFeature | VarLenFeature | FixedLenSequenceFeature]


def parse_single_example(
    serialized: Any, features: Specs, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The value of each of `features` in one serialized Example."""
    if not features:
        raise ValueError("features is empty; name at least one feature to parse")
    return _context(_message(serialized), features)


def parse_example(
    serialized: Any, features: Specs, example_names: Any = None, name: str | None = None
) -> dict[str, Any]:
    """The values of each of `features` in a batch of serialized Examples, along a first axis."""
    payloads = values.as_array(serialized)
    if not features or not payloads.ndim:
        return parse_single_example(serialized, features)
    if payloads.ndim > 1:
        raise ValueError(f"expected a list of Examples, not an array of shape {payloads.shape}")
    messages, parsed = [_message(payload) for payload in payloads], {}
    for key, spec in sorted(features.items()):
        column = _FeatureParser(key, spec)
        rows = [column.of(m, f" of Example {row} in the batch") for row, m in enumerate(messages)]
        parsed[key] = column.stack(rows)
    return parsed


def parse_single_sequence_example(
    serialized: Any,
    context_features: Specs | None = None,
    sequence_features: Specs | None = None,
    example_name: Any = None,
    name: str | None = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The context's values, and the feature lists' values with steps along a first axis."""
    if not context_features and not sequence_features:
        raise ValueError("name at least one of context_features and sequence_features")
    message, specs = _message(serialized), sorted((sequence_features or {}).items())
    sequences = {key: _FeatureParser(key, spec).steps_of(message) for key, spec in specs}
    return _context(message, context_features or {}), sequences


def _message(serialized: Any) -> Message:
    if isinstance(serialized, list | tuple) or getattr(serialized, "shape", None):
        raise ValueError("expected one serialized record; parse_example takes a batch of them")
    return parse_message(as_bytes(serialized))


def _context(message: Message, specs: Specs) -> dict[str, Any]:
    parsed = {}
    for key, spec in sorted(specs.items()):
        row = _FeatureParser(key, spec).of(message)
        parsed[key] = values.sparse_row(row) if isinstance(spec, VarLenFeature) else as_tensor(row)
    return parsed


class _FeatureParser:
    """One key and its spec."""

    def __init__(self, key: str, spec: Any) -> None:
        if not isinstance(spec, FixedLenFeature | VarLenFeature | FixedLenSequenceFeature):
            raise TypeError(
                f"feature {key!r} needs a FixedLenFeature, VarLenFeature or "
                f"FixedLenSequenceFeature, not {spec!r:.60}"
            )
        self.key, self.spec, self.dtype = key, spec, np.dtype(spec.dtype)
        if self.dtype not in _DTYPES.values():
            raise TypeError(
                f"feature {key!r} cannot be {values.type_name(self.dtype)}: an Example holds only "
                "tf.int64, tf.float32 and tf.string. Parse it as one of those, then use tf.cast"
            )
        shape = () if isinstance(spec, VarLenFeature) else spec.shape
        self.shape = (shape,) if isinstance(shape, int) else tuple(shape)
        if not all(side is not None and side > 0 for side in self.shape):
            raise ValueError(
                f"feature {key!r} has the shape {shape}, but each length must be known and "
                "positive; VarLenFeature takes any number of values"
            )
        self.size = math.prod(self.shape)

    def of(self, message: Message, place: str = "") -> Array:
        feature = message.features.get(self.key, _ABSENT)
        flat = self._values(feature, place)
        if isinstance(self.spec, VarLenFeature):
            return flat
        if isinstance(self.spec, FixedLenSequenceFeature):
            if not self.spec.allow_missing:
                raise ValueError(
                    f"feature {self.key!r}: outside a feature list, "
                    "FixedLenSequenceFeature needs allow_missing=True"
                )
            if len(flat) % self.size:
                raise self._wrong_count(flat, place, "a multiple of ")
            return flat.reshape(-1, *self.shape)
        if feature.kind != MISSING:
            return self._shaped(flat, place)
        if self.spec.default_value is None:
            raise SchemaError(
                f"feature {self.key!r}{place} is missing and has no default_value; {_keys(message)}"
            )
        default = values.cast_default(self.spec.default_value, self.dtype)
        return self._shaped(default.ravel(), "'s default_value")

    def steps_of(self, message: Message) -> Any:
        if isinstance(self.spec, FixedLenFeature):
            raise ValueError(
                f"feature list {self.key!r} needs a FixedLenSequenceFeature or a VarLenFeature"
            )
        is_required = isinstance(self.spec, FixedLenSequenceFeature) and not self.spec.allow_missing
        if is_required and self.key not in message.feature_lists:
            raise SchemaError(
                f"feature list {self.key!r} is missing and allow_missing is off; {_keys(message)}"
            )
        rows = []
        for step, feature in enumerate(message.feature_lists.get(self.key, [])):
            place = f" at step {step}"
            flat = self._values(feature, place)
            rows.append(flat if isinstance(self.spec, VarLenFeature) else self._shaped(flat, place))
        return self.stack(rows) if isinstance(self.spec, VarLenFeature) else self._dense(rows)

    def stack(self, rows: list[Array]) -> Any:
        if isinstance(self.spec, VarLenFeature):
            return values.stack_sparse([values.sparse_row(row) for row in rows], self.dtype)
        if isinstance(self.spec, FixedLenFeature):
            return self._dense(rows)
        shape = (len(rows), max(map(len, rows), default=0), *self.shape)
        padded = values.filled(shape, self.spec.default_value, self.dtype)
        for target, row in zip(padded, rows, strict=True):
            target[: len(row)] = row
        return as_tensor(padded)

    def _dense(self, rows: list[Array]) -> Any:
        return as_tensor(np.stack(rows) if rows else np.empty((0, *self.shape), self.dtype))

    def _values(self, feature: Feature, place: str) -> Array:
        if feature.kind == MISSING:
            return np.empty(0, self.dtype)
        if _DTYPES[feature.kind] != self.dtype:
            raise SchemaError(
                f"feature {self.key!r}{place} holds {values.type_name(_DTYPES[feature.kind])}, "
                f"but its spec asks for {values.type_name(self.dtype)}"
            )
        return objects(feature.values) if feature.kind == BYTES else np.asarray(feature.values)

    def _shaped(self, flat: Array, place: str) -> Array:
        if len(flat) != self.size:
            raise self._wrong_count(flat, place)
        return flat.reshape(self.shape)

    def _wrong_count(self, flat: Array, place: str, rule: str = "") -> SchemaError:
        return SchemaError(
            f"feature {self.key!r}{place} holds {len(flat)} values, but the shape "
            f"{list(self.shape)} needs {rule}{self.size}; VarLenFeature takes any number"
        )


def _keys(message: Message) -> str:
    features = sorted(key for key, feature in message.features.items() if feature.kind != MISSING)
    lists = f" and the feature lists {sorted(message.feature_lists)}"
    return f"the record has the features {features}{lists if message.feature_lists else ''}"
