"""The schema of record batches, which may differ from each other in types and columns."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pyarrow as pa

from feedmill.codecs.pixels import Header
from feedmill.core.arrow.leaves import Leaf, leaves_of
from feedmill.core.arrow.to_columns import LeafSurvey, in_lists
from feedmill.core.decoding import common_field
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, split_image_shape
from feedmill.core.fitting import merged_schema
from feedmill.errors import RowError


class Untyped(Field):
    """The Field of a column of nulls or of unseen images, of which other parts may tell more."""


def surveyed_schema(
    batches: Iterable[pa.RecordBatch], columns: Collection[str] | None, most_bytes: int | None
) -> Schema:
    """Those of the columns that the batches have, judged by all or by about so many bytes."""
    kinds: list[tuple[pa.Schema, list[tuple[Leaf, LeafSurvey]]]] = []
    rows, size, is_sample = 0, 0, most_bytes is not None
    for batch in batches:
        surveys = next((s for kind, s in reversed(kinds) if kind.equals(batch.schema)), None)
        if surveys is None:
            surveys = [(leaf, LeafSurvey()) for leaf in leaves_of(batch.schema, columns).values()]
            kinds.append((batch.schema, surveys))
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for leaf, survey in surveys:
            try:
                survey.add(arrays[leaf.names[0]], leaf)
            except RowError as error:
                raise RowError(f"column {leaf.name!r}: {error}.", rows + error.row) from None
        rows += batch.num_rows
        if most_bytes is not None and (size := size + batch.nbytes) >= most_bytes:
            break
    schemas = [
        {leaf.name: field_found(leaf, survey, is_sample) for leaf, survey in surveys}
        for _, surveys in kinds
    ]
    return _merged(schemas)


def field_found(leaf: Leaf, survey: LeafSurvey, is_sample: bool) -> Field:
    field = survey.field(leaf, is_sample)
    is_untyped = pa.types.is_null(leaf.type) or (leaf.is_image and not survey.headers)
    return Untyped(field.dtype, field.shape) if is_untyped else field


def merged_tables(schemas: Sequence[Schema]) -> Schema:
    """The schema that holds the rows of all these, which `surveyed_schema` gave."""
    return {
        name: Field(field.dtype, field.shape) if isinstance(field, Untyped) else field
        for name, field in _merged(schemas).items()
    }


def _merged(schemas: Sequence[Schema]) -> Schema:
    if len(schemas) == 1:
        return schemas[0]
    typed = {n: f for own in schemas for n, f in own.items() if not isinstance(f, Untyped)}
    pictures = {
        name: _common_images([own[name] for own in schemas if name in own], len(schemas))
        for name, field in typed.items()
        if field.encoding in IMAGE_ENCODINGS
    }
    structs = {name[:at] for name in typed for at, letter in enumerate(name) if letter == "/"}

    def with_types(own: Schema) -> Schema:
        kept = {}
        for name, field in own.items():
            if image := pictures.get(name):
                kept[name] = image
            elif not isinstance(field, Untyped) or not (name in typed or name in structs):
                kept[name] = field
            elif name in typed and len(field.shape) > 1:
                kept[name] = Field(typed[name].dtype, field.shape)
        return kept

    merged = merged_schema(list(map(with_types, schemas)))
    merged |= {name: image for name, image in pictures.items() if image}
    order = dict.fromkeys(name for own in schemas for name in own if name in merged)
    return {n: merged[n] if n in typed else Untyped(bytes, merged[n].shape) for n in order}


def _common_images(fields: Sequence[Field], parts: int) -> Field | None:
    """The Field for images that differ between parts in size, colour or encoding, if all are."""
    if len(set(fields)) == 1 and len(fields) == parts:
        return fields[0]
    headers: list[Any] = []
    depth = int(len(fields) < parts)
    for field in fields:
        if isinstance(field, Untyped):
            depth = max(depth, len(field.shape))
        elif field.encoding in IMAGE_ENCODINGS:
            lists, shape = split_image_shape(field)
            sides: Any = (*shape, 1)[:3]
            headers.append(Header(field.encoding, field.dtype.name, *sides))
            depth = max(depth, len(lists))
        else:
            return None
    return in_lists(common_field(headers), (None,) * depth)
