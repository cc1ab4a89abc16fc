"""A split's schema, from its sidecars, from TensorFlow Datasets' files, or from its data."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, is_text, require_columns
from feedmill.core.fitting import or_missing, widened
from feedmill.errors import FormatError, SchemaError, warn
from feedmill.formats import sampling
from feedmill.formats.finding import sets_of
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard import Shard
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.tfrecord import tfds
from feedmill.formats.tfrecord.assembly import Assembly
from feedmill.formats.tfrecord.features import Features, read_features
from feedmill.formats.tfrecord.shaping import wire_kind
from feedmill.formats.tfrecord.shard import ExampleShard
from feedmill.formats.tfrecord.survey import ExampleSurvey, KeySurvey, inferred_field

RECORD = "record"


class Schemas(NamedTuple):
    shown: Schema
    stored: Schema | None  # The same as the records hold them; None if they are no Examples.
    is_sample: bool = False  # Whether the records may hold keys that the schema should have.
    assemblies: Mapping[str, Assembly] = {}  # The columns that no Field describes the records of.


class DeclaredSchema(NamedTuple):
    """What the metadata file at `path` says of a set of shards."""

    path: str
    schema: Schema
    stored: Schema  # With the encodings that `write` chose by itself.
    features: Features | None = None

    @property
    def assemblies(self) -> Mapping[str, Assembly]:
        return self.features.assemblies if self.features else {}


def declared_by_set(shards: Sequence[Shard]) -> list[DeclaredSchema | None]:
    sidecars = {shard.file: shard.sidecar for shard in shards}
    declared: list[DeclaredSchema | None] = []
    for files in sets_of(list(sidecars)):
        if sidecar := sidecars[files[0]]:
            declared.append(DeclaredSchema(sidecar.path, sidecar.schema, _stored(sidecar)))
        elif (info := tfds.info_listing(files)) and (found := read_features(files[0])):
            is_empty = not found.schema and not found.unknown
            declared.append(
                None if is_empty else DeclaredSchema(info.path, found.schema, found.schema, found)
            )
        else:
            declared.append(None)
    return declared


def _stored(sidecar: Sidecar) -> Schema:
    try:
        encodings = dict(sidecar.details.get("encodings", {}))
        return {
            name: dataclasses.replace(field, encoding=encodings.get(name, field.encoding))
            for name, field in sidecar.schema.items()
        }
    except (TypeError, ValueError) as error:
        message = f"the sidecar is damaged ({error}). Restore it, or delete it."
        raise FormatError(message, sidecar.path) from None


def schemas_of(request: ReadRequest, shards: Sequence[ExampleShard]) -> Schemas:
    asked, columns = request.schema, request.columns
    by_set = declared_by_set(shards)
    declared = list(filter(None, by_set))
    surveyed = functools.cache(lambda: _survey(request, shards))
    assemblies = _assemblies(declared, request) if all(by_set) else {}
    if columns and columns != (RECORD,) and all(name in asked for name in columns):
        fields = {
            name: assemblies[name].field if name in assemblies else asked[name] for name in columns
        }
        found = Schemas(fields, fields)
    elif all(by_set):
        found = _combined([_completed(d, request, surveyed) for d in declared], asked, columns)
    else:
        found = _inferred(request, declared, *surveyed())
    if found.stored is None:
        return found
    shown, stored = dict(found.shown), dict(found.stored)
    for name, field in asked.items():
        if name not in assemblies:  # Those are cast afterwards.
            shown[name], stored[name] = field, _as_stored(name, field, declared)
    require_columns(columns or (), shown)
    return Schemas(
        {name: shown[name] for name in columns or shown},
        {name: stored[name] for name in columns or shown},
        found.is_sample and columns is None,
        assemblies,
    )


def _assemblies(declared: Sequence[DeclaredSchema], request: ReadRequest) -> dict[str, Assembly]:
    """Less those for which the user's own Field says how the bytes are to be read."""
    assemblies = {}
    for name, assembly in (pair for part in declared for pair in part.assemblies.items()):
        field = request.schema.get(name)
        is_as_stored = field and (field.encoding or is_text(field)) and name in assembly.parts
        if (is_as_stored and field != assembly.field) or name not in (request.columns or [name]):
            continue
        if any(part.assemblies.get(name) != assembly for part in declared):
            raise SchemaError(
                f"{declared[0].path} and its neighbours disagree about column {name!r}. Open the "
                "sets one by one, and join them with feedmill.concat."
            )
        assemblies[name] = assembly
    return assemblies


