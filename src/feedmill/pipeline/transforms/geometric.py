"""What crops, flips and resizes share: each only describes what it does, and runs of them merge."""

import dataclasses
import functools
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from feedmill.codecs import resampling
from feedmill.codecs.cropped import EncodedImages
from feedmill.codecs.geometry import Geometry, Sizes
from feedmill.core.columns import Batch
from feedmill.core.decoding import Decode
from feedmill.core.field import Field, Shape, split_image_shape
from feedmill.core.steps import Draw, Transform
from feedmill.errors import RowError
from feedmill.kernels.codes import Array
from feedmill.pipeline.transforms.image_transform import Size
from feedmill.pipeline.transforms.spatial import SpatialTransform


class Geometric(SpatialTransform):
    """Moves pixels about. `geometry` is all that a transform says of how."""

    @property
    def makes_pixels(self) -> bool:
        """Whether it resamples or pads, which one pass can do only once."""
        return False

    @abstractmethod
    def geometry(self, sizes: Sizes, seeds: Any) -> Geometry:
        """What becomes of images of these sizes. Raises RowError for one that will not do."""

    def motions(self, sizes: Sizes, seeds: Any) -> list[Geometry]:
        return [self.geometry(sizes, seeds)]

    def on_images(self, images: Array, seeds: Any) -> Array:
        geometry = self.geometry(resampling.sizes_of(images), seeds)
        return resampling.moved(images, geometry, self.has_fixed_size or images.dtype != object)

    def fused_after(self, before: Transform) -> Transform | None:
        return _Run.of(self).fused_after(before)


@dataclasses.dataclass(frozen=True)
class ToSize(Geometric):
    """A transform whose results all have `size`."""

    size: Size

    @property
    def has_fixed_size(self) -> bool:
        return True

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        return (*self.size, *shape[2:])


@dataclasses.dataclass(frozen=True)
class _Run(Geometric):
    """Several transforms in one pass over the pixels, perhaps starting from the encoded files."""

    steps: tuple[Geometric, ...]
    decode: Decode | None = None

    @staticmethod
    def of(step: Geometric) -> "_Run":
        if isinstance(step, _Run):
            return step
        return _Run(
            step.column,
            (step,),
            given=step.given,
            targets=step.targets,
            mask_fields=step.mask_fields,
        )

    def for_mask(self, column: str) -> Self:
        steps = tuple(step.for_mask(column) for step in self.steps)
        return dataclasses.replace(super().for_mask(column), steps=steps, decode=None)

    @property
    def name(self) -> str:
        return (self.decode or self.steps[0]).name

    @functools.cached_property
    def streams(self) -> int:  # type: ignore[override]
        return sum(step.streams for step in self.steps)

    @functools.cached_property
    def has_fixed_size(self) -> bool:
        return any(step.has_fixed_size for step in self.steps)

    @property
    def makes_pixels(self) -> bool:
        return any(step.makes_pixels for step in self.steps)

    def fused_after(self, before: Transform) -> Transform | None:
        if self.decode or getattr(before, "column", None) != self.column:
            return None
        if isinstance(before, Decode) and not split_image_shape(before.field)[0]:
            return dataclasses.replace(self, decode=before)
        if not isinstance(before, Geometric) or before.targets != self.targets:
            return None
        if not (before.makes_pixels and self.makes_pixels):
            first = _Run.of(before)
            return dataclasses.replace(first, steps=first.steps + self.steps)
        return None

    def output_shape(self, field: Field, shape: Shape) -> Shape:
        for step in self.steps:
            shape = step.output_shape(field, shape)
        return shape

    def geometry(self, sizes: Sizes, seeds: Any) -> Geometry:
        return functools.reduce(Geometry.then, self.motions(sizes, seeds))

    def motions(self, sizes: Sizes, seeds: Any) -> list[Geometry]:
        """`seeds` has a column for each step that is random."""
        own_seeds, geometries = iter(seeds.T if self.streams else ()), []
        for step in self.steps:
            geometries.append(step.geometry(sizes, next(own_seeds) if step.streams else None))
            sizes = geometries[-1].sizes
        return geometries

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        draws = map(draw.skipping, range(self.streams))
        seeds = np.array([own.seeds() for own in draws]).T if self.streams else None
        if self.decode is None:
            return self._changed(batch, seeds)
        if not len(draw.rows):
            return self._changed(self.decode.apply(batch, draw), seeds)
        field = self.decode.output_field
        try:
            images = EncodedImages(batch[self.column], field.dtype, field.shape, self.decode.pixels)
            geometry = self.geometry(images.sizes, seeds)
            pixels = images.moved(geometry, self.has_fixed_size or None not in field.shape)
        except RowError as error:
            raise RowError(f"column {self.column!r}: {error}", error.row, error.is_damage) from None
        return self._with_targets_moved(batch, seeds) | {self.column: pixels}
