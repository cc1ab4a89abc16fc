"""The sidecar, `NAME.feedmill.json`: what a format cannot say by itself about a set of files.

docs/stored-formats.md describes it. Users keep these, so every version must stay readable.
"""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedmill import kernels, limits
from feedmill.casting import cast, objects
from feedmill.core.field import Field, Schema, array_dtype, dtype_name, fixed_size, is_text
from feedmill.core.fitting import default_array
from feedmill.errors import FormatError, SchemaError, warn
from feedmill.storage.files import File, is_plain_name
from feedmill.storage.names import sidecar_name
from feedmill.storage.output import HEAD_BYTES, TAIL_BYTES, Publication, Written
from feedmill.storage.volumes import Volume

VERSION = 1
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)


class StaleSidecarError(FormatError):
    """A data file is not as its sidecar says."""


class StoredFile(NamedTuple):
    """One data file as it was written."""

    name: str
    records: int
    size: int
    crc32c: int
    head_crc32c: int
    tail: str


@dataclass(frozen=True)
class Sidecar:
    path: str
    schema: Schema
    files: dict[str, StoredFile]
    details: dict[str, Any]  # The format's own. Check them before use: users edit files.

    def mismatch(self, file: File) -> FormatError | None:
        """Why a file is not the one that was written, judged by its size and last bytes."""
        stored = self.files.get(file.name)
        if stored is None:
            return self._error(file, "was not written with it")
        if file.size != stored.size:
            change = "cut short" if file.size < stored.size else "added to"
            return self._error(
                file,
                f"has {file.size:,} bytes, but {stored.size:,} were written "
                f"({stored.records:,} records), so it was {change} or replaced",
            )
        if file.read(max(0, file.size - TAIL_BYTES)).hex() != stored.tail:
            return self._error(file, "ends with other bytes than were written")
        return None

    def mismatch_at_no_cost(self, file: File) -> FormatError | None:
        """`mismatch`, but what would cost a request is left for the file's first read to raise."""
        stored = self.files.get(file.name)
        if file.is_local or stored is None or file.known_size not in (None, stored.size):
            return self.mismatch(file)
        file.check_before_reading(Sidecar(self.path, {}, {file.name: stored}, {})._require_fit)
        return None

    def _require_fit(self, file: File) -> None:
        if error := self.mismatch(file):
            raise error

    def check_records(self, file: File, records: int) -> None:
        if records != (written := self.files[file.name].records):
            raise self._error(file, f"has {records:,} records, but {written:,} were written")

    def check_content(self, file: File) -> None:
        """Read a whole file and compare its checksum."""
        crc = 0
        with file.stream() as stream:
            while piece := stream.read(1 << 20):
                crc = kernels.run.crc32c(piece, crc)
        if crc != self.files[file.name].crc32c:
            raise self._error(file, "has another checksum than when it was written")

    def _error(self, file: File, reason: str) -> FormatError:
        return StaleSidecarError(
            f"the file does not fit its sidecar: it {reason}. Restore it or, if the change was "
            f"meant, delete {self.path}.",
            file.path,
        )

    def _is_outdated_by(self, files: Sequence[File]) -> bool:
        """Whether the files are other data altogether, and no damaged form of what was written."""
        return all(
            file.name not in self.files
            or (
                (file.is_local or file.known_size not in (None, self.files[file.name].size))
                and self.mismatch(file) is not None
                and file.size >= min(HEAD_BYTES, self.files[file.name].size)
                and kernels.run.crc32c(file.read(0, min(HEAD_BYTES, self.files[file.name].size)))
                != self.files[file.name].head_crc32c
            )
            for file in files
        )


def read_sidecar(files: Sequence[File], set_name: str, format: str) -> Sidecar | None:
    """The sidecar of the set that these files, all in one folder, belong to.

    An unfinished set is an error. If another tool has replaced all the files, the sidecar is
    ignored with a warning.
    """
    file = files[0].sibling(sidecar_name(set_name))
    if file is None:
        return None
    content = read_json(file, "Delete it to read the data files by themselves.")
    if content.get("unfinished"):
        raise FormatError(
            "this set is unfinished: its writer was stopped, or is still at work, so old and new "
            "files may be mixed. Write it again with overwrite=True.",
            file.path.removesuffix(file.name) + set_name,
        )
    if isinstance(content.get("version"), int) and content["version"] > VERSION:
        raise FormatError(
            f"the sidecar has version {content['version']}, but this feedmill reads up to "
            f"version {VERSION}. Upgrade feedmill.",
            file.path,
        )
    try:
        sidecar = _parse(file.path, content)
    except (*_MALFORMED, SchemaError) as error:
        message = f"the sidecar is damaged ({error!r:.200}). Restore it, or delete it."
        raise FormatError(message, file.path) from None
    if content["format"] != format or sidecar._is_outdated_by(files):
        warn(f"{file.path} describes other files than those beside it, and is ignored. Delete it.")
        return None
    return sidecar


def read_json(file: File, remedy: str) -> dict[str, Any]:
    """A file of metadata that holds one JSON object."""
    try:
        if file.size > limits.METADATA_BYTES:
            raise ValueError(f"it is over the limit of {limits.METADATA_BYTES:,} bytes")
        content = json.loads(file.read())
        if not isinstance(content, dict):
            raise ValueError("it holds no object")
    except (ValueError, RecursionError) as error:
        raise FormatError(f"the JSON cannot be read: {error}. {remedy}", file.path) from None
    return content


