"""Between batches and the rows that users' code takes and gives."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from feedmill.casting import objects
from feedmill.core.columns import Batch
from feedmill.core.field import Field, listed
from feedmill.core.ragged import Ragged
from feedmill.errors import RowError

_PLAIN = {int, float, bool, str, bytes, type(None), np.ndarray}
_OTHER_COLOUR_SPACES = ("CMYK", "YCbCr", "HSV", "RGBX")


def rows_of(batch: Batch) -> Iterator[dict[str, Any]]:
    for values in zip(*batch.values(), strict=True):
        yield dict(zip(batch, values, strict=True))


def lists_of(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Each column's values. Raises RowError where a row has other columns than the first."""
    names = rows[0].keys()
    for place, row in enumerate(rows):
        if row.keys() != names:
            raise RowError(
                f"it has the columns {listed(row)}, but another row has {listed(names)}. "
                "Give every row every column, with None for a missing value.",
                place,
            )
    return {name: [row[name] for row in rows] for name in names}


def column_for(values: Any, field: Field) -> Any:
    """A list of arrays in the layout that its Field asks for, whether or not their shapes agree."""
    if not isinstance(values, list | tuple) or not values or None not in field.shape:
        return values
    if not all(isinstance(v, np.ndarray) and v.ndim == len(field.shape) > 1 for v in values):
        return values
    if None in field.shape[1:] or any(v.shape[1:] != field.shape[1:] for v in values):
        return objects([v.copy() for v in values])
    return Ragged.from_rows(values)


def as_numpy(values: Sequence[Any], channels: int | None = None) -> Sequence[Any]:
    """The values, with Pillow images and tensors as arrays.

    Grey images get colour and an opaque alpha where others have them, or `channels` asks for them.
    """
    if set(map(type, values)) <= _PLAIN:
        return values
    pillow = sys.modules.get("PIL.Image")
    modes = {value.mode for value in values if pillow and isinstance(value, pillow.Image)}
    if not modes:
        return [_as_array(value) for value in values]
    if channels == 4 or "RGBA" in modes:
        mode = "RGBA"
    elif channels == 3 or not modes.isdisjoint(["RGB", *_OTHER_COLOUR_SPACES]):
        mode = "RGB"
    else:
        mode = None  # A palette image gives its indices, which in a mask are the classes.
    return [np.array(_converted(value, mode)) if value is not None else None for value in values]


def _converted(image: Any, mode: str | None) -> Any:
    # Pillow would clip deeper pixels to 8 bits, so those are left to be refused by their shape.
    own = getattr(image, "mode", None)
    can_convert = own in ("1", "L", "LA", "P", "RGB", *_OTHER_COLOUR_SPACES)
    return image.convert(mode) if mode and can_convert and own != mode else image


def _as_array(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value
    if isinstance(value, list | tuple):
        return as_numpy(value)
    if hasattr(value, "detach"):  # PyTorch's, which may be on a device or have a gradient.
        value = value.detach().cpu()
        return (value.float() if "bfloat16" in str(value.dtype) else value).numpy()[()]
    return np.asarray(value)[()] if hasattr(value, "__array__") else value
