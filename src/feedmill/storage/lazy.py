"""A value that is worked out on first use, safely across threads, forks and pickles."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Lazy(Generic[T]):
    """Holds what `get` computed. A pickled copy starts empty.

    A forked child keeps the value unless `per_process`, which suits one that holds locks or
    connections.
    """

    def __init__(self, per_process: bool = False) -> None:
        self._per_process = per_process
        self._values: dict[int, T] = {}
        # A lock for each process: a fork copies a held lock, but not the thread that holds it.
        self._locks: dict[int, threading.RLock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, (self._per_process,)

    def _key(self) -> int:
        return os.getpid() if self._per_process else 0

    def peek(self) -> T | None:
        """The value, if it has been computed."""
        return self._values.get(self._key())

    def set(self, value: T) -> None:
        """Take a value that was found on the way to something else."""
        self._values[self._key()] = value

    def get(self, compute: Callable[[], T]) -> T:
        key = self._key()
        if key not in self._values:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                if key not in self._values:
                    self._values[key] = compute()
        return self._values[key]
