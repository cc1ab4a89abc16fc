"""What a format provides, and what it is given. docs/architecture.md walks through an example."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeAlias

from feedmill.core.columns import Batch
from feedmill.core.field import Schema
from feedmill.core.source import Source
from feedmill.formats.cursor import ByteCursor
from feedmill.formats.damage import DamageLog
from feedmill.formats.shard import MemoryBudget, Shard
from feedmill.formats.write_input import WriteInput
from feedmill.storage import shards
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.drafts import Written
from feedmill.storage.files import File
from feedmill.storage.places import Place

# Each split's files, in order. Data that is not divided into splits has the one key None.
Splits: TypeAlias = dict[str | None, list[File]]


class AnnotatedSplits(Splits):
    """What a `find` returns that has learnt more than the splits. `read` gets the same object."""

    companions: Sequence[File] = ()  # As `Format.companions`, where only content or options tell.
    default: str | None = None  # The split that the options point to, if `split=` names none.

    def without_split(self) -> "AnnotatedSplits":
        """What `open` chooses from if `split=` names none."""
        return self


@dataclass
class Decisions:
    """What a reader decided by itself, for `inspect` to tell."""

    reasons: dict[str, str] = field(default_factory=dict)  # By topic, such as "layout".
    files_used: set[str] = field(default_factory=set)  # The paths of those that hold no rows.


@dataclass(frozen=True)
class ReadRequest:
    """A call to `open`, with the place found and the split chosen.

    `open` itself applies `columns`, and any Field in `schema` that the Source did not adopt.
    """

    format: "Format"
    place: Place
    splits: Splits
    split: str | None
    schema: Schema = field(default_factory=dict)
    columns: tuple[str, ...] | None = None
    damage: DamageLog = field(default_factory=DamageLog)
    decisions: Decisions = field(default_factory=Decisions)
    memory: MemoryBudget = field(default_factory=MemoryBudget)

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


class Writer(ABC):
    """Makes the bytes of one file at a time. It is pickled to other machines, so keeps no state.

    The constructor refuses a schema that the format cannot hold. Its keyword-only arguments are
    the format's options for `write`.
    """

    # Whether `data.schema` may widen between batches. Otherwise a stream of rows is spooled first.
    follows_widening = False

    def __init__(self, data: WriteInput, request: WriteRequest) -> None:
        self.data = data
        self.request = request
        self.compression = request.compression  # Of the whole file; None if it is done inside.

    @abstractmethod
    def encode(self, batch: Batch) -> Any:
        """A batch as a piece for `write_file`. Any thread may call it. It may raise RowError."""

    def encode_at(self, batch: Batch, first: int) -> Any:
        """`encode`, for a format that needs the number of the batch's first row."""
        return self.encode(batch)

    @abstractmethod
    def write_file(self, pieces: Iterator[Any], out: BinaryIO) -> Any:
        """Write all the pieces, of which there may be none. What it returns goes to `describe`."""

    def describe(self, results: Sequence[Any]) -> tuple[Schema, dict[str, Any]]:
        """For the sidecar: the schema that `open` gives back, and the format's own details."""
        return self.data.schema, {}

    def metadata_files(self, schema: Schema, files: Sequence[Written]) -> dict[str, bytes]:
        """By name, the small files that other tools need beside the data. They appear with it."""
        return {}

    def after_publishing(self) -> None:  # noqa: B027
        """Called once the files have appeared."""


@dataclass(frozen=True, eq=False)
class Format:
    """All that the shared code knows of a format. Most need only the first six fields."""

    name: str
    description: str  # Words to follow "the file is".
    suffixes: str = ""  # A pattern for the ends of its files' names, less any compression's.
    signature: bytes | None = None  # A pattern for the start of a file's unpacked content.
    shard: type[Shard] | None = None
    writer: type[Writer] | None = None

    default_suffix: str = ""  # For output, unless it is a dot and the name.
    # A closer look than the signature, at a file that the user has named or matched.
    sniff: Callable[[File], bool] | None = None
    is_guessed: bool = True  # Whether it is ever chosen without `format=`.
    # The endings of files that no other format need look at in a folder, which may hold millions.
    exclusive_suffixes: tuple[str, ...] = ()
    reads_archives: bool = False  # Whether its files are archives, not to be opened once claimed.
    # Whether such files also lie around beside other data, as tables and pictures do.
    may_be_stray: bool = False
    # Whether another format in the same folder is read, with a warning, where neither prevails.
    gives_way: bool = False
    # The files of a place that belong to this format's data but hold no rows, such as labels.
    companions: Callable[[Place], Collection[File]] = lambda place: ()
    is_columnar: bool = False  # Whether rows are counted, and a column is read, without the rest.
    keeps_encoded_images: bool = False  # Whether `write` can copy PNG and JPEG bytes as they are.
    inner_compressions: tuple[str, ...] = ()  # Those that its writer applies inside a file.
    annotate: Callable[[ByteCursor], None] | None = None  # For `inspect --bytes`.
    compression_of: Callable[[File], str | None] = lambda file: peek(file)[0]

    # Where a format departs from the shared rules, these take their place.
    # `find` takes a Place and, keyword-only, those of the options for reading that decide the
    # files or the splits. It leaves damage for reading to report.
    find: Callable[..., Splits] | None = None
    owns_remote: Callable[[Place], bool] = lambda place: False  # So that none else need look.
    sidecar_name: Callable[[str], str | None] = shards.set_name  # From a data file's name.
    read: Callable[..., Source] | None = None  # Takes a ReadRequest, and keyword-only options.
    write: Callable[..., list[str]] | None = None  # Takes a WriteInput and a WriteRequest too.

    def suffix_in(self, file_name: str) -> re.Match[str] | None:
        if not self.suffixes:
            return None
        return re.search(f"({self.suffixes})$", without_suffix(file_name), re.IGNORECASE)

    @property
    def find_options(self) -> list[str]:
        return _keyword_only(self.find)

    @property
    def read_options(self) -> list[str]:
        return list(dict.fromkeys([*self.own_read_options, "pattern"]))

    @property
    def own_read_options(self) -> list[str]:
        return _keyword_only(self.read or self.shard)

    @property
    def is_writable(self) -> bool:
        return bool(self.write or self.writer)

    @property
    def write_options(self) -> list[str]:
        return _keyword_only(self.write or self.writer)


def _keyword_only(function: Callable[..., object] | None) -> list[str]:
    parameters = inspect.signature(function).parameters.values() if function else ()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
