"""From Arrow arrays to Fields and columns.

A null follows the rule for missing values, at whatever depth it lies: a null list is an empty
row, and any other value that may be null is a row of one value or none. An Arrow type does not
tell whether there are nulls, so a Field is found by looking at the data.
"""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from feedmill import kernels
from feedmill.casting import LossyCastError, cast, objects
from feedmill.codecs import images, transcoding
from feedmill.core.arrow.leaves import (
    Leaf,
    dtype_of,
    is_list,
    is_spelled_out,
    leaves_of,
    map_entries,
)
from feedmill.core.columns import Batch, Column, on_values
from feedmill.core.decoding import common_field
from feedmill.core.field import (
    IMAGE_ENCODINGS,
    Field,
    Schema,
    Shape,
    array_dtype,
    is_text,
    split_image_shape,
)
from feedmill.core.fitting import fit
from feedmill.core.ragged import ragged
from feedmill.errors import RowError
from feedmill.kernels.codes import Array, Ints, offsets_of


class _Lists(NamedTuple):
    """One depth of lists. A null one is empty, and `present` is None if there is none."""

    offsets: Ints
    present: Array | None = None


@dataclasses.dataclass
class LeafSurvey:
    """What a leaf's arrays hold that their type does not tell."""

    null_depths: set[int] = dataclasses.field(default_factory=set)  # 0 is the row itself.
    headers: set[images.Header] = dataclasses.field(default_factory=set)

    def add(self, array: pa.Array, leaf: Leaf) -> None:
        depths, values = unnested(array, leaf)
        self.null_depths |= _null_depths(depths, values)
        if leaf.is_image:
            # An image with a broken header says nothing of the rest, and fails when decoded.
            blobs = _as_numpy(values.drop_null() if values.null_count else values).tolist()
            headers = list(map(images.header_of, blobs))
            for row in transcoding.turned_rows(blobs):
                headers[row] = transcoding.portable_header(blobs[row], rotates=True)
            self.headers.update(filter(None, headers))

    def field(self, leaf: Leaf, is_sample: bool = False) -> Field:
        if not self.headers:
            shape = _shape(leaf.sides, self.null_depths)
            return Field(dtype_of(leaf.type), shape, classes=leaf.classes)
        image = common_field(self.headers, sizes_may_vary=is_sample)
        return in_lists(image, _shape((None,) * len(leaf.sides), self.null_depths))


def in_lists(image: Field, lists: Shape) -> Field:
    """The Field of lists of such images."""
    channels = (1,) if lists and len(image.shape) == 2 else ()  # Or it would be ambiguous.
    return dataclasses.replace(image, shape=(*lists, *image.shape, *channels))


def field_of(arrays: Iterable[pa.Array], leaf: Leaf) -> Field:
    """The Field that holds a leaf of all these arrays of its Arrow column."""
    survey = LeafSurvey()
    for array in arrays:
        survey.add(array, leaf)
    return survey.field(leaf)


def stored_field(field: Field) -> Field:
    """The Field of a column as a Source gives it, with images still encoded."""
    return Field(bytes, split_image_shape(field)[0]) if field.encoding in IMAGE_ENCODINGS else field


class BatchConverter:
    """Turns record batches of one Arrow schema into the columns of `schema` that they have."""

    def __init__(
        self, kind: pa.Schema, schema: Schema, rotates: bool = True, masks: Collection[str] = ()
    ) -> None:
        """In the images that are `masks`, a palette of colours gives its indices."""
        self._kind, self._rotates, self._masks = kind, rotates, masks
        places = {name: place for place, name in enumerate(kind.names)}
        self._columns = [
            (name, places[leaf.names[0]], leaf, schema[name], _is_plain(kind, places, leaf, schema))
            for name, leaf in leaves_of(kind, schema).items()
        ]

    def suits(self, batch: pa.RecordBatch) -> bool:
        return bool(self._kind.equals(batch.schema))

    def convert(self, batch: pa.RecordBatch, start: int, stop: int) -> Batch:
        arrays, columns = batch.slice(start, stop - start).columns, Batch()
        for name, place, leaf, field, is_plain in self._columns:
            if is_plain and not arrays[place].null_count:
                columns[name] = _as_numpy(arrays[place])
            else:
                columns[name] = column_of(arrays[place], leaf, field, self._rotates)
            if name in self._masks:
                columns[name] = on_values(columns[name], _as_indices)
        return columns


