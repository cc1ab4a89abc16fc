"""One Parquet file, read a few megabytes at a time however large its row groups are."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedmill.core.arrow.leaves import Leaf, is_list
from feedmill.core.arrow.to_columns import LeafSurvey
from feedmill.core.field import Schema
from feedmill.errors import FormatError
from feedmill.formats.parquet import int96
from feedmill.formats.parquet.chunks import byte_range, column_chunks, null_count
from feedmill.formats.parquet.partitions import Partition
from feedmill.formats.sidecar import Sidecar
from feedmill.formats.tables.row_groups import BATCH_BYTES, ArrowInput, RowGroupShard
from feedmill.formats.tables.table_shard import SMALL_FILE_BYTES
from feedmill.kernels.codes import Ints
from feedmill.storage.bombs import check_held, check_unpacked
from feedmill.storage.files import File
from feedmill.storage.lazy import Lazy

_BUFFERED_BYTES = 16 << 20  # Of a row group's stored pages, in all its columns together.
_MOST_ROWS = 1 << 16
# A dictionary lets a few bytes stand for long texts, so batches of text begin small and grow.
_FIRST_TEXT_ROWS, _MOST_TEXT_ROWS, _GROWTH = 16, 1 << 13, 8


class _Footer(NamedTuple):
    metadata: pq.FileMetaData
    schema: pa.Schema
    sizes: Ints
    stored_columns: dict[tuple[str, ...], range]  # Those of each field, also inside structs.


class ParquetShard(RowGroupShard):
    def __init__(
        self,
        file: File,
        sidecar: Sidecar | None,
        features: dict[str, Any],
        partitions: dict[str, Partition],
    ) -> None:
        super().__init__(file, sidecar, features)
        self.partitions = partitions
        self._footer: Lazy[_Footer] = Lazy()

    @property
    def footer(self) -> _Footer:
        return self._footer.get(self._read_footer)

    def _read_footer(self) -> _Footer:
        try:
            with self.reading("the footer") as source:
                file = pq.ParquetFile(source)
                metadata, schema = file.metadata, file.schema_arrow
                groups = map(metadata.row_group, range(metadata.num_row_groups))
                sizes = [group.num_rows for group in groups]
                stored: dict[tuple[str, ...], range] = {}
                count = _number_columns(schema, (), 0, stored)
                if min(sizes, default=0) < 0 or sum(sizes) != metadata.num_rows:
                    raise ValueError("the numbers of rows do not add up")
                if count != metadata.num_columns:
                    raise ValueError("the numbers of columns do not add up")
        except FormatError as error:
            if type(error) is not FormatError:
                raise
            raise self._diagnosed() or error from None
        check_unpacked(metadata.num_rows, self.file.stored_size, self.file.path)
        return _Footer(metadata, schema, np.array(sizes, np.int64), stored)

    def _diagnosed(self) -> FormatError | None:
        start, end = self.content.read(0, 4), self.content.read(max(0, self.content.size - 4))
        if end == b"PARE":
            return FormatError("the file is encrypted. Decrypt it first.", self.file.path)
        if start != b"PAR1":
            return self.not_of_format("a Parquet file")
        if end != b"PAR1" or self.content.size < 12:
            return FormatError(
                "the file is cut short: its footer, without which no row can be read, is missing. "
                "Download or write it again.",
                self.file.path,
                offset=self.content.size,
            )
        return None

    def _own_partitions(self) -> dict[str, Partition]:
        """Some writers keep a partition's column in the files as well."""
        return {n: p for n, p in self.partitions.items() if n not in self.footer.schema.names}

    def arrow_schema(self) -> pa.Schema:
        schema = self.footer.schema
        for name, partition in self._own_partitions().items():
            schema = schema.append(pa.field(name, _type_of(partition)))
        return schema

    def group_sizes(self) -> Ints:
        return self.footer.sizes

    def reading_options(self) -> object:
        return super().reading_options(), self.partitions

    def described_columns(self) -> Schema | None:
        if (schema := super().described_columns()) is None:
            return None
        added = {name: own.field for name, own in self.partitions.items() if name not in schema}
        return schema | added if added else schema

    def _stored_columns(self, leaf: Leaf) -> range:
        paths = (leaf.names[:depth] for depth in range(len(leaf.names), 0, -1))
        return next(filter(None, map(self.footer.stored_columns.get, paths)), range(0))

    def row_size(self) -> int:
        metadata = self.footer.metadata
        with self.reading("the footer"):
            sizes = (metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
            return max(0, int(sum(sizes) // max(1, metadata.num_rows)))

    def surveys_from_metadata(
        self, leaves: Sequence[Leaf]
    ) -> tuple[dict[str, LeafSurvey], dict[int, list[Leaf]]]:
        """The footer counts each column's nulls, but in a list it counts the empty ones too."""
        surveys = {leaf.name: LeafSurvey() for leaf in leaves}
        unsettled: dict[int, list[Leaf]] = {}
        partitions = self._own_partitions()
        is_small = self.file.is_local and self.file.size <= SMALL_FILE_BYTES
        for name in surveys.keys() & partitions.keys():
            surveys[name].null_depths.update([0] * len(partitions[name].field.shape))
        stored = [
            (leaf, self._stored_columns(leaf)) for leaf in leaves if leaf.name not in partitions
        ]
        columns = sorted({column for _, own in stored for column in own})
        groups = np.flatnonzero(self.footer.sizes).tolist()
        with self.reading("the footer"):
            every = column_chunks(self.content, self.footer.metadata, groups, columns)
            for group, chunks in zip(groups, every, strict=True):
                nulls = dict(zip(columns, map(null_count, chunks), strict=True))
                for leaf, own in stored:
                    counts, depths = [nulls[c] for c in own], surveys[leaf.name].null_depths
                    if len(own) == 1 and not leaf.sides and (counts[0] or depths):
                        depths.add(0)
                    # Early writers counted wrongly inside lists.
                    elif leaf.is_image or set(counts) != {0} or (leaf.sides and is_small):
                        unsettled.setdefault(group, []).append(leaf)
        return surveys, unsettled

    def read_group(
        self, source: ArrowInput, number: int, leaves: Sequence[Leaf]
    ) -> Generator[pa.RecordBatch]:
        columns = sorted({column for leaf in leaves for column in self._stored_columns(leaf)})
        [chunks] = column_chunks(self.content, self.footer.metadata, [number], columns)
        rows = int(self.footer.sizes[number])
        size = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
        check_unpacked(size, self.file.stored_size, self.file.path)
        row_size = sum(c.total_uncompressed_size + 8 * c.num_values for c in chunks) // rows
        check_held(row_size, self.file)
        if (
            not self.content.is_local
            and sum(c.total_compressed_size for c in chunks) < _BUFFERED_BYTES
        ):
            source.prefetch(list(map(byte_range, chunks)))
        types = dict(zip(columns, (chunk.physical_type for chunk in chunks), strict=True))
        times = [
            leaf for leaf in leaves if any(types[c] == "INT96" for c in self._stored_columns(leaf))
        ]
        readers = [
            self._reader(source, len(columns), unit) for unit in ("ns", "s")[: 1 + bool(times)]
        ]
        has_text = "BYTE_ARRAY" in types.values()
        most = max(
            1, min(_MOST_TEXT_ROWS if has_text else _MOST_ROWS, BATCH_BYTES // max(1, row_size))
        )
        step = min(most, _FIRST_TEXT_ROWS) if has_text else most
        time_columns = sorted({column for leaf in times for column in self._stored_columns(leaf)})
        streams = [
            reader.iter_batches(step, [number], own, use_threads=False)
            for reader, own in zip(readers, (columns, time_columns), strict=False)
        ]
        names = {leaf.name for leaf in leaves}
        partitions = {n: own for n, own in self._own_partitions().items() if n in names}
        for batch, *seconds in zip(*streams, strict=True):
            for leaf in times:
                place = batch.schema.get_field_index(name := leaf.names[0])
                array = int96.unwrapped(batch.column(place), seconds[0].column(name), leaf)
                batch = batch.set_column(place, name, array)
            for name, own in partitions.items():
                values = pa.repeat(pa.scalar(own.value, _type_of(own)), batch.num_rows)
                batch = batch.append_column(name, values)
            fitting = BATCH_BYTES * batch.num_rows // max(1, sum(map(_own_size, batch.columns)))
            step = max(1, min(most, fitting, step * _GROWTH))
            for reader in readers:
                reader.set_batch_size(step)
            yield batch

    def _reader(self, source: ArrowInput, column_count: int, int96_unit: str) -> Any:
        """The reader beneath ParquetFile, which takes columns by number: names may have dots."""
        most = 1 << 20 if self.content.is_local else 4 << 20
        return pq.ParquetFile(
            source,
            metadata=self.footer.metadata,
            buffer_size=min(most, max(16 << 10, _BUFFERED_BYTES // max(1, column_count))),
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        ).reader


def _type_of(partition: Partition) -> pa.DataType:
    dtype = partition.field.dtype
    return pa.string() if dtype is str else pa.from_numpy_dtype(dtype)


def _own_size(array: pa.Array) -> int:
    """Less a dictionary, which comes whole with each batch however few its rows are."""
    return int(
        (array.indices if pa.types.is_dictionary(array.type) else array).get_total_buffer_size()
    )


def _number_columns(
    fields: Any, path: tuple[str, ...] | None, first: int, found: dict[tuple[str, ...], range]
) -> int:
    """Note the stored columns of each field, and return the number that follows their last.

    The parts of a map or of an extension type cannot be read alone, so there the path is None.
    """
    for field in fields:
        kind, own = field.type, None if path is None else (*path, field.name)
        inner = own
        while is_list(kind) or isinstance(kind, pa.BaseExtensionType):
            kind, inner = (kind.value_type, inner) if is_list(kind) else (kind.storage_type, None)
        if pa.types.is_map(kind):
            stop = _number_columns([kind.key_field, kind.item_field], None, first, found)
        else:
            is_struct = pa.types.is_struct(kind)
            stop = _number_columns(kind, inner, first, found) if is_struct else first + 1
        if own:
            found[own] = range(first, stop)
        first = stop
    return first
