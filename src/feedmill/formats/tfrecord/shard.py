"""One file of a TFRecord collection: its records in order, their number and their offsets."""

import contextlib
import functools
from collections.abc import Generator

import numpy as np

from feedmill.errors import FormatError
from feedmill.formats.tfrecord import framing
from feedmill.formats.tfrecord.framing import ANYWHERE, Block, Grid, Records
from feedmill.formats.tfrecord.recovery import Damage, intact_records, remembered_damage
from feedmill.kernels.codes import Ints
from feedmill.storage import cache
from feedmill.storage.files import File
from feedmill.storage.unpacked import has_unpacked_copy, seekable


class Shard:
    """`declared` is the number of records that the metadata file `declared_by` promises."""

    def __init__(self, file: File, declared: int | None = None, declared_by: str = "") -> None:
        self.file = file
        self.count = declared
        self._declared_by = declared_by
        self.damage: Damage | None = None

    @functools.cached_property
    def compression(self) -> str | None:
        return framing.compression_of(self.file)

    @functools.cached_property
    def content(self) -> File:
        """The records for random access, unpacked if need be."""
        return seekable(self.file, self.compression, up_to_damage=self.damage is not None)

    def needs_unpacking(self) -> bool:
        return self.content is not self.file and not has_unpacked_copy(self.file)

    def tolerate_damage(self) -> list[FormatError]:
        """Check the whole file. From now on each damaged stretch counts as one record."""
        damage = remembered_damage(self.file, self.compression)
        problems, count = damage.problems, len(damage.bounds) - 1
        if problems:
            self.damage = damage
        else:
            problems = [error] if (error := self.miscount(count)) else []
        self.count = count
        return problems

    def miscount(self, count: int) -> FormatError | None:
        if self.count in (None, count):
            return None
        return FormatError(
            f"the file has {count:,} records, but {self._declared_by or 'an earlier pass'} says "
            f"{self.count:,}, so it was cut short, added to or replaced. Restore it, or open it "
            'with on_error="skip" to take the records that are there.',
            self.file.path,
            count,
        )

    def _confirm(self, count: int) -> None:
        if error := self.miscount(count):
            raise error
        self.count = count

    def blocks(self, start: int = 0, grid: Grid = ANYWHERE) -> Generator[Block]:
        """The records in order, from the block that holds record `start`."""
        # Seeking needs the index, and building that would fetch a remote file whole.
        can_seek = start and self.file.is_local and self.file.is_seekable and not self.compression
        offset, count = (int(self.bounds()[start]), start) if can_seek else (0, 0)
        blocks = framing.read_blocks(self.file, self.compression, offset, count, grid)
        with contextlib.closing(blocks):
            for block in blocks:
                count += block.size
                # Surplus records lead on to the error, also in a scan that would stop early.
                if count > start and (self.count is None or count <= self.count):
                    yield block
        self._confirm(count)

    def sound_records(self) -> Generator[Records]:
        """The checked records in order, less any damage that is tolerated."""
        if self.damage:
            yield from intact_records(self.content, self.damage)
            return
        with contextlib.closing(self.blocks()) as blocks:
            yield from map(Block.checked, blocks)

    def bounds(self) -> Ints:
        """The offset of each record and of the end, from the cache or from a pass over the file."""
        if self.damage:
            return self.damage.bounds
        entry = cache.CacheEntry([self.file], "index", version=1)
        bounds = np.frombuffer(entry.get_or_compute(self._index), "<i8")
        self._confirm(len(bounds) - 1)
        return bounds

    def _index(self) -> bytearray:
        offsets, end = bytearray(), 0
        for block in framing.read_blocks(self.file, self.compression):
            offsets += block.offsets().astype("<i8").tobytes()
            end = block.end()
        offsets += end.to_bytes(8, "little")
        return offsets
