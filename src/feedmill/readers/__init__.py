"""Decorators for data that only comes as a stream, with the signatures of PaddlePaddle's.

A reader is a function with no arguments that returns a fresh iterable. Each decorator also takes
a list, a Dataset or a generator, and what it returns can be both called and iterated.

>>> list(batch(firstn(range(100), 5), 2))
[[0, 1], [2, 3], [4]]
"""

from feedmill.readers.decorators import (
    ComposeNotAligned,
    batch,
    cache,
    chain,
    compose,
    firstn,
    map_readers,
    shuffle,
)
from feedmill.readers.processes import multiprocess_reader
from feedmill.readers.threads import buffered, xmap_readers

__all__ = [
    "ComposeNotAligned",
    "batch",
    "buffered",
    "cache",
    "chain",
    "compose",
    "firstn",
    "map_readers",
    "multiprocess_reader",
    "shuffle",
    "xmap_readers",
]
