"""The Source over the tars of one split."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema, listed, require_columns
from feedmill.core.fitting import merged_schema
from feedmill.core.source import Chunk, Source
from feedmill.errors import FormatError, RowError, SchemaError, warn
from feedmill.formats import sampling
from feedmill.formats.opening import checked, with_sidecars, without_bad_rows
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard import Shard, fitted
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.webdataset.columns import Layout
from feedmill.formats.webdataset.fields import JSON, KEY, extension_of
from feedmill.formats.webdataset.samples import OFFSET, Samples, joined
from feedmill.formats.webdataset.shard import Block, TarShard
from feedmill.formats.webdataset.survey import Survey, inferred_layout, survey_of
from feedmill.kernels.codes import Ints
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.files import File
from feedmill.storage.lazy import Lazy
from feedmill.storage.progress import progress
from feedmill.storage.unpacked import check_room, has_unpacked_copy


def read(request: ReadRequest) -> Source:
    shards = checked(list(itertools.starmap(TarShard, with_sidecars(request))), request)
    return without_bad_rows(WebDatasetSource(shards, _layout(request, shards)), request)


def _layout(request: ReadRequest, shards: Sequence[TarShard]) -> Layout:
    layout = _written_layout(shards, request) or _surveyed_layout(shards, request)
    for name in request.columns or ():
        if name == KEY:
            layout.schema[KEY] = Field(str)
        elif name not in layout.schema and name in layout.known and extension_of(name) in JSON:
            layout.adopt(name, Field(str))  # Its parts are the columns, and its text is on request.
    for name, field in request.schema.items():
        if name != KEY:
            layout.adopt(name, field)
    require_columns(request.columns or (), [*layout.schema, KEY])
    layout.schema = {name: layout.schema[name] for name in request.columns or layout.schema}
    layout.is_strict = request.columns is None
    return layout


def _written_layout(shards: Sequence[TarShard], request: ReadRequest) -> Layout | None:
    sidecars = list({id(shard.sidecar): shard.sidecar for shard in shards}.values())
    if not all(sidecars):
        return None
    layout, schemas = Layout(), []
    for sidecar in filter(None, sidecars):
        schemas.append(sidecar.schema)
        for name, group in _written_fields(sidecar).items():
            if layout.fields.setdefault(name, group) != group:
                return None
            layout.known.update(group, [name])
    try:
        layout.schema = merged_schema(schemas)
    except SchemaError as error:
        raise SchemaError(f"the files at {request.place.path} disagree about {error}") from None
    return layout


def _written_fields(sidecar: Sidecar) -> dict[str, tuple[str, ...]]:
    try:
        groups = {n: tuple(sidecar.details["fields"][n]) for n in sidecar.schema if n != KEY}
        if all(group and set(map(type, group)) == {str} for group in groups.values()):
            return groups
    except (KeyError, TypeError):
        pass
    message = "the sidecar does not say which fields hold the columns. Restore it, or delete it."
    raise FormatError(message, sidecar.path)


def _surveyed_layout(shards: Sequence[TarShard], request: ReadRequest) -> Layout:
    parts, is_sample = sampling.survey(shards, (), survey_of)
    survey = Survey()
    for part in parts:
        survey.merge(part)
    if not survey.samples and not request.schema:
        raise FormatError(
            "there are no samples here. A WebDataset shard is a tar of files that are named "
            "KEY.FIELD, such as 0001.jpg and 0001.cls.",
            request.place.path,
        )
    if survey.scattered_key is not None:
        warn(
            f"{request.place.path}: the files of {survey.scattered_key!r} do not follow each other "
            "in their tar, so they are separate samples, which each lack fields. Pack them again "
            "with `tar --sort=name`."
        )
    layout, reasons = inferred_layout(survey, is_sample)
    for name in sorted(layout.as_stored - request.schema.keys()):
        broken = sum(survey.undecodable[field] for field in layout.fields[name])
        if broken and layout.schema[name].dtype is bytes and name in (request.columns or [name]):
            warn(
                f"{request.place.path}: column {name!r} is left as bytes, since {broken:,} of its "
                "files cannot be decoded as their extension says. If that is meant, pass "
                f"schema={{{name!r}: {layout.schema[name]!r}}}."
            )
    request.decisions.reasons["layout"] = (
        f"WebDataset samples, of the fields {listed(sorted(survey.present), 12)}"
        + f", judged by {survey.samples:,} of them" * is_sample
    )
    request.decisions.reasons |= {f"column {name}": why for name, why in reasons.items()}
    return layout


class WebDatasetSource(ShardedSource):
    shards: Sequence[TarShard]

    def __init__(self, shards: Sequence[TarShard], layout: Layout) -> None:
        super().__init__(shards, layout.schema)
        self._layout = layout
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

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        if not len(indices):
            return fitted({}, {name: self.schema[name] for name in columns}, 0)
        samples = self._index.get(self._build_index).take(indices)
        which = np.searchsorted(self.first_rows(), indices, "right") - 1
        try:
            return self._layout.batch(Block(samples, self._contents, which), columns)
        except RowError as error:
            raise error.at(*self.origin(int(indices[error.row]))) from None

    def scan_shard(
        self, shard: Shard, start: int, schema: Schema, batch_size: int, given: int
    ) -> Generator[Chunk]:
        assert isinstance(shard, TarShard)
        columns = list(schema)

        def read(block: Block, first: int, begin: int, stop: int) -> Batch:
            try:
                return self._layout.batch(block.take(slice(begin, stop)), columns)
            except RowError as error:
                raise error.at(shard.file.path, first + begin + error.row) from None

        with contextlib.closing(shard.blocks(start, self._layout.fields_of(columns))) as blocks:
            for block in blocks:
                yield Chunk(block.samples.rows, functools.partial(read, block, start))
                start += block.samples.rows
