"""An object in a store as a File, pinned to the version that was first seen."""

import errno
import functools
import os
from collections.abc import Callable
from typing import BinaryIO, cast

from feedmill.errors import warn
from feedmill.kernels.codes import Bytes, view
from feedmill.storage.cache import THIS_RUN_ONLY
from feedmill.storage.files import File, LocalFile, changed_error, is_plain_name
from feedmill.storage.lazy import Lazy
from feedmill.storage.remote.store import RemoteListing, ReplacedError, Stat, Store
from feedmill.storage.remote.stream import HEAD_BYTES, PIECE_BYTES, ReadAhead
from feedmill.storage.unpacked import seekable

_SCATTERED_READS = 100  # Fewer are a look at some rows, and no way of training.


class RemoteFolder:
    """What is known about the objects under one prefix, so that nothing is asked twice."""

    def __init__(self, store: Store, key: str) -> None:
        self.store = store
        self.key = key  # Empty, or with a slash at the end.
        self._known: Lazy[dict[str, RemoteFile | None]] = Lazy()
        self._listed: Lazy[list[RemoteFile] | None] = Lazy()

    def file(self, name: str) -> "RemoteFile | None":
        known = self._known.get(dict)
        if name not in known and self._listed.peek() is None:
            stat = self.store.stat(self.key + name)
            known[name] = RemoteFile(self, name, stat) if stat else None
        return known.get(name)

    def files(self, listing: RemoteListing | None = None) -> "list[RemoteFile] | None":
        """All of them, if the store tells. A `listing` that is at hand saves the request."""

        def ask() -> list[RemoteFile] | None:
            found = listing or self.store.listing(self.key)
            if found is None or not found.files:
                return None
            names = {key[len(self.key) :]: stat for key, stat in found.files.items()}
            return [self.expected_file(name, stat) for name, stat in names.items()]

        return self._listed.get(ask)

    def expected_file(self, name: str, stat: Stat | None = None) -> "RemoteFile":
        """A file that should be there. If it is not, its first use says so."""
        known = self._known.get(dict)
        file = known[name] = known.get(name) or RemoteFile(self, name, stat)
        return file


class RemoteFile(File):
    is_local = False

    def __init__(self, folder: RemoteFolder, name: str, stat: Stat | None) -> None:
        self._folder = folder
        self._store = folder.store
        self._key = folder.key + name
        self._stat = stat
        self._check: Callable[[File], None] | None = None
        self._copy: LocalFile | None = None
        self._copy_size: int | None = None
        self._unique = ""
        self.path = self._store.path(self._key)

    @property
    def address(self) -> str:
        is_decoded = self._stat and self._stat.is_gzip_encoded
        return self._store.address(self._key) + "#decoded" * bool(is_decoded)

    def _pinned(self) -> Stat:
        if self._stat is None:
            self._stat = self._store.stat(self._key)
        if self._stat is None:
            raise FileNotFoundError(errno.ENOENT, "No such object", self.path)
        return self._stat

    @property
    def size(self) -> int:
        size = _content_size(self._pinned())
        return self._downloaded().size if size is None else size

    @property
    def known_size(self) -> int | None:
        return _content_size(self._stat) if self._stat else None

    @property
    def stored_size(self) -> float:
        return self._pinned().size if self._pinned().is_gzip_encoded else self.size

    def version(self) -> str:
        stat = self._pinned()
        if stat.tag and stat.shows_cuts:
            return f"{stat.size} {stat.tag}"
        if not self._unique:
            self._unique = os.urandom(16).hex()  # Nothing derived earlier can be trusted.
            warn(
                f"{self._store.url.root} sends neither ETag nor Last-Modified, so only a change of "
                "a file's size would be noticed, and nothing is cached between runs."
                if stat.shows_cuts
                else f"{self.path} is sent without its length, so a download that is cut short "
                "would not be noticed, and nothing is cached between runs. To be sure of it, "
                "download and check the file yourself."
            )
        return f"{THIS_RUN_ONLY} {self._unique}"

    def check_before_reading(self, check: Callable[[File], None]) -> None:
        self._check = check

    def _run_check(self) -> None:
        if check := self._check:
            unchecked = RemoteFile(self._folder, self.name, self._pinned())
            unchecked._unique = self._unique
            if not _is_read_in_place(self._pinned()):
                unchecked._copy = self._downloaded()
            check(unchecked)
            self._check = None

    def _fetch(self, start: int, stop: int) -> bytes:
        try:
            return self._store.fetch(self._key, self._pinned(), start, stop)
        except ReplacedError:
            raise changed_error(self) from None

    def _range(self, start: int, stop: int) -> bytes:
        return _head(self)[start:stop] if stop <= HEAD_BYTES else self._fetch(start, stop)

    def read_into(self, offset: int, out: Bytes) -> None:
        room = view(out)
        self._run_check()
        if copy := self.on_disk():
            copy.read_into(offset, room)
        elif len(room) > PIECE_BYTES:
            with ReadAhead(self._range, offset + len(room)) as stream:
                stream.seek(offset)
                stream.readinto(room)
        elif room:
            room[:] = self._range(offset, offset + len(room))

    def stream(self) -> BinaryIO:
        self._run_check()
        if copy := self.on_disk():
            return copy.stream()
        return cast(BinaryIO, ReadAhead(self._range, self.size))

    def on_disk(self) -> LocalFile | None:
        if _is_read_in_place(self._pinned()):
            return None
        self._run_check()
        return self._downloaded()

    def _downloaded(self) -> LocalFile:
        from feedmill.storage.remote.download import downloaded

        if self._copy is not None and self._copy.is_unchanged():
            return self._copy
        stat = self._pinned()
        if stat.is_gzip_encoded:
            stored = RemoteFile(self._folder, self.name, stat._replace(is_gzip_encoded=False))
            copy = cast(LocalFile, seekable(stored, "gzip").on_disk())
        else:
            copy = downloaded(self, self._store, self._key, stat)
        if self._copy_size not in (None, copy.size):
            raise changed_error(self)
        self._copy, self._copy_size = copy, copy.size
        return copy

    def note_scattered_read(self) -> None:
        self._store.scattered_reads += 1
        if self._store.scattered_reads == _SCATTERED_READS:
            warn(
                f"random access to {self.path} costs a request for each record. Read in order, "
                'use Loader(..., shuffle="blocks"), or copy the data to a local disk.'
            )

    def sibling(self, name: str) -> File | None:
        try:
            return self._folder.file(name) if is_plain_name(name) else None
        except PermissionError:  # What a store says of a missing key to those who may not list.
            return None

    def siblings(self) -> list[File]:
        try:
            return list(self._folder.files() or [self])
        except PermissionError:
            return [self]


def _content_size(stat: Stat) -> int | None:
    return None if stat.size < 0 or stat.is_gzip_encoded else stat.size


def _is_read_in_place(stat: Stat) -> bool:
    return stat.has_ranges and not stat.is_gzip_encoded


@functools.lru_cache(maxsize=64)
def _head(file: RemoteFile) -> bytes:
    """Telling the format and the compression looks at a file's start many times."""
    return file._fetch(0, min(HEAD_BYTES, file.size))
