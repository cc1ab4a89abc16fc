"""`Volume`: the few things that a writer asks of a disk. A bucket has the same interface."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from feedmill.storage.files import File, LocalFile


class Writable(Protocol):
    def write(self, data: memoryview) -> int: ...

    def finish(self) -> None: ...

    def close(self) -> None: ...


class _LocalWritable:
    def __init__(self, path: str, durable: bool) -> None:
        # Unbuffered, so that a forked child has nothing of its parent's to flush.
        self._file = open(path, "wb", buffering=0)  # noqa: SIM115
        self._durable = durable

    def write(self, data: memoryview) -> int:
        return self._file.write(data)

    def finish(self) -> None:
        with self._file:
            if self._durable:
                os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class Volume:
    """The local disk. A bucket answers from listings that it keeps until `refresh`."""

    def absolute(self, path: str) -> str:
        return os.path.abspath(path)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_file(self, path: str) -> bool:
        return os.path.isfile(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def names_in(self, folder: str) -> list[str]:
        return os.listdir(folder or ".") if os.path.isdir(folder or ".") else []

    def file(self, path: str) -> File:
        """If there is none, its first use raises FileNotFoundError."""
        return LocalFile(path)

    def size_now(self, path: str) -> int | None:
        """The size of a file that another machine may just have written."""
        try:
            with open(path, "rb") as file:  # NFS may answer a bare stat from memory.
                return file.seek(0, os.SEEK_END)
        except FileNotFoundError:
            return None

    def version_now(self, path: str) -> object:
        """A value that changes when the file is replaced, or None if there is none."""
        try:
            status = os.stat(path)
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    @contextlib.contextmanager
    def locked(self, folder: str) -> Iterator[None]:
        """Keep other writers from publishing in a folder, where the system can lock one."""
        with contextlib.ExitStack() as cleanup:
            if sys.platform != "win32":
                import fcntl

                with contextlib.suppress(OSError):
                    descriptor = os.open(folder, os.O_RDONLY)
                    cleanup.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
                    # Closing would not free it while a forked child has a copy.
                    cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            yield

    def refresh(self) -> None:
        pass

    def make_folders(self, folder: str) -> list[str]:
        """Create a folder. Returns those that were missing, innermost first."""
        missing, parent = [], folder
        while not os.path.lexists(parent) and parent not in missing:
            missing.append(parent)
            parent = os.path.dirname(parent)
        os.makedirs(folder, exist_ok=True)
        return missing

    def create(self, path: str, shown: str, durable: bool) -> Writable:
        return _LocalWritable(path, durable)

    def put(self, path: str, content: bytes) -> None:
        """Write a small file under its own name."""
        with open(path, "wb") as file:
            file.write(content)

    def move(self, pairs: Sequence[tuple[str, str]], may_replace: bool) -> None:
        """Give each file its new name, each in one step. Raises FileExistsError."""
        for source, target in pairs:
            (os.replace if may_replace else _rename_to_free_name)(source, target)

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)


def _rename_to_free_name(source: str, target: str) -> None:
    """Of two that link to one name, one fails, even on NFS, where a folder cannot be locked."""
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no links.
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, "File exists", source, None, target) from None
        os.rename(source, target)
    else:
        os.remove(source)


DISK = Volume()
