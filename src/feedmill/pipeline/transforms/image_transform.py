"""What the image transforms share: finding the images in any kind of column, and drawing."""

import functools
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from feedmill import kernels
from feedmill.casting import objects
from feedmill.core.columns import Column, row_of_value
from feedmill.core.field import Field, Shape, is_text
from feedmill.core.fitting import field_of
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.values import checked_count
from feedmill.errors import RowError
from feedmill.kernels.codes import Array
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


def uniforms(seeds: Array, count: int) -> Array:
    """Each seed's first draws in [0, 1), shape `(count, seeds)`.

    Resumed runs depend on them, so they must never change.
    """
    words: Array = _strides(count) + seeds
    kernels.run.mix_words(words.reshape(-1))
    return (words >> np.uint64(11)) * 2.0**-53


def uniform(seeds: Array, number: int) -> Array:
    """Row `number` of `uniforms`. NumPy keeps the GIL for so few values, which is quicker."""
    words: Array = seeds + np.uint64((number + 1) * GOLDEN & MASK)
    kernels.run.mix_words(words)
    return (words >> np.uint64(11)) * 2.0**-53


@functools.cache
def _strides(count: int) -> Array:
    return np.arange(1, count + 1, dtype=np.uint64)[:, None] * np.uint64(GOLDEN)


def as_planes(stack: Array) -> Array:
    """A view of contiguous images as `(n, planes, height, width, channels)`.

    The last axis is channels if it has at most four, or fewer than both sides. Channels that come
    first are planes, and so are a row's frames.
    """
    shape = stack.shape[1:]
    is_last = len(shape) > 2 and (shape[-1] <= 4 or shape[-1] < min(shape[-3:-1]))
    image = shape[-3:] if is_last else (*shape[-2:], 1)
    return stack.reshape(len(stack), -1, *image)


class ImageTransform(BuiltIn):
    """Changes each image of a column. A row's images, such as a clip's frames, share its seed."""

    is_row_wise = True

    @property
    def has_fixed_size(self) -> bool:
        """Whether all results have one size, and so are stacked."""
        return False

    @abstractmethod
    def output_shape(self, field: Field, shape: Shape) -> Shape:
        """What becomes of one image's shape. Raises, through `refuse`, for unfit images."""

    @abstractmethod
    def on_images(self, images: Array, seeds: Any) -> Array:
        """Change a stack `(n, height, width)`, perhaps with channels last, or n objects."""

    def output_field(self, field: Field) -> Field:
        outer, shape = self._split(field)
        result = self.output_shape(field, shape)
        if self.has_fixed_size and None in result:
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
            outer, change = column.shape[: max(1, column.ndim - 3)], self.on_images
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

    def _change_each(self, images: Array, seeds: Array | None) -> Array:
        if not len(images):
            if not (self.has_fixed_size and self.given):
                return images
            shape: Any = self.output_shape(self.given, self._split(self.given)[1])
            return np.empty((0, *shape), self.given.dtype)
        if set(map(type, images)) != {np.ndarray}:
            raise self.refuse(field_of(images), _IMAGES)
        for dtype, channels in {(image.dtype, image.shape[2:]) for image in images}:
            _check_stack(self, dtype, (None, None, *channels))
        return self.on_images(images, seeds)


class Pointwise(ImageTransform):
    """Changes the values of pixels, and leaves them where they are."""

    @abstractmethod
    def on_stack(self, images: Array, seeds: Any) -> Array:
        """Change images of one size."""

    def on_images(self, images: Array, seeds: Any) -> Array:
        if images.dtype != object:
            return self.on_stack(images, seeds)
        results = []
        for row, image in enumerate(images):
            own_seeds = None if seeds is None else seeds[row : row + 1]
            results.append(self.on_stack(image[None], own_seeds)[0])
        return objects(results)


# After a user's map nothing is known until the batches come, so each batch is checked too.
@functools.lru_cache(maxsize=256)
def _check_stack(transform: ImageTransform, dtype: Any, shape: Shape) -> None:
    transform.output_field(Field(dtype, shape))
