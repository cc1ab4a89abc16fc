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
from feedmill.storage.compression import peek, without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place
from feedmill.storage.shards import set_name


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
            if sidecar := file.sibling(name + SIDECAR_SUFFIX):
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


def by_split(place: Place, named: Sequence[tuple[str | None, File]]) -> Splits:
    """Beside files of a split, one of none is a split of its own. A list is one dataset."""
    is_divided = len({name for name, _ in named}) > 1
    if is_divided and place.kind == "list":
        return {None: [file for _, file in named]}
    splits: Splits = {}
    for name, file in named:
        stem = os.path.splitext(without_suffix(set_name(file.name)))[0]
        splits.setdefault(name or (stem if is_divided else None), []).append(file)
    return splits


def files_named(pattern: str) -> Callable[[Place], list[File]]:
    """For `Format.companions`: the files whose whole names match."""
    return lambda place: [file for file in place.files if re.fullmatch(pattern, file.name)]
