"""The decorators that run on the consumer's own thread."""

import functools
import itertools
import random
from collections.abc import Callable, Generator, Iterator
from typing import Any

from feedmill.readers.reader import (
    Item,
    Readable,
    Reader,
    as_reader,
    checked_function,
    decorate,
    run_and_close,
    whole_number,
)

_ENDED = object()


class ComposeNotAligned(ValueError):
    """The readers given to `compose` differ in length."""


def shuffle(reader: Readable[Item], buf_size: int, *, seed: int | None = None) -> Reader[Item]:
    """Shuffle each run of `buf_size` items. No item leaves its run.

    Without `seed`, the `random` module's shared generator decides. With it, each pass has another
    order, and the sequence of orders is the same in every run of the program.
    """
    upstream, size = as_reader(reader), max(1, whole_number("buf_size", buf_size))
    seed = None if seed is None else whole_number("seed", seed)
    pass_numbers = itertools.count()

    def shuffled(permute: Callable[[list[Item]], None], items: Iterator[Item]) -> Generator[Item]:
        while block := list(itertools.islice(items, size)):
            permute(block)
            yield from block
            block.clear()

    def start() -> Generator[Item]:
        generator = random if seed is None else random.Random(f"{seed}/{next(pass_numbers)}")
        return run_and_close(functools.partial(shuffled, generator.shuffle), upstream())

    return Reader(start)


def batch(reader: Readable[Item], batch_size: int, drop_last: bool = False) -> Reader[list[Item]]:
    """Lists of `batch_size` items. The last may be shorter, unless `drop_last`."""
    size = int(batch_size)
    if size <= 0:
        raise ValueError(f"batch_size must be at least 1, not {batch_size!r}")

    def batches(items: Iterator[Item]) -> Generator[list[Item]]:
        while group := list(itertools.islice(items, size)):
            if len(group) == size or not drop_last:
                yield group

    return decorate(batches, reader)


def cache(reader: Readable[Item]) -> Reader[Item]:
    """Read everything now, and give those same objects on every pass."""
    return as_reader(tuple(as_reader(reader)))


def chain(*readers: Readable[Item]) -> Reader[Item]:
    """The items of one reader after another's."""
    return decorate(itertools.chain, *readers)


def compose(*readers: Readable[Any], check_alignment: bool = True) -> Reader[tuple[Any, ...]]:
    """Tuples of one item from each reader. An item that is a tuple is spliced in.

    Readers of differing length raise `ComposeNotAligned`, or without `check_alignment` end with
    the shortest.

    >>> list(compose([(1, 2), (3, 4)], [None, "b"]))
    [(1, 2, None), (3, 4, 'b')]
    """

    def composed(*passes: Iterator[Any]) -> Generator[tuple[Any, ...]]:
        rows = _aligned(passes) if check_alignment else zip(*passes, strict=False)
        for row in rows:
            yield sum((item if isinstance(item, tuple) else (item,) for item in row), ())

    return decorate(composed, *readers)


def _aligned(passes: tuple[Iterator[Any], ...]) -> Iterator[tuple[Any, ...]]:
    for count, row in enumerate(itertools.zip_longest(*passes, fillvalue=_ENDED)):
        ended = [item is _ENDED for item in row]
        if any(ended):
            raise ComposeNotAligned(
                f"the readers are not aligned: reader {ended.index(True)} ended after {count} "
                f"items, but reader {ended.index(False)} has more; "
                "pass check_alignment=False to stop with the shortest"
            )
        yield row


def firstn(reader: Readable[Item], n: int) -> Reader[Item]:
    """The first `n` items, reading no further. A negative `n` is all of them."""
    count = whole_number("n", n)
    return decorate(lambda items: itertools.islice(items, count if count >= 0 else None), reader)


def map_readers(func: Callable[..., Item], *readers: Readable[Any]) -> Reader[Item]:
    """`func` of one item from each reader, until the shortest ends."""
    checked_function("func", func)
    if not readers:
        raise TypeError("map_readers needs at least one reader after the function")

    def mapped(*passes: Iterator[Any]) -> Generator[Item]:
        # Python's `map` would take a StopIteration from `func` for the end of the data.
        for row in zip(*passes, strict=False):
            yield func(*row)

    return decorate(mapped, *readers)
