"""One tar of samples: its index, and its samples in order."""

import functools
import json
from collections.abc import Collection, Generator

from feedmill.errors import FormatError
from feedmill.formats.diagnosis import describe
from feedmill.formats.shard import Shard
from feedmill.formats.webdataset.samples import (
    LINK,
    SIZE,
    SampleBuilder,
    Samples,
    StoredSamples,
    key_and_field,
)
from feedmill.storage import descriptors
from feedmill.storage.archives import archive_kind
from feedmill.storage.bombs import check_held
from feedmill.storage.cache import CacheEntry
from feedmill.storage.compression import peek
from feedmill.storage.files import File, MemoryFile, UnskippableError
from feedmill.storage.tar import TarReader
from feedmill.storage.unpacked import seekable

_PIECE_BYTES = 2 << 20
_PIECE_SAMPLES = 4096


class TarShard(Shard):
    """It gives samples. The Source decodes them, since one call serves those of many files."""

    sample_size = 0  # In the unpacked tar, if a survey has told.
    _salvaged: Samples | None = None

    @functools.cached_property
    def compression(self) -> str | None:
        return peek(self.file)[0]

    @property
    def prefers_scan(self) -> bool:
        return super().prefers_scan or self.compression is not None

    @property
    def is_streamed(self) -> bool:
        return self.prefers_scan and self._salvaged is None

    @functools.cached_property
    def content(self) -> File:
        """The tar for random access, unpacked if need be."""
        return seekable(self.file, self.compression, up_to_damage=self._salvaged is not None)

    def row_size(self) -> int:
        return self.sample_size or super().row_size()

    def count(self) -> int:
        return self.index().rows

    def index(self) -> Samples:
        """All the samples, from the cache or from a pass over the headers."""
        if self._salvaged is not None:
            return self._salvaged
        samples, damage = self._listed(afresh=False)
        if damage:
            raise damage
        self.confirm(samples.rows)
        return samples

    def recover(self, afresh: bool) -> list[FormatError]:
        """What follows damage is lost, and so is the sample before it, which may lack a field."""
        samples, damage = self._listed(afresh)
        self.length = samples.rows
        if damage is None:
            return []
        if not samples.rows:
            raise damage
        self._salvaged, self.bad_rows = samples, [samples.rows - 1]
        return [damage]

    def _listed(self, afresh: bool) -> tuple[Samples, FormatError | None]:
        entry = CacheEntry([self.file], "samples", version=1)
        stored = self._list() if afresh else bytes(entry.get_or_compute(self._list))
        fault, _, rest = stored.partition(b"\n")
        samples, damage = Samples.from_bytes(rest), None
        if found := json.loads(fault):
            damage = FormatError(found[0], self.file.path, max(0, samples.rows - 1), found[1])
        elif samples.rows:
            check_held(int(samples.table[:, SIZE].max()), self.file)
        return samples, damage

    def _list(self) -> bytes:
        """A line of JSON with any damage that ended the pass, and then the samples."""
        builder, fault = SampleBuilder(self.file.path), None
        places: dict[str, tuple[int, int]] = {}
        follows_links = not self.prefers_scan  # So that a stream and the index give the same.
        with descriptors.kept_open(), TarReader(self.file) as reader:
            try:
                for name, offset, size, link in reader:
                    if link is not None:
                        offset, size = places.get(link, (0, LINK))
                    elif follows_links:
                        places[name] = offset, size
                    if named := key_and_field(name):
                        builder.add(*named, offset, size)
            except UnskippableError:
                raise
            except FormatError as error:
                fault = self._explained(error), error.offset
        return json.dumps(fault).encode() + b"\n" + builder.samples().to_bytes()

    def _explained(self, error: FormatError) -> str:
        if error.offset == 0 and archive_kind(self.file) != "tar":
            return f"this is no tar. {describe(peek(self.file)[1])}"
        return str(error.args[0])

    def pieces(self, start: int, fields: Collection[str] | None) -> Generator[StoredSamples]:
        """The samples from `start` on. Only these fields can be read of them, or else all."""
        if not self.is_streamed:
            yield StoredSamples.of(self.index(), self.content).take(slice(start, None))
            return
        builder, content = SampleBuilder(self.file.path), bytearray()
        last_key, row = None, -1

        def piece() -> StoredSamples:
            return StoredSamples.of(builder.samples(), MemoryFile(self.file.path, content))

        with TarReader(self.file) as reader:
            try:
                for member in reader:
                    if (named := key_and_field(member.name)) is None:
                        continue
                    if named[0] != last_key:
                        last_key, row = named[0], row + 1
                        if len(content) >= _PIECE_BYTES or len(builder) >= _PIECE_SAMPLES:
                            yield piece()
                            builder, content = SampleBuilder(self.file.path), bytearray()
                    if row < start:
                        continue
                    builder.add(*named, len(content), member.size if member.link is None else LINK)
                    if fields is None or named[1] in fields:
                        check_held(len(content) + member.size, self.file)
                        content += reader.read(member)
            except UnskippableError:
                raise
            except FormatError as error:
                if len(builder) > 1:  # The last sample may lack a field.
                    yield piece().take(slice(len(builder) - 1))
                message = self._explained(error)
                raise FormatError(message, error.path, max(0, row), error.offset) from None
        if row + 1 < start:
            self.confirm(row + 1)
        if len(builder):
            yield piece()
