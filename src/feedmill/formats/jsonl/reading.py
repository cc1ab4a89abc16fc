"""Opening one split of JSON Lines: the schema that its lines have, and a shard for each file."""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from feedmill import limits
from feedmill.core.arrow.leaves import Leaf, all_leaves, leaves_of
from feedmill.core.arrow.survey import field_found, merged_tables
from feedmill.core.arrow.to_columns import LeafSurvey, column_of
from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema, is_text, require_columns
from feedmill.core.source import Source
from feedmill.errors import FormatError, RowError, SchemaError, remedied_by
from feedmill.formats.diagnosis import other_than_text
from feedmill.formats.file_columns import warn_of_partitions
from feedmill.formats.jsonl.kinds import Kinds, TooManyKeysError
from feedmill.formats.jsonl.parsing import ObjectReader, table_of_type
from feedmill.formats.opening import with_sidecars
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard import fitted
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.tables import hub
from feedmill.formats.tables.line_shard import BadRowsError, LineShard, surveyed, with_schema
from feedmill.formats.tables.lines import Records, TextFile
from feedmill.storage.compression import peek

_FIRST_LINES = 16  # Python reads these, for a first type to give to pyarrow.
_NO_KEYS = pa.struct([])


class JsonLinesShard(LineShard):
    kind: pa.StructType = _NO_KEYS  # What the lines are expected to hold.
    as_text: Mapping[str, int] = {}

    def reading_options(self) -> object:
        return super().reading_options(), self.wanted, self.as_text

    def rows_in(self, records: Records) -> Records:
        doubtful = np.flatnonzero(records.leading_bytes() <= ord(" "))
        texts = records[doubtful].texts()
        return records.without(doubtful[[not text.strip(b" \t\x1a") for text in texts]])

    def find_kinds(self, most_bytes: int | None) -> Kinds:
        """What the file's sound lines hold, judged by all of it or by about so many bytes."""
        reader = ObjectReader(self.wanted, self.as_text)
        kind, columns = _NO_KEYS, 0

        def by_python(records: Records) -> Kinds:
            nonlocal kind, columns
            found = Kinds()
            found.add_values(reader.read(records)[0])
            wider = found.arrow_type(kind)
            kind, columns = wider, len(_leaves(wider))
            return found

        def look(records: Records) -> tuple[Kinds, pa.StructArray | None, int]:
            if not columns:
                by_python(records[:_FIRST_LINES])
            is_sparse = columns * len(records) > 4 * len(records.data)  # Arrow stores each null.
            array = None if is_sparse else _by_arrow(records, kind, self.wanted)
            if array is None:
                return by_python(records), None, 0
            found = Kinds()
            found.add_array(array)
            return found, array, array.nbytes

        def compute() -> object:
            whole = Kinds()
            with contextlib.closing(self.survey(look, most_bytes, keeps=True)) as pieces:
                for found in pieces:
                    whole.merge(found)
            return whole.to_json()

        return Kinds.from_json(self.remembered("kinds", compute, most_bytes))

    def convert(
        self, parsed: pa.StructArray, start: int, stop: int, schema: Schema
    ) -> Batch | None:
        try:
            return _batch(parsed[start:stop], schema) if parsed.type == self.kind else None
        except RowError:
            return None

    def parse(self, records: Records, schema: Schema) -> Batch:
        wanted = None if self.wanted is None and len(schema) == len(self.schema) else tuple(schema)
        array = _by_arrow(records, _narrowed(self.kind, wanted), wanted)
        try:
            if array is None:
                array = self._by_python(records, wanted)
            return fitted(_batch(array, schema), schema, len(records))
        except RowError as error:
            reason = (
                f": {error} Correct the line, pass on_error='skip', or choose another type with "
                "schema=. Field(str) takes any value, as its JSON."
            )
            raise BadRowsError({error.row: reason}, "on_error", "schema") from None

    def _by_python(self, records: Records, wanted: tuple[str, ...] | None) -> pa.StructArray:
        objects, reasons = ObjectReader(wanted, self.as_text).read(records)
        if reasons:
            raise BadRowsError(reasons, "on_error")
        found = Kinds()
        try:
            found.add_values(objects)
            self._check(found)
            return pa.array(objects, found.arrow_type(_narrowed(self.kind, wanted)))
        except (RowError, TooManyKeysError, UnicodeError) as error:
            if len(records) > 1:
                raise BadRowsError({}) from None
            if isinstance(error, RowError):
                raise
            cause = (
                "half of a surrogate pair" if isinstance(error, UnicodeError) else "too many keys"
            )
            raise RowError(f"it holds {cause}.") from None

    def _check(self, found: Kinds) -> None:
        for name, kinds in found.walk():
            if len(kinds.counts) > 1 or kinds.fits_no_number:
                held = " and ".join(f"{kind}s" for kind in sorted(kinds.counts))
                raise RowError(f"no one type holds the {held} of {name!r}.")
            if kinds.usual in ("number", "string", "boolean"):
                field = self.schema.get(name)
                if field is None and any(own.startswith(f"{name}/") for own in self.schema):
                    raise RowError(f"{name!r} holds objects, but has a {kinds.usual} here.")
                if field is None:
                    raise RowError(
                        f"{name!r} has a value here, but is no column, since the lines that were "
                        "looked at lack it. Name it in schema=, or the other columns in columns=."
                    )
                if not is_text(field) and (kinds.usual == "boolean") != (field.dtype == bool):
                    raise RowError(f"column {name!r} is {field!r:.200}, but has a {kinds.usual}.")


