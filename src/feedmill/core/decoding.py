"""The step that turns a Source's encoded images into pixels, or leaves them as bytes."""

import dataclasses
import math
from collections.abc import Callable, Iterable

import numpy as np

from feedmill.codecs import images
from feedmill.codecs.pixels import Header, has_alpha, has_colour
from feedmill.core.columns import Batch, innermost, on_values, row_of_value
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, Shape, split_image_shape
from feedmill.core.steps import ColumnTransform, Draw, Transform
from feedmill.errors import RowError
from feedmill.kernels.codes import Array


@dataclasses.dataclass(frozen=True)
class Decode(ColumnTransform):
    column: str
    field: Field
    is_row_wise = True

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        column = batch[self.column]
        try:
            return batch | {self.column: on_values(column, self.pixels)}
        except RowError as error:
            row = row_of_value(column, error.row) if innermost(column).size else 0
            raise RowError(f"column {self.column!r}: {error}", row, error.is_damage) from None

    @property
    def output_field(self) -> Field:
        return self.field

    def pixels(self, blobs: Array) -> Array:
        """An array of files, decoded. Raises RowError for a bad one."""
        try:
            pixels = self._decode(blobs.reshape(-1), split_image_shape(self.field)[1])
        except images.MismatchError as error:
            wider = _wider_field(error, self.field.dtype)
            remedy = f"Pass {wider!r} for it in schema="
            if (wider.dtype, wider.shape[:2]) == (self.field.dtype, self.field.shape[:2]):
                remedy += ", or make transforms.rgb() the first map"
            raise RowError(f"{error}. {remedy}.", error.row) from None
        return pixels.reshape(*blobs.shape, *pixels.shape[1:])

    def _decode(self, blobs: Array, shape: Shape) -> Array:
        return images.decode(blobs.tolist(), self.field.dtype, shape)

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        return schema()


@dataclasses.dataclass(frozen=True)
class KeepEncoded(ColumnTransform):
    column: str
    field: Field
    is_row_wise = True

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        return batch

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        return schema() | {self.column: encoded_field(self.field)}


def encoded_field(field: Field) -> Field:
    """The Field of an image column's bytes."""
    return Field(bytes, split_image_shape(field)[0], sequence=field.sequence)


def image_steps(schema: Schema, decode: bool) -> tuple[Transform, ...]:
    """The steps that every Dataset over a Source with this schema starts with."""
    step = Decode if decode else KeepEncoded
    return tuple(step(name, f) for name, f in schema.items() if f.encoding in IMAGE_ENCODINGS)


def common_field(headers: Iterable[Header], sizes_may_vary: bool = False) -> Field:
    """The Field that holds all these images: colour if any has colour, alpha if any has alpha."""
    encodings, dtypes, heights, widths, channels = map(set, zip(*set(headers), strict=True))
    shape: Shape = (None, None)
    if len(heights) == len(widths) == 1 and not sizes_may_vary:
        shape = (*heights, *widths)
    count = (3 if any(map(has_colour, channels)) else 1) + any(map(has_alpha, channels))
    return Field(
        "uint16" if "uint16" in dtypes else "uint8",
        shape if count == 1 else (*shape, count),
        encoding="jpeg" if encodings == {"jpeg"} else "png",
    )


def _wider_field(mismatch: images.MismatchError, dtype: np.dtype[np.generic]) -> Field:
    """A Field that holds both the image and those that were expected."""
    header, shape = mismatch.header, mismatch.shape
    expected = header._replace(channels=min(math.prod(side or 1 for side in shape[2:]), 4))
    channels = common_field([header, expected]).shape[2:] or shape[2:]
    wider = np.promote_types(dtype, header.dtype)
    return Field(wider, (*shape[:2], *channels), encoding=common_field([header]).encoding)
