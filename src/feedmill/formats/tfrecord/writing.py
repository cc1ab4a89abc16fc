"""Batches as TFRecord files of Examples."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from feedmill.core.columns import Batch, row_count
from feedmill.core.field import IMAGE_ENCODINGS, Schema
from feedmill.core.fitting import missing_rows
from feedmill.errors import SchemaError
from feedmill.formats.protocol import Writer, WriteRequest
from feedmill.formats.tfrecord.encoding import EncodedRecords, encode_batch, stored_field
from feedmill.formats.write_input import WriteInput


def check_compression(compression: str | None) -> None:
    # TensorFlow cannot read zstd either, but it is what people ask for when speed matters more.
    if compression not in (None, "gzip", "zlib", "zstd"):
        raise ValueError(f"TensorFlow cannot read {compression}; use compression='gzip' or 'zlib'")


class TFRecordWriter(Writer):
    follows_widening = True

    def __init__(self, data: WriteInput, request: WriteRequest) -> None:
        check_compression(request.compression)
        super().__init__(data, request)

    def encode(self, batch: Batch) -> EncodedRecords:
        return encode_batch(batch, self.data.schema, self.data.encoded, row_count(batch))

    def write_file(self, pieces: Iterator[EncodedRecords], out: BinaryIO) -> Schema:
        """Returns how each column went into the records."""
        stored: Schema = {}
        for records, bounds, fields in pieces:
            _note(stored, fields)
            out.write(records[: bounds[-1]].data)
        return stored

    def describe(self, results: Sequence[Schema]) -> tuple[Schema, dict[str, Any]]:
        """The details are the encodings that the schema does not mention."""
        stored: Schema = {}
        for fields in results:
            _note(stored, fields)
        described, encodings = {}, {}
        for name, field in self.data.schema.items():
            own = stored.get(name) or stored_field(name, field, missing_rows(field, 0))
            shown = own.encoding if own.encoding in IMAGE_ENCODINGS else field.encoding
            described[name] = dataclasses.replace(own, encoding=shown)
            if own.encoding and not shown:
                encodings[name] = own.encoding
        return described, {"encodings": encodings}


def _note(stored: Schema, later: Schema) -> None:
    for name, field in later.items():
        before = stored.get(name, field)
        if before.dtype == field.dtype and before.encoding != field.encoding:
            raise SchemaError(
                f"column {name!r} was stored as {before!r:.100}, but later rows need "
                f"{field!r:.100}. Choose its encoding with schema=."
            )
    stored.update(later)
