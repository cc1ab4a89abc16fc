"""Grey, colour and negatives."""

import dataclasses
from typing import Any

import numpy as np

from feedmill.codecs.images import MismatchError
from feedmill.core.decoding import Decode
from feedmill.core.field import Field, Shape, split_image_shape
from feedmill.core.steps import Transform
from feedmill.kernels.codes import Array
from feedmill.pipeline.transforms.base import BuiltIn
from feedmill.pipeline.transforms.image_transform import Pointwise

_LUMA = (19595, 38470, 7471)  # ITU-R 601 in 65,536ths, as Pillow has it.


def grey(*, column: str = "image") -> BuiltIn:
    """Images of shape `(height, width)`, with the values of Pillow's "L". Alpha is dropped.

    >>> grey()({"image": np.uint8([[[[255, 0, 0], [9, 9, 9]]]])})["image"].tolist()
    [[[76, 9]]]
    """
    return _Grey(column)


def rgb(*, column: str = "image") -> BuiltIn:
    """Images of three channels: grey is repeated, and alpha is dropped."""
    return _Rgb(column)


def invert(*, column: str = "image") -> BuiltIn:
    """The negative: `255 - x` for uint8 and `65535 - x` for uint16. Alpha stays as it is."""
    return _Invert(column)


class _Colours(Pointwise):
    def check_channels(self, field: Field, shape: Shape) -> None:
        if len(shape) == 3 and (shape[2] or 0) > 4:
            raise self.refuse(field, "grey or RGB images, with or without alpha")


def _colours(images: Array) -> Array:
    """A view with one channel or three."""
    if images.ndim == 3:
        return images[..., None]
    return images[..., : 1 if images.shape[3] < 3 else 3]


class _Conversion(_Colours):
    """Gives one number of channels, whatever an image has."""

    def fused_after(self, before: Transform) -> Transform | None:
        if type(before) is Decode and before.column == self.column:
            is_single = not split_image_shape(before.field)[0]
            return _DecodeAndConvert(self.column, before.field, self) if is_single else None
        return None


@dataclasses.dataclass(frozen=True)
class _DecodeAndConvert(Decode):
    """Also takes an image with more channels than the column's Field, which a sample gave."""

    conversion: _Conversion
    name = "decode"

    @property
    def output_field(self) -> Field:
        return self.conversion.output_field(self.field)

    def _decode(self, blobs: Array, shape: Shape) -> Array:
        try:
            pixels = super()._decode(blobs, shape)
        except MismatchError:
            pixels = super()._decode(blobs, (*shape[:2], 4))
        return self.conversion.on_images(pixels, None)


class _Grey(_Conversion):
    def output_shape(self, field: Field, shape: Shape) -> Shape:
        self.check_channels(field, shape)
        if field.dtype not in (np.uint8, np.uint16) and field.dtype.kind != "f":
            raise self.refuse(field, "uint8, uint16 or float pixels")
        return shape[:2]

    def on_stack(self, images: Array, seeds: Any) -> Array:
        colours = _colours(images)
        if colours.shape[3] == 1:
            return np.ascontiguousarray(colours[..., 0])
        wide = np.float64 if images.dtype.kind == "f" else np.uint32
        total: Array = np.zeros(images.shape[:3], wide)
        for channel, weight in enumerate(_LUMA):
            total += np.multiply(colours[..., channel], weight, dtype=wide)
        return (total / 65536 if wide is np.float64 else total + 32768 >> 16).astype(images.dtype)


class _Rgb(_Conversion):
    def output_shape(self, field: Field, shape: Shape) -> Shape:
        self.check_channels(field, shape)
        return (*shape[:2], 3)

    def on_stack(self, images: Array, seeds: Any) -> Array:
        colours = _colours(images)
        if colours.shape[3] == 1:
            return np.concatenate([colours] * 3, axis=3)
        return np.ascontiguousarray(colours)


class _Invert(_Colours):
    def output_shape(self, field: Field, shape: Shape) -> Shape:
        self.check_channels(field, shape)
        if field.dtype not in (np.uint8, np.uint16):
            raise self.refuse(field, "uint8 or uint16 pixels (so it goes before normalize)")
        return shape

    def on_stack(self, images: Array, seeds: Any) -> Array:
        result: Array = np.invert(images, order="C")
        if images.shape[3:] in ((2,), (4,)):
            result[..., -1] = images[..., -1]
        return result