def _parse(path: str, content: dict[str, Any]) -> Sidecar:
    if content["version"] != VERSION or not isinstance(content["format"], str):
        raise ValueError("no version or no format")
    files = [StoredFile(**entry) for entry in content["files"]]
    for stored in files:
        if list(map(type, stored)) != [str, int, int, int, int, str] or min(stored[1:5]) < 0:
            raise ValueError(f"a wrong entry for {stored.name}")
    details = dict(content.get("details", {}))
    return Sidecar(path, schema_from_json(content["columns"]), {s.name: s for s in files}, details)


def schema_to_json(schema: Schema) -> dict[str, Any]:
    return {name: field_to_json(field) for name, field in schema.items()}


def schema_from_json(columns: dict[str, Any]) -> Schema:
    return {name: field_from_json(entry) for name, entry in columns.items()}


def field_to_json(field: Field) -> dict[str, Any]:
    entry = {
        "encoding": field.encoding,
        "classes": field.classes,
        "sequence": field.sequence or None,
    }
    if field.default is not None:
        # As text, since JSON has no bytes, no complex numbers and no NaN.
        default = default_array(field)
        if np.size(field.default) == 1:
            default = default.flat[:1].reshape(np.shape(field.default))
        texts = [v.decode("latin-1") if isinstance(v, bytes) else str(v) for v in default.flat]
        entry["default"] = objects(texts).reshape(np.shape(field.default)).tolist()
    optional = {key: value for key, value in entry.items() if value is not None}
    return {"dtype": dtype_name(field), "shape": field.shape, **optional}


def field_from_json(entry: dict[str, Any]) -> Field:
    bare, default = Field(entry["dtype"]), entry.get("default")
    if default is not None:
        if fixed_size(Field(bare.dtype, entry["shape"]).shape) > limits.IMPLIED_VALUES:
            raise ValueError(f"a default stands for over {limits.IMPLIED_VALUES:,} values")
        texts = np.array(default, object)
        if bare.dtype is bytes:
            default = objects([text.encode("latin-1") for text in texts.flat]).reshape(texts.shape)
        elif not is_text(bare):
            is_bool = bare.dtype == bool
            default = texts == "True" if is_bool else texts.astype(str).astype(array_dtype(bare))
        default = cast(np.asarray(default, array_dtype(bare)), bare.dtype)
    return Field(bare.dtype, **{**_without(entry, "dtype"), "default": default})


def _without(entry: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in entry.items() if name != key}


class OutputSet(Publication):
    """Data files in one folder that appear together, their sidecar last.

    `earlier` are files that `open` would mix up with the new ones. They count as existing output,
    as do those that an earlier sidecar lists.
    """

    joins_others = True

    def __init__(self, path: str, overwrite: bool, earlier: Iterable[str] = ()) -> None:
        super().__init__(path, overwrite)
        self._sidecar_path = sidecar_name(path)
        listed = _listed_in(self._sidecar_path, self._volume)
        self.earlier = list(filter(self._volume.exists, (*earlier, *listed)))
        self.replace(self.earlier)

    def publish(
        self,
        format: str,
        schema: Schema,
        files: Sequence[tuple[Written, int]],
        details: dict[str, Any] | None = None,
    ) -> list[str]:
        """Commit the finished drafts, each with its number of records. Returns their paths."""
        stored = [
            StoredFile(
                os.path.basename(w.path), records, w.size, w.crc32c, w.head_crc32c, w.tail.hex()
            )
            for w, records in files
        ]
        finished = {
            "version": VERSION,
            "format": format,
            "columns": schema_to_json(schema),
            "files": [entry._asdict() for entry in stored],
            "details": details or {},
        }
        names = [*map(os.path.basename, self.earlier), *(entry.name for entry in stored)]
        unfinished = {"version": VERSION, "unfinished": True, "files": [{"name": n} for n in names]}
        before, after = (f"{json.dumps(c, indent=1)}\n".encode() for c in (unfinished, finished))
        self.commit((self._sidecar_path, before, after))
        return [written.path for written, _ in files]

    def publish_bare(self) -> None:
        """Commit one draft with no sidecar, and remove any that it would contradict."""
        if self._volume.is_file(self._sidecar_path):
            self._replaced.append(self._volume.absolute(self._sidecar_path))
        self.commit()


def listed_sizes(sidecar: File) -> dict[str, int | None]:
    """The names in a sidecar's folder that it lists, with sizes if it is finished and readable."""
    try:
        entries = read_json(sidecar, "")["files"]
        sizes = {entry["name"]: entry.get("size") for entry in entries}
        return {name: size for name, size in sizes.items() if is_plain_name(name)}
    except (*_MALFORMED, FormatError, FileNotFoundError):
        return {}


def _listed_in(sidecar_path: str, volume: Volume) -> list[str]:
    """The files that a sidecar names, unless something else has since taken their place."""
    folder = os.path.dirname(sidecar_path)
    sizes = {os.path.join(folder, n): s for n, s in listed_sizes(volume.file(sidecar_path)).items()}
    return [
        p for p, size in sizes.items() if volume.is_file(p) and size in (None, volume.file(p).size)
    ]
