"""The members of a tar, grouped into samples.

A member's path is split at the first dot of its last part, into the sample's key and the field's
name in lower case. A sample is a run of members with one key.
"""

import array
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedmill import kernels, limits
from feedmill.core.columns import join
from feedmill.core.ragged import Ragged, ragged
from feedmill.errors import RowError
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.storage.bombs import LimitError
from feedmill.storage.files import File, MemoryFile, read_ranges
from feedmill.storage.names import is_hidden

FIELD, OFFSET, SIZE = range(3)
LINK = -1  # The size of a member whose content lies elsewhere.
_METADATA = re.compile(r"__[^/]*__(/|$)")


def key_and_field(path: str) -> tuple[str, str] | None:
    """None for a member that belongs to no sample."""
    folder, slash, name = path.rpartition("/")
    stem, _, field = name.partition(".")
    if not (stem and field) or is_hidden(name) or _METADATA.match(path):
        return None
    if slash and any(map(is_hidden, folder.split("/"))):
        return None
    return folder + slash + stem, field.lower()


class Samples(NamedTuple):
    """Some samples, and where their members lie."""

    fields: tuple[str, ...]
    members: Ragged  # For each member: its place in `fields`, its offset and its size.
    keys: Ragged  # As UTF-8, which is far smaller than millions of str.

    @property
    def rows(self) -> int:
        return len(self.members)

    @property
    def table(self) -> Ints:
        return np.asarray(self.members.values)

    def take(self, rows: Ints | slice) -> "Samples":
        return Samples(self.fields, self.members[rows], self.keys[rows])

    def row_of_each_member(self) -> Ints:
        return np.repeat(np.arange(self.rows), self.members.lengths)

    def is_in(self, fields: Collection[str]) -> Array:
        """For each member, whether it has one of these fields."""
        return np.array([field in fields for field in self.fields], bool)[self.table[:, FIELD]]

    def key_texts(self) -> list[str]:
        keys = self.keys
        stored = kernels.run.slice_bytes(np.asarray(keys.values), keys.offsets[:-1], keys.lengths)
        return [key.decode(errors="surrogateescape") for key in stored]

    def named(self) -> Iterator[tuple[str, list[str]]]:
        """Each sample's key and fields."""
        names = [self.fields[number] for number in self.table[:, FIELD].tolist()]
        bounds = itertools.pairwise(self.members.offsets.tolist())
        return zip(self.key_texts(), (names[first:stop] for first, stop in bounds), strict=True)

    def to_bytes(self) -> bytes:
        head = json.dumps([self.fields, self.rows, len(self.table)]).encode() + b"\n"
        numbers = (self.members.offsets, self.keys.offsets, self.table)
        keys = np.asarray(self.keys.values).tobytes()
        return b"".join([head, *(part.astype("<i8").tobytes() for part in numbers), keys])

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Samples":
        start = stored.index(b"\n") + 1
        fields, rows, members = json.loads(stored[:start])
        numbers = np.frombuffer(stored, "<i8", 2 * (rows + 1) + 3 * members, start).astype(np.int64)
        firsts, key_starts, table = np.split(numbers, [rows + 1, 2 * (rows + 1)])
        keys = np.frombuffer(stored[start + numbers.nbytes :], np.uint8)
        return cls(tuple(fields), ragged(table.reshape(-1, 3), firsts), ragged(keys, key_starts))


def joined(parts: Sequence[Samples]) -> Samples:
    """The samples of several tars, end to end."""
    fields = list(dict.fromkeys(field for part in parts for field in part.fields))
    places, members = {field: place for place, field in enumerate(fields)}, []
    for part in parts:
        table = part.table.copy()
        table[:, FIELD] = np.array([places[f] for f in part.fields], np.int64)[table[:, FIELD]]
        members.append(ragged(table, part.members.offsets))
    all_members, keys = join(members), join([part.keys for part in parts])
    assert isinstance(all_members, Ragged) and isinstance(keys, Ragged)
    return Samples(tuple(fields), all_members, keys)


