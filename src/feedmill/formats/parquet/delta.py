"""Delta tables: folders of Parquet files whose log, in `_delta_log`, says which of them count.

A table that was only ever added to is read. Any other is refused, since its files hold rows that
are no longer part of it, or columns under other names.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from feedmill.errors import FormatError, warn
from feedmill.formats.parquet.partitions import Values, folders_of, on_server
from feedmill.formats.protocol import ReadRequest
from feedmill.storage.bombs import check_held
from feedmill.storage.files import File, LocalFile, UnskippableError
from feedmill.storage.places import Place

_FOLDER = "_delta_log"
_LOG_NAME = re.compile(r"([0-9]{20})\.(json|checkpoint(\.[0-9]+\.[0-9]+)?\.parquet)")
_INTEGER_TYPES = ("byte", "short", "integer", "long")
_REMEDY = (
    "Export the table to plain Parquet with the deltalake package or Spark, or pass a list of the "
    "files that you mean to read."
)


class DeltaSnapshot(NamedTuple):
    values: dict[File, Values]  # Of the partition columns.
    text_columns: set[str]
    uncommitted: set[File]


def is_in_log(file: File) -> bool:
    return _FOLDER in folders_of(file.path)


def replay_logs(request: ReadRequest) -> DeltaSnapshot:
    """What the logs of any Delta tables at the place say of its files."""
    place, replayed = request.place, DeltaSnapshot({}, set(), set())
    every = [file for files in request.splits.values() for file in files]
    if any(re.search(r"[/\\]metadata[/\\].*\.metadata\.json$", file.path) for file in place.files):
        warn(
            f"{place.path} is an Iceberg table, but all its Parquet files are read, also those "
            "that it has replaced or deleted. Export it first, or pass a list of the files."
        )
    for root, log in _logs(place, every).items():
        try:
            added = _added_files(root, log, replayed.text_columns)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            message = f"the Delta log cannot be read ({error!r:.200}). Restore it. {_REMEDY}"
            raise UnskippableError(message, root + _FOLDER) from None
        inside = {on_server(f.path.replace(os.sep, "/").removeprefix(root), f): f for f in every}
        for path, file in inside.items():
            if path in added:
                replayed.values[file] = added[path]
            elif file.path.replace(os.sep, "/").startswith(root):
                replayed.uncommitted.add(file)
        is_whole = place.is_tree and log[0] in place.files
        if is_whole and (missing := [path for path in added if path not in inside]):
            message = f"{len(missing)} files that the Delta log lists are missing: {missing[0]}"
            request.damage.report(FormatError(f"{message}{', ...' * bool(missing[1:])}.", root))
        if replayed.uncommitted.issuperset(request.files):
            raise FormatError(f"the Delta log lists none of the files here. {_REMEDY}", root)
        request.decisions.reasons["delta"] = (
            f"the files are those that {_FOLDER} lists; {len(replayed.uncommitted)} others are not"
        )
    return replayed


def _logs(place: Place, files: Sequence[File]) -> dict[str, list[File]]:
    """The files of each table's log, by the table's folder with a slash at its end."""
    found = [file for file in place.files if folders_of(file.path)[-1:] == [_FOLDER]]
    if not found and place.kind in ("folder", "pattern"):  # A glob or a partition leaves it out.
        tables = {_above_partitions(file.path) for file in files if isinstance(file, LocalFile)}
        folders = filter(os.path.isdir, (table + _FOLDER for table in sorted(tables)))
        found = [LocalFile(f"{folder}/{name}") for folder in folders for name in os.listdir(folder)]
    logs: dict[str, list[File]] = {}
    for file in sorted(found, key=lambda file: file.name):
        if _LOG_NAME.fullmatch(file.name):
            logs.setdefault("".join(f"{f}/" for f in folders_of(file.path)[:-1]), []).append(file)
    return logs


def _above_partitions(path: str) -> str:
    folders = folders_of(path)
    while folders and "=" in folders[-1]:
        folders.pop()
    return "".join(f"{folder}/" for folder in folders)


def _added_files(root: str, log: Sequence[File], text_columns: set[str]) -> dict[str, Values]:
    added = {}
    for file, action in _actions(log):
        cause = None
        if action.get("remove"):
            cause = f"removes {unquote(action['remove']['path'])}"
        elif add := action.get("add"):
            values = dict(add.get("partitionValues") or ())
            added[unquote(add["path"])] = {k: str(v) if v else None for k, v in values.items()}
            cause = "marks rows as deleted" if add.get("deletionVector") else None
        elif metadata := action.get("metaData"):
            fields = json.loads(metadata["schemaString"])["fields"]
            text_columns.update(f["name"] for f in fields if f["type"] not in _INTEGER_TYPES)
            options = dict(metadata.get("configuration") or ())
            if options.get("delta.columnMapping.mode", "none") != "none":
                cause = "keeps its columns under other names than the files do"
        if cause:
            raise UnskippableError(
                f"this is a Delta table whose log {cause} ({file.name}), so its Parquet files are "
                f"not the table as it now stands. {_REMEDY}",
                root.removesuffix("/") or os.curdir,
            )
    return added


def _actions(log: Sequence[File]) -> Iterator[tuple[File, dict[str, Any]]]:
    """From the first commit or, where early ones were cleaned away, from the last checkpoint."""
    commits = {int(file.name[:20]): file for file in log if file.name.endswith(".json")}
    checkpoints, first = [file for file in log if file.name.endswith(".parquet")], 0
    if checkpoints and 0 not in commits:
        import pyarrow as pa
        import pyarrow.parquet as pq

        first = int(checkpoints[-1].name[:20]) + 1
        for file in (file for file in checkpoints if int(file.name[:20]) == first - 1):
            try:
                table = pq.ParquetFile(pa.BufferReader(file.read())).read(
                    ["add", "remove", "metaData"]
                )
            except (pa.ArrowException, OSError) as error:
                raise ValueError(f"{file.name}: {error}") from None
            yield from ((file, action) for action in table.to_pylist())
    for version in range(first, max(commits, default=-1) + 1):
        if version not in commits:
            raise ValueError(f"commit {version} is missing")
        file = commits[version]
        check_held(file.size, file)
        yield from ((file, json.loads(line)) for line in file.read().splitlines() if line.strip())
