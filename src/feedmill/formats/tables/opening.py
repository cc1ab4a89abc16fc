"""From the shards of a table to its Source."""

import itertools
from collections.abc import Sequence

from feedmill import limits
from feedmill.core.field import (
    IMAGE_ENCODINGS,
    Field,
    Schema,
    is_text,
    require_columns,
    split_image_shape,
)
from feedmill.core.source import Source
from feedmill.errors import SchemaError, remedied_by
from feedmill.formats import sampling
from feedmill.formats.opening import checked, without_bad_rows
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.tables.table_shard import TableShard


def open_tables(shards: Sequence[TableShard], request: ReadRequest) -> Source:
    """For `Format.read`, with a shard for each of `with_sidecars(request)`."""
    for shard in shards:
        shard.wanted = request.columns
    shards = checked(shards, request)
    source = ShardedSource(shards, table_schema(shards, request))
    adopted = [(n, field) for n, field in request.schema.items() if source.schema.get(n) == field]
    masks = sorted(name for name, field in adopted if _has_one_channel(field))
    for shard in shards:
        shard.dataset_columns, shard.masks = source.schema, masks
    return without_bad_rows(source, request, [shard.reading_options() for shard in shards])


def table_schema(shards: Sequence[TableShard], request: ReadRequest) -> Schema:
    """The wanted columns, with the Fields of `schema=` where values can be read straight to them.

    A shard's `infer_schema` gives the wanted columns that it has.
    """
    from feedmill.core.arrow.survey import merged_tables

    described, others = [], []
    # A file without rows may have any types, as a DataFrame without rows has.
    for shard in [s for s in shards if not s.file.is_local or s.counted()] or shards:
        own = shard.described_columns()
        if own is not None and own.keys() >= set(request.columns or ()):
            described.append(own)
        else:
            others.append(shard)
    schemas = list({id(own): own for own in described}.values())
    if others:
        found, is_sample = sampling.survey(others, (), lambda shard, most: shard.infer_schema(most))
        # Any file may add a column or have nulls, so all that can tell at little cost are asked.
        asked = [s for s in others if is_sample and s.declares_columns and s.file.is_local]
        schemas += found + [shard.infer_schema(0) for shard in asked]
    if request.columns:
        if not set(request.columns) <= (names := dict.fromkeys(itertools.chain(*schemas))).keys():
            require_columns(request.columns, names | dict.fromkeys(shards[0].column_names()))
        schemas = [{n: own[n] for n in request.columns if n in own} for own in schemas]
    given = request.schema
    for name, field in given.items():
        if not is_text(field) and any(name in own and own[name].dtype is str for own in schemas):
            _require_one_unit(shards, name)
    schemas = [
        {n: given[n] if n in given and _is_adopted(given[n], f) else f for n, f in own.items()}
        for own in schemas
    ]
    try:
        schema = merged_tables(schemas)
    except SchemaError as error:
        message = (
            f"the files at {request.place.path} disagree about {error} Or open them apart, or "
            "leave the column out with columns=."
        )
        raise remedied_by(SchemaError(message), "columns") from None
    require_columns(request.columns or (), schema)
    if len(schema) > limits.FEATURES:
        message = (
            f"{request.place.path} has {len(schema):,} columns, over the limit of "
            f"{limits.FEATURES:,} (feedmill.limits.FEATURES). Choose some with columns=."
        )
        raise remedied_by(SchemaError(message), "columns")
    return schema


def _has_one_channel(field: Field) -> bool:
    return field.encoding in IMAGE_ENCODINGS and split_image_shape(field)[1][2:] in ((), (1,))


def _require_one_unit(shards: Sequence[TableShard], name: str) -> None:
    """Times that are read as numbers do not say their unit."""
    paths = {unit: shard.file.path for shard in shards if (unit := shard.time_unit(name))}
    if len(paths) > 1:
        found = " and ".join(f"{unit} in {path}" for unit, path in paths.items())
        raise SchemaError(
            f"column {name!r} counts {found}, so its numbers would not compare. Leave it out of "
            "schema= to get text, or open the files apart."
        )


def _is_adopted(given: Field, found: Field) -> bool:
    """Whether the stored values become the given Field with no decoding in between."""
    if found.encoding in IMAGE_ENCODINGS:
        return given.encoding in IMAGE_ENCODINGS or given.dtype is bytes
    return given.encoding is None or (given.encoding in IMAGE_ENCODINGS and found.dtype is bytes)
