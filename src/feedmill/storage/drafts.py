"""Writing a file under a hidden name, and finding those that killed writers left behind."""

import hashlib
import os
import platform
import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from feedmill import kernels
from feedmill.kernels.codes import Bytes, view
from feedmill.storage.bombs import check_written
from feedmill.storage.compression import compressor
from feedmill.storage.disk import DISK, Volume
from feedmill.storage.files import File

HEAD_BYTES = 256
TAIL_BYTES = 8  # A TFRecord's last checksum, or a gzip trailer, which covers the whole content.
HIDDEN_NAME = re.compile(r"\.feedmill-(?P<job>\w+)-(?P<process>\d+)-\w+\.partial")


class Draft(NamedTuple):
    """A file of a publication: where it will be, and where it is written until then."""

    path: str
    hidden_path: str
    volume: Volume = DISK

    def file(self) -> File:
        """What has been written, once it is finished."""
        return self.volume.file(self.hidden_path)


@dataclass(frozen=True)
class Written:
    """The facts about a finished file's stored bytes."""

    path: str
    size: int
    crc32c: int
    head_crc32c: int
    tail: bytes


class Sink:
    """Writes one draft. Opening the same draft again starts it afresh."""

    def __init__(self, draft: Draft, compression: str | None = None, durable: bool = True) -> None:
        self._path = draft.path
        self._packer = compressor(compression) if compression else None
        self._size, self._crc, self._head, self._tail = 0, 0, b"", b""
        self._unpacked_size = 0
        try:
            # A new file, since an earlier attempt that was given up for dead may write on.
            draft.volume.remove([draft.hidden_path])
            self._file = draft.volume.create(draft.hidden_path, draft.path, durable)
        except OSError as error:
            raise self._renamed(error) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.abandon()

    def _renamed(self, error: OSError) -> OSError:
        return OSError(error.errno, error.strerror, self._path)

    def write(self, data: Bytes) -> None:
        self._unpacked_size += len(view(data))
        self._store(view(self._packer.compress(view(data)) if self._packer else data))

    def _store(self, data: memoryview) -> None:
        self._size += len(data)
        self._crc = kernels.run.crc32c(data, self._crc)
        self._head += data[: HEAD_BYTES - len(self._head)]
        self._tail = (self._tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise self._renamed(error) from None

    def finish(self) -> Written:
        if self._packer:
            self._store(view(self._packer.flush()))
            check_written(self._unpacked_size, self._size, self._path)
        try:  # A network file system may report a full disk only now.
            self._file.finish()
        except OSError as error:
            raise self._renamed(error) from None
        return Written(
            self._path, self._size, self._crc, kernels.run.crc32c(self._head), self._tail
        )

    def abandon(self) -> None:
        self._file.close()


def hidden_path(output: str) -> str:
    """A new name for a draft, beside the file or set that it is part of."""
    name = f".feedmill-{_job(output)}-{os.getpid()}-{os.urandom(6).hex()}.partial"
    return os.path.join(os.path.dirname(output), name)


def left_by_killed_writers(output: str, volume: Volume = DISK) -> list[str]:
    """The drafts for this output whose writers ran on this machine and are gone."""
    folder, job = os.path.dirname(output), _job(output)
    return [
        os.path.join(folder, match[0])
        for match in map(HIDDEN_NAME.fullmatch, volume.names_in(folder))
        if match and match["job"] == job and _is_dead(int(match["process"]))
    ]


def _job(output: str) -> str:
    name = os.path.basename(output)
    return hashlib.sha256(os.fsencode(f"{platform.node()}/{name}")).hexdigest()[:12]


def _is_dead(process: int) -> bool:
    if os.name != "posix":  # Elsewhere, signal 0 is not a harmless question.
        return False
    try:
        os.kill(process, 0)
    except (OSError, OverflowError) as error:
        return isinstance(error, ProcessLookupError)
    return False
