"""Writing CSV: UTF-8, a header, and a cell for each value."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedmill.core.columns import Batch, Column, row_count
from feedmill.core.field import Field, fixed_size
from feedmill.core.ragged import Ragged
from feedmill.errors import RowError, SchemaError
from feedmill.formats.csv.cells import defused
from feedmill.formats.csv.dialect import DELIMITERS
from feedmill.formats.csv.layout import written_layout
from feedmill.formats.finding import output_path
from feedmill.formats.protocol import WriteInput, WriteRequest
from feedmill.formats.sidecar import OutputSet
from feedmill.kernels.codes import Array
from feedmill.storage.compression import SUFFIXES, without_suffix
from feedmill.storage.output import Sink

# Any delimiter, not only this file's: a spreadsheet divides cells as its locale has it.
_NEEDS_QUOTES = re.compile(rf'["\r\n{DELIMITERS}]|\A[\s\ufeff]|\s\Z|\A\Z')
_REMEDY = "Leave it out with select_columns(), or write tfrecord."


def write(
    data: WriteInput, request: WriteRequest, *, header: bool = True, delimiter: str | None = None
) -> list[str]:
    """`delimiter` is a comma by default, and a tab in a .tsv file."""
    path = output_path(request, "csv", ".csv" + SUFFIXES.get(request.compression or "", ""))
    if delimiter is None:
        delimiter = "\t" if without_suffix(path).lower().endswith(".tsv") else ","
    if delimiter not in tuple(DELIMITERS):
        raise ValueError(f"delimiter is {delimiter!r}; use one of {tuple(DELIMITERS)}")
    schema = {name: _checked(name, field) for name, field in data.schema.items()}
    spans = written_layout(schema).spans
    order = sorted(spans, key=spans.__getitem__)
    names = (_text_cell(cell) for name in order for cell in _cell_names(name, schema[name]))
    top = delimiter.encode().join(names) + b"\n" if header else b""
    with OutputSet(path, request.overwrite) as output:
        with Sink(output.draft(path), request.compression) as sink:
            sink.write(top)
            count = 0
            pieces = data.batches(lambda batch, _: _lines(batch, order, delimiter.encode()))
            with contextlib.closing(pieces):
                for rows, lines in pieces:
                    sink.write(lines)
                    count += rows
            written = sink.finish()
        details: dict[str, Any] = {"delimiter": delimiter, "first_line": len(top.splitlines()) + 1}
        details |= {"split": request.split} if request.split else {}
        return output.publish("csv", schema, [(written, count)], details)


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
    text = defused(text)
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()
