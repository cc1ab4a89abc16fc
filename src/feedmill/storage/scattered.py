"""Many small reads where each is a request: neighbours are joined, and several run at once."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from feedmill.kernels.codes import Array, Bytes, Ints, view

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16
_GAP_BYTES = 16 << 10  # Fetching so much for nothing is cheaper than another request.
_SPAN_BYTES = 4 << 20
_SMALL_BYTES = 1 << 20


class _Readable(Protocol):
    """The part of a File that is used here."""

    @property
    def size(self) -> int: ...

    def read_into(self, offset: int, out: Bytes) -> None: ...

    def note_scattered_read(self) -> None: ...


def in_parallel(request: Callable[[T], object], items: Sequence[T]) -> None:
    """Make a request for each item. After a failure, no more are begun."""
    if len(items) < 2:
        for item in items:
            request(item)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "feedmill-request") as pool:
        for first in range(0, len(items), 1024):
            for _ in pool.map(request, items[first : first + 1024]):
                pass


def read_scattered(
    files: Sequence[_Readable], which: Ints, offsets: Ints, sizes: Ints, out: Array, targets: Ints
) -> None:
    """`read_ranges` for remote files."""
    order = np.lexsort((offsets, which))
    spans: list[_Span] = []
    for number, *part in np.stack([which, offsets, sizes, targets], 1)[order].tolist():
        if not spans or not spans[-1].reaches(files[number], part[0]):
            spans.append(_Span(files[number], part[0]))
        spans[-1].add(*part)
    for span in spans:
        # Where a record is a whole file, no other way of reading would save the request.
        wanted = sum(size for _, size, _ in span.parts)
        is_sparse = len(span.parts) == 1 or wanted < (span.stop - span.start) // 2
        if is_sparse and wanted < min(span.file.size // 2, _SMALL_BYTES):
            span.file.note_scattered_read()
    in_parallel(lambda span: span.read(view(out)), spans)


class _Span:
    def __init__(self, file: _Readable, start: int) -> None:
        self.file = file
        self.start = self.stop = start
        self.parts: list[tuple[int, int, int]] = []

    def reaches(self, file: _Readable, offset: int) -> bool:
        is_near = offset <= self.stop + _GAP_BYTES and offset < self.start + _SPAN_BYTES
        return file is self.file and is_near

    def add(self, offset: int, size: int, target: int) -> None:
        self.parts.append((offset - self.start, size, target))
        self.stop = max(self.stop, offset + size)

    def read(self, out: memoryview) -> None:
        data = memoryview(bytearray(self.stop - self.start))
        self.file.read_into(self.start, data)
        for offset, size, target in self.parts:
            out[target : target + size] = data[offset : offset + size]
