"""Running a function over tasks on threads, in order and only a little ahead of the consumer."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from feedmill.pipeline.cores import usable_cores
from feedmill.storage import descriptors

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_BY_DEFAULT = 16
_PATIENCE_SECONDS = 2.0  # A thread that is stuck in a user's map is left to end by itself.
_START_SECONDS = 0.005  # Every consumer waits for the first result.
_DONE, _FAILED, _END = range(3)


class PoolSize(NamedTuple):
    threads: int
    ahead: int  # The tasks that are being worked on, or whose results wait for the consumer.


def default_workers() -> int:
    return min(usable_cores(), _MOST_BY_DEFAULT)


def ordered_map(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    workers: int | None = None,
    *,
    consumer_is_busy: bool = False,
) -> Generator[Result]:
    """Like `map`, on up to `workers` threads, which also draw the tasks, one at a time.

    An exception comes in its task's turn. Closing the generator stops the threads.
    The last thread would take its core from a busy consumer, so it starts only if that waits much.
    """
    count = default_workers() if workers is None else workers
    limits = PoolSize(count, 2 * count)
    return paced_map(function, tasks, lambda: limits, consumer_is_busy)


def paced_map(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    limits: Callable[[], PoolSize],
    consumer_is_busy: bool = False,
) -> Generator[Result]:
    """`ordered_map` with limits that may change from one result to the next."""
    pool = _Pool(function, tasks, limits)
    with descriptors.kept_open():
        try:
            if limits().threads:
                pool.add_thread()
                yield from pool.results(consumer_is_busy)
            else:
                for task in pool.tasks:  # `map` would take a StopIteration for the end.
                    yield function(task)
        finally:
            pool.stop()


@contextlib.contextmanager
def in_background(items: Iterable[Result], ahead: int = 1) -> Iterator[Generator[Result]]:
    """The same items, made on a thread of their own, which starts now and keeps `ahead` of them.

    glibc keeps what each thread has freed for that thread, so large items that are made by
    changing threads would take several times the memory.
    """
    pool: _Pool[Result, Result] = _Pool(lambda item: item, items, lambda: PoolSize(1, ahead))
    try:
        pool.add_thread()
        yield pool.results()
    finally:
        pool.stop()


class _Pool(Generic[Task, Result]):
    def __init__(
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        limits: Callable[[], PoolSize],
    ) -> None:
        self.tasks = iter(tasks)
        self._function = function
        self._limits = limits
        self._process = os.getpid()
        self._threads: list[threading.Thread] = []
        self._working = 0  # The threads that have not been dismissed.
        self._drawing = threading.Lock()
        self._is_over = False
        # True lets a thread draw a task, and False dismisses one.
        self._permits: SimpleQueue[bool] = SimpleQueue()
        self._permitted = 0
        # For each task, in their order, a queue that will get its one outcome.
        self._outcomes: SimpleQueue[SimpleQueue[tuple[int, Any]]] = SimpleQueue()

    def results(self, consumer_is_busy: bool = False) -> Generator[Result]:
        started, waited = time.perf_counter(), 0.0
        while True:
            if os.getpid() != self._process:
                raise RuntimeError("this pass began before a fork; start a new one in the child")
            asked = time.perf_counter()
            outcome = self._outcomes.get()
            keeps_core = consumer_is_busy and waited < _START_SECONDS + (asked - started) / 3
            most = self._limits().threads - keeps_core
            # Threads that the consumer never has to wait for would only take memory.
            while outcome.empty() and self._working < most and not self._is_over:
                self.add_thread()
            kind, *value = outcome.get()
            waited += time.perf_counter() - asked
            if kind == _END:
                return
            if kind == _FAILED:
                raise value.pop()
            self._permitted -= 1
            self._follow_limits()
            yield value.pop()  # Keeps no reference, so that the consumer can free it.

    def add_thread(self) -> None:
        self._working += 1
        self._follow_limits()
        thread = threading.Thread(target=self._work, name="feedmill-worker", daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def _follow_limits(self) -> None:
        threads, ahead = self._limits()
        while self._working > threads:
            self._working -= 1
            self._permits.put(False)
        while self._permitted < min(ahead, 2 * self._working):
            self._permitted += 1
            self._permits.put(True)

    def _work(self) -> None:
        while self._permits.get():
            if not self._run_one():
                self._permits.put(True)  # Wakes the next thread, to end as well.
                with self._drawing:
                    self._close_tasks()
                return

    def _run_one(self) -> bool:
        outcome: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        with self._drawing:
            if self._is_over:
                return False
            self._outcomes.put(outcome)
            try:
                task = next(self.tasks)
            except BaseException as error:
                self._is_over = True
                outcome.put((_END if isinstance(error, StopIteration) else _FAILED, error))
                return False
        try:
            outcome.put((_DONE, self._function(task)))
        except BaseException as error:
            outcome.put((_FAILED, error))
        return True

    def _close_tasks(self) -> None:
        if isinstance(self.tasks, Generator):
            self.tasks.close()

    def stop(self) -> None:
        self._is_over = True
        self._permits.put(True)
        if not self._threads:
            self._close_tasks()
        # The garbage collector may bring us here on one of the threads, or at shutdown.
        if threading.current_thread() not in self._threads and not sys.is_finalizing():
            deadline = time.monotonic() + _PATIENCE_SECONDS
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))
