"""A TensorFlow Datasets folder's dataset_info.json: its splits, their shards and their lengths."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from feedmill.errors import FormatError
from feedmill.formats.finding import by_split, files_named, sets_of, with_splits
from feedmill.formats.protocol import Splits
from feedmill.formats.shard import Shard
from feedmill.formats.sidecar import read_json
from feedmill.storage.files import File
from feedmill.storage.places import Place
from feedmill.storage.shards import ShardName

INFO = "dataset_info.json"
metadata_files = files_named(r"dataset_info\.json|features\.json|.*\.labels\.txt")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_FILE_FORMATS = ("tfrecord", "array_record")  # One folder may hold the same shards in both.
REMEDY = "Restore it, or move it away to read the shards by themselves."
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)


class ListedShard(NamedTuple):
    split: str
    records: int
    format: str


class DatasetInfo(NamedTuple):
    path: str
    shards: dict[str, ListedShard]  # By file name.


def info_listing(files: Sequence[File]) -> DatasetInfo | None:
    """The dataset_info.json beside a set of shards, if it lists them all."""
    info = _read_info(files[0])
    return info if info and all(file.name in info.shards for file in files) else None


def listed_as(files: Sequence[File]) -> ListedShard | None:
    """The split and the format of a set of shards. Reading reports a damaged dataset_info.json."""
    try:
        info = info_listing(files)
    except FormatError:
        return None
    return info.shards[files[0].name] if info else None


def splits_of(files: Sequence[File], place: Place) -> Splits:
    """Files by the split that dataset_info.json gives them, or else by the usual rules."""
    named: list[tuple[str | None, File]] = []
    for members in sets_of(files):
        listed = listed_as(members)
        named += [(listed.split, f) for f in members] if listed else with_splits(members, place)
    return by_split(place, named)


def promise_lengths(shards: Sequence[Shard]) -> None:
    by_file = {shard.file: shard for shard in shards}
    for files in sets_of(list(by_file)):
        if info := info_listing(files):
            for file in files:
                by_file[file].promise(info.shards[file.name].records, info.path)


def _read_info(near: File) -> DatasetInfo | None:
    file = near.sibling(INFO)
    if file is None:
        return None
    content = read_json(file, REMEDY)
    # Other tools write files of this name too.
    if "name" not in content or not isinstance(content.get("splits"), list):
        return None
    try:
        return DatasetInfo(file.path, dict(_shards(content)))
    except MALFORMED as error:
        raise FormatError(f"the splits cannot be read ({error!r}). {REMEDY}", file.path) from None


def _shards(content: dict[str, Any]) -> Iterator[tuple[str, ListedShard]]:
    for split in content["splits"]:
        lengths = split.get("shardLengths", [])
        for (number, length), format in itertools.product(enumerate(lengths), _FILE_FORMATS):
            x_of_y = ShardName("", number, len(lengths), "").name[1:]
            words = {
                "DATASET": content["name"],
                "SPLIT": split["name"],
                "FILEFORMAT": format,
                "SHARD_X_OF_Y": x_of_y,
                "SHARD_INDEX": x_of_y.partition("-")[0],
                "NUM_SHARDS": x_of_y.rpartition("-")[2],
            }
            name = split.get("filepathTemplate") or _TEMPLATE
            if "{FILEFORMAT}" not in name and format != content.get("fileFormat", "tfrecord"):
                continue
            for word, value in words.items():
                name = name.replace(f"{{{word}}}", value)
            if not 0 <= int(length) < 2**48:
                raise ValueError(f"a shard of {length} records")
            yield name, ListedShard(str(split["name"]), int(length), format)
