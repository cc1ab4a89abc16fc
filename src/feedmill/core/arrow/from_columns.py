"""From Fields and columns to Arrow. The type follows from the Field, so all batches agree."""

import math
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from feedmill.core.arrow import huggingface
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, Schema, Shape, array_dtype, is_text, split_image_shape
from feedmill.core.ragged import Ragged
from feedmill.errors import RowError, SchemaError
from feedmill.kernels.codes import Array, offsets_of


def check_schema(schema: Schema) -> None:
    for name, field in schema.items():
        dtype = array_dtype(field)
        if dtype.kind == "c" or dtype.itemsize > 8:
            raise SchemaError(
                f"column {name!r} is {dtype}, which Arrow cannot hold. Convert it in a map, or "
                "leave it out with select_columns()."
            )


def arrow_schema(schema: Schema, images: Collection[str] = (), for_hub: bool = False) -> pa.Schema:
    """The Arrow schema, with Hugging Face's features. The columns in `images` come encoded.

    With `for_hub`, types are those that `datasets` has: arrays are its own extension type, and
    labels are int64.
    """
    check_schema(schema)
    fields, features = [], {}
    for name, field in schema.items():
        shape, metadata = field.shape, None
        kind = pa.int64() if for_hub and _are_labels(field) else _value_type(field, large=False)
        if name in images:
            kind = _list_type(huggingface.IMAGE, split_image_shape(field)[0])
        elif for_hub and _is_hub_array(field):
            kind = _list_type(kind, (None,) * len(shape))
            features[name], metadata = huggingface.array_feature(shape, field.dtype.name)
        else:
            kind = _list_type(kind, shape)
        features.setdefault(name, huggingface.feature_of(kind, field))
        fields.append(pa.field(name, kind, metadata=metadata))
    return pa.schema(fields, huggingface.metadata_of(features))


def large_type(field: Field) -> pa.DataType:
    """A type with 64-bit offsets and no fixed lengths, which any number of rows can share."""
    kind = _value_type(field, large=True)
    for _ in field.shape:
        kind = pa.large_list(kind)
    return kind


def _are_labels(field: Field) -> bool:
    return bool(field.classes) and array_dtype(field).kind in "iu"


def _is_hub_array(field: Field) -> bool:
    is_shaped = len(field.shape) in huggingface.ARRAY_RANKS and all(field.shape[1:])
    return is_shaped and field.shape[0] != 0 and not is_text(field) and not field.classes


def _value_type(field: Field, large: bool) -> pa.DataType:
    if field.dtype is str:
        return pa.large_string() if large else pa.string()
    if field.dtype is bytes:
        return pa.large_binary() if large else pa.binary()
    return pa.from_numpy_dtype(field.dtype)


def _list_type(kind: pa.DataType, shape: Shape) -> pa.DataType:
    for side in reversed(shape):
        kind = pa.list_(kind, side or -1)  # Parquet cannot hold a fixed length of 0.
    return kind


def record_batch(batch: Batch, schema: pa.Schema) -> pa.RecordBatch:
    """Raises RowError for a value that Arrow cannot hold."""
    arrays = []
    for field in schema:
        try:
            arrays.append(array_of(batch[field.name], field.type))
        except (UnicodeError, pa.ArrowInvalid, pa.ArrowCapacityError) as error:
            raise RowError(
                f"Arrow cannot hold a value of column {field.name!r} in this row or one of the "
                f"next {len(batch[field.name]) - 1}: {error}. Change it in a map."
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def array_of(column: Column, kind: pa.DataType) -> pa.Array:
    """A column as an Arrow array of a type from this module. It may share the column's memory."""
    if kind == huggingface.IMAGE:
        parts = [array_of(column, pa.binary()), pa.nulls(len(column), pa.string())]
        return pa.StructArray.from_arrays(parts, fields=list(kind))
    if not pa.types.is_nested(kind):
        values = pa.array(column, kind)
        if isinstance(values, pa.ChunkedArray):
            raise pa.ArrowCapacityError("the values pass 2 GB")
        return values
    if isinstance(column, Ragged):
        offsets, items = column.offsets, array_of(column.values, kind.value_type)
    elif column.ndim > 1:
        offsets = np.arange(len(column) + 1) * column.shape[1]
        items = array_of(_without_first_axis(column), kind.value_type)
    else:  # An array in each row.
        offsets = offsets_of(np.array([len(array) for array in column], np.int64))
        parts = [array_of(array, kind.value_type) for array in column]
        items = pa.concat_arrays([pa.array([], kind.value_type), *parts])
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(items, type=kind)
    lists = pa.LargeListArray if pa.types.is_large_list(kind) else pa.ListArray
    return lists.from_arrays(offsets, items, type=kind)


def _without_first_axis(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:2]), *array.shape[2:])
