"""Making a value of any type and layout into an image that can be shown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill.codecs import images
from feedmill.core.ragged import Ragged
from feedmill.core.roles import square_image_shape
from feedmill.kernels.codes import Array

_CHANNELS = (1, 2, 3, 4)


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


def as_uint8(arrays: Sequence[Array]) -> list[Array]:
    """uint8 stays as it is. Other types share one scale, from their lowest value to the highest."""
    if all(image.dtype == np.uint8 for image in arrays):
        return list(arrays)
    reals = [np.abs(p) if p.dtype.kind == "c" else p.astype(np.float32) for p in arrays]
    low = min(float(real.min(initial=0, where=np.isfinite(real))) for real in reals)
    high = max(float(real.max(initial=1, where=np.isfinite(real))) for real in reals)
    scaled = ((np.nan_to_num(real, nan=low).clip(low, high) - low) / (high - low) for real in reals)
    return [np.rint(image * 255).astype(np.uint8) for image in scaled]
