"""The Source over the tars of one split."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema, listed, require_columns
from feedmill.core.source import Chunk, Source
from feedmill.errors import FormatError, RowError, warn
from feedmill.formats import sampling
from feedmill.formats.opening import agreed_schema, checked, with_sidecars, without_bad_rows
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard import Shard, fitted
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.webdataset.columns import ColumnSpec, decode, with_field
from feedmill.formats.webdataset.fields import JSON, KEY, extension_of
from feedmill.formats.webdataset.samples import OFFSET, Samples, StoredSamples, joined
from feedmill.formats.webdataset.shard import TarShard
from feedmill.formats.webdataset.survey import SampleSurvey, inferred_columns, survey_of
from feedmill.kernels.codes import Ints
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.files import File
from feedmill.storage.lazy import Lazy
from feedmill.storage.progress import progress
from feedmill.storage.unpacked import check_room, has_unpacked_copy


def read(request: ReadRequest) -> Source:
    shards = checked(list(itertools.starmap(TarShard, with_sidecars(request))), request)
    specs = _written_columns(shards, request) or _surveyed_columns(shards, request)
    # The parts of a JSON field are the columns, and its text comes on request.
    split_up = {name.partition("/")[0] for name in specs} - specs.keys()
    on_request = {
        name: Field(str)
        for name in request.columns or ()
        if name in split_up and extension_of(name) in JSON
    }
    for name, field in (on_request | request.schema).items():
        specs[name] = with_field(name, specs.get(name), field)
    if KEY in (request.columns or specs):
        specs[KEY] = ColumnSpec(Field(str), ())
    require_columns(request.columns or (), [*specs, KEY])
    specs = {name: specs[name] for name in request.columns or specs}
    return without_bad_rows(WebDatasetSource(shards, specs, request.columns is None), request)


def _written_columns(shards: Sequence[TarShard], request: ReadRequest) -> dict[str, ColumnSpec]:
    """Nothing, unless every shard has a sidecar and they agree on the fields."""
    sidecars = {id(shard.sidecar): shard.sidecar for shard in shards}.values()
    pairs = {pair for sidecar in sidecars if sidecar for pair in _written_fields(sidecar).items()}
    if not all(sidecars) or len(groups := dict(pairs)) < len(pairs):
        return {}
    schema = agreed_schema(shards, dataclasses.replace(request, columns=None))
    return {name: ColumnSpec(field, groups.get(name, ())) for name, field in schema.items()}


def _written_fields(sidecar: Sidecar) -> dict[str, tuple[str, ...]]:
    with contextlib.suppress(KeyError, TypeError):
        groups = {n: tuple(sidecar.details["fields"][n]) for n in sidecar.schema if n != KEY}
        if all(set(map(type, group)) == {str} for group in groups.values()):
            return groups
    message = "the sidecar does not say which fields hold the columns. Restore it, or delete it."
    raise FormatError(message, sidecar.path)


def _surveyed_columns(shards: Sequence[TarShard], request: ReadRequest) -> dict[str, ColumnSpec]:
    parts, is_sample = sampling.survey(shards, (), survey_of)
    survey, path = SampleSurvey(), request.place.path
    for part in parts:
        survey.merge_json(part)
    if not survey.samples and not request.schema:
        raise FormatError(
            "there are no samples here. A WebDataset shard is a tar of files that are named "
            "KEY.FIELD, such as 0001.jpg and 0001.cls.",
            path,
        )
    if survey.scattered_key is not None:
        warn(
            f"{path}: the files of {survey.scattered_key!r} do not follow each other in their "
            "tar, so they are separate samples, which each lack fields. Pack them again with "
            "`tar --sort=name`."
        )
    specs, reasons = inferred_columns(survey, is_sample)
    for name, (field, fields, form) in specs.items():
        is_wanted = name not in request.schema and name in (request.columns or specs)
        broken = sum(survey.undecodable[one] for one in fields)
        if is_wanted and broken and form == "stored" and field.dtype is bytes:
            warn(
                f"{path}: column {name!r} is left as bytes, since {broken:,} of its files cannot "
                "be decoded as their extension says. If that is meant, pass "
                f"schema={{{name!r}: {field!r}}}."
            )
    request.decisions.reasons["layout"] = (
        f"WebDataset samples, of the fields {listed(sorted(survey.present), 12)}"
        + f", judged by {survey.samples:,} of them" * is_sample
    )
    request.decisions.reasons |= {f"column {name}": why for name, why in reasons.items()}
    return specs


class WebDatasetSource(ShardedSource):
    shards: Sequence[TarShard]

    def __init__(
        self, shards: Sequence[TarShard], specs: dict[str, ColumnSpec], has_all_fields: bool
    ) -> None:
        super().__init__(shards, {name: spec.field for name, spec in specs.items()})
        self._specs, self._has_all_fields = specs, has_all_fields
        self._index: Lazy[Samples] = Lazy()

    @functools.cached_property
    def _contents(self) -> list[File]:
        return [shard.content for shard in self.shards]

    def _build_index(self) -> Samples:
        shards, parts, packed = self.shards, [], 0
        indexes = ordered_map(TarShard.index, shards, None if len(shards) > 1 else 0)
        with contextlib.closing(indexes), progress("Indexing", len(shards), "files") as advance:
            for shard, samples in zip(shards, indexes, strict=True):
                parts.append(samples)
                if shard.content is not shard.file and not has_unpacked_copy(shard.file):
                    packed += int(samples.table[:, OFFSET].max(initial=0))
                advance(1)
        if packed:
            check_room(packed, shards[0].file.path)
        return joined(parts)

    def _decode(self, stored: StoredSamples, columns: Sequence[str]) -> Batch:
        is_strict = self._has_all_fields and len(columns) == len(self._specs)
        return decode(stored, {name: self._specs[name] for name in columns}, is_strict)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        if not len(indices):
            return fitted({}, {name: self.schema[name] for name in columns}, 0)
        samples = self._index.get(self._build_index).take(indices)
        which = np.searchsorted(self.first_rows(), indices, "right") - 1
        try:
            return self._decode(StoredSamples(samples, self._contents, which), columns)
        except RowError as error:
            raise error.at(*self.origin(int(indices[error.row]))) from None

    def scan_shard(
        self, shard: Shard, start: int, schema: Schema, batch_size: int, given: int
    ) -> Generator[Chunk]:
        assert isinstance(shard, TarShard)

        def read(piece: StoredSamples, first: int, begin: int, stop: int) -> Batch:
            try:
                return self._decode(piece.take(slice(begin, stop)), list(schema))
            except RowError as error:
                raise error.at(shard.file.path, first + begin + error.row) from None

        wanted = {field for name in schema for field in self._specs[name].fields}
        with contextlib.closing(shard.pieces(start, wanted)) as pieces:
            for piece in pieces:
                yield Chunk(piece.samples.rows, functools.partial(read, piece, start))
                start += piece.samples.rows
