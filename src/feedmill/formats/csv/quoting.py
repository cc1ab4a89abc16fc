"""Quotation marks: where records end, and the cells of a row that RFC 4180 does not allow.

pyarrow parses rows that follow the RFC. Files also have `a, "b, c"` and `"5" nail`, where it would
split the one and drop the marks of the other, so such rows are divided by a pattern.
"""

import functools
import re

import numpy as np

from feedmill import limits
from feedmill.formats.csv.cells import NO_NUMBER, is_number
from feedmill.formats.tables.lines import Records
from feedmill.kernels.codes import Array, Ints

# What is taken off the ends of an unquoted cell.
SPACES = " \t\xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
IF_TEXT = "If the file's quotation marks are plain text, pass quotes=False."
UNCLOSED = (
    "a quotation mark opens a cell and none closes it. Either the file is cut short, or the cell "
    f'should be written like """5"" nails". {IF_TEXT}'
)
_QUOTE = ord('"')
_ROWS_COMPARED = 20


def _cell_pattern(delimiter: str) -> str:
    rest, space = f"[^{re.escape(delimiter)}\r\n]*+", "" if delimiter == " " else " *+"
    return f'(?:{space}"(?:[^"]++|"")*+"{rest}|(?!{space}"){rest})'


@functools.cache
def _row_pattern(delimiter: str) -> re.Pattern[bytes]:
    cell = _cell_pattern(delimiter)
    return re.compile(rf"{cell}(?:{re.escape(delimiter)}{cell})*+(?![^\r\n])".encode())


@functools.cache
def _cell_finder(delimiter: str) -> re.Pattern[str]:
    return re.compile(f"{re.escape(delimiter)}({_cell_pattern(delimiter)})")


@functools.cache
def _empty_pattern(delimiter: str) -> re.Pattern[bytes]:
    # 1A is how DOS ended a file.
    return re.compile(rf'(?:[ \t\x1a{re.escape(delimiter)}]++|""(?!"))*+'.encode())


def is_empty(row: bytes, delimiter: str) -> bool:
    """Whether a row is blank, or has only empty cells."""
    return _empty_pattern(delimiter).fullmatch(row) is not None


def is_closed(row: bytes, delimiter: str) -> bool:
    return b'"' not in row or _row_pattern(delimiter).fullmatch(row) is not None


def quotes_in(data: bytes) -> Ints:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == _QUOTE)


def is_standard(data: bytes, quotes: Ints, delimiter: str) -> bool:
    """Whether every quotation mark begins a cell, ends one, or is doubled inside one."""
    array = np.frombuffer(data, np.uint8)
    is_edge = byte_set(f'"\r\n{delimiter}')
    before, after = (
        array.take(quotes[::2] - 1, mode="clip"),
        array.take(quotes[1::2] + 1, mode="clip"),
    )
    return bool(is_edge[before].all() and is_edge[after].all())


@functools.cache
def byte_set(characters: str) -> Array:
    """A table that is true at these characters' codes."""
    return np.isin(np.arange(256), list(characters.encode()))


def last_lines(delimiter: str, data: bytes, ends: Ints, is_last: bool) -> Ints:
    """The lines that end records. One whose quotation mark never closes is a record by itself."""
    if b'"' not in data:
        return np.arange(len(ends))
    quotes = quotes_in(data)

    def cannot_close(line: int) -> bool:
        size = len(data) - (ends[line - 1] if line else 0)
        return is_last or size > limits.CSV_ROW_BYTES or len(ends) - line > limits.CSV_ROW_PARTS

    before = np.searchsorted(quotes, ends)
    if is_standard(data, quotes, delimiter):
        lasts = np.flatnonzero(before % 2 == 0)
        following = int(lasts[-1]) + 1 if len(lasts) else 0
        if following == len(ends) or not cannot_close(following):
            return lasts
    is_end, match = np.ones(len(ends), bool), _row_pattern(delimiter).match
    bounds, following = [0, *ends.tolist()], 0
    for line in np.flatnonzero(np.diff(before, prepend=0)).tolist():
        if line < following:
            continue
        row = match(data, bounds[line])
        if row is None and not cannot_close(line):
            is_end[line:] = False
            break
        if row and row.end() >= bounds[line + 1]:
            last = int(np.searchsorted(ends, row.end(), "right"))
            last -= is_last and last == len(ends)
            is_end[line:last], following = False, last + 1
    return np.flatnonzero(is_end)


def merged_line(records: Records, delimiter: str, width: int) -> int | None:
    """The first line of a record that may be several rows, joined by two stray quotation marks.

    That is so if the records would be as good a table with the marks taken for text.
    """
    if width < 2 or b'"' not in records.data or not len(records):
        return None
    joined = []
    for row in [*np.flatnonzero(np.diff(records.lines) > 1).tolist(), len(records) - 1]:
        text = records.data[records.starts[row] : records.stops[row]]
        if len(lines := [line.decode(errors="replace") for line in text.splitlines() if line]) > 1:
            if any(line.count(delimiter) != width - 1 or '""' in line for line in lines):
                return None
            cells = split("\n".join(lines), delimiter)
            if len(cells) != width or any("\n" in c and has_stray_quote(c) for c in cells):
                return None  # Reading it is an error.
            joined.append((row, lines))
    if not joined:
        return None
    others = records.without([row for row, _ in joined]).texts()
    quoted = [text.decode(errors="replace") for text in others if b'"' in text]
    if any(_shows_quoting(text, delimiter) for text in quoted):
        return None
    plain = [text.decode(errors="replace") for text in others[:_ROWS_COMPARED]]
    alike = (row for row, lines in joined if _are_alike(lines, plain, delimiter))
    return next((int(records.lines[row]) for row in alike), None)


def _shows_quoting(row: str, delimiter: str) -> bool:
    """Whether its writer quotes every cell, or those that hold the delimiter or a mark."""
    cells = split(row, delimiter)
    quoted = [unquoted(cell) for cell in cells if unquoted(cell) != trimmed(cell)]
    return len(quoted) == len(cells) or any(delimiter in text or '"' in text for text in quoted)


def _are_alike(lines: list[str], others: list[str], delimiter: str) -> bool:
    """Whether the lines have numbers where the other rows do, and no comma as in a sentence."""
    rows = [line.split(delimiter) for line in lines]
    is_spaced = [f"{delimiter} " in line for line in (*lines, *others)]
    if delimiter in ",;" and any(is_spaced[: len(lines)]) and not all(is_spaced):
        return False
    # With no other rows, the first cell tells as much, unless it is the quoted one.
    models = [line.split(delimiter) for line in others] or [rows[0][:1]]
    return all(
        is_number(cell) or cell in NO_NUMBER
        for place, column in enumerate(zip(*models, strict=False))
        if all(map(is_number, column))
        for row in rows
        for cell in row[place : place + 1]
    )


def split(row: str, delimiter: str, quotes: bool = True) -> list[str]:
    """A record's cells, with their quotation marks."""
    if not quotes or '"' not in row:
        return row.split(delimiter)
    return _cell_finder(delimiter).findall(delimiter + row)


def trimmed(cell: str) -> str:
    return cell.strip(SPACES)


def unquoted(cell: str) -> str:
    """A cell's text. Only quotation marks keep the space around it."""
    cell = cell.strip(SPACES)
    if len(cell) > 1 and cell[0] == '"' == cell[-1] and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"')
    return cell


def has_stray_quote(cell: str) -> bool:
    return '"' in cell and unquoted(cell) == cell.strip(SPACES)
