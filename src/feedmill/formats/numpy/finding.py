"""Finding arrays, and telling from their names which column of which split each is."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from feedmill.errors import FormatError
from feedmill.formats.finding import by_split, is_worth_a_look, with_splits
from feedmill.formats.numpy import samples
from feedmill.formats.numpy.arrays import MAGIC, members_of
from feedmill.formats.protocol import Splits
from feedmill.formats.split_names import split_in
from feedmill.storage import archives
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place
from feedmill.storage.shards import set_name

CLASS_KEYS = ("classes", "class_names", "label_names")


class NamedArray(NamedTuple):
    """An array in a file."""

    file: File
    split: str | None  # As its key in an .npz says.
    name: str
    is_named: bool  # Whether `name` was chosen for the array alone, and so is to be kept.


def find(place: Place, *, layout: str | None = None) -> Splits:
    if layout == "samples":
        if place.kind == "file" and _has_suffix(place.stored[0]):
            return {None: [place.stored[0]]}
        files = with_splits([file for file in place.files if _has_suffix(file)], place)
        return samples.with_classes(by_split(place, files, drops_copies=False), place)
    pairs: list[tuple[str | None, File]] = []
    for outer, file in with_splits(_numpy_files(place), place):
        try:
            inner = dict.fromkeys(named.split for named in arrays_in(file) if named.split)
        except FormatError:  # Reading reports it.
            inner = {}
        pairs += [(split, file) for split in inner or [outer]]
    # Files that hold several splits cannot be one dataset, even in a list.
    holds_several = len({file for _, file in pairs}) < len(pairs)
    return by_split(Place(place.path, "pattern", ()) if holds_several else place, pairs)


def _has_suffix(file: File) -> bool:
    return without_suffix(file.name).lower().endswith((".npy", ".npz"))


def _numpy_files(place: Place) -> list[File]:
    is_zip = place.is_archive and archives.archive_kind(place.stored[0]) == "zip"
    if is_zip and (_has_suffix(place.stored[0]) or {f.name[-4:] for f in place.files} == {".npy"}):
        return [place.stored[0]]
    is_chosen = place.kind in ("file", "list") and not place.is_archive
    return [
        f
        for f in place.files
        if _has_suffix(f) or (is_chosen and is_worth_a_look(f, place) and peek(f)[1][:6] == MAGIC)
    ]


def _without_split(name: str) -> str:
    words = re.split(r"([-_./ ]+)", name)
    for place in reversed(range(0, len(words), 2)):
        if words[place].isalnum() and split_in(words[place]) and not words[place][-1].isdigit():
            del words[max(0, place - 1) : max(2, place + 1)]
            break
    return "".join(words)


def arrays_in(file: File, captured: Iterable[str] = ()) -> list[NamedArray]:
    """`captured` are the texts that a pattern took from its path, which are no part of a name."""
    members = members_of(file)
    if members is None or list(members) == ["arr_0"]:
        stem = re.sub(r"(?i)\.np[yz]$", "", without_suffix(file.name))
        for text in captured:
            stem = re.sub(rf"[-_. ]?{re.escape(text)}(?!.*{re.escape(text)})", "", stem).strip(
                "-_. "
            )
        name = _without_split(re.sub(r"(^|[-_.])\d+(-of-\d+)?$", "", stem))  # Parts of one array.
        return [NamedArray(members["arr_0"] if members else file, None, name, False)]
    bare = {key: _without_split(key) for key in members if key not in CLASS_KEYS}
    spoken = [name for key, name in bare.items() if name != key]
    # One key that speaks of a split, such as `test_score`, does not make splits.
    is_divided = len(set(spoken)) < len(spoken) or len(spoken) == len(bare) > 1
    if not is_divided or any(
        file.sibling(n + SIDECAR_SUFFIX) for n in {file.name, set_name(file.name)}
    ):
        return [NamedArray(member, None, key, True) for key, member in members.items()]
    return [
        NamedArray(
            member, split_in(key) if bare.get(key, key) != key else None, bare.get(key, key), False
        )
        for key, member in members.items()
    ]
