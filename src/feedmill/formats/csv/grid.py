"""From records to their cells, as Arrow strings. pyarrow is not left to infer any type."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from feedmill import limits
from feedmill.formats.csv import quoting
from feedmill.formats.csv.dialect import Dialect
from feedmill.formats.csv.layout import CellSpan
from feedmill.formats.csv.numbers import has_padded_number, is_exact
from feedmill.formats.tables.line_shard import BadRowsError
from feedmill.formats.tables.lines import Records, is_utf8, may_underflow, not_encoded
from feedmill.kernels.codes import Array

_ROWS_TRIED = 8


class Grid:
    """Cells, held as an array for each column, or as one with all of them, row after row.

    In a file that `write` left, an empty cell without quotation marks is null.
    """

    def __init__(self, arrays: list[pa.Array], rows: int, width: int) -> None:
        self._arrays = arrays
        self.rows = rows
        self.width = width

    def cells(self, span: CellSpan) -> pa.Array:
        """Those of one column of the batch, row after row."""
        rows, (start, stop) = np.arange(self.rows)[:, None], span
        if len(self._arrays) < self.width:
            return self._arrays[0].take((rows * self.width + np.arange(start, stop)).ravel())
        if stop - start == 1:
            return self._arrays[start]
        places = rows + np.arange(stop - start) * self.rows
        return pa.concat_arrays(self._arrays[start:stop]).take(places.ravel())


def grid_of(records: Records, dialect: Dialect, is_mostly_arrays: bool) -> Grid:
    """Raises BadRowsError for records that are no rows of this table."""
    grid = _by_arrow(records, dialect, is_mostly_arrays)
    if grid is None or any(
        _has_text(grid.cells(CellSpan(place, place + 1)))
        for place in range(dialect.width, grid.width)
    ):
        return _by_pattern(records, dialect)
    return grid


def plain_columns(records: Records, dialect: Dialect) -> list[Array] | None:
    """A shortcut for rows of nothing but plain numbers, which pyarrow converts as it parses."""
    data, delimiter = records.joined(), dialect.delimiter
    first = [text.split(delimiter.encode()) for text in records[:_ROWS_TRIED].texts()]
    columns = list(map(b"".join, zip(*first, strict=False)))
    if dialect.decimal == "," or not len(columns) == dialect.width == dialect.stored_width:
        return None
    if b"".join(columns).translate(None, b"0123456789-+.eE") or not data.isascii():
        return None
    if any(sign in data for sign in b'"xX') or has_padded_number(data):  # pyarrow reads 0x1F.
        return None
    types = {
        str(place): pa.float64() if text.translate(None, b"0123456789-") else pa.int64()
        for place, text in enumerate(columns)
    }
    conversion = pyarrow.csv.ConvertOptions(column_types=types, null_values=[])
    arrays = _read(data, dialect, list(types), conversion)
    if not arrays or len(arrays[0]) != len(records):
        return None
    values = [array.to_numpy() for array in arrays]
    if any(v.dtype.kind == "f" and not v.all() for v in values) and may_underflow(data):
        return None
    return values if all(map(is_exact, values)) else None


def _read(
    data: bytes, dialect: Dialect, names: list[str], conversion: pyarrow.csv.ConvertOptions
) -> list[pa.Array]:
    """The columns, or none if the rows do not fit."""
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data if data.endswith((b"\n", b"\r")) else data + b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 2, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quotes and '"',
                newlines_in_values=dialect.quotes and b'"' in data,
                ignore_empty_lines=False,
            ),
            conversion,
        )
    except pa.ArrowInvalid:
        return []
    return [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]


def _has_text(cells: pa.Array) -> bool:
    return bool(pc.max(pc.binary_length(cells)).as_py())


@functools.lru_cache(8)
def _conversion(width: int, has_nulls: bool) -> tuple[list[str], pyarrow.csv.ConvertOptions]:
    names = list(map(str, range(width)))
    return names, pyarrow.csv.ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=has_nulls,
        quoted_strings_can_be_null=False,
    )


def _by_arrow(records: Records, dialect: Dialect, is_mostly_arrays: bool) -> Grid | None:
    data, delimiter, width = records.joined(), dialect.delimiter, dialect.stored_width
    is_ascii, has_quotes = data.isascii(), dialect.quotes and b'"' in data
    # pyarrow drops a byte order mark, and may overlook a quotation mark that follows a NUL.
    if data.startswith(b"\xef\xbb\xbf") or not (is_ascii or is_utf8(data)):
        return None
    if has_quotes:
        quotes = quoting.quotes_in(data)
        if len(quotes) % 2 or b"\0" in data or not quoting.is_standard(data, quotes, delimiter):
            return None
    columns = width
    if is_mostly_arrays and not has_quotes:  # Each column costs pyarrow as much as 1,000 cells.
        sign, texts = delimiter.encode(), records.texts()
        if any(text.count(sign) != width - 1 for text in texts):
            return None
        data, columns = sign.join([*texts, b""]).replace(sign, b"\n"), 1
    arrays = _read(data, dialect, *_conversion(columns, dialect.is_exact))
    if not arrays or len(arrays[0]) * columns != len(records) * width:
        return None
    has_spaces = not is_ascii or any(s.encode() in data for s in " \t" if s != delimiter)
    if has_spaces and not dialect.is_exact:
        trimmed = [pc.utf8_trim(array, quoting.SPACES) for array in arrays]
        if has_quotes and trimmed != arrays:  # pyarrow does not tell which cells were quoted.
            return None
        arrays = trimmed
    return Grid(arrays, len(records), width)


def _by_pattern(records: Records, dialect: Dialect) -> Grid:
    cells: list[str | None] = []
    reasons, width = {}, dialect.width
    text_of = quoting.unquoted if dialect.quotes else quoting.trimmed
    for row, text in enumerate(records.texts()):
        try:
            found = _cells(text, dialect)
        except UnicodeError as error:
            reasons[row] = f": {not_encoded('utf-8', error)}"
        except ValueError as error:
            reasons[row] = str(error)
        else:
            cells += (text_of(c) if c or not dialect.is_exact else None for c in found)
    if reasons:
        raise BadRowsError(reasons, "on_error")
    return Grid([pa.array(cells, pa.string())], len(records), width)


def _cells(text: bytes, dialect: Dialect) -> list[str]:
    delimiter, width = dialect.delimiter, dialect.width
    if dialect.quotes and not quoting.is_closed(text, delimiter):
        raise ValueError(f": {quoting.UNCLOSED}")
    if text.count(delimiter.encode()) >= max(dialect.stored_width, limits.CSV_ROW_PARTS):
        raise ValueError(f": it has more cells than the limit of {limits.CSV_ROW_PARTS:,}.")
    found = quoting.split(text.decode(), delimiter, dialect.quotes)
    for place, cell in enumerate(found if b"\n" in text or b"\r" in text else ()):
        if ("\n" in cell or "\r" in cell) and quoting.has_stray_quote(cell):
            raise ValueError(
                f", column {place + 1}: a quotation mark opens this cell, but the next one does "
                f"not end it. Quote the cell, and double its marks. {quoting.IF_TEXT}"
            )
    if len(found) < width or any(map(quoting.unquoted, found[width:])):
        hint = "A cell that holds the delimiter needs quotation marks."
        if len(found) != text.count(delimiter.encode()) + 1 or b"\n" in text:
            hint = quoting.IF_TEXT
        raise ValueError(
            f": expected {width} cells, but found {len(found)}. Correct the line, or pass "
            f"on_error='skip'. {hint}"
        )
    return found[:width]
