"""A contact sheet: a grid of images, each above its label."""

import contextlib
import math
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.field import Field, listed, require_columns
from feedmill.core.plan import auto_batch_size
from feedmill.core.roles import image_column, label_column
from feedmill.core.targets import targets_of
from feedmill.core.values import checked_count
from feedmill.errors import SchemaError, warn
from feedmill.kernels.codes import Array
from feedmill.storage.progress import printable
from feedmill.tools.annotations import Annotations, Marks
from feedmill.tools.drawing import draw_marks, fitted
from feedmill.tools.fonts import Fonts, Runs
from feedmill.tools.preview import short_text
from feedmill.tools.thumbnails import as_image, as_uint8

_SMALL_SIDE = 96  # Small images grow by a whole factor, to about this.
_LARGE_SIDE = 160  # Large ones shrink to this.
_MARKED_SIDE = 256  # Masks and boxes need more room.
_NARROWEST_CELL, _CAPTION, _GAP = 84, 18, 6
_CAPTION_LETTERS = 60
_PAPER = (236, 236, 236)  # Not white, so that a white image shows its edges.


class NothingToShowError(SchemaError, ValueError):
    """A dataset has no rows, or no images."""


class _Cell(NamedTuple):
    pixels: Array
    marks: Marks


def contact_sheet(
    dataset: Dataset,
    count: int,
    *,
    column: str | None = None,
    label: str | None = None,
    spread: bool = False,
    font: str | os.PathLike[str] | None = None,
    box_format: str | None = None,
) -> Image.Image:
    """`count` images of `column` with their masks and boxes, captioned with `label`."""
    count = checked_count("count", count, 1)
    schema, fonts = dataset.schema, Fonts(font)
    require_columns([] if column is None else [column], schema)
    if spread and len(dataset) > count:
        dataset = dataset.select((2 * np.arange(count) + 1) * len(dataset) // (2 * count))
    plan, caption = plan_of(dataset), label_column(schema, label)
    if column is None and (targets := targets_of(plan.requested_steps)) and targets.image in schema:
        column = targets.image
    cells: list[_Cell | None] = []
    labels: list[Any] = []
    annotations = None
    # In small batches, each shrunk at once, so that large photos are never all in memory.
    size = min(count, auto_batch_size(plan.source, schema))
    with contextlib.closing(plan.batches(size)) as batches:
        for batch in batches:
            column = column or image_column(schema, batch)
            if column is None:
                break
            annotations = annotations or Annotations(dataset, column, box_format)
            if label is None and caption in annotations.columns:
                caption = None
            for values in zip(*batch.values(), strict=True):
                cells.append(_cell(dict(zip(batch, values, strict=True)), column, annotations))
            labels += [] if caption is None else list(batch[caption])
            if len(cells) >= count:
                break
        else:
            if not cells:
                raise NothingToShowError("there is nothing to show: the dataset has no rows")
    if all(cell is None for cell in cells[:count]):
        where = f"column {column!r}" if column else f"the columns {listed(schema)}"
        raise NothingToShowError(
            f"found no images in {where}. Name their column with column= (--column), "
            "or look at the rows with ds[:5] (feedmill head)."
        )
    captions = [] if caption is None else _captions(labels[:count], schema[caption], fonts)
    return _lay_out(_thumbnails(cells[:count], fonts), captions, fonts)


def _cell(row: dict[str, Any], column: str, annotations: Annotations) -> _Cell | None:
    """A large image is cut to a few times a thumbnail's size, which is enough to smooth it."""
    image = as_image(row[column])
    if image is None:
        return None
    step = max(1, max(image.shape[:2]) // (4 * _MARKED_SIDE))
    size = (image.shape[0], image.shape[1])
    return _Cell(image[::step, ::step].copy(), annotations.marks(row, size, _MARKED_SIDE))


def _thumbnails(cells: Sequence[_Cell | None], fonts: Fonts) -> list[Image.Image | None]:
    present = [cell for cell in cells if cell]
    viewable = iter(as_uint8([cell.pixels for cell in present]))
    room = min(_LARGE_SIDE, max(_SMALL_SIDE, *(max(cell.pixels.shape[:2]) for cell in present)))
    if any(cell.marks.masks or len(cell.marks.boxes) for cell in present):
        room = _MARKED_SIDE

    def thumbnail(cell: _Cell) -> Image.Image:
        pixels = next(viewable)
        doubled = 2 * max(pixels.shape[:2])
        image = fitted(pixels, max(room, doubled) if doubled <= _LARGE_SIDE else room)
        draw_marks(image, cell.marks, fonts)
        return image

    return [thumbnail(cell) if cell else None for cell in cells]


def _captions(labels: Sequence[Any], field: Field, fonts: Fonts) -> list[Runs]:
    captions = []
    undrawn: dict[str, None] = {}
    for value in labels:
        names = _caption(value, field.classes)
        runs = fonts.runs(names)
        if runs is None:
            undrawn[names] = None
            runs = fonts.runs(_caption(value, None).encode("ascii", "replace").decode())
        captions.append(runs or [])
    if undrawn:
        warn(
            f"no installed font has the letters of {listed(undrawn, 3)}, so the sheet shows "
            "numbers or question marks instead. Install a font for that script, such as "
            "Noto Sans, or name one with font= (--font)."
        )
    return captions


def _caption(value: Any, classes: Sequence[str] | None) -> str:
    if isinstance(value, np.ndarray) and value.ndim == 1:
        is_one_hot = value.dtype.kind in "fb" and np.count_nonzero(value) == 1 == value.sum()
        items = [value.argmax()] if is_one_hot and len(value) > 1 else value[:_CAPTION_LETTERS]
        return ", ".join(_caption(item, classes) for item in items)[:_CAPTION_LETTERS]
    if classes and isinstance(value, int | np.integer) and 0 <= value < len(classes):
        value = classes[int(value)]
    elif isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = value if isinstance(value, str) else short_text(value)
    return printable(text[:_CAPTION_LETTERS])


def _lay_out(
    thumbnails: Sequence[Image.Image | None], captions: Sequence[Runs], fonts: Fonts
) -> Image.Image:
    width = max(_NARROWEST_CELL, *(image.width for image in thumbnails if image))
    height = max(image.height for image in thumbnails if image)
    across = math.ceil(math.sqrt(len(thumbnails)))
    down = math.ceil(len(thumbnails) / across)
    step_x, step_y = width + _GAP, height + _GAP + _CAPTION * bool(captions)
    sheet = Image.new("RGB", (across * step_x + _GAP, down * step_y + _GAP), _PAPER)
    pen = ImageDraw.Draw(sheet)
    for number, image in enumerate(thumbnails):
        middle = _GAP + number % across * step_x + width // 2
        bottom = _GAP + number // across * step_y + height
        if image:
            sheet.paste(image, (middle - image.width // 2, bottom - image.height), image)
        if captions:
            fonts.draw(pen, captions[number], middle, bottom + 2, width)
    return sheet
