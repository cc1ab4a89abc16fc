"""Where random operations get their draws. They repeat with a seed, but are not TensorFlow's."""

import contextlib
import itertools
import random
from collections.abc import Iterator
from contextvars import ContextVar

Streams = dict[tuple[int, int | None], random.Random]  # By an operation's turn and its seed.

_global_seed: int | None = None
_eager_streams: Streams = {}
_unseeded = random.Random()
_in_map: ContextVar[tuple[Streams, Iterator[int]] | None] = ContextVar("in_map", default=None)


def set_seed(seed: int | None) -> None:
    """Make shuffles and random operations repeat from here on."""
    global _global_seed
    _global_seed = seed
    _eager_streams.clear()
    _unseeded.seed(None if seed is None else f"{seed}")


def generator(seed: int | None) -> random.Random:
    """Inside a map each operation has a stream of its own, as in TensorFlow's graphs.

    So two that have the same seed, one for an image and one for its mask, draw alike.
    """
    if seed is None:
        return _unseeded
    streams, turns = _in_map.get() or (_eager_streams, itertools.repeat(0))
    return streams.setdefault((next(turns), seed), random.Random(f"{_global_seed}/{seed}"))


@contextlib.contextmanager
def calling_map(streams: Streams) -> Iterator[None]:
    token = _in_map.set((streams, itertools.count()))
    try:
        yield
    finally:
        _in_map.reset(token)
