"""`write`: from a Dataset, a batch or a stream of rows to files in any format."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from feedmill.core.dataset import Dataset, from_arrays
from feedmill.core.field import Field, checked_schema
from feedmill.core.values import checked_count
from feedmill.formats.protocol import Format, WriteRequest
from feedmill.formats.reading import check_options
from feedmill.formats.registry import all_formats, format_by_suffix, format_named
from feedmill.formats.shard_writing import write_shards
from feedmill.formats.stream_input import StreamInput
from feedmill.formats.write_input import DatasetInput, WriteInput
from feedmill.storage.compression import chosen_compression
from feedmill.storage.places import PathArgument, as_output
from feedmill.storage.remote.urls import StorageOptions, using_options

_MOST_SHARDS = 100_000


def output_format(path: str, name: str | None) -> Format:
    """The format that is asked for, or else the one that the path's suffix means."""
    format = format_by_suffix(os.path.basename(path)) if name is None else format_named(name)
    if format and format.is_writable:
        return format
    names = ", ".join(one.name for one in all_formats() if one.is_writable)
    problem = (
        f"{format.name} is only read" if format else f"the name {path} does not tell the format"
    )
    raise ValueError(f"{problem}; pass format= (--to): {names}")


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

    The output appears whole or not at all, and `open` gives back what was written. In rows, a list
    is a ragged value, an array a fixed one and None a missing one.

    - `format` and `compression` follow from the suffix unless they are given.
    - `split` goes into the file's or folder's name, and `shards` is the number of files.
    - `schema` gives a Field for the columns that it names, which also chooses their encoding.
    - `overwrite` replaces an earlier output, which is otherwise an error.
    - `storage_options` go to fsspec, for an `s3://` or `gs://` path.
    - `options` are the format's own, such as `layout=` for images.
    """
    destination = as_output(path)
    chosen = output_format(destination, format)
    check_options(options, chosen.write_options, chosen.name)
    is_inner = str(compression).lower() in chosen.inner_compressions and compression is not None
    request = WriteRequest(
        destination,
        _checked_split(split),
        str(compression).lower() if is_inner else chosen_compression(compression, destination),
        None if shards is None else checked_count("shards", shards, 1, _MOST_SHARDS),
        bool(overwrite),
    )
    if shards is not None and chosen.writer is None:
        raise ValueError(f"the {chosen.name} format takes no shards=")
    if request.compression and not chosen.suffixes:  # A folder of files with fixed names.
        raise ValueError(f"the {chosen.name} format takes no compression=")
    with using_options(storage_options, only_for=destination):
        rows = _as_input(data, schema, chosen, destination)
        if chosen.write:
            return chosen.write(rows, request, **options)
        return write_shards(chosen, rows, request, options)


def _checked_split(split: str | None) -> str | None:
    if split is not None and not re.fullmatch(r"\w[\w.+-]*", split):
        raise ValueError(f"split is part of a file name, so it cannot be {split!r}")
    return split


def _as_input(
    data: Any, schema: Mapping[str, Field] | None, format: Format, path: str
) -> WriteInput:
    if isinstance(data, WriteInput):  # From feedmill.ray.
        return data
    fields, label = checked_schema(schema), f"Writing {path}"
    is_table = hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")
    if isinstance(data, Mapping) or (is_table and not isinstance(data, Dataset)):
        data = from_arrays(data)
    if isinstance(data, Dataset):
        return DatasetInput(data, fields, format.keeps_encoded_images, label)
    if isinstance(data, str | bytes | os.PathLike) or not isinstance(data, Iterable):
        raise TypeError(
            f"write takes a Dataset, a dict of columns or an iterable of rows first, and the path "
            f"second, but it got {data!r:.60}"
        )
    return StreamInput(data, fields, format.keeps_encoded_images, label)
