"""`File`, the one way to read bytes, whether they lie on disk, in an archive or elsewhere."""

import contextlib
import hashlib
import io
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, cast

import numpy as np

from feedmill import kernels
from feedmill.errors import FormatError
from feedmill.kernels import codes
from feedmill.kernels.codes import Array, Bytes, Ints, view
from feedmill.storage import descriptors
from feedmill.storage.scattered import read_scattered

_SAMPLE_BYTES = 4096


def is_plain_name(name: str) -> bool:
    """Whether a name, which may come from a sidecar, stays inside its folder."""
    return name == os.path.basename(name) and name not in ("", os.curdir, os.pardir)


class File(ABC):
    """One version of a file's bytes. It is picklable, holds nothing open, and is thread-safe.

    Once the file has changed, a read raises FormatError or still gives the earlier bytes.
    """

    path: str  # For messages, so never with credentials.
    is_local = True  # Whether a small read is cheap.
    is_seekable = True  # Whether a read at any offset is possible without unpacking.

    @property
    def name(self) -> str:
        return self.path.replace(os.sep, "/").rpartition("/")[2]

    @property
    def address(self) -> str:
        """What the cache knows the file by, the same from any working directory."""
        return self.path

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    def known_size(self) -> int | None:
        """The size, if finding it costs no request."""
        return self.size

    @property
    def stored_size(self) -> float:
        """The bytes that it takes where it is kept, which are fewer in a compressed archive."""
        return self.size

    @abstractmethod
    def version(self) -> str:
        """Text that changes whenever the content does."""

    @abstractmethod
    def read_into(self, offset: int, out: Bytes) -> None:
        """Fill `out` from a range that lies inside the file."""

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Up to `size` bytes, or all that follow `offset`."""
        available = max(0, self.size - offset)
        out = bytearray(available if size is None else min(size, available))
        self.read_into(offset, out)
        return bytes(out)

    def stream(self) -> BinaryIO:
        """The stored bytes as a file object, whose reads are short only at the end."""
        return cast(BinaryIO, FileStream(self))

    def on_disk(self) -> "LocalFile | None":
        """The local file with just these bytes, if there is one."""
        return None

    def container(self) -> "tuple[File, int]":
        """The outermost file that holds these bytes as they are, and where they begin in it."""
        return self, 0

    def sibling(self, name: str) -> "File | None":
        """The file of this name in the same folder, if there is one."""
        return next((file for file in self.siblings() if file.name == name), None)

    def siblings(self) -> "list[File]":
        """The files in the same folder, this one included, as far as it can be listed."""
        return [self]

    def check_before_reading(self, check: "Callable[[File], None]") -> None:
        """Run a check that reads the file: at once, unless that would cost a request."""
        check(self)

    def note_scattered_read(self) -> None:  # noqa: B027
        """Told of each request that random access makes for a few bytes."""


class LocalFile(File):
    """A regular file. It is read by position, never mapped: a mapped file that shrinks kills."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._absolute = os.path.abspath(path)
        self._status: tuple[int, int, int, int] | None = None

    @property
    def address(self) -> str:
        return self._absolute

    def _first_seen(self) -> tuple[int, int, int, int]:
        # Not in the constructor: a folder may hold millions of files that are never read.
        if self._status is None:
            status = os.stat(self._absolute)
            self._status = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        return self._status

    @property
    def size(self) -> int:
        return self._first_seen()[0]

    def is_unchanged(self) -> bool:
        try:
            now = os.stat(self._absolute)
        except FileNotFoundError:
            return False
        return (now.st_size, now.st_mtime_ns) == self._first_seen()[:2]

    def version(self) -> str:
        wait_out_tick(self._first_seen()[1])
        return repr(self._first_seen())

    def read_into(self, offset: int, out: Bytes) -> None:
        numbers = np.array([[0], [offset], [len(view(out))], [0]], np.int64)
        _read_local([self], numbers[0], numbers[1], numbers[2], out, numbers[3])

    def on_disk(self) -> "LocalFile":
        return self

    def sibling(self, name: str) -> "LocalFile | None":
        file = self._beside(name)
        return file if is_plain_name(name) and os.path.isfile(file._absolute) else None

    def siblings(self) -> list[File]:
        with os.scandir(os.path.dirname(self._absolute)) as entries:
            return [self._beside(entry.name) for entry in entries if entry.is_file()]

    def addresses_below(self, paths: Sequence[str]) -> list[str]:
        """Where this stands for a folder, the absolute form of paths inside it."""
        return list(map(os.path.join(self._absolute, "").__add__, paths))

    def below(self, paths: Sequence[str], stamps: Ints | None = None) -> "list[LocalFile]":
        """The files at such paths, without a call for each. `stamps` says how they were seen."""
        start = os.path.join(self.path, "")
        files = list(map(object.__new__, [LocalFile] * len(paths)))
        seen = [(-1,)] * len(paths) if stamps is None else list(map(tuple, stamps.tolist()))
        for file, path, address, stamp in zip(
            files, paths, self.addresses_below(paths), seen, strict=True
        ):
            file.path, file._absolute = start + path, address
            file._status = None if stamp[0] < 0 else stamp
        return files

    def _beside(self, name: str) -> "LocalFile":
        # By the absolute path, since the working directory may have changed.
        file = LocalFile(os.path.join(os.path.dirname(self._absolute), name))
        file.path = os.path.join(os.path.dirname(self.path), name)
        return file


