"""What is on this machine, and emptying the cache.

FEEDMILL_CACHE may name a folder that holds other things, so only names that feedmill itself
gives are counted or removed, and links among them are left alone.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from feedmill.catalog import cached_splits, folders
from feedmill.catalog.named_datasets import Family, NamedDataset, datasets
from feedmill.catalog.search import Search
from feedmill.storage import cache

_DERIVED = "derived"
_DERIVED_FOLDER = r"[0-9a-f]{32}"
_DERIVED_FILE = r".+\.([0-9a-f]{32}|lock)"
_DRAFT = r"\.feedmill-\w+-\d+-\w+\.partial"


class CachedFile(NamedTuple):
    owner: str | None  # The family of datasets, or None for what derives from users' files.
    path: str
    size: int


def splits_in_cache(dataset: NamedDataset) -> list[str]:
    """The splits that are sound in the cache."""
    folder = cached_splits.folder_of(dataset.family)
    return [split for split in dataset.splits if cached_splits.read_split(folder, dataset, split)]


def find_local_copy(dataset: NamedDataset, root: str | None) -> str | None:
    """The path of a copy of the dataset's last file, which is small, and a sign of the rest."""
    family, last = dataset.family, dataset.files[-1]
    search = Search(dataset, [last])
    search.look(folders.below(root, family) if root else [])
    search.look([cached_splits.folder_of(family), *folders.usual_folders(family)])
    return None if search.missing else search.copies[last].path


def _names_of(family: Family) -> str:
    names = [f"{cached_splits.LOCK}.lock"]
    names += [
        download.name + end for download in family.downloads for end in ("", cached_splits.PARTIAL)
    ]
    for dataset in (d for d in datasets().values() if d.family is family):
        for split in dataset.splits:
            names.append(cached_splits.manifest_name(dataset, split))
            names += [cached_splits.array_name(dataset, split, column) for column in dataset.schema]
    return "|".join(map(re.escape, names))


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.is_symlink()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _own_folders() -> Iterator[tuple[str | None, str, str]]:
    """Each folder's owner and path, and a pattern for feedmill's names in it."""
    families = {dataset.family.name: dataset.family for dataset in datasets().values()}
    for area in _entries(os.path.join(cache.root(), cache.TOP_FOLDER)):
        for entry in _entries(area.path) if area.name in (cached_splits.AREA, _DERIVED) else []:
            if area.name == cached_splits.AREA and entry.name in families:
                yield entry.name, entry.path, _names_of(families[entry.name])
            elif area.name == _DERIVED and re.fullmatch(_DERIVED_FOLDER, entry.name):
                yield None, entry.path, _DERIVED_FILE


def cached_files() -> Iterator[CachedFile]:
    for owner, folder, names in _own_folders():
        for entry in _entries(folder):
            if entry.is_file() and re.fullmatch(f"{names}|{_DRAFT}", entry.name):
                with contextlib.suppress(FileNotFoundError):
                    yield CachedFile(owner, entry.path, entry.stat().st_size)


def clear() -> list[CachedFile]:
    """Remove feedmill's files from the cache, and the folders that this empties."""
    removed = list(cached_files())
    for file in removed:
        with contextlib.suppress(FileNotFoundError):
            os.remove(file.path)
    top = os.path.join(cache.root(), cache.TOP_FOLDER)
    areas = [os.path.join(top, area) for area in (cached_splits.AREA, _DERIVED)]
    for folder in [*(folder for _, folder, _ in _own_folders()), *areas, top]:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return removed
