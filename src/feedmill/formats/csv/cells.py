"""What one cell holds, and text that a spreadsheet will not take for a formula."""

import re
from decimal import Decimal
from typing import Any

import numpy as np

from feedmill.formats.tables.lines import is_beyond_floats

# Among numbers, these stand for no value. Among text they are text: NA is also Namibia.
NO_NUMBER = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "?"])
NUMBER_KINDS = ("integer", "long", "whole", "fraction", "not finite", "padded", "huge")
EXACT = 2**53  # Beyond it, a float64 may round an integer.
ROUNDING = 1e-3  # The most that float32 may change a pixel by, unless it was asked for.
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
_LIST = re.compile(r"(0|[1-9][0-9]*)([, ](0|[1-9][0-9]*))+")


def plain_number(cell: str, decimal: str | None) -> str | None:
    """A number as Python spells it, or None. With no `decimal`, a comma is no part of a number."""
    if decimal is None:
        return None if "," in cell else plain_number(cell, ".")
    cell = cell if cell.isascii() else cell.translate(_FROM_FULL_WIDTH)
    return cell.translate(_TO_PLAIN[decimal]) if _NUMBERS[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether it is one with either decimal sign."""
    return any(plain_number(cell, decimal) for decimal in _NUMBERS)


def kind_of(cell: str, decimal: str | None) -> str:
    """One of NUMBER_KINDS, or "empty", "no number", "boolean" or "text"."""
    if cell in NO_NUMBER:
        return "no number" if cell else "empty"
    plain = plain_number(cell, decimal)
    if plain is None:
        return "boolean" if cell.lower() in BOOLEANS else "text"
    digits = plain.lstrip("+-")
    if digits.isalpha():
        return "not finite"
    if not digits.isdecimal():
        if len(plain) >= 40 or re.search(r"(?i)e[-+]?\d{3}", plain):
            return "huge" if is_beyond_floats(plain) else "fraction"
        exact = Decimal(plain)
        # Python and NumPy spell a float out only as far as its digits are exact.
        if abs(exact) > EXACT and "e" not in digits.lower() and exact != Decimal(float(plain)):
            return "huge"
        return "whole" if exact == int(exact) else "fraction"
    if (len(digits) > 1 and digits[0] == "0") or (plain[0] == "+" and len(digits) > 9):
        return "padded"  # Such as a postal code or a phone number, of which a number loses a part.
    if len(digits) > 19 or not -(2**63) <= int(plain) < 2**63:
        return "huge"
    return "long" if int(digits) > EXACT else "integer"


def list_traits(cell: str, decimal: str | None) -> list[str]:
    """What speaks for and against a number with a comma or a space being a list of numbers."""
    if not _LIST.fullmatch(cell):
        return ["no list"]
    first, *_, last = re.split("[, ]", cell)
    if decimal == "," and "," in cell:
        is_padded = len(last) > 1 and last.endswith("0")
        return ["pair", "padded fraction" if is_padded else f"{min(len(last), 2)} decimals"]
    return ["groups", "short group" if len(first) < 3 else f"{min(len(cell) // 4 + 1, 3)} groups"]


def number(cell: str, dtype: np.dtype[Any], decimal: str | None) -> Any:
    """A cell's value. Raises ValueError or ArithmeticError if it is no such number."""
    if dtype.kind == "c":
        return complex(cell)
    if dtype.kind == "b":
        return BOOLEANS[cell.lower()] if cell.lower() in BOOLEANS else ("0", "1").index(cell)
    plain = plain_number(cell, decimal)
    if plain is None:
        raise ValueError
    exact = Decimal(plain)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            if exact.is_finite() and np.isinf(dtype.type(float(exact))):
                raise OverflowError
        return float(plain)
    if not np.iinfo(dtype).min <= exact <= np.iinfo(dtype).max or exact != int(exact):
        raise ValueError
    return int(exact)


def escape_formula(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run, and before what looks defused."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
