"""The order of `shuffle="blocks"`, which needs only reading in order. It must never change.

The blocks are permuted and laid end to end, and each rank takes a contiguous share of that line.
It reads several of its blocks side by side, a window of rows at a time, and shuffles each window.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from feedmill.core.columns import Batch, row_count
from feedmill.core.plan import Plan
from feedmill.core.source import Chunk, Source, digest, regroup
from feedmill.kernels.codes import Ints, offsets_of
from feedmill.kernels.hashing import hash_words
from feedmill.pipeline.batching import Batching
from feedmill.pipeline.order import Order, TaskLength, other_data_error, short_hex, shuffled
from feedmill.pipeline.state import Cursor, State
from feedmill.pipeline.tasks import Task, pick
from feedmill.pipeline.windows import WINDOW_BYTES, BlockReader, shuffled_window
from feedmill.pipeline.workers import in_background

SIDE_BY_SIDE = 16
_FEWEST_BLOCKS = 1024  # Where any row can be sought, larger blocks are cut up to mix better.
_BLOCKS, _WINDOWS = 4, 5  # Set these uses of the hash apart from the others.


class Window(NamedTuple):
    rows: Ints  # Their numbers in the source.
    chunk: Chunk


class Share(NamedTuple):
    """One rank's part of the line of blocks, from `start` to `stop`, in one epoch."""

    seed: int
    epoch: int
    rank: int
    start: int
    stop: int


