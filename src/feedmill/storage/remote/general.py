"""Any other file system that fsspec knows, such as hf:// or az://, for reading."""

import contextlib
import datetime
import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from feedmill.storage.lazy import Lazy
from feedmill.storage.remote.store import RemoteListing, ReplacedError, Stat, Store
from feedmill.storage.remote.urls import Url

T = TypeVar("T")

# What the file systems call a file's version, the most telling first.
_VERSION_KEYS = "etag blob_id xet_hash sha md5 mtime last_modified lastmodified modify created"


class GeneralStore(Store):
    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self._lock: Lazy[threading.Lock] = Lazy(per_process=True)
        try:
            self._library("fsspec").get_filesystem_class(url.scheme)
        except ValueError:
            raise ValueError(
                f"{url}: neither feedmill nor fsspec knows {url.scheme}:// addresses"
            ) from None

    def _connect(self) -> Any:
        # An instance of its own, since a shared one answers from the listings of earlier calls.
        options = {**self.options, "skip_instance_cache": True}
        return self._library("fsspec.core").url_to_fs(self._address_of(""), **options)[0]

    def _address_of(self, key: str) -> str:
        return f"{self.url.scheme}://{self.url.user}{self.url.host}/{key}"

    def _name(self, key: str) -> str:
        return str(self.system._strip_protocol(self._address_of(key)))

    def _exclusively(self, request: Callable[[], T]) -> T:
        """Those such as FTP have one connection, which threads cannot share."""
        is_shareable = self.system.async_impl or self.url.scheme == "hf"
        with contextlib.nullcontext() if is_shareable else self._lock.get(threading.Lock):
            return request()

    def _info(self, key: str) -> Mapping[str, Any]:
        return self._exclusively(lambda: dict(self.system.info(self._name(key))))

    def stat(self, key: str) -> Stat | None:
        try:
            info = self.call(key, lambda: self._info(key))
        except FileNotFoundError:
            return None
        return _stat_of(info) if info["type"] == "file" else None

    def listing(self, folder: str, *, deep: bool = False) -> RemoteListing:
        def entries() -> list[dict[str, Any]]:
            return self._exclusively(lambda: self._entries(self._name(folder), deep))

        listing = RemoteListing({}, [])
        with contextlib.suppress(FileNotFoundError):
            infos = self.call(folder, entries)
            prefix = f"{self._name(folder).strip('/')}/".lstrip("/")
            for info in infos:
                name = info["name"].strip("/")
                if not name.startswith(prefix):  # The folder itself.
                    continue
                if info["type"] == "file":
                    listing.files[folder + name[len(prefix) :]] = _stat_of(info)
                else:
                    listing.folders.append(f"{folder}{name[len(prefix) :]}/")
        return listing

    def _fetch(self, key: str, stat: Stat, start: int, stop: int, out: bytearray) -> None:
        system, name = self.system, self._name(key)

        def read() -> bytes:
            inherited = self._library("fsspec").AbstractFileSystem.cat_file
            if system.async_impl or type(system).cat_file is not inherited:
                return bytes(system.cat_file(name, start=start, end=stop))
            # The inherited `cat_file` would read megabytes ahead, and throw them away.
            with system.open(name, "rb", cache_type="none") as file:
                file.seek(start)
                return bytes(file.read(stop - start))

        data = self._exclusively(read)
        # fsspec cannot ask for a version, so it is compared afterwards.
        if _stat_of(self._info(key)) != stat:
            raise ReplacedError
        if len(data) > stop - start:
            raise ConnectionError("the server sent another range than was asked for")
        out += data


def _stat_of(info: Mapping[str, Any]) -> Stat:
    facts = {name.lower(): value for name, value in info.items()}
    version = next(filter(None, map(facts.get, _VERSION_KEYS.split())), "")
    if isinstance(version, datetime.datetime):  # A listing may give the same time as a number.
        version = version.timestamp()
    return Stat(int(info["size"]), str(version).strip('"'))
