"""Finding arrays, and telling from their names which column of which split each is."""

import functools
import re
from typing import NamedTuple

import numpy as np

from feedmill.core.field import Field, Schema, listed, require_columns
from feedmill.core.fitting import widened
from feedmill.core.source import Source
from feedmill.errors import FormatError, SchemaError, warn
from feedmill.formats.finding import by_split, split_of
from feedmill.formats.numpy.arrays import MAGIC, StoredArray
from feedmill.formats.numpy.source import Blobs, NumpySource, Rows, Runs, offsets_key, varying_axes
from feedmill.formats.protocol import ReadRequest, Splits
from feedmill.formats.sidecar import Sidecar, read_sidecar
from feedmill.formats.split_names import split_in
from feedmill.storage import archives
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place

_IMAGE_WORDS = ("x", "images", "image", "imgs", "img", "data")
_LABEL_WORDS = ("y", "labels", "label", "targets", "target")
_CLASS_KEYS = ("classes", "class_names", "label_names")


class _Entry(NamedTuple):
    """An array in a file."""

    file: File
    split: str | None  # As its key in an .npz says.
    name: str
    is_named: bool  # Whether `name` was chosen for the array alone, and so is to be kept.


def find(place: Place) -> Splits:
    named: list[tuple[str | None, File]] = []
    for file in _numpy_files(place):
        try:
            inner = dict.fromkeys(entry.split for entry in _entries(file) if entry.split)
        except FormatError:  # Reading reports it.
            inner = {}
        named += [(split, file) for split in inner or [split_of(file, place)]]
    # Files that hold several splits cannot be one dataset, even in a list.
    holds_several = len({file for _, file in named}) < len(named)
    return by_split(Place(place.path, "pattern", ()) if holds_several else place, named)


def _has_suffix(file: File) -> bool:
    return without_suffix(file.name).lower().endswith((".npy", ".npz"))


def _numpy_files(place: Place) -> list[File]:
    is_zip = place.is_archive and archives.archive_kind(place.stored[0]) == "zip"
    if is_zip and (_has_suffix(place.stored[0]) or {f.name[-4:] for f in place.files} == {".npy"}):
        return [place.stored[0]]
    is_chosen = place.kind in ("file", "list") and not place.is_archive
    return [f for f in place.files if _has_suffix(f) or (is_chosen and peek(f)[1][:6] == MAGIC)]


def _members(file: File) -> dict[str, File] | None:
    """An .npz's arrays by key, or None for any other file."""
    if archives.archive_kind(file) != "zip":
        return None
    inside = ((member.path[len(file.path) + 1 :], member) for member in archives.members(file))
    return {key.removesuffix(".npy"): member for key, member in inside if key.endswith(".npy")}


def _without_split(name: str) -> str:
    words = re.split(r"([-_./ ]+)", name)
    for place in reversed(range(0, len(words), 2)):
        if words[place].isalnum() and split_in(words[place]) and not words[place][-1].isdigit():
            del words[max(0, place - 1) : max(2, place + 1)]
            break
    return "".join(words)


def _entries(file: File) -> list[_Entry]:
    members = _members(file)
    if members is None or list(members) == ["arr_0"]:
        stem = re.sub(r"(?i)\.np[yz]$", "", without_suffix(file.name))
        name = _without_split(re.sub(r"(^|[-_.])\d+(-of-\d+)?$", "", stem))  # Parts of one array.
        return [_Entry(members["arr_0"] if members else file, None, name, False)]
    bare = {key: _without_split(key) for key in members if key not in _CLASS_KEYS}
    spoken = [name for key, name in bare.items() if name != key]
    # One key that speaks of a split, such as `test_score`, does not make splits.
    is_divided = len(set(spoken)) < len(spoken) or len(spoken) == len(bare) > 1
    if not is_divided or file.sibling(file.name + SIDECAR_SUFFIX):
        return [_Entry(member, None, key, True) for key, member in members.items()]
    return [
        _Entry(
            member, split_in(key) if bare.get(key, key) != key else None, bare.get(key, key), False
        )
        for key, member in members.items()
    ]


def read(request: ReadRequest) -> Source:
    sidecars = [read_sidecar([file], file.name, "numpy") for file in request.files]
    if all(sidecars):
        parts, schema = _written(request, list(filter(None, sidecars)))
    else:
        parts, schema = _found(request)
    source = NumpySource(parts, schema, request.place.path)
    if len(set(source.lengths().values())) > 1 and not _is_cut(request):
        lengths = ", ".join(f"{name!r} has {count}" for name, count in source.lengths().items())
        raise SchemaError(
            f"{request.place.path}: the arrays must have the same number of rows, but {lengths}. "
            "Choose those that belong together with columns=."
        )
    return source


def _is_cut(request: ReadRequest) -> bool:
    plain = (f for f in request.files if request.on_error == "skip" and _members(f) is None)
    return any(StoredArray(file).keep_whole_rows() for file in plain)


def _wanted(request: ReadRequest, names: list[str]) -> list[str]:
    require_columns(request.columns or (), names)
    return [name for name in names if request.columns is None or name in request.columns]


def _written(request: ReadRequest, sidecars: list[Sidecar]) -> tuple[dict[str, list[Rows]], Schema]:
    if any(sidecar.schema != sidecars[0].schema for sidecar in sidecars):
        return _side_by_side(request, sidecars)
    schema = {name: sidecars[0].schema[name] for name in _wanted(request, list(sidecars[0].schema))}
    parts: dict[str, list[Rows]] = {name: [] for name in schema}
    for file, sidecar in zip(request.files, sidecars, strict=True):
        members = _members(file)
        for name in schema:
            parts[name].append(_assembled(file, members, sidecar, name))
    return parts, schema


