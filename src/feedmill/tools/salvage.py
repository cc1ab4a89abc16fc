"""Copying the intact records out of damaged TFRecord files."""

import os

from feedmill.errors import FormatError
from feedmill.formats.damage import DamageLog, Report
from feedmill.formats.discovery import discover
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard_writing import output_set
from feedmill.formats.split_names import choose_split
from feedmill.formats.tfrecord.schemas import DeclaredSchema, declared_by_set
from feedmill.formats.tfrecord.shard import RecordShard
from feedmill.formats.tfrecord.source import open_shards
from feedmill.formats.tfrecord.writing import check_compression
from feedmill.kernels.codes import FOOTER_SIZE, HEADER_SIZE
from feedmill.storage.compression import chosen_compression
from feedmill.storage.output import Sink
from feedmill.storage.places import PathArgument, Paths, as_output


def salvage(
    damaged: Paths, destination: PathArgument, *, split: str | None = None, overwrite: bool = False
) -> Report:
    """Write every intact record to one file. The report counts them, and lists what was lost."""
    place, format, splits = discover(damaged, "tfrecord")
    chosen, path = choose_split(split, splits, place.path), as_output(destination)
    compression = chosen_compression(None, path)
    check_compression(compression)
    inputs = {os.path.realpath(file.address) for file in splits[chosen]}
    with output_set(path, overwrite) as output, Sink(output.draft(path), compression) as sink:
        if inputs & set(map(os.path.realpath, output.earlier)):
            raise ValueError(f"{path} would replace the damaged data itself; choose another name")
        request = ReadRequest(format, place, splits, chosen, damage=DamageLog("list"))
        shards, count = open_shards(request), 0
        for shard in shards:
            for buffer, starts, sizes in shard.sound_records():
                sink.write(buffer[starts[0] - HEADER_SIZE : starts[-1] + sizes[-1] + FOOTER_SIZE])
                count += len(starts)
        report = Report(count, request.damage.problems)
        if report.problems and not report.records:
            raise report.problems[0]
        written, declared = sink.finish(), _shared_description(shards)
        if declared:
            schema, stored = declared.schema, declared.stored
            encodings = {n: f.encoding for n, f in stored.items() if f != schema[n]}
            output.publish("tfrecord", schema, [(written, count)], {"encodings": encodings})
        else:
            output.publish_bare()
    return report


def _shared_description(shards: list[RecordShard]) -> DeclaredSchema | None:
    """Without it, the copy would lose its shapes, types and class names."""
    try:
        first, *others = declared_by_set(shards)
    except FormatError:
        return None
    is_partial = first and first.features and (first.assemblies or first.features.unknown)
    return None if others or is_partial else first
