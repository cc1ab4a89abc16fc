"""Columns of bounding boxes: bringing them into one form, and clipping them."""

from typing import Any

import numpy as np

from feedmill.core.columns import Batch, as_ragged, innermost, row_of_value
from feedmill.core.ragged import Ragged, ragged
from feedmill.core.steps import Targets
from feedmill.errors import RowError, warn
from feedmill.kernels.codes import Array, Ints, offsets_of

FORMATS = ("xyxy", "yxyx", "xywh")
_LARGEST_FRACTION = 2  # Annotations often reach a little beyond their image.


def corners_of(columns: Batch, format: str, sizes: Array | None) -> Ragged:
    """Boxes as `(x0, y0, x1, y1)` in pixels, from one column or four.

    `sizes` has the images' heights and widths if the numbers are fractions of them.
    """
    boxes = _fours(*columns.popitem()) if len(columns) == 1 else _side_by_side(columns)
    given = innermost(boxes)
    corners = given.astype(np.float64)[:, [1, 0, 3, 2] if format == "yxyx" else [0, 1, 2, 3]]
    if format == "xywh":
        corners[:, 2:] += corners[:, :2]

    def refuse(is_wrong: Array, problem: str) -> None:
        if is_wrong.any():
            place = int(is_wrong.any(axis=1).argmax())
            raise RowError(
                f"the box {given[place].tolist()} {problem}", row_of_value(boxes, 4 * place)
            )

    refuse(~np.isfinite(corners), "is not four finite numbers.")
    refuse(
        corners[:, 2:] < corners[:, :2], f"ends before it starts. Is box_format={format!r} right?"
    )
    if sizes is not None:
        refuse(
            corners > _LARGEST_FRACTION,
            "is not in fractions of its image. Leave out relative=True.",
        )
        corners *= _limits(sizes, boxes)
    elif corners.max(initial=0) <= 1 and (corners % 1).any():
        warn("all the boxes of a batch lie within one pixel. For fractions, pass relative=True.")
    return ragged(corners.astype(np.float32), boxes.offsets)


def _fours(name: str, column: Any) -> Ragged:
    lists = as_ragged(column)
    values, offsets = lists.values, lists.offsets
    if isinstance(values, Ragged):
        is_wrong = np.diff(offsets_of(abs(values.lengths - 4))[offsets]) > 0
        offsets = values.offsets[offsets]
    else:
        width = int(np.prod(values.shape[1:]))
        offsets = offsets * width
        is_wrong = np.diff(offsets) % 4 > 0
        if values.ndim > 1 and width != 4:
            is_wrong = lists.lengths > 0
    if is_wrong.any():
        raise RowError(
            f"column {name!r} must have four numbers for each box.", int(is_wrong.argmax())
        )
    return ragged(innermost(values).reshape(-1, 4), offsets // 4)


def _side_by_side(columns: Batch) -> Ragged:
    lists = {name: as_ragged(column) for name, column in columns.items()}
    first = next(iter(lists.values()))
    for name, own in lists.items():
        _check_lengths(name, own, first)
    return ragged(np.stack([innermost(own) for own in lists.values()], axis=1), first.offsets)


def _check_lengths(name: str, lists: Ragged, boxes: Ragged) -> None:
    if (differs := lists.lengths != boxes.lengths).any():
        row = int(differs.argmax())
        raise RowError(
            f"column {name!r} has {lists.lengths[row]} values for {boxes.lengths[row]} boxes, and "
            "must have one for each.",
            row,
        )


def _limits(sizes: Any, boxes: Ragged) -> Array:
    """(width, height, width, height) for each box."""
    limits = np.empty((len(boxes), 4))
    limits[:, 1], limits[:, 0] = sizes
    limits[:, 2:] = limits[:, :2]
    return limits.repeat(boxes.lengths, axis=0)


def clipped(batch: Batch, targets: Targets, sizes: Any) -> Batch:
    """The batch with its boxes cut to images of these sizes, less those with nothing left."""
    boxes = batch[str(targets.boxes)]
    corners = boxes.values.clip(0, _limits(sizes, boxes)).astype(np.float32)
    is_kept = (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
    offsets: Ints = offsets_of(is_kept.astype(np.int64))[boxes.offsets]
    result = batch | {str(targets.boxes): ragged(corners[is_kept], offsets)}
    for name in targets.per_box:
        lists = as_ragged(batch[name])
        _check_lengths(name, lists, boxes)
        result[name] = ragged(lists.values[is_kept], offsets.copy())
    return result
