"""Finding the images and labels among a dataset's columns."""

import math

import numpy as np

from feedmill.codecs import images
from feedmill.core.columns import Batch, innermost
from feedmill.core.field import (
    IMAGE_ENCODINGS,
    Field,
    Schema,
    array_dtype,
    is_text,
    listed,
    require_columns,
)
from feedmill.errors import SchemaError

_IMAGE_WORDS = ("image", "img", "pixel", "picture", "photo")
_LABEL_WORDS = ("label", "class", "target")


def is_named_as_image(name: str) -> bool:
    return any(word in name.lower() for word in _IMAGE_WORDS)


def _image_likeness(name: str, field: Field) -> int:
    """0 for a column that holds no images, and more the surer it is that one does."""
    is_so_named = is_named_as_image(name)
    if field.encoding in IMAGE_ENCODINGS:
        return 4 + (name == "image")
    if is_text(field) or not field.shape:
        return 0
    if len(field.shape) == 1:
        is_flat_image = square_image_shape(field.shape[0] or 0) is not None
        return int(is_flat_image and (is_so_named or field.dtype == np.uint8))
    if is_so_named:
        return 3 + 2 * (name == "image")
    is_list_of_vectors = field.shape[0] is None and len(field.shape) == 2 and field.shape[1]
    return 0 if is_list_of_vectors else 2


def image_column(schema: Schema, batch: Batch | None = None) -> str | None:
    """The column most likely to hold images. A batch lets it find those that are still encoded."""
    best = max(schema, key=lambda name: _image_likeness(name, schema[name]), default=None)
    if best is not None and _image_likeness(best, schema[best]):
        return best
    for name, column in (batch or {}).items():
        values = innermost(column).flat if schema[name].dtype is bytes else ()
        if any(map(images.encoding_of, values)):
            return name
    return None


def raw_image_column(schema: Schema) -> str:
    """The column whose bytes a user means by saying that there are raw pixels."""
    blobs = [name for name, field in schema.items() if field.dtype is bytes and not field.shape]
    likely = [name for name in blobs if any(word in name.lower() for word in _IMAGE_WORDS)] or blobs
    if len(likely) != 1:
        raise SchemaError(
            f"raw pixels are one bytes value in each row, and the columns of such values are "
            f"{listed(blobs)}. Leave just one with --columns."
        )
    return likely[0]


def label_column(schema: Schema, chosen: str | None = None) -> str | None:
    """The column most likely to hold labels, unless one is chosen."""
    if chosen is not None:
        require_columns([chosen], schema)
        return chosen
    discrete = [name for name, field in schema.items() if array_dtype(field).kind not in "fc"]
    likely = (
        [name for name in schema if name == "label"],
        [name for name, field in schema.items() if field.classes],
        [name for name in discrete if any(word in name.lower() for word in _LABEL_WORDS)],
        [name for name in schema if name == "y"],
    )
    return next((names[0] for names in likely if names), None)


def feature_axis(field: Field) -> int | None:
    """The axis of a vector's features or an image's channels, counted from the end, if any."""
    shape = field.shape
    if len(shape) < 3:
        is_grey_image = len(shape) == 2 and shape[0] is not None
        return -1 if shape and shape[-1] is not None and not is_grey_image else None
    return next((axis for axis in (-1, -3) if shape[axis] in (1, 2, 3, 4)), None)


def square_image_shape(size: int) -> tuple[int, int, int] | None:
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if side > 1 and side * side * channels == size:
            return side, side, channels
    return None
