"""Arrow's IPC files and streams, Feather, and the folders of Hugging Face's `save_to_disk`.

`messages` has the byte layout. Such a folder's `state.json` lists its files, beside which
`datasets` may have left its caches, and `dataset_dict.json` lists a folder for each split.
"""

import contextlib
import dataclasses
import os
import re
from typing import Any

from feedmill.core.source import Source
from feedmill.errors import FormatError
from feedmill.formats.arrow.writing import (
    CODECS,
    INFO,
    SPLITS,
    STATE,
    ArrowWriter,
    SavedFolderWriter,
)
from feedmill.formats.file_columns import warn_of_partitions
from feedmill.formats.finding import files_of
from feedmill.formats.opening import with_sidecars
from feedmill.formats.protocol import Format, ReadRequest, Splits, WriteRequest
from feedmill.formats.shard_writing import write_shards
from feedmill.formats.sidecar import read_json
from feedmill.formats.tables import hub
from feedmill.formats.tables.opening import open_tables
from feedmill.formats.write_input import WriteInput
from feedmill.storage.files import File
from feedmill.storage.places import Place

_CACHE_NAME = re.compile(r"cache-[0-9a-f]{16}(_[0-9]+_of_[0-9]+)?\.arrow")
_MALFORMED = (FormatError, KeyError, TypeError)


def _listed_names(file: File) -> list[str] | None:
    """What the `state.json` beside a file lists, if there is one."""
    with contextlib.suppress(*_MALFORMED):
        if state := file.sibling(STATE):
            return [str(entry["filename"]) for entry in read_json(state, "")["_data_files"]]
    return None


def _by_folder(files: list[File]) -> list[list[File]]:
    folders: dict[str, list[File]] = {}
    for file in files:
        folders.setdefault(file.path.removesuffix(file.name), []).append(file)
    return list(folders.values())


def _data_files(place: Place) -> list[File]:
    files = files_of(FORMAT, place)
    if not place.is_tree and place.kind != "pattern":
        return files
    kept: list[File] = []
    for members in _by_folder(files):
        by_name = {file.name: file for file in members}
        names = _listed_names(members[0]) or [n for n in by_name if not _CACHE_NAME.fullmatch(n)]
        kept += [by_name[name] for name in dict.fromkeys(names) if name in by_name]
    return kept or files


def _find(place: Place) -> Splits:
    files = _data_files(place)
    lists = (f for f in place.files if f.name == SPLITS and len(place.parts(f)) == 1)
    if files and place.is_tree and (listing := next(lists, None)):
        with contextlib.suppress(*_MALFORMED):
            names = map(str, read_json(listing, "")["splits"])
            splits: Splits = {n: [f for f in files if place.parts(f)[:-1] == (n,)] for n in names}
            if any(splits.values()):
                return {name: own for name, own in splits.items() if own}
    return hub.hub_splits(place, files)


def _companions(place: Place) -> list[File]:
    return [file for file in place.files if file.name in (STATE, SPLITS, *hub.METADATA_NAMES)]


def _saved_features(request: ReadRequest, members: list[File]) -> dict[str, Any]:
    """The features of a `save_to_disk` folder, once its files are known to be all there."""
    names = _listed_names(members[0]) if request.place.is_tree else None
    if names is None:
        return {}
    request.decisions.reasons["files"] = f"they are those that {STATE} lists"
    present = {file.name for file in members}
    if (missing := [n for n in names if n not in present]) and "-of-" not in missing[0]:
        message = f"{STATE} lists {missing[0]}, which is missing. Fetch it."
        request.damage.report(FormatError(message, members[0].path.removesuffix(members[0].name)))
    with contextlib.suppress(*_MALFORMED, ValueError):
        if info := members[0].sibling(INFO):
            return dict(read_json(info, "")["features"])
    return {}


def _read(request: ReadRequest) -> Source:
    from feedmill.formats.arrow.shard import ArrowShard

    described = hub.features_for(request)
    features: dict[File, dict[str, Any]] = {}
    for members in _by_folder(request.files):
        features |= dict.fromkeys(members, described | _saved_features(request, members))
    shards = [ArrowShard(file, sidecar, features[file]) for file, sidecar in with_sidecars(request)]
    source = open_tables(shards, request)
    warn_of_partitions(request, source.schema)
    return source


def _write(data: WriteInput, request: WriteRequest) -> list[str]:
    """A name without one of the suffixes is that of a folder."""
    if FORMAT.suffix_in(os.path.basename(request.path)):
        return write_shards(FORMAT, data, request, {})
    path = os.path.join(request.path, request.split or "", "data.arrow")
    inner = dataclasses.replace(request, path=path, split=None, shards=request.shards or 1)
    saving = dataclasses.replace(FORMAT, writer=SavedFolderWriter)
    return write_shards(saving, data, inner, {"split": request.split})


FORMAT = Format(
    "arrow",
    "an Arrow file",
    r"\.(arrows?|feather|ftr|ipc)",
    # A stream begins with the size of its schema, and with the offset of that flatbuffer's root.
    rb"(?s)ARROW1\0\0|FEA1\0{4}|\xff{4}...\0[\x04-\x40]\0\0\0",
    writer=ArrowWriter,
    may_be_stray=True,
    gives_way=True,
    companions=_companions,
    is_columnar=True,
    keeps_encoded_images=True,
    inner_compressions=CODECS,
    find=_find,
    read=_read,
    write=_write,
)
