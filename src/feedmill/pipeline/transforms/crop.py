"""Crops and flips, which move pixels of any type without changing them."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill import kernels
from feedmill.core.columns import Batch
from feedmill.core.field import Field, Shape
from feedmill.core.steps import Draw, Transform
from feedmill.core.values import checked_count
from feedmill.errors import RowError
from feedmill.kernels.codes import Array, Ints
from feedmill.pipeline.transforms.base import BuiltIn
from feedmill.pipeline.transforms.images import ImageTransform, Size, ToSize, checked_size, uniform


def center_crop(size: int | Sequence[int], *, column: str = "image") -> BuiltIn:
    """The middle of each image. An image smaller than `size` is an error.

    >>> center_crop((1, 2))({"image": np.uint8([[[1, 2, 3, 4, 5]]])})["image"].tolist()
    [[[2, 3]]]
    """
    return _CenterCrop(column, checked_size(size), 0)


def random_crop(size: int | Sequence[int], padding: int = 0, *, column: str = "image") -> BuiltIn:
    """A window at a random place in each image, after `padding` zeros are put on every side."""
    return _RandomCrop(column, checked_size(size), checked_count("padding", padding, 0, 2**31))


def random_flip(*, column: str = "image") -> BuiltIn:
    """Mirror each image from left to right, or not, with equal chances."""
    return _RandomFlip(column)


def _cut(images: Array, windows: Ints, size: Size) -> Array:
    out = np.empty((len(images), *size, *images.shape[3:]), images.dtype)
    if out.size:
        pixel_size = images.itemsize * math.prod(images.shape[3:])
        source = np.ascontiguousarray(images)
        kernels.run.crop_pixels(source, images.shape[1:3], pixel_size, windows, out, size)
    return out


@dataclasses.dataclass(frozen=True)
class _CenterCrop(ToSize):
    padding: int

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        pairs = zip(shape, self._least(), strict=False)
        if any(side is not None and side < least for side, least in pairs):
            raise self.refuse(field, f"images of at least {self._least()}")
        return super().output_shape(field, shape)

    def _least(self) -> Size:
        return self.size[0] - 2 * self.padding, self.size[1] - 2 * self.padding

    def choose(self, sizes: Ints, seeds: Any) -> Array:
        # Axis by axis: NumPy releases the GIL for over 500 values, and getting it back is slow.
        windows = np.zeros((len(sizes), 3), np.int64)
        for axis, least in enumerate(self._least()):
            slack = sizes[:, axis] - least
            if slack.min(initial=0) < 0:
                row = int((slack < 0).argmax())
                raise RowError(
                    f"{self.name} needs images of at least {self._least()}, but this one is "
                    f"{tuple(sizes[row].tolist())}. Put resize() before it.",
                    row,
                )
            windows[:, axis] = self.starts(slack, seeds, axis)
        return windows

    def starts(self, slack: Ints, seeds: Any, axis: int) -> Array:
        return slack // 2

    def on_stack(self, images: Array, choices: Array) -> Array:
        return _cut(images, choices, self.size)


class _RandomCrop(_CenterCrop):
    streams = 1

    def starts(self, slack: Ints, seeds: Any, axis: int) -> Array:
        return (uniform(seeds, axis) * (slack + 1)).astype(np.int64) - self.padding

    def fused_with(self, following: Transform) -> Transform | None:
        if self.streams == 1 and following == _RandomFlip(self.column):
            return _CropAndFlip(self.column, self.size, self.padding, given=self.given)
        return None


class _CropAndFlip(_RandomCrop):
    """Both in one pass over the pixels. Each row has two seeds: the crop's and the flip's."""

    streams = 2
    name = "random_crop"

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        seeds = np.array([draw.seeds(), Draw(*draw[:3], draw.stream + 1).seeds()])
        return self._changed(batch, seeds.T)

    def choose(self, sizes: Ints, seeds: Any) -> Array:
        windows = super().choose(sizes, seeds[:, 0])
        windows[:, 2] = _is_mirrored(seeds[:, 1])
        return windows


def _is_mirrored(seeds: Array) -> Array:
    return uniform(seeds, 0) < 0.5


class _RandomFlip(ImageTransform):
    streams = 1

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        return shape

    def choose(self, sizes: Ints, seeds: Any) -> Array:
        windows = np.zeros((len(sizes), 3), np.int64)
        windows[:, 2] = _is_mirrored(seeds)
        return windows

    def on_stack(self, images: Array, choices: Array) -> Array:
        return _cut(images, choices, images.shape[1:3])
