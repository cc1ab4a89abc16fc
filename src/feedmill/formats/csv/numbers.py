"""Many cells at once to numbers. Arrow converts the plain ones, and `cells` each distinct other."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedmill.formats.csv import cells
from feedmill.formats.tables.lines import is_beyond_floats
from feedmill.kernels.codes import Array

_ZERO, _NINE, _MINUS, _POINT, _COMMA = b"09-.,"
_PLAIN = r"^-?(0|[1-9][0-9]{0,14})([%s][0-9]{1,200})?([eE](-[0-9]{1,2}|[+]?0?[0-9]))?$"
_PROBED = 16  # A cast that fails is slow, so the first few cells are tried before the rest.


def plain_numbers(strings: pa.Array, decimal: str | None) -> Array | None:
    """The values as int64 or float64, if all are spelled so that they lose nothing as such."""
    if not len(strings) or strings.null_count:
        return None
    _, bounds, content = strings.buffers()
    offsets = np.frombuffer(bounds, np.int32, len(strings) + 1, strings.offset * 4)
    if offsets[0] or not offsets[-1]:
        return None
    text = np.frombuffer(content, np.uint8, offsets[-1])
    least, most = text.min(), text.max()
    has_exponents = most > _NINE or least < _COMMA
    if has_exponents and text.tobytes().translate(None, b"0123456789-+.,eE"):
        return None
    if least <= _POINT and decimal == ",":
        if (text == _POINT).any():
            return None
        text = np.where(text == _COMMA, np.uint8(_POINT), text)
        strings = pa.StringArray.from_buffers(
            len(strings), pa.py_buffer(offsets), pa.py_buffer(text)
        )
    is_float = most > _NINE or (least <= _POINT and (text == _POINT).any())
    kind = pa.float64() if is_float else pa.int64()
    if _has_padding(text, offsets, least < _ZERO):
        return None
    try:
        if least < _ZERO and len(strings) > _PROBED:
            strings[:_PROBED].cast(kind)
        values: Array = strings.cast(kind).to_numpy()
    except pa.ArrowInvalid:
        return None
    if is_float and not values.all():  # A zero may stand for what is too small for a float.
        zeros = strings.filter(values == 0).unique()
        if any(map(is_beyond_floats, zeros.to_pylist())):
            return None
    return values if is_exact(values) else None


def is_exact(values: Array) -> bool:
    """Whether none is so large a float that it may be a rounded integer, and none is NaN."""
    return values.dtype.kind != "f" or bool(abs(values).max() < cells.EXACT)


def has_padded_number(data: bytes) -> bool:
    """Whether a number anywhere in a text begins with a zero before another digit."""
    text = np.frombuffer(b"\n\n" + data, np.uint8)
    is_digit = text - np.uint8(_ZERO) < 10
    goes_on = (is_digit | (text == _POINT))[:-2]
    before = np.flatnonzero(((text[1:-1] == _ZERO) & is_digit[2:]) > goes_on)
    return bool(((text[before - 1] | 0x20) != ord("e")).any())  # As in 1e-05, it may.


def _has_padding(text: Array, offsets: Array, may_have_signs: bool) -> bool:
    """Whether a cell is empty, or begins with a zero before another digit."""
    starts, stops = offsets[:-1], offsets[1:]
    if (starts == stops).any():
        return True
    first = text.take(starts)
    if may_have_signs:
        starts = starts + (first <= _MINUS)
        first = text.take(starts, mode="clip")
    second = text.take(starts + 1, mode="clip") - np.uint8(_ZERO)
    return bool(((first == _ZERO) & (second < 10) & (starts + 1 < stops)).any())


def plain_part(strings: pa.Array, decimal: str | None) -> tuple[Array, Array]:
    """Which cells are plain numbers, and their values."""
    is_plain = pc.match_substring_regex(strings, _PLAIN % (decimal or "."))
    values = plain_numbers(strings.filter(is_plain), decimal)
    if values is None:
        return np.zeros(len(strings), bool), np.empty(0, np.int64)
    return is_plain.to_numpy(zero_copy_only=False), values


def narrowed(values: Array, dtype: np.dtype[Any], is_guessed: bool) -> tuple[Array, Array | None]:
    """The values in a new array of this type, and which of them it changes, if any."""
    if values.dtype == dtype:
        return values.copy(), None
    with np.errstate(all="ignore"):
        result = values.astype(dtype)
    if is_guessed and dtype == np.float32:
        with np.errstate(invalid="ignore"):
            is_bad = abs(result - values) >= cells.ROUNDING
    elif dtype.kind in "fc":
        is_bad = abs(values) > cells.EXACT if is_guessed else ~np.isfinite(result)
    else:
        is_bad = result != values
    return result, is_bad if is_bad.any() else None


def numbers_of(
    strings: pa.Array, dtype: np.dtype[Any], decimal: str | None, refused: frozenset[str]
) -> tuple[Array, Array | None]:
    """The cells' values, and which are no such numbers, if any. Some kinds may be `refused`."""
    if (plain := plain_numbers(strings, decimal)) is not None:
        return narrowed(plain, dtype, bool(refused))
    if refused and dtype == np.float32:
        wide, unread = numbers_of(strings, np.dtype(np.float64), decimal, refused)
        values, rounded = narrowed(wide, dtype, is_guessed=True)
        return values, rounded if unread is None else unread
    values, is_bad = np.zeros(len(strings), dtype), np.zeros(len(strings), bool)
    is_plain, plain = plain_part(strings, decimal)
    values[is_plain], changed = narrowed(plain, dtype, bool(refused))
    is_bad[is_plain] = False if changed is None else changed
    others = strings.filter(~is_plain).dictionary_encode()
    distinct = others.dictionary.to_pylist()
    found, failed = np.zeros(len(distinct), dtype), np.zeros(len(distinct), bool)
    for place, cell in enumerate(distinct):
        try:
            found[place] = cells.number(cell, dtype, decimal)
        except (ValueError, ArithmeticError):
            failed[place] = True
        else:
            failed[place] = bool(refused) and cells.kind_of(cell, decimal) in refused
    places = others.indices.to_numpy()
    values[~is_plain], is_bad[~is_plain] = found[places], failed[places]
    return values, is_bad if is_bad.any() else None
