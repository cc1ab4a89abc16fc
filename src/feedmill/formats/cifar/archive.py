"""A compressed tar of CIFAR batches, read into memory in one pass and never extracted."""

import contextlib
import io
import posixpath
import weakref
from collections.abc import Callable, Generator
from typing import Any, cast

import numpy as np

from feedmill.formats.cifar.conventions import METADATA, may_be_batch
from feedmill.kernels.codes import Array, Bytes, view
from feedmill.storage.archives import archive_errors
from feedmill.storage.bombs import check_held
from feedmill.storage.compression import open_stream, peek
from feedmill.storage.files import File
from feedmill.storage.lazy import Lazy
from feedmill.storage.places import SIDECAR_SUFFIX, is_hidden, natural_key
from feedmill.storage.progress import progress

_PIECE_BYTES = 4 << 20
# How far to look for a sign of CIFAR. Every compressed tar that is opened pays for this.
_GLANCE_MEMBERS = 32
_GLANCE_BYTES = 8 << 20


class _Forward:
    """Unpacked content with the little seeking that tarfile needs: forward."""

    def __init__(self, stream: Any, advance: Callable[[int], None]) -> None:
        self._stream = stream
        self._advance = advance
        self._offset = 0
        self.last_read = b""

    def tell(self) -> int:
        return self._offset

    def fill(self, out: Bytes) -> int:
        room, start = view(out), self._offset
        while room and (count := self._stream.readinto(room[:_PIECE_BYTES])):
            room = room[count:]
            self._offset += count
            self._advance(count)
        return self._offset - start

    def read(self, size: int) -> bytes:
        out = bytearray(min(size, _PIECE_BYTES))
        self.last_read = bytes(out[: self.fill(out)])
        return self.last_read

    def seek(self, offset: int) -> None:
        while self._offset < offset and self.read(offset - self._offset):
            pass


def _entries(file: File) -> Generator[tuple[str, Any, _Forward]]:
    """Each member's path and header, with the stream at its content."""
    import tarfile

    with (
        archive_errors(file),
        open_stream(file, peek(file)[0]) as unpacked,
        progress(f"Reading {file.name}", None) as advance,
    ):
        stream = _Forward(unpacked, advance)
        with tarfile.open(fileobj=cast(io.BytesIO, stream), mode="r:") as archive:
            while entry := archive.next():
                yield _inner_path(entry.name), entry, stream
        # tarfile takes a damaged or missing header for the end of the archive.
        if stream.last_read != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"it is cut short or damaged at offset {stream.tell()}")
        while stream.read(_PIECE_BYTES):  # The checksum comes last.
            pass


def _inner_path(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def begins_with(file: File, is_sign: Callable[[str, int, bytes], bool]) -> bool:
    """Whether `is_sign(name, size, first bytes)` holds for one of the first members."""
    with contextlib.closing(_entries(file)) as entries:
        for number, (path, entry, stream) in enumerate(entries):
            head = stream.read(min(entry.size, 4096)) if entry.isreg() else b""
            if head and is_sign(posixpath.basename(path), entry.size, head):
                return True
            if number >= _GLANCE_MEMBERS or stream.tell() + entry.size > _GLANCE_BYTES:
                break
    return False


def _is_wanted(path: str) -> bool:
    name = posixpath.basename(path)
    is_ours = may_be_batch(name) or name in METADATA or name.endswith(SIDECAR_SUFFIX)
    return is_ours and not any(map(is_hidden, path.split("/")))


def _read_members(file: File) -> dict[str, Array]:
    contents: dict[str, Array] = {}
    total = 0
    with contextlib.closing(_entries(file)) as entries:
        for path, entry, stream in entries:
            if entry.islnk() and _inner_path(entry.linkname) in contents:
                contents[path] = contents[_inner_path(entry.linkname)]
            elif entry.isreg() and not entry.issparse() and _is_wanted(path):
                total += entry.size
                check_held(total, file)
                contents[path] = np.empty(entry.size, np.uint8)
                stream.fill(contents[path])  # If it is cut short, so is the next header.
    return contents


class Archive:
    """It pickles without its content, which a copy reads again when it is needed."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._contents: Lazy[dict[str, Array]] = Lazy()
        self._opened: set[str | None] = set()

    @property
    def contents(self) -> dict[str, Array]:
        return self._contents.get(lambda: _read_members(self.file))

    def members(self) -> list[File]:
        return [Member(self, path) for path in sorted(self.contents, key=natural_key)]

    def note_opened(self, split: str | None, split_count: int) -> None:
        """Once each split has been opened, only their Datasets keep the content in memory."""
        self._opened.add(split)
        if len(self._opened) == split_count and _awaited == [self]:
            _awaited.clear()


# Splits are opened one after another, and must not cost a pass each.
_in_use: weakref.WeakValueDictionary[tuple[str, str, str], Archive] = weakref.WeakValueDictionary()
_awaited: list[Archive] = []


def archive_of(file: File) -> Archive:
    key = file.path, file.address, file.version()
    archive = _in_use.get(key)
    if archive is None:
        archive = _in_use[key] = Archive(file)
        _awaited[:] = [archive]
    return archive


class Member(File):
    def __init__(self, archive: Archive, inner_path: str) -> None:
        self.archive = archive
        self._inner_path = inner_path
        self.path = f"{archive.file.path}/{inner_path}"

    @property
    def content(self) -> Array:
        return self.archive.contents[self._inner_path]

    @property
    def address(self) -> str:
        return f"{self.archive.file.address}/{self._inner_path}"

    @property
    def size(self) -> int:
        return len(self.content)

    @property
    def stored_size(self) -> float:
        return min(self.size, self.archive.file.stored_size)

    def version(self) -> str:
        return self.archive.file.version()

    def read_into(self, offset: int, out: Bytes) -> None:
        room = view(out)
        room[:] = view(self.content)[offset : offset + len(room)]

    def siblings(self) -> list[File]:
        folder = posixpath.dirname(self.path)
        return [file for file in self.archive.members() if posixpath.dirname(file.path) == folder]
