"""`Loader`: epochs of batches, on any number of threads and ranks, resumable exactly."""

import contextlib
import copy
import dataclasses
import functools
import os
import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.plan import Plan
from feedmill.core.values import checked_count
from feedmill.errors import warn
from feedmill.kernels.hashing import MASK
from feedmill.pipeline.batching import Batching
from feedmill.pipeline.blocks import BlockOrder
from feedmill.pipeline.cores import usable_cores
from feedmill.pipeline.frameworks import Resumption, Sampler
from feedmill.pipeline.mixing import BlockMixture, IndexedMixture
from feedmill.pipeline.order import Order, SequentialOrder, ShuffledOrder
from feedmill.pipeline.pacing import Pace
from feedmill.pipeline.parts import Parts, Weights, classes_as_parts, datasets_as_parts
from feedmill.pipeline.ranks import refuse_data_loader_workers, warn_of_untold_ranks
from feedmill.pipeline.state import Cursor, State
from feedmill.pipeline.tasks import Preparer
from feedmill.pipeline.workers import paced_map

if TYPE_CHECKING:
    from feedmill.pipeline.processes import ProcessPool

Shuffle: TypeAlias = bool | Literal["blocks"]
Steps: TypeAlias = Generator[tuple[int, Batch]]  # Each batch after the position that it ends at.

_MOST_WORKERS_BY_DEFAULT = 32


class _Default(int):
    """A default that can be told from the same number when a caller passes it."""


_FIRST, _ALONE = _Default(0), _Default(1)


