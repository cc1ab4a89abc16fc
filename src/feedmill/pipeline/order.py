"""Orders: which rows come at each position of an epoch. Saved states depend on them, so they must
never change. The two that read by row number or straight through are here."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import TypeAlias

import numpy as np

from feedmill import kernels
from feedmill.core.plan import Plan
from feedmill.core.source import regroup
from feedmill.kernels.codes import Ints
from feedmill.kernels.hashing import hash_words
from feedmill.pipeline.batching import Batching
from feedmill.pipeline.cores import usable_cores
from feedmill.pipeline.state import Cursor, State
from feedmill.pipeline.tasks import Task, pick

TaskLength: TypeAlias = Callable[[], int]  # How many batches the next task should have at most.

_ORDER = 1  # Sets this use of the hash apart from the row seeds'.


def shuffled(positions: Ints, length: int, seed: int, epoch: int) -> Ints:
    """The rows at these positions of an epoch's order. It needs no table of all the rows."""
    rows = np.array(positions, np.int64)
    kernels.run.permute(rows, length, hash_words(_ORDER, seed, epoch))
    return rows


class Order(ABC):
    name: str  # As a state has it.

    def __init__(self, plan: Plan, seed: int) -> None:
        self.plan = plan
        self.seed = seed

    @abstractmethod
    def tasks(self, cursor: Cursor, batching: Batching, length: TaskLength) -> Generator[Task]:
        """One rank's work from the cursor to the end of its epoch."""

    def steps_left(self, cursor: Cursor, batching: Batching) -> int:
        return batching.steps(cursor.position, len(self.plan.source))

    @functools.cached_property
    def _data_fingerprint(self) -> bytes:
        return self.plan.source.fingerprint()

    def _accepted_data_fingerprints(self) -> Iterator[bytes]:
        yield self._data_fingerprint
        yield self.plan.source.former_fingerprint()

    def fingerprint(self) -> str:
        return short_hex(self._data_fingerprint)

    def state(self, cursor: Cursor, batching: Batching) -> State:
        return State(
            self.name,
            self.seed,
            cursor.epoch,
            cursor.position,
            batching.world_size,
            self.fingerprint(),
        )

    def restore(self, saved: State) -> None:
        """Go on with the order of a saved state. Raises ValueError if it is another."""
        self._check_options(saved)
        if saved.parts:
            raise ValueError(
                "the state was saved with balance=, weights=, steps= or a list of datasets, but "
                "this loader has none of them; make it as the first was made"
            )
        if saved.position and saved.position > (length := len(self.plan.source)):
            raise ValueError(
                f"the state stands at row {saved.position}, but there are only {length}: it was "
                "saved on other data"
            )
        self._adopt(saved)

    def _check_options(self, saved: State) -> None:
        if saved.order != self.name:
            raise ValueError(
                f"the state was saved in {saved.order} order, but this loader's is {self.name}; "
                "pass the same shuffle="
            )
        if saved.seed != self.seed:
            raise ValueError(
                f"the state was saved with seed={saved.seed}, but this loader has "
                f"seed={self.seed}; pass the same seed"
            )

    def _adopt(self, saved: State) -> None:
        """Check that the data is the state's, and take from it what else decides the order."""
        if saved.fingerprint not in map(short_hex, self._accepted_data_fingerprints()):
            raise other_data_error()

    def check_ranks(self, saved: State, world_size: int) -> None:  # noqa: B027
        """Raise ValueError if so many ranks cannot go on from a saved state."""


def short_hex(fingerprint: bytes) -> str:
    return fingerprint.hex()[:32]


def other_data_error() -> ValueError:
    return ValueError(
        "the state was saved on other data: the files' sizes or content, or the rows "
        "selected, differ. Use the same data, or start at an epoch with set_epoch()"
    )


class _IndexedOrder(Order):
    """An order that can name the row at any position."""

    @abstractmethod
    def rows_at(self, positions: Ints, epoch: int) -> Ints: ...

    def tasks(self, cursor: Cursor, batching: Batching, length: TaskLength) -> Generator[Task]:
        start, stop = cursor.position, len(self.plan.source)
        while count := min(length(), (stop - start) // batching.stride):
            ends = batching.ends(start, count)
            yield Task(self.rows_at(batching.whole_steps(start, count), cursor.epoch), ends)
            start = ends[-1]
        if batching.steps(start, stop):
            positions, valid = batching.last_step(start, stop)
            yield Task(self.rows_at(positions, cursor.epoch), [stop], valid=valid)


class ShuffledOrder(_IndexedOrder):
    name = "shuffled"

    def rows_at(self, positions: Ints, epoch: int) -> Ints:
        return shuffled(positions, len(self.plan.source), self.seed, epoch)


class SequentialOrder(_IndexedOrder):
    name = "sequential"

    def __init__(self, plan: Plan, seed: int, workers: int | None) -> None:
        super().__init__(plan, seed)
        self._workers = workers

    def rows_at(self, positions: Ints, epoch: int) -> Ints:
        return positions

    def tasks(self, cursor: Cursor, batching: Batching, length: TaskLength) -> Generator[Task]:
        # One thread at a time reads a scan's files, which leaves work for only one or two others.
        workers = usable_cores() if self._workers is None else self._workers
        if batching.world_size > 1 or (workers > 2 and self.plan.source.has_index()):
            return super().tasks(cursor, batching, length)
        return self._scanned_tasks(cursor.position, batching, length)

    def _scanned_tasks(self, start: int, batching: Batching, length: TaskLength) -> Generator[Task]:
        """The same rows for a rank that is alone, with no count and no index."""
        size, plan = batching.batch_size, self.plan
        with contextlib.closing(plan.source.scan_batches(start, plan.columns, size)) as chunks:
            for chunk in regroup(chunks, size, length):
                stop = start + chunk.rows
                if chunk.rows >= size:
                    rows = np.arange(start, stop, dtype=np.int64)
                    yield Task(rows, batching.ends(start, chunk.rows // size), chunk.read)
                elif batching.steps(start, stop):
                    rows, valid = batching.last_step(start, stop)
                    yield Task(rows, [stop], functools.partial(pick, chunk, rows - start), valid)
                start = stop
