"""What the footer says of each column chunk, without the aborts that damage there can cause.

pyarrow's `column` and `statistics` let a C++ exception through, which ends the process. Its
reader parses the same entries and raises properly, so that goes first, on a file that gives it
nothing to read.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.formats.tables.row_groups import ArrowInput
from feedmill.storage.files import File


class _Unreadable(ArrowInput):
    was_read = False

    def read(self, size: int = -1) -> Any:
        self.was_read = True
        raise OSError


def column_chunks(
    file: File, metadata: pq.FileMetaData, groups: Iterable[int], columns: Sequence[int]
) -> Iterator[list[pq.ColumnChunkMetaData]]:
    """Those of these columns, for each of the groups."""
    source = _Unreadable(file)
    reader = pq.ParquetFile(source, metadata=metadata, buffer_size=64, pre_buffer=False).reader
    types = [metadata.schema.column(column).physical_type for column in columns]
    for group in groups:
        source.was_read = False
        try:
            next(reader.iter_batches(1, [group], columns, use_threads=False), None)
        except (OSError, pa.ArrowException):
            if not source.was_read:
                raise
        chunks = list(map(metadata.row_group(group).column, columns))
        if [chunk.physical_type for chunk in chunks] != types:
            raise ValueError("a column has another type than the schema says")
        yield chunks


def null_count(chunk: pq.ColumnChunkMetaData) -> int | None:
    statistics = chunk.statistics
    return statistics.null_count if statistics is not None and statistics.has_null_count else None


def byte_range(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, start + chunk.total_compressed_size
