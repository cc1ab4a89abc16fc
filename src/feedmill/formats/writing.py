"""`write`: from a Dataset, a batch or a stream of rows to files in any format."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from feedmill.core.dataset import Dataset, from_arrays
from feedmill.core.field import Field, checked_schema
from feedmill.core.values import checked_count
from feedmill.formats.protocol import WriteInput, WriteRequest
from feedmill.formats.reading import check_options
from feedmill.formats.registry import FORMATS, Entry, entry_named
from feedmill.formats.write_input import DatasetInput, StreamInput
from feedmill.storage.compression import chosen_compression, without_suffix
from feedmill.storage.places import PathArgument, as_output
from feedmill.storage.remote.urls import StorageOptions, using_options

_MOST_SHARDS = 100_000


def entry_for_output(path: str, format: str | None) -> Entry:
    """The format that is asked for, or else the one that the path's suffix means."""
    if format is not None:
        return entry_named(format)
    name = without_suffix(os.path.basename(path))
    for entry in FORMATS:
        if entry.written_as and re.search(entry.written_as, name, re.IGNORECASE):
            return entry
    names = ", ".join(entry.name for entry in FORMATS)
    raise ValueError(f"the name {path} does not tell the format; pass format= (--to): {names}")


def write(
    data: Dataset | Mapping[str, Any] | Iterable[Mapping[str, Any]],
    path: PathArgument,
    *,
    format: str | None = None,
    split: str | None = None,
    schema: Mapping[str, Field] | None = None,
    compression: str | None = None,
    shards: int | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    **options: Any,
) -> list[str]:
    """Write a Dataset, a batch, or an iterable of rows, and return the data files.

    The output appears whole or not at all, and `open` gives back what was written. The format
    and the compression follow from the suffix unless they are given. In rows, a list is a ragged
    value, an array a fixed one and None a missing one. `schema` overrides the columns that it
    names, and chooses their encoding. `storage_options` go to fsspec, for an `s3://` or `gs://`
    path. `options` are the format's own.
    """
    destination = as_output(path)
    entry = entry_for_output(destination, format)
    check_options(entry.module.write, options, entry.name)
    target = WriteRequest(
        destination,
        _checked_split(split),
        chosen_compression(compression, destination),
        None if shards is None else checked_count("shards", shards, 1, _MOST_SHARDS),
        bool(overwrite),
    )
    for name in ("split", "compression", "shards"):
        if getattr(target, name) is not None and name not in entry.write_options:
            raise ValueError(f"the {entry.name} format takes no {name}=")
    with using_options(storage_options, only_for=destination):
        return entry.module.write(_outgoing(data, schema, entry, destination), target, **options)


def _checked_split(split: str | None) -> str | None:
    if split is not None and not re.fullmatch(r"\w[\w.+-]*", split):
        raise ValueError(f"split is part of a file name, so it cannot be {split!r}")
    return split


def _outgoing(data: Any, schema: Mapping[str, Field] | None, entry: Entry, path: str) -> WriteInput:
    if isinstance(data, WriteInput):  # From feedmill.ray.
        return data
    fields, label = checked_schema(schema), f"Writing {path}"
    if isinstance(data, Mapping):
        data = from_arrays(data)
    if isinstance(data, Dataset):
        return DatasetInput(data, fields, entry.holds_encoded_images, label)
    if isinstance(data, str | bytes | os.PathLike) or not isinstance(data, Iterable):
        raise TypeError(
            f"write takes a Dataset, a dict of columns or an iterable of rows first, and the path "
            f"second, but it got {data!r:.60}"
        )
    return StreamInput(data, fields, entry.holds_encoded_images, label)
