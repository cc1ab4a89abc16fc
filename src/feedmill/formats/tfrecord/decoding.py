"""A batch of Examples to columns, by a schema."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from feedmill import kernels
from feedmill.casting import cast
from feedmill.core.columns import Batch, Column
from feedmill.core.decoding import encoded_field
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, fixed_size, is_text, listed
from feedmill.core.fitting import missing_rows
from feedmill.errors import RowError, SchemaError
from feedmill.formats.tfrecord import cells
from feedmill.formats.tfrecord.cells import Key, LocatedFeatures
from feedmill.formats.tfrecord.framing import Records
from feedmill.formats.tfrecord.message import KIND_NAMES, Message, parse_message
from feedmill.formats.tfrecord.shaping import check_readable, shaped, wire_kind
from feedmill.formats.tfrecord.survey import LIST_PREFIX, ExampleSurvey, inferred_field
from feedmill.kernels import codes
from feedmill.kernels.codes import BYTES, COUNT, FLOAT, INT64, Slot

_DENSE_BYTES_PER_STORED = 8  # The most that a value grows: a varint of one byte to an int64.


class Decoder:
    """Decodes the columns of `schema`, whose Fields say how the records hold them.

    If `others` is given, the records may hold no keys but those and the schema's.
    """

    def __init__(self, schema: Schema, others: Collection[str] | None = None) -> None:
        self._schema = schema
        self._known = None if others is None else {*schema, *others}
        self._keys: dict[str, list[Key]] = {}
        for name, field in schema.items():
            check_readable(name, field)
            keys = [(name, False)]
            if field.shape and LIST_PREFIX + name not in (self._known or schema):
                keys.append((name, True))
            if field.sequence and name.startswith(LIST_PREFIX):
                keys.append((name.removeprefix(LIST_PREFIX), True))
            self._keys[name] = keys
        self._dense = {name: plan for name, f in schema.items() if (plan := _dense_plan(name, f))}
        self._dense_row_size = sum(size for _, size in self._dense.values())
        self._located = [k for n, keys in self._keys.items() if n not in self._dense for k in keys]
        for name in others or ():
            if name not in schema:
                self._located += [(name, False), (name.removeprefix(LIST_PREFIX), True)]
        self._located = list(dict.fromkeys(self._located))

    def __call__(self, records: Records) -> Batch:
        """Raises RowError for a record that does not fit."""
        count = len(records.starts)
        if not count:
            return {name: _no_rows(field) for name, field in self._schema.items()}
        # A schema must not take memory for values that the records are too small to hold.
        could_fit = count * self._dense_row_size <= _DENSE_BYTES_PER_STORED * len(records.buffer)
        return (could_fit and self._decode_usual(records, count)) or self._decode_any(records)

    def _decode_usual(self, records: Records, count: int) -> Batch | None:
        """One pass that fills the dense columns directly, if every record is as expected."""
        dense = {name: make_slot(count) for name, (make_slot, _) in self._dense.items()}
        slots = {key: cells.cell_slot(key, count) for key in self._located}
        table = (*dense.values(), *slots.values())
        if kernels.run.decode_examples(*records, table, self._known is not None)[0] != codes.OK:
            return None
        located = LocatedFeatures(records, {key: slot.out for key, slot in slots.items()})
        batch: Batch = {}
        for name, field in self._schema.items():
            if name not in dense:
                batch[name] = self._column(name, located)
            elif (out := dense[name].out).dtype == field.dtype:
                batch[name] = out
            else:
                try:
                    batch[name] = cast(out, field.dtype)
                except ValueError:
                    return None
        return batch

    def _decode_any(self, records: Records) -> Batch:
        keys = [key for keys in self._keys.values() for key in keys]
        located = cells.locate(records, keys, finds_others=self._known is not None)
        for (name, is_sequence), found in located.cells.items():
            is_known = {name, LIST_PREFIX * is_sequence + name} & (self._known or set())
            if self._known is not None and not is_known and found[:, COUNT].any():
                row = int(np.flatnonzero(found[:, COUNT])[0])
                raise RowError(
                    f"the record has a feature {name!r}, which the schema lacks, since the records "
                    f"that it was inferred from had none. {_suggestion(name, None, records, row)} "
                    "Or choose what to read with columns=.",
                    row,
                )
        return {name: self._column(name, located) for name in self._schema}

    def _column(self, name: str, located: LocatedFeatures) -> Column:
        field = self._schema[name]
        first, *others = (located.cells[key] for key in self._keys[name])
        try:
            for other in others:
                if (both := (first[:, COUNT] > 0) & (other[:, COUNT] > 0)).any():
                    raise RowError("is both a feature and a feature list", int(both.argmax()))
                if other[:, COUNT].any():
                    first = np.where(other[:, COUNT, None] > 0, other, first)
            return shaped(located.records.buffer, first, field)
        except RowError as error:
            records, row = located.records, error.row
            message = parse_message(records.part(slice(row, row + 1)).payloads()[0])
            keys = listed(sorted({*message.features, *message.feature_lists}))
            raise RowError(
                f"feature {name!r} should be {field!r:.200}, but {error}. It holds "
                f"{_holding(name, message)}, and the record's keys are {keys}. "
                f"{_suggestion(name, field, records, row)}",
                row,
                error.is_damage,
            ) from None


def _no_rows(field: Field) -> Column:
    return missing_rows(encoded_field(field) if field.encoding in IMAGE_ENCODINGS else field, 0)


def _dense_plan(name: str, field: Field) -> tuple[Callable[[int], Slot], int] | None:
    """How to make the slot of a column that the kernel can fill, and the bytes of one row."""
    if None in field.shape or is_text(field) or field.default is not None or field.sequence:
        return None
    size = fixed_size(field.shape)
    if (
        field.encoding not in (None, "raw")
        or not size
        or (field.encoding and field.dtype.kind == "b")
    ):
        return None
    kind, key = wire_kind(field), name.encode()
    stored: Any = {FLOAT: np.float32, INT64: np.int64}.get(kind) or field.dtype.newbyteorder("<")
    row_size = size * np.dtype(stored).itemsize
    length = row_size if kind == BYTES else size
    if kind == INT64 and field.dtype == np.uint64:
        stored = np.uint64  # Its bits are stored as they are.
    shape: Any = field.shape
    return lambda n: Slot(key, False, kind, length, np.empty((n, *shape), stored)), row_size


def _holding(name: str, message: Message) -> str:
    steps = message.feature_lists.get(
        name, message.feature_lists.get(name.removeprefix(LIST_PREFIX))
    )
    kind, values = message.features.get(name, (codes.MISSING, ()))
    if not kind:
        return "nothing" if steps is None else f"a feature list of {len(steps)} steps"
    size = f" of {sum(map(len, values)):,} bytes" if kind == BYTES else ""
    return f"{len(values):,} {KIND_NAMES[kind]} value{'s' * (len(values) != 1)}{size}"


def _suggestion(name: str, field: Field | None, records: Records, row: int) -> str:
    """The Field that would read this record, and the ones before it if they were of its kind."""
    survey = ExampleSurvey()
    survey.add(records.part(slice(row, row + 1)))
    seen = survey.keys.get((name, False)) or survey.keys.get((name, True))
    if seen is None or not seen.most:
        if field is None or field.encoding not in (None, "raw"):
            return f"Pass schema={{{name!r}: Field(bytes, (None,))}}, or a Field with a default."
        ragged = Field(
            field.dtype, (None, *field.shape[len(field.shape) == 1 :]), encoding=field.encoding
        )
        return f"Pass schema={{{name!r}: {ragged!r}}}, or a Field with a default."
    is_other_kind = field is not None and (wire_kind(field), True) not in seen.kinds
    if field and is_other_kind and field.shape and (BYTES, True) in seen.kinds:
        encoding = next(iter(seen.headers)).encoding if seen.headers else "raw"
        return f"If those bytes are the array, add encoding={encoding!r} to the Field."
    try:
        own = inferred_field(name, seen if is_other_kind else seen._replace(fewest=0), True)
    except SchemaError:
        return ""
    return f"Pass schema={{{name!r}: {own!r}}} to read it as it is."
