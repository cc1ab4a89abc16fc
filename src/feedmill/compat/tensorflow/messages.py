"""`tf.train`'s messages, with the commonly used part of protobuf's interface."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from feedmill.compat.namespace import not_covered
from feedmill.compat.tensorflow import containers, printing
from feedmill.compat.tensorflow.containers import Map, Repeated, clock
from feedmill.compat.tensorflow.scope import SCOPE
from feedmill.compat.tensorflow.values import as_bytes
from feedmill.formats.tfrecord import message as codec
from feedmill.kernels.codes import BYTES, FLOAT, INT64
from feedmill.kernels.wire import delimited, map_entry


class _Message:
    """A message whose fields are messages. Subclasses with other fields encode those."""

    # What makes each field empty, in the order of the fields' numbers.
    _FIELDS: ClassVar[dict[str, Callable[[], Any]]]

    def __init__(self, **fields: Any) -> None:
        self._fields: dict[str, Any] = {}
        self._marked = 0
        self._unknown = b""
        for name, value in fields.items():
            self._check_name(name)
            if value is not None:
                field = self._field(name)
                field.MergeFrom(type(field)(**value) if _is_message_dict(field, value) else value)

    @classmethod
    def _copy_of(cls, value: Any) -> Self:
        if isinstance(value, dict):
            return cls(**value)
        message = cls()
        message.MergeFrom(value)
        return message

    def _check_name(self, name: str) -> None:
        if name not in self._FIELDS:
            raise ValueError(
                f"{type(self).__name__} has no field {name!r}, only {', '.join(self._FIELDS)}"
            )

    def _field(self, name: str) -> Any:
        if name not in self._fields:
            self._fields[name] = self._FIELDS[name]()
        return self._fields[name]

    @property
    def _changed(self) -> int:
        return max([self._marked, *(field._changed for field in self._fields.values())])

    def _present(self) -> dict[str, Any]:
        """The fields that are set. Looking at a field does not set it."""
        fields = {name: self._fields[name] for name in self._FIELDS if name in self._fields}
        return {n: f for n, f in fields.items() if (f._changed if isinstance(f, _Message) else f)}

    def __getattr__(self, name: str) -> Any:
        if name in self._FIELDS:
            return self._field(name)
        title = type(self).__name__
        raise not_covered(f"{title}.{name}", f"Its fields are {', '.join(self._FIELDS)}. {SCOPE}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        elif getattr(self, name) is not value:  # `message.value += [1]` assigns it to itself.
            raise AttributeError(
                f"the field {name!r} cannot be assigned; change it in place, as with "
                "CopyFrom(message), extend(values) or [:] = values"
            )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return NotImplemented
        return self._present() == other._present() and self._unknown == other._unknown

    def __repr__(self) -> str:
        return "".join(line for field in self._present().items() for line in printing.lines(*field))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.FromString, (self.SerializeToString(),)

    def SerializeToString(self, deterministic: bool = False) -> bytes:
        """The wire form. Keys are sorted, so that equal messages give equal bytes."""
        present = self._present()
        parts = [
            delimited(number, present[name].SerializeToString())
            for number, name in enumerate(self._FIELDS, 1)
            if name in present
        ]
        return b"".join([*parts, self._unknown])

    def _read(self, payload: bytes) -> None:
        names = dict(enumerate(self._FIELDS, 1))
        for number, wire_type, body in codec.fields(payload):
            if wire_type == codec.DELIMITED and number in names:
                self._field(names[number]).MergeFromString(body)
            elif wire_type == codec.DELIMITED:
                # So a SequenceExample that passes through an Example keeps its feature lists.
                self._unknown += delimited(number, body)

    def MergeFromString(self, serialized: Any) -> int:
        """Add what these bytes hold to the message, and return their number."""
        payload = as_bytes(serialized)
        self._read(payload)
        self.SetInParent()
        return len(payload)

    def ParseFromString(self, serialized: Any) -> int:
        """Replace the message by what these bytes hold, and return their number."""
        self.Clear()
        return self.MergeFromString(serialized)

    @classmethod
    def FromString(cls, serialized: Any) -> Self:
        """A new message from its wire form."""
        message = cls()
        message.MergeFromString(serialized)
        return message

    def MergeFrom(self, other: Self) -> None:
        """Add another message's fields. Lists grow, and a map's entries are replaced."""
        if not isinstance(other, type(self)):
            raise TypeError(f"expected tf.train.{type(self).__name__}, not {type(other).__name__}")
        for name, field in other._present().items():
            self._field(name).MergeFrom(field)
        self._unknown += other._unknown
        self.SetInParent()

    def CopyFrom(self, other: Self) -> None:
        """Replace the message by a copy of another."""
        if other is not self:
            self.Clear()
            self.MergeFrom(other)

    def Clear(self) -> None:
        """Unset every field."""
        self._fields, self._unknown = {}, b""
        self.SetInParent()

    def ClearField(self, name: str) -> None:
        """Unset one field."""
        self._check_name(name)
        self._fields.pop(name, None)
        self.SetInParent()

    def HasField(self, name: str) -> bool:
        """Whether a field is set."""
        self._check_name(name)
        return name in self._present()

    def SetInParent(self) -> None:
        """Count as set in the message that holds this one, even while empty."""
        self._marked = next(clock)

    def ByteSize(self) -> int:
        """The length of the wire form."""
        return len(self.SerializeToString())


def _is_message_dict(field: Any, value: Any) -> bool:
    """Whether a dict of fields stands for a message."""
    return isinstance(field, _Message) and isinstance(value, dict)


class _List(_Message):
    _KIND: ClassVar[int]

    def SerializeToString(self, deterministic: bool = False) -> bytes:
        return codec.serialize_list(self._KIND, self.value)

    def _read(self, payload: bytes) -> None:
        self.value.extend(codec.parse_list(self._KIND, payload))


def _as_item(value: Any) -> bytes:
    if isinstance(value, int):
        raise TypeError("a BytesList holds bytes, not int; give one string as value=[string]")
    return as_bytes(value)


class BytesList(_List):
    """`value`: bytes. A `str` is stored as UTF-8."""

    _KIND = BYTES
    _FIELDS: ClassVar = {"value": lambda: Repeated(_as_item)}


class FloatList(_List):
    """`value`: numbers, rounded to float32."""

    _KIND = FLOAT
    _FIELDS: ClassVar = {"value": lambda: Repeated(containers.as_float32)}


class Int64List(_List):
    """`value`: integers. A `bool` is stored as 0 or 1."""

    _KIND = INT64
    _FIELDS: ClassVar = {"value": lambda: Repeated(containers.as_int64)}


class Feature(_Message):
    """One of `bytes_list`, `float_list` and `int64_list`: the one that was changed last."""

    _FIELDS: ClassVar = {"bytes_list": BytesList, "float_list": FloatList, "int64_list": Int64List}

    def _drop_replaced(self) -> None:
        if len(self._fields) > 1:
            kept = (0, max(field._changed for field in self._fields.values()))
            self._fields = {n: field for n, field in self._fields.items() if field._changed in kept}

    def _field(self, name: str) -> Any:
        self._drop_replaced()
        return super()._field(name)

    def _present(self) -> dict[str, Any]:
        self._drop_replaced()
        return super()._present()

    def WhichOneof(self, oneof: str) -> str | None:
        """The name of the list that is set, or None. `oneof` is "kind"."""
        if oneof != "kind":
            raise ValueError(f"Feature has no oneof {oneof!r}, only 'kind'")
        return next(iter(self._present()), None)

    def HasField(self, name: str) -> bool:
        return bool(self._present()) if name == "kind" else super().HasField(name)

    def ClearField(self, name: str) -> None:
        self._drop_replaced()
        return self.Clear() if name == "kind" else super().ClearField(name)


def _feature_as_dict(feature: codec.Feature) -> dict[str, Any]:
    if not feature.kind:
        return {}
    return {f"{codec.KIND_NAMES[feature.kind]}_list": {"value": feature.values}}


def _serialized_map(entries: Map) -> bytes:
    return b"".join(map_entry(k.encode(), entries[k].SerializeToString()) for k in sorted(entries))


class Features(_Message):
    """`feature`: a Feature for each name."""

    _FIELDS: ClassVar = {"feature": lambda: Map(Feature._copy_of)}

    def SerializeToString(self, deterministic: bool = False) -> bytes:
        return _serialized_map(self.feature)

    def _read(self, payload: bytes) -> None:
        for key, feature in codec.parse_message(delimited(1, payload)).features.items():
            self.feature[key] = _feature_as_dict(feature)


class FeatureList(_Message):
    """`feature`: a Feature for each step."""

    _FIELDS: ClassVar = {"feature": lambda: Repeated(Feature._copy_of)}

    def SerializeToString(self, deterministic: bool = False) -> bytes:
        return b"".join(delimited(1, step.SerializeToString()) for step in self.feature)

    def _read(self, payload: bytes) -> None:
        self.feature.extend(map(Feature.FromString, codec.bodies(payload, 1)))


class FeatureLists(_Message):
    """`feature_list`: a FeatureList for each name."""

    _FIELDS: ClassVar = {"feature_list": lambda: Map(FeatureList._copy_of)}

    def SerializeToString(self, deterministic: bool = False) -> bytes:
        return _serialized_map(self.feature_list)

    def _read(self, payload: bytes) -> None:
        for key, steps in codec.parse_message(delimited(2, payload)).feature_lists.items():
            self.feature_list[key] = {"feature": map(_feature_as_dict, steps)}


class Example(_Message):
    """`features`: a Features."""

    _FIELDS: ClassVar = {"features": Features}


class SequenceExample(_Message):
    """`context`: a Features. `feature_lists`: a FeatureLists."""

    _FIELDS: ClassVar = {"context": Features, "feature_lists": FeatureLists}
