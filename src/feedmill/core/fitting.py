"""Between columns and Fields: describing a column, widening Fields, and fitting a column to one."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill.casting import LossyCastError, cast, objects
from feedmill.core.columns import Batch, Column, holds_arrays, row_of_value
from feedmill.core.field import (
    IMAGE_ENCODINGS,
    Field,
    Schema,
    Shape,
    array_dtype,
    dtype_name,
    fixed_size,
    is_text,
    listed,
    split_image_shape,
)
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.values import as_array
from feedmill.errors import RowError, SchemaError
from feedmill.kernels.codes import Array, offsets_of


def field_of(column: Column) -> Field:
    """The Field that describes a column as it is."""
    if isinstance(column, Ragged):
        inner = field_of(column.values)
        return Field(inner.dtype, (None, *inner.shape))
    if column.dtype != object:
        return Field(column.dtype, column.shape[1:])
    if not holds_arrays(column):
        return Field(str if isinstance(next(column.flat, None), str) else bytes, column.shape[1:])
    kinds = {(item.dtype, item.shape[2:]) for item in column.flat}
    images = (Field(dtype, (*column.shape[1:], None, None, *rest)) for dtype, rest in kinds)
    return functools.reduce(widened, images)


def schema_of(batch: Batch) -> Schema:
    return {name: field_of(column) for name, column in batch.items()}


def has_image_sides(field: Field) -> bool:
    """Whether a Field is best held as one array for each image, because a side varies."""
    if field.encoding in IMAGE_ENCODINGS:
        return None in split_image_shape(field)[1]
    if field.encoding == "tensor":
        return None in field.shape[1:]
    return field.shape[:2] == (None, None) and field.dtype in (np.uint8, np.uint16)


def widened(a: Field, b: Field) -> Field:
    """The Field that holds the values of both. Raises SchemaError if there is none."""
    if is_text(a) or is_text(b):
        dtype = a.dtype if a.dtype is b.dtype else None
    else:
        dtype = np.promote_types(a.dtype, b.dtype)
        if dtype.kind == "f" and a.dtype.kind != "f" and b.dtype.kind != "f":
            dtype = None  # int64 and uint64, which a float would round.
    shape = _widened_shape(a.shape, b.shape)
    if dtype is None or shape is None:
        raise SchemaError(f"no one column can hold both {_describe(a)} and {_describe(b)}")
    if a.classes and b.classes and a.classes != b.classes:
        raise SchemaError(
            f"the labels mean different classes: {listed(a.classes, 10)} in one part and "
            f"{listed(b.classes, 10)} in another"
        )
    if dtype in (np.uint8, np.uint16) and len(a.shape) in (2, 3) and None in shape[:2]:
        shape = (None, None, *shape[2:])
    return Field(
        dtype,
        shape,
        encoding=a.encoding if (a.encoding, a.dtype) == (b.encoding, b.dtype) else None,
        default=a.default if (a.default, a.shape) == (b.default, b.shape) else None,
        classes=a.classes or b.classes,
        sequence=a.sequence or b.sequence,
    )


def _widened_shape(a: Shape, b: Shape) -> Shape | None:
    shorter, longer = sorted((a, b), key=len)
    if len(longer) == len(shorter) + 1 and (not shorter or longer[0] is None):
        shorter = (1, *shorter)  # One value is a row of one.
    if len(shorter) != len(longer):
        return None
    return tuple(x if x == y else None for x, y in zip(shorter, longer, strict=True))


def or_missing(field: Field) -> Field:
    """The Field for a column that some rows lack: those are empty rows of a Ragged."""
    is_one_image = has_image_sides(field) and field.shape[:3] != (None, None, None)
    if field.shape[:1] == (None,) and (not is_one_image or _is_image_list(field)):
        return field
    shape = (None, *field.shape) if len(field.shape) > 1 else (None,)
    optional = dataclasses.replace(field, shape=shape, default=None)
    # A list of grey images of varying or tiny width would be taken for one image with channels.
    is_ambiguous = field.encoding in IMAGE_ENCODINGS and not _is_image_list(optional)
    return dataclasses.replace(optional, encoding=None) if is_ambiguous else optional


def merged_schema(schemas: Sequence[Schema]) -> Schema:
    """The schema that holds the rows of all the given ones."""
    merged: Schema = {}
    for name in dict.fromkeys(name for schema in schemas for name in schema):
        fields = [schema[name] for schema in schemas if name in schema]
        try:
            merged[name] = functools.reduce(widened, dict.fromkeys(fields))
        except SchemaError as error:
            raise SchemaError(
                f"column {name!r}: {error}. Make the parts agree with map()."
            ) from None
        if len(fields) < len(schemas):
            merged[name] = or_missing(merged[name])
    return merged


def _describe(field: Field) -> str:
    return f"{dtype_name(field)} values of shape {field.shape}"


def missing_rows(field: Field, count: int) -> Column:
    """A column of rows that hold nothing. For a Field of fixed shape, `count` must be 0."""
    offsets = np.zeros(count + 1, np.int64)
    is_arrays = has_image_sides(field) or (None in field.shape and field.shape[0] is not None)
    if is_arrays and not count and not _is_image_list(field):
        return np.empty(0, object)
    if field.shape[:1] == (None,):
        return ragged(missing_rows(_item_field(field), 0), offsets)
    return np.empty((count, *(side or 0 for side in field.shape)), array_dtype(field))


def _is_image_list(field: Field) -> bool:
    return field.encoding in IMAGE_ENCODINGS and bool(split_image_shape(field)[0])


def _item_field(field: Field) -> Field:
    """The Field of the values of a Ragged."""
    return Field(
        field.dtype, field.shape[1:], encoding=field.encoding if _is_image_list(field) else None
    )


def fit_batch(batch: Batch, schema: Schema, count: int) -> Batch:
    """The schema's columns, each fitted to its Field. Raises RowError where one does not fit."""
    fitted = {}
    for name, field in schema.items():
        column = batch.get(name)
        if column is None:
            column = ragged(np.empty(0, array_dtype(field)), np.zeros(count + 1, np.int64))
        try:
            fitted[name] = fit(column, field)
        except RowError as error:
            message = f"column {name!r} is {field!r:.200}, but {error}."
            raise RowError(message, error.row) from None
    return fitted


