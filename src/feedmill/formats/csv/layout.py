"""Which cells of a row make which column: the pixels, the label and the rest."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from feedmill import limits
from feedmill.core.field import Field, Schema, fixed_size, listed
from feedmill.errors import FormatError, remedied_by
from feedmill.formats.csv.cells import ROUNDING, is_number, plain_number
from feedmill.formats.csv.dialect import FEWEST_PIXELS, CsvOptions, FirstLines

_PIXEL_NAME = re.compile(r"(?i)(pixel|pix|px)[ _.]?\d+(_\d+)*|(\d+)x(\d+)")
_NUMBERED_NAME = re.compile(r"(?i)p?\d+")
_PIXELS_IN_CELL = re.compile(r"[^\s,;\[\]()]+")
_LABEL_NAMES = ("label", "labels", "class", "target", "digit", "y")
_SURELY_PIXELS = 64  # So many nameless or numbered columns are no ordinary table.
_AS_TABLE = "For a table of separate columns, pass image_shape=()."


class CellSpan(NamedTuple):
    """The cells of one column."""

    start: int
    stop: int


class CsvLayout(NamedTuple):
    spans: dict[str, CellSpan]
    image: Field | None = None
    pixel_order: tuple[int, ...] | None = None  # Each pixel's cell, if the header has them mixed.
    margins: tuple[str, ...] = ()  # Nameless columns that are empty in the first rows.
    doubt: str | None = None  # A warning, if the image could as well be a table.

    @property
    def has_image_cell(self) -> bool:
        """Whether all the pixels stand in one cell."""
        if self.image is None:
            return False
        start, stop = self.spans["image"]
        return stop - start < fixed_size(self.image.shape)


def written_layout(schema: Schema) -> CsvLayout:
    """Where `write` puts the columns: in order, but the image last, as in MNIST's CSV files."""
    spans, start = {}, 0
    for name in sorted(schema, key=lambda name: name == "image"):
        spans[name] = CellSpan(start, start + fixed_size(schema[name].shape))
        start = spans[name].stop
    return CsvLayout({name: spans[name] for name in schema})


def layout_of(sample: FirstLines, options: CsvOptions, path: str) -> CsvLayout:
    width = sample.dialect.width
    names = sample.header or [""] * width
    label = _chosen_label(options.label, names, path)
    image_cell = _image_cell(sample, options)
    pixels = image_cell or _pixels(sample, options, label, path)
    outside = [i for i in range(width) if not (pixels and pixels.start <= i < pixels.stop)]
    # A spreadsheet's empty margin is no column.
    margins = {i for i in outside if not (names[i].strip() or any(row[i] for row in sample.rows))}
    others = [i for i in outside if i not in margins]
    if pixels and options.label is None and len(others) == 1:
        is_label = sample.header is None or names[others[0]].lower() in _LABEL_NAMES
        label = others[0] if is_label else None
    if len(outside) > limits.FEATURES:
        message = (
            f"its {len(outside):,} columns are more than the limit of {limits.FEATURES:,}. "
            "To read them as one array, pass image_shape=."
        )
        raise remedied_by(FormatError(message, path), "image_shape")
    if not (others or pixels):
        raise FormatError("every cell here is empty. Write the file again.", path)
    spans = {"image": pixels} if pixels else {}
    copies: Counter[str] = Counter()
    for i in outside:
        name = stem = "label" if i == label else names[i] or f"column{i}"
        while name in spans or (name == "label" and label not in (None, i)):
            copies[stem] += 1
            name = f"{stem}.{copies[stem]}"
        spans[name] = CellSpan(i, i + 1)
    layout = CsvLayout(
        spans, margins=tuple(n for n, span in spans.items() if span.start in margins)
    )
    if pixels is None:
        return layout
    cells = [cell for row in sample.rows for cell in row[pixels.start : pixels.stop]]
    if image_cell and options.image_shape:
        dtype = _pixel_type(_PIXELS_IN_CELL.findall(" ".join(cells)), ".")
        return layout._replace(image=Field(dtype, options.image_shape))
    places = [_numbers_in(name) for name in names[pixels.start : pixels.stop]]
    order = sorted(range(len(places)), key=places.__getitem__)
    is_mixed = order != sorted(order) and _named_pixels(names, label, path) == pixels
    shape = options.image_shape or _shape(sorted(places), path)
    image, doubt = Field(_pixel_type(cells, sample.dialect.decimal), shape), None
    if image.dtype != np.uint8 and not (
        options.image_shape or _PIXEL_NAME.fullmatch(names[pixels.start])
    ):
        doubt = (
            f"a row's {len(places)} numbers are read as one {image.dtype} image, although they are "
            f"no bytes. If that is meant, pass image_shape={shape}. {_AS_TABLE}"
        )
    return layout._replace(image=image, pixel_order=tuple(order) if is_mixed else None, doubt=doubt)