class Blocks:
    """A source's blocks: its own, or those cut into smaller ones.

    Without `reads`, the windows have only the rows' numbers.
    """

    def __init__(
        self,
        source: Source,
        columns: Sequence[str],
        are_cut: bool,
        reads: bool,
        side_by_side: int | None = None,
    ) -> None:
        self._reads = reads
        self._side_by_side = side_by_side or SIDE_BY_SIDE
        # Cut blocks of a source that prefers scans come from a saved state. Either it was saved on
        # a local copy, or by the first release, which then read this source by row number.
        by_scan = source.prefers_scan and (not are_cut or source.former_prefers_scan)
        self.reader = BlockReader(source, columns, by_scan)
        step = max(1, -(-len(source) // _FEWEST_BLOCKS))
        cuts = np.arange(0, len(source) if are_cut else 0, step)
        self._bounds = np.union1d(source.blocks(), cuts)  # Ends with the length; none is empty.
        self.description = self._bounds.astype("<i8").tobytes()

    def _groups(self, share: Share) -> list[Ints]:
        """The (first row, length) of the rank's blocks, grouped as they are read side by side."""
        bounds, count = self._bounds, len(self._bounds) - 1
        order = shuffled(np.arange(count), count, hash_words(_BLOCKS, share.seed), share.epoch)
        line = offsets_of(np.diff(bounds)[order])
        own = np.clip(line, share.start, share.stop)
        blocks = np.stack([bounds[order] + own[:-1] - line[:-1], np.diff(own)], axis=1)
        blocks = blocks[blocks[:, 1] > 0]
        return np.array_split(blocks, -(-len(blocks) // self._side_by_side)) if len(blocks) else []

    def windows(self, share: Share, window_rows: int, skip: int) -> Generator[Window]:
        """The rank's rows after the first `skip`."""
        # A remote file is waited for, not computed, so each has a thread.
        start: Any = in_background if self.reader.by_scan and self._reads else contextlib.closing
        passed = 0
        for group in self._groups(share):
            firsts, lengths = group.T
            total = int(lengths.sum())
            count = -(-total // window_rows)
            # Axes: (windows + 1, blocks).
            cuts = firsts + lengths * np.arange(count + 1)[:, None] // count
            edges = passed + (cuts - firsts).sum(axis=1)
            passed += total
            if passed <= skip:
                continue
            first = max(0, int(np.searchsorted(edges, skip, "right")) - 1)
            cuts, edges = cuts[first:], edges[first:].tolist()
            with contextlib.ExitStack() as stack:
                streams = [
                    stack.enter_context(start(self.reader.pieces(c))) for c in cuts.T.tolist()
                ]
                for (starts, stops), (begin, end) in zip(
                    pairwise(cuts), pairwise(edges), strict=True
                ):
                    if begin == end:
                        continue
                    key = hash_words(_WINDOWS, share.seed, share.rank, begin)
                    positions = np.arange(max(0, skip - begin), end - begin)
                    order = shuffled(positions, end - begin, key, share.epoch)
                    rows = np.concatenate(list(map(np.arange, starts, stops)))
                    pieces = _next_rows(streams, (stops - starts).tolist())
                    unread = Chunk(len(order), lambda start, stop: {})
                    yield Window(
                        rows[order], shuffled_window(pieces, order) if self._reads else unread
                    )


def _next_rows(streams: Sequence[Iterator[Batch]], counts: Sequence[int]) -> Iterator[Batch]:
    for stream, count in zip(streams, counts, strict=True):
        while count:
            piece = next(stream)
            count -= row_count(piece)
            yield piece


class BlockOrder(Order):
    name = "blocks"

    def __init__(self, plan: Plan, seed: int, reads: bool) -> None:
        super().__init__(plan, seed)
        self._reads = reads

    @functools.cached_property
    def _blocks(self) -> Blocks:
        source = self.plan.source
        return Blocks(source, self.plan.columns, not source.prefers_scan, self._reads)

    @functools.cached_property
    def _window_rows(self) -> int:
        return max(SIDE_BY_SIDE, self._blocks.reader.rows_within(WINDOW_BYTES))

    def fingerprint(self) -> str:
        return short_hex(digest(self._data_fingerprint, self._blocks.description))

    def state(self, cursor: Cursor, batching: Batching) -> State:
        return dataclasses.replace(super().state(cursor, batching), window_rows=self._window_rows)

    def _adopt(self, saved: State) -> None:
        # A local file's blocks are cut and a remote one's are not. The fingerprint tells which.
        source = self.plan.source
        for data in self._accepted_data_fingerprints():
            for are_cut in (not source.prefers_scan, source.prefers_scan):
                blocks = Blocks(source, self.plan.columns, are_cut, self._reads)
                if short_hex(digest(data, blocks.description)) == saved.fingerprint:
                    self._blocks, self._window_rows = blocks, saved.window_rows
                    return
        raise other_data_error()

    def check_ranks(self, saved: State, world_size: int) -> None:
        if saved.world_size != world_size and 0 < saved.position < len(self.plan.source):
            raise ValueError(
                f"the state was saved inside an epoch on {saved.world_size} ranks, and under "
                "shuffle='blocks' only as many can finish it; or start an epoch with set_epoch()"
            )

    def tasks(self, cursor: Cursor, batching: Batching, length: TaskLength) -> Generator[Task]:
        """Every rank has handed out an equal part of the cursor's position."""
        position, total = cursor.position, len(self.plan.source)
        size, steps = batching.batch_size, batching.steps(position, total)
        each, more = divmod(total, batching.world_size)
        start, stop = (r * each + min(r, more) for r in (batching.rank, batching.rank + 1))
        share = Share(self.seed, cursor.epoch, batching.rank, start, stop)
        windows = self._blocks.windows(share, self._window_rows, position // batching.world_size)
        numbers = np.empty(0, np.int64)

        def chunks() -> Generator[Chunk]:
            nonlocal numbers
            with in_background(windows) as ready:
                for rows, chunk in ready:
                    numbers = np.concatenate([numbers, rows])
                    yield chunk

        with contextlib.closing(chunks()) as mixed:
            regrouped = regroup(mixed, size, lambda: min(length(), steps))
            while steps:
                chunk = next(regrouped, None)
                count = max(1, chunk.rows // size if chunk else 0)
                ends = [min(total, end) for end in batching.ends(position, count)]
                rows, numbers = np.split(numbers, [chunk.rows if chunk else 0])
                if chunk and chunk.rows >= size:
                    yield Task(rows, ends, chunk.read)
                else:
                    yield self._last_task(batching, chunk, rows, ends)
                position, steps = ends[-1], steps - count

    def _last_task(
        self, batching: Batching, chunk: Chunk | None, rows: Ints, ends: list[int]
    ) -> Task:
        """A rank's short last batch. One with no row of its own is padded with the first of all."""
        valid = np.arange(batching.batch_size) < len(rows)
        count = batching.batch_size if batching.remainder == "pad" else len(rows)
        if chunk is None:
            [first] = self._blocks.reader.pieces([0, 1])
            chunk, rows = Chunk(1, lambda start, stop: first), np.zeros(1, np.int64)
        places = np.arange(count) % len(rows)
        return Task(rows[places], ends, functools.partial(pick, chunk, places), valid)