def wait_out_tick(modified: int) -> None:
    """A rewrite within one tick of the file system's clock would keep the same times, so nothing
    is derived from a file until that tick is over.
    """
    tick = 0.02 if modified % 10**9 else 2.0
    age = time.time() - modified / 1e9
    if -tick < age < tick:
        time.sleep(tick - age)


class MemoryFile(File):
    """Bytes that are already in memory."""

    def __init__(self, path: str, data: Bytes) -> None:
        self.path = path
        self.data = data

    @property
    def size(self) -> int:
        return len(view(self.data))

    def version(self) -> str:
        return hashlib.sha256(view(self.data)).hexdigest()

    def read_into(self, offset: int, out: Bytes) -> None:
        room = view(out)
        room[:] = view(self.data)[offset : offset + len(room)]


class FileStream(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self.file = file
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        offset += (0, self._offset, self.file.size)[whence]
        if offset < 0:
            raise OSError(f"{self.file.path}: cannot seek before the start")
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        room = view(buffer)[: max(0, self.file.size - self._offset)]
        if room:
            self.file.read_into(self._offset, room)
        self._offset += len(room)
        return len(room)

    def read(self, size: int = -1) -> bytes:
        data = self.file.read(self._offset, None if size < 0 else size)
        self._offset += len(data)
        return data


def stamps_of(paths: Sequence[str]) -> Ints:
    """Each local file's size, times of modification and change, and inode; -1 if it is gone."""
    stamps = np.full((len(paths), 4), -1, np.int64)
    done = kernels.run.stamp_files(os.fsencode("\0".join([*paths, ""])), stamps)
    for row in range(done, len(paths)):
        with contextlib.suppress(FileNotFoundError):
            now = os.stat(paths[row])
            stamps[row] = now.st_size, now.st_mtime_ns, now.st_ctime_ns, now.st_ino % 2**63
    return stamps


def sizes_of(files: Sequence[File]) -> Ints:
    """The size of each. Local files are looked at in one call, without the GIL."""
    if set(map(type, files)) != {LocalFile}:
        return np.array([file.size for file in files], np.int64)
    local = cast(Sequence[LocalFile], files)
    if unseen := [file for file in local if file._status is None]:
        stamps = stamps_of([file._absolute for file in unseen])
        for file, stamp in zip(unseen, stamps.tolist(), strict=True):
            file._status = file._status or (None if stamp[0] < 0 else tuple(stamp))
    return np.array([(file._status or file._first_seen())[0] for file in local], np.int64)


def read_whole(files: Sequence[File], sizes: Ints) -> list[bytes]:
    """The content of many small files, whose `sizes_of` are given."""
    contents: list[bytes] = []
    if set(map(type, files)) == {LocalFile}:
        local: Any = files
        stamps = np.array([file._status[:2] for file in local], np.int64)
        contents = kernels.run.read_files(_joined_paths(local), stamps)
    if rest := files[len(contents) :]:  # The general way also tells why a file cannot be read.
        sizes = sizes[len(contents) :]
        offsets = codes.offsets_of(sizes)
        buffer, which = np.empty(offsets[-1], np.uint8), np.arange(len(rest), dtype=np.int64)
        read_ranges(rest, which, np.zeros_like(sizes), sizes, buffer, offsets[:-1])
        contents += kernels.run.slice_bytes(buffer, offsets[:-1], sizes)
    return contents


def _joined_paths(files: Sequence[LocalFile]) -> bytes:
    return os.fsencode("\0".join([file._absolute for file in files]) + "\0")


def read_ranges(
    files: Sequence[File], which: Ints, offsets: Ints, sizes: Ints, out: Array, targets: Ints
) -> None:
    """Read many ranges at once: range i comes from `files[which[i]]` to `out[targets[i]:]`."""
    if len(files) == 1 and files[0].container()[0] is files[0]:
        _read_group(files, which, offsets, sizes, out, targets)
        return
    used, which = np.unique(which, return_inverse=True)
    files = [files[i] for i in used.tolist()]
    # The members of a local tar are ranges of one file. Remote ones stay files of their own.
    places = [file.container() if file.is_local else (file, 0) for file in files]
    if any(start for _, start in places):
        numbers = {file: i for i, file in enumerate(dict.fromkeys(file for file, _ in places))}
        offsets = offsets + np.array([start for _, start in places], np.int64)[which]
        which = np.array([numbers[file] for file, _ in places], np.int64)[which]
        files = list(numbers)
    order = np.argsort(which, kind="stable")
    # Remote files are requested side by side, so more of them go together.
    step = descriptors.most_per_read() * (1 if all(file.is_local for file in files) else 4)
    bounds = np.searchsorted(which[order], np.arange(0, len(files) + step, step)).tolist()
    for number, first in enumerate(range(0, len(files), step)):
        picks = order[bounds[number] : bounds[number + 1]]
        group = files[first : first + step]
        _read_group(group, which[picks] - first, offsets[picks], sizes[picks], out, targets[picks])


def _read_group(
    files: Sequence[File], which: Ints, offsets: Ints, sizes: Ints, out: Array, targets: Ints
) -> None:
    local = [on_disk for file in files if (on_disk := file.on_disk())]
    if len(local) == len(files):
        _read_local(local, which, offsets, sizes, out, targets)
    elif len(files) == 1 and isinstance(files[0], MemoryFile):
        kernels.run.copy_ranges(files[0].data, offsets, sizes, out, targets)
    elif not all(file.is_local for file in files):
        read_scattered(files, which, offsets, sizes, out, targets)
    else:
        follows = (np.diff(which) == 0) & (np.diff(offsets) == sizes[:-1])
        follows &= np.diff(targets) == sizes[:-1]
        firsts = np.flatnonzero(np.concatenate([[True], ~follows]))[: len(which)]
        for i, size in zip(firsts.tolist(), np.add.reduceat(sizes, firsts).tolist(), strict=True):
            files[which[i]].read_into(int(offsets[i]), view(out)[targets[i] : targets[i] + size])


def _read_local(
    files: Sequence[LocalFile], which: Ints, offsets: Ints, sizes: Ints, out: Bytes, targets: Ints
) -> None:
    keys = [(file.address, file._first_seen()) for file in files]
    held: list[int] = []
    try:
        for key in keys:
            held.append(descriptors.acquire(key[0], key))
        numbers = np.array(held, np.int64)[which]
        status, index, os_error = kernels.run.read_ranges(numbers, offsets, sizes, out, targets)
        # Checked after the read, so that a change during it is caught too.
        for file, descriptor in zip(files, held, strict=True):
            now = os.fstat(descriptor)
            if (now.st_size, now.st_mtime_ns) != file._first_seen()[:2]:
                raise changed_error(file)
    finally:
        for descriptor, key in zip(held, keys, strict=False):
            descriptors.release(descriptor, key)
    if status == codes.OS_ERROR:
        raise OSError(os_error, os.strerror(os_error), files[which[index]].path)
    if status == codes.SHORT_READ:
        raise changed_error(files[which[index]])


class UnskippableError(FormatError):
    """No sign of damage, so skipping damage never skips this."""


class ChangedError(UnskippableError):
    """A file is no longer the one that was opened."""


def changed_error(file: File) -> ChangedError:
    return ChangedError(
        "the file was changed or replaced after it was opened. "
        "Let whatever writes it finish, then open it again.",
        file.path,
    )


def sample_digest(files: Sequence[File], most_files: int = 16) -> bytes:
    """A digest of the files' sizes and of a bounded sample of their bytes, but not their names."""
    digest = hashlib.sha256(np.array([file.size for file in files], "<i8").tobytes())
    for file in files[:: -(-len(files) // most_files) or 1]:
        last = max(0, file.size - _SAMPLE_BYTES) if file.is_seekable else 0
        for offset in sorted({0, last // 2, last}):
            digest.update(file.read(offset, _SAMPLE_BYTES))
    return digest.digest()
