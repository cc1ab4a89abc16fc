"""The members of a tar, grouped into samples.

A member's path is split at the first dot of its last part, into the sample's key and the field's
name in lower case. A sample is a run of members with one key.
"""

import array
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedmill import kernels, limits
from feedmill.core.columns import join
from feedmill.core.ragged import Ragged, ragged
from feedmill.kernels.codes import Array, Ints, offsets_of
from feedmill.storage.bombs import LimitError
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

    def key_texts(self) -> list[str]:
        keys = self.keys
        stored = kernels.run.slice_bytes(np.asarray(keys.values), keys.offsets[:-1], keys.lengths)
        return [key.decode(errors="surrogateescape") for key in stored]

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
