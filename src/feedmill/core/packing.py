"""`Dataset.pack`: rows of one length, put together from another dataset's when they are read."""

import contextlib
import functools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from feedmill.casting import cast
from feedmill.core.bin_packing import CutPacking, Packing, Pieces, WholePacking, compact
from feedmill.core.columns import Batch, Column, as_ragged, innermost
from feedmill.core.field import Field, Schema, is_text, listed
from feedmill.core.in_memory import ArraySource
from feedmill.core.plan import Plan, auto_batch_size
from feedmill.core.ragged import Ragged, copy_runs
from feedmill.core.source import Chunk, Source, digest
from feedmill.core.steps import KeepColumns
from feedmill.errors import RowError, SchemaError
from feedmill.kernels.codes import Array, Ints, offsets_of

POSITIONS, SEGMENTS = "position_ids", "segment_ids"
_READ_VALUES = 1 << 21  # A long row is read whole for one piece, so few such are held at once.


class _Rows(NamedTuple):
    """Rows that have been read, which of some pieces they hold, and in which of them."""

    batch: Batch
    pieces: Ints | slice
    at: Ints


_Reader: TypeAlias = Callable[[Pieces], Iterable[_Rows]]


class PackedSource(Source):
    """`plan` gives the columns to pack, whose Fields are `fields`."""

    def __init__(self, plan: Plan, fields: Schema, length: int, cut: bool, value: Any) -> None:
        self._plans = {tuple(fields): plan}
        self._plan, self._length = plan, length
        self._padding = _padding(fields, value)
        self.schema = {
            name: Field(field.dtype, (length, *field.shape[1:]), classes=field.classes)
            for name, field in fields.items()
        } | dict.fromkeys((POSITIONS, SEGMENTS), Field(np.int32, length))
        self._in_memory = _columns_in_memory(plan, list(fields))
        lengths = self._measure()
        if not cut and lengths.max(initial=0) > length:
            row = int((lengths > length).argmax())
            raise self._error(
                f"it has {lengths[row]:,} values, more than the packed length of {length:,}. "
                "Raise the length, pass cut=True, or leave out such rows with filter().",
                row,
            )
        self._packing: Packing = (CutPacking if cut else WholePacking)(lengths, length)
        stored = lengths.astype(lengths.dtype.newbyteorder("<"), copy=False).tobytes()
        self._digest = digest(f"pack {length} {cut}".encode(), stored)
        self.prefers_scan = plan.source.prefers_scan and self._packing.is_local

    def _error(self, message: str, row: int) -> Exception:
        return RowError(message).at(*self._plan.source.origin(row))

    def _measure(self) -> Array:
        parts, done = [np.empty(0, np.uint8)], 0
        with contextlib.closing(self._plan.batches(auto_batch_size(self._plan.source))) as batches:
            for batch in [self._in_memory] if self._in_memory else batches:
                (first, lengths), *others = ((n, as_ragged(c).lengths) for n, c in batch.items())
                for name, own in others:
                    if len(wrong := np.flatnonzero(own != lengths)):
                        raise self._error(
                            f"{first!r} has {lengths[wrong[0]]} values and {name!r} has "
                            f"{own[wrong[0]]}, but columns that are packed together must match.",
                            done + int(wrong[0]),
                        )
                parts.append(compact(lengths))
                done += len(lengths)
        return np.concatenate(parts)

    def __len__(self) -> int:
        return len(self._packing)

    def _plan_for(self, columns: Sequence[str]) -> Plan | None:
        names = tuple(name for name in self._padding if name in columns)
        if names and names not in self._plans:
            steps = (*self._plan.requested_steps, KeepColumns(names))
            self._plans[names] = Plan(self._plan.source, steps)
        return self._plans.get(names)

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        def read(pieces: Pieces) -> Iterator[_Rows]:
            if self._in_memory:
                yield _Rows(self._in_memory, slice(None), pieces.rows)
            elif plan := self._plan_for(columns):
                yield from _read_by_index(plan, pieces)

        return self._assemble(indices, columns, read)

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        plan = self._plan_for(columns)
        if plan is None or not self.prefers_scan:
            yield from super().scan(start, columns)
            return

        def read(first: int, held: list[_HeldBatch], start: int, stop: int) -> Batch:
            indices = np.arange(first + start, first + stop)
            return self._assemble(indices, columns, functools.partial(_read_held, held))

        held: list[_HeldBatch] = []
        with contextlib.ExitStack() as stack:
            for packed, rows in self._packing.windows(start):
                if not held:
                    unread = plan.pieces(auto_batch_size(plan.source), rows.start)
                    stack.enter_context(contextlib.closing(unread))
                while not held or held[-1].rows.stop < rows.stop:
                    held = [*held, _HeldBatch(plan, *next(unread))]
                held = [batch for batch in held if batch.rows.stop > rows.start]
                yield Chunk(len(packed), functools.partial(read, packed.start, held))

    def _assemble(self, indices: Ints, columns: Sequence[str], read: _Reader) -> Batch:
        pieces, count = self._packing.pieces(indices), len(indices)
        firsts = pieces.places.searchsorted(np.arange(count + 1))  # Each packed row's pieces.
        ends = offsets_of(pieces.counts)
        targets = pieces.places * self._length + ends[:-1] - ends[firsts[pieces.places]]
        flat = {}
        for name in columns:
            field = self.schema[name]
            shape: Any = (count * self._length, *field.shape[1:])
            flat[name] = np.zeros(shape, field.dtype)
            if name in self._padding and self._padding[name] != 0:
                flat[name][:] = self._padding[name]
        for batch, chosen, at in read(pieces) if count else ():
            own = Pieces(*(array[chosen] for array in pieces))
            for name in self._padding.keys() & flat.keys():
                values, starts = self._checked_values(name, batch[name], at, own)
                copy_runs(values, starts + own.starts, own.counts, flat[name], targets[chosen])
        if POSITIONS in flat and count:
            ramp = np.arange(self._length, dtype=np.int32)
            copy_runs(ramp, np.zeros_like(targets), pieces.counts, flat[POSITIONS], targets)
        if SEGMENTS in flat and count:
            numbers = np.arange(1, len(targets) + 1) - firsts[pieces.places]
            runs = np.repeat(numbers.astype(np.int32), pieces.counts)
            copy_runs(runs, ends[:-1], pieces.counts, flat[SEGMENTS], targets)
        return {n: a.reshape(count, self._length, *a.shape[1:]) for n, a in flat.items()}

    def _checked_values(
        self, name: str, column: Column, at: Ints, pieces: Pieces
    ) -> tuple[Array, Ints]:
        """A column's values, and where the rows begin, if those are as they were measured."""
        rows, field = as_ragged(column), self.schema[name]
        starts = rows.offsets[at]
        lengths = rows.offsets[at + 1] - starts
        if len(wrong := np.flatnonzero(lengths != pieces.row_lengths)):
            raise self._error(
                f"{name!r} had {pieces.row_lengths[wrong[0]]} values when it was packed, and now "
                f"has {lengths[wrong[0]]}. The maps before pack() must give a row the same length "
                "each time, whatever its batch.",
                int(pieces.rows[wrong[0]]),
            )
        try:
            if isinstance(rows.values, Ragged) or rows.values.shape[1:] != field.shape[1:]:
                raise ValueError("some have another shape")
            return cast(rows.values, field.dtype), starts
        except ValueError as error:
            raise SchemaError(
                f"the first rows of {name!r} made it {field!r:.200} when packed, but {error}. "
                "Give the map before pack() a schema=."
            ) from None

    def blocks(self) -> Ints:
        if not self.prefers_scan:
            return super().blocks()
        return np.union1d(0, self._packing.first_after(self._plan.source.blocks()))

    def fingerprint(self) -> bytes:
        return digest(self._plan.source.fingerprint(), self._digest)


