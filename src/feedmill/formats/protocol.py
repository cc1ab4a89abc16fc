"""What a format module provides, and what it is given. `table.py` lists the modules."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias, TypeVar

from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.source import WHOLE, Cuts, Source
from feedmill.storage.files import File
from feedmill.storage.places import Place

T = TypeVar("T")

# Each split's files, in order. Data that is not divided into splits has the one key None.
Splits: TypeAlias = dict[str | None, list[File]]


@dataclass(frozen=True)
class ReadRequest:
    """A call to `open`, with the place found and the split chosen.

    `open` itself applies `columns`, and any Field in `schema` that the Source did not adopt.
    """

    place: Place
    splits: Splits
    split: str | None
    schema: Schema
    columns: tuple[str, ...] | None
    on_error: Literal["raise", "skip"]

    @property
    def files(self) -> list[File]:
        return self.splits[self.split]


@dataclass(frozen=True)
class WriteRequest:
    """A call to `write`, less the data. `compression` and `shards` have been checked."""

    path: str
    split: str | None
    compression: str | None
    shards: int | None
    overwrite: bool


class WriteInput(ABC):
    """The data that is given to `write`, as batches that fit `schema`.

    For a stream of rows, the schema comes from the first of them. Columns named in `encoded`
    come as PNG or JPEG bytes, since `write` was asked to keep such images as they are stored.
    """

    schema: Schema
    encoded: frozenset[str]
    # A format sets this if scalars and vectors may turn ragged, and columns appear, midway.
    may_widen = False

    @abstractmethod
    def length(self) -> int | None:
        """The number of rows, counted if need be, or None for a stream of rows."""

    def known_length(self) -> int | None:
        """The number of rows, if finding it costs nothing."""
        return None

    @abstractmethod
    def batches(self, encode: Callable[[Batch, int], T], cuts: Cuts = WHOLE) -> Generator[T]:
        """`encode(batch, number of its first row)` for each batch, in order, run on threads.

        It shows progress, and gives a RowError from `encode` its place. Close it when done.
        No batch spans a cut. A stream of rows can be passed over once, and only whole.
        """

    def share_out(self, job: "Callable[[WriteInput, range], T]", shards: int) -> list[T]:
        """`job(data, numbers)` for runs of shard numbers that cover them all, in order.

        Here that is one call. On a cluster each shard has its own, which may be repeated.
        """
        return [job(self, range(shards))]


class Format(Protocol):
    """A format's module. Its own options are keyword arguments of `read` and `write`."""

    def find(self, place: Place) -> Splits:
        """The files of this format in the place, told by content; empty if there are none.

        It reads only the start of a file, and leaves damage to `read`. So it also claims a file
        whose name, or whose neighbours, say that it should be of this format.
        """

    def read(self, request: ReadRequest) -> Source: ...

    def write(self, data: WriteInput, request: WriteRequest) -> list[str]:
        """Publish the data whole or not at all, and return the data files."""
