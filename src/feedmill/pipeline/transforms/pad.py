"""Ragged rows to a dense array."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from feedmill.core.columns import Batch, as_ragged, holds_arrays, innermost
from feedmill.core.field import Field, Schema, array_dtype
from feedmill.core.fitting import field_of, has_image_sides
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.values import checked_count
from feedmill.errors import RowError, SchemaError
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.pipeline.transforms.base import BuiltIn

_SEQUENCES = "sequences; images get one size from resize()"


def pad(
    column: str,
    length: int | None = None,
    value: Any = 0,
    *,
    side: str = "right",
    truncate: bool = False,
    mask: str | None = None,
) -> BuiltIn:
    """Fill rows up with `value`, on the "right" or "left", to `length` or to the batch's longest.

    A longer row is an error, unless `truncate`, which keeps its first `length` values. `mask`
    names a new boolean column that is true where the values are the row's own.

    >>> batch = pad("ids", side="left", mask="real")({"ids": [[1, 2], [3]]})
    >>> batch["ids"].tolist(), batch["real"].tolist()
    ([[1, 2], [0, 3]], [[True, True], [False, True]])
    """
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'right' or 'left', not {side!r}")
    if mask is not None and not isinstance(mask, str):
        raise TypeError(f"mask is the name of a new column, such as 'mask', not {mask!r}")
    if truncate and length is None:
        raise ValueError("truncate=True needs a length to cut rows to")
    if length is not None:
        length = checked_count("length", length, 0)
    return _Pad(column, length, value, side, bool(truncate), mask)


@dataclasses.dataclass(frozen=True)
class _Pad(BuiltIn):
    length: int | None
    value: Any
    side: str
    truncate: bool
    mask: str | None

    @property
    def is_row_wise(self) -> bool:  # type: ignore[override]
        return self.length is not None

    def output_field(self, field: Field) -> Field:
        if field.encoding and has_image_sides(field):
            raise self.refuse(field, _SEQUENCES)
        try:
            ragged(np.empty(0, array_dtype(field)), np.zeros(1, np.int64)).pad(self.value)
        except ValueError as error:
            raise SchemaError(f"column {self.column!r}: {error}. Pass another value=.") from None
        length = self.length
        if length is None:
            length = field.shape[0] if field.shape else 1
        shape = (length, *field.shape[1:])
        return Field(field.dtype, shape, classes=field.classes, sequence=field.sequence)

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        fields = super().output_schema(schema)
        if self.mask is not None:
            self._require_room(fields)
            fields[self.mask] = Field(bool, fields[self.column].shape[:1])
        return fields

    def _require_room(self, columns: Batch) -> None:
        if self.mask in columns:
            raise SchemaError(f"there is a column {self.mask!r} already; pass another mask=")

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        return (wanted - {self.mask}) | {self.column}

    def touches(self, names: frozenset[str]) -> bool:
        return self.column in names or self.mask in names

    def _changed(self, batch: Batch, seeds: Array | None) -> Batch:
        result = super()._changed(batch, seeds)
        if self.mask is not None:
            self._require_room(batch)
            places = np.arange(result[self.column].shape[1])
            places = places if self.side == "right" else places[::-1]
            result[self.mask] = places < as_ragged(batch[self.column]).lengths[:, None]
        return result

    def change(self, column: Any, seeds: Array | None) -> Array:
        if holds_arrays(innermost(column)):
            raise self.refuse(field_of(column), _SEQUENCES)
        rows, length = as_ragged(column), self.length
        if length is None and not isinstance(column, Ragged):
            length = column.shape[1] if column.ndim > 1 else 1
        if length is not None and rows.lengths.max(initial=0) > length:
            rows = self._cut(rows, length)
        if self.side == "right":
            return rows.pad(self.value, length)
        backward = ragged(rows.values[::-1], offsets_of(rows.lengths[::-1]))
        return np.ascontiguousarray(backward.pad(self.value, length)[::-1, ::-1])

    def _cut(self, rows: Ragged, length: int) -> Ragged:
        lengths = rows.lengths
        if not self.truncate:
            row = int((lengths > length).argmax())
            raise RowError(
                f"column {self.column!r} has {lengths[row]} values, more than pad's length of "
                f"{length}. Raise the length, or pass truncate=True.",
                row,
            )
        # Each row is split into its head and the rest, and every other piece is kept.
        bounds: Ints = np.repeat(rows.offsets, 2)[:-1]
        bounds[1::2] += np.minimum(lengths, length)
        heads: Ragged = ragged(rows.values, bounds)[::2]
        return heads
