"""Formats with one file for each split: what to call the file, and which split a file is."""

import contextlib
import os
import re
from collections.abc import Sequence

from feedmill.errors import FormatError
from feedmill.formats.protocol import Splits, WriteRequest
from feedmill.formats.registry import entry_named
from feedmill.formats.sidecar import read_json
from feedmill.formats.split_names import split_in
from feedmill.storage.compression import without_suffix
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place
from feedmill.storage.shards import set_name
from feedmill.storage.volumes import volume_of


def output_path(request: WriteRequest, format: str, suffix: str) -> str:
    """With a split, or into a folder, the name says which split it is."""
    folder, name = os.path.split(request.path)
    given = re.search(entry_named(format).written_as, without_suffix(name), re.IGNORECASE)
    if volume_of(request.path).is_folder(request.path) or not name or (request.split and not given):
        return os.path.join(request.path, f"{request.split or 'train'}{suffix}")
    if request.split and given and request.split not in re.split(r"[-_.]", name):
        return os.path.join(
            folder, f"{name[: given.start()]}-{request.split}{name[given.start() :]}"
        )
    return request.path


def split_of(file: File, place: Place) -> str | None:
    """The split that a file was written as, or that its name or its folders speak of."""
    with contextlib.suppress(FormatError, KeyError, TypeError):  # Reading reports a bad sidecar.
        sidecar = file.sibling(file.name + SIDECAR_SUFFIX)
        if sidecar and isinstance(written := read_json(sidecar, "")["details"]["split"], str):
            return written
    return next(filter(None, map(split_in, reversed(place.parts(file)))), None)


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
