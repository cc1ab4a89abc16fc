"""From a remote address (an object, prefix, glob or shard spec) to Files."""

import errno
import json
import re
from collections.abc import Sequence
from typing import Literal

from feedmill import limits
from feedmill.errors import FormatError
from feedmill.storage import shards
from feedmill.storage.files import File
from feedmill.storage.names import (
    fits_glob,
    is_hidden,
    naturally_sorted,
    sidecar_name,
)
from feedmill.storage.remote import urls
from feedmill.storage.remote.buckets import S3, GoogleStorage
from feedmill.storage.remote.files import RemoteFile, RemoteFolder
from feedmill.storage.remote.general import GeneralStore
from feedmill.storage.remote.store import RemoteListing, Store
from feedmill.storage.remote.web import Web, key_of
from feedmill.storage.scattered import in_parallel

_STORES: dict[str, type[Store]] = {"s3": S3, "gs": GoogleStorage, "http": Web, "https": Web}
_WILDCARD = re.compile(r"[*?\[]")
_SPEC = re.compile(r"(.*)@([0-9]{1,5})(\..*)?")
_Kind = Literal["file", "folder", "pattern"]
_Found = tuple[str, _Kind, tuple[File, ...]]  # The fields of a Place.


def locate_all(addresses: Sequence[str]) -> dict[str, _Found]:
    finder, places = _Finder(), {}
    # Here, since other threads do not see this one's `storage_options`.
    stores = {address: finder.store(urls.parse(address)) for address in addresses}

    def locate(address: str) -> None:
        places[address] = finder.locate(stores[address], urls.parse(address))

    in_parallel(locate, list(stores))
    return places


class _Finder:
    """The addresses of one call share what it learns about their folders."""

    def __init__(self) -> None:
        self._stores: dict[object, Store] = {}
        self._folders: dict[tuple[Store, str], RemoteFolder] = {}

    def locate(self, store: Store, url: urls.Url) -> _Found:
        """`a//b` is `a/b`, as in writing. Only if that is not there is it taken as spelled."""
        if (single := url.with_single_slashes()) != url:
            try:
                return self.locate(store, single)
            except ConnectionError:
                raise
            except OSError:
                pass
        key = key_of(url.key) if isinstance(store, Web) else url.key
        kind, files = self._find(store, key)
        if not files:
            raise FileNotFoundError(errno.ENOENT, _absence(store, key), store.path(key))
        return store.path(key), kind, naturally_sorted(files)

    def store(self, url: urls.Url) -> Store:
        kind = _STORES.get(url.scheme, GeneralStore)
        return self._stores.setdefault(url if url.query else (url.root, url.user), kind(url))

    def _folder(self, store: Store, key: str) -> RemoteFolder:
        return self._folders.setdefault((store, key), RemoteFolder(store, key))

    def _find(self, store: Store, key: str) -> tuple[_Kind, Sequence[File]]:
        """As on a disk, an object that exists beats any other reading of its name."""
        name = key.rpartition("/")[2]
        folder = self._folder(store, key.removesuffix(name))
        refusal = None
        try:
            if name and (file := folder.file(name)):
                return "file", [file]
        except PermissionError as error:  # Some stores say so of any key that is not there.
            refusal = error
        if files := self._below(store, f"{key}/" if name else key, deep=True):
            return "folder", [f for f in files if not _hides(f.path[len(store.path(key)) :], ())]
        files = (self._shard_set(folder, name, refusal) if name else []) or self._matches(
            store, key
        )
        if refusal and not files:
            raise refusal
        return "pattern", files

    def _below(self, store: Store, key: str, deep: bool) -> list[RemoteFile]:
        listing = store.listing(key, deep=deep)
        by_folder: dict[str, RemoteListing] = {}
        for inner, stat in listing.files.items() if listing else ():
            by_folder.setdefault(inner[: inner.rfind("/") + 1], RemoteListing({}, [])).files[
                inner
            ] = stat
        folders = (self._folder(store, inner).files(part) for inner, part in by_folder.items())
        return [file for files in folders for file in files or ()]

    def _shard_set(
        self, folder: RemoteFolder, name: str, refusal: PermissionError | None
    ) -> list[RemoteFile]:
        if _WILDCARD.search(name) or _WILDCARD.search(folder.key):
            return []
        listed = folder.files()
        present = [file.name for file in listed] if listed else _unlisted_names(folder, name)
        names = shards.members(name, present)
        if not names and sidecar_name(name) in present:
            raise refusal or FormatError(
                f"only the sidecar {sidecar_name(name)} is here: the data was removed, or its "
                "writer was stopped and left it unfinished. Write it again with overwrite=True.",
                folder.store.path(folder.key + name),
            )
        return [folder.expected_file(name) for name in names]

    def _matches(self, store: Store, pattern: str) -> list[RemoteFile]:
        wildcard = _WILDCARD.search(pattern)
        if wildcard is None:
            return []
        top = pattern[: pattern.rfind("/", 0, wildcard.start()) + 1]
        parts = pattern[len(top) :].rstrip("/").split("/")
        listing = store.listing(top) if len(parts) == 1 else None
        # One level is enough unless a folder matches, and may be far less to list.
        if listing and not any(fits_glob([f[len(top) : -1]], parts) for f in listing.folders):
            files = self._folder(store, top).files(listing) or []
        else:
            files = self._below(store, top, deep=True)
        inner = {file: file.path[len(store.path(top)) :] for file in files}
        return [
            f for f, p in inner.items() if fits_glob(p.split("/"), parts) and not _hides(p, parts)
        ]


def _hides(path: str, spelled: Sequence[str]) -> bool:
    return any(is_hidden(name) and name not in spelled for name in path.split("/"))


def _unlisted_names(folder: RemoteFolder, name: str) -> list[str]:
    """A set's files where a server has no index: from the count in `train@8`, or the sidecar."""
    if not isinstance(folder.store, Web):
        return []
    refusal = None
    try:
        if spec := _SPEC.fullmatch(name):
            stem, total = spec[1], int(spec[2])
            for suffix in [spec[3]] if spec[3] else ["", ".tfrecord", ".tfrecord.gz"]:
                names = [shards.ShardName(stem, n, total, suffix).name for n in range(total)]
                try:
                    if names and folder.file(names[0]):
                        return names
                except PermissionError as error:  # It may only mean that the suffix is another.
                    refusal = error
        elif (sidecar := folder.file(sidecar_name(name))) is not None:
            entries = json.loads(sidecar.read(0, limits.METADATA_BYTES))["files"]
            return [sidecar.name, *(e["name"] for e in entries if "/" not in e["name"])]
    except (PermissionError, ValueError, KeyError, TypeError):
        pass
    if refusal:
        raise refusal
    return []


def _absence(store: Store, key: str) -> str:
    if isinstance(store, Web) and (_WILDCARD.search(key) or key.endswith("/")):
        return (
            "Nothing is listed there. Without an index page, name the files in a list or as "
            "train@8.tfrecord"
        )
    return "No such object or prefix"
