"""Finding the IDX files in a place, pairing images with labels, and naming the splits."""

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from feedmill.errors import FormatError, warn
from feedmill.formats.finding import is_worth_a_look
from feedmill.formats.idx.header import check_size, has_magic, parse
from feedmill.formats.idx.names import Role, is_usual, parse_name, words_of
from feedmill.formats.protocol import Splits
from feedmill.formats.split_names import split_in
from feedmill.storage import archives
from feedmill.storage.compression import peek
from feedmill.storage.files import File
from feedmill.storage.places import Place, is_hidden, locate

# Not opened when they lie in a folder: there may be millions, or they are unfinished downloads.
_OTHER_FILES = re.compile(r"(?i)\.(png|jpe?g|bmp|gif|tiff?|webp|json|part|crdownload|tmp)$")
_SORTING = ("images", "labels")


class _Candidate(NamedTuple):
    file: File
    folders: tuple[str, ...]
    set_name: str
    role: Role
    is_packed: bool
    head: bytes

    @property
    def key(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return self.folders, words_of(self.set_name)


def find(place: Place) -> Splits:
    """Each split's image file and label file, in that order. Either may be absent."""
    is_chosen = place.kind in ("file", "list") and not place.is_tree
    found = [
        one
        for file in place.files
        if (is_chosen or not _OTHER_FILES.search(file.name))
        and (is_worth_a_look(file, place) or "idx" in file.name.lower())
        for one in _look_at(file, _folders(file))
    ]
    if place.kind == "list" and sorted(one.role for one in found) == ["image", "label"]:
        found = [one._replace(folders=(), set_name=found[0].set_name) for one in found]
    sets: dict[object, list[_Candidate]] = {}
    for one in found:
        sets.setdefault(one.key, []).append(one)
    pairs = [_pair(members) for members in sets.values()]
    names = _split_names([pair[0] for pair in pairs])
    return {name: [one.file for one in pair] for name, pair in zip(names, pairs, strict=True)}


def role_of(file: File, rank: int) -> Role:
    return parse_name(file.name).role or ("label" if rank == 1 else "image")


def _look_at(file: File, folders: tuple[str, ...]) -> list[_Candidate]:
    try:
        compression, head = peek(file)
    except FileNotFoundError:  # A broken link.
        if is_usual(file.name):
            raise
        return []
    if is_usual(file.name) and archives.archive_kind(file):
        inside = [member for member in archives.members(file) if not is_hidden(member.name)]
        return [one for member in inside if member.size for one in _look_at(member, folders)]
    is_little_endian = has_magic(head[:4][::-1]) and "idx" in file.name.lower()
    if not (has_magic(head) or is_usual(file.name) or is_little_endian):
        return []
    role = role_of(file, head[3] if has_magic(head) else 0)
    return [
        _Candidate(file, folders, parse_name(file.name).set_name, role, bool(compression), head)
    ]


def _folders(file: File) -> tuple[str, ...]:
    """The file's folders, less those that only sort images from labels or repeat its name."""
    *folders, name = file.path.replace(os.sep, "/").split("/")
    if folders and _is_own_folder(folders[-1], name):
        folders.pop()
    return tuple(folders[:-1] if folders and folders[-1].lower() in _SORTING else folders)


def _is_own_folder(folder: str, name: str) -> bool:
    outer, inner = parse_name(folder), parse_name(name)
    is_same_set = words_of(outer.set_name) == words_of(inner.set_name)
    return outer.role is not None and outer.role == inner.role and is_same_set


def _pair(members: list[_Candidate]) -> list[_Candidate]:
    images = [one for one in members if one.role == "image"]
    labels = [one for one in members if one.role == "label"] or _labels_beside(images[0])
    return [_best(copies) for copies in (images, labels) if copies]


def _labels_beside(images: _Candidate) -> list[_Candidate]:
    def is_wanted(name: str) -> bool:
        set_name, role = parse_name(name)
        return role == "label" and words_of(set_name) == words_of(images.set_name)

    files = [file for file in images.file.siblings() if is_wanted(file.name)]
    usual = re.sub(r"images([-.])idx\d+-\w+", r"labels\1idx1-ubyte", images.file.name)
    if not files and not images.file.is_local and is_wanted(usual):  # A server may list nothing.
        files = list(filter(None, [images.file.sibling(usual)]))
    folder = os.path.dirname(images.file.path)
    if _is_own_folder(os.path.basename(folder), images.file.name):
        folder = os.path.dirname(folder)
    if not files and os.path.isdir(folder or "."):
        names = filter(is_wanted, os.listdir(folder or "."))
        places = [locate(os.path.join(folder, name)) for name in names]
        files = [file for place in places for file in place.files if is_wanted(file.name)]
    return [one for file in files for one in _look_at(file, images.folders)]


def _best(copies: Sequence[_Candidate]) -> _Candidate:
    """Of files with one meaning: a sound one, with the most columns, and plain if possible."""
    if len(copies) == 1:
        return copies[0]
    best, *others = sorted(copies, key=_preference)
    for other in others:
        # QMNIST ships its labels twice, in one column and in eight.
        is_qmnist = (best.head[2:4], other.head[2:4]) == (b"\x0c\x02", b"\x08\x01")
        if _is_damaged(other) and not _is_damaged(best):
            warn(f"{other.file.path} is damaged, so {best.file.path} is read. Remove the former.")
        elif other.head != best.head and not is_qmnist:
            warn(
                f"{best.file.path} and {other.file.path} differ, and the first is read. "
                "Remove one of them, or name the files to open."
            )
    return best


def _preference(one: _Candidate) -> tuple[object, ...]:
    rank = one.head[3] if has_magic(one.head) else 0
    return _is_damaged(one), -rank, one.is_packed, not one.file.is_seekable, one.file.path


def _is_damaged(one: _Candidate) -> bool:
    try:
        header = parse(one.head, one.file.path)
        if not one.is_packed:
            check_size(header, one.file.size, one.file.path)
    except FormatError:
        return True
    return False


def _split_names(sets: Sequence[_Candidate]) -> list[str | None]:
    """`train` and `test` for one dataset; for several, names such as `emnist-letters-test`."""
    levels = zip(*(one.folders for one in sets), strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    long = ["-".join(filter(None, (*one.folders[shared:], one.set_name))) for one in sets]
    long = [re.sub(r"(?i)(?<![a-z0-9])t10k$", "test", name) for name in long]
    short = [split_in("".join(words_of(name)[-1:])) for name in long]
    datasets = {_without_splits(words_of(n)) for n, split in zip(long, short, strict=True) if split}
    if len(datasets) > 1 or _repeats(filter(None, short)):
        short = [None] * len(sets)
    if len(sets) == 1 and not short[0] and not parse_name(sets[0].file.name).role:
        return [None]
    names = [split or name or None for split, name in zip(short, long, strict=True)]
    return [one.file.path for one in sets] if _repeats(names) else names


def _without_splits(words: Iterable[str]) -> tuple[str, ...]:
    return tuple(word for word in words if not split_in(word))


def _repeats(names: Iterable[str | None]) -> bool:
    every = list(names)
    return len(set(every)) < len(every)
