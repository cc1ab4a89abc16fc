"""A Source in memory that behaves like a compressed file."""

import numpy as np

from feedmill.core.in_memory import ArraySource
from feedmill.core.source import Chunk


class Stream(ArraySource):
    """Like a compressed file: it is read in chunks, and notes what is asked of it."""

    prefers_scan = True

    def __init__(self, batch, schema=None):
        super().__init__(batch, schema)
        self.asked = []

    def known_length(self):
        return None

    def take(self, indices, columns):
        self.asked.append(("take", *columns))
        return super().take(indices, columns)

    def scan(self, start, columns):
        self.asked.append(("scan", *columns))
        for at in range(start, len(self), 70):
            yield Chunk(
                min(70, len(self) - at),
                lambda a, b, at=at: ArraySource.take(self, np.arange(at + a, at + b), columns),
            )

    def blocks(self):
        return np.append(np.arange(0, len(self), 700), len(self))
