"""A collection's schema, from its sidecars, from TensorFlow Datasets' files, or from its data."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, require_columns
from feedmill.core.fitting import or_missing, widened
from feedmill.errors import SchemaError
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.tfrecord.inference import survey_collection
from feedmill.formats.tfrecord.metadata import Described, Group
from feedmill.formats.tfrecord.shaping import wire_kind
from feedmill.formats.tfrecord.shard import Shard
from feedmill.formats.tfrecord.survey import inferred_field

RECORD = "record"


class Layout(NamedTuple):
    schema: Schema
    stored: (
        Schema | None
    )  # The same columns as the records hold them; None if they are no Examples.
    record_size: int = 0
    is_sample: bool = False  # Whether the records may hold keys that the schema should have.


def layout_of(request: ReadRequest, groups: Sequence[Group]) -> Layout:
    asked, columns = request.schema, request.columns
    shards = [shard for group in groups for shard in group.shards]
    if columns and columns != (RECORD,) and all(name in asked for name in columns):
        fields = {name: asked[name] for name in columns}
        layout = Layout(fields, fields)
    elif all(group.described for group in groups):
        layout = _combined([g.described for g in groups if g.described], asked, columns)
    else:
        layout = _inferred(request, groups, shards)
    if layout.stored is None:
        return layout
    described = [group.described for group in groups if group.described]
    schema, stored = dict(layout.schema), dict(layout.stored)
    for name, field in asked.items():
        schema[name], stored[name] = field, _as_stored(name, field, described)
    require_columns(columns or (), schema)
    counted = [shard for shard in shards if shard.count] if described else []
    counted = [shard for shard in counted if shard.file.known_size is not None] or counted[:1]
    size = sum(s.file.size for s in counted) // max(1, sum(s.count or 0 for s in counted))
    return Layout(
        {name: schema[name] for name in columns or schema},
        {name: stored[name] for name in columns or schema},
        layout.record_size or size,
        layout.is_sample and columns is None,
    )


def _as_stored(name: str, field: Field, described: Sequence[Described]) -> Field:
    """A user's Field for the same numbers need not repeat that `write` stored them as bytes."""
    own = next((d.stored[name] for d in described if name in d.stored), None)
    if (
        own
        and own.encoding in ("raw", "tensor")
        and not field.encoding
        and own.dtype == field.dtype
    ):
        return dataclasses.replace(field, encoding=own.encoding)
    return field


def _combined(
    described: Sequence[Described], asked: Schema, columns: Sequence[str] | None
) -> Layout:
    schema, stored = {}, {}
    for name in dict.fromkeys(name for part in described for name in part.schema):
        having = [part for part in described if name in part.schema]
        schema[name], stored[name] = having[0].schema[name], having[0].stored[name]
        if name in asked or (columns is not None and name not in columns):
            continue
        try:
            common = functools.reduce(_common, dict.fromkeys(part.stored[name] for part in having))
        except SchemaError as error:
            raise SchemaError(
                f"{having[0].path} and its neighbours disagree about column {name!r}: {error}. "
                "Open the sets one by one, and join them with feedmill.concat."
            ) from None
        if len(having) < len(described):
            common = or_missing(common)
        if common != stored[name]:
            schema[name] = stored[name] = common
    return Layout(schema, stored)


def _common(a: Field, b: Field) -> Field:
    """The Field that reads the records of both."""
    if a.encoding in IMAGE_ENCODINGS and b.encoding in IMAGE_ENCODINGS:
        return widened(*(dataclasses.replace(field, encoding="png") for field in (a, b)))
    common = widened(a, b)
    is_alike = (a.encoding, a.dtype, a.shape[1:]) == (b.encoding, b.dtype, b.shape[1:])
    if not is_alike and (a.encoding or b.encoding or wire_kind(a) != wire_kind(b)):
        raise SchemaError(f"it is stored as {a!r:.100} in one and as {b!r:.100} in another")
    return common


def _inferred(request: ReadRequest, groups: Sequence[Group], shards: Sequence[Shard]) -> Layout:
    other_files = [files for split, files in request.splits.items() if split != request.split]
    survey, is_sample = survey_collection(shards, [list(map(Shard, fs)) for fs in other_files])
    size = survey.bytes // max(1, survey.examples + survey.others)
    is_examples = survey.keys and survey.examples >= survey.others
    if not is_examples and not request.schema.keys() - {RECORD}:
        return Layout({RECORD: Field(bytes)}, None, size)
    known = _combined([g.described for g in groups if g.described], request.schema, request.columns)
    schema: Schema = {}
    for name, seen in survey.columns().items():
        is_needed = name not in request.schema and name in (request.columns or [name])
        try:
            schema[name] = inferred_field(name, seen, is_sample) if is_needed else Field(bytes)
        except SchemaError as error:
            raise SchemaError(f"{request.place.path}: {error}") from None
    # A sidecar knows more about a column than the bytes of it tell.
    fuller = (
        {n: f for n, f in known.stored.items() if f.encoding or f.classes} if known.stored else {}
    )
    return Layout(schema | {n: known.schema[n] for n in fuller}, schema | fuller, size, is_sample)
