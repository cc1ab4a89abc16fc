"""Targets: the masks and boxes that follow an image through its crops, flips and warps."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from feedmill.codecs.sizes import sizes_of
from feedmill.core.boxes import FORMATS, clipped, corners_of
from feedmill.core.columns import Batch, as_ragged
from feedmill.core.field import Field, NoColumnError, Schema, is_text, listed, require_columns
from feedmill.core.ragged import Ragged
from feedmill.core.source import Source
from feedmill.core.steps import Draw, Targets, Transform
from feedmill.errors import RowError, SchemaError
from feedmill.kernels.codes import Array

BOXES = "boxes"  # What four columns become.
_MASK_FILES = Field("uint8", (None, None, None, 1), encoding="png")


def targets_of(steps: Iterable[Transform]) -> Targets | None:
    """The targets after these steps, under the names that their columns then have."""
    targets = None
    for step in steps:
        targets = step.targets_after(targets)
    return targets


def image_sizes(batch: Batch, targets: Targets) -> Array:
    """Each row's height and width, shape `(2, rows)`. Raises RowError if a mask has others."""
    if isinstance(batch[targets.image], Ragged):
        raise SchemaError(f"targets need one image in each row, but {targets.image!r} has lists.")
    try:
        sizes = _sizes(batch[targets.image])
    except RowError as error:
        raise RowError(f"column {targets.image!r}: {error}", error.row, error.is_damage) from None
    for name in targets.masks:
        masks, rows = _each_image(batch[name])
        try:
            own = _sizes(masks)
        except RowError as error:
            raise RowError(f"column {name!r}: {error}", rows[error.row], error.is_damage) from None
        if (differs := (own != sizes[:, rows]).any(axis=0)).any():
            place = differs.argmax()
            raise RowError(
                f"the mask in {name!r} has the height and width {tuple(own[:, place].tolist())}, "
                f"but its image has {tuple(sizes[:, rows[place]].tolist())}. Mend the pair or, if "
                "all are so, resize both before with_targets().",
                int(rows[place]),
            )
    return sizes


def _sizes(images: Array) -> Array:
    sizes = np.empty((2, len(images)), np.int64)
    sizes[0], sizes[1] = sizes_of(images)
    return sizes


def _each_image(column: Any) -> tuple[Array, Array]:
    """A column's images one after another, and the row of each."""
    if isinstance(column, Ragged):
        images, places = _each_image(column.values)
        return images, np.arange(len(column)).repeat(column.lengths)[places]
    outer = column.ndim if column.dtype == object else max(1, column.ndim - 3)
    rows = np.arange(len(column)).repeat(int(np.prod(column.shape[1:outer])))
    return column.reshape(len(rows), *column.shape[outer:]), rows


def with_box_fields(fields: Schema, targets: Targets) -> Schema:
    """The schema once boxes may have been dropped, so that their number varies."""
    lists = {
        name: Field(field.dtype, (None, *field.shape[1:]), classes=field.classes)
        for name, field in fields.items()
        if name in targets.per_box
    }
    return fields | lists | ({targets.boxes: Field(np.float32, (None, 4))} if targets.boxes else {})


