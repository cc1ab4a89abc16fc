"""How much data is looked at for a schema or a summary: all if it is small, or else a sample."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from feedmill.errors import FormatError
from feedmill.formats.shard import Shard
from feedmill.pipeline.workers import ordered_map
from feedmill.storage.compression import peek
from feedmill.storage.files import File, MemoryFile
from feedmill.storage.progress import progress

T = TypeVar("T")
S = TypeVar("S", bound=Shard)

WHOLE_BYTES = 512 << 20
SAMPLE_BYTES = 32 << 20
SAMPLE_FILES = 16
_ASSUMED_RATIO = 4  # How much a compressed file grows when it is unpacked.
_PROBE_BYTES, _MOST_PROBED_BYTES = 256 << 10, 32 << 20


def spread(items: Sequence[T], most: int = SAMPLE_FILES) -> list[T]:
    """Up to `most` items, evenly spaced from the first to the last."""
    count = min(len(items), most)
    return [items[i * (len(items) - 1) // max(1, count - 1)] for i in range(count)]


def is_small(files: Sequence[File]) -> bool:
    """Whether the files are quick to read whole."""
    if not all(file.is_local for file in files):
        return False
    size = sum(file.size for file in files)
    if not WHOLE_BYTES < size * _ASSUMED_RATIO <= WHOLE_BYTES * _ASSUMED_RATIO:
        return size <= WHOLE_BYTES
    return sum(f.size * (_ASSUMED_RATIO if peek(f)[0] else 1) for f in files) <= WHOLE_BYTES


def survey(
    own: Sequence[S],
    others: Sequence[Sequence[S]],
    look: Callable[[S, int | None], T],
    measure: Callable[[S], int] | None = None,
) -> tuple[list[T], bool]:
    """`look(shard, most_bytes)` for the chosen shards, and whether they are only a sample.

    `others` are the shards of the other splits, for formats whose splits should get one schema.
    Damage in those is reported when they are opened. `measure` gives a shard's unpacked size, for
    formats that may compress far better than is assumed.
    """
    groups = [own, *others]
    shards = [shard for group in groups for shard in group]
    is_sample = not is_small([shard.file for shard in shards])
    if measure and not is_sample:
        is_sample = any(size > WHOLE_BYTES for size in itertools.accumulate(map(measure, shards)))
    if is_sample:
        shards = [
            s for group in groups for s in spread([s for s in group if s.file.size] or group[:1])
        ]
    chosen = set(own)

    def look_at(shard: S) -> list[T]:
        try:
            return [look(shard, SAMPLE_BYTES // len(shards) if is_sample else None)]
        except FormatError:
            if shard in chosen:
                raise
            return []

    found = []
    results = ordered_map(look_at, shards, None if len(shards) > 1 else 0)
    with contextlib.closing(results), progress("Finding the schema", len(shards), "files") as step:
        for result in results:
            found += result
            step(1)
    return found, is_sample


def unpacked_size(files: Sequence[File], compression_of: Callable[[File], str | None]) -> int:
    """About how many bytes the files hold, judged by the start of the largest."""
    size, largest = sum(file.size for file in files), max(files, key=lambda file: file.size)
    if compression_of(largest) is None:
        return size
    piece = largest.read(0, _PROBE_BYTES)  # To `peek`, it is just a file that is cut short.
    unpacked = len(peek(MemoryFile(largest.path, piece), _MOST_PROBED_BYTES)[1])
    return size * unpacked // len(piece) if unpacked else size * _ASSUMED_RATIO
