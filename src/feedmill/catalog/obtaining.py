"""What happens when the cache lacks a split: look on this machine, then download, or explain."""

import os
from collections.abc import Sequence

from feedmill.catalog import cached_splits, decoding, folders
from feedmill.catalog.mirrors import Mirrors, base_urls, is_offline, without_credentials
from feedmill.catalog.named_datasets import Download, NamedDataset, pieces_of
from feedmill.catalog.partial import is_unpacked
from feedmill.catalog.search import Rejection, Search
from feedmill.errors import DownloadError, warn
from feedmill.kernels.codes import Array
from feedmill.storage import cache
from feedmill.storage.files import File, LocalFile, MemoryFile
from feedmill.storage.output import Publication, Sink


def obtain(dataset: NamedDataset, split: str, root: str | None, download: bool) -> dict[str, Array]:
    """A split's columns, which are in the cache afterwards if they could be verified."""
    folder = cached_splits.writable_folder_of(dataset.family)
    with cache.locked(os.path.join(folder, cached_splits.LOCK)):
        if columns := cached_splits.read_split(
            folder, dataset, split
        ):  # Another process was quicker.
            return columns
        files = dataset.splits[split].files
        fetcher = _Fetcher(dataset, files, root, folder)
        fetcher.look(folders.usual_folders(dataset.family))
        fetcher.complete(download)
        copies = [fetcher.search.copies[file] for file in files]
        columns = decoding.columns_of(dataset, split, [copy.content for copy in copies])
        if unverified := [copy.path for copy in copies if not copy.is_verified]:
            originals = " and ".join(d.name for d in dataset.downloads_with(files))
            warn(
                f"{' and '.join(unverified)}: only the name and shape could be checked, so this "
                f"copy is used but not cached. Digests are known for the original {originals}."
            )
            return columns
        cached_splits.write_split(folder, dataset, split, columns)
        return cached_splits.read_split(folder, dataset, split) or columns


def fill_root(dataset: NamedDataset, splits: Sequence[str], root: str) -> None:
    """Download what `root` lacks of these splits, even if there is a copy elsewhere."""
    folder = cached_splits.writable_folder_of(dataset.family)
    with cache.locked(os.path.join(folder, cached_splits.LOCK)):
        files = [file for split in splits for file in dataset.splits[split].files]
        fetcher = _Fetcher(dataset, files, root, folder)
        fetcher.copy_cached_downloads()
        fetcher.complete(download=True)


def original_files(dataset: NamedDataset, split: str, root: str | None) -> list[File]:
    """A split's files as they were published, unpacked. Those that are missing are downloaded."""
    folder = cached_splits.writable_folder_of(dataset.family)
    with cache.locked(os.path.join(folder, cached_splits.LOCK)):
        files = dataset.splits[split].files
        fetcher = _Fetcher(dataset, files, root, folder)
        fetcher.look(folders.usual_folders(dataset.family))
        fetcher.complete(download=True)
    return [MemoryFile(file, fetcher.search.copies[file].content) for file in files]


def wrong_label_files(root: str, dataset: NamedDataset) -> list[Rejection]:
    """The label files in `root` that are not the dataset's. Being small, they are quick to tell."""
    labels = [split.files[1] for split in dataset.splits.values() if dataset.family.format == "idx"]
    search = Search(dataset, [file for file in labels if file in dataset.family.contents])
    for file in search.missing:
        for path in (os.path.join(root, file + suffix) for suffix in (".gz", "")):
            if os.path.isfile(path):
                search.examine(path)
    return search.rejections


class _Fetcher:
    """Getting some files of a dataset. It starts by looking in `root`."""

    def __init__(
        self, dataset: NamedDataset, files: Sequence[str], root: str | None, folder: str
    ) -> None:
        self._dataset = dataset
        self._root = root
        self._folder = folder
        self.search = Search(dataset, files)
        if root is not None:
            self.search.look(folders.below(root, dataset.family), under_any_name=True)
        self._rejected_in_root = list(self.search.rejections)

    def look(self, elsewhere: Sequence[str]) -> None:
        """Look among earlier downloads, and then in these folders."""
        self.search.look([cached_splits.folder_of(self._dataset.family), self._folder, *elsewhere])

    def copy_cached_downloads(self) -> None:
        for download in self._dataset.downloads_with(self.search.missing):
            path = os.path.join(self._folder, download.name)
            if os.path.isfile(path) and download.matches(LocalFile(path)):
                self.search.examine(path)
                self._copy_to_root(download, path)

    def complete(self, download: bool) -> None:
        """Download what is still missing, or raise DownloadError."""
        if self.search.missing and not download:
            raise self._error("is not on this machine, and download=False")
        if self.search.missing and is_offline():
            raise self._error("is not on this machine, and FEEDMILL_OFFLINE forbids downloads")
        for rejection in self._rejected_in_root:
            warn(f"{rejection.reason} It is left as it is, and not used.")
        mirrors = Mirrors(self._dataset)
        for wanted in self._dataset.downloads_with(self.search.missing):
            path = os.path.join(self._folder, wanted.name)
            try:
                is_fetched = mirrors.fetch(wanted, path)
            except OSError as error:
                raise self._error(
                    f"could not be saved in {self._folder} ({error.strerror or error}); make "
                    "room there, or set FEEDMILL_CACHE to another folder",
                    mirrors.attempts(),
                ) from error
            if not is_fetched:
                raise self._error("could not be downloaded", mirrors.attempts())
            self.search.examine(path)
            if self._copy_to_root(wanted, path):
                os.remove(path)
        if self.search.missing:
            raise self._error(f"was downloaded, but {self.search.missing[0]} could not be read")

    def _copy_to_root(self, download: Download, path: str) -> bool:
        if self._root is None or os.path.isfile(self._root):
            return False
        # Beside a damaged twin or another dataset's files, a download would make a mixture.
        twins = [r for r in self._rejected_in_root if f"{r.file}.gz" == download.name]
        is_plain = is_unpacked(download, LocalFile(path).read(0, 1))
        target = os.path.join(self._root, download.name.removesuffix(".gz" * is_plain))
        if twins or os.path.lexists(target) or wrong_label_files(self._root, self._dataset):
            return False
        try:
            with Publication(target, overwrite=False) as publication:
                with Sink(publication.draft(target)) as sink:
                    for piece in pieces_of(LocalFile(path)):
                        sink.write(piece)
                    sink.finish()
                publication.commit()
        except FileExistsError:  # A process with another cache has just put it there.
            return False
        except OSError as error:
            warn(f"{target} cannot be written ({error.strerror}), so it is kept in {self._folder}.")
            return False
        return True

    def _error(self, summary: str, attempts: Sequence[str] = ()) -> DownloadError:
        dataset, rejections = self._dataset, self.search.rejections
        is_root_free = self._root and not os.path.isfile(self._root) and not self._rejected_in_root
        place = (
            os.path.abspath(self._root or "")
            if is_root_free
            else cached_splits.folder_of(dataset.family)
        )
        sizes = {d.name: f" ({d.size:,} bytes)" if d.size else "" for d in dataset.downloads}
        sections = {
            "Tried:": attempts,
            "Found, but not used:": [rejection.reason for rejection in rejections],
            "To do it by hand, get these files:": [name + size for name, size in sizes.items()],
            "from one of:": [f"{without_credentials(url)}/" for url in base_urls(dataset)],
            "and put them in this folder, or in any that you pass as root= (--root):": [place],
        }
        lines = [f"{dataset.name} {summary}."]
        for title, items in sections.items():
            lines += [title, *(f"  {item}" for item in items)] if items else []
        return DownloadError("\n".join(lines))
