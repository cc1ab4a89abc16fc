"""Writing JSON Lines: UTF-8, an object in each line, and a key for each column."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from feedmill.casting import LossyCastError, cast
from feedmill.core.columns import Batch, Column, on_values, row_of_value
from feedmill.core.field import Field, Schema, array_dtype
from feedmill.core.fitting import has_image_sides
from feedmill.errors import RowError, SchemaError
from feedmill.formats.protocol import Writer, WriteRequest
from feedmill.formats.write_input import WriteInput

_REMEDY = "Leave it out with select_columns() (--columns), or write Parquet or TFRecord."
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class JsonLinesWriter(Writer):
    def __init__(self, data: WriteInput, request: WriteRequest) -> None:
        super().__init__(data, request)
        self._schema = {name: _checked(name, field) for name, field in data.schema.items()}

    def encode(self, batch: Batch) -> bytes:
        columns = [_values(name, batch[name], field) for name, field in self._schema.items()]
        lines = []
        for row, values in enumerate(zip(*columns, strict=True)):
            try:
                lines.append(_to_json(dict(zip(self._schema, values, strict=True))).encode())
            except UnicodeError:
                raise RowError(
                    "it holds half of a surrogate pair, which is no text.", row
                ) from None
        return b"\n".join([*lines, b""])

    def write_file(self, pieces: Iterator[bytes], out: BinaryIO) -> None:
        out.writelines(pieces)

    def describe(self, results: Sequence[None]) -> tuple[Schema, dict[str, Any]]:
        return self._schema, {}


def _checked(name: str, field: Field) -> Field:
    dtype = array_dtype(field)
    if dtype.kind == "c" or dtype.itemsize > 8:
        raise SchemaError(f"column {name!r} is {dtype}, which JSON cannot hold. {_REMEDY}")
    if has_image_sides(field):
        raise SchemaError(
            f"column {name!r} holds images of varying size, which JSON Lines would give back as "
            f"lists. {_REMEDY} They fit after transforms.resize() (--resize)."
        )
    return dataclasses.replace(field, encoding=None)


def _values(name: str, column: Column, field: Field) -> list[Any]:
    try:
        column = on_values(column, lambda v: cast(v, str)) if field.dtype is bytes else column
    except LossyCastError as error:
        row = row_of_value(column, error.position)
        raise RowError(f"column {name!r}: {error}. {_REMEDY}", row) from None
    return list(column.tolist())
