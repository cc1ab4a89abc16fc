"""From what a user types (a file, folder, archive, glob, braces, shard spec or list) to Files."""

import dataclasses
import errno
import functools
import glob
import os
import re
from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias, cast

import numpy as np

from feedmill.errors import FormatError
from feedmill.storage import archives, braces, shards
from feedmill.storage.compression import refuse_unreadable_suffix, without_suffix
from feedmill.storage.files import File, LocalFile
from feedmill.storage.listing import Listing, walk
from feedmill.storage.names import SIDECAR_SUFFIX as SIDECAR_SUFFIX
from feedmill.storage.names import is_hidden as is_hidden
from feedmill.storage.names import natural_key as natural_key
from feedmill.storage.names import naturally_sorted as naturally_sorted
from feedmill.storage.names import shared_depth, sidecar_name
from feedmill.storage.remote import urls

PathArgument: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathArgument | Iterable[PathArgument]

_TFRECORD_NAME = re.compile(r"\.tfrec(ords?)?(-\d+-of-\d+)?$", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class Place:
    """The files that a path argument stands for.

    `kind` says how they were found. A "folder" and a "pattern" may hold files that are not data,
    and must hold whole sets of shards. In a "list" the user chose each file.
    """

    path: str
    kind: Literal["file", "folder", "pattern", "list"]
    stored: Sequence[File]  # As they are on disk: an archive is still one file.
    encoding: str | None = None  # Of the names in an archive, unless it marks them as UTF-8.
    items: tuple["Place", ...] = ()  # Of a list, whose archives are opened only for `files`.

    @functools.cached_property
    def is_archive(self) -> bool:
        if self.kind != "file" or is_remote_tfrecord(self.stored[0]):
            return False
        return archives.archive_kind(self.stored[0]) is not None

    @property
    def is_tree(self) -> bool:
        """Whether the files come from walking a folder or an archive."""
        return self.kind == "folder" or self.is_archive

    @functools.cached_property
    def files(self) -> Sequence[File]:
        """The files in natural order, with an archive's members in its stead."""
        if self.items:
            return tuple(file for item in self.items for file in item.files)
        if not self.is_archive:
            return self.stored
        inside = archives.members(self.stored[0], self.encoding)
        return naturally_sorted(f for f in inside if not any(map(is_hidden, self.parts(f))))

    @functools.cached_property
    def listing(self) -> Listing:
        """The files by folder. A pattern or a list lies in the innermost folder that holds it."""
        if isinstance(self.files, Listing):
            return self.files
        if self.is_tree:
            return Listing.of(self.files, map(self.parts, self.files))
        paths = [tuple(file.address.replace(os.sep, "/").split("/")) for file in self.files]
        shared = shared_depth({path[:-1] for path in paths})
        return Listing.of(self.files, (path[shared:] for path in paths))

    def without(self, suffixes: tuple[str, ...]) -> "Place":
        """A local folder less the files whose names end so, in any case."""
        if not isinstance(self.stored, Listing):
            return self
        kept = self.stored.files_at(np.flatnonzero(~self.stored.has_suffix(suffixes)))
        return dataclasses.replace(self, stored=tuple(kept))

    @property
    def is_local(self) -> bool:
        return isinstance(self.stored, Listing) or all(file.is_local for file in self.stored)

    def parts(self, file: File) -> tuple[str, ...]:
        """A file's folders and name below the place. Outside a tree, just its name."""
        if not self.is_tree:
            return (file.name,)
        return tuple(filter(None, file.path[len(self.path) :].replace(os.sep, "/").split("/")))


def as_path(path: PathArgument) -> str:
    """A path argument as text, with `~` expanded and a file:// address made a path."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"expected a path as str or PathLike, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text:
        raise ValueError("the path is empty; use '.' for the current folder")
    return os.path.expanduser(urls.local_path(text))


def as_output(path: PathArgument) -> str:
    """`as_path` for a place to write to. The result holds no secret, so messages may show it."""
    text = as_path(path)
    return str(urls.parse_output(text)) if urls.is_url(text) else text


def is_remote_tfrecord(file: File) -> bool:
    """By its name alone, since a look into each of many shards would make opening slow."""
    return not file.is_local and _TFRECORD_NAME.search(without_suffix(file.name)) is not None


def locate(paths: Paths, encoding: str | None = None) -> Place:
    """Find the files. A path that exists beats any other reading of it.

    `encoding` is that of the names in an archive.
    """
    is_one = isinstance(paths, str | bytes | os.PathLike) or not isinstance(paths, Iterable)
    texts = list(map(as_path, cast(Iterable[PathArgument], [paths] if is_one else paths)))
    texts = [path for text in texts for path in _without_braces(text, encoding)]
    places = [dataclasses.replace(p, encoding=encoding) for p in _locate_each(texts, encoding)]
    if not places:
        raise ValueError("the list of paths is empty")
    for place in places:
        if place.kind == "file":
            refuse_unreadable_suffix(place.stored[0])
    if len(places) == 1:
        return places[0]
    label = f"{places[0].path} and {len(places) - 1} more"
    stored = tuple(file for place in places for file in place.stored)
    return Place(label, "list", stored, encoding, tuple(places))


def _locate_each(texts: list[str], encoding: str | None) -> list[Place]:
    remote = {}
    if addresses := list(filter(urls.is_url, texts)):
        from feedmill.storage.remote.places import locate_all

        remote = {address: Place(*found) for address, found in locate_all(addresses).items()}
    return [remote.get(text) or _locate_one(text, encoding) for text in texts]


def _without_braces(text: str, encoding: str | None) -> list[str]:
    if braces.is_pattern(text):
        try:
            _locate_each([text], encoding)
        except ConnectionError:
            raise
        except OSError:
            return list(map(as_path, braces.expanded(text)))
    return [text]


def locate_file(path: PathArgument) -> File:
    """The one file that a path stands for, also if it is alone in a folder or an archive."""
    place = locate(as_path(path))
    files = [file for file in place.files if not file.name.endswith(SIDECAR_SUFFIX)]
    if len(files) != 1:
        example = f", such as {files[0].path}" if files else ""
        raise ValueError(f"{place.path} holds {len(files)} files; name one file{example}")
    return files[0]


def _locate_one(path: str, encoding: str | None) -> Place:
    if os.path.isdir(path):
        return Place(path, "folder", walk(path))
    if os.path.isfile(path):
        return Place(path, "file", (LocalFile(path),))
    if os.path.exists(path):
        raise ValueError(f"{path} is a pipe or a device; save its content to a file first")
    place = _shard_set(path) or _inside_archive(path, encoding) or _matches(path)
    if place is None:
        raise FileNotFoundError(errno.ENOENT, f"No such file or folder{_suggestion(path)}", path)
    return place


def _names_in(folder: str) -> list[str]:
    return os.listdir(folder or ".") if os.path.isdir(folder or ".") else []


def _shard_set(path: str) -> Place | None:
    """The shards that `train@8` means, or that were written under the name `train.tfrecord`."""
    folder, name = os.path.split(path)
    present = _names_in(folder)
    names = shards.members(name, present)
    if not names and sidecar_name(name) in present:
        raise FormatError(
            f"only the sidecar {sidecar_name(name)} is here: the data was removed, or its "
            "writer was stopped and left it unfinished. Write it again with overwrite=True.",
            path,
        )
    files = naturally_sorted(LocalFile(os.path.join(folder, name)) for name in names)
    return Place(path, "pattern", files) if files else None


def _inside_archive(path: str, encoding: str | None) -> Place | None:
    outer = path
    while not os.path.exists(outer) and outer != os.path.dirname(outer):
        outer = os.path.dirname(outer)
    if not os.path.isfile(outer):
        return None
    wanted = outer + path[len(outer) :].replace(os.sep, "/").rstrip("/")
    files = Place(outer, "file", (LocalFile(outer),), encoding).files
    if exact := tuple(file for file in files if file.path == wanted):
        return Place(wanted, "file", exact)
    below = tuple(file for file in files if file.path.startswith(wanted + "/"))
    return Place(wanted, "folder", below) if below else None


def _matches(pattern: str) -> Place | None:
    # A folder that exists is meant as it is spelled, brackets and all.
    folder = os.path.dirname(pattern)
    while folder != os.path.dirname(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    spelled = pattern.replace(os.sep, "/").split("/")
    files: dict[str, File] = {}
    for path in glob.glob(glob.escape(folder) + pattern[len(folder) :], recursive=True):
        below = path[len(folder) :].replace(os.sep, "/").split("/")
        if not any(is_hidden(name) and name not in spelled for name in below):
            found = walk(path) if os.path.isdir(path) else [LocalFile(path)]
            files.update((file.path, file) for file in found)
    return Place(pattern, "pattern", naturally_sorted(files.values())) if files else None


def _suggestion(path: str) -> str:
    import difflib

    folder, name = os.path.split(path)
    close = difflib.get_close_matches(name, _names_in(folder)[:10_000], n=1, cutoff=0.75)
    if close:
        return f" (did you mean {close[0]!r}?)"
    is_famous = not folder and re.fullmatch(r"[\w-]*(mnist|cifar)[\w-]*", name, re.IGNORECASE)
    return " (to get a dataset by its name, use feedmill.load)" if is_famous else ""
