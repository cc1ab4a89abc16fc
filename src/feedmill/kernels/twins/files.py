"""Reading and writing many small files."""

import os

from feedmill.kernels.codes import Bytes, Ints, view
from feedmill.kernels.twins.bounds import check_inside


def _listed(paths: bytes) -> list[bytes]:
    return paths.split(b"\0")[:-1] if os.name == "posix" else []


def stamp_files(paths: bytes, stamps: Ints, /) -> int:
    """Fill `stamps` with each file's size, times of modification and change in ns, and inode.

    Like `write_files`, it stops at the first failure and returns how many it did.
    """
    done = 0
    for path, stamp in zip(_listed(paths), stamps, strict=False):
        try:
            status = os.stat(path)
        except OSError:
            break
        if status.st_ino >= 2**63:
            break
        stamp[:] = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        done += 1
    return done


def read_files(paths: bytes, stamps: Ints, /) -> list[bytes]:
    """The files' contents, up to the first that cannot be read or has changed.

    `stamps` has the size and the time of modification that each must have.
    """
    contents = []
    for path, (size, changed) in zip(_listed(paths), stamps.tolist(), strict=False):
        try:
            with open(path, "rb") as file:
                content, now = file.read(size), os.fstat(file.fileno())
        except OSError:
            break
        if (len(content), now.st_size, now.st_mtime_ns) != (size, size, changed):
            break
        contents.append(content)
    return contents


def write_files(paths: bytes, buffer: Bytes, starts: Ints, sizes: Ints, /) -> int:
    """Create a file for each range of `buffer`, and return how many were written.

    `paths` are their paths, each ended by a zero byte. It stops at the first that fails, of which
    it leaves nothing, so the caller can try that one again and learn why. Outside POSIX it
    writes none.
    """
    check_inside(starts, sizes, len(view(buffer)))
    written = 0
    for path, start, size in zip(_listed(paths), starts.tolist(), sizes.tolist(), strict=False):
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError:
            break
        try:
            with open(descriptor, "wb") as file:
                file.write(view(buffer)[start : start + size])
        except OSError:
            os.remove(path)
            break
        written += 1
    return written
