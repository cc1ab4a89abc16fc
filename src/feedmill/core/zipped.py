"""Sources side by side."""

import contextlib
import functools
from collections.abc import Generator, Sequence

import numpy as np

from feedmill.core.columns import Batch
from feedmill.core.source import Chunk, Source, digest, slice_chunk
from feedmill.kernels.codes import Ints


class ZippedSource(Source):
    """The columns of several sources, whose rows belong together by their numbers.

    Where one is shorter, the others' last rows are left out. Of two columns with one name, the
    later counts. The first source has the blocks.
    """

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        self.schema = {name: field for part in parts for name, field in part.schema.items()}
        self._owners = {name: i for i, part in enumerate(parts) for name in part.schema}
        self.prefers_scan = any(part.prefers_scan for part in parts)

    def __len__(self) -> int:
        return min(map(len, self.parts))

    def _parts_with(self, columns: Sequence[str]) -> list[tuple[Source, list[str]]]:
        by_part: dict[int, list[str]] = {}
        for name in columns:
            by_part.setdefault(self._owners[name], []).append(name)
        return [(self.parts[number], own) for number, own in by_part.items()]

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        return _merged(
            [part.take(indices, own) for part, own in self._parts_with(columns)], columns
        )

    def scan(self, start: int, columns: Sequence[str]) -> Generator[Chunk]:
        parts, end = self._parts_with(columns), len(self)
        if not any(part.prefers_scan for part, _ in parts):
            yield from super().scan(start, columns)
            return
        with contextlib.ExitStack() as stack:
            scans = [stack.enter_context(contextlib.closing(p.scan(start, c))) for p, c in parts]
            chunks = [Chunk(0, lambda start, stop: {})] * len(scans)
            while start < end:
                chunks = [c if c.rows else next(s) for c, s in zip(chunks, scans, strict=True)]
                rows = min(end - start, *(chunk.rows for chunk in chunks))
                yield Chunk(rows, functools.partial(_read, chunks, columns))
                chunks = [slice_chunk(chunk, rows, chunk.rows) for chunk in chunks]
                start += rows
            for scan in scans:
                next(scan, None)  # A file is checked at its end.

    def blocks(self) -> Ints:
        return np.append(np.minimum(self.parts[0].blocks()[:-1], len(self)), len(self))

    def file_starts(self) -> Ints:
        return self.parts[0].file_starts()

    def stored_row_size(self) -> int:
        return sum(part.stored_row_size() for part in self.parts)

    def fingerprint(self) -> bytes:
        return digest(*(part.fingerprint() for part in self.parts))

    def origin(self, row: int) -> tuple[str | None, int | None]:
        return self.parts[0].origin(row)


def _merged(batches: Sequence[Batch], columns: Sequence[str]) -> Batch:
    merged = {name: column for batch in batches for name, column in batch.items()}
    return {name: merged[name] for name in columns}


def _read(chunks: Sequence[Chunk], columns: Sequence[str], start: int, stop: int) -> Batch:
    return _merged([chunk.read(start, stop) for chunk in chunks], columns)
