"""A batch of samples to columns."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedmill.casting import objects
from feedmill.codecs.transcoding import palette_as_indices
from feedmill.core.columns import Batch, Column
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, array_dtype
from feedmill.core.fitting import field_of, fit_batch, or_missing
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.values import as_array
from feedmill.errors import RowError, SchemaError
from feedmill.formats.shard import fitted
from feedmill.formats.webdataset import fields
from feedmill.formats.webdataset.fields import DECODERS, IMAGES, KEY, PHOTOS
from feedmill.formats.webdataset.samples import FIELD
from feedmill.formats.webdataset.shard import Block
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.storage.bombs import LimitError

_USUAL_FIELDS = {"image": PHOTOS, "label": ("cls",)}


@dataclasses.dataclass
class Layout:
    """The columns, and how each is made of the samples' fields."""

    schema: Schema = dataclasses.field(default_factory=dict)
    # For each column, the fields that may hold it. `json/a` is a part of the field `json`.
    fields: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    as_stored: set[str] = dataclasses.field(default_factory=set)  # Columns that are not decoded.
    as_json: set[str] = dataclasses.field(default_factory=set)  # Those that are JSON text.
    masks: set[str] = dataclasses.field(default_factory=set)  # Those that give a palette's indices.
    known: set[str] = dataclasses.field(default_factory=set)  # Fields and their parts.
    is_strict: bool = False  # Whether a field or a part that is not known is an error.

    def adopt(self, name: str, field: Field) -> None:
        """Read a column as the user says, also one that no sample so far has had."""
        group = self.fields.setdefault(name, _USUAL_FIELDS.get(name, (name.partition("/")[0],)))
        own, extension = self.schema.get(name), fields.extension_of(group[0])
        is_whole, is_single = not self.is_part(name), field.shape in ((), (None,))
        if extension in IMAGES and len(field.shape) > 1:
            field = dataclasses.replace(field, encoding=field.encoding or "png")
            if field.shape[2:] in ((), (1,)):
                self.masks.add(name)
        if own is None or own.dtype != field.dtype:
            self.as_stored.discard(name)
            self.as_json.discard(name)
            if is_whole and is_single and (field.dtype is bytes or field.dtype is str):
                self.as_stored.add(name)
            elif field.dtype is str and is_single and own:
                self.as_json.add(name)
        self.schema[name] = field
        self.known.update(group, [name])

    def is_part(self, name: str) -> bool:
        return name.startswith(self.fields[name][0] + "/")

    def fields_of(self, columns: Sequence[str]) -> set[str]:
        return {field for name in columns if name != KEY for field in self.fields[name]}

    def batch(self, block: Block, columns: Sequence[str]) -> Batch:
        """Raises RowError for a sample that does not fit."""
        is_strict, count = self.is_strict and len(columns) == len(self.schema), block.samples.rows
        if is_strict:
            self._refuse_other_fields(block)
        by_group: dict[tuple[str, ...], list[str]] = {}
        batch: Batch = {}
        for name in columns:
            if name == KEY:
                batch[name] = objects(block.samples.key_texts())
            else:
                by_group.setdefault(self.fields[name], []).append(name)
        for group, names in by_group.items():
            batch |= self._columns(_Members(block, group), names, is_strict)
        try:
            return fitted(batch, {name: self.schema[name] for name in columns}, count)
        except RowError as error:
            key = block.samples.key_texts()[error.row]
            raise RowError(
                f"in the sample {key!r}, {error} Describe the column with schema=. If samples "
                "may lack it, give the Field a default, or begin its shape with None.",
                error.row,
            ) from None

    def _refuse_other_fields(self, block: Block) -> None:
        samples = block.samples
        if self.known.issuperset(samples.fields):
            return
        is_other = np.array([field not in self.known for field in samples.fields])
        if (others := np.flatnonzero(is_other[samples.table[:, FIELD]])).size:
            row = int(samples.row_of_each_member()[others[0]])
            field = samples.fields[samples.table[others[0], FIELD]]
            extension = fields.extension_of(field)
            like = 0 if extension in fields.INTEGERS else "" if extension in fields.TEXTS else b""
            raise _late(block.member_name(int(others[0]), row), field, row, like)

    def _columns(self, members: "_Members", names: list[str], is_strict: bool) -> Batch:
        batch: Batch = {}
        for name in names:
            field = self.schema[name]
            if name in self.masks:
                batch[name] = members.column(objects(members.each(palette_as_indices)))
            elif field.encoding in IMAGE_ENCODINGS or members.extension not in DECODERS:
                batch[name] = members.column(objects(members.blobs))
            elif name in self.as_stored:
                stored = members.each(bytes.decode) if field.dtype is str else members.blobs
                batch[name] = members.column(objects(stored))
        if not (names := [name for name in names if name not in batch]):
            return batch
        decode, whole = DECODERS[members.extension], members.group[0]
        if members.extension in fields.TEXTS:
            return batch | {name: members.column(objects(members.each(decode))) for name in names}
        if members.extension in fields.INTEGERS:
            numbers = members.each(decode)
            with contextlib.suppress(TypeError):  # The general way tells which is too large.
                return batch | {name: members.column(as_array(numbers)) for name in names}
        parts = members.each(lambda blob: fields.leaves(whole, decode(blob)))
        for place, own in enumerate(parts if is_strict else ()):
            if not self.known.issuperset(own):
                for key in own.keys() - self.known:
                    if isinstance(own[key], np.ndarray) or own[key] not in (None, []):
                        what = f"{key} in {members.name(place)}"
                        raise _late(what, key, members.row(place), own[key])
        for name in names:
            key = name if self.is_part(name) else whole
            values = [own.get(key) for own in parts]
            if name in self.as_json:
                values = [v if v is None else json.dumps(v, ensure_ascii=False) for v in values]
            batch[name] = members.column_of_values(values, name, self.schema[name])
        return batch


