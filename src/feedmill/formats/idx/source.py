"""An image file and a label file as a Source."""

import contextlib
import functools
import math
from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np

from feedmill.casting import LossyCastError, cast
from feedmill.core.columns import Batch
from feedmill.core.field import Field, Schema, is_text
from feedmill.core.in_memory import sampled_rows
from feedmill.core.source import Chunk, Source, digest
from feedmill.errors import FormatError, warn
from feedmill.formats.idx.arrays import IdxFile
from feedmill.formats.idx.finding import role_of
from feedmill.formats.idx.header import Header, check_possible
from feedmill.formats.idx.names import Role, parse_name, sidecar_stem
from feedmill.formats.protocol import ReadRequest
from feedmill.formats.sidecar import Sidecar, read_sidecar
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.places import PathArgument, locate_file

EXTRA = "label_extra"  # The columns of a table of labels that follow the first.
_PIECE_BYTES = 4 << 20


class _Part(NamedTuple):
    """One file, and the columns that share the values of each of its items, in order."""

    stored: IdxFile
    fields: Schema

    def columns(self, items: Array, wanted: Sequence[str]) -> Batch:
        table = items.reshape(len(items), math.prod(items.shape[1:]))
        batch: Batch = {}
        start = 0
        for name, field in self.fields.items():
            stop = start + _width(field)
            if name in wanted:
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
            raise FormatError(message, self.stored.file.path) from None


class IdxSource(Source):
    def __init__(self, parts: Sequence[_Part], rows: int) -> None:
        self._parts = parts
        self._rows = rows
        self.schema = {name: field for part in parts for name, field in part.fields.items()}
        self.prefers_scan = any(part.stored.prefers_scan for part in parts)

    def __len__(self) -> int:
        return self._rows

    def _parts_with(self, columns: Sequence[str]) -> list[_Part]:
        return [part for part in self._parts if not part.fields.keys().isdisjoint(columns)]

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        parts = self._parts_with(columns)
        return _batch(parts, [part.stored.take(indices) for part in parts], columns)

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        parts = self._parts_with(columns)
        if not any(part.stored.prefers_scan for part in parts):
            yield from super().scan(start, columns)
            return
        rows = max(1, _PIECE_BYTES // max(1, sum(part.stored.header.item_size for part in parts)))
        with contextlib.ExitStack() as stack:
            streams = [
                stack.enter_context(contextlib.closing(part.stored.pieces(start, self._rows, rows)))
                for part in parts
            ]
            for arrays in zip(*streams, strict=True):
                yield Chunk(len(arrays[0]), functools.partial(_slice, parts, arrays, columns))

    def fingerprint(self) -> bytes:
        if not self.prefers_scan:
            return sampled_rows(self)
        return digest(str(self._rows).encode(), *(p.stored.fingerprint() for p in self._parts))

    def origin(self, row: int) -> tuple[str | None, int | None]:
        return self._parts[0].stored.file.path, row


def _batch(parts: Sequence[_Part], arrays: Sequence[Array], columns: Sequence[str]) -> Batch:
    batch: Batch = {}
    for part, items in zip(parts, arrays, strict=True):
        batch |= part.columns(items, columns)
    return {name: batch[name] for name in columns}


def _slice(
    parts: Sequence[_Part], arrays: Sequence[Array], columns: Sequence[str], start: int, stop: int
) -> Batch:
    return _batch(parts, [items[start:stop].copy() for items in arrays], columns)


def _sides(field: Field) -> tuple[int, ...]:
    return tuple(side for side in field.shape if side is not None)


def _width(field: Field) -> int:
    return math.prod(_sides(field))


def read(request: ReadRequest, *, labels: PathArgument | None = None) -> Source:
    """`labels` names the label file, in place of any that lies beside the images."""
    files = _by_role(request, labels)
    sidecars = {role: _sidecar_of(stored) for role, stored in files.items()}
    rows = _sound_rows(files) if request.on_error == "skip" else _checked_rows(files)
    for role, sidecar in sidecars.items():
        check_possible(files[role].header, files[role].file.path)
        if sidecar and request.on_error == "raise":
            _check_against(sidecar, files[role], needs_all=labels is None)
    parts = [_Part(stored, _fields(role, stored, sidecars[role])) for role, stored in files.items()]
    return IdxSource(parts, rows)


def _by_role(request: ReadRequest, labels: PathArgument | None) -> dict[Role, IdxFile]:
    if len(request.files) > 2:
        for file in request.files:
            IdxFile(file)  # Says what is wrong with it.
        raise ValueError(f"{request.place.path} is more than an image file and a label file")
    chosen = request.files if labels is None else [request.files[0], locate_file(labels)]
    opened = [IdxFile(file) for file in chosen]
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


def _sidecar_of(stored: IdxFile) -> Sidecar | None:
    set_name, role = parse_name(stored.file.name)
    return read_sidecar([stored.file], sidecar_stem(set_name), "idx", check=False) if role else None


def _check_against(sidecar: Sidecar, stored: IdxFile, needs_all: bool) -> None:
    if mismatch := sidecar.mismatch(stored.file):
        raise mismatch
    for name in sidecar.files if needs_all else ():
        if parse_name(name).role == "label" and stored.file.sibling(name) is None:
            raise FormatError(
                f"it was written with the label file {name}, which is missing. Restore that, "
                f"name it with labels=, or delete {sidecar.path}.",
                stored.file.path,
            )


def _checked_rows(files: dict[Role, IdxFile]) -> int:
    for stored in files.values():
        stored.check_cheaply()
    _require_equal_counts(files)
    return len(next(iter(files.values())))


def _sound_rows(files: dict[Role, IdxFile]) -> int:
    counts = [stored.accept_cut() for stored in files.values()]
    if len(set(counts)) > 1:
        _require_equal_counts(files)
    for stored, count in zip(files.values(), counts, strict=True):
        if count < len(stored):
            warn(
                f"{stored.file.path} is cut short, or its header is wrong: skipped "
                f"{len(stored) - count} of its {len(stored)} rows."
            )
    return min(counts)


def _require_equal_counts(files: dict[Role, IdxFile]) -> None:
    if len(files) == 2 and len(files["image"]) != len(files["label"]):
        raise FormatError(
            f"it has {len(files['image'])} images, but {files['label'].file.path} has "
            f"{len(files['label'])} labels. They are not a pair; name the right file with labels=.",
            files["image"].file.path,
        )


def _fields(role: Role, stored: IdxFile, sidecar: Sidecar | None) -> Schema:
    if sidecar is None or parse_name(stored.file.name).role != role:
        return _inferred(role, stored.header)
    names = ("image",) if role == "image" else ("label", EXTRA)
    fields = {name: sidecar.schema[name] for name in names if name in sidecar.schema}
    is_plain = not any(is_text(f) or f.encoding or None in f.shape for f in fields.values())
    width = sum(map(_width, fields.values()))
    if not (fields and is_plain and width == math.prod(stored.header.shape[1:])):
        raise FormatError(
            f"the sidecar's columns {fields} do not describe {stored.file.name}, which has shape "
            f"{stored.header.shape}. Restore the sidecar, or delete it.",
            sidecar.path,
        )
    return fields


def _inferred(role: Role, header: Header) -> Schema:
    shape = header.shape[1:]
    if role == "image" or header.dtype.kind == "f":
        return {role: Field(header.dtype, shape)}
    if header.dtype == np.int32 and len(shape) == 1 and shape[0] > 1:  # QMNIST's table.
        return {"label": Field("int64"), EXTRA: Field("int64", shape[0] - 1)}
    return {"label": Field("int64", () if shape == (1,) else shape)}
