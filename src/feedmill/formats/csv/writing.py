"""Writing CSV: UTF-8, a header, and a cell for each value."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from feedmill.core.columns import Batch, Column, row_count
from feedmill.core.field import Field, Schema, fixed_size
from feedmill.core.ragged import Ragged
from feedmill.errors import RowError, SchemaError
from feedmill.formats.csv.cells import escape_formula
from feedmill.formats.csv.dialect import DELIMITERS
from feedmill.formats.csv.layout import written_layout
from feedmill.formats.protocol import Writer, WriteRequest
from feedmill.formats.write_input import WriteInput
from feedmill.kernels.codes import Array
from feedmill.storage.compression import without_suffix

# Any delimiter, not only this file's: a spreadsheet divides cells as its locale has it.
_NEEDS_QUOTES = re.compile(rf'["\r\n{DELIMITERS}]|\A[\s\ufeff]|\s\Z|\A\Z')
_REMEDY = "Leave it out with select_columns() (--columns), or write tfrecord."


class CsvWriter(Writer):
    """`delimiter` is a comma by default, and a tab in a .tsv file."""

    def __init__(
        self,
        data: WriteInput,
        request: WriteRequest,
        *,
        header: bool = True,
        delimiter: str | None = None,
    ) -> None:
        super().__init__(data, request)
        if delimiter is None:
            delimiter = "\t" if without_suffix(request.path).lower().endswith(".tsv") else ","
        if delimiter not in tuple(DELIMITERS):
            raise ValueError(f"delimiter is {delimiter!r}; use one of {tuple(DELIMITERS)}")
        self._delimiter = delimiter
        self._schema = schema = {name: _checked(name, f) for name, f in data.schema.items()}
        spans = written_layout(schema).spans
        self._order = sorted(spans, key=spans.__getitem__)
        names = (_text_cell(cell) for n in self._order for cell in _cell_names(n, schema[n]))
        self._top = delimiter.encode().join(names) + b"\n" if header else b""

    def encode(self, batch: Batch) -> bytes:
        return _lines(batch, self._order, self._delimiter.encode())[1]

    def write_file(self, pieces: Iterator[bytes], out: BinaryIO) -> None:
        out.write(self._top)
        out.writelines(pieces)

    def describe(self, results: Sequence[None]) -> tuple[Schema, dict[str, Any]]:
        first_line = len(self._top.splitlines()) + 1
        return self._schema, {"delimiter": self._delimiter, "first_line": first_line}


def _checked(name: str, field: Field) -> Field:
    if (None in field.shape and field.shape != (None,)) or not fixed_size(field.shape):
        raise SchemaError(
            f"CSV has the same cells in every row, but the column {name!r} has shape "
            f"{field.shape}. {_REMEDY} Images fit after transforms.resize() (--resize)."
        )
    return dataclasses.replace(field, encoding=None)


def _cell_names(name: str, field: Field) -> Iterator[str]:
    if field.shape in ((), (None,)):
        return iter([name])
    places = np.ndindex(*(side or 0 for side in field.shape))
    if name != "image":
        return (f"{name}_{'_'.join(map(str, place))}" for place in places)
    if len(field.shape) == 2 and field.shape[0] == field.shape[1]:
        return (f"pixel{number}" for number in range(fixed_size(field.shape)))
    return (f"pixel_{'_'.join(map(str, place))}" for place in places)  # So the shape shows.


def _lines(batch: Batch, order: list[str], delimiter: bytes) -> tuple[int, bytes]:
    columns = []
    for name in order:
        try:
            columns.append(_cells(batch[name], delimiter))
        except RowError as error:
            raise RowError(f"column {name!r} {error} {_REMEDY}", error.row) from None
    return row_count(batch), b"\n".join([*map(delimiter.join, zip(*columns, strict=True)), b""])


def _cells(column: Column, delimiter: bytes) -> list[bytes]:
    """Each row's cells as one text."""
    if isinstance(column, Ragged):
        lengths = column.lengths
        if lengths.max(initial=0) > 1:
            row = int((lengths > 1).argmax())
            raise RowError(
                f"has {lengths[row]} values here, but a list of varying length has only one cell "
                "unless transforms.pad() has fixed its length.",
                row,
            )
        try:
            present = iter(_cells(column.values, delimiter))
        except RowError as error:
            raise RowError(str(error), int(np.flatnonzero(lengths)[error.row])) from None
        return [next(present) if length else b"" for length in lengths.tolist()]
    size = fixed_size(column.shape[1:])
    if column.dtype == np.uint8:
        # Four bytes for each cell, of which the unused ones are zero and are taken out.
        table = np.array([b"%d%b" % (value, delimiter) for value in range(256)], "S4")
        rows = table.view(np.uint32)[column.reshape(len(column), size)]
        return [row.tobytes().translate(None, b"\0")[:-1] for row in rows]
    cells = _texts(column.reshape(-1), size) if column.dtype == object else _numbers(column.ravel())
    if size == 1:
        return cells
    return [delimiter.join(cells[start : start + size]) for start in range(0, len(cells), size)]


def _numbers(values: Array) -> list[bytes]:
    if values.dtype.kind == "f" and values.dtype.itemsize < 8:
        texts = values.astype("S32")
        # Readers go through float64, and that second rounding changes a very few short forms.
        if (changed := texts.astype(np.float64).astype(values.dtype) != values).any():
            texts[changed] = values[changed].astype(np.float64).astype("S32")
        return list(texts.tolist())
    return [repr(value).encode() for value in values.tolist()]


def _texts(values: Array, size: int) -> list[bytes]:
    cells = []
    for position, value in enumerate(values.tolist()):
        try:
            cells.append(_text_cell(value.decode() if isinstance(value, bytes) else value))
        except UnicodeError:
            raise RowError(f"holds {value!r:.40}, which is not text.", position // size) from None
    return cells


def _text_cell(text: str) -> bytes:
    text = escape_formula(text)
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()
