"""What the writers of Parquet and Arrow share: batches as Arrow, in Hugging Face's types."""

import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from feedmill.codecs import images
from feedmill.core.columns import Batch, Column, holds_arrays, innermost, on_values, row_of_value
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, split_image_shape
from feedmill.core.roles import is_named_as_image
from feedmill.errors import RowError
from feedmill.formats.protocol import Writer, WriteRequest
from feedmill.formats.write_input import WriteInput
from feedmill.kernels.codes import Array
from feedmill.storage.bombs import check_written

if TYPE_CHECKING:
    import pyarrow as pa


class TableWriter(Writer):
    def __init__(self, data: WriteInput, request: WriteRequest, codecs: Sequence[str]) -> None:
        """`codecs` are the compressions that the format has, its default first."""
        from feedmill.core.arrow.from_columns import check_schema

        super().__init__(data, request)
        self.codec, self.compression = request.compression or codecs[0], None
        if self.codec not in codecs:
            raise ValueError(f"compression is {self.codec!r}; use one of {', '.join(codecs)}")
        check_schema(data.schema)

    @abstractmethod
    def write_batches(
        self, schema: "pa.Schema", batches: "Iterator[pa.RecordBatch]", out: BinaryIO
    ) -> None: ...

    def _stored_schema(self, batch: Batch) -> Schema:
        return {
            name: dataclasses.replace(field, encoding="png")
            if _are_pictures(name, field, batch.get(name))
            else field
            for name, field in self.data.schema.items()
        }

    def encode(self, batch: Batch) -> "tuple[Schema, pa.RecordBatch]":
        from feedmill.core.arrow.from_columns import record_batch

        schema = self._stored_schema(batch)
        for name in _image_names(schema) - self.data.encoded:
            batch = batch | {name: _encoded(name, batch[name], schema[name])}
        return schema, record_batch(batch, hub_schema(schema))

    def write_file(self, pieces: Iterator[Any], out: BinaryIO) -> Schema | None:
        """Returns the columns as they were stored, if there were rows to tell."""
        from feedmill.core.arrow.sizes import unpacked_batch_size

        first = list(itertools.islice(pieces, 1))
        schema = first[0][0] if first else self._stored_schema({})
        size = 0

        def batches() -> "Iterator[pa.RecordBatch]":
            nonlocal size
            for _, batch in itertools.chain(first, pieces):
                size += unpacked_batch_size(batch)
                yield batch

        self.write_batches(hub_schema(schema), batches(), out)
        check_written(size, out.tell(), self.request.path)
        return schema if first else None

    def describe(self, results: Sequence[Schema | None]) -> tuple[Schema, dict[str, Any]]:
        return next(filter(None, results), self._stored_schema({})), {}


def _image_names(schema: Schema) -> set[str]:
    return {name for name, field in schema.items() if field.encoding in IMAGE_ENCODINGS}


def hub_schema(schema: Schema) -> "pa.Schema":
    from feedmill.core.arrow.from_columns import arrow_schema

    return arrow_schema(schema, _image_names(schema), for_hub=True)


def _are_pictures(name: str, field: Field, column: Column | None) -> bool:
    """Whether pixels with no encoding of their own are to be stored as PNG."""
    shape = field.shape
    if field.encoding or field.dtype not in (np.uint8, np.uint16) or 0 in shape:
        return False
    if len(shape) != 2 and (len(shape) != 3 or shape[2] not in (1, 2, 3, 4)):
        return False
    if None in shape:  # Lists of lists have such a Field too.
        return column is not None and holds_arrays(column)
    return is_named_as_image(name) and (field.dtype == np.uint8 or len(shape) == 2)


def _encoded(name: str, column: Column, field: Field) -> Column:
    rank = len(split_image_shape(field)[1])

    def encode(pixels: Array) -> Array:
        lead = pixels.shape if pixels.dtype == object else pixels.shape[: pixels.ndim - rank]
        stack = pixels.reshape(int(np.prod(lead)), *pixels.shape[len(lead) :])
        return images.encode(stack, str(field.encoding)).reshape(lead)

    try:
        return on_values(column, encode)
    except RowError as error:
        values = innermost(column)
        size = 1 if values.dtype == object else int(np.prod(values.shape[-rank:]))
        raise RowError(
            f"column {name!r}: {error}", row_of_value(column, error.row * size)
        ) from None
