"""Opening arrays as the columns of one split."""

import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np

from feedmill.core.field import Field, Schema, listed, require_columns
from feedmill.core.fitting import widened
from feedmill.core.in_memory import fingerprint_of_rows
from feedmill.core.source import Source
from feedmill.core.zipped import ZippedSource
from feedmill.errors import FormatError, SchemaError, remedied_by, warn
from feedmill.formats.damage import DamageLog
from feedmill.formats.file_columns import CapturedSplits
from feedmill.formats.label_file import with_label_file
from feedmill.formats.numpy import samples
from feedmill.formats.numpy.arrays import NpyArray, members_of
from feedmill.formats.numpy.columns import (
    AssembledColumn,
    BytesRows,
    RaggedRows,
    Rows,
    offsets_key,
    varying_axes,
)
from feedmill.formats.numpy.finding import CLASS_KEYS, arrays_in
from feedmill.formats.opening import Described, check_fit, checked, sidecars_of, warn_of_gap
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.shard import Shard
from feedmill.formats.sharded_source import ShardedSource
from feedmill.formats.sidecar import Sidecar
from feedmill.kernels.codes import Ints
from feedmill.storage.files import File
from feedmill.storage.places import PathArgument

_Parts = dict[str, Sequence[Shard]]  # Each column's, end to end.
_AS_SAMPLES = 'If each file is one sample, pass layout="samples".'
_PART_NAME = re.compile(r"(?i)\d-of-\d|part|shard|chunk|batch")
_MANY_COLUMNS = 10
_IMAGE_WORDS = ("x", "images", "image", "imgs", "img", "data")
_LABEL_WORDS = ("y", "labels", "label", "targets", "target")


class _ArraysSource(ZippedSource):
    """Arrays have no blocks, and are known by their values however they are stored."""

    def __init__(self, columns: Sequence[Source]) -> None:
        super().__init__(columns)
        self.prefers_scan = False

    def blocks(self) -> Ints:
        return Source.blocks(self)

    def fingerprint(self) -> bytes:
        return fingerprint_of_rows(self)

    former_fingerprint = fingerprint
    former_prefers_scan = False


def read(
    request: ReadRequest, *, labels: PathArgument | None = None, layout: str | None = None
) -> Source:
    """`labels` names a file with a label for each row. `layout` is "parts" or "samples"."""
    if layout not in (None, "parts", "samples"):
        raise ValueError(f"layout is {layout!r}; NumPy files are 'parts' or 'samples'")
    if labels is not None:
        return with_label_file(request, labels, functools.partial(read, layout=layout))
    if layout == "samples":
        return samples.read(request)
    described = sidecars_of(request)
    check_fit(described, request)
    described = _without_damaged_archives(described, request)
    files = [file for file, _ in described]
    written = [(file, sidecar) for file, sidecar in described if sidecar]
    parts, schema = (
        _written(request, written)
        if len(written) == len(described)
        else _found(request, files, layout)
    )
    warn_of_gap(request)
    declared = {name: sum(part.count() for part in own) for name, own in parts.items()}
    source = _ArraysSource([ShardedSource(parts[name], {name: schema[name]}) for name in schema])
    if len(set(declared.values())) > 1:
        lengths = ", ".join(f"{name!r} has {count}" for name, count in declared.items())
        raise SchemaError(
            f"{request.place.path}: the arrays must have the same number of rows, but {lengths}. "
            f"Choose those that belong together with columns=. {_AS_SAMPLES}"
        )
    request.damage.rows_left_out += min(declared.values()) - len(source)
    return source


def _without_damaged_archives(described: Described, request: ReadRequest) -> Described:
    """A whole .npz can be skipped where each holds all the columns of its rows."""
    if not request.damage.goes_on or len(described) == 1:
        return described
    sound, faults, keys = Described(), [], set()
    for file, sidecar in described:
        try:
            members = members_of(file)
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
    members = {file: members_of(file) for file, _ in written}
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


def _found(request: ReadRequest, files: list[File], layout: str | None) -> tuple[_Parts, Schema]:
    """The columns of files that another tool wrote."""
    arrays: dict[str, list[NpyArray]] = {}
    captured = request.splits.texts if isinstance(request.splits, CapturedSplits) else {}
    fixed, passed_over, classes = set(), [], None
    for file in files:
        inside = arrays_in(file, [own[file.path] for own in captured.values()])
        is_divided = any(named.split for named in inside)
        for named in (named for named in inside if named.split in (None, request.split)):
            array = NpyArray(named.file)
            is_names = array.dtype.kind == "U" and len(array.shape) == 1
            if named.name in CLASS_KEYS and is_names and len(inside) + len(files) > 2:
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
    if layout is None and not captured and _could_be_samples(arrays, files):
        warn(
            f"{request.place.path}: the {len(files):,} files are read as arrays whose first axis "
            f'counts the rows. {_AS_SAMPLES} layout="parts" keeps them as they are now.'
        )
    if classes and "label" in schema and schema["label"].dtype not in (str, bytes):
        schema["label"] = Field(schema["label"].dtype, schema["label"].shape, classes=classes)
    elif classes and request.columns is None:
        warn(f"{request.place.path}: left out the class names, since no column is called 'label'.")
    return {name: list(arrays[names[name]]) for name in schema}, schema


def _could_be_samples(arrays: dict[str, list[NpyArray]], files: list[File]) -> bool:
    """Parts are proved by their names, or by a label for each of their rows."""
    shapes = [own[0].shape for own in arrays.values()]
    if len(files) == len(arrays) >= _MANY_COLUMNS:
        return len(set(shapes)) == 1 and len(shapes[0]) > 1
    has_labels = len(shapes) > 1 and min(map(len, shapes)) == 1 < max(map(len, shapes))
    is_named_so = all(_PART_NAME.search(file.name) for file in files)
    return any(own[1:] for own in arrays.values()) and not (has_labels or is_named_so)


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
        message = f"{request.place.path}: the rows of {name!r} differ in shape: {shapes}."
        raise remedied_by(SchemaError(f"{message} {_AS_SAMPLES}"), "layout")
    field = functools.reduce(widened, (Field(array.dtype, array.shape[1:]) for array in arrays))
    is_number = field.shape in ((), (1,)) and arrays[0].dtype.kind in "iu"
    return Field("int64") if name == "label" != own_name and is_number else field
