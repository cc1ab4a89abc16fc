"""The metadata in a TensorFlow Datasets folder: dataset_info.json and features.json.

Nested keys are joined with "/", tensors are flattened, and a sequence's steps lie end to end.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from feedmill import limits
from feedmill.core.field import Field, Schema, Shape
from feedmill.errors import FormatError, warn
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
_REMEDY = "Restore it, or move it away to read the shards by themselves."
_MOST_UNNAMED_CLASSES = 100_000
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)


class Listed(NamedTuple):
    split: str
    records: int
    format: str


class Info(NamedTuple):
    path: str
    shards: dict[str, Listed]  # By file name.


def info_listing(files: Sequence[File]) -> Info | None:
    """The dataset_info.json beside a set of shards, if it lists them all."""
    info = _read_info(files[0])
    return info if info and all(file.name in info.shards for file in files) else None


def listed_as(files: Sequence[File]) -> Listed | None:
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


def _read_info(near: File) -> Info | None:
    file = near.sibling(INFO)
    if file is None:
        return None
    content = read_json(file, _REMEDY)
    # Other tools write files of this name too.
    if "name" not in content or not isinstance(content.get("splits"), list):
        return None
    try:
        return Info(file.path, dict(_shards(content)))
    except _MALFORMED as error:
        raise FormatError(f"the splits cannot be read ({error!r}). {_REMEDY}", file.path) from None


def _shards(content: dict[str, Any]) -> Iterator[tuple[str, Listed]]:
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
            yield name, Listed(str(split["name"]), int(length), format)


class _UnsupportedError(Exception):
    pass


def read_features(near: File) -> Schema | None:
    """The schema, or None if it must be inferred from the records."""
    file = near.sibling("features.json")
    if file is None:
        return None
    try:
        return dict(sorted(_fields(read_json(file, _REMEDY), (), (), file, 0), key=lambda f: f[0]))
    except (*_MALFORMED, _UnsupportedError) as error:
        warn(
            f"{file.path} describes something that feedmill does not know ({error}), so the "
            "schema is inferred from the records. Give shapes and class names with schema=."
        )
        return None


def _fields(
    node: dict[str, Any], path: tuple[str, ...], steps: Shape, file: File, depth: int
) -> Iterator[tuple[str, Field]]:
    if depth > limits.NESTING:
        raise _UnsupportedError(f"features nested more than {limits.NESTING} deep")
    if "featuresDict" in node:
        for name, child in node["featuresDict"].get("features", {}).items():
            yield from _fields(child, (*path, name), steps, file, depth + 1)
    elif "sequence" in node:
        sequence = node["sequence"]
        length = _shape({"dimensions": [sequence.get("length", -1)]})
        yield from _fields(sequence["feature"], path, (*steps, *length), file, depth + 1)
    elif None in steps[1:] or (len(steps) > 1 and None in steps):
        raise _UnsupportedError(f"sequences inside sequences at {'/'.join(path)!r}")
    else:
        yield "/".join(path), _field(node, path, steps, file)


def _shape(shape: dict[str, Any]) -> Shape:
    return tuple(None if int(side) < 0 else int(side) for side in shape.get("dimensions", []))


def _field(node: dict[str, Any], path: tuple[str, ...], steps: Shape, file: File) -> Field:
    if "text" in node:
        return Field(str, steps)
    if "classLabel" in node:
        return Field("int64", steps, classes=_classes(node["classLabel"], path, file))
    if "image" in node and node["image"].get("dtype", "uint8") in ("uint8", "uint16"):
        image = node["image"]
        shape = _shape(image.get("shape", {})) or (None, None, 3)
        encoding = "jpeg" if image.get("encodingFormat") == "jpeg" else "png"
        return Field(image.get("dtype", "uint8"), (*steps, *shape), encoding=encoding)
    if "boundingBox" in node or node.get("pythonClassName", "").endswith(".BBoxFeature"):
        return Field("float32", (*steps, 4))
    tensor = node.get("tensor")
    if tensor is not None and tensor.get("encoding", "none") in ("none", "bytes"):
        shape = (*steps, *_shape(tensor.get("shape", {})))
        if None not in shape[1:]:
            dtype = bytes if tensor["dtype"] in ("string", "object") else tensor["dtype"]
            return Field(
                dtype, shape, encoding="raw" if tensor.get("encoding") == "bytes" else None
            )
    raise _UnsupportedError(f"{node.get('pythonClassName', 'a feature')} at {'/'.join(path)!r}")


def _classes(label: dict[str, Any], path: tuple[str, ...], near: File) -> list[str] | None:
    file = near.sibling("-".join(path).replace("/", ".") + ".labels.txt")
    if file is None or file.size > limits.METADATA_BYTES:
        count = int(label.get("numClasses", 0))  # With no names, TFDS calls classes by number.
        return list(map(str, range(count))) if 0 < count <= _MOST_UNNAMED_CLASSES else None
    return [line.strip() for line in file.read().decode("utf-8-sig").split("\n") if line.strip()]
