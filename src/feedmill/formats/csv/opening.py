"""Opening one split of CSV files: how each is spelled, and the schema that they share."""

import contextlib
import dataclasses
from typing import NamedTuple

from feedmill.core.field import Field, Schema, fixed_size, listed
from feedmill.core.source import Source
from feedmill.errors import FormatError, SchemaError, remedies_of, warn
from feedmill.formats import sampling
from feedmill.formats.csv.dialect import DELIMITERS, CsvOptions, Dialect, FirstLines, sample_of
from feedmill.formats.csv.layout import CsvLayout, layout_of, written_layout
from feedmill.formats.csv.shard import CsvShard, CsvSource
from feedmill.formats.csv.survey import inferred_fields
from feedmill.formats.diagnosis import Content, other_than_text
from feedmill.formats.file_columns import warn_of_partitions
from feedmill.formats.opening import sidecars_of, with_sidecars
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.tables.line_shard import with_schema
from feedmill.formats.tables.lines import TextFile
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.storage.places import Place


class _Opened(NamedTuple):
    shard: CsvShard
    sample: FirstLines | None  # None if a sidecar leaves nothing to guess.


def open_split(request: ReadRequest, options: CsvOptions) -> Source:
    opened = _open_all(request, options)
    shards = [shard for shard, _ in opened]
    for shard in shards:
        shard.wanted, shard.memory = request.columns, request.memory
        shard.tells_of_empty_rows, shard.tells_of_merged_rows = True, options.quotes is None
        if _columns(shard.layout) != _columns(shards[0].layout):
            raise SchemaError(
                f"{shard.file.path} has the columns {listed(_columns(shard.layout), 10)}, but "
                f"{shards[0].file.path} has {listed(_columns(shards[0].layout), 10)}. "
                "Open them apart."
            )
    doubts = [
        (s.file.path, d)
        for s, sample in opened
        if sample
        for d in (sample.doubt, s.layout.doubt)
        if d
    ]
    for path, doubt in (pair for pair in doubts if pair[0] == doubts[0][0]):
        warn(f"{path}: {doubt}")
    schema = _schema(request, shards, options)
    warn_of_partitions(request, schema)
    _record_decisions(request, opened[0], options)
    return CsvSource(with_schema(shards, schema, request), schema, request.damage.mode == "skip")


def _open_all(request: ReadRequest, options: CsvOptions) -> list[_Opened]:
    """If damage is skipped, less the files whose start cannot be read, unless that is all."""

    def attempt(described: tuple[File, Sidecar | None]) -> _Opened | FormatError:
        try:
            shard, sample = _open(*described, options)
        except FormatError as error:
            # What an option settles is no damage.
            if not request.damage.goes_on or remedies_of(error):
                raise
            return error
        return _Opened(shard, sample and sample._replace(rows=[]))

    described = with_sidecars(request)
    results = list(ordered_map(attempt, described, None if len(described) > 1 else 0))
    errors = [result for result in results if isinstance(result, FormatError)]
    if len(errors) == len(results):
        raise errors[0]
    for error in errors:
        request.damage.report(error)
    return [result for result in results if isinstance(result, _Opened)]


def _columns(layout: CsvLayout) -> dict[str, int]:
    margins = set(layout.margins)
    return {n: stop - start for n, (start, stop) in layout.spans.items() if n not in margins}


def _open(file: File, sidecar: Sidecar | None, options: CsvOptions) -> _Opened:
    text = TextFile(file, options.encoding)
    if sidecar and options.label is None and options.image_shape is None:
        return _Opened(_written(text, sidecar), None)
    head = peek(file)[1]
    if head and (kind := other_than_text(head)):
        remedy = ". If it is a workbook, save it as CSV" * (kind.content is Content.ARCHIVE)
        raise FormatError(f"this is not CSV. It is {kind.words}{remedy}.", file.path)
    sample = sample_of(text, options)
    dialect = dataclasses.replace(sample.dialect, is_exact=sidecar is not None)
    layout = layout_of(sample, options, file.path)
    return _Opened(CsvShard(text, None, dialect, layout, options.keep_empty_rows), sample)


