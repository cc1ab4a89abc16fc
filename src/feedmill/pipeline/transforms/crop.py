"""Crops and flips, which move pixels of any type without changing them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedmill.codecs.geometry import Geometry, PerImage, Sizes, part, window
from feedmill.core.field import Field, Shape
from feedmill.core.values import checked_count
from feedmill.errors import RowError
from feedmill.pipeline.transforms.base import BuiltIn
from feedmill.pipeline.transforms.geometric import Geometric, ToSize
from feedmill.pipeline.transforms.image_transform import Size, checked_size, uniform


def center_crop(size: int | Sequence[int], *, column: str = "image") -> BuiltIn:
    """The middle of each image. An image smaller than `size` is an error.

    >>> center_crop((1, 2))({"image": np.uint8([[[1, 2, 3, 4, 5]]])})["image"].tolist()
    [[[2, 3]]]
    """
    return _CenterCrop(column, checked_size(size), 0)


def random_crop(size: int | Sequence[int], padding: int = 0, *, column: str = "image") -> BuiltIn:
    """A window at a random place in each image, after `padding` zeros are put on every side."""
    return _RandomCrop(column, checked_size(size), checked_count("padding", padding, 0, 2**31))


def random_flip(*, vertical: bool = False, column: str = "image") -> BuiltIn:
    """Mirror half of the images from left to right or, if `vertical`, from top to bottom."""
    return _RandomFlip(column, bool(vertical))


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

    @property
    def makes_pixels(self) -> bool:
        return self.padding > 0

    def geometry(self, sizes: Sizes, seeds: Any) -> Geometry:
        slacks = [side - least for side, least in zip(sizes, self._least(), strict=True)]
        is_small = (slacks[0] < 0) | (slacks[1] < 0)
        if is_small is not False and np.any(is_small):
            row = int(np.argmax(is_small))
            size = tuple(int(np.ravel(side)[row]) for side in sizes)
            raise RowError(
                f"{self.name} needs images of at least {self._least()}, but this one is {size}. "
                "Put resize() before it.",
                row,
            )
        starts = [self.starts(slack, seeds, axis) for axis, slack in enumerate(slacks)]
        axes = (
            map(window, sizes, starts, self.size) if self.padding else map(part, starts, self.size)
        )
        return Geometry(next(axes), next(axes), pads=self.padding > 0)

    def starts(self, slack: PerImage, seeds: Any, axis: int) -> PerImage:
        return slack // 2


class _RandomCrop(_CenterCrop):
    streams = 1

    def starts(self, slack: PerImage, seeds: Any, axis: int) -> PerImage:
        return (uniform(seeds, axis) * (slack + 1)).astype(np.int64) - self.padding


@dataclasses.dataclass(frozen=True)
class _RandomFlip(Geometric):
    vertical: bool
    streams = 1

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        return shape

    def geometry(self, sizes: Sizes, seeds: Any) -> Geometry:
        chosen = uniform(seeds, 0) < 0.5
        flips = (chosen, False) if self.vertical else (False, chosen)
        return Geometry(part(0, sizes[0], flips[0]), part(0, sizes[1], flips[1]))
