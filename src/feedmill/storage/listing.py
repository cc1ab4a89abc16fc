"""Many files as a table of folders and names. A million of them need no million objects."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias, overload

import numpy as np

from feedmill.kernels.codes import Array, Ints
from feedmill.storage.cache import CacheEntry
from feedmill.storage.files import File, LocalFile, MemoryFile, stamps_of, wait_out_tick
from feedmill.storage.names import natural_order, without_hidden

Parts: TypeAlias = tuple[str, ...]  # The names of the folders that lead somewhere.

_CACHED_ORDER_FILES = 20_000  # Fewer are sorted faster than a cache entry is written.


class Listing(Sequence[File]):
    """File i is `names[i]` in `folders[folder_of[i]]`. Some of the folders may hold none.

    Below a local `root`, a File is made when it is first asked for.
    """

    def __init__(
        self,
        folders: list[Parts],
        folder_of: Ints,
        names: Array,
        files: Array,
        root: LocalFile | None = None,
    ) -> None:
        self.folders, self.folder_of, self.names = folders, folder_of, names
        self._files, self._root = files, root
        self._stamps = np.zeros((len(names) if root else 0, 4), np.int64)

    @classmethod
    def of(cls, files: Sequence[File], paths: Iterable[Parts]) -> "Listing":
        """`paths` has each file's folders and name."""
        numbers: dict[Parts, int] = {}
        folder_of, names = [], []
        for parts in paths:
            folder_of.append(numbers.setdefault(parts[:-1], len(numbers)))
            names.append(parts[-1])
        return cls(list(numbers), np.array(folder_of, np.int64), _objects(names), _objects(files))

    def __len__(self) -> int:
        return len(self.names)

    @overload
    def __getitem__(self, index: int) -> File: ...

    @overload
    def __getitem__(self, index: slice) -> "Listing": ...

    def __getitem__(self, index: int | slice) -> "File | Listing":
        if isinstance(index, slice):
            return self.select(np.arange(*index.indices(len(self))))
        if self._files[index] is None:
            assert self._root
            self._files[index] = self._root.below(self.select(np.array([index])).paths(os.sep))[0]
        file: File = self._files[index]
        return file

    def __iter__(self) -> Iterator[File]:
        return iter(self.files_at(np.arange(len(self))))

    def files_at(self, rows: Ints) -> list[File]:
        if self._root:
            unmade = rows[~self._files[rows].astype(bool)]
            self._files[unmade] = _objects(self._root.below(self.select(unmade).paths(os.sep)))
        files: list[File] = self._files[rows].tolist()
        return files

    def select(self, rows: Ints) -> "Listing":
        chosen = self.folder_of[rows], self.names[rows], self._files[rows]
        return Listing(self.folders, *chosen, self._root)

    def paths(self, separator: str = "/") -> list[str]:
        """Each file's folders and name."""
        numbers, folders = self.folder_of.tolist(), self.folders
        starts = {number: separator.join((*folders[number], "")) for number in set(numbers)}
        return list(map(str.__add__, map(starts.__getitem__, numbers), self.names.tolist()))

    def has_suffix(self, suffixes: tuple[str, ...]) -> Array:
        """A mask of the names that, in lower case, end with one of these."""
        found = np.zeros(len(self), bool)
        # Most names are spelled like the middle one, and need no lowering.
        usual = os.path.splitext(self.names[len(self) // 2])[1] if len(self) else ""
        if usual.lower() in suffixes:
            found = np.fromiter(map(str.endswith, self.names, itertools.repeat(usual)), bool)
        found[~found] = [name.lower().endswith(suffixes) for name in self.names[~found]]
        return found

    def sizes(self, rows: Ints) -> Ints:
        """As they were first seen; -1 for a link that leads nowhere."""
        if self._root:
            return self._stamps_at(rows, self._root)[:, 0]
        sizes = np.full(len(rows), -1, np.int64)
        for place, file in enumerate(self.files_at(rows)):
            with contextlib.suppress(FileNotFoundError):
                sizes[place] = file.size
        return sizes

    def as_first_seen(self, rows: Ints) -> list[File]:
        """Files for one read, which fails if they have changed since they were first seen.

        Only four numbers of each are kept, however many epochs pass over them.
        """
        if self._root is None:
            return self.files_at(rows)
        stamps = self._stamps_at(rows, self._root)
        return list(self._root.below(self.select(rows).paths(os.sep), stamps))

    def _stamps_at(self, rows: Ints, root: LocalFile) -> Ints:
        if len(unseen := rows[(self._stamps[rows] <= 0).all(axis=1)]):
            self._stamps[unseen] = stamps_of(
                root.addresses_below(self.select(unseen).paths(os.sep))
            )
        return self._stamps[rows]

    def cache_entry(self, kind: str, *, version: int) -> CacheEntry:
        """For something derived from all these files, which a change to any of them outdates."""
        rows = np.arange(len(self))
        if self._root is None:
            return CacheEntry(self.files_at(rows[self.sizes(rows) >= 0]), kind, version=version)
        stamps = self._stamps_at(rows, self._root)
        wait_out_tick(int(stamps[:, 1].max(initial=0)))
        names = "\0".join([self._root.address, ascii(self.folders), *self.names.tolist()])
        digest = hashlib.sha256(os.fsencode(names) + self.folder_of.tobytes()).hexdigest()
        return CacheEntry([MemoryFile(digest, stamps.tobytes())], kind, version=version)


def _objects(items: Sequence[object]) -> Array:
    return np.fromiter(items, object, len(items))


def walk(folder: str) -> Listing:
    """All below a local folder but hidden entries, in natural order."""
    folders: list[Parts] = []
    counts: list[int] = []
    names: list[str] = []
    for parts, inside in _walk(folder, (), frozenset()):
        folders.append(parts)
        counts.append(len(inside))
        names += inside
    root, folder_of = LocalFile(folder), np.repeat(np.arange(len(folders)), counts)
    listing = Listing(folders, folder_of, _objects(names), np.empty(len(names), object), root)
    if len(names) < _CACHED_ORDER_FILES:
        return listing.select(natural_order(listing.paths()))
    # The folders' own times would be cheaper to look at, but not every file system keeps them.
    found = "\0".join([ascii((folders, counts)), *names]).encode(errors="surrogatepass")
    entry = CacheEntry([MemoryFile(root.address, found)], "natural-order", version=1)
    order = entry.get_or_compute(lambda: natural_order(listing.paths()).astype("<i8").tobytes())
    return listing.select(np.frombuffer(order, "<i8"))


def _walk(folder: str, parts: Parts, above: frozenset[str]) -> Iterator[tuple[Parts, list[str]]]:
    real = os.path.realpath(folder)
    if real in above:  # A link back up.
        return
    names, subfolders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file():
                names.append(entry.name)
            elif entry.is_dir():
                subfolders.append(entry.name)
            elif not os.path.exists(entry.path):
                names.append(entry.name)  # A broken link is missing data, and fails when read.
    yield parts, without_hidden(names)
    for name in sorted(without_hidden(subfolders)):
        yield from _walk(os.path.join(folder, name), (*parts, name), above | {real})
