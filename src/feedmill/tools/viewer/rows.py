"""One split's rows as the page shows them: cards for the grid or table, and one row in full."""

import base64
import functools
import io
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from feedmill.codecs import images
from feedmill.codecs.pixels import damage
from feedmill.core.dataset import plan_of
from feedmill.core.field import Field, dtype_name, fixed_size, require_columns
from feedmill.core.roles import label_column
from feedmill.errors import RowError
from feedmill.kernels.codes import Array, Ints
from feedmill.tools.annotations import Annotations, Marks
from feedmill.tools.classes import class_names, memberships
from feedmill.tools.drawing import draw_marks, fitted
from feedmill.tools.fonts import Fonts
from feedmill.tools.preview import shape_text, short_text
from feedmill.tools.thumbnails import as_image, as_uint8, drafts, picture_columns, undecoded
from feedmill.tools.tolerant import OpenSplit, around_damage

_THUMBNAIL_SIDE = 256
_MARKED_SIDE = 640  # A small image grows to about this before it is drawn on.
_LOSSLESS_SIDE = 2048  # Beyond this a PNG would take seconds, so an open row gets a JPEG too.
_TABLE_COLUMNS = 50
_CELL_LETTERS, _FULL_LETTERS, _FULL_VALUES = 160, 200_000, 4096
_ROWS_AT_ONCE = 8  # Few, since each may have a mask of many megapixels.

_fonts = functools.cache(lambda size: Fonts(size=size))
_drawing = threading.Lock()  # FreeType lets one thread at a time use a font.


