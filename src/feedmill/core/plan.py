"""`Plan`: which columns to read and which steps to run, to give the columns that are wanted."""

import contextlib
import dataclasses
import time
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.decoding import Decode
from feedmill.core.field import Schema, array_dtype, fixed_size, require_columns
from feedmill.core.fitting import has_image_sides
from feedmill.core.source import Chunk, Cuts, Source, regroup, runs_of
from feedmill.core.steps import Draw, KeepColumns, Transform
from feedmill.errors import RowError, pop_marked_row
from feedmill.kernels.codes import Ints

_ALL = slice(None)
_BATCH_BYTES = 2 << 20
_MOST_ROWS = 4096
_TYPICAL_IMAGE_PIXELS = 1 << 18


class Plan:
    def __init__(self, source: Source, steps: Sequence[Transform]) -> None:
        self.source = source
        self.requested_steps = tuple(steps)
        streams = np.cumsum([0, *(step.streams for step in steps)]).tolist()
        self.steps: list[tuple[Transform, int]] = []
        # Backward from the result, dropping what no later step looks at. None is every column.
        wanted: frozenset[str] | None = None
        for step, stream in reversed(list(zip(steps, streams, strict=False))):
            if wanted is not None and isinstance(step, KeepColumns):
                require_columns(sorted(wanted), step.names)
            if wanted is None and isinstance(step, KeepColumns):
                wanted = frozenset(step.names)
            elif wanted is not None and not step.touches(wanted):
                continue
            self.steps.insert(0, (step if wanted is None else step.narrowed(wanted), stream))
            wanted = None if wanted is None else step.inputs(wanted)
        self._fused = _fused(self.steps)
        # So many of the first steps give a row the same result among any other rows.
        self.row_wise_steps = [*(step.is_row_wise for step, _ in self._fused), False].index(False)
        self.is_row_wise = self.row_wise_steps == len(self._fused)
        require_columns(sorted(wanted or ()), source.schema)
        self.columns = [name for name in source.schema if wanted is None or name in wanted]

    def take(self, rows: Ints) -> Batch:
        """A finished batch, drawn as outside a Loader."""
        return self.finish(self.source.take(rows, self.columns), Draw(0, 0, rows))

    def finish(
        self,
        batch: Batch,
        draw: Draw,
        source_rows: Ints | None = None,
        seconds: dict[str, float] | None = None,
        steps: slice = _ALL,
    ) -> Batch:
        """Run the steps on what the source gave, adding the time of each to `seconds`.

        `steps` chooses some of them, counted as `row_wise_steps` does.
        """
        for step, stream in self._fused[steps]:
            started = time.perf_counter()
            try:
                batch = step.apply(batch, draw.skipping(stream))
            except RowError as error:
                row = (draw.rows if source_rows is None else source_rows)[error.row]
                raise error.at(*self.source.origin(int(row))) from None
            except Exception as error:
                rows = draw.rows if source_rows is None else source_rows
                if (place := pop_marked_row(error)) is None:
                    where = f"the batch of rows {rows[:_MOST_ROWS].tolist()}"
                else:
                    where = f"row {rows[place]}"
                error.add_note(f"Raised in the map {step.name}, on {where}.")
                raise
            if seconds is not None:
                seconds[step.name] = seconds.get(step.name, 0) + time.perf_counter() - started
        return batch

    def pieces(self, batch_size: int, start: int = 0) -> Generator[tuple[int, Chunk]]:
        """Each batch in order, still unread, with its first row: an argument for `read`."""
        with contextlib.closing(self.source.scan(start, self.columns)) as chunks:
            for chunk in regroup(chunks, batch_size):
                yield start, chunk
                start += chunk.rows

    def pieces_between(self, batch_size: int, cuts: Cuts) -> Generator[tuple[int, Chunk]]:
        """Like `pieces`, but each run between cuts has the batches that it would have alone."""
        first = cuts.starts[0]
        with contextlib.closing(self.source.scan(first, self.columns)) as chunks:
            for run in runs_of(chunks, cuts):
                for chunk in regroup(run, batch_size):
                    yield first, chunk
                    first += chunk.rows

    def read(self, piece: tuple[int, Chunk]) -> Batch:
        first, chunk = piece
        rows = np.arange(first, first + chunk.rows, dtype=np.int64)
        return self.finish(chunk.read(0, chunk.rows), Draw(0, 0, rows))

    def batches(self, batch_size: int) -> Generator[Batch]:
        """Finished batches in order, with no count and no index."""
        with contextlib.closing(self.pieces(batch_size)) as pieces:
            yield from map(self.read, pieces)


def _fused(steps: list[tuple[Transform, int]]) -> list[tuple[Transform, int]]:
    """Steps merged where they can be. Each random one keeps the stream that it has alone."""
    fused: list[tuple[Transform, int]] = []
    for step, stream in steps:
        for place, before, first in _candidates(fused):
            follows = not (before.streams and step.streams) or stream == first + before.streams
            if follows and (both := step.fused_after(before)):
                del fused[place]
                step, stream = both, first if before.streams else stream
                break
        fused.append((step, stream))
    return fused


def _candidates(steps: list[tuple[Transform, int]]) -> Generator[tuple[int, Transform, int]]:
    """Each step that could come last, with its place and stream: the last, and decodings."""
    for place, (step, stream) in enumerate(steps):
        if place == len(steps) - 1:
            yield place, step, stream
        elif isinstance(step, Decode):
            name: str | None = step.column
            for later, _ in steps[place + 1 :]:
                name = later.passes_on(name) if name else None
            if name:
                yield place, dataclasses.replace(step, column=name), stream


def auto_batch_size(source: Source, schema: Schema | None = None) -> int:
    """Rows enough to hide Python's overhead and few enough to stay in the processor's cache."""
    return max(1, min(_MOST_ROWS, _BATCH_BYTES // max(1, row_size(source, schema))))


def row_size(source: Source, schema: Schema | None = None) -> int:
    """About how many bytes a row takes at its largest: stored, read or under `schema`."""
    size = source.stored_row_size()
    for fields in (source.schema, schema or {}):
        sizes = (
            fixed_size(field.shape)
            * array_dtype(field).itemsize
            * (_TYPICAL_IMAGE_PIXELS if has_image_sides(field) else 1)
            for field in fields.values()
        )
        size = max(size, sum(sizes))
    return size
