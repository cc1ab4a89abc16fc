"""Copying the intact records out of damaged TFRecord files."""

import os

from feedmill.errors import FormatError
from feedmill.formats.damage import Report
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.reading import discover
from feedmill.formats.split_names import choose_split
from feedmill.formats.tfrecord.metadata import Described, groups_of
from feedmill.formats.tfrecord.reading import check
from feedmill.formats.tfrecord.recovery import Damage, intact_records
from feedmill.formats.tfrecord.shard import Shard
from feedmill.formats.tfrecord.writing import check_compression, output_set
from feedmill.storage.compression import chosen_compression
from feedmill.storage.files import File
from feedmill.storage.output import Sink
from feedmill.storage.places import PathArgument, Paths, as_output
from feedmill.storage.unpacked import seekable


def salvage(
    damaged: Paths, destination: PathArgument, *, split: str | None = None, overwrite: bool = False
) -> Report:
    """Write every intact record to one file. The report counts them, and lists what was lost."""
    place, _, splits = discover(damaged, "tfrecord")
    chosen, path = choose_split(split, splits, place.path), as_output(destination)
    compression = chosen_compression(None, path)
    check_compression(compression)
    inputs = {os.path.realpath(file.address) for file in splits[chosen]}
    with output_set(path, overwrite) as output, Sink(output.draft(path), compression) as sink:
        if inputs & set(map(os.path.realpath, output.earlier)):
            raise ValueError(f"{path} would replace the damaged data itself; choose another name")

        def copy(shard: Shard, damage: Damage) -> None:
            content = seekable(shard.file, shard.compression, up_to_damage=True)
            for records in intact_records(content, damage):
                sink.write(records.buffer)

        report = check(ReadRequest(place, splits, chosen, {}, None, "raise"), copy)
        if report.problems and not report.records:
            raise report.problems[0]
        written, described = sink.finish(), _shared_description(splits[chosen])
        if described:
            schema, stored = described.schema, described.stored
            encodings = {n: f.encoding for n, f in stored.items() if f != schema[n]}
            output.publish(
                "tfrecord", schema, [(written, report.records)], {"encodings": encodings}
            )
        else:
            output.publish_bare()
    return report


def _shared_description(files: list[File]) -> Described | None:
    """Without it, the copy would lose its shapes, types and class names."""
    try:
        first, *others = groups_of(files)
    except FormatError:
        return None
    return None if others else first.described
