"""A bounded pool of read-only file descriptors.

A descriptor is closed as soon as its last user is done, unless a pass over a dataset is under
way. So an idle process holds no file open, and Windows can delete or replace any of them.
"""

import contextlib
import os
import threading
from collections.abc import Hashable, Iterator

_MOST_IDLE = 64
_MOST_PER_READ = 8
_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)

# Re-entrant, since the garbage collector may end an abandoned pass in the middle of a call.
_lock = threading.RLock()
_idle: dict[int, Hashable] = {}  # The key of each descriptor, least recently used first.
_idle_by_key: dict[Hashable, list[int]] = {}
_passes: set[object] = set()


def _limit() -> int:
    """How many files the process may have open: `ulimit -n`."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return limit if limit > 0 else 1 << 20


def most_per_read() -> int:
    """How many descriptors a thread may hold at once, so that some dozens of threads can."""
    return max(1, min(_MOST_PER_READ, _limit() // 128))


def most_kept() -> int:
    """How many files another library's readers may keep open."""
    return min(4096, _limit() // 4)


def acquire(path: str, key: Hashable) -> int:
    """A descriptor for the caller alone, since threads that share one slow each other down.

    `key` names this version of the file.
    """
    with _lock:
        if key in _idle_by_key:
            return _leave_pool(_idle_by_key[key][-1])
    return os.open(path, _FLAGS)


def release(descriptor: int, key: Hashable) -> None:
    with _lock:
        _idle_by_key.setdefault(key, []).append(descriptor)
        _idle[descriptor] = key
        _trim()


@contextlib.contextmanager
def kept_open() -> Iterator[None]:
    """Reuse descriptors from one read to the next while this block runs."""
    token = object()
    _passes.add(token)
    try:
        yield
    finally:
        with _lock:
            _passes.discard(token)
            _trim()


def _leave_pool(descriptor: int) -> int:
    key = _idle.pop(descriptor)
    _idle_by_key[key].remove(descriptor)
    if not _idle_by_key[key]:
        del _idle_by_key[key]
    return descriptor


def _trim() -> None:
    most = min(_MOST_IDLE, _limit() // 8) if _passes else 0
    while len(_idle) > most:
        os.close(_leave_pool(next(iter(_idle))))


def _start_afresh() -> None:
    global _lock
    _lock = threading.RLock()
    _passes.clear()
    while _idle:
        os.close(_idle.popitem()[0])
    _idle_by_key.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
