"""The orders of a mixture: one endless stream, of which each epoch takes the next steps.

Each part is a stream of its own permutations, its cycles. `Schedule` says whose turn it is at each
position. Saved states depend on all of it, so it must never change.
"""

import contextlib
import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Generator, Iterator
from itertools import pairwise

import numpy as np

from feedmill.core.columns import Batch, join_batches, take_batch
from feedmill.core.dataset import plan_of
from feedmill.core.source import Chunk, digest, slice_chunk
from feedmill.errors import warn
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.kernels.hashing import hash_words
from feedmill.pipeline.batching import Batching
from feedmill.pipeline.blocks import SIDE_BY_SIDE, Blocks, Share, Window
from feedmill.pipeline.order import Order, TaskLength, other_data_error, short_hex, shuffled
from feedmill.pipeline.parts import Parts
from feedmill.pipeline.schedule import Schedule
from feedmill.pipeline.state import Cursor, State
from feedmill.pipeline.tasks import Repeats, Task
from feedmill.pipeline.windows import WINDOW_BYTES

_PARTS = 9  # Sets this use of the hash apart from the others.
_FULL_SIZE_PARTS = 4  # More parts than this divide so many parts' blocks and windows among them.
_MANY_CLASSES = 16


class _Mixture(Order):
    def __init__(self, parts: Parts, seed: int, steps: int | None) -> None:
        super().__init__(plan_of(parts.dataset), seed)
        self._parts = parts
        self._sizes = np.diff(parts.bounds)
        self._schedule = Schedule(parts.shares, seed)
        self._steps = steps
        # A restored cursor and its epoch's offset. The epochs before may have had any length.
        self._origin = Cursor(0), 0

    @abstractmethod
    def _stream(self, start: int, batching: Batching, counts: Iterator[int]) -> Generator[Task]:
        """From the stream's position `start` on, a task of so many steps for each count."""

    def _seed_of(self, part: int) -> int:
        """A part that is alone has the permutations that its dataset's epochs would have."""
        return hash_words(_PARTS, self.seed, part) if len(self._sizes) > 1 else self.seed

    def steps_left(self, cursor: Cursor, batching: Batching) -> int:
        if self._steps is None:
            return super().steps_left(cursor, batching)
        return max(0, self._steps - cursor.step)

    def _offset(self, epoch: int, batching: Batching) -> int:
        """The stream's position at which an epoch begins."""
        origin, offset = self._origin
        steps = self.steps_left(Cursor(epoch), batching)
        if epoch <= origin.epoch:
            return offset if epoch == origin.epoch else epoch * steps * batching.stride
        later = self.steps_left(origin, batching) + (epoch - origin.epoch - 1) * steps
        return offset + origin.position + later * batching.stride

    def tasks(self, cursor: Cursor, batching: Batching, length: TaskLength) -> Generator[Task]:
        position, left = cursor.position, self.steps_left(cursor, batching)
        start = self._offset(cursor.epoch, batching) + position
        counts = iter(lambda: min(length(), left), 0)
        with contextlib.closing(self._stream(start, batching, counts)) as tasks:
            for task in tasks:
                count = len(task.rows) // batching.batch_size
                yield task._replace(ends=batching.ends(position, count))
                position, left = position + count * batching.stride, left - count

    @functools.cached_property
    def _data_fingerprint(self) -> bytes:
        return digest(self.plan.source.fingerprint(), self._parts.fingerprint())

    def _accepted_data_fingerprints(self) -> Iterator[bytes]:
        yield self._data_fingerprint

    @functools.cached_property
    def _weights(self) -> str:
        return short_hex(digest(self._parts.shares.astype("<f8").tobytes()))

    def state(self, cursor: Cursor, batching: Batching) -> State:
        return dataclasses.replace(
            super().state(cursor, batching),
            parts=len(self._sizes),
            weights=self._weights,
            step=cursor.step,
            offset=self._offset(cursor.epoch, batching),
        )

    def restore(self, saved: State) -> None:
        self._check_options(saved)
        if not saved.parts:
            raise ValueError(
                "the state was saved without balance=, weights=, steps= or a list of datasets, "
                "which make another order; make the loader as the first was made"
            )
        if saved.parts != len(self._sizes):
            raise ValueError(
                f"the state was saved with {saved.parts} parts, but this loader has "
                f"{len(self._sizes)}; pass the same datasets or balance="
            )
        if saved.weights != self._weights:
            raise ValueError(
                "the state was saved with other weights; pass the same, or start the new mixture "
                "at an epoch with set_epoch()"
            )
        self._adopt(saved)
        self._origin = saved.cursor(), saved.offset