class RowRenderer:
    def __init__(self, split: OpenSplit, image: str | None, box_format: str | None) -> None:
        self.split = split
        self.dataset = dataset = split.dataset
        self._schema = dataset.schema
        require_columns([] if image is None else [image], self._schema)
        self._pictures = picture_columns(dataset)
        if image is not None and (image in self._pictures or len(self._schema[image].shape) > 1):
            self._pictures = list(dict.fromkeys([image, *self._pictures]))
        self.image = next(iter(self._pictures), None)
        self.label = label_column({n: f for n, f in self._schema.items() if len(f.shape) < 2})
        self._annotations = Annotations(dataset, self.image or "", box_format)
        self._masks = Annotations(dataset, "").masks
        if self.image is None:
            self._card_columns = list(self._schema)[:_TABLE_COLUMNS]
        else:
            dataset = undecoded(dataset, self.image)
            wanted = [self.image, *filter(None, [self.label]), *self._annotations.columns]
            self._card_columns = list(dict.fromkeys(wanted))
        self._encoded = dataset

    def describe(self) -> dict[str, Any]:
        return {
            "rows": len(self.dataset),
            "image": self.image,
            "is_small": bool(self.image) and _is_small(self._schema[str(self.image)]),
            "label": self.label,
            "marked": bool(self.image and self._annotations.columns),
            "columns": [self._heading(name) for name in self._card_columns],
            "hidden_columns": len(self._schema) - len(self._card_columns),
            "fault": self.split.fault,
        }

    def _heading(self, name: str) -> dict[str, Any]:
        field = self._schema[name]
        shape = f" {shape_text(field.shape)}" * bool(field.shape)
        is_number = not field.shape and field.dtype not in (str, bytes) and not field.classes
        kinds = {"is_number": is_number, "is_label": name == self.label}
        return {"name": name, "type": dtype_name(field) + shape, **kinds}

    def cards(self, rows: Ints, marked: bool) -> list[dict[str, Any]]:
        """For each row a thumbnail and caption, or the cells of a table, or an error."""
        cards = []
        for row, values, error in self._read(rows, self._card_columns):
            card: dict[str, Any] = {"row": row}
            if error is None and self.image is None:
                card["cells"] = [[name, self._text(name, values, _CELL_LETTERS)] for name in values]
            elif error is None:
                card["caption"] = self._caption(values)
                card |= self._picture(row, values, str(self.image), _THUMBNAIL_SIDE, marked)
            cards.append(card if error is None else card | {"error": error})
        return cards

    def detail(self, row: int, marked: bool) -> dict[str, Any]:
        path, record = plan_of(self.dataset).source.origin(row)
        detail: dict[str, Any] = {"row": row, "file": path, "record": record, "columns": []}
        ((_, values, error),) = self._read(np.array([row]), list(self._schema))
        if error is not None:
            return detail | {"error": error}
        for name in values:
            if name in self._pictures:
                shown = self._picture(row, values, name, None, marked)
            else:
                shown = {"text": self._text(name, values, _FULL_LETTERS)}
            detail["columns"].append(self._heading(name) | shown | {"is_main": name == self.image})
        return detail

    def _read(self, rows: Ints, columns: Sequence[str]) -> Iterator[tuple[int, Any, str | None]]:
        plan = plan_of(self._encoded.select_columns(columns))
        step = _ROWS_AT_ONCE if len(self._pictures) > 1 else max(1, len(rows))
        for first in range(0, len(rows), step):
            stop = min(first + step, len(rows))
            for start, batch, error in around_damage(
                lambda a, b: plan.take(rows[a:b]), first, stop
            ):
                if batch is None:
                    yield int(rows[start]), None, error
                    continue
                for at, values in enumerate(zip(*batch.values(), strict=True), start):
                    yield int(rows[at]), dict(zip(batch, values, strict=True)), None

    def _caption(self, values: dict[str, Any]) -> str:
        if self.label is None:
            return ""
        if self.label in self._annotations.columns:  # Each class once, however many boxes it has.
            values = {self.label: np.unique(values[self.label])}
        return self._text(self.label, values, _CELL_LETTERS)

    def _text(self, name: str, values: dict[str, Any], letters: int) -> str:
        text = _text_of(values[name], self._schema[name], name == self.label, letters)
        return text if len(text) <= letters else f"{text[:letters]}… ({len(text):,} characters)"

    def _picture(
        self, row: int, values: dict[str, Any], name: str, side: int | None, marked: bool
    ) -> dict[str, Any]:
        """A column's image within `side`, or at its own size."""
        try:
            pixels, size = _pixels(values[name], side)
        except RowError as error:
            return {"error": str(error.at(*plan_of(self.dataset).source.origin(row)))}
        if pixels is None:
            return {"text": self._text(name, values, _CELL_LETTERS)}
        shown, marks = min(side or max(size), max(size)), None
        if name in self._masks:  # Class numbers would be all but black.
            marks = Marks([self._annotations.mask(name, pixels)], np.empty((0, 4)), [], [])
            pixels = np.zeros_like(pixels[..., :1], np.uint8)
        elif marked and name == self.image and self._annotations.columns:
            shown = side or max(shown, _MARKED_SIDE)
            marks = self._annotations.marks(values, size, shown)
        image = fitted(as_uint8([pixels])[0], shown)
        if marks is not None:
            # Names must stay legible when the page shrinks the picture.
            font_size = 15 if side else max(13, max(image.size) // 120 * 2)
            with _drawing:
                draw_marks(image, marks, _fonts(font_size))
        is_large = max(size) > (side or _LOSSLESS_SIDE)
        is_photo = is_large and pixels.shape[2] % 2 and name not in self._masks
        return {
            "picture": _data_url(image, "jpeg" if is_photo else "png"),
            "size": size,
            "notes": [] if marks is None or side else marks.notes,
        }


def _is_small(field: Field) -> bool:
    return bool(field.shape) and None not in field.shape and fixed_size(field.shape) <= 48 * 48 * 3


def _pixels(value: Any, side: int | None) -> tuple[Array | None, tuple[int, int]]:
    """An image, perhaps already shrunk toward `side`, and its true height and width."""
    header = images.header_of(value) if isinstance(value, bytes) else None
    if header and side:
        least = -(-side * min(header.height, header.width) // max(header.height, header.width))
        if small := drafts([value], header, least * 9 // 10):
            return small[0][0], (header.height, header.width)
    pixels = as_image(value)
    if pixels is None and isinstance(value, bytes):
        raise damage("it is empty, or in no format that is known")
    return pixels, (0, 0) if pixels is None else (pixels.shape[0], pixels.shape[1])


def _data_url(image: Image.Image, encoding: str) -> str:
    out = io.BytesIO()
    if encoding == "jpeg":
        image.convert("RGB").save(out, encoding, quality=90)
    else:
        image.save(out, encoding, compress_level=1)
    return f"data:image/{encoding};base64,{base64.b64encode(out.getvalue()).decode()}"


def _text_of(value: Any, field: Field, is_label: bool, letters: int) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return short_text(value, _CELL_LETTERS)
    if (field.classes or is_label) and len(field.shape) < 2:
        labels = np.atleast_1d(value)
        if labels.dtype.kind in "iuO" and field.shape in ((), (None,)):
            return ", ".join(class_names(labels.tolist(), field))
        if field.classes and (found := memberships(labels[None], field)):
            return ", ".join(found.names)
    is_list = isinstance(value, np.ndarray) and value.ndim == 1
    if letters > _CELL_LETTERS:
        is_small = isinstance(value, np.ndarray) and value.size <= _FULL_VALUES
        return short_text(value, None if is_small or is_list else _FULL_VALUES)
    if is_list and len(value) > _CELL_LETTERS // 8:  # Its first values say more than its range.
        return f"{short_text(value[: _CELL_LETTERS // 8], None)[:-1]}, …] ({len(value):,})"
    return short_text(value, letters)
