"""What the image transforms share: finding the images in any kind of column, and drawing."""

import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from feedmill import kernels
from feedmill.casting import objects
from feedmill.core.columns import Column, row_of_value
from feedmill.core.field import Field, Shape, is_text
from feedmill.core.fitting import field_of
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.values import checked_count
from feedmill.errors import RowError
from feedmill.kernels.codes import Array, Ints
from feedmill.kernels.hashing import GOLDEN, MASK
from feedmill.pipeline.transforms.base import BuiltIn

Size: TypeAlias = tuple[int, int]
_LONGEST_SIDE = 2**31 - 1  # Pillow's limit.
_IMAGES = "images of shape (height, width) or (height, width, channels)"


def checked_size(size: int | Sequence[int]) -> Size:
    sides: Any = size if np.ndim(size) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"size is (height, width), or one number for a square, not {size!r}")
    height, width = (checked_count("size", side, 1, _LONGEST_SIDE) for side in sides)
    return height, width


def uniform(seeds: Array, number: int) -> Array:
    """Each seed's draw of this number, in [0, 1). Resumed runs depend on it: never change it."""
    words: Array = seeds + np.uint64((number + 1) * GOLDEN & MASK)
    kernels.run.mix_words(words)
    return (words >> np.uint64(11)) * 2.0**-53


class ImageTransform(BuiltIn):
    """Changes each image of a column. A row's images, such as a clip's frames, share its seed."""

    evens_sizes: ClassVar[bool] = False  # Whether all results have one size, and so are stacked.
    is_row_wise = True

    @abstractmethod
    def output_shape(self, field: Field, shape: Shape) -> Shape:
        """What becomes of one image's shape. Raises, through `refuse`, for unfit images."""

    def choose(self, sizes: Ints, seeds: Any) -> Array:
        """What to do with each image, from its (height, width) and seed: a row for `on_stack`."""
        return sizes

    @abstractmethod
    def on_stack(self, images: Array, choices: Array) -> Array:
        """Change images of one size, shape `(n, height, width)` or with channels last."""

    def output_field(self, field: Field) -> Field:
        outer, shape = self._split(field)
        result = self.output_shape(field, shape)
        if self.evens_sizes and None in result:
            raise self.refuse(field, "one number of channels, which rgb() or grey() gives")
        return Field(field.dtype, (*outer, *result), sequence=field.sequence)

    def _split(self, field: Field) -> tuple[Shape, Shape]:
        """The axes of a row's list of images, if it has one, and those of one image."""
        shape = field.shape
        if is_text(field) or len(shape) < 2:
            raise self.refuse(field, _IMAGES)
        channels = shape[-1] or 0
        is_list_of_grey = len(shape) == 3 and shape[0] is None and shape[1] and channels > 4
        rank = 2 if len(shape) == 2 or is_list_of_grey else 3
        sides = shape[-rank:][:2]
        if sides.count(None) == 1 or 0 in shape[-rank:]:
            raise self.refuse(field, _IMAGES)
        if rank == 3 and channels > 4 and any(side and side <= channels for side in sides):
            raise self.refuse(field, "channels last (so it goes before channels_first)")
        return shape[:-rank], shape[-rank:]

    def change(self, column: Any, seeds: Array | None) -> Column:
        if isinstance(column, Ragged):
            return self._change_lists(column, seeds)
        if column.dtype == object:
            outer, change = column.shape, self._change_each
        else:
            _check_stack(self, column.dtype, column.shape[1:])
            outer, change = column.shape[: max(1, column.ndim - 3)], self._change_stack
        per_row = math.prod(outer[1:])
        flat = column.reshape(math.prod(outer), *column.shape[len(outer) :])
        try:
            own = seeds if seeds is None or per_row == 1 else seeds.repeat(per_row, axis=0)
            result = change(flat, own)
        except RowError as error:
            raise RowError(f"column {self.column!r}: {error}", error.row // per_row) from None
        return result.reshape(*outer, *result.shape[1:])

    def _change_lists(self, column: Ragged, seeds: Array | None) -> Column:
        try:
            repeated = None if seeds is None else seeds.repeat(column.lengths, axis=0)
            return ragged(self.change(column.values, repeated), column.offsets)
        except RowError as error:
            rows = ragged(np.empty(len(column.values), bool), column.offsets)
            raise RowError(str(error), row_of_value(rows, error.row)) from None

    def _change_stack(self, images: Array, seeds: Array | None) -> Array:
        return self.on_stack(images, self.choose(_sizes(*images.shape[:3]), seeds))

    def _change_each(self, images: Array, seeds: Array | None) -> Array:
        if not len(images):
            if not (self.evens_sizes and self.given):
                return images
            shape: Any = self.output_shape(self.given, self._split(self.given)[1])
            return np.empty((0, *shape), self.given.dtype)
        for image in images:
            if not isinstance(image, np.ndarray):
                raise self.refuse(field_of(images), _IMAGES)
            _check_image(self, image.dtype, image.shape[2:])
        choices = self.choose(np.array([image.shape[:2] for image in images], np.int64), seeds)
        results = [
            self.on_stack(image[None], choices[i : i + 1])[0] for i, image in enumerate(images)
        ]
        return np.stack(results) if self.evens_sizes else objects(results)


@functools.lru_cache(maxsize=16)
def _sizes(count: int, height: int, width: int) -> Ints:
    return np.broadcast_to(np.array([height, width], np.int64), (count, 2))


# After a user's map nothing is known until the batches come, so each batch is checked too.
@functools.lru_cache(maxsize=256)
def _check_stack(transform: ImageTransform, dtype: Any, shape: Shape) -> None:
    transform.output_field(Field(dtype, shape))


def _check_image(transform: ImageTransform, dtype: Any, channels: Shape) -> None:
    _check_stack(transform, dtype, (None, None, *channels))


@dataclasses.dataclass(frozen=True)
class ToSize(ImageTransform):
    """An image transform whose results all have `size`."""

    size: Size
    evens_sizes = True

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        return (*self.size, *shape[2:])
