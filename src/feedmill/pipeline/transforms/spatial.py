"""What all transforms that move pixels share: the image's masks and boxes move with them."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from feedmill.codecs.geometry import Geometry, Sizes
from feedmill.codecs.warping import Warp
from feedmill.core.boxes import clipped
from feedmill.core.columns import Batch, as_ragged, innermost
from feedmill.core.field import Schema, require_columns
from feedmill.core.ragged import ragged
from feedmill.core.source import Source
from feedmill.core.steps import Targets, Transform
from feedmill.core.targets import image_sizes, targets_of, with_box_fields
from feedmill.errors import SchemaError
from feedmill.kernels.codes import Array
from feedmill.pipeline.transforms.image_transform import ImageTransform

_REMEDY = " It is one of the targets, so a map must keep it; select_columns() may leave it out."


@dataclasses.dataclass(frozen=True)
class SpatialTransform(ImageTransform):
    """A mask gets the same transform and seeds as its image, and boxes get its `motions`."""

    targets: Targets | None = dataclasses.field(default=None, kw_only=True)
    mask_fields: Schema = dataclasses.field(
        default_factory=dict, kw_only=True, compare=False, repr=False
    )

    @abstractmethod
    def motions(self, sizes: Sizes, seeds: Any) -> Sequence[Geometry | Warp]:
        """What is done to images of these sizes, in turn."""

    def for_mask(self, column: str) -> Self:
        """The same motions for a column whose values must not be blended or changed."""
        return dataclasses.replace(
            self, column=column, targets=None, given=self.mask_fields.get(column)
        )

    def following(self, source: Source, steps: Sequence[Transform]) -> Transform:
        targets = targets_of(steps)
        if targets and self.column in targets.masks:
            if self.streams:
                raise SchemaError(
                    f"{self.column!r} follows {targets.image!r}, so give {self.name} to that alone."
                )
            return self.for_mask(self.column)
        is_followed = targets is not None and targets.image == self.column
        return dataclasses.replace(self, targets=targets if is_followed else None)

    def bound_to(self, schema: Schema) -> Self:
        masks = {name: schema[name] for name in self.targets.masks} if self.targets else {}
        return dataclasses.replace(self, given=schema.get(self.column), mask_fields=masks)

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        fields = super().output_schema(schema)
        if self.targets:
            require_columns(self.targets.columns, fields, _REMEDY)
            fields = with_box_fields(fields, self.targets)
            for name in self.targets.masks:
                moved = self.for_mask(name).output_field(fields[name])
                fields[name] = dataclasses.replace(moved, classes=fields[name].classes)
        return fields

    def touches(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint([self.column, *(self.targets.columns if self.targets else ())])

    def narrowed(self, wanted: frozenset[str]) -> Self:
        return dataclasses.replace(self, targets=self.targets and self.targets.needed_for(wanted))

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        needed = self.targets.needed_for(wanted).columns if self.targets else ()
        return wanted.union([self.column, *needed])

    def _changed(self, batch: Batch, seeds: Array | None) -> Batch:
        if self.targets is None:
            return super()._changed(batch, seeds)
        image = super()._changed(batch, seeds)[self.column]
        return self._with_targets_moved(batch, seeds) | {self.column: image}

    def _with_targets_moved(self, batch: Batch, seeds: Array | None) -> Batch:
        """`batch` has the image as it was before this transform, decoded or not."""
        targets = self.targets
        if targets is None or not targets.columns:
            return batch
        require_columns([self.column, *targets.columns], batch, _REMEDY)
        heights, widths = image_sizes(batch, targets)
        motions = self.motions((heights, widths), seeds) if targets.boxes else ()
        for name in targets.masks:
            batch = self.for_mask(name)._changed(batch, seeds)
        for motion in motions:
            boxes = as_ragged(batch[str(targets.boxes)])
            rows = np.arange(len(boxes)).repeat(boxes.lengths)
            corners = motion.moved_boxes(innermost(boxes).reshape(-1, 4).astype(np.float64), rows)
            moved = {str(targets.boxes): ragged(corners, boxes.offsets)}
            batch = clipped(batch | moved, targets, motion.sizes)
        return batch