def _is_plain(kind: pa.Schema, places: dict[str, int], leaf: Leaf, schema: Schema) -> bool:
    """Whether an Arrow column is just the numbers that its Field asks for."""
    own, field = kind.field(places[leaf.names[0]]).type, schema[leaf.name]
    is_numbers = types.is_integer(own) or types.is_floating(own)
    return bool(is_numbers and not field.shape and field.dtype == dtype_of(own))


def column_of(array: pa.Array, leaf: Leaf, field: Field, rotates: bool = True) -> Column:
    """A leaf of an Arrow column, in new arrays. Raises RowError where it does not fit the Field.

    With `rotates`, Hugging Face's images are turned as their EXIF data says, as `datasets` does.
    """
    try:
        column = _column(*unnested(array, leaf), leaf, stored_field(field))
        is_turned = rotates and leaf.is_image and field.encoding in IMAGE_ENCODINGS
        return on_values(column, _upright) if is_turned else column
    except RowError as error:
        message = f"column {leaf.name!r} is {field!r:.200}, but {error}."
        raise RowError(message, error.row, error.is_damage) from None


def _upright(blobs: Array) -> Array:
    flat = blobs.reshape(-1)
    for row in transcoding.turned_rows(flat.tolist()):
        with contextlib.suppress(RowError):  # Decoding it will tell.
            flat[row] = transcoding.portable(flat[row], rotates=True)
    return flat.reshape(blobs.shape)


def _as_indices(blobs: Array) -> Array:
    flat = blobs.reshape(-1)
    for row, blob in enumerate(flat.tolist()):
        with contextlib.suppress(RowError):  # Decoding it will tell.
            flat[row] = transcoding.colours_as_indices(blob)
    return flat.reshape(blobs.shape)


def _column(depths: list[_Lists], values: pa.Array, leaf: Leaf, field: Field) -> Column:
    nulls = _null_depths(depths, values)
    if field.shape == (None,) * (len(depths) + 1):
        nulls.add(len(depths))  # Other batches have null values, if this one has not.
    sides = leaf.sides
    if len(field.shape) == len(sides):
        sides = tuple(None if b is None else a for a, b in zip(sides, field.shape, strict=True))
    shape = _shape(sides, nulls)
    if len(depths) in nulls:
        depths = [*depths, _Lists(offsets_of(_present(values).astype(np.int64)))]
        values = values.drop_null()
    try:
        column: Any = _values(values, field)
    except LossyCastError as error:
        raise RowError(str(error), _row_of(error.position, depths)) from None
    ragged_depths = shape.count(None)
    if len(shape) > len(depths):  # An array that may be missing: a row of one array or none.
        whole = depths[ragged_depths - 1]
        column = _stacked(column, depths, sides, ragged_depths - 1)
        column = ragged(column, offsets_of(np.asarray(whole.present, np.int64)))
        ragged_depths -= 1
    else:
        column = _stacked(column, depths, sides, ragged_depths)
    for lists in reversed(depths[:ragged_depths]):
        column = ragged(column, lists.offsets)
    if shape == field.shape and field.default is None:
        return column  # type: ignore[no-any-return]
    try:
        return fit(column, field)
    except RowError as error:
        wider = Field(field.dtype, shape, classes=field.classes)
        remedy = f". Pass {wider!r:.200} for it in schema=" * (bool(nulls) and not leaf.is_image)
        raise RowError(f"{error}{remedy}", error.row) from None


