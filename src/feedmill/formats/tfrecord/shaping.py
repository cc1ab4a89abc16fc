"""From one key's lists of values to a column of the type and shape that its Field asks for."""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedmill import kernels
from feedmill.casting import LossyCastError, cast, objects
from feedmill.core.columns import Column
from feedmill.core.decoding import encoded_field
from feedmill.core.field import IMAGE_ENCODINGS, Field, fixed_size, is_text
from feedmill.core.fitting import default_array, missing_rows, with_default
from feedmill.core.ragged import Ragged, ragged
from feedmill.errors import RowError, SchemaError
from feedmill.formats.tfrecord.cells import bytes_of, steps_of, values_of
from feedmill.formats.tfrecord.message import KIND_NAMES, WireError
from feedmill.formats.tfrecord.tensor import parse_tensor
from feedmill.kernels.codes import BYTES, COUNT, FLOAT, INT64, KIND, STEPS, Array, Ints, offsets_of


def wire_kind(field: Field) -> int:
    """The kind of list that holds a Field's values."""
    if field.encoding or is_text(field):
        return BYTES
    return FLOAT if field.dtype.kind == "f" else INT64


def check_readable(name: str, field: Field) -> None:
    """Refuse a Field whose values could not be told apart in a list."""
    plain = encoded_field(field) if field.encoding in IMAGE_ENCODINGS else field
    depth = 2 if plain.shape[:2] == (None, None) else 1
    if field.encoding != "tensor" and None in plain.shape[depth:]:
        raise SchemaError(
            f"column {name!r} is {field!r}, but a list of values tells only the first length of a "
            "shape, or the first two in a feature list. Fix the others, or use encoding='tensor'."
        )
    if field.encoding is None and not is_text(field) and field.dtype.kind == "c":
        raise SchemaError(f"column {name!r} is complex, which needs encoding='raw' or 'tensor'.")
    if field.default is not None:
        if field.encoding in IMAGE_ENCODINGS:
            raise SchemaError(f"column {name!r} holds images, which take no default.")
        default_array(field)


def shaped(buffer: Array, cells: Ints, field: Field) -> Column:
    """Raises RowError with words that follow "but"."""
    if field.encoding in IMAGE_ENCODINGS:
        field = encoded_field(field)
    is_steps = cells[:, KIND] == STEPS
    steps = None  # Which lists make each row, for feature lists.
    if is_steps.any():
        refuse(~is_steps & (cells[:, COUNT] > 0), lambda _: "other records hold a feature list")
        steps = offsets_of(cells[:, COUNT])
        cells = steps_of(buffer, cells if is_steps.all() else cells[is_steps])
    try:
        if field.encoding == "tensor":
            tensors = _tensors(buffer, cells)
        else:
            values, counts = _flat_values(buffer, cells, field)
            if steps is not None:
                _check_steps(counts, field)
    except RowError as error:
        raise error if steps is None else _in_row(error, steps) from None
    if field.encoding == "tensor":
        return _tensor_column(
            tensors, offsets_of(cells[:, COUNT])[... if steps is None else steps], field
        )
    if field.shape[:2] == (None, None):
        if steps is None:
            refuse(counts > 0, lambda _: "only a feature list has two lengths that vary")
            return missing_rows(Field(field.dtype, field.shape), len(cells))
        return ragged(_ragged_rows(values, counts, field.shape[2:]), steps)
    if steps is not None:
        counts = np.diff(offsets_of(counts)[steps])
    if field.shape[:1] != (None,):
        return _dense_rows(values, counts, field)
    rows = _ragged_rows(values, counts, field.shape[1:])
    return rows if field.default is None or counts.all() else with_default(rows, field)


def refuse(wrong: Array, reason: Callable[[int], str]) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise RowError(reason(row), row)


def _in_row(error: RowError, offsets: Ints) -> RowError:
    """An error about one of several items as one about the row that they belong to."""
    return RowError(
        str(error), int(np.searchsorted(offsets, error.row, "right")) - 1, error.is_damage
    )


def _lists(buffer: Array, cells: Ints, kind: int) -> Array:
    wrong = (cells[:, KIND] != kind) & (cells[:, COUNT] > 0)
    refuse(wrong, lambda _: f"that needs a list of {KIND_NAMES[kind]}")
    return values_of(buffer, cells, kind)


