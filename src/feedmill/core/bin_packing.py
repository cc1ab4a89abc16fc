"""Which rows, or pieces of rows, go into each packed row. Only their lengths matter here.

Loader states count packed rows, so what the same lengths give must never change.
"""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from feedmill.core.ragged import ragged
from feedmill.kernels.codes import Array, Ints, offsets_of

_CUT_WINDOW_VALUES = 1 << 18
_WHOLE_WINDOW_VALUES = 1 << 21
_FEWEST_WINDOW_BINS = 512  # A window's last bin is half empty, which then costs a thousandth.


class Pieces(NamedTuple):
    """Runs of values, in the order in which they fill some packed rows. None is empty."""

    places: Ints  # Which of those packed rows each goes into.
    rows: Ints
    starts: Ints
    counts: Ints
    row_lengths: Ints


class PackingWindow(NamedTuple):
    """Consecutive packed rows, and the consecutive rows that hold all their values."""

    packed: range
    rows: range


class Packing(ABC):
    is_local = True  # Whether the windows are small, so that the rows can be read in order.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def pieces(self, indices: Ints) -> Pieces: ...

    @abstractmethod
    def windows(self, start: int) -> Iterator[PackingWindow]:
        """The packed rows from `start` on."""

    @abstractmethod
    def first_after(self, rows: Ints) -> Ints:
        """For each row, the first packed row whose window needs none before it."""


def compact(numbers: Array) -> Array:
    """The numbers in the smallest type that holds them, since there is one for every row."""
    highest = int(numbers.max(initial=0))
    return numbers.astype(np.min_scalar_type(highest) if highest < 2**32 else np.int64, copy=False)


def _ranges(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """The numbers of all the ranges, and which range each is from."""
    counts = stops - starts
    owners = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(owners)) + (starts - offsets_of(counts)[:-1])[owners], owners


class CutPacking(Packing):
    """Rows end to end, cut every `length` values."""

    def __init__(self, lengths: Array, length: int) -> None:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
        self._offsets, self._total, self._length = compact(offsets), int(offsets[-1]), length

    def __len__(self) -> int:
        return -(-self._total // self._length)

    def _rows_between(self, low: Ints, high: Ints) -> tuple[Ints, Ints]:
        # With another type, NumPy would convert all the offsets for each search.
        low, high = (np.minimum(x, self._total).astype(self._offsets.dtype) for x in (low, high))
        return self._offsets.searchsorted(low, "right") - 1, self._offsets.searchsorted(high)

    def pieces(self, indices: Ints) -> Pieces:
        low = indices * self._length
        rows, places = _ranges(*self._rows_between(low, low + self._length))
        begin, end = (self._offsets[at].astype(np.int64) for at in (rows, rows + 1))
        first = np.maximum(low[places], begin)
        counts = np.minimum(low[places] + self._length, end) - first
        return Pieces(*(x[counts > 0] for x in (places, rows, first - begin, counts, end - begin)))

    def windows(self, start: int) -> Iterator[PackingWindow]:
        step = max(1, _CUT_WINDOW_VALUES // self._length)
        edges = np.append(np.arange(start, len(self), step), len(self))
        rows = self._rows_between(edges[:-1] * self._length, edges[1:] * self._length)
        for packed, first, stop in zip(pairwise(edges.tolist()), *rows, strict=True):
            yield PackingWindow(range(*packed), range(first, stop))

    def first_after(self, rows: Ints) -> Ints:
        return -(-self._offsets[rows].astype(np.int64) // self._length)


class WholePacking(Packing):
    """Whole rows, fitted into bins of `length` values among their neighbours.

    Neighbours of one length, as in sorted data, fit badly. Then all rows are fitted at once.
    """

    def __init__(self, lengths: Array, length: int) -> None:
        self._lengths = lengths
        ends = np.cumsum(lengths, dtype=np.int64)
        total = int(ends[-1]) if len(ends) else 0
        count = max(1, total // max(_WHOLE_WINDOW_VALUES, _FEWEST_WINDOW_BINS * length))
        inner = ends.searchsorted(np.arange(1, count) * (total // count), "right")
        del ends
        windows = [0, *inner.tolist(), len(lengths)]
        fitted = [_fit(lengths, first, stop, length) for first, stop in pairwise(windows)]
        bins = sum(len(sizes) for _, sizes in fitted)
        if count > 1 and 100 * total < 99 * bins * length:
            at_once = _fit(lengths, 0, len(lengths), length)
            if 100 * len(at_once[1]) < 99 * bins:
                windows, fitted, self.is_local = [0, len(lengths)], [at_once], False
        self._order = np.concatenate([order for order, _ in fitted])
        self._offsets = compact(
            offsets_of(np.concatenate([sizes for _, sizes in fitted], dtype=np.int64))
        )
        self._window_rows = np.array(windows)
        self._window_bins = offsets_of(np.array([len(sizes) for _, sizes in fitted], np.int64))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def pieces(self, indices: Ints) -> Pieces:
        bounds = (self._offsets[at].astype(np.int64) for at in (indices, indices + 1))
        at, places = _ranges(*bounds)
        rows = self._order[at].astype(np.int64)
        counts = self._lengths[rows].astype(np.int64)
        return Pieces(places, rows, np.zeros_like(rows), counts, counts)

    def windows(self, start: int) -> Iterator[PackingWindow]:
        bins, rows = pairwise(self._window_bins.tolist()), pairwise(self._window_rows.tolist())
        for (first, stop), own in zip(bins, rows, strict=True):
            if stop > max(first, start):
                yield PackingWindow(range(max(first, start), stop), range(*own))

    def first_after(self, rows: Ints) -> Ints:
        return self._window_bins[self._window_rows.searchsorted(rows)]


def _fit(lengths: Array, first: int, stop: int, capacity: int) -> tuple[Array, Array]:
    """Some rows' numbers, bin by bin, and how many rows each bin has."""
    own = lengths[first:stop]
    by_length = np.argsort(own, kind="stable")[np.count_nonzero(own == 0) :]
    items, sizes = _first_fit_decreasing(*np.unique(own[by_length], return_counts=True), capacity)
    order = np.empty(len(by_length), np.int64)
    order[np.argsort(np.array(items, own.dtype), kind="stable")] = first + by_length
    # The bins come longest first, which a reader in order would notice, so each goes back to
    # where its longest row stood.
    bins = ragged(order, offsets_of(np.array(sizes, np.int64)))
    bins = bins[np.argsort(order[bins.offsets[:-1]])]
    return compact(np.asarray(bins.values)), compact(bins.lengths)


def _first_fit_decreasing(
    distinct: Array, tally: Ints, capacity: int
) -> tuple[list[int], list[int]]:
    """The items' lengths, bin by bin, and how many items each bin has.

    Each bin takes the longest items that still fit. The same bin is then repeated for as long as
    the items last, so the work grows with the number of distinct lengths.
    """
    lengths, counts = distinct.tolist(), tally.tolist()
    items: list[int] = []
    sizes: list[int] = []
    while lengths:
        free, at, repeats, chosen = capacity, len(lengths), counts[-1], []
        while (at := bisect.bisect_right(lengths, free, 0, at) - 1) >= 0:
            copies = min(counts[at], free // lengths[at])
            free -= copies * lengths[at]
            repeats = min(repeats, counts[at] // copies)
            chosen.append((at, copies))
        contents = []
        for at, copies in chosen:
            contents += [lengths[at]] * copies
            counts[at] -= copies * repeats
            if not counts[at]:
                del lengths[at], counts[at]
        items += contents * repeats
        sizes += [len(contents)] * repeats
    return items, sizes
