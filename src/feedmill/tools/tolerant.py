"""Reading what can be read of damaged data, for the tools that must go on past it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

from feedmill.core.dataset import Dataset, plan_of, with_source
from feedmill.core.selection import SelectedSource
from feedmill.errors import FeedmillError, FormatError
from feedmill.kernels.codes import Ints
from feedmill.storage.files import UnskippableError

T = TypeVar("T")

# Opens one split, given any further options of `open` as keywords.
Opener: TypeAlias = Callable[..., Dataset]

# Faults of single rows. A lost connection or a full disk is none, and must not pass for damage.
_DAMAGE = (FeedmillError, FileNotFoundError, PermissionError)


class OpenSplit(NamedTuple):
    """A split whose rows are counted, with the damaged ones, so that all keep their numbers."""

    dataset: Dataset
    opener: Opener | None = None  # None once there is nothing more to try.
    fault: str | None = None  # What made it necessary to open it with on_error="skip".
    intact: Ints | None = None  # The rows that this gives, unless it gives all.

    def recovered(self, fault: object) -> "OpenSplit":
        """The split once more, after damage to a file's structure has stopped plain reading."""
        try:
            return self if self.opener is None else _recovered(self.opener, fault)
        except FormatError:
            return self._replace(opener=None)


def open_split(opener: Opener) -> OpenSplit:
    try:
        dataset = opener()
        len(dataset)
    except UnskippableError:
        raise
    except FormatError as error:
        return _recovered(opener, error)
    return OpenSplit(dataset, opener)


def _recovered(opener: Opener, fault: object) -> OpenSplit:
    dataset = opener(on_error="skip")
    source = plan_of(dataset).source
    if not isinstance(source, SelectedSource):
        return OpenSplit(dataset, None, str(fault))
    whole, intact = source.selection
    return OpenSplit(with_source(dataset, whole), None, str(fault), intact)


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
