"""How a file spells its table, judged from its start: delimiter, title, header, decimal sign."""

import contextlib
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from feedmill import limits
from feedmill.errors import FormatError, remedied_by
from feedmill.formats.csv import quoting
from feedmill.formats.csv.cells import NO_NUMBER, is_number, plain_number
from feedmill.formats.csv.quoting import split, unquoted
from feedmill.formats.tables.lines import Framing, TextFile, not_encoded
from feedmill.storage.bombs import LimitError

DELIMITERS = "\t;,|"  # Of two that fit, the first is meant: a comma may be a decimal sign.
FEWEST_PIXELS = 16
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 200_000
_SAMPLE_BYTES, _PIECE_BYTES = 1 << 20, 1 << 16
_TITLE_ROWS = 30


@dataclass(frozen=True)
class CsvOptions:
    """What the user said. None leaves a question to the file."""

    header: bool | None = None
    label: str | int | None = None
    image_shape: tuple[int, ...] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int | None = None
    keep_empty_rows: bool | None = None
    quotes: bool | None = None


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str | None  # None while no number has had a comma.
    first_line: int  # Of the data.
    width: int  # Cells in a row, not counting empty ones that a trailing delimiter makes.
    stored_width: int  # With those.
    is_exact: bool = False  # As `write` left it: every line is a row, and text is defused.
    quotes: bool = True  # Whether quotation marks enclose cells, or are plain text.


class FirstLines(NamedTuple):
    dialect: Dialect
    header: list[str] | None
    rows: list[list[str]]  # The first rows that have the right width, unquoted.
    has_empty_end: bool  # Whether the rows go on with empty cells.
    title: str | None  # The first line that was passed over unasked.
    doubt: str | None  # A warning, if the file could as well be read another way.


class _Record(NamedTuple):
    text: bytes
    line: int


class _UnclosedError(FormatError):
    """With this delimiter, a quotation mark in the first rows is never closed."""


def framing_for(delimiter: str, quotes: bool) -> Framing | None:
    return functools.partial(quoting.last_lines, delimiter) if quotes else None