def _written(text: TextFile, sidecar: Sidecar) -> CsvShard:
    delimiter, first_line = map(sidecar.details.get, ("delimiter", "first_line"))
    if delimiter not in tuple(DELIMITERS) or not isinstance(first_line, int) or not sidecar.schema:
        raise FormatError("the sidecar is damaged. Restore it, or delete it.", sidecar.path)
    layout = written_layout(sidecar.schema)
    width = max(span.stop for span in layout.spans.values())
    dialect = Dialect(str(delimiter), ".", first_line, width, width, is_exact=True)
    return CsvShard(text, sidecar, dialect, layout)


def _can_adopt(name: str, field: Field, layout: CsvLayout) -> bool:
    start, stop = layout.spans[name]
    size = fixed_size(layout.image.shape) if name == "image" and layout.image else stop - start
    is_shaped = None not in field.shape or field.shape == (None,)
    return is_shaped and field.encoding is None and fixed_size(field.shape) == size


def _schema(request: ReadRequest, shards: list[CsvShard], options: CsvOptions) -> Schema:
    layout = shards[0].layout
    known: Schema = {}
    if images := [shard.layout.image for shard in shards if shard.layout.image]:
        known["image"] = max(images, key=lambda f: (f.dtype.kind == "f", f.dtype.itemsize))
    if written := [shard.sidecar.schema for shard in shards if shard.sidecar]:
        if any(schema != written[0] for schema in written):
            raise SchemaError(
                f"the files at {request.place.path} were written with differing column types or "
                "classes. Open them apart, and join them with concat()."
            )
        known |= written[0]
    asked = request.schema.items()
    known |= {n: f for n, f in asked if n in layout.spans and _can_adopt(n, f, layout)}
    # With an unknown name all are wanted, so that the error about it lists them.
    chosen = set(request.columns or ())
    is_all = not chosen or not chosen <= layout.spans.keys()
    shared = (
        [n for n in layout.spans if all(n in s.layout.spans for s in shards)]
        if layout.margins
        else layout.spans
    )
    wanted = [name for name in shared if is_all or name in chosen]
    if unknown := [name for name in wanted if name not in known]:
        others = _other_splits(request, options)
        known |= inferred_fields(shards, others, unknown, options, request)
    is_image_guessed = bool(images) and not written and "image" not in request.schema
    guessed = frozenset(unknown + ["image"] * is_image_guessed)
    for shard in shards:
        shard.guessed = guessed
    return {name: known[name] for name in wanted if name in known}


def _other_splits(request: ReadRequest, options: CsvOptions) -> list[list[CsvShard]]:
    alone = ReadRequest(request.format, Place(request.place.path, "list", ()), {}, None)
    is_small = sampling.is_small([file for files in request.splits.values() for file in files])
    groups: list[list[CsvShard]] = []
    for files in (files for name, files in request.splits.items() if name != request.split):
        groups.append([])
        for file in files if is_small or request.damage.goes_on else sampling.spread(files):
            # What is wrong with another split is for its own reader to say.
            with contextlib.suppress(FormatError, ValueError):
                groups[-1].append(_open(*sidecars_of(alone, [file])[0], options).shard)
    return groups


def _record_decisions(request: ReadRequest, opened: _Opened, options: CsvOptions) -> None:
    (shard, sample), reasons = opened, request.decisions.reasons
    if sample is None:
        return
    dialect, layout = shard.dialect, shard.layout
    if options.delimiter is None and dialect.delimiter != ",":
        reasons["delimiter"] = f"{dialect.delimiter!r}, which divides the first rows most evenly"
    if sample.title is not None:
        reasons["title"] = f"{sample.title!r:.60} stands above the table, and is passed over"
    if options.header is None and sample.header is None:
        reasons["header"] = "none, since the first row has numbers"
    if options.decimal is None and dialect.decimal == ",":
        reasons["decimal sign"] = "a comma, as the numbers show"
    if options.image_shape is None and layout.image:
        why = (
            "the header numbers them"
            if sample.header
            else "there is no header, and they are a square"
        )
        reasons["image"] = f"{fixed_size(layout.image.shape)} cells of a row, since {why}"
    if options.label is None and not sample.header and "label" in layout.spans:
        reasons["label"] = f"cell {layout.spans['label'].stop}, which is unlike the pixels"
    if shard.empty_line:
        reasons["empty rows"] = f"left out, the first in line {shard.empty_line}"
