"""Reading what can be read of damaged data, for the tools that must go on past it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

from feedmill.core.dataset import Dataset
from feedmill.errors import FeedmillError, FormatError
from feedmill.storage.files import UnskippableError

T = TypeVar("T")

# Opens one split, given any further options of `open` as keywords.
Opener: TypeAlias = Callable[..., Dataset]

# Faults of single rows. A lost connection or a full disk is none, and must not pass for damage.
_DAMAGE = (FeedmillError, FileNotFoundError, PermissionError)


class Counted(NamedTuple):
    """A Dataset, and any damage that had to be skipped before its rows could be counted."""

    dataset: Dataset
    skipped: str | None = None


def open_counted(open_split: Opener) -> Counted:
    try:
        dataset = open_split()
        len(dataset)
    except UnskippableError:
        raise
    except FormatError as error:
        return Counted(open_split(on_error="skip"), str(error))
    return Counted(dataset)


def around_damage(
    read: Callable[[int, int], T], start: int, stop: int
) -> Iterator[tuple[int, T | None, str | None]]:
    """`read(start, stop)` in as few parts as work, in order.

    Each part is `(its start, the result, None)`, and each damaged row `(row, None, the error)`.
    """
    try:
        result = read(start, stop)
    except UnskippableError:
        raise
    except _DAMAGE as error:
        message = str(error)
    else:
        yield start, result, None
        return
    if stop - start == 1:
        yield start, None, message
    else:
        yield from around_damage(read, start, (start + stop) // 2)
        yield from around_damage(read, (start + stop) // 2, stop)