@functools.lru_cache(64)
def _leaves(kind: pa.StructType) -> dict[str, Leaf]:
    """Less the objects that are always empty, which hold nothing."""
    names = [leaf.name for leaf in all_leaves(pa.schema(kind)) if not pa.types.is_struct(leaf.type)]
    return leaves_of(pa.schema(kind), names)


@functools.lru_cache(64)
def _narrowed(kind: pa.DataType, wanted: tuple[str, ...] | None, prefix: str = "") -> pa.DataType:
    """A type with only the keys that lead to the wanted columns."""
    if wanted is None or not pa.types.is_nested(kind):
        return kind
    if pa.types.is_list(kind):
        return pa.list_(_narrowed(kind.value_type, wanted, prefix))
    leading = {n[:at] for n in wanted for at, letter in enumerate(f"{n}/") if letter == "/"}
    fields = (field for field in kind if prefix + field.name in leading)
    return pa.struct({f.name: _narrowed(f.type, wanted, f"{prefix}{f.name}/") for f in fields})


def _by_arrow(
    records: Records, kind: pa.StructType, wanted: Collection[str] | None
) -> pa.StructArray | None:
    # Other keys can be passed over only once the type has all that are wanted.
    is_whole = wanted is None or not _leaves(kind).keys() >= set(wanted)
    return table_of_type(records, kind, is_whole)


def _batch(array: pa.StructArray, schema: Schema) -> Batch:
    leaves = (leaf for name, leaf in _leaves(array.type).items() if name in schema)
    return {
        leaf.name: column_of(array.field(leaf.names[0]), leaf, schema[leaf.name]) for leaf in leaves
    }


def read(request: ReadRequest, encoding: str | None) -> Source:
    hub.note_splits(request)
    described = with_sidecars(request)
    shards = [JsonLinesShard(TextFile(file, encoding), sidecar) for file, sidecar in described]
    given = {name: field for name, field in request.schema.items() if field.encoding is None}
    as_text = {name: len(field.shape) for name, field in given.items() if is_text(field)}
    for shard in shards:
        shard.wanted, shard.as_text, shard.memory = request.columns, as_text, request.memory
    unknown = [shard for shard in shards if shard.sidecar is None]
    kinds, is_sample = _surveyed(unknown, request)
    kind = kinds.arrow_type(_NO_KEYS)
    schemas = list({id(s.sidecar): s.sidecar.schema for s in shards if s.sidecar}.values())
    if kinds.counts:
        schemas.append(found := _fields(kinds, kind))
        for name in (name for name, own in kinds.walk() if own.fits_no_number and name in found):
            as_text[name] = len(found[name].shape)
            request.decisions.reasons[name] = "is text, since no type holds all its numbers exactly"
    if is_sample:
        request.decisions.reasons["columns"] = "judged by the first lines of some of the files"
    schema = _chosen(schemas, given, is_sample, shards, request)
    for shard in shards:
        shard.kind = _written_type(shard.sidecar.schema) if shard.sidecar else kind
    warn_of_partitions(request, schema)
    return ShardedSource(with_schema(shards, schema, request), schema)


