"""An iterable of rows that `write` is given, gathered into batches."""

import contextlib
import functools
import itertools
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, TypeVar

import numpy as np

from feedmill.core.columns import Batch, Column, as_column, innermost, row_count, slice_batch
from feedmill.core.field import IMAGE_ENCODINGS, Field, Schema, array_dtype, listed
from feedmill.core.fitting import field_of, or_missing, widened
from feedmill.core.ragged import Ragged
from feedmill.core.source import ALL_ROWS, Chunk, Cuts, runs_of
from feedmill.errors import RowError, SchemaError
from feedmill.formats.write_input import REMEDY, WriteInput, check_encoded, fitted_to, reported
from feedmill.pipeline.workers import ordered_map

T = TypeVar("T")

_MOST_ROWS = 1024
_BATCH_BYTES = 4 << 20


def _are_encoded(column: Column, field: Field) -> bool:
    return field.encoding in IMAGE_ENCODINGS and field_of(column).dtype is bytes


class StreamInput(WriteInput):
    """Rows from an iterable, which is drawn on the caller's thread: it may hold a connection."""

    def __init__(self, rows: Iterable[Any], asked: Schema, keeps_encoded: bool, label: str) -> None:
        self._asked = asked
        self._label = label
        self._batches = _gathered(iter(rows), asked)
        self._first = next(self._batches, None)
        if not (self._first and self._first[0]) and not asked:
            raise ValueError("there are no values to write, and no schema= to describe them")
        batch = self._first[0] if self._first else {}
        self._valueless = {n for n, c in batch.items() if not innermost(c).size} - asked.keys()
        self.schema = {name: field_of(column) for name, column in batch.items()} | asked
        self.encoded = frozenset(
            name
            for name, column in batch.items()
            if keeps_encoded and _are_encoded(column, self.schema[name])
        )

    def length(self) -> None:
        return None

    def batches(self, encode: Callable[[Batch, int], T], cuts: Cuts = ALL_ROWS) -> Generator[T]:
        return reported(self._encoded_batches(encode), self._label, None)

    def _encoded_batches(self, encode: Callable[[Batch, int], T]) -> Generator[tuple[T, int]]:
        first = 0
        for batch, count in itertools.chain([self._first] if self._first else [], self._batches):
            try:
                if first and self.may_widen:
                    self._widen(batch)
                if new := batch.keys() - self.schema.keys():
                    raise RowError(f"earlier rows had no column {listed(sorted(new))}.{REMEDY}")
                self._refuse_rounding(batch)
                batch = fitted_to(batch, self.schema, self.encoded, count)
                check_encoded(batch, self.encoded)
                yield encode(batch, first), count
            except RowError as error:
                raise error.at(None, first + error.row) from None
            first += count

    def _refuse_rounding(self, batch: Batch) -> None:
        """Only a Field that the user gave may round floats to a narrower type."""
        for name in batch.keys() - self._asked.keys():
            values, dtype = innermost(batch[name]), array_dtype(self.schema[name])
            if {values.dtype.kind, dtype.kind} <= {"f", "c"} and not np.can_cast(
                values.dtype, dtype
            ):
                message = f"column {name!r} was {dtype} in earlier rows, and is now {values.dtype}."
                raise RowError(message + REMEDY)

    def _widen(self, batch: Batch) -> None:
        """Let a first axis become ragged, and scalars and vectors go missing or appear."""
        for name in dict.fromkeys([*self.schema, *batch]):
            old, has_values = self.schema.get(name), name in batch and innermost(batch[name]).size
            if name in self._asked:
                continue
            if old is None or (name in self._valueless and has_values):
                new = or_missing(field_of(batch[name]))
                self._valueless = (
                    self._valueless - {name} if has_values else self._valueless | {name}
                )
            else:
                found = field_of(batch[name]) if has_values else or_missing(old)
                try:
                    new = widened(old, Field(old.dtype, found.shape))
                except SchemaError:
                    continue  # Fitting the batch reports it, with the row.
            is_longer = old and old.shape and new.shape == (None, *old.shape[1:]) and has_values
            if len(new.shape) <= 1 or is_longer:
                self.schema[name] = new


