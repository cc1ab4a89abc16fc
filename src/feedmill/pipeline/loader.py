"""`Loader`: epochs of batches, on any number of threads and ranks, resumable exactly."""

import contextlib
import functools
import os
import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.dataset import Dataset, plan_of
from feedmill.core.source import digest
from feedmill.core.values import checked_count
from feedmill.errors import warn
from feedmill.kernels.codes import Ints
from feedmill.kernels.hashing import MASK
from feedmill.pipeline import blocks
from feedmill.pipeline.order import Layout, shuffled
from feedmill.pipeline.runs import Preparer, Run, indexed_runs, scanned_runs
from feedmill.pipeline.state import State
from feedmill.pipeline.workers import default_workers, ordered_map


class _Default(int):
    """A default that can be told from the same number when a caller passes it."""


_FIRST, _ALONE = _Default(0), _Default(1)


@dataclass
class _Cursor:
    """Where a loader stands. A pass moves the one that it began with, and no other."""

    epoch: int
    position: int = 0
    is_taken: bool = False  # A pass has begun here, so the next one belongs to the next epoch.


class Loader:
    """Batches of a dataset. Each `for` over a loader is the next epoch.

    `shuffle=True` permutes all rows, by `seed` and the epoch alone. `shuffle="blocks"` mixes
    less, but only reads in order, which suits remote and large compressed data. Of `world_size`
    processes, each passes its own `rank` and gets its own share. `remainder` says what becomes of
    a short last batch: "keep" it (the default on one rank), "drop" it, or "pad" it with repeated
    rows (the default on several), which adds the boolean column `_valid` to every batch. `workers`
    threads prepare batches ahead; the batches never depend on their number.

    >>> import feedmill as fm
    >>> [batch["x"].tolist() for batch in Loader(fm.from_arrays(x=range(5)), 2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        shuffle: bool | Literal["blocks"] = False,
        seed: int = 0,
        rank: int = _FIRST,
        world_size: int = _ALONE,
        remainder: str | None = None,
        workers: int | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"a Loader takes a Dataset, not {type(dataset).__name__}; "
                "make one with feedmill.open(path) or feedmill.from_arrays(...)"
            )
        if shuffle not in (False, True, "blocks"):
            raise ValueError(f"shuffle must be True, False or 'blocks', not {shuffle!r}")
        if remainder not in (None, "keep", "drop", "pad"):
            raise ValueError(f"remainder must be 'keep', 'drop' or 'pad', not {remainder!r}")
        ranks = checked_count("world_size", world_size, 1)
        self._dataset = dataset
        self._order = "blocks" if shuffle == "blocks" else "shuffled" if shuffle else "sequential"
        self._seed = checked_count("seed", seed, 0, MASK)
        self._layout = Layout(
            checked_count("batch_size", batch_size, 1),
            checked_count("rank", rank, 0, ranks - 1),
            ranks,
            remainder or ("keep" if ranks == 1 else "pad"),
        )
        self._workers = (
            default_workers() if workers is None else checked_count("workers", workers, 0)
        )
        self._cursor = _Cursor(0)
        self._restored: _Cursor | None = None
        self._totals: Counter[str] = Counter()
        self._map_seconds: Counter[str] = Counter()
        _warn_of_untold_ranks(rank, world_size)

    def __len__(self) -> int:
        """The steps of a whole epoch, the same on every rank."""
        return self._layout.steps(0, len(self._dataset))

    @property
    def epoch(self) -> int:
        """The epoch under way or, between passes, the one that comes next."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch, from its start or from where a restored state stood."""
        epoch = checked_count("epoch", epoch, 0)
        restored = self._restored
        self._cursor = restored if restored and restored.epoch == epoch else _Cursor(epoch)

    def __iter__(self) -> Iterator[Batch]:
        return self._next_pass()

    def _is_at_end(self, position: int) -> bool:
        return position > 0 and not self._layout.steps(position, len(self._dataset))

    def _next_pass(self) -> Generator[Batch]:
        if self._cursor.is_taken:
            if self._layout.world_size > 1 and not self._is_at_end(self._cursor.position):
                warn(
                    f"epoch {self.epoch} was left unfinished, and this pass begins the next. If "
                    "only this rank did that, it is now an epoch ahead of the others: call "
                    "loader.set_epoch(n) before each pass."
                )
            self._cursor = _Cursor(self.epoch + 1)
        self._cursor.is_taken, self._restored = True, None
        return self._pass(self._cursor)

    def _runs(self, cursor: _Cursor, preparer: Preparer) -> Generator[Run]:
        plan, layout, start = plan_of(self._dataset), self._layout, cursor.position
        if self._order == "blocks":
            share = blocks.Share(layout, self._seed, cursor.epoch, self._window_rows)
            return blocks.block_runs(plan, share, start, preparer.run_length)
        if self._order == "sequential" and layout.world_size == 1:
            return scanned_runs(plan, layout, start, preparer.run_length)
        length = len(self._dataset)

        def rows_at(positions: Ints) -> Ints:
            if self._order == "sequential":
                return positions
            return shuffled(positions, length, self._seed, cursor.epoch)

        return indexed_runs(plan, layout, start, rows_at, preparer.run_length)

    def _pass(self, cursor: _Cursor) -> Generator[Batch]:
        asked = time.perf_counter()
        _keep_freed_memory()
        preparer = Preparer(plan_of(self._dataset), self._layout, self._seed, cursor.epoch)
        runs = ordered_map(preparer, self._runs(cursor, preparer), self._workers)
        totals: Any = self._totals
        with contextlib.closing(runs):
            try:
                for run in runs:
                    totals["wait_seconds"] += time.perf_counter() - asked
                    totals["read_seconds"] += run.read_seconds
                    self._map_seconds.update(run.map_seconds)
                    # Each batch is let go of at once, so that its memory is reused while cached.
                    for end in run.ends[: len(run.batches)]:
                        cursor.position = end
                        totals["batches"] += 1
                        yield run.batches.popleft()
                    if run.error:
                        raise run.error
                    asked = time.perf_counter()
            finally:
                preparer.is_wanted = False
        if self._cursor is cursor:
            self._cursor = _Cursor(cursor.epoch + 1)

    @functools.cached_property
    def _fingerprint(self) -> str:
        source = plan_of(self._dataset).source
        fingerprint = source.fingerprint()
        if self._order == "blocks":  # The same files have other blocks when they are remote.
            fingerprint = digest(fingerprint, blocks.block_bounds(source).astype("<i8").tobytes())
        return fingerprint.hex()[:32]

    @functools.cached_property
    def _window_rows(self) -> int:
        return blocks.window_rows(plan_of(self._dataset)) if self._order == "blocks" else 0

    def _state(self) -> State:
        cursor, world_size = self._cursor, self._layout.world_size
        return State(
            self._order,
            self._seed,
            cursor.epoch,
            cursor.position,
            world_size,
            self._fingerprint,
            self._window_rows,
        )

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, after the last batch handed out: small, JSON-able, and the same
        on every rank."""
        return self._state().as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on where `state` was saved, with any batch size and number of ranks.

        Under `shuffle="blocks"`, an epoch must be finished by as many ranks as began it.
        Raises ValueError if it was saved with other data, another seed or another kind of order.
        """
        saved = State.parse(state)
        self._state().check_continues(saved)
        length = len(self._dataset) if saved.position else 0
        if saved.position > length:
            raise ValueError(
                f"the state stands at row {saved.position}, but there are only {length}"
            )
        is_midway = 0 < saved.position < length
        if saved.order == "blocks" and is_midway and saved.world_size != self._layout.world_size:
            raise ValueError(
                f"the state was saved inside an epoch on {saved.world_size} ranks, and under "
                "shuffle='blocks' only as many can finish it; or start an epoch with set_epoch()"
            )
        self._window_rows = saved.window_rows
        self._restored = _Cursor(saved.epoch, saved.position)
        is_done = self._is_at_end(saved.position)
        self._cursor = _Cursor(saved.epoch + 1) if is_done else self._restored

    def stats(self) -> dict[str, Any]:
        """Where the time has gone, over all passes so far.

        `wait_seconds` is how long the caller waited for data. `read_seconds`, and `map_seconds`
        for each step by name, add up the workers' time, which overlaps with the caller's own.
        """
        return {
            "batches": self._totals["batches"],
            "workers": self._workers,
            "wait_seconds": float(self._totals["wait_seconds"]),
            "read_seconds": float(self._totals["read_seconds"]),
            "map_seconds": dict(self._map_seconds),
        }


@functools.cache
def _keep_freed_memory() -> None:
    """glibc gives freed batches back to the system, and faulting them in again costs as much as
    making them. It keeps up to twice the largest block that it has seen freed, if that was under
    32 MiB (see mallopt(3), M_MMAP_THRESHOLD). This block is never touched, so it costs nothing."""
    np.empty(31 << 20, np.uint8)


def _warn_of_untold_ranks(rank: int, world_size: int) -> None:
    announced_rank, announced_size = (os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE"))
    if world_size is _ALONE and announced_size.isdecimal() and int(announced_size) > 1:
        warn(
            f"WORLD_SIZE is {announced_size}, but this Loader was not told, so every rank will "
            "read every row. Pass rank= and world_size= (world_size=1 if that is what you want), "
            "or make a feedmill.torch.Loader after init_process_group()."
        )
    elif rank is _FIRST and world_size > 1 and announced_rank.isdecimal() and int(announced_rank):
        warn(
            f"RANK is {announced_rank}, but this Loader was not told, so it will read the rows "
            "of rank 0. Pass rank= too."
        )
