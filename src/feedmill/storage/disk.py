"""`Volume`: the few things that a writer asks of a disk. A bucket has the same interface."""

import contextlib
import os
from collections.abc import Iterable, Sequence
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

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Give each file its new name, each in one step."""
        for source, target in pairs:
            os.replace(source, target)

    def remove(self, paths: Iterable[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.remove(path)


DISK = Volume()
