"""Random access to compressed data, through a copy that is unpacked once into the cache."""

import errno
import os
import shutil

from feedmill.errors import FormatError
from feedmill.kernels.codes import Bytes
from feedmill.storage import cache
from feedmill.storage.compression import open_stream
from feedmill.storage.drafts import Draft, Sink
from feedmill.storage.files import File, LocalFile, UnskippableError
from feedmill.storage.progress import progress

_PIECE_BYTES = 1 << 20


def seekable(
    file: File, compression: str | None, *, up_to_damage: bool = False, expected_size: int = 0
) -> File:
    """The file's unpacked content as a File. Any unpacking waits for the first use.

    With `up_to_damage`, a damaged stream gives what comes before the damage, not an error.
    `expected_size` lets a copy that would not fit on the disk be refused before it is begun.
    """
    if compression is None and file.is_seekable:
        return file
    return _UnpackedFile(file, compression, up_to_damage, expected_size)


def as_local(file: File, compression: str | None) -> LocalFile:
    """The unpacked content as a file on disk, for a library that takes only a path."""
    own = None if compression else file.on_disk()
    return own or _UnpackedFile(file, compression, False, 0 if compression else file.size).on_disk()


def has_unpacked_copy(file: File) -> bool:
    return os.path.exists(_entry(file, up_to_damage=False).path)


def _entry(file: File, up_to_damage: bool) -> cache.CacheEntry:
    return cache.CacheEntry([file], "salvaged" if up_to_damage else "unpacked", version=1)


def check_room(size: int, what: str) -> None:
    """Refuse beforehand to put `size` bytes in a cache whose disk cannot hold them."""
    folder = cache.writable_folder("derived")
    free = shutil.disk_usage(folder).free
    if size > free:
        raise OSError(
            errno.ENOSPC,
            f"Random access to {what} needs an unpacked copy of at least {size:,} bytes, but the "
            f"cache in {folder} has {free:,} free. Read in order, use "
            'Loader(..., shuffle="blocks"), or point FEEDMILL_CACHE at a larger disk',
        )


class _UnpackedFile(File):
    def __init__(
        self, packed: File, compression: str | None, up_to_damage: bool, expected_size: int
    ) -> None:
        self.path = packed.path
        self._packed = packed
        self._compression = compression
        self._up_to_damage = up_to_damage
        self._expected_size = expected_size
        self._copy: LocalFile | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return _UnpackedFile, (
            self._packed,
            self._compression,
            self._up_to_damage,
            self._expected_size,
        )

    @property
    def address(self) -> str:
        return f"{self._packed.address}/unpacked"

    @property
    def size(self) -> int:
        return (self._copy or self.on_disk()).size

    @property
    def stored_size(self) -> float:
        return self._packed.stored_size

    def version(self) -> str:
        return self._packed.version()

    def read_into(self, offset: int, out: Bytes) -> None:
        self.on_disk().read_into(offset, out)

    def on_disk(self) -> LocalFile:
        # Looked for on every read, since the cache may have been cleared and even refilled.
        if self._copy is None or not self._copy.is_unchanged():
            self._copy = _entry(self._packed, self._up_to_damage).file(self._unpack)
        return self._copy

    def _unpack(self, draft: Draft) -> None:
        check_room(self._expected_size, self.path)
        with (
            Sink(draft) as sink,
            open_stream(self._packed, self._compression) as stream,
            progress(f"Unpacking {self.name}", None) as advance,
        ):
            try:
                while piece := stream.read(_PIECE_BYTES):
                    check_room(len(piece), self.path)
                    sink.write(piece)
                    advance(len(piece))
            except FormatError as error:
                if not self._up_to_damage or isinstance(error, UnskippableError):
                    raise
            sink.finish()
