"""Batches as Arrow IPC files, which Feather files are too, or as streams."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from feedmill.formats.arrow_writing import TableWriter
from feedmill.formats.protocol import WriteRequest
from feedmill.formats.write_input import WriteInput

if TYPE_CHECKING:
    import pyarrow as pa

CODECS = ("none", "lz4", "zstd")


class ArrowWriter(TableWriter):
    def __init__(self, data: WriteInput, request: WriteRequest) -> None:
        super().__init__(data, request, CODECS)

    def write_batches(
        self, schema: "pa.Schema", batches: "Iterator[pa.RecordBatch]", out: BinaryIO
    ) -> None:
        import pyarrow as pa

        options = pa.ipc.IpcWriteOptions(compression=None if self.codec == "none" else self.codec)
        is_stream = self.request.path.lower().endswith(".arrows")
        with (pa.ipc.new_stream if is_stream else pa.ipc.new_file)(
            out, schema, options=options
        ) as writer:
            for batch in batches:
                writer.write_batch(batch)
