"""Whose turn it is at each position of a mixture. Saved states depend on it: never change it."""

import heapq
from fractions import Fraction

import numpy as np

from feedmill.kernels.codes import Array, Ints
from feedmill.kernels.hashing import GOLDEN, hash_words, mix

_TURNS = 8  # Sets this use of the hash apart from the others.
_LARGEST_DENOMINATOR = 2**31  # Products of two such numbers fit in 64 bits.


class Schedule:
    """The parts are the leaves of a Huffman tree, and each fork deals its turns to two branches.

    If the lighter branch is due p of every q turns, they are cut into p stretches as even as can
    be, and it gets one turn of each. So a fork is never a whole turn off. A part feels the forks
    above it ever less, by half for every two levels, so it is never four turns off. The turn within
    a stretch is drawn at random: a fixed pattern could fall in step with the ranks, and give each
    of them one part alone.
    """

    def __init__(self, shares: Array, seed: int) -> None:
        self._part_count = len(shares)  # Nodes with lower numbers are parts, the others forks.
        heap = sorted((Fraction(s), part) for part, s in enumerate(shares.tolist()) if s)
        forks: list[tuple[int, int, int, int]] = []
        while len(heap) > 1:
            (light, lighter), (heavy, heavier) = heapq.heappop(heap), heapq.heappop(heap)
            due = (light / (light + heavy)).limit_denominator(_LARGEST_DENOMINATOR)
            due = max(due, Fraction(1, _LARGEST_DENOMINATOR))
            heapq.heappush(heap, (light + heavy, len(shares) + len(forks)))
            forks.append((due.numerator, due.denominator, lighter, heavier))
        self._root = heap[0][1]
        self._forks = np.array(forks, np.int64).reshape(-1, 4).T
        self._keys = np.array([hash_words(_TURNS, seed, n) for n in range(len(forks))], np.uint64)

    def at(self, positions: Ints) -> tuple[Ints, Ints]:
        """The part at each position, and how many turns it has had before."""
        nodes, turns = np.full(len(positions), self._root, np.int64), positions.astype(np.int64)
        while len(open_ := np.flatnonzero(nodes >= self._part_count)):
            forks, turn = nodes[open_] - self._part_count, turns[open_]
            p, q, lighter, heavier = self._forks[:, forks]
            periods, within = np.divmod(turn, q)
            stretch = within * p // q
            start, stop = -(-stretch * q // p), -(-(stretch + 1) * q // p)
            earlier = periods * p + stretch  # The lighter branch's turns in earlier stretches.
            words = mix(earlier.astype(np.uint64) * np.uint64(GOLDEN) + self._keys[forks])
            drawn = start + (words >> np.uint64(1)).astype(np.int64) % (stop - start)
            nodes[open_] = np.where(within == drawn, lighter, heavier)
            turns[open_] = np.where(within == drawn, earlier, turn - earlier - (within > drawn))
        return nodes, turns