class StoredSamples(NamedTuple):
    """Samples with the means to read them: those of row i lie in `files[which[i]]`."""

    samples: Samples
    files: Sequence[File]
    which: Ints

    @classmethod
    def of(cls, samples: Samples, file: File) -> "StoredSamples":
        return cls(samples, [file], np.zeros(samples.rows, np.int64))

    def take(self, rows: Ints | slice) -> "StoredSamples":
        return StoredSamples(self.samples.take(rows), self.files, self.which[rows])


class Members:
    """Some entries of the samples' table: their `places` in it, and their `rows`."""

    def __init__(self, stored: StoredSamples, mask: Array) -> None:
        self.stored, self.places = stored, np.flatnonzero(mask)
        self.rows = stored.samples.row_of_each_member()[self.places]

    def field(self, number: Any) -> str:
        samples = self.stored.samples
        return str(samples.fields[samples.table[self.places[number], FIELD]])

    def name(self, number: Any) -> str:
        return f"{self.stored.samples.key_texts()[self.rows[number]]}.{self.field(number)}"

    def contents(self) -> list[bytes]:
        samples, files, which = self.stored
        offsets, sizes = (samples.table[self.places, part] for part in (OFFSET, SIZE))
        if (is_link := sizes == LINK).any():
            raise RowError(
                f"{self.name(is_link.argmax())} is a link, which is followed only to a sample's "
                "file in a plain, local tar. Pack the files again with "
                "`tar --dereference --hard-dereference`.",
                int(self.rows[is_link.argmax()]),
                is_damage=True,
            )
        if isinstance(files[0], MemoryFile) and len(files) == 1:
            return kernels.run.slice_bytes(files[0].data, offsets, sizes)
        targets = offsets_of(sizes)
        buffer: Array = np.empty(targets[-1], np.uint8)
        if len(sizes):
            read_ranges(files, which[self.rows], offsets, sizes, buffer, targets[:-1])
        return kernels.run.slice_bytes(buffer, targets[:-1], sizes)

    def raise_if_limit(self, error: Exception, number: int) -> None:
        """A member beyond a limit is not just malformed, and is never skipped."""
        if isinstance(error, LimitError):
            file = self.stored.files[self.stored.which[self.rows[number]]]
            raise LimitError(error.args[0], f"{file.path}/{self.name(number)}") from None


class SampleBuilder:
    """Gathers the members of the tar at `path`, one at a time."""

    def __init__(self, path: str) -> None:
        self.key: str | None = None  # That of the last sample.
        self._path = path
        self._fields: dict[str, int] = {}
        self._table = array.array("q")
        self._firsts = array.array("q")
        self._keys: list[bytes] = []

    def __len__(self) -> int:
        return len(self._firsts)

    def add(self, key: str, field: str, offset: int, size: int) -> None:
        if key != self.key:
            self.key = key
            self._firsts.append(len(self._table) // 3)
            self._keys.append(key.encode(errors="surrogateescape"))
        self._table.extend((self._fields.setdefault(field, len(self._fields)), offset, size))
        if len(self._fields) > limits.FEATURES:
            raise LimitError(
                f"its samples have more than {limits.FEATURES:,} different fields, such as "
                f"{field!r} (feedmill.limits.FEATURES). A field is all that follows the first dot "
                "of a file's name, so keys must have no dots.",
                self._path,
            )

    def samples(self) -> Samples:
        table = np.array(self._table, np.int64).reshape(-1, 3)
        keys: Array = np.frombuffer(b"".join(self._keys), np.uint8)
        key_sizes = np.fromiter(map(len, self._keys), np.int64, len(self._keys))
        return Samples(
            tuple(self._fields),
            ragged(table, np.append(np.array(self._firsts, np.int64), len(table))),
            ragged(keys, offsets_of(key_sizes)),
        )
