"""Many files as a table of folders and names. A million of them need no million objects."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias, overload

import numpy as np

from feedmill import kernels
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.cache import CacheEntry
from feedmill.storage.files import File, LocalFile, MemoryFile, stamps_of, wait_out_tick
from feedmill.storage.names import order_of_joined, without_hidden

Parts: TypeAlias = tuple[str, ...]  # The names of the folders that lead somewhere.

_CACHED_ORDER_FILES = 20_000  # Fewer are sorted faster than a cache entry is written.
_ENTRIES_AT_ONCE = 4096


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
        self._has_suffix: dict[frozenset[str], Array] = {}
        # How each file was first seen. Selections share this table, and have their places in it.
        self._stamps = np.zeros((len(names) if root else 0, 4), np.int64)
        self._places = np.arange(len(self._stamps))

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
        for first in range(0, len(self), _ENTRIES_AT_ONCE):  # A caller may want only the first few.
            yield from self.files_at(np.arange(first, min(first + _ENTRIES_AT_ONCE, len(self))))

    def files_at(self, rows: Ints) -> list[File]:
        if self._root:
            unmade = rows[~self._files[rows].astype(bool)]
            self._files[unmade] = _objects(self._root.below(self.select(unmade).paths(os.sep)))
        files: list[File] = self._files[rows].tolist()
        return files

    def select(self, rows: Ints) -> "Listing":
        if len(rows) == len(self) > 1 and np.array_equal(rows, np.arange(len(self))):
            return self
        chosen = self.folder_of[rows], self.names[rows], self._files[rows]
        part = Listing(self.folders, *chosen)
        if self._root:
            part._root, part._stamps, part._places = self._root, self._stamps, self._places[rows]
        return part

    def paths(self, separator: str = "/") -> list[str]:
        """Each file's folders and name."""
        numbers, folders = self.folder_of.tolist(), self.folders
        starts = {number: separator.join((*folders[number], "")) for number in set(numbers)}
        return list(map(str.__add__, map(starts.__getitem__, numbers), self.names.tolist()))

    def has_suffix(self, suffixes: tuple[str, ...]) -> Array:
        """A mask of the names that, in lower case, end with one of these."""
        if (key := frozenset(suffixes)) not in self._has_suffix:
            self._has_suffix[key] = self._ends_with(suffixes)
        return self._has_suffix[key].copy()

    def _ends_with(self, suffixes: tuple[str, ...]) -> Array:
        found = np.zeros(len(self), bool)
        # Most names are spelled like the middle one, and need no lowering.
        usual = os.path.splitext(self.names[len(self) // 2])[1] if len(self) else ""
        if usual.lower() in suffixes:
            names = self.names.tolist()
            if "\0".join([*names, ""]).count(f"{usual}\0") == len(names):
                return ~found
            found = np.fromiter(map(str.endswith, names, itertools.repeat(usual)), bool)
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

    def read_local(self, rows: Ints) -> list[bytes]:
        """Contents with no File for each, up to the first that is remote, gone or changed."""
        if self._root is None:
            return []
        stamps = np.ascontiguousarray(self._stamps_at(rows, self._root)[:, :2])
        paths = self._root.addresses_below(self.select(rows).paths(os.sep))
        return kernels.run.read_files(os.fsencode("\0".join([*paths, ""])), stamps)

    def _stamps_at(self, rows: Ints, root: LocalFile) -> Ints:
        places = self._places[rows]
        if (is_unseen := (self._stamps[places] <= 0).all(axis=1)).any():
            paths = self.select(rows[is_unseen]).paths(os.sep)
            self._stamps[places[is_unseen]] = stamps_of(root.addresses_below(paths))
        return self._stamps[places]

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
    paths = bytearray()
    for parts, inside in _walk(folder, (), (os.path.realpath(folder),)):
        folders.append(parts)
        counts.append(len(inside))
        names += inside
        if inside:
            start = "/".join((*parts, ""))
            paths += (start + f"\0{start}".join(inside) + "\0").encode(errors="surrogatepass")
    root, folder_of = LocalFile(folder), np.repeat(np.arange(len(folders)), counts)
    order = _order(root, bytes(paths), len(names))
    files = np.empty(len(names), object)
    return Listing(folders, folder_of[order], _objects(names)[order], files, root)


def _order(root: File, paths: bytes, count: int) -> Ints:
    if count < _CACHED_ORDER_FILES:
        return order_of_joined(paths, count)
    # The folders' own times would be cheaper to look at, but not every file system keeps them.
    entry = CacheEntry([MemoryFile(root.address, paths)], "natural-order", version=1)
    order = entry.get_or_compute(lambda: order_of_joined(paths, count).astype("<i8").tobytes())
    return np.frombuffer(order, "<i8")


def _walk(folder: str, parts: Parts, reals: tuple[str, ...]) -> Iterator[tuple[Parts, list[str]]]:
    """`reals` are the real paths of the folders that led here, and last of this one."""
    others: dict[str, os.DirEntry[str]] = {}
    names: list[str] = []
    with os.scandir(folder) as entries:
        while some := list(itertools.islice(entries, _ENTRIES_AT_ONCE)):
            if not all(map(os.DirEntry.is_file, some)):
                others |= {entry.name: entry for entry in some if not entry.is_file()}
                # A broken link is missing data, and fails when read.
                some = [e for e in some if e.is_file() or not (e.is_dir() or os.path.exists(e))]
            names += [entry.name for entry in some]
    yield parts, without_hidden(names)
    for name in sorted(without_hidden([name for name in others if others[name].is_dir()])):
        entry = others[name]
        may_link = entry.is_symlink() or os.name == "nt"  # Windows has junctions too.
        real = os.path.realpath(entry) if may_link else os.path.join(reals[-1], name)
        if real not in reals:  # Else it is a link back up.
            yield from _walk(entry.path, (*parts, name), (*reals, real))