def _flat_values(buffer: Array, cells: Ints, field: Field) -> tuple[Array, Ints]:
    """All values in the Field's dtype, and how many of them each list has."""
    kind, counts = wire_kind(field), cells[:, COUNT]
    values = _lists(buffer, cells, kind)
    if field.encoding == "raw":
        return _raw_values(buffer, values, counts, field)
    if kind == BYTES:
        values = objects(bytes_of(buffer, values))
    elif field.dtype == np.uint64:
        values = values.view(np.uint64)  # Its bits are stored as they are.
    try:
        return values if field.dtype is bytes else cast(values, field.dtype), counts
    except LossyCastError as error:
        raise _in_row(RowError(str(error), error.position), offsets_of(counts)) from None


def _raw_values(buffer: Array, spans: Ints, counts: Ints, field: Field) -> tuple[Array, Ints]:
    starts, sizes = np.ascontiguousarray(spans.T)
    width, lists, targets = field.dtype.itemsize, offsets_of(counts), offsets_of(sizes)
    # One value holds the whole array, or each of several holds whole entries of its first axis.
    entry = max(1, fixed_size(field.shape[1:])) * width
    try:
        refuse(sizes % entry != 0, lambda i: f"{sizes[i]:,} bytes are no multiple of {entry:,}")
    except RowError as error:
        raise _in_row(error, lists) from None
    stored = np.uint8 if field.dtype.kind == "b" else field.dtype.newbyteorder("<")
    values = np.empty(targets[-1] // width, stored)
    kernels.run.copy_ranges(buffer, starts, sizes, values, targets[:-1])
    return values.astype(field.dtype, copy=False), np.diff(targets[lists]) // width


def _check_steps(counts: Ints, field: Field) -> None:
    if field.shape[1:2] == (None,):
        size = max(1, fixed_size(field.shape))
        refuse(
            counts % size != 0, lambda i: f"a step has {counts[i]} values, no multiple of {size}"
        )
    else:
        size = fixed_size(field.shape[1:])
        refuse(counts != size, lambda i: f"a step has {counts[i]} values, not {size}")


def _ragged_rows(values: Array, counts: Ints, item_shape: Any) -> Ragged:
    size = fixed_size(item_shape)
    if size != 1:
        wrong = counts % size != 0 if size else counts != 0
        refuse(wrong, lambda row: f"its {counts[row]:,} values are no multiple of {size}")
        counts = counts // max(1, size)
    offsets = offsets_of(counts)
    return ragged(values.reshape(offsets[-1], *item_shape), offsets)


def _dense_rows(values: Array, counts: Ints, field: Field) -> Array:
    size, shape = fixed_size(field.shape), tuple(map(int, field.shape))  # type: ignore[arg-type]
    is_whole = counts == size
    if is_whole.all():
        return values.reshape(len(counts), *shape)
    wrong = ~is_whole if field.default is None else ~is_whole & (counts > 0)
    refuse(
        wrong,
        lambda r: f"it has {counts[r]:,} values, not {size:,}" if counts[r] else "it is missing",
    )
    out = np.empty((len(counts), *shape), values.dtype)
    out[~is_whole] = default_array(field)
    out[is_whole] = values.reshape(-1, *shape)
    return out


def _tensors(buffer: Array, cells: Ints) -> list[Array]:
    tensors = []
    for position, blob in enumerate(bytes_of(buffer, _lists(buffer, cells, BYTES))):
        try:
            tensors.append(parse_tensor(blob))
        except WireError as error:
            raise _in_row(RowError(str(error), position), offsets_of(cells[:, COUNT])) from None
    return tensors


def _tensor_column(tensors: list[Array], offsets: Ints, field: Field) -> Column:
    """A row is one tensor, or a list of tensors that each are an entry of its first axis."""
    rows = []
    for row, own in enumerate(ragged(objects(tensors), offsets)):
        if len(own) == 1 and own[0].ndim == len(field.shape):
            rows.append(own[0])
        elif {t.ndim for t in own} == {len(field.shape) - 1} and len({t.shape for t in own}) == 1:
            rows.append(np.stack(list(own)))
        elif len(own):
            raise RowError(
                f"it holds tensors of shape {', '.join(str(t.shape) for t in own[:3])}", row
            )
        elif field.default is not None:
            rows.append(default_array(field))
        elif field.shape[:1] == (None,):
            rows.append(
                np.empty(
                    [side or 0 for side in field.shape], object if is_text(field) else field.dtype
                )
            )
        else:
            raise RowError("it is missing", row)
    for row, array in enumerate(rows):
        if any(side not in (None, own) for side, own in zip(field.shape, array.shape, strict=True)):
            raise RowError(f"the tensor has shape {array.shape}", row)
        try:
            rows[row] = cast(array, field.dtype)
        except LossyCastError as error:
            raise RowError(str(error), row) from None
    if None in field.shape[1:]:
        return objects(rows)
    return Ragged.from_rows(rows) if None in field.shape else np.stack(rows)
