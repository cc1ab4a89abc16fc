"""Reading on past damage: finding every fault in a file, and every record that is intact."""

import json
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from feedmill import kernels
from feedmill.errors import FormatError, RowError
from feedmill.formats.tfrecord.framing import BLOCK_BYTES, Block, Records, read_blocks
from feedmill.kernels.codes import FOOTER_SIZE, HEADER_SIZE, Ints
from feedmill.kernels.wire import masked
from feedmill.storage import cache
from feedmill.storage.compression import open_stream
from feedmill.storage.files import File, UnskippableError
from feedmill.storage.progress import progress
from feedmill.storage.unpacked import seekable

_MOST_CANDIDATES = 4096
_LOOKAHEAD_BYTES = 16 << 20


class Damage(NamedTuple):
    """A file divided at `bounds` into stretches, each an intact record or one of `bad`."""

    bounds: Ints
    bad: list[int]
    problems: list[FormatError]

    def intact(self) -> Ints:
        return np.delete(np.arange(len(self.bounds) - 1, dtype=np.int64), self.bad)


def examine(file: File, compression: str | None) -> Damage:
    """Check every record now."""
    found = _DamageScan()
    with progress(f"Checking {file.name}", None if compression else file.size) as advance:
        for size in found.follow(read_blocks(file, compression)):
            advance(size)
        if found.stopped_by:
            content = seekable(file, compression, up_to_damage=True)
            stream_error = _stream_error(file, compression)
            while found.stopped_by and found.skip_to_next_record(content):
                for size in found.follow(read_blocks(content, None, found.end, found.count)):
                    advance(size)
            if stream_error and not any(p.args[0] == stream_error.args[0] for p in found.problems):
                found.problems.append(stream_error)
    return Damage(np.concatenate([*found.starts, [found.end]]), found.bad, found.problems)


def remembered_damage(file: File, compression: str | None) -> Damage:
    """What `examine` finds, from the cache if the file has not changed."""

    def compute() -> bytes:
        bounds, bad, problems = examine(file, compression)
        notes = json.dumps([bad, [(p.args[0], p.record, p.offset) for p in problems]]).encode()
        return len(notes).to_bytes(8, "little") + notes + bounds.astype("<i8").tobytes()

    stored = cache.CacheEntry([file], "damage", version=1).get_or_compute(compute)
    end = 8 + int.from_bytes(stored[:8], "little")
    bad, notes = json.loads(bytes(stored[8:end]))
    problems = [FormatError(message, file.path, *place) for message, *place in notes]
    return Damage(np.frombuffer(stored[end:], "<i8").astype(np.int64), bad, problems)


def _stream_error(file: File, compression: str | None) -> FormatError | None:
    try:
        with open_stream(file, compression) as stream:
            while compression and stream.read(BLOCK_BYTES):
                pass
    except UnskippableError:
        raise
    except FormatError as error:
        return error
    return None


class _DamageScan:
    def __init__(self) -> None:
        self.starts: list[Ints] = []
        self.bad: list[int] = []
        self.problems: list[FormatError] = []
        self.count = 0
        self.end = 0
        self.stopped_by: FormatError | None = None

    def follow(self, blocks: Generator[Block]) -> Iterator[int]:
        """Take in records until the end or a broken frame. Yields the bytes passed."""
        self.stopped_by = None
        try:
            for block in blocks:
                self._check(block)
                yield block.end() - self.end
                self.starts.append(block.offsets())
                self.count += block.size
                self.end = block.end()
        except UnskippableError:
            raise
        except FormatError as error:
            self.stopped_by = error

    def _check(self, block: Block) -> None:
        at = 0
        while at < block.size:
            try:
                block.records.part(slice(at, None)).check()
                return
            except RowError as error:
                self.bad.append(block.first + at + error.row)
                self.problems.append(FormatError(*block.placed(error, at).args))
                at += error.row + 1

    def skip_to_next_record(self, content: File) -> bool:
        """Mark the stretch where reading stopped as bad. Returns whether anything follows it."""
        assert self.stopped_by
        if self.bad and self.bad[-1] == self.count - 1:
            # Bytes may be missing from the bad record before, so the next may begin inside it.
            start = int(self.starts[-1][-1])
            following = _next_record(content, start)
            if following < self.end:
                self.end = following
                return True
        self.problems.append(self.stopped_by)
        if self.end < content.size:
            self.bad.append(self.count)
            self.starts.append(np.array([self.end], np.int64))
            self.count += 1
            self.end = _next_record(content, self.end)
        return self.end < content.size


def _headers(content: File, offset: int) -> Iterator[int]:
    while offset + HEADER_SIZE <= content.size:
        window, at = content.read(offset, BLOCK_BYTES + HEADER_SIZE - 1), -1
        while (at := kernels.run.find_header(window, at + 1)) >= 0:
            yield offset + at
        offset += BLOCK_BYTES


def _next_record(content: File, damaged: int) -> int:
    """Where the record after the damaged one begins, or else where the file ends.

    A payload may hold records of its own. So a place that the damaged record's payload checksum
    vouches for beats the first sound header.
    """
    first = next(_headers(content, damaged + 1), content.size)
    window = content.read(damaged, _LOOKAHEAD_BYTES)
    at, crc, summed = first - damaged, 0, HEADER_SIZE
    for _ in range(_MOST_CANDIDATES):
        if summed <= at - FOOTER_SIZE and at <= len(window):
            crc = kernels.run.crc32c(window[summed : at - FOOTER_SIZE], crc)
            summed = at - FOOTER_SIZE
            if masked(crc) == int.from_bytes(window[summed:at], "little"):
                return damaged + at
        if at >= len(window):
            break
        at = kernels.run.find_header(window, at + 1) % (len(window) + 1)
    return first


def intact_records(content: File, damage: Damage) -> Generator[Records]:
    """The intact records of a seekable file, a few megabytes at a time, with their frames."""
    is_intact = np.ones(len(damage.bounds) - 1, bool)
    is_intact[damage.bad] = False
    for first, stop in np.flatnonzero(np.diff(is_intact, prepend=False, append=False)).reshape(
        -1, 2
    ):
        while first < stop:
            fitting = int(np.searchsorted(damage.bounds, damage.bounds[first] + BLOCK_BYTES))
            bounds = damage.bounds[first : min(fitting, stop) + 1]
            buffer = np.empty(bounds[-1] - bounds[0], np.uint8)
            content.read_into(int(bounds[0]), buffer)
            records = Records.framed(buffer, bounds - bounds[0])
            records.check()
            yield records
            first += len(bounds) - 1
