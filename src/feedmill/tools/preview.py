"""A dataset's first rows, and their values as short text or as JSON's types."""

import base64
import contextlib
import itertools
import math
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size

from feedmill.codecs import images
from feedmill.core.field import Field
from feedmill.core.plan import Plan, auto_batch_size
from feedmill.core.ragged import Ragged
from feedmill.storage.progress import printable

DEFAULT_WIDTH = 60


def first_rows(plan: Plan, count: int) -> Generator[dict[str, Any]]:
    """Up to `count` rows, without counting the dataset or reading far ahead."""
    size = max(1, min(count, auto_batch_size(plan.source)))
    with contextlib.closing(plan.batches(size)) as batches:
        rows = (
            dict(zip(batch, values, strict=True))
            for batch in batches
            for values in zip(*batch.values(), strict=True)
        )
        yield from itertools.islice(rows, count)


def cell_text(value: Any, field: Field, max_width: int | None = DEFAULT_WIDTH) -> str:
    """A value as `short_text` gives it, and after a label its class name."""
    text, classes = short_text(value, max_width), field.classes or ()
    if isinstance(value, np.integer) and 0 <= value < len(classes) and classes[value] != text:
        return f"{text} ({_truncate(printable(classes[value]), max_width)})"
    return text


def short_text(value: Any, max_width: int | None = DEFAULT_WIDTH) -> str:
    """One printable line, of about `max_width` cells at most. With None, nothing is left out."""
    if isinstance(value, str):
        return _truncate(repr(str(value[:max_width])), max_width)
    if isinstance(value, bytes):
        return _bytes_text(value, max_width)
    if not isinstance(value, np.ndarray | Ragged):
        return str(value)
    if max_width is None:
        return f"[{', '.join(short_text(item, None) for item in value)}]"
    is_grid = isinstance(value, np.ndarray) and value.dtype != object and value.ndim > 1
    if isinstance(value, np.ndarray) and is_grid and value.size > max_width:
        return f"<{value.dtype} {shape_text(value.shape)}, {value.min()!s} to {value.max()!s}>"
    return _list_text(value, max_width)


def shape_text(shape: Sequence[int | None]) -> str:
    """`28x28`, with a question mark for a length that varies."""
    return "x".join("?" if side is None else str(side) for side in shape)


def _truncate(text: str, max_width: int | None) -> str:
    if max_width is None or cell_len(text) <= max_width:
        return text
    return set_cell_size(text, max(1, max_width - 3)).rstrip(" ") + "..."


def _bytes_text(value: bytes, max_width: int | None) -> str:
    text = _as_text(value, None if max_width is None else max_width + 1)
    if max_width is None or cell_len(text) <= max_width:
        return text
    if encoding := images.encoding_of(value):
        return f"<{encoding.upper()}, {len(value):,} bytes>"
    size = f" ({len(value):,} bytes)"
    return _truncate(text, max(8, max_width - len(size))) + size


def _as_text(value: bytes, most: int | None) -> str:
    """Like `repr`, but UTF-8 shows as the letters that it stands for."""
    try:
        return f"b{value.decode()[:most]!r}"
    except UnicodeDecodeError:
        return repr(value[:most])


def _list_text(values: Any, max_width: int) -> str:
    items: list[str] = []
    rest = f", ...] ({len(values):,})"
    for value in values:
        item = short_text(value, max(8, max_width - 2))
        if items and cell_len(", ".join([*items, item])) > max_width - 2:
            while items[1:] and cell_len(f"[{', '.join(items)}{rest}") > max_width:
                items.pop()
            return f"[{', '.join(items)}{rest}"
        items.append(item)
    return f"[{', '.join(items)}]"


def as_json(value: Any) -> Any:
    """The whole value in JSON's types.

    Bytes are text if they are UTF-8, and otherwise `{"base64": ...}`. Numbers that JSON lacks
    are text: "nan", "inf", "-inf" and "(1+2j)".
    """
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biu":
        return value.tolist()
    if isinstance(value, np.ndarray | Ragged):
        return [as_json(item) for item in value]
    if isinstance(value, np.complexfloating):
        return str(value)
    if isinstance(value, np.floating):
        return float(value) if math.isfinite(value) else str(value)
    return value.item() if isinstance(value, np.generic) else value
