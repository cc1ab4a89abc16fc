"""The usual rules for which files are of a format, and which split each belongs to."""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from feedmill.errors import FormatError
from feedmill.formats.protocol import Format, Splits
from feedmill.formats.registry import format_by_suffix
from feedmill.formats.sidecar import read_json
from feedmill.formats.split_names import split_in
from feedmill.storage.compression import open_stream, peek, without_suffix
from feedmill.storage.files import File
from feedmill.storage.names import sidecar_name
from feedmill.storage.places import SIDECAR_SUFFIX, Place
from feedmill.storage.shards import set_name

_COPY_MARK = re.compile(r"(?i)( ?\(\d+\)| - copy| copy( \d+)?)(?=\.\w+$)")
_COMPARED_MEGABYTES = 256
_WORD = re.compile(r"[^\W_]+")
_COUNTER = re.compile(r".*\d.*|[a-z]{1,2}|[a-f]+|x[a-z]{2}")  # Also in hex, and as `split` counts.


def find_splits(format: Format, place: Place, options: Mapping[str, Any]) -> Splits:
    """The files of a format by split; empty if there are none. `options` are those of `open`."""
    if format.find:
        return format.find(place, **{n: options[n] for n in format.find_options if n in options})
    return by_split(place, with_splits(files_of(format, place), place))


def files_of(format: Format, place: Place) -> list[File]:
    """In a tree the name tells. Of a file that the user named or matched, the content may too."""
    return [
        file
        for file in place.files
        if not file.name.endswith(SIDECAR_SUFFIX)
        and (
            format.suffix_in(file.name)
            or (not place.is_tree and is_worth_a_look(file, place) and _has_content(format, file))
        )
    ]


def is_worth_a_look(file: File, place: Place) -> bool:
    """A look into one of many remote files is a request, so there a known suffix is believed."""
    return file.is_local or place.kind == "file" or format_by_suffix(file.name) is None


def _has_content(format: Format, file: File) -> bool:
    if format.signature and re.match(format.signature, peek(file)[1]):
        return True
    return format.sniff is not None and format.sniff(file)


def written_as(file: File) -> tuple[str | None, str | None]:
    """The format and the split that a file's sidecar names, if it has a sound one."""
    with contextlib.suppress(FormatError, AttributeError):  # Reading reports a bad sidecar.
        for name in dict.fromkeys([set_name(file.name), file.name]):
            if sidecar := file.sibling(sidecar_name(name)):
                content = read_json(sidecar, "")
                split = content.get("details", {}).get("split")
                return content.get("format"), split if isinstance(split, str) else None
    return None, None


def sets_of(files: Sequence[File]) -> list[list[File]]:
    """Consecutive shards of one name come together, and any other file alone."""

    def set_path(file: File) -> str:
        return file.path.removesuffix(file.name) + set_name(file.name)

    return [list(members) for _, members in itertools.groupby(files, set_path)]


def with_splits(files: Sequence[File], place: Place) -> list[tuple[str | None, File]]:
    """The split that each file was written as, or that its name or its folders speak of."""
    named: list[tuple[str | None, File]] = []
    for members in sets_of(files):
        spoken = filter(None, map(split_in, reversed(place.parts(members[0]))))
        split = written_as(members[0])[1] or next(spoken, None)
        named += [(split, file) for file in members]
    return named


def by_split(
    place: Place, named: Sequence[tuple[str | None, File]], drops_copies: bool = True
) -> Splits:
    """Beside files of a split, one of none is a split of its own. A list is one dataset."""
    if drops_copies and place.kind in ("folder", "file"):
        copies = _copies(list(dict.fromkeys(file for _, file in named)))
        named = [(name, file) for name, file in named if file not in copies]
    is_divided = len({name for name, _ in named}) > 1
    if is_divided and place.kind == "list":
        return {None: [file for _, file in named]}
    splits: Splits = {}
    for name, file in named:
        stem = os.path.splitext(without_suffix(set_name(file.name)))[0]
        splits.setdefault(name or (stem if is_divided else None), []).append(file)
    return splits


def _copies(files: Sequence[File]) -> set[File]:
    """The files that are there twice, as unpacking or downloading again leaves them.

    A copy has the same name but for compression or a " (1)", lies in the original's folder or
    below it, and has the same content.
    """
    alike: dict[str, list[File]] = {}
    for file in files:
        alike.setdefault(_COPY_MARK.sub("", without_suffix(file.name)), []).append(file)
    copies = set()
    for group in (group for group in alike.values() if group[1:]):
        originals: dict[str, list[File]] = {}
        for file in sorted(group, key=lambda file: (len(_folder(file)), len(file.name))):
            ends = [slash.end() for slash in re.finditer(r"^|[/\\]", _folder(file))]
            above = (one for end in ends for one in originals.get(file.path[:end], ()))
            if any(_have_same_content(file, one) for one in above):
                copies.add(file)
            else:
                originals.setdefault(_folder(file), []).append(file)
    return copies


def _folder(file: File) -> str:
    return file.path.removesuffix(file.name)


def _have_same_content(a: File, b: File) -> bool:
    """Large files are compared by their start."""
    try:
        packed_a, packed_b = peek(a)[0], peek(b)[0]
        if not (packed_a or packed_b) and a.size != b.size:
            return False
        with open_stream(a, packed_a) as first, open_stream(b, packed_b) as second:
            for _ in range(_COMPARED_MEGABYTES):
                if (piece := first.read(1 << 20)) != second.read(1 << 20):
                    return False
                if not piece:
                    break
    except FormatError:  # Reading reports it.
        return False
    return a.size == b.size or not piece or packed_a != packed_b


def unrelated_files(files: Sequence[File], place: Place) -> tuple[File, File] | None:
    """Two files whose paths differ in a word, and not just as the parts of one set do."""
    first_with: dict[tuple[str, ...], File] = {}
    for file in files:
        *folders, name = place.parts(file)
        stem = os.path.splitext(without_suffix(set_name(name)))[0]
        words = _WORD.findall(" ".join([*(f for f in folders if "=" not in f), stem]).lower())
        telling = (w for w in words if not (_COUNTER.fullmatch(w) or split_in(w) == w))
        first_with.setdefault(tuple(dict.fromkeys(telling)), file)
    others = [file for words, file in first_with.items() if words]
    return (others[0], others[1]) if others[1:] else None


def files_named(pattern: str) -> Callable[[Place], list[File]]:
    """For `Format.companions`: the files whose whole names match."""
    return lambda place: [file for file in place.files if re.fullmatch(pattern, file.name)]