class IndexedMixture(_Mixture):
    """Reads by row number. Its stream is the same whatever the ranks and the batch size."""

    def __init__(self, parts: Parts, seed: int, steps: int | None, shuffle: bool) -> None:
        super().__init__(parts, seed, steps)
        self.name = "shuffled" if shuffle else "sequential"

    def _stream(self, start: int, batching: Batching, counts: Iterator[int]) -> Generator[Task]:
        for count in counts:
            positions = batching.whole_steps(start, count)
            parts, turns = self._schedule.at(positions)
            cycles, places = np.divmod(turns, self._sizes[parts])
            if self.name == "shuffled":
                places = self._permuted(parts, cycles, places)
            yield Task(self._parts.rows(parts, places), (), repeats=Repeats(positions, cycles))
            start += count * batching.stride

    def _permuted(self, parts: Ints, cycles: Ints, places: Ints) -> Ints:
        order = np.argsort(parts, kind="stable")
        parts, cycles, places = parts[order], cycles[order], places[order]
        firsts = np.flatnonzero(np.diff(parts, prepend=-1) | np.diff(cycles, prepend=-1))
        edges = pairwise([*firsts.tolist(), len(order)])
        groups = zip(edges, parts[firsts].tolist(), cycles[firsts].tolist(), strict=True)
        permuted = np.empty_like(places)
        permuted[order] = np.concatenate(
            [
                shuffled(places[a:b], int(self._sizes[part]), self._seed_of(part), cycle)
                for (a, b), part, cycle in groups
            ]
        )
        return permuted


