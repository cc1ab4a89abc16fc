"""One file of Examples, and for a TFRecord its records in order, their number and offsets."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Generator

import numpy as np

from feedmill.errors import FormatError
from feedmill.formats.shard import Shard
from feedmill.formats.tfrecord import framing
from feedmill.formats.tfrecord.framing import ANYWHERE, BatchStarts, Block, Records
from feedmill.formats.tfrecord.recovery import Damage, examine, intact_records, remembered_damage
from feedmill.formats.tfrecord.survey import ExampleSurvey
from feedmill.kernels.codes import FRAME_SIZE, Ints
from feedmill.storage import cache
from feedmill.storage.files import File
from feedmill.storage.unpacked import has_unpacked_copy, seekable


class ExampleShard(Shard, ABC):
    """It gives records. The Source decodes them, since one call serves those of many files."""

    _record_size = 0

    @abstractmethod
    def sound_records(self) -> Generator[Records]:
        """The checked records in order, less any damage that is skipped."""

    def survey(self, most_bytes: int | None) -> ExampleSurvey:
        """What the records hold: all of them, or about so many bytes."""

        def compute() -> bytes:
            survey = ExampleSurvey()
            with contextlib.closing(self.sound_records()) as blocks:
                for records in blocks:
                    survey.add(records)
                    if most_bytes is not None and survey.bytes >= most_bytes:
                        break
            return survey.to_bytes()

        kind = f"survey-{most_bytes or 'all'}{'-intact' * self.is_damaged}"
        entry = cache.CacheEntry([self.file], kind, version=2)
        survey = ExampleSurvey.from_bytes(bytes(entry.get_or_compute(compute)))
        count = survey.examples + survey.others
        if self.length is None and (most_bytes is None or survey.bytes < most_bytes):
            self.length = count  # It saw them all, so `len` needs no pass.
        self._record_size = count and survey.bytes // count + FRAME_SIZE
        return survey


class RecordShard(ExampleShard):
    damage: Damage | None = None

    @functools.cached_property
    def compression(self) -> str | None:
        return framing.compression_of(self.file)

    @property
    def prefers_scan(self) -> bool:
        return super().prefers_scan or self.compression is not None

    @functools.cached_property
    def content(self) -> File:
        """The records for random access, unpacked if need be."""
        return seekable(self.file, self.compression, up_to_damage=self.damage is not None)

    def needs_unpacking(self) -> bool:
        return self.content is not self.file and not has_unpacked_copy(self.file)

    def recover(self, afresh: bool) -> list[FormatError]:
        """Each damaged stretch counts as one record."""
        damage = (examine if afresh else remembered_damage)(self.file, self.compression)
        self.length = len(damage.bounds) - 1
        if damage.problems:
            self.damage, self.bad_rows = damage, damage.bad
        return damage.problems

    def blocks(self, start: int = 0, grid: BatchStarts = ANYWHERE) -> Generator[Block]:
        """The records in order, from the block that holds record `start`."""
        # Seeking needs the index, and building that would fetch a remote file whole.
        offset, first = (
            (int(self.bounds()[start]), start) if start and not self.prefers_scan else (0, 0)
        )
        blocks = framing.read_blocks(self.file, self.compression, offset, first, grid)
        with contextlib.closing(blocks):
            yield from (block for block in blocks if block.first + block.size > start)

    def sound_records(self) -> Generator[Records]:
        if self.damage:
            yield from intact_records(self.content, self.damage)
            return
        count = 0
        with contextlib.closing(self.blocks()) as blocks:
            for block in blocks:
                yield block.checked()
                count += block.size
        self.confirm(count)

    def count(self) -> int:
        return len(self.bounds()) - 1

    def index_entry(self) -> cache.CacheEntry:
        return cache.CacheEntry([self.file], "index", version=1)

    def bounds(self) -> Ints:
        """The offset of each record and of the end, from the cache or from a pass over the file."""
        if self.damage:
            return self.damage.bounds
        bounds = np.frombuffer(self.index_entry().get_or_compute(self._index), "<i8")
        self.confirm(len(bounds) - 1)
        return bounds

    def _index(self) -> bytearray:
        offsets, end = bytearray(), 0
        for block in framing.read_blocks(self.file, self.compression):
            offsets += block.offsets().astype("<i8").tobytes()
            end = block.end()
        offsets += end.to_bytes(8, "little")
        return offsets

    def row_size(self) -> int:
        if not (self._record_size or self.length):
            with contextlib.suppress(FormatError), contextlib.closing(self.blocks()) as blocks:
                return next((block.end() // block.size for block in blocks), 0)
        return self._record_size or super().row_size()
