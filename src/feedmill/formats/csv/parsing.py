"""`Table`: one file whose dialect and layout are known, and its records as batches."""

import contextlib
import itertools
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from feedmill.casting import LossyCastError, cast, objects
from feedmill.core.columns import Batch, Column
from feedmill.core.field import Field, Schema, dtype_name, is_text
from feedmill.core.fitting import fit, missing_rows
from feedmill.core.ragged import ragged
from feedmill.errors import FormatError, RowError
from feedmill.formats.csv import cells
from feedmill.formats.csv.dialect import Dialect
from feedmill.formats.csv.layout import Layout, Span
from feedmill.formats.csv.text import Record, Text, is_blank, not_encoded, split, unquoted
from feedmill.kernels.codes import Array, offsets_of

_BULK_CELLS = 8  # From this width on, NumPy reads a column's cells faster than Python splits them.


class BadRowError(Exception):
    """Carries the row's place among those given, the cell's if one is at fault, and the reason."""

    def __init__(self, row: int, cell: int | None, reason: str) -> None:
        super().__init__(reason)
        self.row = row
        self.cell = cell


@dataclass(frozen=True)
class Table:
    text: Text
    dialect: Dialect
    layout: Layout

    def records(self) -> Generator[list[Record]]:
        """The rows of data, some at a time."""
        delimiter, is_exact = self.dialect.delimiter, self.dialect.is_exact
        first = self.dialect.first_line
        with contextlib.closing(self.text.records(delimiter)) as pieces:
            for piece in pieces:
                rows = [
                    r
                    for r in piece
                    if r.line >= first and (is_exact or not is_blank(r.text, delimiter))
                ]
                if rows:
                    yield rows

    @property
    def _bulk(self) -> Span | None:
        """The widest column, whose cells stay one piece of text."""
        widest = max(self.layout.spans.values(), key=lambda span: span.stop - span.start)
        return widest if widest.stop - widest.start >= _BULK_CELLS else None

    def rows(self, records: Sequence[Record]) -> list[list[str]]:
        """Each record's cells, with their quotation marks; those of the widest column as one."""
        bulk, rows = self._bulk, []
        delimiter, width = self.dialect.delimiter, self.dialect.width
        for number, record in enumerate(records):
            try:
                row = record.text.decode()
            except UnicodeError as error:
                raise BadRowError(number, None, not_encoded(self.text.encoding, error)) from None
            if bulk and '"' not in row and row.count(delimiter) == width - 1:
                *before, rest = row.split(delimiter, bulk.start)
                rows.append(before + rest.rsplit(delimiter, width - bulk.stop))
                continue
            found = split(row, delimiter)
            if len(found) != width or "\n" in row or "\r" in row:
                found = self._checked(found, number)
            if bulk:
                found[bulk.start : bulk.stop] = [delimiter.join(found[bulk.start : bulk.stop])]
            rows.append(found)
        return rows

    def _checked(self, found: list[str], number: int) -> list[str]:
        width = self.dialect.width
        for place, cell in enumerate(found):
            if ("\n" in cell or "\r" in cell) and unquoted(cell) == cell.strip():
                reason = "a quotation mark opens this cell, but the next one does not end it"
                raise BadRowError(number, place, f"{reason}. Quote the cell, and double its marks.")
        if len(found) < width or any(map(unquoted, found[width:])):
            raise BadRowError(
                number,
                None,
                f"expected {width} cells, but found {len(found)}. Correct the line, or pass "
                "on_error='skip'. A cell that holds the delimiter needs quotation marks.",
            )
        return found[:width]

    def cells_of(self, rows: list[list[str]], span: Span) -> list[str]:
        """One column's cells, row after row."""
        bulk, (start, stop) = self._bulk, span
        if span == bulk:
            return [cell for row in rows for cell in split(row[start], self.dialect.delimiter)]
        if bulk and start >= bulk.stop:
            start, stop = (place - (bulk.stop - bulk.start - 1) for place in span)
        if stop - start == 1:
            return [row[start] for row in rows]
        return list(itertools.chain.from_iterable(row[start:stop] for row in rows))

    def parse(self, records: Sequence[Record], schema: Schema, numbers: Sequence[int]) -> Batch:
        """The schema's columns. `numbers` are the records' own, for messages."""
        try:
            rows = self.rows(records)
            return {name: self._column(rows, name, field) for name, field in schema.items()}
        except BadRowError as error:
            record = records[error.row]
            column = "" if error.cell is None else f", column {error.cell + 1}"
            message = f"line {record.line}{column}: {error}"
            number = int(numbers[error.row])
            raise FormatError(message, self.text.file.path, number, record.offset) from None

    def _column(self, rows: list[list[str]], name: str, field: Field) -> Column:
        if not rows:
            return missing_rows(field, 0)
        span = self.layout.spans[name]
        if span == self._bulk and (values := self._in_bulk(rows, span, field)) is not None:
            return fit(self._in_order(name, values), field)
        raw, size = self.cells_of(rows, span), span.stop - span.start
        texts = list(map(unquoted, raw))
        is_there = self._present(raw, texts, field, size)
        try:
            values = self._values(list(itertools.compress(texts, is_there)), field)
            if all(is_there):
                return fit(self._in_order(name, values.reshape(len(rows), size)), field)
            return fit(ragged(values, offsets_of(np.array(is_there, np.int64))), field)
        except LossyCastError as error:
            at = int(np.flatnonzero(is_there)[error.position])
            other = Field("float32", field.shape) if size > 1 else Field(str, field.shape)
        except RowError as error:
            at, other = error.row * size, Field(field.dtype, (None,))
        raise BadRowError(
            at // size,
            span.start + at % size,
            f"{name!r} holds {dtype_name(field)} values, but this cell is "
            f"{f'{texts[at]!r:.60}' if texts[at] else 'empty'}. Correct it, pass on_error='skip', "
            f"or choose another type, as in schema={{{name!r}: {other!r}}}.",
        )

    def _in_order(self, name: str, values: Array) -> Array:
        order = self.layout.pixel_order
        return values.take(order, axis=1) if order and name == "image" else values

    def _present(self, raw: list[str], texts: list[str], field: Field, size: int) -> list[bool]:
        may_lack = field.shape == (None,) or field.default is not None
        if size != 1 or (is_text(field) and not may_lack):
            return [True] * len(raw)
        if is_text(field):
            return list(map(bool, raw if self.dialect.is_exact else texts))
        return [text not in cells.NO_NUMBER for text in texts]

    def _values(self, texts: list[str], field: Field) -> Array:
        if not is_text(field):
            return cells.numbers(texts, field.dtype, self.dialect.decimal)
        if self.dialect.is_exact:
            texts = list(map(cells.restored, texts))
        return cast(objects(texts), field.dtype)

    def _in_bulk(self, rows: list[list[str]], span: Span, field: Field) -> Array | None:
        """The quick way, for plain numbers that float64 holds exactly. It reports no errors."""
        if is_text(field) or self.dialect.decimal != ".":
            return None
        if not (field.dtype.kind == "f" or (field.dtype.kind in "iu" and field.dtype.itemsize < 8)):
            return None
        delimiter = self.dialect.delimiter
        # With a first cell, since loadtxt passes over lines that look blank.
        lines = [f"0{delimiter}{row[span.start]}" for row in rows]
        # Integers are much faster, but NumPy 1 would cut a fraction off to make one.
        is_whole = field.dtype.kind != "f" and not any(map("".join(lines).__contains__, ".eEnN"))
        try:
            values = np.loadtxt(lines, np.int64 if is_whole else float, None, delimiter, ndmin=2)
            if values.shape != (len(rows), span.stop - span.start + 1) or np.isinf(values).any():
                return None
            return np.ascontiguousarray(cast(values[:, 1:], field.dtype))
        except ValueError:
            return None