@dataclasses.dataclass(frozen=True)
class WithTargets(Transform):
    """Declares targets, checks them, and turns the boxes into corners in pixels."""

    targets: Targets
    box_columns: tuple[str, ...]  # None, one or four.
    box_format: str
    relative: bool
    is_row_wise = True

    @property
    def name(self) -> str:
        return "with_targets"

    def targets_after(self, before: Targets | None) -> Targets:
        own = self.targets
        if before is None:
            return own
        if before.image != own.image or (before.boxes and own.boxes):
            raise SchemaError(
                f"the dataset's image {before.image!r} has targets already, and they can gain only "
                "more masks or their first boxes. Name all of them in one with_targets()."
            )
        masks = tuple(dict.fromkeys(before.masks + own.masks))
        return (own if own.boxes else before)._replace(masks=masks)

    def following(self, source: Source, steps: Sequence[Transform]) -> Transform:
        self.targets_after(targets_of(steps))
        return self

    def _given(self) -> tuple[str, ...]:
        return self.targets.image, *self.targets.masks, *self.box_columns, *self.targets.per_box

    def output_schema(self, schema: Callable[[], Schema]) -> Schema:
        fields, targets = schema(), self.targets
        require_columns([targets.image], fields, " Name the images' column with image=.")
        require_columns(self._given(), fields)
        for name in (targets.image, *targets.masks):
            field = fields[name]
            is_list = name in targets.per_box
            if is_list and (field.dtype is bytes or len(field.shape) < 3):
                raise SchemaError(
                    f"column {name!r} must hold a mask for each box, but is {field!r:.200}. If it "
                    f"holds PNG files, open the data with schema={{{name!r}: {_MASK_FILES!r}}}."
                )
            is_image = not is_text(field) and len(field.shape) >= 2
            if not is_image or (name == targets.image and len(field.shape) > 3):
                raise SchemaError(
                    f"with_targets needs one image in each row, and masks of its size, but column "
                    f"{name!r} is {field!r:.200}."
                )
        if not targets.boxes:
            return fields
        for name in self.box_columns:
            field, is_alone = fields[name], len(self.box_columns) == 1
            if is_text(field) or len(field.shape) not in ((1, 2) if is_alone else (0, 1)):
                numbers = "four numbers" if is_alone else "one number"
                raise SchemaError(
                    f"column {name!r} must hold {numbers} for each box, but is {field!r:.200}."
                )
        if targets.boxes not in self.box_columns and targets.boxes in fields:
            raise SchemaError(f"four columns become {BOXES!r}, so rename the column of that name.")
        return with_box_fields(self._with_boxes(fields, fields[self.box_columns[0]]), targets)

    def _with_boxes(self, columns: dict[str, Any], boxes: Any) -> dict[str, Any]:
        """The boxes take the place of the columns that they came from."""
        name = str(self.targets.boxes)
        pairs = ((name, boxes) if n in self.box_columns else (n, c) for n, c in columns.items())
        return dict(pairs)

    def apply(self, batch: Batch, draw: Draw) -> Batch:
        require_columns(self._given(), batch)
        batch = batch | {name: as_ragged(batch[name]) for name in self.targets.per_box}
        sizes = image_sizes(batch, self.targets)
        if not self.targets.boxes:
            return batch
        given = {name: batch[name] for name in self.box_columns}
        boxes = corners_of(given, self.box_format, sizes if self.relative else None)
        return clipped(self._with_boxes(batch, boxes), self.targets, sizes)

    def passes_on(self, column: str) -> str | None:
        """A file's header tells its size, so images may still be encoded here."""
        return column if column == self.targets.image or column not in self._given() else None

    def touches(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint([*self.targets.columns, *self.box_columns])

    def narrowed(self, wanted: frozenset[str]) -> "WithTargets":
        targets = self.targets.needed_for(wanted)
        columns = self.box_columns if targets.boxes else ()
        return dataclasses.replace(self, targets=targets, box_columns=columns)

    def inputs(self, wanted: frozenset[str]) -> frozenset[str]:
        if gone := sorted(wanted.intersection(self.box_columns) - {self.targets.boxes}):
            raise NoColumnError(f"the column {gone[0]!r} is now part of {BOXES!r}.")
        return (wanted - {self.targets.boxes}).union(self.narrowed(wanted)._given())


def declared_targets(
    masks: Any, boxes: Any, per_box: Any, box_format: str, relative: bool, image: str
) -> WithTargets:
    """The step for the arguments of `Dataset.with_targets`, which are checked."""
    masks, boxes, per_box = (
        _names("masks", masks),
        _names("boxes", boxes),
        _names("per_box", per_box),
    )
    if box_format not in FORMATS:
        raise ValueError(f"box_format must be one of {FORMATS}, not {box_format!r}")
    if len(boxes) not in (0, 1, 4):
        raise ValueError(f"boxes is the name of one column or of four, not {boxes!r}")
    if not boxes and (per_box or not masks):
        raise ValueError("per_box= needs boxes=" if per_box else "name some masks= or boxes=")
    names = [image, *boxes, *{*masks, *per_box}]  # A mask for each box is among both.
    if len(set(names)) < len(names) or len({*masks}) < len(masks) or len({*per_box}) < len(per_box):
        raise ValueError(
            f"a column is named twice among {listed([image, *masks, *boxes, *per_box])}"
        )
    name = None if not boxes else boxes[0] if len(boxes) == 1 else BOXES
    return WithTargets(Targets(image, masks, name, per_box), boxes, box_format, bool(relative))


def _names(argument: str, names: Any) -> tuple[str, ...]:
    result = () if names is None else (names,) if isinstance(names, str) else names
    if not isinstance(result, Iterable) or not all(isinstance(name, str) for name in result):
        raise TypeError(f"{argument} takes names of columns, not {names!r:.60}")
    return tuple(result)
