"""Writing an array, or a dataset's images and labels, as IDX files."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, Schema, is_text, listed
from feedmill.core.fitting import has_image_sides
from feedmill.core.values import as_array
from feedmill.errors import RowError, SchemaError, remedied_by
from feedmill.formats.idx.destination import Destination
from feedmill.formats.idx.header import LONGEST_SIDE, MOST_DIMENSIONS, IdxHeader
from feedmill.formats.idx.names import (
    Role,
)
from feedmill.formats.idx.source import EXTRA
from feedmill.formats.idx.widening import INT32, extremes, fitting_int32, narrowest, type_for
from feedmill.formats.protocol import WriteRequest
from feedmill.formats.sidecar import OutputSet
from feedmill.formats.write_input import WriteInput
from feedmill.kernels.codes import Array
from feedmill.storage.compression import chosen_compression
from feedmill.storage.files import File
from feedmill.storage.output import Publication, Sink, Written
from feedmill.storage.places import PathArgument, as_output
from feedmill.storage.remote.urls import StorageOptions, using_options

_PIECE_VALUES = 1 << 20


def write_idx(
    path: PathArgument,
    array: Any,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Write an array as an IDX file, compressed if the name ends in `.gz`, `.xz` or `.bz2`.

    IDX holds uint8, int8, int16, int32, float32 and float64. Another type becomes the first of
    these that keeps every value, such as uint8 for int64 labels below 256, or is refused.
    """
    destination, values = as_output(path), as_array(array)
    dtype = type_for(values.dtype, "the array") or narrowest(fitting_int32(values, "the array"))
    header = _checked(IdxHeader(dtype, values.shape))
    with (
        using_options(storage_options),
        Publication(destination, overwrite) as publication,
        Sink(publication.draft(destination), chosen_compression(None, destination)) as sink,
    ):
        sink.write(header.to_bytes())
        flat = values.reshape(-1) if values.flags.c_contiguous else values.flat
        for start in range(0, values.size, _PIECE_VALUES):
            sink.write(_big_endian(flat[start : start + _PIECE_VALUES], dtype))
        sink.finish()
        publication.commit()


def _checked(header: IdxHeader) -> IdxHeader:
    if len(header.shape) > MOST_DIMENSIONS or max(header.shape, default=0) > LONGEST_SIDE:
        raise SchemaError(
            f"IDX cannot hold the shape {header.shape}: it takes up to {MOST_DIMENSIONS} axes of "
            f"up to {LONGEST_SIDE:,} each."
        )
    return header


def _big_endian(values: Array, dtype: np.dtype[Any]) -> Array:
    return np.ascontiguousarray(values, dtype.newbyteorder(">")).reshape(-1).view(np.uint8)


class _Output:
    """One file. Its header comes first, so the values wait in a scratch file until it is known."""

    def __init__(self, role: Role, fields: Schema) -> None:
        self.role = role
        self.fields = fields
        self.rows = 0
        self._item_shape = self._shape_of(fields)
        self._extremes = np.zeros(2, INT32)
        dtypes = {n: np.dtype(object if is_text(f) else f.dtype) for n, f in fields.items()}
        self._dtype = type_for(dtypes[role], f"column {role!r}")
        if EXTRA in fields:
            self._dtype = INT32
        elif role == "label" and dtypes[role].kind in "iu":
            self._dtype = None  # Other tools expect bytes, so labels get them where they can.

    def _shape_of(self, fields: Schema) -> tuple[Any, ...]:
        if EXTRA in fields:
            return (1 + (fields[EXTRA].shape[0] or 0),)
        shape = fields[self.role].shape
        is_grey = self.role == "image" and len(shape) == 3 and shape[2] == 1
        return shape[:2] if is_grey else shape

    def header(self, rows: int | None) -> IdxHeader | None:
        """The header for so many rows, if it does not depend on their values."""
        if rows is None or self._dtype is None or None in self._item_shape:
            return None
        return _checked(IdxHeader(self._dtype, (rows, *self._item_shape)))

    def values(self, batch: Batch) -> Array:
        """A batch's part of this file, in the type that it waits in. Any thread may call it."""
        arrays = [_stacked(batch[name]) for name in self.fields]
        if self._dtype is not None and EXTRA not in self.fields:
            return arrays[0]
        pairs = zip(self.fields, arrays, strict=True)
        arrays = [fitting_int32(a, f"column {name!r}").astype(INT32) for name, a in pairs]
        return np.column_stack(arrays) if EXTRA in self.fields else arrays[0]

    def add(self, values: Array, sink: Sink) -> None:
        field = self.fields[self.role]
        if None in field.shape:  # Images whose size was not declared take that of the first.
            self.fields[self.role] = dataclasses.replace(field, shape=values.shape[1:])
            self._item_shape = self._shape_of(self.fields)
        elif EXTRA not in self.fields and values.shape[1:] != field.shape:
            raise _other_size(field.shape, values.shape[1:], 0).at(None, self.rows)
        if self._dtype is None:
            self._extremes = extremes(np.append(self._extremes, extremes(values)))
        sink.write(_big_endian(values, INT32 if self._dtype is None else self._dtype))
        self.rows += len(values)

    def final_header(self) -> IdxHeader:
        if None in self._item_shape:
            raise SchemaError("there are no images to tell their size; give it with schema=.")
        dtype = narrowest(self._extremes) if self._dtype is None else self._dtype
        return _checked(IdxHeader(dtype, (self.rows, *self._item_shape)))

    def copy(self, scratch: File, sink: Sink) -> None:
        """Write the header, and after it the values that waited."""
        header = self.final_header()
        waiting = (INT32 if self._dtype is None else self._dtype).newbyteorder(">")
        sink.write(header.to_bytes())
        with scratch.stream() as stream:
            while piece := stream.read(_PIECE_VALUES * waiting.itemsize):
                sink.write(_big_endian(np.frombuffer(piece, waiting), header.dtype))