def _stacked(values: Array, depths: list[_Lists], sides: Shape, first: int) -> Array:
    """The values with an axis for each depth from `first` on. Nulls there are left out."""
    if first >= len(depths):
        return values
    for depth in range(first, len(depths)):
        offsets, present = depths[depth]
        wrong = np.diff(offsets) != sides[depth]
        if (wrong := wrong if present is None else wrong & present).any():
            at = int(wrong.argmax())
            found = f"a list has {offsets[at + 1] - offsets[at]} values, not {sides[depth]}"
            raise RowError(found, _row_of(at, depths[:depth]))
    offsets, present = depths[first]
    count = len(offsets) - 1 if present is None else int(present.sum())
    return values.reshape(count, *(side or 0 for side in sides[first:]))


def _shape(sides: Shape, null_depths: set[int]) -> Shape:
    """Only the axes inside the innermost that varies or has nulls can stay fixed."""
    varying = {depth for depth, side in enumerate(sides) if side is None}
    last = max(varying | null_depths, default=-1)
    is_array = last not in varying and 0 <= last < len(sides) - 1
    return (None,) * (last + 1) + sides[last + (not is_array) :]


def _null_depths(depths: list[_Lists], values: pa.Array) -> set[int]:
    found = {depth for depth, lists in enumerate(depths) if lists.present is not None}
    return found | {len(depths)} if values.null_count else found


def _row_of(position: int, depths: list[_Lists]) -> int:
    for lists in reversed(depths):
        position = int(np.searchsorted(lists.offsets, position, "right")) - 1
    return position


def _present(array: pa.Array) -> Array:
    return np.asarray(array.is_valid())


def unnested(array: pa.Array, leaf: Leaf) -> tuple[list[_Lists], pa.Array]:
    """The lists on the way down to a leaf, and its values."""
    depths: list[_Lists] = []
    names = iter(leaf.names[1:])
    while True:
        kind = array.type
        if isinstance(kind, pa.FixedShapeTensorType):
            array = _tensors_as_lists(array)
        elif isinstance(kind, pa.Bool8Type):
            array = array.storage.cast(pa.bool_())
        elif isinstance(kind, pa.BaseExtensionType):
            array = array.storage
        elif types.is_dictionary(kind):
            array = _takeable(array.dictionary).take(array.indices)
        elif types.is_run_end_encoded(kind):
            rows = np.arange(array.offset, array.offset + len(array))
            array = _takeable(array.values).take(np.searchsorted(array.run_ends, rows, "right"))
        elif types.is_map(kind):
            array = array.view(pa.list_(pa.field("entries", map_entries(kind), nullable=False)))
        elif is_list(kind):
            depths.append(_lists_of(array))
            array = array.flatten()
        elif types.is_struct(kind):
            name = next(names, None)
            if name is None:
                _refuse_linked_images(array, depths)
            array = _struct_part(array, "bytes" if name is None else name)
        else:
            return depths, _takeable(array)


def _takeable(array: pa.Array) -> pa.Array:
    """Arrow cannot pick among the values of a view."""
    if types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if types.is_binary_view(array.type) else array


def _lists_of(array: pa.Array) -> _Lists:
    if (
        array.null_count
        or not isinstance(array, pa.ListArray | pa.LargeListArray)
        or not len(array)
    ):
        lengths = np.asarray(array.value_lengths().fill_null(0), np.int64)
        return _Lists(offsets_of(lengths), _present(array) if array.null_count else None)
    offsets = _as_numpy(array.offsets).astype(np.int64)
    return _Lists(offsets - offsets[0])


def _struct_part(array: pa.StructArray, name: str) -> pa.Array:
    """A field that is null wherever its struct is."""
    part = array.field(name)
    if array.null_count and types.is_run_end_encoded(part.type):  # It has no nulls of its own.
        rows = np.searchsorted(part.run_ends, np.arange(len(part)) + part.offset, "right")
        return _takeable(part.values).take(pa.array(rows, mask=~_present(array)))
    if array.null_count and not types.is_null(part.type):
        return pa.StructArray.from_arrays([part], [name], mask=array.is_null()).flatten()[0]
    return part


