"""An image file and a label file as a Source."""

import math
from collections.abc import Sequence

import numpy as np

from feedmill.casting import LossyCastError, cast
from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema, is_text
from feedmill.core.in_memory import fingerprint_of_rows
from feedmill.core.source import Source, digest
from feedmill.core.zipped import ZippedSource
from feedmill.errors import FormatError
from feedmill.formats.idx.arrays import IdxArray
from feedmill.formats.idx.finding import role_of
from feedmill.formats.idx.header import IdxHeader, check_possible
from feedmill.formats.idx.names import Role, parse_name
from feedmill.formats.opening import check_fit, checked, sidecars_of
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.sharded_source import ShardedSource
from feedmill.kernels.codes import Array
from feedmill.storage.compression import peek
from feedmill.storage.places import PathArgument, locate_file

EXTRA = "label_extra"  # The columns of a table of labels that follow the first.
_FINGERPRINT_BYTES = 1 << 16


class _IdxShard(IdxArray):
    fields: Schema  # The columns that share the values of each item, in order.

    def columns(self, items: Array, schema: Schema) -> Batch:
        table = items.reshape(len(items), math.prod(items.shape[1:]))
        batch: Batch = {}
        start = 0
        for name, field in self.fields.items():
            stop = start + _width(field)
            if name in schema:
                values = np.ascontiguousarray(table[:, start:stop]).reshape(-1)
                batch[name] = self._as(values, field).reshape(len(items), *_sides(field))
            start = stop
        return batch

    def _as(self, values: Array, field: Field) -> Array:
        if np.can_cast(values.dtype, field.dtype):
            return values.astype(field.dtype, copy=False)
        try:
            return cast(values, field.dtype)
        except LossyCastError as error:
            message = f"{error}, the type in its sidecar. Restore the file, or delete the sidecar."
            raise FormatError(message, self.file.path) from None


class _IdxSource(ZippedSource):
    def __init__(self, shards: Sequence[_IdxShard]) -> None:
        super().__init__([ShardedSource([shard], shard.fields) for shard in shards])
        self._shards = shards

    def fingerprint(self) -> bytes:
        """From rows, unless fetching those would unpack a large file."""
        is_streamed = any(shard.is_packed and shard.prefers_scan for shard in self._shards)
        return self._of_first_bytes() if is_streamed else fingerprint_of_rows(self)

    def former_fingerprint(self) -> bytes:
        return self._of_first_bytes() if self.prefers_scan else fingerprint_of_rows(self)

    def _of_first_bytes(self) -> bytes:
        heads = (digest(peek(shard.file, _FINGERPRINT_BYTES)[1]) for shard in self._shards)
        return digest(str(len(self)).encode(), *heads)


def _sides(field: Field) -> tuple[int, ...]:
    return tuple(side for side in field.shape if side is not None)


def _width(field: Field) -> int:
    return math.prod(_sides(field))


def read(request: ReadRequest, *, labels: PathArgument | None = None) -> Source:
    """`labels` names the label file, in place of any that lies beside the images."""
    shards = _by_role(request, labels)
    checked(list(shards.values()), request, may_drop=False)
    if len({len(shard) for shard in shards.values()}) > 1:
        _require_equal_counts(shards)
    for role, shard in shards.items():
        check_possible(shard.header, shard.file.path)
        check_fit([(shard.file, shard.sidecar)], request)
        if labels is None:
            _require_written_labels(shard, request)
        shard.fields = _fields(role, shard)
    source = _IdxSource(list(shards.values()))
    request.damage.rows_left_out += min(s.count() for s in shards.values()) - len(source)
    return source


def _by_role(request: ReadRequest, labels: PathArgument | None) -> dict[Role, _IdxShard]:
    if len(request.files) > 2:
        for file in request.files:
            IdxArray(file)  # Says what is wrong with it.
        raise ValueError(f"{request.place.path} is more than an image file and a label file")
    chosen = request.files if labels is None else [request.files[0], locate_file(labels)]
    # One by one, since another tool may have replaced just one of them.
    opened = [_IdxShard(*sidecars_of(request, [file])[0]) for file in chosen]
    for stored in opened:
        if not stored.header.shape:
            message = "it holds a single value, not rows. Read it with read_idx."
            raise FormatError(message, stored.file.path)
    first_role = role_of(chosen[0], len(opened[0].header.shape))
    if labels is not None and parse_name(chosen[0].name).role == "label":
        raise ValueError(f"labels= goes with an image file, but {chosen[0].path} holds labels")
    if len(opened) == 1:
        return {first_role: opened[0]}
    if len(opened[0].header.shape) == 1 and len(opened[1].header.shape) > 2:
        raise FormatError(
            f"the image file has shape {opened[0].header.shape} and the label file "
            f"{chosen[1].path} has {opened[1].header.shape}. They seem to be swapped.",
            chosen[0].path,
        )
    return {"image": opened[0], "label": opened[1]}


def _require_written_labels(shard: _IdxShard, request: ReadRequest) -> None:
    sidecar, file = shard.sidecar, shard.file
    for name in sidecar.files if sidecar else ():
        if sidecar and parse_name(name).role == "label" and file.sibling(name) is None:
            message = (
                f"it was written with the label file {name}, which is missing. Restore that, "
                f"name it with labels=, or delete {sidecar.path}."
            )
            request.damage.report(FormatError(message, file.path))


def _require_equal_counts(shards: dict[Role, _IdxShard]) -> None:
    images, labels = shards["image"], shards["label"]
    if images.count() != labels.count():
        raise FormatError(
            f"it has {images.count()} images, but {labels.file.path} has {labels.count()} "
            "labels. They are not a pair; name the right file with labels=.",
            images.file.path,
        )


def _fields(role: Role, shard: _IdxShard) -> Schema:
    sidecar = shard.sidecar
    if sidecar is None or parse_name(shard.file.name).role != role:
        return _inferred(role, shard.header)
    names = ("image",) if role == "image" else ("label", EXTRA)
    fields = {name: sidecar.schema[name] for name in names if name in sidecar.schema}
    is_plain = not any(is_text(f) or f.encoding or None in f.shape for f in fields.values())
    width = sum(map(_width, fields.values()))
    if not (fields and is_plain and width == math.prod(shard.shape[1:])):
        raise FormatError(
            f"the sidecar's columns {fields} do not describe {shard.file.name}, which has shape "
            f"{shard.shape}. Restore the sidecar, or delete it.",
            sidecar.path,
        )
    return fields


def _inferred(role: Role, header: IdxHeader) -> Schema:
    shape = header.shape[1:]
    if role == "image" or header.dtype.kind == "f":
        return {role: Field(header.dtype, shape)}
    if header.dtype == np.int32 and len(shape) == 1 and shape[0] > 1:  # QMNIST's table.
        return {"label": Field("int64"), EXTRA: Field("int64", shape[0] - 1)}
    return {"label": Field("int64", () if shape == (1,) else shape)}