def _stacked(column: Column) -> Array:
    assert isinstance(column, np.ndarray)
    if column.dtype != object:
        return column
    for row, image in enumerate(column):
        if image.shape != column[0].shape:
            raise _other_size(column[0].shape, image.shape, row)
    return np.stack(list(column))


def _other_size(expected: object, found: object, row: int) -> RowError:
    return RowError(
        f"the image has shape {found}, but earlier ones have {expected}, and IDX holds one size. "
        "Use transforms.resize (--resize), and grey (--grey) or rgb if their channels differ.",
        row,
    )


def _outputs(schema: Schema) -> list[_Output]:
    # IDX holds pixels and every value, so encodings and defaults have no meaning in it.
    fields = {name: Field(f.dtype, f.shape, classes=f.classes) for name, f in schema.items()}
    known = {"image", "label", EXTRA} if _is_label_table(fields) else {"image", "label"}
    if others := [name for name in fields if name not in known]:
        error = SchemaError(
            f"IDX has room for the columns 'image' and 'label', but not for {listed(others)}. "
            "Leave them out with select_columns(), or use rename_columns()."
        )
        raise remedied_by(error, "columns", "rename")
    for name, field in schema.items():
        if None in field.shape and not (name == "image" and has_image_sides(field)):
            raise SchemaError(
                f"column {name!r} varies in length ({field!r}), but IDX holds one shape. "
                "Give it one with transforms.pad or schema=."
            )
    groups: dict[Role, tuple[str, ...]] = {"image": ("image",), "label": ("label", EXTRA)}
    return [
        _Output(role, {name: fields[name] for name in names if name in fields})
        for role, names in groups.items()
        if role in fields
    ]


def _is_label_table(fields: Schema) -> bool:
    pair = [fields[name] for name in ("label", EXTRA) if name in fields]
    are_integers = not any(is_text(field) or field.dtype.kind not in "iu" for field in pair)
    return are_integers and [len(field.shape) for field in pair] == [0, 1]


def write(data: WriteInput, request: WriteRequest) -> list[str]:
    outputs = _outputs(data.schema)
    names = Destination(request, [output.role for output in outputs])
    with contextlib.ExitStack() as stack:
        files = stack.enter_context(OutputSet(names.stem, request.overwrite, names.earlier()))

        def start(output: _Output, header: IdxHeader) -> Sink:
            draft = files.draft(names.path(output.role, header))
            return stack.enter_context(Sink(draft, request.compression))

        sinks, waiting = {}, {}
        for output in outputs:
            if header := output.header(data.known_length()):
                sinks[output] = start(output, header)
                sinks[output].write(header.to_bytes())
            else:
                waiting[output] = files.scratch(request.path)
                sinks[output] = stack.enter_context(Sink(waiting[output], durable=False))
        batches = data.batches(lambda batch, _: [output.values(batch) for output in outputs])
        for arrays in stack.enter_context(contextlib.closing(batches)):
            for output, values in zip(outputs, arrays, strict=True):
                output.add(values, sinks[output])
        written: list[tuple[Written, int]] = []
        for output, sink in sinks.items():
            if output in waiting:
                sink.finish()
                sink = start(output, output.final_header())
                output.copy(waiting[output].file(), sink)
            written.append((sink.finish(), output.rows))
        fields = {name: field for output in outputs for name, field in output.fields.items()}
        return files.publish("idx", fields, written)
