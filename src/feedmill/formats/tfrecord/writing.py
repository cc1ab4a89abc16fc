"""Writing a set of TFRecord files and its sidecar."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Generator, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from feedmill.core.columns import Batch, row_count
from feedmill.core.field import IMAGE_ENCODINGS, Schema
from feedmill.core.fitting import missing_rows
from feedmill.core.source import WHOLE, Cuts
from feedmill.errors import SchemaError
from feedmill.formats.finding import output_path
from feedmill.formats.protocol import WriteInput, WriteRequest
from feedmill.formats.sidecar import OutputSet
from feedmill.formats.tfrecord.encoding import Encoded, encode_batch, stored_field
from feedmill.formats.tfrecord.framing import read_blocks
from feedmill.kernels.codes import HEADER_SIZE, Array, Ints
from feedmill.storage import shards
from feedmill.storage.compression import SUFFIXES
from feedmill.storage.output import Draft, Sink, Written
from feedmill.storage.volumes import volume_of

_Piece = tuple[Array, Ints]  # Records end to end, and their bounds.


class _Finished(NamedTuple):
    """Shards with their numbers of records, and how each column went into them."""

    files: list[tuple[Written, int]]
    stored: Schema


def check_compression(compression: str | None) -> None:
    # TensorFlow cannot read zstd either, but it is what people ask for when speed matters more.
    if compression not in (None, "gzip", "zlib", "zstd"):
        raise ValueError(f"TensorFlow cannot read {compression}; use compression='gzip' or 'zlib'")


def output_set(path: str, overwrite: bool) -> OutputSet:
    """A file and a set of shards under one name would be taken for each other."""
    folder, name = os.path.split(path)
    present = volume_of(path).names_in(folder)
    earlier = [os.path.join(folder, shard) for shard in shards.members(name, present)]
    return OutputSet(path, overwrite, [path, *earlier])


def write(data: WriteInput, request: WriteRequest) -> list[str]:
    check_compression(request.compression)
    path = output_path(
        request, "tfrecord", ".tfrecord" + SUFFIXES.get(request.compression or "", "")
    )
    data.may_widen = True
    paths = shards.shard_paths(path, request.shards) if request.shards else [path]
    with output_set(path, request.overwrite) as output:
        drafts = [output.draft(path) for path in paths]
        total = data.length() if len(drafts) > 1 else 0
        if total is None:
            parts = [_write_stream(data, drafts, output.scratch(path), request.compression)]
        else:
            job = functools.partial(_write_shards, drafts, total, request.compression)
            parts = data.share_out(job, len(drafts))
        files = [file for part in parts for file in part.files]
        for draft, (written, _) in zip(drafts, files, strict=True):
            output.check_arrived(draft, written)
        stored: Schema = {}
        for part in parts:
            _note(stored, part.stored)
        schema, encodings = _described(data.schema, stored)
        details = {"encodings": encodings} | ({"split": request.split} if request.split else {})
        return output.publish("tfrecord", schema, files, details)


def _equal_runs(total: int, count: int) -> Cuts:
    return Cuts([total * number // count for number in range(count)])


def _write_shards(
    drafts: list[Draft], total: int, compression: str | None, data: WriteInput, numbers: range
) -> _Finished:
    """Some of the shards, in one pass. Their bytes do not depend on which come together."""
    cuts = _equal_runs(total, len(drafts)).part(numbers)
    stored: Schema = {}
    with contextlib.closing(_encoded(data, cuts, stored)) as pieces:
        files = list(_divided(pieces, drafts[numbers.start : numbers.stop], cuts, compression))
    return _Finished(files, stored)


def _write_stream(
    data: WriteInput, drafts: list[Draft], scratch: Draft, compression: str | None
) -> _Finished:
    stored: Schema = {}
    with contextlib.closing(_encoded(data, WHOLE, stored)) as encoded:
        total, pieces = _spooled(encoded, scratch)
    files = list(_divided(pieces, drafts, _equal_runs(total, len(drafts)), compression))
    return _Finished(files, stored)


def _encoded(data: WriteInput, cuts: Cuts, stored: Schema) -> Generator[_Piece]:
    """The records, noting in `stored` how each column went into them."""

    def encode(batch: Batch, first: int) -> Encoded:
        return encode_batch(batch, data.schema, data.encoded, row_count(batch))

    with contextlib.closing(data.batches(encode, cuts)) as batches:
        for records, bounds, fields in batches:
            _note(stored, fields)
            yield records, bounds


def _note(stored: Schema, later: Schema) -> None:
    for name, field in later.items():
        before = stored.get(name, field)
        if before.dtype == field.dtype and before.encoding != field.encoding:
            raise SchemaError(
                f"column {name!r} was stored as {before!r:.100}, but later rows need "
                f"{field!r:.100}. Choose its encoding with schema=."
            )
    stored.update(later)


def _described(schema: Schema, stored: Schema) -> tuple[Schema, dict[str, str]]:
    """The schema that `open` gives back, and the encodings that it does not mention."""
    described, encodings = {}, {}
    for name, field in schema.items():
        own = stored.get(name) or stored_field(name, field, missing_rows(field, 0))
        shown = own.encoding if own.encoding in IMAGE_ENCODINGS else field.encoding
        described[name] = dataclasses.replace(own, encoding=shown)
        if own.encoding and not shown:
            encodings[name] = own.encoding
    return described, encodings


def _spooled(pieces: Iterator[_Piece], scratch: Draft) -> tuple[int, Iterator[_Piece]]:
    """Count a stream by writing it aside: shards are equal runs, so they need the total first."""
    total = 0
    with Sink(scratch, durable=False) as sink:
        for records, bounds in pieces:
            sink.write(records)
            total += len(bounds) - 1
        sink.finish()
    blocks = read_blocks(scratch.file(), None)
    return total, (
        (b.records.buffer, np.append(b.records.starts - HEADER_SIZE, b.end() - b.base))
        for b in blocks
    )


def _divided(
    pieces: Iterator[_Piece], drafts: list[Draft], cuts: Cuts, compression: str | None
) -> Iterator[tuple[Written, int]]:
    """Fill each draft with its run of the records. The last takes all that remain."""
    ends = [*cuts.starts, 2**63]
    records, bounds = np.empty(0, np.uint8), np.zeros(1, np.int64)
    for draft, (start, stop) in zip(drafts, pairwise(ends), strict=True):
        written = 0
        with Sink(draft, compression) as sink:
            while written < stop - start:
                if len(bounds) == 1:
                    if (piece := next(pieces, None)) is None:
                        break
                    records, bounds = piece
                count = min(len(bounds) - 1, stop - start - written)
                sink.write(records[bounds[0] : bounds[count]])
                bounds, written = bounds[count:], written + count
            yield sink.finish(), written
