"""What the decorators take, and the callable and iterable thing that they return."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

Item = TypeVar("Item")
Readable: TypeAlias = Callable[[], Iterable[Item]] | Iterable[Item]

_EXHAUSTED_MESSAGE = (
    "this generator has already been read, and cannot start again. A reader is a function that "
    "makes a fresh generator for each pass: give the function itself, as in "
    "shuffle(reader, 1000), not its result, as in shuffle(reader(), 1000). "
    "Or keep the items in memory with cache(generator)"
)


class Reader(Generic[Item]):
    """A stream that starts afresh each time it is called or iterated.

    Starting a pass reads nothing, but starts the passes under it at once. So a pass is counted in
    the process that asked for it, even if a child process then does the reading.
    """

    def __init__(self, start: Callable[[], Generator[Item]]) -> None:
        self._start = start

    def __call__(self) -> Generator[Item]:
        return self._start()

    def __iter__(self) -> Generator[Item]:
        return self._start()


def as_reader(upstream: Readable[Item]) -> Reader[Item]:
    if isinstance(upstream, Reader):
        return upstream
    if callable(upstream):
        return Reader(_FunctionReader(upstream).start)
    if isinstance(upstream, Iterator):
        return Reader(_IteratorReader(upstream).start)
    if isinstance(upstream, str | bytes | Mapping) or not _is_iterable(upstream):
        raise TypeError(
            "expected a reader (a function that returns an iterable), a list, a Dataset or a "
            f"generator, but got the {type(upstream).__name__} {upstream!r:.60}"
        )
    return Reader(_FunctionReader(lambda: upstream).start)


def decorate(transform: Callable[..., Iterable[Item]], *upstreams: Readable[Any]) -> Reader[Item]:
    """The reader whose pass is `transform(*passes)`, with a pass over each upstream."""
    readers = [as_reader(upstream) for upstream in upstreams]
    return Reader(lambda: run_and_close(transform, *[reader() for reader in readers]))


def run_and_close(
    transform: Callable[..., Iterable[Item]], *passes: Generator[Any]
) -> Generator[Item]:
    # Without this, a traceback that someone keeps would keep the passes' threads and processes.
    with contextlib.ExitStack() as stack:
        for items in passes:
            stack.callback(items.close)
        yield from transform(*passes)


def whole_number(name: str, value: Any) -> int:
    """Paddle takes 1e4 for a size as well."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r:.60}") from None


def checked_function(name: str, function: Any) -> None:
    if isinstance(function, Reader) or not callable(function):
        raise TypeError(
            f"{name} must be a function, and comes before the reader; "
            f"got a {type(function).__name__}"
        )


class _FunctionReader(Generic[Item]):
    def __init__(self, function: Callable[[], Iterable[Item]]) -> None:
        self._function = function
        self._finished: Iterator[Item] | None = None

    def start(self) -> Generator[Item]:
        result = self._function()
        if not _is_iterable(result):
            hint = "; it makes a reader, so pass its result" if callable(result) else ""
            raise TypeError(
                f"a reader must return an iterable, but {self._function!r:.80} returned a "
                f"{type(result).__name__}{hint}"
            )
        items, is_empty = iter(result), True
        if _has_ended(items):
            raise RuntimeError(_EXHAUSTED_MESSAGE)
        # Not `yield from`, which would close a generator that its owner may want to go on with.
        for item in items:
            is_empty = False
            yield item
        if not is_empty:
            self._finished = items
        elif items is self._finished:
            raise RuntimeError(_EXHAUSTED_MESSAGE)


class _IteratorReader(Generic[Item]):
    def __init__(self, items: Iterator[Item]) -> None:
        self._unread = [items]

    def start(self) -> Generator[Item]:
        if not self._unread or _has_ended(self._unread[0]):
            raise RuntimeError(_EXHAUSTED_MESSAGE)
        return (item for item in self._unread.pop())


def _is_iterable(value: object) -> bool:
    return isinstance(value, Iterable) or hasattr(type(value), "__getitem__")


def _has_ended(items: Iterator[Any]) -> bool:
    return inspect.isgenerator(items) and inspect.getgeneratorstate(items) == inspect.GEN_CLOSED
