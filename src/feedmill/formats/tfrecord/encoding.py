"""Columns to framed Examples, or to SequenceExamples where a column is a feature list."""

import dataclasses
from typing import NamedTuple

import numpy as np

from feedmill import kernels, limits
from feedmill.casting import LossyCastError, cast, objects
from feedmill.codecs import images
from feedmill.core.columns import Batch, Column, innermost
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, is_text, split_image_shape
from feedmill.core.ragged import Ragged, ragged
from feedmill.errors import RowError, SchemaError
from feedmill.formats.tfrecord.shaping import check_readable, wire_kind
from feedmill.formats.tfrecord.survey import LIST_PREFIX
from feedmill.formats.tfrecord.tensor import serialize_tensor
from feedmill.kernels.codes import BYTES, FLOAT, FRAME_SIZE, Array, Ints, WireColumn, offsets_of

_UNUSED = np.empty(0, np.int64)
_WRAPPING = 32  # More than the tags and lengths around one list or one key can take.


class EncodedRecords(NamedTuple):
    """Records end to end, with where each starts and where the last ends."""

    data: Array
    bounds: Ints
    stored: Schema


def stored_field(name: str, field: Field, column: Column) -> Field:
    """How a column is stored: as a plain list wherever that holds its values exactly."""
    if isinstance(column, Ragged) and isinstance(column.values, Ragged):
        field = dataclasses.replace(field, sequence=True)
    if field.encoding is None and not is_text(field):
        field = dataclasses.replace(field, encoding=_encoding_for(name, field, column))
    check_readable(name, field)
    if field.encoding == "tensor" and isinstance(column, Ragged) and None in field.shape[1:]:
        raise SchemaError(
            f"column {name!r} has lists of arrays that differ in shape, which a TFRecord holds "
            "only as 8-bit images with a channel axis. Pad or resize them first."
        )
    return field


def _encoding_for(name: str, field: Field, column: Column) -> str | None:
    dtype, shape = field.dtype, field.shape
    if innermost(column).dtype == object:
        is_picture = (len(shape) == 2 and dtype in (np.uint8, np.uint16)) or (
            len(shape) == 3 + isinstance(column, Ragged)
            and dtype == np.uint8
            and shape[-1] in (1, 2, 3, 4)
        )
        return "png" if is_picture else "tensor"
    if dtype.kind == "c" or (dtype.kind == "f" and dtype.itemsize > 4):
        return "raw"
    is_image = dtype == np.uint8 and (
        len(shape) > 1 or (name == "image" and shape not in ((), (None,)))
    )
    return "raw" if is_image else None


def encode_batch(
    batch: Batch, schema: Schema, already_encoded: frozenset[str], count: int
) -> EncodedRecords:
    stored = {name: stored_field(name, schema[name], column) for name, column in batch.items()}
    columns = []
    for name, field in stored.items():
        column = batch[name]
        if field.encoding in IMAGE_ENCODINGS and name not in already_encoded:
            column = _encoded_images(column, field)
        is_prefixed = field.sequence and name.removeprefix(LIST_PREFIX) in stored.keys() - {name}
        key = name.removeprefix(LIST_PREFIX) if is_prefixed else name
        try:
            columns.append(_wire_column(key.encode(), column, field))
        except (LossyCastError, UnicodeError, TypeError) as error:
            raise SchemaError(f"column {name!r} cannot be stored: {error}.") from None
    out = np.empty(
        count * (FRAME_SIZE + _WRAPPING) + sum(_most_bytes(c, count) for c in columns), np.uint8
    )
    bounds = np.full(count + 1, len(out), np.int64)
    kernels.run.encode_examples(tuple(columns), out, bounds[:-1])
    if (too_large := np.diff(bounds) > limits.RECORD_BYTES + FRAME_SIZE).any():
        message = f"the row is over the {limits.RECORD_BYTES:,} bytes that a record can hold."
        raise RowError(f"{message} Divide it into several rows.", int(too_large.argmax()))
    return EncodedRecords(out[bounds[0] :], bounds - bounds[0], stored)


def _most_bytes(column: WireColumn, count: int) -> int:
    values = column.data.nbytes * 5 // 4 if column.kind != BYTES else column.data.nbytes
    lists = 6 * len(column.value_offsets) + _WRAPPING * len(column.list_offsets)
    return values + lists + count * (len(column.key) + _WRAPPING)


def _encoded_images(column: Column, field: Field) -> Column:
    if isinstance(column, Ragged):
        return ragged(_encoded_images(column.values, field), column.offsets)
    rank = 0 if column.dtype == object else len(split_image_shape(field)[1])
    outer, image = column.shape[: column.ndim - rank], column.shape[column.ndim - rank :]
    pixels = column.reshape(int(np.prod(outer)), *image)
    return images.encode(pixels, str(field.encoding)).reshape(outer)


def _flat(column: Column) -> tuple[Array, Ints]:
    """All of a column's values in one row-major run, and where each row starts in it."""
    values = innermost(column)
    rows = column.offsets if isinstance(column, Ragged) else np.arange(len(column) + 1)
    return values.reshape(-1), rows * int(np.prod(values.shape[1:]))


def _wire_column(key: bytes, column: Column, field: Field) -> WireColumn:
    steps = _UNUSED
    if field.sequence and isinstance(column, Ragged):
        steps, column = column.offsets, column.values
    elif field.sequence and isinstance(column, np.ndarray) and column.ndim > 1:
        steps = np.arange(len(column) + 1) * column.shape[1]
        column = column.reshape(steps[-1], *column.shape[2:])
    if field.encoding == "tensor":
        column = objects([serialize_tensor(row) for row in column])
    values, lists = _flat(column)
    kind = wire_kind(field)
    if field.encoding == "raw":
        data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)
        sizes = np.diff(lists) * values.itemsize
        return WireColumn(
            key, kind, data, offsets_of(sizes[sizes > 0]), offsets_of(sizes > 0), steps
        )
    if kind == BYTES:
        blobs = cast(values, bytes).tolist()
        sizes = np.fromiter(map(len, blobs), np.int64, len(blobs))
        data = np.frombuffer(b"".join(blobs), np.uint8)
        return WireColumn(key, kind, data, offsets_of(sizes), lists, steps)
    # A uint64 keeps its bits, as in TensorFlow Datasets.
    data = np.ascontiguousarray(values, np.float32 if kind == FLOAT else np.int64)
    return WireColumn(key, kind, data, _UNUSED, lists, steps)
