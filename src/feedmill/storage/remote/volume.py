"""A bucket as a place to write to."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from feedmill.storage.disk import Volume, Writable
from feedmill.storage.files import File
from feedmill.storage.lazy import Lazy
from feedmill.storage.remote import urls
from feedmill.storage.remote.buckets import S3, Bucket, GoogleStorage, Upload
from feedmill.storage.remote.files import RemoteFolder
from feedmill.storage.remote.store import RemoteListing
from feedmill.storage.scattered import in_parallel


class BucketVolume(Volume):
    """A store cannot rename, so a move is a copy inside the store and a removal."""

    def __init__(self, path: str) -> None:
        url = urls.parse_output(path)
        self._bucket: Bucket = S3(url) if url.scheme == "s3" else GoogleStorage(url)
        self._listings: Lazy[dict[str, RemoteListing]] = Lazy()

    def _key(self, path: str) -> str:
        return "".join(re.sub("/+", "/", path.replace(os.sep, "/")).split("/", 2)[2:])

    def _listing(self, folder: str) -> RemoteListing:
        listings = self._listings.get(dict)
        if folder not in listings:
            listings[folder] = self._bucket.listing(folder)
        return listings[folder]

    def _inside(self, folder: str) -> str:
        key = self._key(folder).rstrip("/")
        return key + "/" * bool(key)

    def absolute(self, path: str) -> str:
        return self._bucket.path(self._key(path))

    def real_path(self, path: str) -> str:
        return self.absolute(path)

    def exists(self, path: str) -> bool:
        return self.is_file(path)  # A prefix is in no object's way.

    def is_file(self, path: str) -> bool:
        key = self._key(path)
        return key in self._listing(key[: key.rfind("/") + 1]).files

    def is_folder(self, path: str) -> bool:
        return not self._inside(path) or bool(self.names_in(path))

    def names_in(self, folder: str) -> list[str]:
        key = self._inside(folder)
        listing = self._listing(key)
        return [inner[len(key) :].rstrip("/") for inner in (*listing.files, *listing.folders)]

    def file(self, path: str) -> File:
        key = self._key(path)
        name = key.rpartition("/")[2]
        folder = key.removesuffix(name)
        listing = self._listings.get(dict).get(folder)
        return RemoteFolder(self._bucket, folder).expected_file(
            name, listing.files.get(key) if listing else None
        )

    def size_now(self, path: str) -> int | None:
        stat = self._bucket.stat(self._key(path))
        return stat.size if stat else None

    def version_now(self, path: str) -> object:
        key = self._key(path)
        return self._listing(key[: key.rfind("/") + 1]).files.get(key)

    @contextlib.contextmanager
    def locked(self, folder: str) -> Iterator[None]:
        yield  # A store has no locks.

    def refresh(self) -> None:
        self._listings.get(dict).clear()

    def make_folders(self, folder: str) -> list[str]:
        return []

    def create(self, path: str, shown: str, durable: bool) -> Writable:
        return Upload(self._bucket, self._key(path), self._key(shown))

    def put(self, path: str, content: bytes) -> None:
        self.refresh()
        self._bucket.put(self._key(path), content)

    def move(self, pairs: Sequence[tuple[str, str]], may_replace: bool) -> None:
        def move_one(pair: tuple[str, str]) -> None:
            source, target = map(self._key, pair)
            self._bucket.copy(source, target)
            self._bucket.remove(source)

        self.refresh()
        in_parallel(move_one, pairs)

    def remove(self, paths: Iterable[str]) -> None:
        in_parallel(self._bucket.remove, list(map(self._key, paths)))
