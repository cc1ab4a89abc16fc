"""The schema of record batches, which may differ from each other in types and columns."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from feedmill.core.arrow.leaves import Leaf, leaves_of
from feedmill.core.arrow.to_columns import Survey
from feedmill.core.field import Field, Schema
from feedmill.core.fitting import merged_schema
from feedmill.errors import RowError


class Untyped(Field):
    """The Field of a column of Arrow's null type, which takes its type from other parts."""


def surveyed_schema(
    batches: Iterable[pa.RecordBatch], columns: Collection[str] | None, most_bytes: int | None
) -> Schema:
    """Those of the columns that the batches have, judged by all or by about so many bytes."""
    kinds: list[tuple[pa.Schema, list[tuple[Leaf, Survey]]]] = []
    rows, size, is_sample = 0, 0, most_bytes is not None
    for batch in batches:
        surveys = next((s for kind, s in reversed(kinds) if kind.equals(batch.schema)), None)
        if surveys is None:
            surveys = [(leaf, Survey()) for leaf in leaves_of(batch.schema, columns).values()]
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


def field_found(leaf: Leaf, survey: Survey, is_sample: bool) -> Field:
    field = survey.field(leaf, is_sample)
    return Untyped(field.dtype, field.shape) if pa.types.is_null(leaf.type) else field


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
    structs = {name[:at] for name in typed for at, letter in enumerate(name) if letter == "/"}

    def with_types(own: Schema) -> Schema:
        kept = {}
        for name, field in own.items():
            if not isinstance(field, Untyped) or not (name in typed or name in structs):
                kept[name] = field
            elif name in typed and len(field.shape) > 1:
                kept[name] = Field(typed[name].dtype, field.shape)
        return kept

    merged = merged_schema(list(map(with_types, schemas)))
    order = dict.fromkeys(name for own in schemas for name in own if name in merged)
    return {n: merged[n] if n in typed else Untyped(bytes, merged[n].shape) for n in order}