def _surveyed(shards: Sequence[JsonLinesShard], request: ReadRequest) -> tuple[Kinds, bool]:
    whole = Kinds()
    try:
        found, is_sample = surveyed(shards, (), JsonLinesShard.find_kinds, request)
        for kinds in found:
            whole.merge(kinds)
        if sum(not own.members and not own.items for _, own in whole.walk()) <= limits.FEATURES:
            return whole, is_sample
        example = max(whole.walk(), key=lambda pair: len(pair[1].members))[0]
    except TooManyKeysError as error:
        example = str(error)
    message = (
        f"{request.place.path} has more keys than the limit of {limits.FEATURES:,} columns, such "
        f"as {example!r:.60}. Choose some with columns=, or read an object whose keys vary as its "
        "JSON, with Field(str) for it in schema=."
    )
    raise remedied_by(SchemaError(message), "columns", "schema")


def _fields(kinds: Kinds, kind: pa.StructType) -> Schema:
    rows = kinds.counts["object"]
    return {
        name: field_found(leaf, LeafSurvey(kinds.null_depths(leaf.names, rows)), is_sample=False)
        for name, leaf in _leaves(kind).items()
    }


def _chosen(
    schemas: list[Schema],
    given: Schema,
    is_sample: bool,
    shards: Sequence[JsonLinesShard],
    request: ReadRequest,
) -> Schema:
    """The wanted columns, with the given Fields. Those may add what a sample has not seen."""
    wanted = request.columns
    schemas = [
        {n: given.get(n, f) for n, f in own.items() if wanted is None or n in wanted}
        for own in schemas
    ]
    try:
        schema = merged_tables(schemas) if schemas else {}
    except SchemaError as error:
        message = f"the files at {request.place.path} disagree about {error} Or open them apart."
        raise SchemaError(message) from None
    schema |= {n: f for n, f in given.items() if is_sample and (wanted is None or n in wanted)}
    if not schema or not schema.keys() >= set(wanted or ()):
        require_columns(wanted or (), schema | _first_columns(shards))
    return schema


def _first_columns(shards: Sequence[JsonLinesShard]) -> Schema:
    """The columns of the first lines, for a message. It is an error if they have none."""
    for shard in shards:
        if shard.sidecar:
            return shard.sidecar.schema
        for _, records in shard.pieces():
            objects, reasons = ObjectReader(None, shard.as_text).read(records[:1000])
            kinds = Kinds()
            kinds.add_values(objects)
            if columns := _fields(kinds, kinds.arrow_type(_NO_KEYS)):
                return columns
            if found := other_than_text(peek(shard.file)[1]):
                raise FormatError(f"this is not JSON Lines. It is {found.words}.", shard.file.path)
            first = "".join(
                f" In line {records.lines[0]}{reasons[0]}" for _ in reasons.keys() & {0}
            )
            raise FormatError(
                "no line holds an object with a value. If the file is one JSON document, "
                f"`jq -c '.[]'` makes lines of it.{first}",
                shard.file.path,
            )
    raise FormatError("there are no rows here. Write the file again.", shards[0].file.path)


def _written_type(schema: Schema) -> pa.StructType:
    def type_of(field: Field) -> pa.DataType:
        wide = {"b": pa.bool_(), "f": pa.float64(), "u": pa.uint64()}
        kind = pa.string() if is_text(field) else wide.get(field.dtype.kind, pa.int64())
        for _ in field.shape:
            kind = pa.list_(kind)
        return kind

    return pa.struct({name: type_of(field) for name, field in schema.items()})
