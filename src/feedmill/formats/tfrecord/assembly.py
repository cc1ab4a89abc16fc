"""Columns that TensorFlow Datasets packs, or spreads over several keys of an Example.

A feature is items, such as tensors or images, inside any number of sequences. Its keys are:

    NAME                                      the items end to end, or a bytes value for each
    NAME/value, NAME/shape                    the same and their shapes, if several sides vary
    KEY/ragged_flat_values                    in place of each of those, inside nested sequences
    KEY/ragged_row_lengths_0, ..._1, ...      the lengths of the sequences at each inner level
"""

import dataclasses
import math
import zlib
from typing import Any, Literal, TypeAlias

import numpy as np

from feedmill import limits
from feedmill.casting import objects
from feedmill.codecs import images
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, Schema, Shape, array_dtype, fixed_size
from feedmill.core.ragged import Ragged, ragged
from feedmill.errors import RowError
from feedmill.formats.tfrecord.shaping import refuse
from feedmill.kernels.codes import Array, Ints, offsets_of

Packing: TypeAlias = Literal["none", "bytes", "zlib", "float image"]


@dataclasses.dataclass(frozen=True)
class Assembly:
    """Makes one column of its `parts`. An image item stays encoded, as a Source gives it."""

    name: str
    steps: Shape  # The length of each sequence, from the outermost.
    item: Field
    packing: Packing = "none"
    is_optional: bool = False  # Only an item of a fixed shape, in no sequence.

    @property
    def _shape(self) -> Shape:
        """Of an item in the column."""
        return () if self.item.encoding else self.item.shape

    @property
    def _has_shape_key(self) -> bool:
        return self.packing in ("bytes", "zlib") and self._shape.count(None) > 1

    @property
    def _is_list_or_absent(self) -> bool:
        """Whether an absent item is an empty row. Other optional items become lists of one."""
        return self.is_optional and len(self._shape) == 1

    @property
    def _are_objects(self) -> bool:
        return None in self._shape[1:]

    @property
    def _levels(self) -> Shape:
        """The sequences as the column has them: one around lengths that vary counts as varying."""
        levels = (None,) if self.is_optional else self.steps
        shape = (*levels, *self._shape)
        return tuple(None if None in shape[i:] else side for i, side in enumerate(levels))

    @property
    def field(self) -> Field:
        shape = self.item.shape[1:] if self._is_list_or_absent else self.item.shape
        return dataclasses.replace(self.item, shape=(*self._levels, *shape))

    def _key(self, part: str) -> str:
        key = f"{self.name}/{part}" if self._has_shape_key else self.name
        return f"{key}/ragged_flat_values" if len(self.steps) > 1 else key

    @property
    def _length_keys(self) -> list[str]:
        key = self._key("value").removesuffix("flat_values")
        return [f"{key}row_lengths_{level}" for level in range(len(self.steps) - 1)]

    @property
    def parts(self) -> Schema:
        is_plain = self.packing == "none" and not self.item.encoding
        numbers = [*self._length_keys, *[self._key("shape")] * self._has_shape_key]
        values = Field(self.item.dtype if is_plain else bytes, (None,))
        return {self._key("value"): values} | dict.fromkeys(numbers, Field("int64", (None,)))

    def __call__(self, parts: Batch) -> Column:
        """Raises RowError for a record whose parts do not fit each other."""
        try:
            return self._assemble(parts)
        except RowError as error:
            raise RowError(
                f"feature {self.name!r} should be {self.field!r:.200}, but {error}. Leave it out "
                'with columns=, or leave such records out with on_error="skip".',
                error.row,
                is_damage=True,
            ) from None

    def _assemble(self, parts: Batch) -> Column:
        values: Ragged = parts[self._key("value")]
        inner: list[Ragged] = [parts[key] for key in self._length_keys]
        counts = self._item_counts(values, inner)
        column = self._items(values, counts, parts.get(self._key("shape")))
        if not self._levels:
            return column
        if self._is_list_or_absent and not isinstance(column, Ragged):
            return ragged(np.ravel(column), offsets_of(counts * fixed_size(self._shape)))
        lengths: list[Any] = [inner[0].lengths if inner else counts, *(i.values for i in inner)]
        for own, side in reversed(list(zip(lengths, self._levels, strict=True))):
            if side is None or isinstance(column, Ragged):
                column = ragged(column, offsets_of(own))
            else:
                column = column.reshape(len(own), side, *column.shape[1:])
        return column

    def _item_counts(self, values: Ragged, inner: list[Ragged]) -> Ints:
        """How many items each record has, checked against every level of lengths."""
        size = fixed_size(self._shape) if self.packing == "none" else 1
        is_told_by_values = size > 0 and (self.packing != "none" or None not in self._shape)
        outer = self.steps[0] if self.steps else 1
        if inner:
            counts = inner[0].lengths
        elif is_told_by_values:
            counts = values.lengths // size
        else:
            counts = np.full(len(values), outer or 0)
        if outer is not None:
            wrong = (counts != outer) & ~(self.is_optional & (counts == 0))
            refuse(wrong, lambda row: f"it has {counts[row]:,} entries, not {outer:,}")
        for level, side in zip(inner, self.steps[1:], strict=True):
            own: Any = level.values
            is_odd = (own < 0) | (own > limits.RECORD_BYTES) if side is None else own != side
            wrong = (level.lengths != counts) | (_sums(is_odd, level.offsets) > 0)
            refuse(wrong, lambda _: "the lengths of its sequences do not fit each other")
            counts = _sums(own, level.offsets)
        has = values.lengths
        wrong = has != counts * size
        if not is_told_by_values and size:
            wrong = np.where(counts > 0, has % np.maximum(1, counts * size), has) > 0
        wrong |= counts > np.maximum(has, limits.IMPLIED_VALUES)
        refuse(wrong, lambda row: f"its {has[row]:,} values do not make {counts[row]:,} entries")
        return counts

    def _items(self, values: Ragged, counts: Ints, shapes: Ragged | None) -> Column:
        """Every record's items, end to end."""
        flat: Any = values.values
        if self.packing == "none" and None not in self._shape:
            return flat.reshape(counts.sum(), *self._shape)  # type: ignore[no-any-return]
        arrays: list[Array] = []
        for row, (own, count) in enumerate(zip(values, counts.tolist(), strict=True)):
            try:
                if self.packing == "none":  # The items of one record have one shape.
                    pieces = np.split(own, count) if count else []
                    arrays += [_reshaped(piece, self._shape) for piece in pieces]
                    continue
                sides = [self._shape] * count
                if self._has_shape_key and shapes is not None:
                    sides = self._stored_shapes(shapes[row], count)
                arrays += map(self._unpacked, own, sides)
            except RowError as error:
                raise RowError(str(error), row) from None
        if self._are_objects:
            return objects(arrays)
        empty = np.empty(
            (0, *(side for side in self._shape if side is not None)), array_dtype(self.item)
        )
        if None in self._shape:
            lengths = np.array([len(array) for array in arrays], np.int64)
            return ragged(np.concatenate([empty, *arrays]), offsets_of(lengths))
        return np.stack(arrays) if arrays else empty

    def _stored_shapes(self, sides: Array, count: int) -> list[Shape]:
        rank = len(self._shape)
        if len(sides) != count * rank:
            raise RowError(f"its shapes have {len(sides):,} sides, not {count * rank:,}")
        shapes: list[Shape] = list(map(tuple, sides.reshape(count, rank).tolist()))
        for shape in shapes:
            pairs = zip(shape, self._shape, strict=True)
            if any(a < 0 or b not in (None, a) for a, b in pairs if a is not None):
                raise RowError(f"it has the shape {shape}")
        return shapes

    def _unpacked(self, blob: bytes, shape: Shape) -> Array:
        dtype = self.item.dtype
        if self.packing == "float image":  # Each float's four bytes are the channels of a PNG.
            pixels = images.decode([blob], np.uint8, (*shape[:2], 4))[0]
            return np.ascontiguousarray(pixels).view("<f4").astype(dtype, copy=False)
        if self.packing == "zlib":
            blob = _inflated(blob)
        if len(blob) % dtype.itemsize:
            raise RowError(f"its {len(blob):,} bytes are no whole number of values")
        stored = np.frombuffer(blob, np.uint8 if dtype.kind == "b" else dtype.newbyteorder("<"))
        return _reshaped(stored.astype(dtype), shape)


def _sums(values: Array, offsets: Ints) -> Ints:
    return np.diff(offsets_of(values.astype(np.int64))[offsets])


def _reshaped(values: Array, shape: Shape) -> Array:
    """At most one side is None."""
    free = len(values) // max(1, fixed_size(shape))
    sides = [free if side is None else side for side in shape]
    if math.prod(sides) != len(values) or math.prod(filter(None, sides)) > limits.HELD_BYTES:
        raise RowError(f"its {len(values):,} values do not make the shape {shape}")
    return values.reshape(sides)


def _inflated(blob: bytes) -> bytes:
    most = max(limits.TRUSTED_BYTES, limits.HELD_RATIO * len(blob))
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(blob, most + 1)
    except zlib.error as error:
        raise RowError(f"its zlib stream is damaged ({error})") from None
    if len(data) > most:
        raise RowError(
            f"its {len(blob):,} bytes unpack to over {most:,}, as a compression bomb does "
            "(feedmill.limits.TRUSTED_BYTES)"
        )
    if not stream.eof:
        raise RowError("its zlib stream is cut short")
    return data
