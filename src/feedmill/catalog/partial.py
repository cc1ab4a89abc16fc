"""A download under way, in either form: as published, or a .gz file that a mirror has unpacked."""

import os

from feedmill.catalog import decoding
from feedmill.catalog.named_datasets import Download, NamedDataset
from feedmill.catalog.search import Search
from feedmill.storage.files import LocalFile

_UNKNOWN_SIZE_BYTES = 64 << 20  # Above every download whose size the catalogue lacks.


def is_unpacked(download: Download, head: bytes) -> bool:
    """Whether what begins so is the content of a .gz download, and not the file itself."""
    return download.name.endswith(".gz") and head[:1] not in (b"", b"\x1f")


class PartialDownload:
    def __init__(self, dataset: NamedDataset, download: Download, path: str) -> None:
        self.download = download
        self.path = path
        self._dataset = dataset
        self._files = [f for f in dataset.files if dataset.family.download_with(f) == download]
        self._unpacked_bytes = sum(decoding.largest_size(dataset, file) for file in self._files)

    @property
    def size(self) -> int:
        return os.path.getsize(self.path) if os.path.exists(self.path) else 0

    def head(self) -> bytes:
        return LocalFile(self.path).read(0, 1) if self.size else b""

    def discard(self) -> None:
        os.remove(self.path)

    def most_bytes(self, unpacked: bool) -> int:
        return self._unpacked_bytes if unpacked else self.download.size or _UNKNOWN_SIZE_BYTES

    def may_have(self, size: int, unpacked: bool) -> bool:
        """Whether the whole file may have this size in this form."""
        if not unpacked:
            return self.download.size in (None, size)
        if self.download.name.endswith(".tar.gz"):
            return (self.download.size or 0) < size <= self._unpacked_bytes
        return self.download.name.endswith(".gz") and size == self._unpacked_bytes

    def is_verified(self) -> bool:
        """By the digest of the download or, failing that, by those of all that it holds."""
        if not self.size or self.download.matches(LocalFile(self.path)):
            return self.size > 0
        # A cut file would be unpacked for nothing after each dropped reply.
        if self.size < (self.download.size or 0) * 0.9:
            return False
        search = Search(self._dataset, self._files)
        search.examine(self.path, name=self.download.name)
        return not search.missing and all(copy.is_verified for copy in search.copies.values())
