"""Making a value of any type and layout into an image that can be shown."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill.codecs import geometry, images, jpeg
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.decoding import Decode
from feedmill.core.field import IMAGE_ENCODINGS, Field
from feedmill.core.ragged import Ragged
from feedmill.core.roles import image_column, is_named_as_image, square_image_shape
from feedmill.core.steps import ColumnTransform, KeepColumns
from feedmill.errors import FeedmillError
from feedmill.kernels.codes import Array
from feedmill.tools.preview import first_rows

_CHANNELS = (1, 2, 3, 4)
_PROBE_ROWS = 4


def picture_columns(dataset: Dataset) -> list[str]:
    """The columns that are surely images, the likeliest first.

    `image_column` takes any matrix for one, which suits a user who has asked to see images.
    """
    schema = dataset.schema
    names = [name for name, field in schema.items() if _is_picture(name, field)]
    blobs = [name for name, field in schema.items() if field.dtype is bytes]
    if blobs and not names:
        plan = plan_of(dataset.select_columns(blobs))
        with contextlib.suppress(FeedmillError):  # Whoever reads the rows reports it.
            for row in first_rows(plan, _PROBE_ROWS):
                names += [n for n in blobs if n not in names and _is_encoded_image(row[n])]
    best = image_column({name: schema[name] for name in names})
    return sorted(names, key=lambda name: name != best)


def _is_picture(name: str, field: Field) -> bool:
    if field.encoding in IMAGE_ENCODINGS:
        return True
    is_list_of_vectors = len(field.shape) == 2 and field.shape[0] is None and field.shape[1]
    if is_list_of_vectors or image_column({name: field}) is None:
        return False
    if is_named_as_image(name):
        return True
    if len(field.shape) == 1:
        return (field.shape[0] or 0) >= 16 * 16
    sides = [side for side in field.shape if side not in _CHANNELS]
    if len(sides) != 2 or len(field.shape) > 3 or any(side and side < 8 for side in sides):
        return False
    is_square = sides[0] is not None and sides[0] == sides[1]
    return field.dtype == np.uint8 or len(field.shape) == 3 or is_square


def _is_encoded_image(value: Any) -> bool:
    return isinstance(value, bytes) and images.encoding_of(value) is not None


def undecoded(dataset: Dataset, column: str) -> Dataset:
    """The Dataset with this column's images left as bytes, unless a step needs their pixels."""
    plan = plan_of(dataset)
    others = [s for s in plan.requested_steps if not (isinstance(s, Decode) and s.column == column)]
    is_needed = any(
        not isinstance(step, KeepColumns | ColumnTransform) or step.touches(frozenset([column]))
        for step in others
    )
    if is_needed or len(others) == len(plan.requested_steps):
        return dataset
    return Dataset(plan.source, tuple(others))


def as_image(value: Any) -> Array | None:
    """A row's value as (height, width, channels), or None. Of several images, it is the first."""
    if isinstance(value, bytes):
        header = images.header_of(value)
        if header is None:
            return None
        shape = (header.height, header.width, header.channels)
        return np.asarray(images.decode([value], header.dtype, shape)[0])
    if not isinstance(value, np.ndarray | Ragged) or not len(value):
        return None
    if isinstance(value, Ragged) and np.ptp(value.lengths) == 0:  # Nested lists, as JSON has.
        return as_image(value.pad())
    if isinstance(value, Ragged) or value.dtype == object or value.ndim > 3:
        return as_image(value[0])
    if not value.size:
        return None
    if value.ndim == 1:
        sides = square_image_shape(len(value))
        return None if sides is None else value.reshape(sides)
    if value.ndim == 2:
        return value[..., None]
    if value.shape[2] in _CHANNELS:
        return value
    return value.transpose(1, 2, 0) if len(value) in _CHANNELS else as_image(value[0])


def drafts(
    blobs: Sequence[bytes], header: images.Header, least_side: int, grey: bool = False
) -> tuple[Array, int] | None:
    """JPEGs with one header, decoded at a half, a quarter or an eighth, and that divisor.

    None if they are too small for that, or anything but flawless JPEGs: decode them whole then.
    """
    scale = next((s for s in (8, 4, 2) if min(header.height, header.width) >= s * least_side), 1)
    if header.encoding != "jpeg" or scale == 1:
        return None
    frames = jpeg.frames_of(blobs)
    if not jpeg.are_plain(frames, np.uint8, (None, None, header.channels)).all():
        return None
    height, width = -(-header.height // scale), -(-header.width // scale)
    pixels = np.empty((len(blobs), height, width, 1 if grey else header.channels), np.uint8)
    # Just the pixels that the decoder gives, of which the last may reach beyond the image.
    axes = (geometry.scaled(0, side * scale, side) for side in (height, width))
    table = geometry.Geometry(next(axes), next(axes)).table(len(blobs))
    done = jpeg.decode_plain(blobs, frames, list(pixels), table, "nearest", draft=True)
    return (pixels, scale) if done.all() else None


def as_uint8(arrays: Sequence[Array]) -> list[Array]:
    """uint8 stays as it is. Other types share one scale, from their lowest value to the highest."""
    if all(image.dtype == np.uint8 for image in arrays):
        return list(arrays)
    reals = [np.abs(p) if p.dtype.kind == "c" else p.astype(np.float32) for p in arrays]
    low = min(float(real.min(initial=0, where=np.isfinite(real))) for real in reals)
    high = max(float(real.max(initial=1, where=np.isfinite(real))) for real in reals)
    scaled = ((np.nan_to_num(real, nan=low).clip(low, high) - low) / (high - low) for real in reals)
    return [np.rint(image * 255).astype(np.uint8) for image in scaled]
