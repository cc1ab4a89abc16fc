"""`load`: a named dataset, from the cache if it is there."""

import os
from typing import Any

from feedmill.catalog import cached_splits
from feedmill.catalog.named_datasets import NamedDataset, lookup
from feedmill.core.dataset import Dataset, dataset_of
from feedmill.core.in_memory import ArraySource
from feedmill.errors import warn
from feedmill.formats.split_names import choose_split
from feedmill.kernels.codes import Array
from feedmill.storage.places import PathArgument, as_path


def load(
    name: str, split: str = "train", *, root: PathArgument | None = None, download: bool = True
) -> Dataset:
    """A split of a well-known dataset, such as "mnist" or "cifar10", checked against its digests.

    It comes from the cache, from a copy in `root` or where other tools keep theirs, or from a
    mirror. Downloads go to `root` if that is given. DownloadError says how to get the files by
    hand. `feedmill datasets` lists the names; see `open` for files of your own.
    """
    dataset = lookup(name)
    chosen = str(choose_split(split, dataset.splits, dataset.name))
    return dataset_of(_NamedSource(dataset.name, chosen, checked_root(root), download))


def checked_root(root: PathArgument | None) -> str | None:
    return None if root is None else os.path.abspath(as_path(root))


def split_columns(
    dataset: NamedDataset, split: str, root: str | None, download: bool
) -> dict[str, Array]:
    """A split's columns, which must not be changed."""
    columns = cached_splits.read_split(cached_splits.folder_of(dataset.family), dataset, split)
    if columns and root is None:
        return columns
    from feedmill.catalog.obtaining import obtain, wrong_label_files

    if not columns or root is None:
        return obtain(dataset, split, root, download)
    # The cache is right, but whoever passes another dataset's folder should hear of it.
    for rejection in wrong_label_files(root, dataset):
        if rejection.file in dataset.splits[split].files:
            warn(f"{rejection.reason} The cached {dataset.family.title} is used.")
    return columns


class _NamedSource(ArraySource):
    """Pickled as the call that made it, not as its pixels."""

    def __init__(self, name: str, split: str, root: str | None, download: bool) -> None:
        dataset = lookup(name)
        super().__init__(dict(split_columns(dataset, split, root, download)), dataset.schema)
        self._call = name, split, root, download

    def __reduce__(self) -> tuple[Any, ...]:
        return _NamedSource, self._call
