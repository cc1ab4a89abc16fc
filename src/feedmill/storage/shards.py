"""The names of shards: `train-00003-of-00010.tfrecord`, and `train@10` for all ten."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from feedmill.errors import FormatError
from feedmill.storage.compression import without_suffix
from feedmill.storage.files import UnskippableError

_SHARD = re.compile(r"(.*)-([0-9]{1,9})-of-([0-9]{1,9})(?![0-9])(.*)", re.DOTALL)
_SHARD_HASH = re.compile(r"^-[0-9a-f]{16}(?=\.(parquet|arrow)$)")  # The hub gave each shard one.
# Padded numbers that end a name: shard-000002.tar, 0002.parquet. Spark's names go on after theirs.
_COUNTED = re.compile(r"(.*[^0-9]|)([0-9]{3,9})(\.[a-z][\w.]*)", re.DOTALL)
_SPEC = re.compile(r"(.*)@([0-9]{1,9})((?:\..*)?)", re.DOTALL)


class ShardName(NamedTuple):
    stem: str
    number: int
    total: int
    suffix: str

    @property
    def set_name(self) -> str:
        """The name that the set was written under."""
        return self.stem + self.suffix

    @property
    def name(self) -> str:
        width = max(5, len(str(self.total)))
        return f"{self.stem}-{self.number:0{width}}-of-{self.total:0{width}}{self.suffix}"


def parse(name: str) -> ShardName | None:
    match = _SHARD.fullmatch(name)
    if match is None:
        return None
    return ShardName(match[1], int(match[2]), int(match[3]), _SHARD_HASH.sub("", match[4]))


def set_name(name: str) -> str:
    """A shard's name less its numbers. Any other name stays as it is."""
    shard = parse(name)
    return shard.set_name if shard else name


def shard_paths(path: str, total: int) -> list[str]:
    """The paths of the shards that are written under `path`."""
    folder, name = os.path.split(path)
    stem = os.path.splitext(without_suffix(name))[0]
    shards = (ShardName(stem, number, total, name[len(stem) :]) for number in range(total))
    return [os.path.join(folder, shard.name) for shard in shards]


def members(spec: str, names: Iterable[str]) -> list[str]:
    """Which of the names are shards of `spec`, a set's name with or without `@N`."""
    shards = {name: shard for name in names if (shard := parse(name))}
    match = _SPEC.fullmatch(spec)
    if match is None:
        return [name for name, shard in shards.items() if shard.set_name == spec]
    sized = {name: shard for name, shard in shards.items() if shard.total == int(match[2])}
    exact = [name for name, shard in sized.items() if shard.set_name == match[1] + match[3]]
    # `train@4` also finds train-00000-of-00004.tfrecord.
    return exact or [name for name, shard in sized.items() if shard.stem + match[3] == match[1]]


def check_complete(paths: Iterable[str]) -> None:
    """Refuse a numbered set with a gap, and two sets of one name."""
    sets: dict[tuple[str, str, str], dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    for path in paths:
        folder, name = os.path.split(path)
        if shard := parse(name):
            sets[folder, shard.stem, shard.suffix][shard.total].add(shard.number)
    for (folder, stem, suffix), by_total in sets.items():
        where = os.path.join(folder, stem + suffix)
        (total, numbers), *others = sorted(by_total.items())
        if others:
            raise UnskippableError(
                f"there is a set of {total} shards and one of {others[0][0]} under this name, "
                f"perhaps from two runs. Remove one, or open {stem}@{total}{suffix}.",
                where,
            )
        first = 1 if total in numbers and 0 not in numbers else 0  # Some tools count from 1.
        expected = range(first, first + total)
        if absent := total - sum(number in expected for number in numbers):
            missing = itertools.islice((n for n in expected if n not in numbers), 10)
            names = ", ".join(ShardName(stem, number, total, suffix).name for number in missing)
            raise FormatError(
                f"{absent} of {total} shards are missing: {names}{', ...' * (absent > 10)}. "
                "Fetch them, or pass a list of the shards that you mean to read.",
                where,
            )


def first_gap(paths: Iterable[str]) -> tuple[str, int] | None:
    """Among files that are counted with no total: the first that is absent, and how many are.

    A count starts at 0 or 1. Other numbers may be years or ids.
    """
    sets: dict[tuple[str, int, str], set[int]] = defaultdict(set)
    for match in filter(None, map(_COUNTED.fullmatch, paths)):
        if not parse(os.path.basename(match[0])):
            sets[match[1], len(match[2]), match[3]].add(int(match[2]))
    for (stem, width, suffix), numbers in sets.items():
        first = min(numbers)
        if first <= 1 and (absent := max(numbers) + 1 - first - len(numbers)):
            missing = next(n for n in itertools.count(first) if n not in numbers)
            return f"{stem}{missing:0{width}}{suffix}", absent
    return None