def _first_records(text: TextFile, delimiter: str, after_line: int, quotes: bool) -> list[_Record]:
    found: list[_Record] = []
    cells, path = 0, text.file.path
    with contextlib.closing(text.pieces(_PIECE_BYTES, framing_for(delimiter, quotes))) as pieces:
        for piece in pieces:
            is_blank = quoting.byte_set("\r\n")[piece.leading_bytes()]
            records = piece[(piece.lines > after_line) & ~is_blank]
            for start, stop, line in zip(records.starts, records.stops, records.lines, strict=True):
                row = piece.data[start:stop].rstrip(b"\r\n")
                if quotes and not quoting.is_closed(row, delimiter):
                    if len(found) < 2:
                        raise _UnclosedError(f"line {line}: {quoting.UNCLOSED}", path)
                elif not quoting.is_empty(row, delimiter):
                    found.append(_Record(row, int(line)))
                    cells = max(cells, row.count(delimiter.encode()) + 1)
                if cells > (most := limits.CSV_ROW_PARTS):
                    message = f"a line has more cells than the limit of {most:,}. Save it as .npy."
                    raise LimitError(message, path)
                if len(found) >= max(_TITLE_ROWS, min(_SAMPLE_ROWS, _SAMPLE_CELLS // (cells or 1))):
                    return found
            if len(found) > _TITLE_ROWS and piece.position.offset > _SAMPLE_BYTES:
                break
    return found


def usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(1, len(rows))


def _guess_delimiter(text: TextFile, after_line: int, quotes: bool) -> str:
    shares = {}
    for delimiter in DELIMITERS:
        try:
            records, are_paired = _first_records(text, delimiter, after_line, quotes), quotes
        except _UnclosedError:  # The delimiter is wrong, or the marks are plain text.
            records, are_paired = _first_records(text, delimiter, after_line, False), False
        if records and (hint := re.match(rb'"?sep=([ -~\t])', records[0].text)):
            return hint[1].decode()
        rows = [
            split(record.text.decode(errors="replace"), delimiter, are_paired) for record in records
        ]
        width, share = usual_width(rows)
        if width > 1 and are_paired != quotes:
            # It loses to one that fits, but an error about the mark is better than one column.
            if len(rows[0]) == width:
                shares[delimiter] = 0.75 * share
        elif width > 1:
            # A delimiter that cuts through quoted cells loses a tie.
            is_cutting = any(quoting.has_stray_quote(cell) for row in rows[-3:] for cell in row)
            shares[delimiter] = share - 0.01 * is_cutting
    return max(shares, key=shares.__getitem__, default=",")


def sample_of(text: TextFile, options: CsvOptions) -> FirstLines:
    path, skipped = text.file.path, options.skip_lines or 0
    quotes = options.quotes in (None, True)
    delimiter = options.delimiter or _guess_delimiter(text, skipped, quotes)
    records = _first_records(text, delimiter, skipped, quotes)
    if not records:
        raise FormatError("there are no rows here, and no header. Write the file again.", path)
    rows = [_cells(record, delimiter, quotes, path) for record in records]
    top = _title_rows(rows, records) if options.skip_lines is None else 0
    title, doubt = records[0].text.decode() if top else None, None
    may_be_table = top > 0 and not _stands_apart(rows, records, top)
    if may_be_table and _seems_one_column(rows, top, delimiter, options):
        absent = ";" if delimiter == "," else ","
        doubt = (
            f"it is read as one column, {title!r:.60}, with {delimiter!r} inside its cells. If "
            f"that is a title above a table, pass delimiter={delimiter!r} and skip_lines="
            f"{records[top].line - 1}; if not, pass delimiter={absent!r}."
        )
        sample = sample_of(text, dataclasses.replace(options, delimiter=absent))
        return sample._replace(doubt=doubt)
    if may_be_table and not _is_above_numbers(rows, top, options):
        doubt = (
            f"line {records[0].line}, {title!r:.60}, is taken for a title and passed over. If it "
            f"is one, pass skip_lines={records[top].line - 1}; if it belongs to the table, pass "
            "skip_lines=0, and delimiter= if there is only one column."
        )
    records, rows = records[top:], rows[top:]
    has_header = _is_header(rows, records[0], path) if options.header is None else options.header
    width = len(rows[0]) if has_header else usual_width(rows)[0]
    while width > 1 and not any(row[width - 1] for row in rows if len(row) >= width):
        width -= 1
    body = [row[:width] for row in rows[has_header:] if len(row) >= width and not any(row[width:])]
    found_width = usual_width(rows[has_header:])[0]
    if has_header and len(rows) > 1 and not body:
        message = (
            f"line {records[0].line} has {width} cells, but the rows below it have {found_width}. "
            f"If it is a title, pass skip_lines={records[0].line}; if the cells are not divided "
            f"by {delimiter!r}, pass delimiter=."
        )
        raise remedied_by(FormatError(message, path), "skip_lines", "delimiter")
    decimal = options.decimal
    if decimal is None and any("," in cell for row in body for cell in row):
        decimal, doubtful = guess_decimal(zip(*body, strict=True))
        if doubtful:
            raise remedied_by(FormatError(doubt_about_comma(doubtful), path), "decimal")
    first_line = records[0].line + has_header
    dialect = Dialect(delimiter, decimal, first_line, width, max(width, found_width), quotes=quotes)
    header = rows[0][:width] if has_header else None
    return FirstLines(dialect, header, body, len(rows[0]) > width, title, doubt)


def _cells(record: _Record, delimiter: str, quotes: bool, path: str) -> list[str]:
    text_of = unquoted if quotes else quoting.trimmed
    try:
        if record.line == 1 and b"\0" in record.text[:4]:
            raise UnicodeError("it has zero bytes, as UTF-16 has")
        return list(map(text_of, split(record.text.decode(), delimiter, quotes)))
    except UnicodeError as error:
        message = f"line {record.line}: {not_encoded('utf-8', error)}"
        raise remedied_by(FormatError(message, path), "encoding") from None


def _stands_apart(rows: list[list[str]], records: list[_Record], top: int) -> bool:
    """Whether a title is marked as one, or has an empty row below it."""
    is_marked = all(row[0].startswith(("#", "sep=")) for row in rows[:top])
    return is_marked or records[top].line > records[top - 1].line + 1


def _is_above_numbers(rows: list[list[str]], top: int, options: CsvOptions) -> bool:
    above, first, below = rows[:top], rows[top], rows[top + 1 :]
    if options.header is False and len(above[-1]) == len(first):
        return False
    columns = ([row[place] for row in below if len(row) > place] for place in range(len(first)))
    return any(map(is_number, first)) or any(
        2 * sum(map(is_number, column)) > len(column) for column in columns
    )


def _seems_one_column(rows: list[list[str]], top: int, delimiter: str, options: CsvOptions) -> bool:
    """Whether what looks like a title above a table is rather a column's name above lists."""
    if len(rows[0]) > 1 or options.delimiter or options.header is False or options.image_shape:
        return False
    width, share = usual_width(rows[top:])
    if all(map(is_number, rows[top])):  # Then the table would have no header.
        return options.header is None and width < FEWEST_PIXELS
    if delimiter == "," or _is_above_numbers(rows, top, options):
        return False
    return share < 0.9 or (delimiter == "|" and bool(re.fullmatch(r"[a-z][a-z0-9_]*", rows[0][0])))


def _title_rows(rows: list[list[str]], records: list[_Record]) -> int:
    """How many rows stand above the table. A row that may be data is never counted."""
    width = usual_width(rows)[0]
    filled = [sum(map(bool, row)) for row in rows]
    usual = max(filled)
    for number, row in enumerate(rows[:-1][:_TITLE_ROWS]):
        below = rows[number + 1]
        is_apart = records[number + 1].line > records[number].line + 1
        is_remark = row[0].startswith(("# ", "sep=")) and len(row) != width
        is_short = filled[number] == 1 < usual or 2 * filled[number] < usual
        is_above_names = filled[number] < usual and not any(map(is_number, below))
        is_title = (is_short and (len(row) < width or is_above_names or usual > 4)) or (
            is_apart and is_above_names
        )
        is_data = not row[0] or is_number(row[0]) or _is_full_header(row, width, below)
        if not is_remark and (is_data or not is_title):
            return number
    return min(len(rows) - 1, _TITLE_ROWS)


def _is_full_header(row: list[str], width: int, below: list[str]) -> bool:
    return len(row) == width and sum(map(bool, row)) > 1 and any(map(is_number, below))


def _is_header(rows: list[list[str]], record: _Record, path: str) -> bool:
    first = rows[0]
    numeric = [cell for cell in first if is_number(cell)]
    if not numeric:
        return True
    if len(set(numeric)) < len(numeric):
        return False
    counting = [[str(start + i) for i in range(len(numeric))] for start in (0, 1)]
    if len(numeric) > 8 and numeric in counting and len(first) > len(numeric):
        return True
    if first == ["", *counting[0]] and all(row[0] for row in rows[1:]):
        return True  # As pandas writes columns that have no names, after its index.
    words = [i for i, cell in enumerate(first) if cell not in NO_NUMBER and not is_number(cell)]
    if not words and not (len(numeric) > 8 and numeric in counting):
        return False
    if not words and numeric == counting[0] and len(numeric) > 256:
        return True  # As pandas numbers columns, and no pixel is so large.
    is_over_numbers = any(all(is_number(r[i]) for r in rows[1:] if len(r) > i) for i in words)
    if is_over_numbers and (words[0] == 0 or len(words) > len(numeric)):
        return True
    message = (
        f"line {record.line} ({', '.join(first[:5]):.80}, ...) could be a header or a row of data. "
        "Pass header=True or header=False (--header, --no-header)."
    )
    raise remedied_by(FormatError(message, path), "header")


def guess_decimal(columns: Iterable[Iterable[str]]) -> tuple[str | None, str | None]:
    """The decimal sign, if a column of numbers has a comma, and a cell that leaves it in doubt."""
    proved, doubtful, has_comma = set(), None, False
    for column in columns:
        cells = set(column) - NO_NUMBER
        signs = [sign for sign in ".," if all(plain_number(cell, sign) for cell in cells)]
        with_comma = min((cell for cell in cells if "," in cell), default=None) if signs else None
        has_comma |= with_comma is not None
        if len(signs) == 1:
            proved.add(signs[0])
        else:
            doubtful = doubtful or with_comma
    if not has_comma:
        return None, None
    return "," if proved == {","} else ".", None if len(proved) == 1 else doubtful


def doubt_about_comma(cell: str) -> str:
    return (
        f"the comma in {cell!r} could be a decimal sign or divide thousands. Pass decimal=',' or "
        "decimal='.'."
    )
