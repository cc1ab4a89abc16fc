"""Tasks: the consecutive batches that a worker prepares in one go.

Whatever Python runs holds the GIL, so small batches are read, and go through the plan's row-wise
steps, many at a time. A costly batch is cut into pieces for several threads instead. The other
steps see each batch whole and alone, so the results depend on neither.
"""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from feedmill.core.columns import Batch, join_batches, memory_of, slice_batch, take_batch
from feedmill.core.plan import Plan
from feedmill.core.source import Chunk
from feedmill.core.steps import Draw
from feedmill.kernels.codes import Array, Ints
from feedmill.pipeline.batching import Batching

VALID = "_valid"


class Repeats(NamedTuple):
    """What tells the rows of a mixture from their repeats, which get other augmentation."""

    positions: Ints  # In the endless stream.
    cycles: Ints  # How often each row has come before.


class Task(NamedTuple):
    rows: Ints
    ends: Sequence[int]  # The epoch's position after each batch.
    # `read(a, b)` gives the source's columns for `rows[a:b]`. None reads them by their numbers.
    read: Callable[[int, int], Batch] | None = None
    valid: Array | None = None  # For a padded batch, which always is a task of its own.
    repeats: Repeats | None = None


def pick(chunk: Chunk, rows: Ints, start: int, stop: int) -> Batch:
    """`rows[start:stop]` of a chunk."""
    return take_batch(chunk.read(0, chunk.rows), rows[start:stop])


@dataclass
class Prepared:
    """A task's batches, as far as they came before any error, and what they cost."""

    ends: Sequence[int]
    batches: deque[Batch] = field(default_factory=deque)
    error: Exception | None = None
    rows: int = 0
    size: int = 0  # The bytes that the rows took at their most.
    seconds: float = 0.0
    row_wise_seconds: float = 0.0  # Reading, and the steps that threads can share.
    map_seconds: dict[str, float] = field(default_factory=dict)

    @property
    def read_seconds(self) -> float:
        return self.seconds - sum(self.map_seconds.values())


@dataclass
class Preparer:
    """Prepares the tasks of one epoch."""

    plan: Plan
    batching: Batching
    seed: int
    epoch: int
    is_cancelled: bool = False

    def cancel(self) -> None:
        self.is_cancelled = True

    def prepare(self, task: Task) -> Prepared:
        prepared, started = Prepared(task.ends, rows=len(task.rows)), time.perf_counter()
        try:
            begun = self.begin(task, 0, len(task.rows), prepared)
        except Exception:
            begun = None  # It is raised again at its batch, so that those before still arrive.
        self.complete(task, begun, prepared)
        prepared.seconds = time.perf_counter() - started
        return prepared

    def begin(self, task: Task, start: int, stop: int, prepared: Prepared) -> Batch:
        """Read some of a task's rows and run the row-wise steps."""
        started = time.perf_counter()
        batch = self.read(task, start, stop)
        if count := self.plan.row_wise_steps:
            draw, rows = self._draw(task, start, stop), task.rows[start:stop]
            batch = self.plan.finish(batch, draw, rows, prepared.map_seconds, slice(count))
        prepared.size = _size_of(batch)
        prepared.row_wise_seconds += time.perf_counter() - started
        return batch

    def read(self, task: Task, start: int, stop: int) -> Batch:
        if task.read is None:
            return self.plan.source.take(task.rows[start:stop], self.plan.columns)
        return task.read(start, stop)

    def complete(self, task: Task, begun: Batch | None, prepared: Prepared) -> None:
        """Make the batches from all the task's rows as `begin` left them, or else from nothing."""
        size, count = self.batching.batch_size, len(task.ends)
        try:
            for start in range(0, count * size, size):
                if self.is_cancelled:
                    return
                stop = min(start + size, len(task.rows))
                if begun is None:
                    batch = self.begin(task, start, stop, prepared)
                else:
                    batch = begun if count == 1 else slice_batch(begun, start, stop)
                if not self.plan.is_row_wise:
                    draw, rows = self._draw(task, start, stop), task.rows[start:stop]
                    batch = self.run_other_steps(batch, draw, rows, prepared.map_seconds)
                if self.batching.remainder == "pad":
                    if VALID in batch:
                        raise ValueError(f"the column {VALID!r} is the Loader's own; rename yours")
                    batch[VALID] = np.ones(size, bool) if task.valid is None else task.valid
                prepared.batches.append(batch)
        except Exception as error:
            prepared.error = error
        if prepared.batches and not self.plan.is_row_wise:
            share = prepared.rows / max(1, len(task.rows))
            made = int(_size_of(prepared.batches[0]) * count * share)
            prepared.size = max(prepared.size, made)

    def run_other_steps(
        self, batch: Batch, draw: Draw, rows: Ints, seconds: dict[str, float]
    ) -> Batch:
        return self.plan.finish(batch, draw, rows, seconds, slice(self.plan.row_wise_steps, None))

    def _draw(self, task: Task, start: int, stop: int) -> Draw:
        valid = None if task.valid is None else task.valid[start:stop]
        if task.repeats is None:
            return Draw(self.seed, self.epoch, task.rows[start:stop], valid=valid)
        return Draw(self.seed, 0, task.repeats.positions[start:stop], valid=valid)


def _size_of(batch: Batch) -> int:
    return sum(map(memory_of, batch.values()))


class SharedBatch:
    """A task of one batch, in pieces. The thread that ends the last piece completes the batch."""

    def __init__(self, preparer: Preparer, task: Task, pieces: int) -> None:
        self._preparer = preparer
        self._task = task
        self._pieces: list[Batch | None] = [None] * pieces
        self._unfinished = pieces
        self._lock = threading.Lock()

    def prepare(self, piece: int) -> Prepared:
        task, started = self._task, time.perf_counter()
        start, stop = (len(task.rows) * n // len(self._pieces) for n in (piece, piece + 1))
        prepared = Prepared(task.ends, rows=stop - start)
        # After an error the batch is begun again as a whole, to raise just what it would have.
        with contextlib.suppress(Exception):
            self._pieces[piece] = self._preparer.begin(task, start, stop, prepared)
        with self._lock:
            self._unfinished -= 1
            is_last = not self._unfinished
        if is_last:
            self._preparer.complete(task, self._joined(), prepared)
        prepared.seconds = time.perf_counter() - started
        return prepared

    def _joined(self) -> Batch | None:
        pieces, self._pieces = self._pieces, []
        begun = [piece for piece in pieces if piece is not None]
        return join_batches(begun) if len(begun) == len(pieces) else None