def _late(what: str, name: str, row: int, value: Any) -> RowError:
    field = Field(bytes, (None,))
    with contextlib.suppress(TypeError, ValueError, SchemaError):
        field = or_missing(field_of(_column([value], field)))
    return RowError(
        f"there is no column for {what}, since the samples that the schema was inferred from had "
        f"no such field. Add one, as with schema={{{name!r}: {field!r}}}, or choose what to read "
        "with columns=.",
        row,
    )


class _Members:
    """Those of a block's members that have one of some fields, at most one for each sample."""

    def __init__(self, block: Block, group: tuple[str, ...]) -> None:
        samples = block.samples
        is_own = np.array([field in group for field in samples.fields], bool)
        self.group, self.extension = group, fields.extension_of(group[0])
        self._block = block
        self._members = np.flatnonzero(is_own[samples.table[:, FIELD]])
        self._rows: Ints = samples.row_of_each_member()[self._members]
        if (twice := np.flatnonzero(np.diff(self._rows) == 0)).size:
            raise RowError(
                f"{self.name(twice[0])} is followed by {self.name(twice[0] + 1)}, but a sample has "
                "one value for a column. Give the samples keys of their own, with no dots in them.",
                self.row(twice[0]),
                is_damage=True,
            )
        self.blobs = block.contents(self._members, self._rows)
        if fields.is_packed(group[0]):
            self.blobs = self.each(fields.Unpacker(self.blobs))

    def row(self, place: Any) -> int:
        return int(self._rows[place])

    def name(self, place: Any) -> str:
        return self._block.member_name(int(self._members[place]), self.row(place))

    def each(self, decode: Callable[[bytes], Any]) -> list[Any]:
        values: list[Any] = []
        try:
            values.extend(map(decode, self.blobs))  # It keeps those before a failure.
        except LimitError as error:
            file = self._block.files[self._block.which[self.row(len(values))]]
            raise fields.placed(error, file.path, self.name(len(values))) from None
        except (*fields.MALFORMED, RowError) as error:
            raise RowError(
                f"{self.name(len(values))} cannot be decoded: {fields.reason_of(error)}. Mend it, "
                'leave it out with on_error="skip", or read the field as bytes with schema=.',
                self.row(len(values)),
                is_damage=True,
            ) from None
        return values

    def column(self, values: Column) -> Column:
        """From one value for each member. A sample that lacks the member is an empty row."""
        count = self._block.samples.rows
        if len(values) == count:
            return values
        return ragged(values, offsets_of(np.bincount(self._rows, minlength=count)))

    def column_of_values(self, values: list[Any], name: str, field: Field) -> Column:
        rows: list[Any] = [None] * self._block.samples.rows
        for row, value in zip(self._rows.tolist(), values, strict=True):
            rows[row] = value
        try:
            return _column(rows, field)
        except (TypeError, ValueError, RecursionError):
            place = next((p for p, v in enumerate(values) if not _fits(v, field)), 0)
        raise RowError(
            f"column {name!r} is {field!r:.200}, but {self.name(place)} has {values[place]!r:.60} "
            "for it. Describe the column with schema=, or leave it out with columns=.",
            self.row(place),
        )


def _column(rows: list[Any], field: Field) -> Column:
    types = set(map(type, rows))
    if np.ndarray not in types:
        if not types & {list, type(None)}:
            return as_array(rows)
        if list in types and any(map(_has_null, rows)):
            raise ValueError
        return Ragged.from_rows(rows)
    if None in field.shape[1:]:
        empty = np.empty([side or 0 for side in field.shape], array_dtype(field))
        return objects([empty if row is None else row.copy() for row in rows])
    if types == {np.ndarray} and {(r.shape, r.dtype) for r in rows} == {
        (field.shape, rows[0].dtype)
    }:
        return np.stack(rows)
    rank = max(1, len(field.shape))  # One array is a row of one.
    return Ragged.from_rows([r if r is None or r.ndim >= rank else r[None] for r in rows])


def _has_null(value: Any) -> bool:
    """Whether a list has one, which would pass for an empty list."""
    if not isinstance(value, list):
        return False
    types = set(map(type, value))
    return type(None) in types or (list in types and any(map(_has_null, value)))


def _fits(value: Any, field: Field) -> bool:
    try:
        if value is not None:
            fit_batch({"": _column([value], field)}, {"": field}, 1)
    except (TypeError, ValueError, RecursionError, RowError):
        return False
    return True
