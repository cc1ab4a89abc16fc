"""The decorators that read ahead on threads.

Unlike `workers.ordered_map`, these obey the caller's numbers: all threads start at once, the
buffer has a given size, and results may come in the order in which they finish.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Any, TypeVar

from feedmill.readers.reader import (
    Item,
    Readable,
    Reader,
    as_reader,
    checked_function,
    whole_number,
)

Result = TypeVar("Result")

_JOIN_SECONDS = 2.0  # A thread that is stuck in a user's code is left to end by itself.
_MAPPED, _FAILED, _ENDED = range(3)


def buffered(reader: Readable[Item], size: int) -> Reader[Item]:
    """Read up to `size` items ahead on a thread, in order. A `size` below 1 sets no limit."""
    upstream, ahead = as_reader(reader), whole_number("size", size)
    return Reader(
        lambda: _ThreadedPass(upstream(), lambda item: item, ahead).results(1, in_order=True)
    )


def xmap_readers(
    mapper: Callable[[Item], Result],
    reader: Readable[Item],
    process_num: int,
    buffer_size: int,
    order: bool = False,
) -> Reader[Result]:
    """`mapper` of each item, on `process_num` threads; in the reader's order only with `order`.

    Up to `buffer_size` items are read ahead, besides one for each thread; below 1, any number.
    """
    checked_function("mapper", mapper)
    upstream, threads = as_reader(reader), whole_number("process_num", process_num)
    if threads < 1:
        raise ValueError(f"process_num must be at least 1, not {threads}")
    ahead = buffer_size + threads if whole_number("buffer_size", buffer_size) > 0 else 0
    return Reader(lambda: _ThreadedPass(upstream(), mapper, int(ahead)).results(threads, order))


class _ThreadedPass:
    def __init__(self, items: Generator[Any], mapper: Callable[[Any], Any], ahead: int) -> None:
        self._items = items
        self._mapper = mapper
        self._ahead = ahead if ahead > 0 else sys.maxsize
        # A token for each item taken. Unlike a Semaphore, it is safe to use from a finalizer.
        self._free_slots: SimpleQueue[None] = SimpleQueue()
        self._read_lock = threading.Lock()
        self._items_read = 0
        self._is_stopped = False
        self._outcomes: SimpleQueue[tuple[int, int, Any]] = SimpleQueue()

    def results(self, thread_count: int, in_order: bool) -> Generator[Any]:
        threads: list[threading.Thread] = []
        process = os.getpid()
        try:
            for _ in range(thread_count):
                thread = threading.Thread(target=self._work, name="feedmill-reader", daemon=True)
                thread.start()
                threads.append(thread)
            for value in self._collect(in_order):
                if self._ahead != sys.maxsize:
                    self._free_slots.put(None)
                yield value
                if os.getpid() != process:
                    raise RuntimeError("this pass began before a fork; start a new one here")
        finally:
            # In a forked child and at shutdown the threads are gone, perhaps with a lock.
            if os.getpid() == process and not sys.is_finalizing():
                self._stop(threads)

    def _collect(self, in_order: bool) -> Generator[Any]:
        waiting: dict[int, tuple[int, Any]] = {}
        turn = 0
        while True:
            while turn not in waiting:
                position, outcome, value = self._outcomes.get()
                # The reader's end, or its error, always waits for the items before it.
                waiting[position if in_order or outcome == _ENDED else turn] = outcome, value
            outcome, value = waiting.pop(turn)
            if outcome == _ENDED and isinstance(value, StopIteration):
                return
            if outcome != _MAPPED:
                raise value
            turn += 1
            yield value

    def _work(self) -> None:
        while self._map_one():
            pass
        with self._read_lock:
            self._items.close()

    def _map_one(self) -> bool:
        with self._read_lock:
            if self._items_read >= self._ahead and not self._is_stopped:
                self._free_slots.get()
            if self._is_stopped:
                return False
            position = self._items_read
            self._items_read += 1
            try:
                item = next(self._items)
            except BaseException as error:
                self._is_stopped = True
                self._outcomes.put((position, _ENDED, error))
                return False
        try:
            self._outcomes.put((position, _MAPPED, self._mapper(item)))
        except BaseException as error:
            self._outcomes.put((position, _FAILED, error))
        return True

    def _stop(self, threads: list[threading.Thread]) -> None:
        self._is_stopped = True
        self._free_slots.put(None)
        # The garbage collector may bring us here on one of the threads.
        if threading.current_thread() not in threads:
            deadline = time.monotonic() + _JOIN_SECONDS
            for thread in threads:
                thread.join(max(0, deadline - time.monotonic()))