class Loader:
    """Batches of a dataset. Each `for` over a loader is the next epoch.

    `shuffle=True` permutes all rows, by `seed` and the epoch alone. `shuffle="blocks"` mixes
    less, but only reads in order, which suits remote and large compressed data. Of `world_size`
    processes, each passes its own `rank` and gets its own share. `remainder` says what becomes of
    a short last batch: "keep" it (the default on one rank), "drop" it, or "pad" it with repeated
    rows (the default on several), which adds the boolean column `_valid` to every batch. `workers`
    threads, or with `processes` as many processes, prepare batches ahead; the batches never depend
    on their number.

    A list of datasets, or the values of the column `balance`, are the parts of a mixture. Each
    repeats without end and gets its share of `weights`, by default an equal one. An epoch is then
    `steps` steps, by default as many as all the rows make.

    >>> import feedmill as fm
    >>> [batch["x"].tolist() for batch in Loader(fm.from_arrays(x=range(5)), 2)]
    [[0, 1], [2, 3], [4]]
    >>> rare = fm.from_arrays(label=[0] * 99 + [1])
    >>> [int(batch["label"].sum()) for batch in Loader(rare, 10, balance="label", steps=3)]
    [5, 5, 5]
    """

    batch_sampler = None  # Lightning reads this of whatever has a `sampler`.

    def __init__(
        self,
        dataset: Dataset | Sequence[Dataset],
        batch_size: int,
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        rank: int = _FIRST,
        world_size: int = _ALONE,
        remainder: str | None = None,
        workers: int | None = None,
        processes: bool = False,
        balance: str | None = None,
        weights: Weights | None = None,
        steps: int | None = None,
    ) -> None:
        if shuffle not in (False, True, "blocks"):
            raise ValueError(f"shuffle must be True, False or 'blocks', not {shuffle!r}")
        if remainder not in (None, "keep", "drop", "pad"):
            raise ValueError(f"remainder must be 'keep', 'drop' or 'pad', not {remainder!r}")
        if not isinstance(processes, bool):
            raise TypeError(f"processes is True or False, not {processes!r}; workers= is how many")
        ranks = checked_count("world_size", world_size, 1)
        own = checked_count("rank", rank, 0, ranks - 1)
        self._given_rank = None if rank is _FIRST else own
        self._given_world_size = None if world_size is _ALONE else ranks
        self._batch_size = checked_count("batch_size", batch_size, 1)
        self._remainder = remainder
        self._workers = (
            None if workers is None else checked_count("workers", workers, int(processes))
        )
        self._uses_processes = processes
        self._order = _order_for(
            dataset,
            shuffle,
            checked_count("seed", seed, 0, MASK),
            balance,
            weights,
            steps,
            self._workers,
            processes,
        )
        self._cursor = Cursor(0)
        self._restored: Cursor | None = None
        self._unchecked: State | None = None  # Restored before the ranks were known.
        self._resumption: Resumption | None = None
        self._totals = {"batches": 0, "wait_seconds": 0.0, "read_seconds": 0.0}
        self._map_seconds: Counter[str] = Counter()
        self._made_in = os.getpid()
        if self._knows_ranks():
            warn_of_untold_ranks(*self._ranks())

    def _ranks(self) -> tuple[int | None, int | None]:
        """This process's rank and the number of ranks, or None for what it has not been told."""
        return self._given_rank, self._given_world_size

    def _knows_ranks(self) -> bool:
        """Whether `_ranks` will stay as it is."""
        return True

    def _batching(self) -> Batching:
        rank, world_size = self._ranks()
        remainder = self._remainder or ("keep" if world_size in (None, 1) else "pad")
        return Batching(self._batch_size, rank or 0, world_size or 1, remainder)

    def __len__(self) -> int:
        """The steps of a whole epoch, the same on every rank."""
        return self._order.steps_left(Cursor(0), self._batching())

    @property
    def epoch(self) -> int:
        """The epoch under way or, between passes, the one that comes next."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int, *, step: int | None = None) -> None:
        """Make the next pass this epoch, from its start or from where a restored state stood.

        With `step`, it leaves out the epoch's first `step` batches instead, and does not read them.
        """
        epoch = checked_count("epoch", epoch, 0)
        if step is not None:
            cursor = Cursor(epoch, step=checked_count("step", step, 0))
            self._position(cursor)
            self._restored, self._unchecked, self._resumption = cursor, None, None
        restored = self._restored
        self._cursor = restored if restored and restored.epoch == epoch else Cursor(epoch)

    def _position(self, cursor: Cursor) -> int:
        """A cursor from `set_epoch` has only its step, since the ranks may not be known yet."""
        if cursor.position or not cursor.step:
            return cursor.position
        if cursor.step >= len(self):
            raise ValueError(
                f"step is {cursor.step}, but an epoch has only {len(self)} steps. For a step of "
                "the whole run, take epoch, step = divmod(step, len(loader))"
            )
        return cursor.step * self._batching().stride

    @property
    def sampler(self) -> Sampler:
        """Has this loader's `set_epoch`, which frameworks look for on a DataLoader's sampler."""
        return Sampler(self._set_epoch_for_framework)

    def _set_epoch_for_framework(self, epoch: int) -> None:
        epoch = checked_count("epoch", epoch, 0)
        if self._resumption:
            self._cursor = self._resumption.cursor(epoch, self._order, self._batching())
        else:
            self.set_epoch(epoch)

    def __iter__(self) -> Iterator[Batch]:
        """A pass, which begins at its first `next`: frameworks call `iter` just to probe."""
        asked = time.perf_counter()
        cursor = self._begin_pass()
        totals = self._totals
        with contextlib.closing(self._steps(cursor)) as steps:
            for cursor.position, batch in steps:
                cursor.step += 1
                totals["batches"] += 1
                totals["wait_seconds"] += time.perf_counter() - asked
                yield batch
                del batch  # So that its memory is reused while it is in the processor's cache.
                asked = time.perf_counter()
        if self._cursor is cursor:
            self._cursor = Cursor(cursor.epoch + 1)

    def _is_at_end(self, cursor: Cursor) -> bool:
        return cursor.position > 0 and not self._order.steps_left(cursor, self._batching())

    def _begin_pass(self) -> Cursor:
        world_size = self._batching().world_size
        if self._given_world_size is None or self._made_in != os.getpid():
            refuse_data_loader_workers()
        if not self._knows_ranks():
            warn_of_untold_ranks(*self._ranks())
        if self._unchecked:
            self._order.check_ranks(self._unchecked, world_size)
        if self._cursor.is_in_use:
            if world_size > 1 and not self._is_at_end(self._cursor):
                warn(
                    f"epoch {self.epoch} was left unfinished, and this pass begins the next. If "
                    "only this rank did that, it is now an epoch ahead of the others: call "
                    "loader.set_epoch(n) before each pass."
                )
            self._cursor = Cursor(self.epoch + 1)
        self._cursor.position = self._position(self._cursor)
        self._cursor.is_in_use, self._restored, self._unchecked = True, None, None
        return self._cursor

    @functools.cached_property
    def _plan(self) -> Plan:
        """What the workers run."""
        return self._order.plan

    @functools.cached_property
    def _pace(self) -> Pace:
        is_default = self._workers is None
        return Pace(
            self._plan,
            self._batch_size,
            min(usable_cores(), _MOST_WORKERS_BY_DEFAULT) if is_default else self._workers or 0,
            is_tuned=is_default and not self._uses_processes,
            in_processes=self._uses_processes,
        )

    @functools.cached_property
    def _process_pool(self) -> "ProcessPool":
        from feedmill.pipeline.processes import ProcessPool

        return ProcessPool(self._plan, self._pace.most_workers)

    def _steps(self, cursor: Cursor) -> Steps:
        """The batches from the cursor to its epoch's end. Taking them does not move the cursor."""
        _keep_freed_memory()
        pace, batching = self._pace, self._batching()
        preparer = Preparer(self._plan, batching, self._order.seed, cursor.epoch)
        with contextlib.ExitStack() as stack:
            if self._uses_processes:
                self._order.steps_left(cursor, batching)  # Counts once, for all the processes.
                preparer = stack.enter_context(self._process_pool.serving(preparer))
            jobs = pace.jobs(self._order.tasks(cursor, batching, pace.task_length), preparer)
            results = stack.enter_context(
                contextlib.closing(paced_map(pace.run, jobs, pace.limits))
            )
            stack.callback(preparer.cancel)
            pace.begin_pass()
            asked = time.perf_counter()
            for prepared in results:
                pace.delivered(prepared, time.perf_counter() - asked)
                self._map_seconds.update(prepared.map_seconds)
                self._totals["read_seconds"] += prepared.read_seconds
                for end in prepared.ends[: len(prepared.batches)]:
                    yield end, prepared.batches.popleft()
                if prepared.error:
                    raise prepared.error
                asked = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, after the last batch handed out: small, JSON-able, and the same
        on every rank."""
        cursor = dataclasses.replace(self._cursor, position=self._position(self._cursor))
        return self._order.state(cursor, self._batching()).as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on where `state` was saved, with any batch size and number of ranks.

        Under `shuffle="blocks"`, an epoch must be finished by as many ranks as began it.
        Raises ValueError if it was saved with other data, another seed or another kind of order.
        """
        saved = State.parse(state)
        # On a copy, so that a state that is refused leaves nothing behind.
        order = copy.copy(self._order)
        order.restore(saved)
        if self._knows_ranks():
            order.check_ranks(saved, self._batching().world_size)
        self._order, self._restored, self._unchecked = order, saved.cursor(), saved
        is_done = self._is_at_end(self._restored)
        self._cursor = Cursor(saved.epoch + 1) if is_done else self._restored
        self._resumption = Resumption(saved, self._cursor)

    def stats(self) -> dict[str, Any]:
        """Where the time has gone, over all passes so far.

        `wait_seconds` is how long the caller waited for data. `read_seconds`, and `map_seconds`
        for each step by name, add up the workers' time, which overlaps with the caller's own.
        """
        return self._totals | {
            "workers": self._pace.workers,
            "map_seconds": dict(self._map_seconds),
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_process_pool"}


def _order_for(
    data: Dataset | Sequence[Dataset],
    shuffle: Shuffle,
    seed: int,
    balance: str | None,
    weights: Weights | None,
    steps: int | None,
    workers: int | None,
    processes: bool,
) -> Order:
    steps = None if steps is None else checked_count("steps", steps, 1)
    parts = _parts_of(data, balance, weights, steps)
    plan = plan_of(parts if isinstance(parts, Dataset) else parts.dataset)
    # Processes read for themselves wherever they can seek a row.
    reads = not processes or plan.source.prefers_scan
    if isinstance(parts, Dataset):
        if shuffle == "blocks":
            return BlockOrder(plan, seed, reads)
        return ShuffledOrder(plan, seed) if shuffle else SequentialOrder(plan, seed, workers)
    if shuffle == "blocks":
        return BlockMixture(parts, seed, steps, reads)
    return IndexedMixture(parts, seed, steps, shuffle)


def _parts_of(
    data: Dataset | Sequence[Dataset],
    balance: str | None,
    weights: Weights | None,
    steps: int | None,
) -> Parts | Dataset:
    """The parts of the mixture that these arguments ask for, or else the dataset."""
    if isinstance(data, Dataset):
        if balance is not None:
            return classes_as_parts(data, balance, weights)
        if weights is not None:
            raise ValueError(
                "weights are the shares of parts, not of rows: pass a list of datasets, or name a "
                "column with balance="
            )
        return data if steps is None else datasets_as_parts([data], None)
    given = data if isinstance(data, list | tuple) else [data]
    if not given:
        raise ValueError("a Loader takes a Dataset or a list of them, but this list is empty")
    if others := [item for item in given if not isinstance(item, Dataset)]:
        raise TypeError(
            f"a Loader takes a Dataset or a list of them, not {type(others[0]).__name__}; "
            "make one with feedmill.open(path) or feedmill.from_arrays(...)"
        )
    if balance is not None:
        raise ValueError("balance= takes one dataset; join these with feedmill.concat first")
    return datasets_as_parts(list(data), weights)


@functools.cache
def _keep_freed_memory() -> None:
    """glibc gives freed batches back to the system, and faulting them in again costs as much as
    making them. It keeps up to twice the largest block that it has seen freed, if that was under
    32 MiB (see mallopt(3), M_MMAP_THRESHOLD). This block is never touched, so it costs nothing."""
    np.empty(31 << 20, np.uint8)