def _side_by_side(
    request: ReadRequest, sidecars: list[Sidecar]
) -> tuple[dict[str, list[Rows]], Schema]:
    pairs = zip(request.files, sidecars, strict=True)
    owners = [(name, file, sidecar) for file, sidecar in pairs for name in sidecar.schema]
    wanted = _wanted(request, [name for name, _, _ in owners])
    if len(set(wanted)) < len(wanted):
        raise SchemaError(
            f"the files at {request.place.path} were written with differing columns. Open them "
            "apart, and join them with concat()."
        )
    chosen = [owner for owner in owners if owner[0] in wanted]
    parts = {name: [_assembled(file, _members(file), s, name)] for name, file, s in chosen}
    return parts, {name: sidecar.schema[name] for name, _, sidecar in chosen}


def _assembled(file: File, members: dict[str, File] | None, sidecar: Sidecar, name: str) -> Rows:
    field, keys = sidecar.schema[name], sidecar.details.get("arrays")
    key = str(keys.get(name)) if isinstance(keys, dict) else name

    def array(key: str) -> StoredArray:
        if members is not None and key not in members:
            raise FormatError(f"it lacks the array {key!r}, which its sidecar names.", file.path)
        stored = StoredArray(file if members is None else members[key])
        stored.check()
        return stored

    levels = varying_axes(field)
    rows: Rows = array(key)
    if field.dtype is bytes:
        rows = Blobs(Runs(rows, array(offsets_key(key, levels))), field.shape[levels:])
    for level in reversed(range(levels)):
        rows = Runs(rows, array(offsets_key(key, level)))
    sidecar.check_records(file, len(rows))
    return rows


def _found(request: ReadRequest) -> tuple[dict[str, list[Rows]], Schema]:
    """The columns of files that another tool wrote."""
    arrays: dict[str, list[StoredArray]] = {}
    fixed, passed_over, classes = set(), [], None
    for file in request.files:
        entries = _entries(file)
        is_divided = any(entry.split for entry in entries)
        for entry in (entry for entry in entries if entry.split in (None, request.split)):
            array = StoredArray(entry.file)
            is_names = array.dtype.kind == "U" and len(array.shape) == 1
            if entry.name in _CLASS_KEYS and is_names and len(entries) + len(request.files) > 2:
                array.check()
                classes = array.take(np.arange(len(array))).tolist()
            elif (not array.shape and not array.dtype.hasobject) or (
                is_divided and not entry.split
            ):
                passed_over.append(entry.name)
            else:
                arrays.setdefault(entry.name, []).append(array)
                fixed |= {entry.name} if entry.is_named else set()
    if not arrays:
        raise FormatError("there is no array here with an axis of rows.", request.place.path)
    names = _column_names(arrays, fixed)
    wanted = _wanted(request, list(names))
    if passed_over and request.columns is None:
        warn(
            f"{request.place.path}: left out {listed(passed_over)}, which are single values or "
            "belong to no split. Pass columns= to silence this."
        )
    schema = {name: _field(request, name, arrays[names[name]], names[name]) for name in wanted}
    if classes and "label" in schema and schema["label"].dtype not in (str, bytes):
        schema["label"] = Field(schema["label"].dtype, schema["label"].shape, classes=classes)
    elif classes and request.columns is None:
        warn(f"{request.place.path}: left out the class names, since no column is called 'label'.")
    return {name: list(arrays[names[name]]) for name in schema}, schema


def _column_names(arrays: dict[str, list[StoredArray]], fixed: set[str]) -> dict[str, str]:
    """The array of each column. Images and their labels get the usual names, and come first."""
    last_words = {name: re.split(r"[-_./ ]", name.lower())[-1] for name in arrays.keys() - fixed}
    pictures = [
        name
        for name, word in last_words.items()
        if (word in _IMAGE_WORDS or len(arrays) == 1) and _is_images(arrays[name][0])
    ]
    labels = [name for name, word in last_words.items() if word in _LABEL_WORDS]
    usual = {}
    if len(pictures) == 1 and ("image" not in arrays or pictures == ["image"]):
        usual["image"] = pictures[0]
        if len(labels) == 1 and ("label" not in arrays or labels == ["label"]):
            usual["label"] = labels[0]
    return usual | {name or "data": name for name in arrays if name not in usual.values()}


def _is_images(array: StoredArray) -> bool:
    is_shaped = len(array.shape) == 3 or (len(array.shape) == 4 and array.shape[3] <= 4)
    return is_shaped and array.dtype == np.uint8


def _field(request: ReadRequest, name: str, arrays: list[StoredArray], own_name: str) -> Field:
    for array in arrays:
        can_skip = request.on_error == "skip" and len(arrays) == 1 and array.shape
        if can_skip and not array.dtype.hasobject and (lost := array.keep_whole_rows()):
            warn(f"{array.file.path} is cut short: skipped its last {lost:,} rows.")
        array.check()
    if len({array.shape[1:] for array in arrays}) > 1:
        shapes = listed(dict.fromkeys(array.shape[1:] for array in arrays), 5)
        raise SchemaError(f"{request.place.path}: the rows of {name!r} differ in shape: {shapes}.")
    field = functools.reduce(widened, (Field(array.dtype, array.shape[1:]) for array in arrays))
    is_number = field.shape in ((), (1,)) and arrays[0].dtype.kind in "iu"
    return Field("int64") if name == "label" != own_name and is_number else field
