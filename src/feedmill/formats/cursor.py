"""Walking over bytes and noting what each stretch of them means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feedmill.storage.files import File

_SHOWN_BYTES = 16
SHOWN_VALUES = 8


class ByteSpan(NamedTuple):
    offset: int
    size: int
    start: bytes  # The first of its bytes.
    meaning: str
    depth: int  # How many messages it lies inside.


class EndOfBytesError(Exception):
    """A field goes on past the bytes at hand."""


class ByteCursor:
    """`show` gives a value as one short line."""

    def __init__(self, data: bytes, file: File, show: Callable[[object], str]) -> None:
        self.show = show
        self.data = data
        self.file = file
        self.parts: list[ByteSpan] = []
        self.offset = 0
        self._annotated = 0

    @property
    def remaining(self) -> int:
        return len(self.data) - self.offset

    def take(self, size: int) -> bytes:
        if size > self.remaining:
            raise EndOfBytesError
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def annotate(self, meaning: str, depth: int = 0) -> None:
        """Explain what has been taken since the last explanation."""
        first, size = self._annotated, self.offset - self._annotated
        start = self.data[first : first + min(size, _SHOWN_BYTES)]
        self.parts.append(ByteSpan(first, size, start, meaning, depth))
        self._annotated = self.offset


def first_numbers(data: bytes, dtype: str = "u1") -> str:
    return " ".join(map(str, np.frombuffer(data, dtype)[:SHOWN_VALUES]))
