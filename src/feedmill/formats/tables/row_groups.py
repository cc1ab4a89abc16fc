"""What Parquet and Arrow files share: a schema, and groups of rows that are read one by one."""

import collections
import contextlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from feedmill.core.arrow import huggingface
from feedmill.core.arrow.leaves import Leaf, all_leaves, leaves_of
from feedmill.core.arrow.sizes import even_slices, unpacked_batch_size
from feedmill.core.arrow.survey import Untyped, field_found
from feedmill.core.arrow.to_columns import LeafSurvey
from feedmill.core.field import Schema, listed
from feedmill.errors import FeedmillError, FormatError, RowError, SchemaError, remedied_by
from feedmill.formats.diagnosis import describe
from feedmill.formats.sidecar import Sidecar, schema_from_json, schema_to_json
from feedmill.formats.tables.table_shard import SMALL_FILE_BYTES, TableShard
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.storage.bombs import check_held, check_unpacked
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.files import File, FileStream, UnskippableError
from feedmill.storage.lazy import Lazy
from feedmill.storage.scattered import in_parallel
from feedmill.storage.unpacked import seekable

BATCH_BYTES = 4 << 20
_GAP_BYTES = 8 << 10  # Fetching so much for nothing is cheaper than another request.


class ArrowInput(FileStream):
    """A File as pyarrow reads it. `failure` is an error of the File's own, if there was one."""

    def __init__(self, file: File) -> None:
        super().__init__(file)
        self.failure: BaseException | None = None
        self._fetched: list[tuple[int, memoryview]] = []

    def read(self, size: int = -1) -> Any:
        available = max(0, self.file.size - self._offset)
        size = available if size < 0 else min(size, available)
        self._offset += size
        return self.range(self._offset - size, size)

    def range(self, offset: int, size: int) -> memoryview:
        for start, content in self._fetched:
            if start <= offset and offset + size <= start + len(content):
                return content[offset - start : offset - start + size]
        if size and not 0 <= offset < offset + size <= self.file.size:
            raise OSError("a part lies beyond the end of the file")
        out = np.empty(size, np.uint8)
        try:
            self.file.read_into(offset, out)
        except BaseException as error:
            self.failure = error
            raise
        return out.data

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Fetch these (start, stop) side by side, in place of the last ones, joining neighbours."""
        spans: list[list[int]] = []
        for start, stop in sorted(ranges):
            if spans and start <= spans[-1][1] + _GAP_BYTES:
                spans[-1][1] = max(stop, spans[-1][1])
            else:
                spans.append([start, stop])
        self._fetched = []
        fetched: list[tuple[int, memoryview]] = []
        in_parallel(
            lambda span: fetched.append((span[0], self.range(span[0], span[1] - span[0]))), spans
        )
        self._fetched = fetched


class _Unpacked:
    """The bytes that one pass has unpacked. It refuses a bomb."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.size = 0

    def add(self, size: int, rows: int) -> None:
        self.size += size
        check_unpacked(self.size, self._file.stored_size, self._file.path)
        check_held(size // max(1, rows), self._file)


class RowGroupShard(TableShard, ABC):
    """A format overrides `arrow_schema`, `group_sizes` and `read_group`."""

    scans_past_damage = declares_columns = True
    group_name = "row group"

    def __init__(self, file: File, sidecar: Sidecar | None, features: dict[str, Any]) -> None:
        super().__init__(file, sidecar)
        self.features = features  # Hugging Face's, from outside the file. They go before its own.
        self._lost_groups: list[int] = []
        self._content: Lazy[File] = Lazy()
        self._schema: Lazy[pa.Schema] = Lazy()

    @abstractmethod
    def arrow_schema(self) -> pa.Schema:
        """The columns as the file stores them."""

    @abstractmethod
    def group_sizes(self) -> Ints:
        """The number of rows in each group."""

    @abstractmethod
    def read_group(
        self, source: ArrowInput, number: int, leaves: Sequence[Leaf]
    ) -> Generator[pa.RecordBatch]:
        """A group's rows, with at least these leaves. pyarrow's errors need no translation."""

    def surveys_from_metadata(
        self, leaves: Sequence[Leaf]
    ) -> tuple[dict[str, LeafSurvey], dict[int, list[Leaf]]]:
        """What is known of each leaf, and by group those that only a look at the rows settles."""
        surveys = {leaf.name: LeafSurvey() for leaf in leaves}
        return surveys, {number: list(leaves) for number in range(len(self.group_sizes()))}

    @property
    def content(self) -> File:
        """The file, unpacked if it was compressed as a whole."""

        def unpacked() -> File:
            may_be_packed = self.file.is_local or without_suffix(self.file.name) != self.file.name
            return seekable(self.file, peek(self.file)[0] if may_be_packed else None)

        return self._content.get(unpacked)

    @contextlib.contextmanager
    def reading(self, part: str, record: int | None = None) -> Iterator[ArrowInput]:
        """Yields the file for pyarrow, whose errors become those of a damaged part."""
        source = ArrowInput(self.content)
        try:
            yield source
        except FeedmillError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            if source.failure:
                raise source.failure from None
            raise self.unreadable(part, error, record) from None

    def unreadable(self, part: str, error: Exception, record: int | None) -> FormatError:
        cause = " ".join(str(error).split()).rstrip(".")[:300]
        if isinstance(error, pa.ArrowNotImplementedError):
            if record is None:
                message = f"pyarrow cannot read {part}: {cause}. Write it without such a column."
                return FormatError(message, self.file.path)
            message = f"pyarrow cannot read {part}: {cause}. Leave such a column out with columns=."
            return remedied_by(FormatError(message, self.file.path, record), "columns")
        remedy = "" if record is None else ', or leave these rows out with on_error="skip"'
        message = f"{part} cannot be read: {cause}. Restore the file{remedy}."
        return FormatError(message, self.file.path, record)

    def not_of_format(self, description: str) -> FormatError:
        head = self.content.read(0, 512)
        return FormatError(f"this is not {description}. {describe(head)}", self.file.path, 0, 0)

    def described_schema(self) -> pa.Schema:
        def with_features() -> pa.Schema:
            schema = self.arrow_schema()
            features = huggingface.features_of(schema) | self.features
            schema = schema.with_metadata(huggingface.metadata_of(features))
            with self.reading("the schema"):  # Names and zones may be no UTF-8.
                for leaf in all_leaves(schema):
                    getattr(leaf.type, "tz", None)
            return schema

        return self._schema.get(with_features)

    def reading_options(self) -> object:
        return self.features, self._lost_groups, self.sidecar is None

    def column_names(self) -> list[str]:
        return [leaf.name for leaf in all_leaves(self.described_schema())]

    def time_unit(self, name: str) -> str | None:
        times = (leaf.type for leaf in self._leaves([name]) if pa.types.is_temporal(leaf.type))
        return next((str(getattr(kind, "unit", kind)) for kind in times), None)

    def _leaves(self, columns: Collection[str] | None) -> list[Leaf]:
        try:
            return list(leaves_of(self.described_schema(), columns).values())
        except SchemaError as error:
            raise remedied_by(SchemaError(f"{self.file.path}: {error}"), "columns") from None

    def _kept_sizes(self) -> Ints:
        sizes = self.group_sizes().copy()
        sizes[self._lost_groups] = 0
        return sizes

    def count(self) -> int:
        return int(self._kept_sizes().sum())

    def block_starts(self) -> Sequence[int]:
        sizes = self._kept_sizes()
        return offsets_of(sizes)[:-1][sizes > 0].tolist() or [0]

    def check(self) -> None:
        if self.file.is_local:
            self.confirm(self.count())

    def record_batches(
        self, start: int, columns: Collection[str] | None
    ) -> Generator[pa.RecordBatch]:
        self._refuse_unforeseen_columns()
        sizes = self._kept_sizes()
        numbers = np.flatnonzero((offsets_of(sizes)[:-1] >= start) & (sizes > 0)).tolist()
        leaves, unpacked = self._leaves(columns), _Unpacked(self.file)
        for number in numbers:
            yield from self._checked_batches(number, leaves, unpacked)

    def _refuse_unforeseen_columns(self) -> None:
        if self.wanted or self.dataset_columns is None or self.sidecar:
            return
        typed = (leaf.name for leaf in self._leaves(None) if not pa.types.is_null(leaf.type))
        if new := [name for name in typed if name not in self.dataset_columns]:
            message = (
                f"{self.file.path} has columns that the files sampled for the schema lack: "
                f"{listed(new)}. Open such files apart, or choose among the others with columns=."
            )
            raise remedied_by(SchemaError(message), "columns")

    def _checked_batches(
        self, number: int, leaves: Sequence[Leaf], unpacked: _Unpacked
    ) -> Generator[pa.RecordBatch]:
        sizes, metadata = self.group_sizes(), self.described_schema().metadata
        first, count = int(sizes[:number].sum()), 0
        part = f"{self.group_name} {number} (rows {first:,} to {first + sizes[number] - 1:,})"
        with (
            self.reading(part, first) as source,
            contextlib.closing(self.read_group(source, number, leaves)) as batches,
        ):
            for batch in batches:
                batch.validate(full=True)  # Arrow trusts offsets, and text to be UTF-8.
                if (count := count + batch.num_rows) > sizes[number]:
                    break
                size = unpacked_batch_size(batch)
                unpacked.add(size, batch.num_rows)
                yield from even_slices(batch.replace_schema_metadata(metadata), size // BATCH_BYTES)
            if count != sizes[number]:
                raise ValueError("it has another number of rows than the metadata says")

    def infer_schema(self, most_bytes: int | None) -> Schema:
        if most_bytes == 0 or self.file.size <= SMALL_FILE_BYTES:
            return self._surveyed(most_bytes)

        def compute() -> bytes:
            schema = self._surveyed(most_bytes)
            untyped = [name for name, field in schema.items() if isinstance(field, Untyped)]
            return json.dumps([schema_to_json(schema), untyped]).encode()

        entry = self.cache_entry("schema", self.wanted, most_bytes, version=1)
        columns, untyped = json.loads(bytes(entry.get_or_compute(compute)))
        schema = schema_from_json(columns)
        return schema | {name: Untyped(bytes, schema[name].shape) for name in untyped}

    def _surveyed(self, most_bytes: int | None) -> Schema:
        leaves, sizes = self._leaves(self.wanted), self._kept_sizes()
        surveys, unsettled = self.surveys_from_metadata(leaves)
        unpacked, most = _Unpacked(self.file), math.inf if most_bytes is None else most_bytes
        for number, own in unsettled.items():
            if not sizes[number] or unpacked.size >= most:
                continue
            row = int(sizes[:number].sum())
            with contextlib.closing(self._checked_batches(number, own, unpacked)) as batches:
                for batch in batches:
                    arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
                    for leaf in own:
                        try:
                            surveys[leaf.name].add(arrays[leaf.names[0]], leaf)
                        except RowError as error:
                            named = RowError(f"column {leaf.name!r}: {error}.")
                            raise named.at(self.file.path, row + error.row) from None
                    row += batch.num_rows
                    if unpacked.size >= most:
                        break
        is_sample = most_bytes is not None
        return {leaf.name: field_found(leaf, surveys[leaf.name], is_sample) for leaf in leaves}

    def recover(self, afresh: bool) -> list[FormatError]:
        self._lost_groups = []
        sizes = self.group_sizes()
        # `verify` has no columns=, and a type that no batch holds is no damage.
        leaves = all_leaves(self.described_schema()) if afresh else self._leaves(self.wanted)

        def find_faults() -> bytes:
            faults, unpacked = [], _Unpacked(self.file)
            for number in np.flatnonzero(sizes).tolist():
                try:
                    collections.deque(self._checked_batches(number, leaves, unpacked), maxlen=0)
                except UnskippableError:
                    raise
                except FormatError as error:
                    faults.append([number, error.args[0], error.record])
            return json.dumps(faults).encode()

        entry = self.cache_entry("faults", self.wanted, version=1)
        faults = json.loads(find_faults() if afresh else bytes(entry.get_or_compute(find_faults)))
        self._lost_groups = [number for number, _, _ in faults]
        self.length = self.count()
        return [FormatError(message, self.file.path, record) for _, message, record in faults]