def _completed(
    declared: DeclaredSchema,
    request: ReadRequest,
    surveyed: Callable[[], tuple[ExampleSurvey, bool]],
) -> DeclaredSchema:
    """With what features.json leaves to the records. They are looked at only if that is wanted."""
    if (features := declared.features) is None:
        return declared
    schema = dict(features.schema)

    def is_wanted(name: str) -> bool:
        return name not in request.schema and name in (request.columns or [name])

    def is_part(key: str, name: str) -> bool:
        return f"{key}/".startswith(f"{name}/") and key not in features.schema

    for name in filter(is_wanted, features.if_present):
        survey, is_sample = surveyed()
        if not is_sample and (seen := survey.keys.get((name, False))) and seen.fewest:
            schema[name] = features.if_present[name]
    for name, reason in features.unknown.items():
        if request.columns and not any(is_part(key, name) for key in request.columns):
            continue
        survey, is_sample = surveyed()
        own = {k: seen for k, seen in survey.columns().items() if is_part(k, name) and is_wanted(k)}
        schema |= {key: _inferred_field(key, seen, is_sample, request) for key, seen in own.items()}
        if own:
            warn(
                f"{features.path}: feedmill cannot decode the feature {name!r} ({reason}), so it "
                "comes as the records hold it. Describe it with schema=, or leave it out with "
                "columns=."
            )
    for assembly in features.assemblies.values():  # Their keys can be asked for by name.
        schema = {k: f for k, f in assembly.parts.items() if k in (request.columns or ())} | schema
    schema = dict(sorted(schema.items()))
    return declared._replace(schema=schema, stored=schema)


def _as_stored(name: str, field: Field, declared: Sequence[DeclaredSchema]) -> Field:
    """A user's Field for the same numbers need not repeat that `write` stored them as bytes."""
    own = next((d.stored[name] for d in declared if name in d.stored), None)
    if (
        own
        and own.encoding in ("raw", "tensor")
        and not field.encoding
        and own.dtype == field.dtype
    ):
        return dataclasses.replace(field, encoding=own.encoding)
    return field


def _combined(
    declared: Sequence[DeclaredSchema], asked: Schema, columns: Sequence[str] | None
) -> Schemas:
    schema, stored = {}, {}
    for name in dict.fromkeys(name for part in declared for name in part.schema):
        having = [part for part in declared if name in part.schema]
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
        if len(having) < len(declared):
            common = or_missing(common)
        if common != stored[name]:
            schema[name] = stored[name] = common
    return Schemas(schema, stored)


def _common(a: Field, b: Field) -> Field:
    """The Field that reads the records of both."""
    if a.encoding in IMAGE_ENCODINGS and b.encoding in IMAGE_ENCODINGS:
        return widened(*(dataclasses.replace(field, encoding="png") for field in (a, b)))
    common = widened(a, b)
    is_alike = (a.encoding, a.dtype, a.shape[1:]) == (b.encoding, b.dtype, b.shape[1:])
    if not is_alike and (a.encoding or b.encoding or wire_kind(a) != wire_kind(b)):
        raise SchemaError(f"it is stored as {a!r:.100} in one and as {b!r:.100} in another")
    return common


def _survey(request: ReadRequest, shards: Sequence[ExampleShard]) -> tuple[ExampleSurvey, bool]:
    """What the records of all splits hold, and whether only a sample of them was seen."""
    others = [files for split, files in request.splits.items() if split != request.split]
    other_shards = [list(map(type(shards[0]), files)) for files in others]
    parts, is_sample = sampling.survey(shards, other_shards, ExampleShard.survey)
    survey = ExampleSurvey()
    for part in parts:
        survey.merge(part)
    return survey, is_sample


def _inferred_field(name: str, seen: KeySurvey, is_sample: bool, request: ReadRequest) -> Field:
    try:
        return inferred_field(name, seen, is_sample)
    except SchemaError as error:
        raise SchemaError(f"{request.place.path}: {error}") from None


def _inferred(
    request: ReadRequest, declared: Sequence[DeclaredSchema], survey: ExampleSurvey, is_sample: bool
) -> Schemas:
    is_examples = survey.keys and survey.examples >= survey.others
    if not is_examples and not request.schema.keys() - {RECORD}:
        return Schemas({RECORD: Field(bytes)}, None)
    known = _combined(declared, request.schema, request.columns)
    schema: Schema = {}
    for name, seen in survey.columns().items():
        is_needed = name not in request.schema and name in (request.columns or [name])
        schema[name] = (
            _inferred_field(name, seen, is_sample, request) if is_needed else Field(bytes)
        )
    # A sidecar knows more about a column than the bytes of it tell.
    assembled = {name for part in declared for name in part.assemblies}
    fuller = {
        name: field
        for name, field in (known.stored or {}).items()
        if (field.encoding or field.classes) and name not in assembled
    }
    return Schemas(schema | {n: known.shown[n] for n in fuller}, schema | fuller, is_sample)