def _image_cell(sample: FirstLines, options: CsvOptions) -> CellSpan | None:
    """The first column whose cells mostly hold as many numbers as `image_shape` has pixels."""
    wanted = math.prod(options.image_shape or ())
    for place in range(sample.dialect.width if wanted > sample.dialect.width else 0):
        found = (_PIXELS_IN_CELL.findall(row[place]) for row in sample.rows)
        fitting = sum(len(cells) == wanted and is_number(cells[0]) for cells in found)
        if 2 * fitting > len(sample.rows):
            return CellSpan(place, place + 1)
    return None


def _numbers_in(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", name)]


def _chosen_label(label: str | int | None, names: list[str], path: str) -> int | None:
    if label is None or label is False or (label == "none" and label not in names):
        return None
    if isinstance(label, str) and label in names:
        return names.index(label)
    place = {"first": 0, "last": -1}.get(label) if isinstance(label, str) else label
    if place is None or not -len(names) <= place < len(names):
        raise ValueError(
            f"label is {label!r}; use 'first', 'last', 'none', or the number (from 0) or name of "
            f"one of the {len(names)} columns of {path}: {listed(filter(None, names), 10)}"
        )
    return place % len(names)


def _is_square(count: int) -> bool:
    return count >= FEWEST_PIXELS and math.isqrt(count) ** 2 == count


def _pixels(
    sample: FirstLines, options: CsvOptions, label: int | None, path: str
) -> CellSpan | None:
    if options.image_shape == ():
        return None
    wanted = math.prod(options.image_shape) if options.image_shape else None
    if sample.header and (named := _named_pixels(sample.header, label, path)):
        if wanted in (None, named.stop - named.start):
            return named
    elif sample.header and not wanted:
        return None
    width = sample.dialect.width
    margin = 0 if sample.header else next(i for i in range(width) if any(r[i] for r in sample.rows))

    def fits(count: int) -> bool:
        return count == wanted if wanted else _is_square(count)

    if options.label is None and not fits(width - margin) and fits(width - margin - 1):
        label = _label_end(sample, margin)
        if label is None:
            message = (
                f"of a row's {width - margin} cells one is no pixel, but the values do not show "
                "whether the label is the first or the last. Pass label='first' or label='last' "
                "(--label)."
            )
            raise remedied_by(FormatError(message, path), "label")
    is_open_ended = options.label is None and sample.has_empty_end and width - margin > 1
    if is_open_ended and fits(width - margin) and _label_end(sample, margin) is not None:
        message = (
            "the rows seem to have a label, and an empty cell for their last pixel. Fill it in "
            "or, if they hold only pixels, pass label='none'."
        )
        raise remedied_by(FormatError(message, path), "label")
    span = CellSpan(margin + (label == margin), width - (label == width - 1))
    if label in (None, margin, width - 1) and fits(span.stop - span.start):
        return span
    if wanted:
        message = (
            f"image_shape={options.image_shape} has {wanted} pixels, but a row has {width} cells, "
            "of which only the first or the last can be a label (label=)."
        )
        raise remedied_by(FormatError(message, path), "image_shape", "label")
    if options.header is False and width < _SURELY_PIXELS:
        return None
    message = (
        f"there is no header, and a row's {width} cells are no square image with or without a "
        "label. For images, pass image_shape=(height, width) or (height, width, channels) "
        "(--image-shape). "
        f"{_AS_TABLE if width >= _SURELY_PIXELS else 'For a table, pass header=False.'}"
    )
    raise remedied_by(FormatError(message, path), "image_shape", "header")


def _named_pixels(names: list[str], label: int | None, path: str) -> CellSpan | None:
    for pattern, fewest in ((_PIXEL_NAME, 4), (_NUMBERED_NAME, _SURELY_PIXELS)):
        places = [i for i, name in enumerate(names) if i != label and pattern.fullmatch(name)]
        is_counted = len(places) >= fewest and min(_numbers_in(names[i])[0] for i in places) <= 1
        if is_counted and (pattern is _PIXEL_NAME or _is_square(len(places))):  # Not years, say.
            if places[-1] - places[0] >= len(places):
                message = f"other columns stand between the pixels. Move them aside. {_AS_TABLE}"
                raise remedied_by(FormatError(message, path), "image_shape")
            return CellSpan(places[0], places[-1] + 1)
    return None


def _shape(places: list[list[int]], path: str) -> tuple[int, ...]:
    """From the numbers in the pixels' names, such as 1x1 to 28x28, or else from their count."""
    count = len(places)
    sides = tuple(b - a + 1 for a, b in zip(places[0], places[-1], strict=False))
    if len(sides) > 1 and math.prod(sides) == count:
        return sides
    if math.isqrt(count) ** 2 == count:
        return (math.isqrt(count),) * 2
    message = (
        f"its {count} pixel columns are no square image. Pass image_shape=(height, width) or "
        f"(height, width, channels) (--image-shape). {_AS_TABLE}"
    )
    raise remedied_by(FormatError(message, path), "image_shape")


def _values(cells: list[str], decimal: str | None) -> np.ndarray[tuple[int], np.dtype[np.float64]]:
    known = {cell: float(plain_number(cell, decimal) or "nan") for cell in set(cells)}
    return np.array([known[cell] for cell in cells], np.float64)


def _label_end(sample: FirstLines, first: int) -> int | None:
    """The end of the row that does not behave like the pixel beside it."""
    last = sample.dialect.width - 1
    ends = {first: first + 1, last: last - 1}
    if sample.header:
        named = [i for i in ends if sample.header[i].lower() in _LABEL_NAMES]
        if len(named) == 1:
            return named[0]
    words = [i for i in ends if sample.rows and not any(is_number(r[i]) for r in sample.rows)]
    if len(words) == 1:
        return words[0]
    places = {*ends, *ends.values()}
    at = {i: _values([row[i] for row in sample.rows], sample.dialect.decimal) for i in places}
    for end, other in ((first, last), (last, first)) if sample.rows else ():
        differs, other_differs = ((at[i] != at[ends[i]]).mean() for i in (end, other))
        stands_out = differs >= 0.5 and other_differs <= 0.15
        is_plain_corner = np.ptp(at[other]) == 0 == other_differs and np.ptp(at[ends[end]]) == 0
        is_small = len(sample.rows) >= 20 and at[end].max() < 100
        is_between_pixels = min(at[ends[end]].max(), at[other].max()) > 200
        if stands_out or (is_plain_corner and differs) or (is_small and is_between_pixels):
            return end
    return None


def _pixel_type(cells: list[str], decimal: str | None) -> str:
    """Bytes, unless most values are none: a stray one is a bad cell, and must not hide."""
    values = _values(cells, decimal)
    values = values[np.isfinite(values) & (values != 0)]
    is_fraction = values != np.floor(values)
    is_other = is_fraction | (values < 0) | (values > 255)
    if is_other.sum() <= max(2, len(values) / 4):
        return "uint8"
    if not is_fraction.any():
        return "int32" if abs(values).max() < 2**31 else "int64"
    with np.errstate(over="ignore"):
        return "float32" if abs(values.astype(np.float32) - values).max() < ROUNDING else "float64"