def _padding(fields: Schema, value: Any) -> dict[str, Array]:
    """What fills up each column. Raises if a column cannot be packed."""
    if isinstance(value, Mapping) and (unknown := value.keys() - fields.keys()):
        raise ValueError(f"value= names {listed(unknown)}, but only {listed(fields)} are packed")
    padding = {}
    for name, field in fields.items():
        if name in (POSITIONS, SEGMENTS):
            raise SchemaError(f"pack makes its own {name!r}; use rename_columns() to keep yours")
        if is_text(field) or not field.shape or None in field.shape[1:] or 0 in field.shape[1:]:
            remedy = " Turn text into tokens with map() first." if is_text(field) else ""
            raise SchemaError(
                f"pack needs a list of numbers in each row, but {name!r} is {field!r:.200}.{remedy}"
            )
        own = value.get(name, 0) if isinstance(value, Mapping) else value
        try:
            padding[name] = cast(np.asarray(own).reshape(()), field.dtype)
        except ValueError as error:
            raise ValueError(f"cannot fill {name!r} up with value={own!r:.60}: {error}") from None
    return padding


def _columns_in_memory(plan: Plan, names: Sequence[str]) -> Batch | None:
    """The whole columns, if pieces can be copied straight out of them."""
    if type(plan.source) is not ArraySource:
        return None
    if not all(isinstance(step, KeepColumns) for step, _ in plan.steps):
        return None
    columns = {name: plan.source.column(name) for name in names}
    if not all(innermost(column).flags.c_contiguous for column in columns.values()):
        return None
    return {name: as_ragged(column) for name, column in columns.items()}


def _read_by_index(plan: Plan, pieces: Pieces) -> Iterator[_Rows]:
    rows, firsts, at = np.unique(pieces.rows, return_index=True, return_inverse=True)
    groups = offsets_of(pieces.row_lengths[firsts])[:-1] // _READ_VALUES
    for start, stop in pairwise([*np.unique(groups, return_index=True)[1].tolist(), len(rows)]):
        chosen = np.flatnonzero((start <= at) & (at < stop))
        yield _Rows(plan.take(rows[start:stop]), chosen, at[chosen] - start)


class _HeldBatch:
    """Consecutive rows of a scan, finished once by the first thread that needs them."""

    def __init__(self, plan: Plan, first: int, chunk: Chunk) -> None:
        self.rows = range(first, first + chunk.rows)
        self._read = functools.cache(lambda: plan.read((first, chunk)))
        self._lock = threading.Lock()

    def read(self) -> Batch:
        with self._lock:
            return self._read()


def _read_held(held: Sequence[_HeldBatch], pieces: Pieces) -> Iterator[_Rows]:
    numbers = np.searchsorted([batch.rows.stop for batch in held], pieces.rows, "right")
    for number in np.unique(numbers).tolist():
        chosen = np.flatnonzero(numbers == number)
        yield _Rows(held[number].read(), chosen, pieces.rows[chosen] - held[number].rows.start)