class SpooledInput(WriteInput):
    """A stream of rows after a pass into a temporary file, which settles its length and schema."""

    def __init__(self, stream: StreamInput, spool: BinaryIO) -> None:
        self._spool = spool
        self._sizes = []
        stream.may_widen = True
        with contextlib.closing(stream.batches(lambda batch, _: batch)) as batches:
            for batch in batches:
                pickle.dump(batch, spool, pickle.HIGHEST_PROTOCOL)
                self._sizes.append(row_count(batch))
        self.schema, self.encoded, self._label = stream.schema, stream.encoded, stream._label

    def length(self) -> int:
        return sum(self._sizes)

    known_length = length

    def batches(self, encode: Callable[[Batch, int], T], cuts: Cuts = ALL_ROWS) -> Generator[T]:
        def work(piece: tuple[int, Chunk]) -> tuple[T, int]:
            first, (rows, read) = piece
            try:
                return encode(
                    fitted_to(read(0, rows), self.schema, self.encoded, rows), first
                ), rows
            except RowError as error:
                raise error.at(None, first + error.row) from None

        return reported(ordered_map(work, self._pieces(cuts)), self._label, self.length())

    def _pieces(self, cuts: Cuts) -> Generator[tuple[int, Chunk]]:
        self._spool.seek(0)
        chunks = (
            Chunk(size, functools.partial(slice_batch, pickle.load(self._spool)))
            for size in self._sizes
        )
        first = 0
        for run in runs_of(chunks, cuts):
            for chunk in run:
                yield first, chunk
                first += chunk.rows


def _gathered(rows: Iterator[Any], asked: Schema) -> Generator[tuple[Batch, int]]:
    """The rows in batches of a few megabytes, each with its length."""
    first = 0
    while True:
        values: dict[str, list[Any]] = {}
        count = size = 0
        for row in rows:
            if not isinstance(row, Mapping) or not all(isinstance(name, str) for name in row):
                raise TypeError(
                    f"row {first + count} must be a dict by column name, not {row!r:.60}"
                )
            for name, value in row.items():
                own, own_size = _snapshot(value)
                column = values.setdefault(name, [])
                column += [None] * (count - len(column)) + [own]
                size += own_size
            count += 1
            if count == _MOST_ROWS or size > _BATCH_BYTES:
                break
        if not count:
            return
        batch = {}
        for name, column in values.items():
            try:
                batch[name] = _column(column + [None] * (count - len(column)), asked.get(name))
            except (TypeError, ValueError) as error:
                rows_meant = f"rows {first} to {first + count - 1}"
                raise SchemaError(f"column {name!r} in {rows_meant}: {error}") from None
        yield batch, count
        first += count


def _snapshot(value: Any) -> tuple[Any, int]:
    """A value that stays as it is when a generator reuses its buffer, and about its size."""
    if isinstance(value, bytes | str):
        return value, len(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value), len(value)
    if isinstance(value, Ragged):
        value = list(value)
    if isinstance(value, list | tuple | range):
        if not value or isinstance(value[0], int | float):
            return list(value), 32 * len(value)
        items, sizes = zip(*map(_snapshot, value), strict=True)
        return list(items), sum(sizes)
    if hasattr(value, "__array_interface__") or hasattr(value, "__array__"):
        array = np.asarray(value).copy()
        return (array, array.nbytes) if array.ndim else (array[()], 8)
    return value, 8


def _column(values: list[Any], asked: Field | None) -> Column:
    if any(isinstance(value, list) for value in values):
        return Ragged.from_rows(values)
    is_gappy = any(value is None for value in values)
    if not (is_gappy or asked) and _differ_in_length_alone(values):
        return Ragged.from_rows(values)
    if is_gappy and not (asked and asked.shape[:1] == (None,) and asked.shape[1:2] != (None,)):
        # A missing image is a row of no images, not an image of no lines.
        values = [[v] if isinstance(v, np.ndarray) and v.ndim > 1 else v for v in values]
    elif is_gappy and asked:
        values = [[v] if np.ndim(v) == len(asked.shape) - 1 > 0 else v for v in values]
    return as_column(values)


def _differ_in_length_alone(values: list[Any]) -> bool:
    """Whether arrays are lists of like items, such as boxes, and not images of several sizes."""
    if not all(isinstance(v, np.ndarray) and v.dtype not in (np.uint8, np.uint16) for v in values):
        return False
    return len({v.shape[1:] for v in values}) == 1 and len({v.shape for v in values}) > 1
