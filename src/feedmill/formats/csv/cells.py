"""From cells to typed values, and text that a spreadsheet will not take for a formula."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from feedmill.casting import LossyCastError, cast
from feedmill.kernels.codes import Array

# Among numbers, these stand for no value. Among text they are text: NA is also Namibia.
NO_NUMBER = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "?"])
BOOLEANS = {"true": True, "false": False}
_FORMULA = re.compile(r"'*+(?:[\t\r\n]|\s*+[-=+@＝＋－＠])")
_GROUPING = " '’\xa0\u202f"


def _number_pattern(point: str, group: str) -> re.Pattern[str]:
    whole = rf"(?:[1-9]\d{{0,2}}(?:[{group}{_GROUPING}]\d{{3}})+|\d+)"
    digits = rf"(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:e[-+]?\d+)?"
    return re.compile(rf"[-+−]?(?:{digits}|nan|inf|infinity)", re.ASCII | re.IGNORECASE)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
_TO_PLAIN = {
    point: str.maketrans({"−": "-", point: "."} | dict.fromkeys(group + _GROUPING))
    for point, group in (".,", ",.")
}
_FROM_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－＋", "0123456789.-+")
_PLAIN_CHARACTERS = re.compile(r"[-+0-9.eE]*")


def plain_number(cell: str, decimal: str) -> str | None:
    """A number as Python spells it, or None for any other text."""
    cell = cell if cell.isascii() else cell.translate(_FROM_FULL_WIDTH)
    return cell.translate(_TO_PLAIN[decimal]) if _NUMBERS[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether it is one with either decimal sign."""
    return any(plain_number(cell, decimal) for decimal in _NUMBERS)


def numbers(cells: Sequence[str], dtype: np.dtype[Any], decimal: str) -> Array:
    """The cells' values. Raises LossyCastError for one that is no such number."""
    if dtype.kind in "iuf" and decimal == "." and _PLAIN_CHARACTERS.fullmatch("".join(cells)):
        convert, wide = (float, np.float64) if dtype.kind == "f" else (int, np.int64)
        try:
            values = np.fromiter(map(convert, cells), wide, len(cells))
        except (ValueError, OverflowError):
            pass
        else:
            if np.isfinite(values).all():
                return cast(values, dtype)
    found = []
    for position, cell in enumerate(cells):
        try:
            found.append(_number(cell, dtype, decimal))
        except (ValueError, ArithmeticError):
            raise LossyCastError(cell, position) from None
    return cast(np.array(found, None if dtype.kind in "fc" else dtype), dtype)


def _number(cell: str, dtype: np.dtype[Any], decimal: str) -> Any:
    if dtype.kind == "c":
        return complex(cell)
    if dtype.kind == "b":
        return BOOLEANS[cell.lower()] if cell.lower() in BOOLEANS else ("0", "1").index(cell)
    plain = plain_number(cell, decimal)
    if plain is None:
        raise ValueError
    exact = Decimal(plain)
    if dtype.kind == "f":
        if exact.is_finite() and np.isinf(float(exact)):
            raise OverflowError
        return float(plain)
    if not np.iinfo(dtype).min <= exact <= np.iinfo(dtype).max or exact != int(exact):
        raise ValueError
    return int(exact)


def defused(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run, and before what looks defused."""
    return f"'{text}" if _FORMULA.match(text) else text


def restored(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
