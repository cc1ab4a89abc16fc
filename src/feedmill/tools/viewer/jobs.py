"""Long work on a thread of its own, so that the page can show how far it has come."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import Context, copy_context
from typing import Generic, TypeVar

from feedmill.storage.progress import Status, watched

T = TypeVar("T")

_PATIENCE_SECONDS = 0.4


class StillWorkingError(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


class Job(Generic[T]):
    """It starts when its result is first asked for. After an error, asking starts it again."""

    def __init__(self, label: str, work: Callable[[], T], context: Context | None = None) -> None:
        self._label = label
        self._work = work
        self._context = copy_context() if context is None else context
        self._statuses: list[Status] = []
        self._future: Future[T] | None = None
        self._starting = threading.Lock()

    @property
    def has_started(self) -> bool:
        return self._future is not None

    def result(self, patience: float | None = _PATIENCE_SECONDS) -> T:
        """Raises StillWorkingError if it is not there after so many seconds."""
        with self._starting:
            future = self._future
            if future is None:
                future = self._future = Future()
                arguments = (self._run, future)
                threading.Thread(
                    target=self._context.copy().run, args=arguments, daemon=True
                ).start()
        if not wait([future], patience).done:
            raise StillWorkingError([*self._statuses, Status(self._label, None, "rows")][0])
        if future.exception():
            self._future = None
        return future.result()

    def _run(self, future: Future[T]) -> None:
        watched.set(self._statuses)
        try:
            future.set_result(self._work())
        except Exception as error:
            future.set_exception(error)
