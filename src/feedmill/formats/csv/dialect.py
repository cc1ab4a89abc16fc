"""How a file spells its table, judged from its start: delimiter, title, header, decimal sign."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from feedmill.errors import FormatError
from feedmill.formats.csv.cells import NO_NUMBER, is_number, plain_number
from feedmill.formats.csv.text import Record, Text, is_blank, not_encoded, split, unquoted
from feedmill.storage.files import UnskippableError

DELIMITERS = "\t;,|"  # Of two that fit, the first is meant: a comma may be a decimal sign.
_SAMPLE_ROWS = 200
_SAMPLE_CELLS = 200_000
_TITLE_ROWS = 30


@dataclass(frozen=True)
class Options:
    """What the user said. None leaves a question to the file."""

    header: bool | None = None
    label: str | int | None = None
    image_shape: tuple[int, ...] | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: int | None = None


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str
    first_line: int  # Of the data.
    width: int  # Cells in a row, not counting empty ones that a trailing delimiter makes.
    is_exact: bool = False  # As `write` left it: every line is a row, and text is defused.


class Sample(NamedTuple):
    dialect: Dialect
    header: list[str] | None
    rows: list[list[str]]  # The first rows that have the right width, unquoted.
    has_empty_end: bool  # Whether the rows go on with empty cells.


def _first_records(text: Text, delimiter: str, after_line: int) -> list[Record]:
    found: list[Record] = []
    with contextlib.closing(text.records(delimiter)) as pieces:
        for records in pieces:
            wanted = (r for r in records if r.line > after_line and not is_blank(r.text, delimiter))
            found += wanted
            if len(found) > _TITLE_ROWS:
                break
    cells = max((r.text.count(delimiter.encode()) for r in found[:_TITLE_ROWS]), default=0)
    return found[: max(_TITLE_ROWS, min(_SAMPLE_ROWS, _SAMPLE_CELLS // (cells + 1)))]


def usual_width(rows: list[list[str]]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width] / max(1, len(rows))


def _guess_delimiter(text: Text, after_line: int) -> str:
    shares = {}
    for delimiter in DELIMITERS:
        try:
            records = _first_records(text, delimiter, after_line)
        except UnskippableError:
            raise
        except FormatError:  # With the right delimiter, quotation marks may well pair up.
            continue
        if records and (hint := re.match(rb'"?sep=([ -~\t])', records[0].text)):
            return hint[1].decode()
        rows = [split(record.text.decode(errors="replace"), delimiter) for record in records]
        width, share = usual_width(rows)
        if width > 1:
            # A delimiter that cuts through quoted cells loses a tie.
            is_cutting = any(_has_stray_quote(cell) for row in rows[-3:] for cell in row)
            shares[delimiter] = share - 0.01 * is_cutting
    return max(shares, key=shares.__getitem__, default=",")


def _has_stray_quote(cell: str) -> bool:
    return '"' in cell and unquoted(cell) == cell.strip()


def sample_of(text: Text, options: Options) -> Sample:
    path, skipped = text.file.path, options.skip_lines or 0
    delimiter = options.delimiter or _guess_delimiter(text, skipped)
    records = _first_records(text, delimiter, skipped)
    if not records:
        raise FormatError("there are no rows here, and no header. Write the file again.", path)
    rows = [_cells(record, delimiter, text) for record in records]
    top = _title_rows(rows, records) if options.skip_lines is None else 0
    records, rows = records[top:], rows[top:]
    has_header = _is_header(rows, records[0], path) if options.header is None else options.header
    width = len(rows[0]) if has_header else usual_width(rows)[0]
    while width > 1 and not any(row[width - 1] for row in rows if len(row) >= width):
        width -= 1
    body = [row[:width] for row in rows[has_header:] if len(row) >= width and not any(row[width:])]
    if has_header and len(rows) > 1 and not body:
        raise FormatError(
            f"line {records[0].line} has {width} cells, but the rows below it have "
            f"{usual_width(rows[1:])[0]}. If it is a title, pass skip_lines={records[0].line}; if "
            f"the cells are not divided by {delimiter!r}, pass delimiter=.",
            path,
        )
    decimal = options.decimal or _guess_decimal(body, path)
    dialect = Dialect(delimiter, decimal, records[0].line + has_header, width)
    return Sample(dialect, rows[0][:width] if has_header else None, body, len(rows[0]) > width)


def _cells(record: Record, delimiter: str, text: Text) -> list[str]:
    try:
        return [unquoted(cell) for cell in split(record.text.decode(), delimiter)]
    except UnicodeError as error:
        message = f"line {record.line}: {not_encoded(text.encoding, error)}"
        raise FormatError(message, text.file.path, offset=record.offset) from None


def _title_rows(rows: list[list[str]], records: list[Record]) -> int:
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


def _is_header(rows: list[list[str]], record: Record, path: str) -> bool:
    first = rows[0]
    numeric = [cell for cell in first if is_number(cell)]
    if not numeric:
        return True
    if len(set(numeric)) < len(numeric):
        return False
    counting = [[str(start + i) for i in range(len(numeric))] for start in (0, 1)]
    if len(numeric) > 8 and numeric in counting and len(first) > len(numeric):
        return True
    words = [i for i, cell in enumerate(first) if cell not in NO_NUMBER and not is_number(cell)]
    if not words and not (len(numeric) > 8 and numeric in counting):
        return False
    if not words and numeric == counting[0] and len(numeric) > 256:
        return True  # As pandas numbers columns, and no pixel is so large.
    is_over_numbers = any(all(is_number(r[i]) for r in rows[1:] if len(r) > i) for i in words)
    if is_over_numbers and (words[0] == 0 or len(words) > len(numeric)):
        return True
    raise FormatError(
        f"line {record.line} ({', '.join(first[:5]):.80}, ...) could be a header or a row of data. "
        "Pass header=True or header=False (--header, --no-header).",
        path,
    )


def _guess_decimal(rows: list[list[str]], path: str) -> str:
    if not any("," in cell for row in rows for cell in row):
        return "."
    proved, doubtful = set(), None
    for column in zip(*rows, strict=True):
        cells = set(column) - NO_NUMBER
        signs = [sign for sign in ".," if all(plain_number(cell, sign) for cell in cells)]
        if len(signs) == 1:
            proved.add(signs[0])
        elif signs:
            doubtful = doubtful or min((cell for cell in cells if "," in cell), default=None)
    if doubtful and len(proved) != 1:
        raise FormatError(
            f"the comma in {doubtful!r} could be a decimal sign or divide thousands. Pass "
            "decimal=',' or decimal='.'.",
            path,
        )
    return "," if proved == {","} else "."
