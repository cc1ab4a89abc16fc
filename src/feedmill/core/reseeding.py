"""Seeding Python's, NumPy's and PyTorch's global generators before each row of users' code.

Only a Loader's worker processes turn it on: threads share the generators, and the main process's
are the user's. Resumed runs depend on the seeds, so they must never change.
"""

import contextlib
import random
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

import numpy as np

from feedmill.kernels.codes import Ints
from feedmill.kernels.hashing import GOLDEN, hash_words, mix

Item = TypeVar("Item")

_GLOBAL_SEEDS = 7  # Sets this use of the hash apart from the others.


class _Scope(NamedTuple):
    key: int
    visits: Counter[int] | None  # How many maps have had each row, so that no two draw alike.


_scope: ContextVar[_Scope | None] = ContextVar("reseeding", default=None)


@contextlib.contextmanager
def reseeding(seed: int, epoch: int, *, in_maps: bool) -> Iterator[None]:
    """Turn `reseeded` on, for reading some rows or for running the maps on one batch."""
    key = hash_words(_GLOBAL_SEEDS, seed, epoch, int(in_maps))
    token = _scope.set(_Scope(key, Counter() if in_maps else None))
    try:
        yield
    finally:
        _scope.reset(token)


def is_reseeding() -> bool:
    """Whether users' code should get rows one at a time, through `reseeded`."""
    return _scope.get() is not None


def reseeded(items: Iterable[Item], rows: Ints) -> Iterable[Item]:
    """The items, one for each of these rows. The generators are seeded as each is handed out."""
    scope = _scope.get()
    if scope is None:
        return items
    words = mix(rows.astype(np.uint64) * np.uint64(GOLDEN) + np.uint64(scope.key))
    if scope.visits is not None:
        numbers = rows.tolist()
        words = mix(words + np.array([scope.visits[row] for row in numbers], np.uint64))
        scope.visits.update(set(numbers))
    return _each_seeded(items, words.tolist())


def _each_seeded(items: Iterable[Item], words: list[int]) -> Iterator[Item]:
    # torch.manual_seed would also look for every kind of accelerator, which is slow.
    torch_generator = getattr(sys.modules.get("torch"), "default_generator", None)
    for item, word in zip(items, words, strict=True):
        # NumPy and PyTorch use 32 bits, and would draw alike from the same ones.
        random.seed(word)
        np.random.seed(word >> 32)
        if torch_generator is not None:
            torch_generator.manual_seed(word)
        yield item
