"""Pixels to float32."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill import kernels
from feedmill.casting import objects
from feedmill.core.columns import Column, on_values
from feedmill.core.field import Field, Shape, is_text
from feedmill.core.fitting import field_of
from feedmill.kernels.codes import Array
from feedmill.pipeline.transforms.base import BuiltIn

_MOST_KERNEL_CHANNELS = 4


def normalize(
    mean: float | Sequence[float] = 0,
    std: float | Sequence[float] = 1,
    *,
    channels_first: bool = False,
    column: str = "image",
) -> BuiltIn:
    """`(x / 255 - mean) / std`, each step in float32. `mean` and `std` may be per channel.

    With `channels_first`, images become `(n, C, H, W)`, and grey ones `(n, 1, H, W)`.

    >>> normalize(0.5, 0.5)({"image": np.uint8([[[0, 255]]])})["image"].tolist()
    [[[-1.0, 1.0]]]
    """
    means, stds = (np.asarray(numbers, np.float32).reshape(-1) for numbers in (mean, std))
    if 0 in (len(means), len(stds)) or len({len(means), len(stds)} - {1}) > 1:
        raise ValueError(f"mean has {len(means)} values and std {len(stds)}; give one per channel")
    if not (np.isfinite(means).all() and np.isfinite(stds).all() and stds.all()):
        raise ValueError(
            f"mean and std must be finite and std not 0, but they are {mean} and {std}"
        )
    means, stds = np.broadcast_arrays(means, stds)
    return Normalize(column, tuple(means.tolist()), tuple(stds.tolist()), bool(channels_first))


@dataclasses.dataclass(frozen=True)
class Normalize(BuiltIn):
    means: tuple[float, ...]
    stds: tuple[float, ...]
    channels_first: bool
    is_row_wise = True

    def output_field(self, field: Field) -> Field:
        shape = field.shape
        if is_text(field) or field.dtype.kind == "c":
            raise self.refuse(field, "pixels")
        if len(self.means) > 1 and (len(shape) < 3 or shape[-1] not in (None, len(self.means))):
            raise self.refuse(field, f"{len(self.means)} channels, last, to match its mean and std")
        if self.channels_first:
            if len(shape) < 2:
                raise self.refuse(field, "images to put their channels first")
            shape = (1, *shape) if len(shape) == 2 else (*shape[:-3], shape[-1], *shape[-3:-1])
        return Field(np.float32, shape, sequence=field.sequence)

    def change(self, column: Any, seeds: Array | None) -> Column:
        return on_values(column, self._stack)

    @functools.cached_property
    def _terms(self) -> Array:
        return np.array([self.means, self.stds], np.float32)

    def _stack(self, pixels: Array) -> Array:
        if pixels.dtype == object and all(isinstance(p, np.ndarray) for p in pixels.flat):
            return objects([self._stack(p[None])[0] for p in pixels.flat]).reshape(pixels.shape)
        if pixels.dtype == object:
            raise self.refuse(field_of(pixels), "pixels")
        shape = _output_shape(self, pixels.dtype, pixels.shape[1:])
        out = np.empty((len(pixels), *shape), np.float32)
        is_moved = self.channels_first and pixels.ndim > 3
        channels = pixels.shape[-1] if is_moved else len(self.means)
        means, stds = self._terms
        if pixels.dtype != np.uint8 or channels > _MOST_KERNEL_CHANNELS or not pixels.size:
            result = (pixels.astype(np.float32) / np.float32(255) - means) / stds
            out[...] = np.moveaxis(result, -1, -3) if is_moved else result.reshape(out.shape)
        elif not is_moved and (self.means, self.stds) == ((0,), (1,)):
            kernels.run.scale_pixels(np.ascontiguousarray(pixels), out)
        else:
            if len(means) < channels:
                means, stds = self._terms.repeat(channels, axis=1)
            plane = pixels.shape[-3] * pixels.shape[-2] if is_moved else 0
            kernels.run.normalize_pixels(np.ascontiguousarray(pixels), means, stds, plane, out)
        return out


@functools.lru_cache(maxsize=256)
def _output_shape(transform: Normalize, dtype: Any, shape: Shape) -> Any:
    return transform.output_field(Field(dtype, shape)).shape
