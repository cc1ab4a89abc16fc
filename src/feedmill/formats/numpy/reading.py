"""Finding arrays, and telling from their names which column of which split each is."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedmill.core.field import Field, Schema, listed, require_columns
from feedmill.core.fitting import widened
from feedmill.core.source import Source
from feedmill.core.zipped import ZippedSource
from feedmill.errors import FormatError, SchemaError, warn
from feedmill.formats.damage import DamageLog
from feedmill.formats.finding import by_split, is_worth_a_look, with_splits
from feedmill.formats.numpy.arrays import MAGIC, NpyArray
from feedmill.formats.numpy.columns import (
    AssembledColumn,
    BytesRows,
    RaggedRows,
    Rows,
    offsets_key,
    varying_axes,
)
from feedmill.formats.opening import Described, checked, with_sidecars
from feedmill.formats.protocol import ReadRequest, Splits
from feedmill.formats.shard import Shard
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.split_names import split_in
from feedmill.storage import archives
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place
from feedmill.storage.shards import set_name

_Parts = dict[str, Sequence[Shard]]  # Each column's, end to end.
_IMAGE_WORDS = ("x", "images", "image", "imgs", "img", "data")
_LABEL_WORDS = ("y", "labels", "label", "targets", "target")
_CLASS_KEYS = ("classes", "class_names", "label_names")


class _NamedArray(NamedTuple):
    """An array in a file."""

    file: File
    split: str | None  # As its key in an .npz says.
    name: str
    is_named: bool  # Whether `name` was chosen for the array alone, and so is to be kept.


def find(place: Place) -> Splits:
    pairs: list[tuple[str | None, File]] = []
    for outer, file in with_splits(_numpy_files(place), place):
        try:
            inner = dict.fromkeys(named.split for named in _arrays_in(file) if named.split)
        except FormatError:  # Reading reports it.
            inner = {}
        pairs += [(split, file) for split in inner or [outer]]
    # Files that hold several splits cannot be one dataset, even in a list.
    holds_several = len({file for _, file in pairs}) < len(pairs)
    return by_split(Place(place.path, "pattern", ()) if holds_several else place, pairs)


def _has_suffix(file: File) -> bool:
    return without_suffix(file.name).lower().endswith((".npy", ".npz"))


def _numpy_files(place: Place) -> list[File]:
    is_zip = place.is_archive and archives.archive_kind(place.stored[0]) == "zip"
    if is_zip and (_has_suffix(place.stored[0]) or {f.name[-4:] for f in place.files} == {".npy"}):
        return [place.stored[0]]
    is_chosen = place.kind in ("file", "list") and not place.is_archive
    return [
        f
        for f in place.files
        if _has_suffix(f) or (is_chosen and is_worth_a_look(f, place) and peek(f)[1][:6] == MAGIC)
    ]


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


def _arrays_in(file: File) -> list[_NamedArray]:
    members = _members(file)
    if members is None or list(members) == ["arr_0"]:
        stem = re.sub(r"(?i)\.np[yz]$", "", without_suffix(file.name))
        name = _without_split(re.sub(r"(^|[-_.])\d+(-of-\d+)?$", "", stem))  # Parts of one array.
        return [_NamedArray(members["arr_0"] if members else file, None, name, False)]
    bare = {key: _without_split(key) for key in members if key not in _CLASS_KEYS}
    spoken = [name for key, name in bare.items() if name != key]
    # One key that speaks of a split, such as `test_score`, does not make splits.
    is_divided = len(set(spoken)) < len(spoken) or len(spoken) == len(bare) > 1
    if not is_divided or any(
        file.sibling(n + SIDECAR_SUFFIX) for n in {file.name, set_name(file.name)}
    ):
        return [_NamedArray(member, None, key, True) for key, member in members.items()]
    return [
        _NamedArray(
            member, split_in(key) if bare.get(key, key) != key else None, bare.get(key, key), False
        )
        for key, member in members.items()
    ]


def read(request: ReadRequest) -> Source:
    described = _without_damaged_archives(with_sidecars(request), request)
    files = [file for file, _ in described]
    written = [(file, sidecar) for file, sidecar in described if sidecar]
    parts, schema = (
        _written(request, written) if len(written) == len(described) else _found(request, files)
    )
    declared = {name: sum(part.count() for part in own) for name, own in parts.items()}
    source = ZippedSource([ShardedSource(parts[name], {name: schema[name]}) for name in schema])
    if len(set(declared.values())) > 1:
        lengths = ", ".join(f"{name!r} has {count}" for name, count in declared.items())
        raise SchemaError(
            f"{request.place.path}: the arrays must have the same number of rows, but {lengths}. "
            "Choose those that belong together with columns=."
        )
    request.damage.rows_left_out += min(declared.values()) - len(source)
    source.prefers_scan = False  # Arrays have no blocks, and their saved states rely on that.
    return source


def _without_damaged_archives(described: Described, request: ReadRequest) -> Described:
    """A whole .npz can be skipped where each holds all the columns of its rows."""
    if not request.damage.goes_on or len(described) == 1:
        return described
    sound, faults, keys = Described(), [], set()
    for file, sidecar in described:
        try:
            members = _members(file)
            for member in (members or {}).values():
                faults += NpyArray(member).recover(afresh=True)
        except FormatError as error:
            faults.append(error)
        if not (faults and str(faults[-1].path).startswith(file.path)):
            sound.append((file, sidecar))
            keys.add(frozenset(members or ()))
    if len(keys) != 1 or not keys.pop() - {"arr_0"}:
        return described
    for fault in faults:
        request.damage.report(fault)
    return sound


def _checked(arrays: Sequence[NpyArray], request: ReadRequest) -> None:
    """Only the last part of a column may lose rows, or the others would shift against theirs."""
    for array in arrays:
        array.check_type()
    checked(arrays[:-1], dataclasses.replace(request, damage=DamageLog()))
    checked(arrays[-1:], request, may_drop=False)


def _wanted(request: ReadRequest, names: list[str]) -> list[str]:
    require_columns(request.columns or (), names)
    return [name for name in names if request.columns is None or name in request.columns]


def _written(request: ReadRequest, written: list[tuple[File, Sidecar]]) -> tuple[_Parts, Schema]:
    """Files with the same columns lie end to end, and those with other columns side by side."""
    owners: dict[str, list[tuple[File, Sidecar]]] = {}
    for file, sidecar in written:
        for name in sidecar.schema:
            owners.setdefault(name, []).append((file, sidecar))
    owners = {name: owners[name] for name in _wanted(request, list(owners))}
    if any(sidecar.schema != own[0][1].schema for own in owners.values() for _, sidecar in own):
        raise SchemaError(
            f"the files at {request.place.path} were written with differing columns. Open them "
            "apart, and join them with concat()."
        )
    members = {file: _members(file) for file, _ in written}
    parts: _Parts = {
        name: [
            _assembled(request, file, members[file], sidecar, name, file is own[-1][0])
            for file, sidecar in own
        ]
        for name, own in owners.items()
    }
    return parts, {name: own[0][1].schema[name] for name, own in owners.items()}


def _assembled(
    request: ReadRequest,
    file: File,
    members: dict[str, File] | None,
    sidecar: Sidecar,
    name: str,
    is_last: bool,
) -> Shard:
    field, keys = sidecar.schema[name], sidecar.details.get("arrays")
    key, levels = str(keys.get(name)) if isinstance(keys, dict) else name, varying_axes(field)
    is_plain = not levels and field.dtype is not bytes
    if not (is_plain and is_last):
        request = dataclasses.replace(request, damage=DamageLog())

    def array(key: str) -> NpyArray:
        if members is not None and key not in members:
            raise FormatError(f"it lacks the array {key!r}, which its sidecar names.", file.path)
        stored = NpyArray(file if members is None else members[key])
        _checked([stored], request)
        return stored

    values = array(key)
    rows: Rows = values
    if field.dtype is bytes:
        rows = BytesRows(RaggedRows(rows, array(offsets_key(key, levels))), field.shape[levels:])
    for level in reversed(range(levels)):
        rows = RaggedRows(rows, array(offsets_key(key, level)))
    part = values if is_plain else AssembledColumn(file, rows)
    if not request.damage.goes_on and file.name in sidecar.files:
        sidecar.check_records(file, part.count())
    return part


def _found(request: ReadRequest, files: list[File]) -> tuple[_Parts, Schema]:
    """The columns of files that another tool wrote."""
    arrays: dict[str, list[NpyArray]] = {}
    fixed, passed_over, classes = set(), [], None
    for file in files:
        inside = _arrays_in(file)
        is_divided = any(named.split for named in inside)
        for named in (named for named in inside if named.split in (None, request.split)):
            array = NpyArray(named.file)
            is_names = array.dtype.kind == "U" and len(array.shape) == 1
            if named.name in _CLASS_KEYS and is_names and len(inside) + len(files) > 2:
                array.check()
                classes = array.items(np.arange(len(array))).tolist()
            elif (not array.shape and not array.dtype.hasobject) or (
                is_divided and not named.split
            ):
                passed_over.append(named.name)
            else:
                arrays.setdefault(named.name, []).append(array)
                fixed |= {named.name} if named.is_named else set()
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


def _column_names(arrays: dict[str, list[NpyArray]], fixed: set[str]) -> dict[str, str]:
    """The array of each column. Images and their labels get the usual names, and come first."""
    last_words = {name: re.split(r"[-_./ ]", name.lower())[-1] for name in arrays.keys() - fixed}
    images = [
        name
        for name, word in last_words.items()
        if (word in _IMAGE_WORDS or len(arrays) == 1) and _is_images(arrays[name][0])
    ]
    labels = [name for name, word in last_words.items() if word in _LABEL_WORDS]
    usual = {}
    if len(images) == 1 and ("image" not in arrays or images == ["image"]):
        usual["image"] = images[0]
        if len(labels) == 1 and ("label" not in arrays or labels == ["label"]):
            usual["label"] = labels[0]
    return usual | {name or "data": name for name in arrays if name not in usual.values()}


def _is_images(array: NpyArray) -> bool:
    is_shaped = len(array.shape) == 3 or (len(array.shape) == 4 and array.shape[3] <= 4)
    return is_shaped and array.dtype == np.uint8


def _field(request: ReadRequest, name: str, arrays: list[NpyArray], own_name: str) -> Field:
    _checked(arrays, request)
    if len({array.shape[1:] for array in arrays}) > 1:
        shapes = listed(dict.fromkeys(array.shape[1:] for array in arrays), 5)
        raise SchemaError(f"{request.place.path}: the rows of {name!r} differ in shape: {shapes}.")
    field = functools.reduce(widened, (Field(array.dtype, array.shape[1:]) for array in arrays))
    is_number = field.shape in ((), (1,)) and arrays[0].dtype.kind in "iu"
    return Field("int64") if name == "label" != own_name and is_number else field
