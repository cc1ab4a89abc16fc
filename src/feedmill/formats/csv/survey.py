"""The types of a table's columns, from what their cells hold."""

import contextlib
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

from feedmill.core.field import Field, Schema
from feedmill.errors import warn
from feedmill.formats.csv import cells
from feedmill.formats.csv.parsing import BadRowError, Table
from feedmill.formats.csv.text import Record, unquoted
from feedmill.kernels.codes import Bytes
from feedmill.storage import cache

_VERSION = 1  # Of what is kept in the cache.
_WORTH_CACHING_BYTES = 1 << 18
_WHOLE_BYTES = 256 << 20  # Larger data is judged by the start of some of its files.
_SAMPLE_BYTES = 16 << 20
_SAMPLE_FILES = 16
_INTEGERS = re.compile(r"(?:-?(?:0|[1-9][0-9]{0,14})\n)*+")
_FRACTIONS = re.compile(r"(?:-?(?:0|[1-9][0-9]{0,14})\.[0-9]*[1-9]0*\n)*+")
_NUMBER_KINDS = ("integer", "long", "whole", "fraction", "not finite", "padded", "huge")


def remembered(table: Table, kind: str, key: object, compute: Callable[[], Bytes]) -> Bytes:
    """What a pass over the file finds, kept in the cache unless the pass is quick."""
    if table.text.file.size < _WORTH_CACHING_BYTES:
        return compute()
    described = repr((table.text.encoding, table.dialect, table.layout, key))
    digest = hashlib.sha256(ascii(described).encode()).hexdigest()[:16]
    entry = cache.CacheEntry([table.text.file], f"csv-{kind}-{digest}", version=_VERSION)
    return entry.get_or_compute(compute)


def _kind(cell: str, decimal: str) -> str:
    if cell in cells.NO_NUMBER:
        return "no number" if cell else "empty"
    plain = cells.plain_number(cell, decimal)
    if plain is None:
        return "boolean" if cell.lower() in cells.BOOLEANS else "text"
    digits = plain.lstrip("+-")
    if digits.isalpha():
        return "not finite"
    if not digits.isdecimal():
        is_short = len(plain) < 40 and not re.search(r"(?i)e[-+]?\d{3}", plain)
        return "whole" if is_short and Decimal(plain) == int(Decimal(plain)) else "fraction"
    if len(digits) > 1 and digits[0] == "0":
        return "padded"  # Such as a postal code, whose zeros a number would lose.
    if len(digits) > 19 or not -(2**63) <= int(plain) < 2**63:
        return "huge"
    return "long" if int(digits) > 2**53 else "integer"


def _count_kinds(texts: list[str], decimal: str) -> Counter[str]:
    lines = "\n".join([*texts, ""])
    if lines.count("\n") == len(texts):
        if _INTEGERS.fullmatch(lines):
            return Counter(integer=len(texts))
        if decimal == "." and _FRACTIONS.fullmatch(lines):
            return Counter(fraction=len(texts))
    kinds: Counter[str] = Counter()
    for text, count in Counter(texts).items():
        kinds[_kind(text, decimal)] += count
    return kinds


def _sound_rows(table: Table, records: list[Record]) -> tuple[list[Record], list[list[str]]]:
    """Less the records that cannot be split, which reading reports."""
    try:
        return records, table.rows(records)
    except BadRowError:
        sound, rows = [], []
        for record in records:
            with contextlib.suppress(BadRowError):
                rows += table.rows([record])
                sound.append(record)
        return sound, rows


def _survey(table: Table, names: list[str], most_bytes: int | None) -> bytes:
    """For each column, how many cells there are of each kind, and where the first text is."""
    counts: dict[str, Counter[str]] = {name: Counter() for name in names}
    first_text: dict[str, str] = {}
    decimal = table.dialect.decimal
    with contextlib.closing(table.records()) as pieces:
        for piece in pieces:
            records, rows = _sound_rows(table, piece)
            for name in names:
                span = table.layout.spans[name]
                texts = list(map(unquoted, table.cells_of(rows, span)))
                counts[name] += _count_kinds(texts, decimal)
                if counts[name]["text"] and name not in first_text:
                    at = next(i for i, text in enumerate(texts) if _kind(text, decimal) == "text")
                    place = f"line {records[at].line}, column {span.start + 1}"
                    first_text[name] = f"{place} is {texts[at]!r:.60}"
            if most_bytes and piece[-1].offset > most_bytes:
                break
    return json.dumps({name: [counts[name], first_text.get(name)] for name in names}).encode()


def inferred_fields(tables: Sequence[Table], names: Sequence[str], is_thorough: bool) -> Schema:
    """The Fields of some single-cell columns of the first table, judged over all that have them."""
    most_bytes = None
    if not is_thorough:
        is_large = sum(table.text.file.size for table in tables) > _WHOLE_BYTES
        tables = tables[:: -(-len(tables) // _SAMPLE_FILES)] if is_large else tables
        most_bytes = _SAMPLE_BYTES if is_large else _WHOLE_BYTES
    counts: dict[str, Counter[str]] = {name: Counter() for name in names}
    first_text: dict[str, str] = {}
    for table in tables:
        for name, (kinds, place) in _surveyed(table, names, most_bytes).items():
            counts[name].update(kinds)
            if place:
                first_text.setdefault(name, f"{table.text.file.path}, {place}")
    has_image = tables[0].layout.image is not None
    return {name: _field(name, counts[name], first_text.get(name), has_image) for name in names}


def _surveyed(table: Table, names: Sequence[str], most_bytes: int | None) -> dict[str, Any]:
    spans = table.layout.spans
    own = [name for name in names if name in spans and spans[name].stop - spans[name].start == 1]
    if not own:
        return {}
    found = remembered(table, "types", (own, most_bytes), lambda: _survey(table, own, most_bytes))
    return dict(json.loads(bytes(found)))


def _field(name: str, kinds: Counter[str], first_text: str | None, has_image: bool) -> Field:
    numbers, words = sum(kinds[kind] for kind in _NUMBER_KINDS), kinds["text"] + kinds["boolean"]
    is_label = name == "label"
    is_inexact = kinds["long"] and kinds["whole"] + kinds["fraction"] + kinds["not finite"]
    is_code = (kinds["padded"] and not is_label) or kinds["huge"] or is_inexact
    # A few words among many numbers are bad cells, which reading reports.
    is_numeric = numbers > words if is_label and has_image else numbers >= 9 * words
    dtype: Any = str
    if numbers and is_numeric and not is_code:
        is_float = kinds["fraction"] or (not is_label and kinds["whole"] + kinds["not finite"])
        dtype = "float64" if is_float else "int64"
    elif kinds["boolean"] and not numbers and not kinds["text"]:
        dtype = "bool"
    elif numbers > words and first_text and not is_code:
        warn(
            f"{first_text}, so the column {name!r} is read as text, although most of its cells "
            f"are numbers. Correct the cell, or say what is meant: schema={{{name!r}: Field(str)}}."
        )
    elif is_label and not kinds.total():
        dtype = "int64"
    is_gappy = kinds["empty"] or (kinds["no number"] and dtype is not str)
    return Field(dtype, (None,) if is_gappy else ())