def _refuse_linked_images(array: pa.StructArray, depths: list[_Lists]) -> None:
    if not array.field("bytes").null_count:
        return
    paths = _struct_part(array, "path")
    if (linked := _present(paths) & ~_present(array.field("bytes"))).any():
        at = int(linked.argmax())
        raise RowError(
            f"the table has only the path of an image, {paths[at].as_py()!r:.200}, and not its "
            "bytes. Leave the column out with columns=, which can also ask for its `/path`",
            _row_of(at, depths),
        )


def _tensors_as_lists(array: pa.Array) -> pa.Array:
    """Lists of lists, with the axes in their logical order."""
    kind, storage = array.type, array.storage
    shape, values = list(kind.shape) or [1], storage.flatten()
    count = len(storage) - storage.null_count
    if kind.permutation:
        places = np.arange(len(values)).reshape(count, *shape)
        places = places.transpose(0, *(axis + 1 for axis in kind.permutation))
        shape, values = list(places.shape[1:]), values.take(places.reshape(-1))
    for depth in reversed(range(1, len(shape))):
        offsets = np.arange(count * math.prod(shape[:depth]) + 1) * shape[depth]
        values = pa.LargeListArray.from_arrays(offsets, values)
    offsets = offsets_of(_present(storage) * np.int64(shape[0]))
    return pa.LargeListArray.from_arrays(offsets, values, mask=storage.is_null())


def _as_numpy(values: pa.Array) -> Array:
    """Values without nulls. pyarrow's own way imports pandas, which may outlast an epoch."""
    kind, start, count = values.type, values.offset, len(values)
    if count and (types.is_integer(kind) or types.is_floating(kind)):
        return np.frombuffer(values.buffers()[1], dtype_of(kind), start + count)[start:].copy()
    if count and (types.is_binary(kind) or types.is_large_binary(kind)):
        _, stored, content = values.buffers()
        width = np.int32 if types.is_binary(kind) else np.int64
        offsets = np.frombuffer(stored, width, start + count + 1)[start:].astype(np.int64)
        content = np.frombuffer(content or b"", np.uint8)
        return objects(kernels.run.slice_bytes(content, offsets[:-1], np.diff(offsets)))
    converted: Array = values.to_numpy(zero_copy_only=False, writable=True)
    return converted


def _values(values: pa.Array, field: Field) -> Array:
    """Values without nulls, in a new array of the Field's type."""
    kind = values.type
    if not len(values):
        return np.empty(0, array_dtype(field))
    if is_spelled_out(kind):
        if is_text(field):
            return cast(_spelled_out(values), field.dtype)
        if not types.is_decimal(kind):
            return cast(_counts(values).copy(), field.dtype)
        return _decimals_as_numbers(values, field.dtype)
    array = _as_numpy(values)
    return array if dtype_of(kind) is field.dtype else cast(array, field.dtype)


def _counts(values: pa.Array) -> Array:
    """Times as numbers of their unit."""
    return np.asarray(values.view(pa.int64() if values.type.bit_width == 64 else pa.int32()))


def _spelled_out(values: pa.Array) -> Array:
    kind = values.type
    if types.is_duration(kind):
        return np.char.add(_counts(values).astype(str), kind.unit).astype(object)
    if types.is_timestamp(kind):  # Arrow's own text fails beyond the year 32767.
        zone: Any = "UTC" if kind.tz else "naive"
        times = _counts(values).view(f"M8[{kind.unit}]")
        return np.datetime_as_string(times, timezone=zone).astype(object)
    if types.is_date(kind):
        days = _counts(values).astype("M8[D]" if types.is_date32(kind) else "M8[ms]")
        return np.datetime_as_string(days, unit="auto").astype(object)
    return _as_numpy(values.cast(pa.large_string()))


def _decimals_as_numbers(values: pa.Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":  # Through text, which gives the nearest float; Arrow's cast may not.
        return cast(_as_numpy(values.cast(pa.large_string()).cast(pa.float64())), dtype)
    decimals = values.to_pylist()
    for position, value in enumerate(decimals):
        if value != int(value) or not -(2**63) <= value < 2**63:
            raise LossyCastError(f"the value {value} does not fit in {dtype}", position)
    return cast(np.array(list(map(int, decimals)), np.int64), dtype)
