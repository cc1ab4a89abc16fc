"""A contact sheet: a grid of images, each above its label."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from feedmill.core.field import Field, Schema, listed, require_columns
from feedmill.core.plan import Plan, auto_batch_size
from feedmill.core.roles import image_column, label_column
from feedmill.core.values import checked_count
from feedmill.errors import SchemaError, warn
from feedmill.kernels.codes import Array
from feedmill.storage.progress import printable
from feedmill.tools.fonts import Fonts, Runs
from feedmill.tools.preview import short_text
from feedmill.tools.thumbnails import as_image, as_uint8

_SMALL_SIDE = 96  # Small images grow by a whole factor, to about this.
_LARGE_SIDE = 160  # Large ones shrink to this.
_NARROWEST_CELL, _CAPTION, _GAP = 84, 18, 6
_CAPTION_LETTERS = 60
_PAPER = (236, 236, 236)  # Not white, so that a white image shows its edges.


class NothingToShowError(SchemaError, ValueError):
    """A dataset has no rows, or no images."""


def contact_sheet(
    plan: Plan, schema: Schema, count: int, column: str | None = None, label: str | None = None
) -> Image.Image:
    """The first `count` images of `column`, captioned with `label`."""
    count = checked_count("count", count, 1)
    require_columns([] if column is None else [column], schema)
    images: list[Array | None] = []
    labels: list[Any] = []
    label = label_column(schema, label)
    # In small batches, each shrunk at once, so that large photos are never all in memory.
    size = min(count, auto_batch_size(plan.source, schema))
    with contextlib.closing(plan.batches(size)) as batches:
        for batch in batches:
            column = column or image_column(schema, batch)
            if column is None:
                break
            images += [_thinned(as_image(value)) for value in batch[column]]
            labels += [] if label is None else list(batch[label])
            if len(images) >= count:
                break
        else:
            if not images:
                raise NothingToShowError("there is nothing to show: the dataset has no rows")
    if all(image is None for image in images[:count]):
        where = f"column {column!r}" if column else f"the columns {listed(schema)}"
        raise NothingToShowError(
            f"found no images in {where}. Name their column with column= (--column), "
            "or look at the rows with ds[:5] (feedmill head)."
        )
    fonts = Fonts()
    captions = [] if label is None else _captions(labels[:count], schema[label], fonts)
    return _lay_out(_thumbnails(images[:count]), captions, fonts)


def _thinned(image: Array | None) -> Array | None:
    """A large image cut to a few times a thumbnail's size, which is enough to smooth it."""
    if image is None:
        return None
    step = max(1, max(image.shape[:2]) // (4 * _LARGE_SIDE))
    return image[::step, ::step].copy()


def _thumbnails(images: Sequence[Array | None]) -> list[Image.Image | None]:
    viewable = iter(as_uint8([image for image in images if image is not None]))
    sides = [max(image.shape[:2]) for image in images if image is not None]
    room = min(_LARGE_SIDE, max(_SMALL_SIDE, *sides))
    return [None if image is None else _thumbnail(next(viewable), room) for image in images]


def _thumbnail(pixels: Array, room: int) -> Image.Image:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGBA")
    if max(image.size) > room:
        image.thumbnail((room, room), Image.Resampling.LANCZOS)
        return image
    factor = max(room // max(image.size), 2 if 2 * max(image.size) <= _LARGE_SIDE else 1)
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)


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
            "numbers or question marks instead. Install a font for that script, such as Noto Sans."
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