def fit(column: Column, field: Field) -> Column:
    """The same values in the type and layout that a Field asks for."""
    if not len(column):
        return missing_rows(field, 0)
    if field.default is not None and isinstance(column, Ragged) and not column.lengths.all():
        column = with_default(column, field)
    if None not in field.shape:
        return _fit_dense(column, field)
    if _holds_single_items(column, field):
        images = _fit_arrays(column, _item_field(field))
        return ragged(images, np.arange(len(column) + 1))  # One image is a row of one.
    if not _is_image_list(field):
        is_images = has_image_sides(field) and not isinstance(column, Ragged)
        if is_images or field.shape[0] is not None or holds_arrays(column):
            return _fit_arrays(column, field)
    rows = _as_ragged(column, field)
    try:
        return ragged(fit(rows.values, _item_field(field)), rows.offsets)
    except RowError as error:
        raise RowError(
            str(error), int(np.searchsorted(rows.offsets, error.row, "right")) - 1
        ) from None


def _holds_single_items(column: Column, field: Field) -> bool:
    """Whether each row is one array of varying size, where the Field has a list of them."""
    if not holds_arrays(column) or field.shape[0] is not None or None not in field.shape[1:]:
        return False
    first: Array = column[0]
    return first.dtype != object and first.ndim == len(field.shape) - 1


def with_default(column: Ragged, field: Field) -> Ragged:
    """Put the Field's default into the empty rows."""
    default = default_array(field)
    if isinstance(column.values, np.ndarray):
        default = default.reshape(-1, *column.values.shape[1:])
    return Ragged.from_rows([row if len(row) else default for row in column])


def default_array(field: Field) -> Array:
    """The Field's default as one row's value. A single value stands for all of a fixed shape."""
    try:
        default = cast(as_array([field.default]), field.dtype)[0, ...]
        if None in field.shape:
            return default.reshape(-1, *(side or 0 for side in field.shape[1:]))
        shape: Any = field.shape
        return np.broadcast_to(default, shape) if default.size == 1 else default.reshape(shape)
    except (TypeError, ValueError) as error:
        raise SchemaError(f"the default of {field!r} does not fit it: {error}") from None


def _cast(column: Array, field: Field) -> Array:
    try:
        return cast(column, field.dtype)
    except LossyCastError as error:
        raise RowError(str(error), row_of_value(column, error.position)) from None


def _fit_dense(column: Column, field: Field) -> Array:
    shape: Any = field.shape
    if isinstance(column, Ragged):
        count, lengths, values = len(column), column.lengths, column.values
        is_flat = isinstance(values, np.ndarray) and values.ndim == 1 and not holds_arrays(values)
        wanted = fixed_size(shape) if is_flat else shape[0] if shape else 1
        if len(shape) > 1 and isinstance(values, np.ndarray) and values.shape[1:] == shape:
            wanted = 1
        if (wrong := lengths != wanted).any():
            row = int(wrong.argmax())
            found = f"has {lengths[row]} values, not {wanted}" if lengths[row] else "is missing"
            raise RowError(f"the value {found}", row)
        if not isinstance(values, np.ndarray) or holds_arrays(values):
            try:
                values = _fit_dense(values, Field(field.dtype, shape[1:]))
            except RowError as error:
                raise RowError(str(error), error.row // wanted) from None
        column = values.reshape(count, wanted, *values.shape[1:])
    elif holds_arrays(column):
        column = np.stack(list(_fit_arrays(column, field)))
    found_shape = column.shape[1:]
    if found_shape != shape:
        # Flattening, unflattening and axes of one are safe; (3, 32, 32) to (32, 32, 3) is not.
        own, asked = ([side for side in sides if side != 1] for sides in (found_shape, shape))
        if fixed_size(found_shape) != fixed_size(shape) or (
            own != asked and min(len(own), len(asked)) > 1
        ):
            raise RowError(f"the value has shape {found_shape}")
        column = column.reshape(len(column), *shape)
    return _cast(column, field)


def _fit_arrays(column: Column, field: Field) -> Array:
    fitted = []
    for row, item in enumerate(column):
        array = np.asarray(item) if not isinstance(item, Ragged) else _rectangular(item, row)
        sides = zip(field.shape, array.shape, strict=False)
        if array.ndim != len(field.shape) or any(a not in (None, b) for a, b in sides):
            raise RowError(f"the value has shape {array.shape}", row)
        try:
            fitted.append(cast(array, field.dtype))
        except LossyCastError as error:
            raise RowError(str(error), row) from None
    return objects(fitted)


def _rectangular(rows: Ragged, row: int) -> Array:
    try:
        return as_array(rows.tolist())
    except ValueError:
        raise RowError("the value's own rows differ in length", row) from None


def _as_ragged(column: Column, field: Field) -> Ragged:
    if isinstance(column, Ragged):
        return column
    if column.ndim == len(field.shape) or (holds_arrays(column) and column.ndim == 1):
        return ragged(column, np.arange(len(column) + 1))  # One value is a row of one.
    if column.ndim == 1:
        raise RowError("the value is a scalar")
    values = column.reshape(column.shape[0] * column.shape[1], *column.shape[2:])
    return ragged(values, offsets_of(np.full(len(column), column.shape[1])))
