"""Batches as Parquet files, with page checksums and Hugging Face's features."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from feedmill.formats.protocol import WriteRequest
from feedmill.formats.tables.arrow_writing import TableWriter
from feedmill.formats.write_input import WriteInput

if TYPE_CHECKING:
    import pyarrow as pa

CODECS = ("snappy", "zstd", "gzip", "brotli", "lz4", "none")
ROW_GROUP_BYTES = 16 << 20  # Small enough to be a block of a shuffle, and to lose to damage.


class ParquetWriter(TableWriter):
    def __init__(self, data: WriteInput, request: WriteRequest) -> None:
        super().__init__(data, request, CODECS)

    def write_batches(
        self, schema: "pa.Schema", batches: "Iterator[pa.RecordBatch]", out: BinaryIO
    ) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        options = {
            "compression": self.codec,
            "write_page_checksum": True,
            "data_page_version": "1.0",  # Which every reader has.
            "write_batch_size": 64,  # A page ends only after so many values, which may be photos.
        }
        with pq.ParquetWriter(out, schema, **options) as writer:
            for group in _gathered(batches):
                table = pa.Table.from_batches(group, schema)
                writer.write_table(table, row_group_size=max(1, table.num_rows))


def _gathered(batches: "Iterator[pa.RecordBatch]") -> "Iterator[list[pa.RecordBatch]]":
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        if (size := size + batch.get_total_buffer_size()) >= ROW_GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