class BlockMixture(_Mixture):
    """Reads in order. Every rank follows the same schedule through its own share of each part."""

    name = "blocks"

    def __init__(self, parts: Parts, seed: int, steps: int | None, reads: bool) -> None:
        super().__init__(parts, seed, steps)
        # A class's rows lie apart, so where they can be sought the workers read them by number.
        self._reads = reads and (parts.members is None or self.plan.source.prefers_scan)
        self._sources = [parts.source(part) for part in range(len(self._sizes))]
        self._scale = min(1, _FULL_SIZE_PARTS / len(self._sizes))
        self._cut([not source.prefers_scan for source in self._sources])
        is_costly = parts.members is not None and self.plan.source.prefers_scan
        if is_costly and len(self._sizes) > _MANY_CLASSES:
            warn(
                f"under shuffle='blocks' each of the {len(self._sizes)} classes reads through the "
                "data by itself. Use shuffle=True, or store the classes apart and mix those."
            )

    def _cut(self, are_cut: list[bool]) -> None:
        side_by_side = max(1, int(SIDE_BY_SIDE * self._scale))
        self._are_cut = are_cut
        self._blocks = [
            Blocks(source, self.plan.columns, is_cut, self._reads, None if is_cut else side_by_side)
            for source, is_cut in zip(self._sources, are_cut, strict=True)
        ]

    @functools.cached_property
    def _window_rows(self) -> int:
        size = int(WINDOW_BYTES * self._scale)
        measured = self._blocks if self._parts.members is None else self._blocks[:1]
        return max(1, min(blocks.reader.rows_within(size) for blocks in measured))

    def fingerprint(self) -> str:
        return short_hex(digest(self._data_fingerprint, *(b.description for b in self._blocks)))

    def state(self, cursor: Cursor, batching: Batching) -> State:
        return dataclasses.replace(super().state(cursor, batching), window_rows=self._window_rows)

    def _adopt(self, saved: State) -> None:
        # As in `BlockOrder`, the state may have been saved where all parts were local, or remote.
        own = self._are_cut
        for are_cut in (own, [True] * len(own), [False] * len(own)):
            self._cut(are_cut)
            if self.fingerprint() == saved.fingerprint:
                self._window_rows = saved.window_rows
                return
        raise other_data_error()

    def check_ranks(self, saved: State, world_size: int) -> None:
        if saved.world_size != world_size and saved.offset + saved.position:
            raise ValueError(
                f"the state was saved on {saved.world_size} ranks, and under shuffle='blocks' only "
                "as many can go on with a mixture; or start an epoch with set_epoch()"
            )

    def _stream(self, start: int, batching: Batching, counts: Iterator[int]) -> Generator[Task]:
        at = start // batching.world_size
        streams: dict[int, _PartStream] = {}
        with contextlib.ExitStack() as stack:
            for count in counts:
                stop = at + count * batching.batch_size
                parts, turns = self._schedule.at(np.arange(at, stop))
                used, firsts, amounts = (a.tolist() for a in np.unique(parts, True, False, True))
                rows, chunks = [], []
                for part, first, amount in zip(used, firsts, amounts, strict=True):
                    if part not in streams:
                        windows = self._windows(part, int(turns[first]), batching)
                        streams[part] = _PartStream(
                            stack.enter_context(contextlib.closing(windows))
                        )
                    for window in streams[part].next_rows(amount):
                        rows.append(self._parts.rows(part, window.rows))
                        chunks.append(window.chunk)
                order = np.argsort(np.argsort(parts, kind="stable"))
                positions = np.arange(at, stop) * batching.world_size + batching.rank
                cycles = (turns * batching.world_size + batching.rank) // self._sizes[parts]
                read = _interleaved(chunks, order).read if self._reads else None
                yield Task(np.concatenate(rows)[order], (), read, None, Repeats(positions, cycles))
                at = stop

    def _windows(self, part: int, turn: int, batching: Batching) -> Generator[Window]:
        """A rank's rows of a part, from one of its turns on and without end.

        The ranks take the part's rows in rotation, which says how many of each cycle are whose.
        """
        size, rank, ranks = int(self._sizes[part]), batching.rank, batching.world_size
        while True:
            cycle = (turn * ranks + rank) // size
            before, after = (
                (rows + ranks - 1 - np.arange(ranks)) // ranks
                for rows in (cycle * size, (cycle + 1) * size)
            )
            start, stop = offsets_of(after - before)[rank : rank + 2].tolist()
            share = Share(self._seed_of(part), cycle, rank, start, stop)
            yield from self._blocks[part].windows(
                share, self._window_rows, turn - int(before[rank])
            )
            turn = int(after[rank])


class _PartStream:
    def __init__(self, windows: Iterator[Window]) -> None:
        self._windows = windows
        self._window = next(windows)
        self._at = 0

    def next_rows(self, count: int) -> Iterator[Window]:
        while count:
            if self._at == len(self._window.rows):
                self._window, self._at = next(self._windows), 0
            rows, chunk = self._window
            start, self._at = self._at, min(len(rows), self._at + count)
            count -= self._at - start
            yield Window(rows[start : self._at], slice_chunk(chunk, start, self._at))


def _interleaved(chunks: list[Chunk], order: Ints) -> Chunk:
    """The rows of all the chunks, in this order. They are read once, when first asked for."""

    @functools.cache
    def joined() -> Batch:
        return join_batches([chunk.read(0, chunk.rows) for chunk in chunks])

    return Chunk(len(order), lambda start, stop: take_batch(joined(), order[start:stop]))
