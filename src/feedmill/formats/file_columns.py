"""For files of many rows, the columns that their paths give: `path`, and a pattern's captures."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from feedmill.casting import objects
from feedmill.core.columns import Batch
from feedmill.core.field import Field, NoColumnError, Schema, listed
from feedmill.core.source import Source, digest
from feedmill.core.zipped import ZippedSource
from feedmill.errors import remedied_by, warn
from feedmill.formats.patterns import captured_column, match_paths
from feedmill.formats.protocol import AnnotatedSplits, ReadRequest, Splits
from feedmill.kernels.codes import Array, Ints
from feedmill.storage.files import File
from feedmill.storage.places import SIDECAR_SUFFIX, Place

PATH = "path"


class CapturedSplits(AnnotatedSplits):
    """Splits whose files each have a text for some columns."""

    def __init__(self, splits: Splits, texts: Mapping[str, Mapping[str, str]]) -> None:
        super().__init__(splits)
        self.texts = texts  # By column, then by the file's path.


def relative_path(place: Place, file: File) -> str:
    return "/".join(place.parts(file)) or file.name


def matching(place: Place, pattern: str) -> tuple[Place, dict[str, dict[str, str]]]:
    """The place with only the files that fit, and what is captured from each."""
    files = [file for file in place.files if not file.name.endswith(SIDECAR_SUFFIX)]
    paths = [relative_path(place, file) for file in files]
    rows, captured = match_paths(pattern, paths)
    fitting = tuple(files[row] for row in rows.tolist())
    texts = {
        name: {file.path: text for file, text in zip(fitting, own, strict=True)}
        for name, own in captured.items()
    }
    return Place(place.path, "folder" if place.is_tree else place.kind, fitting), texts


def captured_splits(splits: Splits, texts: dict[str, dict[str, str]]) -> CapturedSplits:
    """`{split}` decides the splits. Otherwise a word that is captured as a value makes none."""
    if isinstance(splits, CapturedSplits) and not texts:  # As the format found them by itself.
        return splits
    if "split" in texts:
        files = dict.fromkeys(file for own in splits.values() for file in own)
        splits = {}
        for file in files:
            splits.setdefault(texts["split"][file.path], []).append(file)
    elif any(name in own.values() for name in splits for own in texts.values()):
        files = dict.fromkeys(file for own in splits.values() for file in own)
        order = {path: number for number, path in enumerate(next(iter(texts.values())))}
        splits = {None: sorted(files, key=lambda file: order[file.path])}
    return CapturedSplits(splits, {name: own for name, own in texts.items() if name != "split"})


def with_file_columns(request: ReadRequest, read: Callable[[ReadRequest], Source]) -> Source:
    """What `read` gives, with the captured columns and, if it is asked for, `path`."""
    texts = request.splits.texts if isinstance(request.splits, CapturedSplits) else {}
    asked = request.columns

    def read_without(*names: str) -> Source:
        own = tuple(name for name in asked or () if name not in names)
        return read(dataclasses.replace(request, columns=own or None))

    try:
        source = read_without(*texts)
    except NoColumnError:
        if PATH not in (asked or ()):
            raise
        source = read_without(*texts, PATH)
    if clash := [name for name in texts if name in source.schema and asked is None]:
        message = f"the files have a column {listed(clash)} themselves; capture under another name"
        raise remedied_by(ValueError(message), "pattern")
    wants_path = PATH in (asked or ()) and PATH not in source.schema and PATH not in texts
    if not (texts or wants_path):
        return source
    return ZippedSource([source, _FileValues(source, request, texts, wants_path)])


def warn_of_partitions(request: ReadRequest, schema: Schema) -> None:
    """For a table that takes no columns from Hive's folders, `KEY=VALUE`, unless it is asked to."""
    if request.columns or isinstance(request.splits, CapturedSplits) or not request.place.is_tree:
        return
    paths = sorted({request.place.parts(file)[:-1] for file in request.files})
    pairs = [folder.partition("=") for folder in paths[0]]
    keys = [key for key, sign, _ in pairs if sign and key.isidentifier() and key not in schema]
    if paths[1:] and set(keys) - {"split"}:
        folders = (f"{key}={{{key}}}" if sign and key in keys else "*" for key, sign, _ in pairs)
        warn(
            f"{request.place.path}: the folders' names hold the values of {listed(keys)}, which "
            f"the files lack. To get them as columns, pass pattern={'/'.join([*folders, '*'])!r}."
        )


class _FileValues(Source):
    """For each row of a source, the values of the file that it comes from."""

    def __init__(
        self,
        source: Source,
        request: ReadRequest,
        texts: Mapping[str, Mapping[str, str]],
        wants_path: bool,
    ) -> None:
        self._length = len(source)
        self._firsts = np.unique(np.minimum(source.file_starts(), self._length - 1))
        self._firsts = self._firsts[self._firsts >= 0]
        files = {file.path: file for file in request.files}
        paths = [_owner(source.origin(row)[0] or "", files) for row in self._firsts.tolist()]
        self._values: dict[str, Array] = {}
        self.schema: Schema = {}
        for name, own in texts.items():
            column, self.schema[name] = captured_column(name, list(own.values()))
            places = {path: number for number, path in enumerate(own)}
            self._values[name] = column[np.array([places[path] for path in paths], np.int64)]
        if wants_path:
            self._values[PATH] = objects([relative_path(request.place, files[p]) for p in paths])
            self.schema[PATH] = Field(str)

    def __len__(self) -> int:
        return self._length

    def take(self, indices: Ints, columns: Sequence[str]) -> Batch:
        files = np.searchsorted(self._firsts, indices, "right") - 1
        return {name: self._values[name][files] for name in columns}

    def fingerprint(self) -> bytes:
        values = [column.tolist() for column in self._values.values()]
        return digest(ascii([self._firsts.tolist(), values]).encode())


def _owner(path: str, files: Mapping[str, File]) -> str:
    """A row may lie in a member of one of the files, as in an .npz."""
    while path not in files and "/" in path:
        path = path.rpartition("/")[0]
    return path
