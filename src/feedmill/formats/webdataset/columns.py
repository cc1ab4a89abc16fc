"""A batch of samples to columns."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from feedmill.casting import objects
from feedmill.codecs.transcoding import palette_as_indices
from feedmill.core.columns import Batch, Column
from feedmill.core.field import IMAGE_ENCODINGS, Field, array_dtype, is_text
from feedmill.core.fitting import field_of, fit, or_missing
from feedmill.core.ragged import Ragged, ragged
from feedmill.errors import FormatError, RowError
from feedmill.formats.shard import fitted
from feedmill.formats.webdataset import fields
from feedmill.formats.webdataset.fields import DECODERS, IMAGES, KEY, MALFORMED, PHOTOS
from feedmill.formats.webdataset.samples import Members, StoredSamples
from feedmill.kernels.codes import offsets_of

_USUAL_FIELDS = {"image": PHOTOS, "label": ("cls",), KEY: ()}


class ColumnSpec(NamedTuple):
    """How a column is made. One that is named `json/a` is a part of the field `json`."""

    field: Field
    fields: tuple[str, ...]  # A sample has it in any one of these.
    # A part that is "stored" is JSON text. A "mask" gives the indices of a palette.
    form: Literal["decoded", "stored", "mask"] = "decoded"


def with_field(name: str, found: ColumnSpec | None, field: Field) -> ColumnSpec:
    """A column as the user describes it, which no sample so far need have had."""
    group = found.fields if found else _USUAL_FIELDS.get(name, (name.partition("/")[0],))
    if group and fields.extension_of(group[0]) in IMAGES and len(field.shape) > 1:
        field = dataclasses.replace(field, encoding=field.encoding or "png")
        return ColumnSpec(field, group, "mask" if field.shape[2:] in ((), (1,)) else "decoded")
    if found and found.field.dtype == field.dtype:
        return found._replace(field=field)
    is_stored = is_text(field) and field.shape in ((), (None,))
    if _is_part(name, group):
        is_stored &= found is not None and field.dtype is str
    return ColumnSpec(field, group, "stored" if is_stored else "decoded")


def _is_part(name: str, group: tuple[str, ...]) -> bool:
    return "/" in name and name.partition("/")[0] in group


def decode(stored: StoredSamples, specs: Mapping[str, ColumnSpec], is_strict: bool) -> Batch:
    """Raises RowError for a sample that does not fit or, if `is_strict`, has more than these."""
    samples, batch = stored.samples, Batch()
    by_group: dict[tuple[str, ...], dict[str, ColumnSpec]] = {}
    for name, spec in specs.items():
        by_group.setdefault(spec.fields, {})[name] = spec
    if by_group.pop((), None):
        batch[KEY] = objects(samples.key_texts())
    if is_strict and (others := set(samples.fields).difference(*by_group)):
        members = Members(stored, samples.is_in(others))
        if len(members.rows):
            field = members.field(0)
            like = fields.EXAMPLES.get(fields.extension_of(field), b"")
            raise _no_column_error(members.name(0), field, like, members.rows[0])
    for group, own in by_group.items():
        batch |= _columns(Members(stored, samples.is_in(group)), group, own, is_strict)
    try:
        return fitted(batch, {name: spec.field for name, spec in specs.items()}, samples.rows)
    except RowError as error:
        raise RowError(
            f"in the sample {samples.key_texts()[error.row]!r}, {error} Describe the column with "
            "schema=. If samples may lack it, give the Field a default, or begin its shape with "
            "None.",
            error.row,
        ) from None


def _columns(
    members: Members, group: tuple[str, ...], specs: Mapping[str, ColumnSpec], is_strict: bool
) -> Batch:
    """The columns that one group of fields holds."""
    if (twice := np.flatnonzero(np.diff(members.rows) == 0)).size:
        raise RowError(
            f"{members.name(twice[0])} is followed by {members.name(twice[0] + 1)}, but a sample "
            "has one value for a column. Give the samples keys of their own, with no dots in them.",
            int(members.rows[twice[0]]),
            is_damage=True,
        )
    whole, blobs, batch = group[0], members.contents(), Batch()
    extension = fields.extension_of(whole)
    if fields.is_gzipped(whole):
        blobs = _each(members, fields.Gunzip(blobs), blobs)
    for name, (field, _, form) in specs.items():
        if form == "mask":
            batch[name] = _by_row(members, _each(members, palette_as_indices, blobs))
        elif field.encoding in IMAGE_ENCODINGS or extension not in DECODERS:
            batch[name] = _by_row(members, blobs)
        elif extension in fields.TEXTS or (form == "stored" and not _is_part(name, group)):
            texts = blobs if field.dtype is bytes else _each(members, bytes.decode, blobs)
            batch[name] = _by_row(members, texts)
    if not (keys := {n: n if _is_part(n, group) else whole for n in specs if n not in batch}):
        return batch
    parts = _each(members, lambda blob: fields.leaves(whole, DECODERS[extension](blob)), blobs)
    if is_strict and not batch and (others := set().union(*parts).difference(keys.values())):
        for place, own in enumerate(parts):
            for key in others.intersection(own):
                if isinstance(own[key], np.ndarray) or own[key] not in (None, []):
                    what = f"{key} in {members.name(place)}"
                    raise _no_column_error(what, key, own[key], members.rows[place])
    for name, key in keys.items():
        values = [own.get(key) for own in parts]
        if specs[name].form == "stored":
            values = [v if v is None else json.dumps(v, ensure_ascii=False) for v in values]
        batch[name] = _column_of_values(members, values, name, specs[name].field)
    return batch


def _each(members: Members, decode: Callable[[bytes], Any], blobs: list[bytes]) -> list[Any]:
    values: list[Any] = []
    try:
        values.extend(map(decode, blobs))  # It keeps those before a failure.
    except (*MALFORMED, RowError) as error:
        members.raise_if_limit(error, len(values))
        reason = str(error.args[0] if isinstance(error, FormatError) else error)[:300].rstrip(".")
        raise RowError(
            f"{members.name(len(values))} cannot be decoded: {reason}. Mend it, leave it out "
            'with on_error="skip", or read the field as bytes with schema=.',
            int(members.rows[len(values)]),
            is_damage=True,
        ) from None
    return values


def _by_row(members: Members, values: list[Any]) -> Column:
    """From one value for each member. A sample that lacks the member is an empty row."""
    count = members.stored.samples.rows
    if len(values) == count:
        return objects(values)
    return ragged(objects(values), offsets_of(np.bincount(members.rows, minlength=count)))


def _column_of_values(members: Members, values: list[Any], name: str, field: Field) -> Column:
    rows: list[Any] = [None] * members.stored.samples.rows
    for row, value in zip(members.rows.tolist(), values, strict=True):
        rows[row] = value
    with contextlib.suppress(*MALFORMED):
        return _column(rows, field)
    place = next((place for place, value in enumerate(values) if not _fits(value, field)), 0)
    raise RowError(
        f"column {name!r} is {field!r:.200}, but {members.name(place)} has {values[place]!r:.60} "
        "for it. Describe the column with schema=, or leave it out with columns=.",
        int(members.rows[place]),
    )


def _column(rows: list[Any], field: Field) -> Column:
    types = set(map(type, rows))
    if np.ndarray not in types:
        return fields.column_of(rows)
    if None in field.shape[1:]:
        empty = np.empty([side or 0 for side in field.shape], array_dtype(field))
        return objects([empty if row is None else row.copy() for row in rows])
    if len(types) == 1 and {(r.shape, r.dtype) for r in rows} == {(field.shape, rows[0].dtype)}:
        return np.stack(rows)
    rank = max(1, len(field.shape))  # One array is a row of one.
    return Ragged.from_rows([r if r is None or r.ndim >= rank else r[None] for r in rows])


def _fits(value: Any, field: Field) -> bool:
    with contextlib.suppress(*MALFORMED, RowError):
        return value is None or len(fit(_column([value], field), field)) == 1
    return False


def _no_column_error(what: str, name: str, value: Any, row: Any) -> RowError:
    field = Field(bytes, (None,))
    with contextlib.suppress(*MALFORMED):
        field = or_missing(field_of(_column([value], field)))
    return RowError(
        f"there is no column for {what}, since the samples that the schema was inferred from had "
        f"no such field. Add one, as with schema={{{name!r}: {field!r}}}, or choose what to read "
        "with columns=.",
        int(row),
    )
