"""Dividing a place's image files into splits."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

from feedmill.codecs.images import encoding_of
from feedmill.formats.images.names import SIDECAR_NAME, is_image_name
from feedmill.formats.split_names import split_in
from feedmill.storage.files import File
from feedmill.storage.places import Place


class Item(NamedTuple):
    parts: tuple[str, ...]  # The folders below some root, and the file's name.
    file: File


@dataclasses.dataclass(frozen=True)
class Folder:
    """One split's images, in natural order, with their paths inside its folder."""

    items: list[Item]
    sidecar: File | None

    @property
    def files(self) -> list[File]:
        return [item.file for item in self.items]


class Tree(NamedTuple):
    splits: dict[str | None, Folder]
    strays: list[File]  # Images that lie beside the folders of the splits.


def tree_of(place: Place) -> Tree:
    items = _unwrapped(_items(place), place.is_archive)
    tops: dict[str, list[Item]] = {}
    for item in items:
        if len(item.parts) > 1:
            tops.setdefault(item.parts[0], []).append(Item(item.parts[1:], item.file))
    whole = _folder(items)
    folders = {name: _folder(inside) for name, inside in tops.items()}
    if whole.sidecar or not _are_splits(folders):
        return Tree({None: whole} if items else {}, [])
    names = [name if folder.sidecar else split_in(name) or name for name, folder in folders.items()]
    if len(set(names)) < len(names):
        names = list(folders)
    strays = [item.file for item in items if len(item.parts) == 1]
    return Tree(dict(zip(names, folders.values(), strict=True)), strays)


def _items(place: Place) -> list[Item]:
    files = [f for f in place.files if is_image_name(f.path) or f.name == SIDECAR_NAME]
    if place.is_tree:
        return [Item(place.parts(file), file) for file in files]
    if place.kind == "file" and not files and encoding_of(place.files[0].read(0, 16)):
        files = [place.files[0]]
    # A pattern or a list is read as the innermost folder that holds all of it.
    paths = [tuple(file.address.replace(os.sep, "/").split("/")) for file in files]
    levels = zip(*{path[:-1] for path in paths}, strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [Item(path[shared:], file) for path, file in zip(paths, files, strict=True)]


def _unwrapped(items: list[Item], is_archive: bool) -> list[Item]:
    """Without the folders that only wrap everything else, as an archive's usually does."""
    while items and len({item.parts[0] for item in items}) == 1:
        depth, name = min(len(item.parts) for item in items), items[0].parts[0]
        # A lone folder of images is otherwise a class.
        if depth < (2 if is_archive else 3) or (split_in(name) and not _holds_splits(items)):
            break
        items, is_archive = [Item(item.parts[1:], item.file) for item in items], False
    return items


def _holds_splits(items: Sequence[Item]) -> bool:
    """Whether a folder with a name such as `train-and-test` has the real splits inside."""
    return all(map(split_in, {item.parts[1] if item.parts[2:] else "" for item in items}))


def _folder(items: Sequence[Item]) -> Folder:
    sidecar = next((item.file for item in items if item.parts == (SIDECAR_NAME,)), None)
    return Folder([item for item in items if item.parts[-1] != SIDECAR_NAME], sidecar)


def _are_splits(folders: dict[str, Folder]) -> bool:
    """One split's name among others proves nothing: `train` is also a class, beside `car`."""
    if any(folder.sidecar for folder in folders.values()):
        return True
    words = [split_in(name) for name in folders]
    distinct = set(words) - {None}
    if len(distinct) == len(words) > 0:
        return True
    # With others beside them, the names must be more than words in a class's name.
    plain = {split_in(name) for name in folders if name.isalnum()} - {None}
    return len(plain) > 1 or (len(distinct) > 1 and all(map(_has_subfolders, folders.values())))


def _has_subfolders(folder: Folder) -> bool:
    return any(len(item.parts) > 1 for item in folder.items)
