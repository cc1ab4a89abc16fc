"""`open` and `splits`: from a path to a format, a split and a Dataset."""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal

from feedmill.core.dataset import Dataset, dataset_of, with_step
from feedmill.core.field import Field, checked_schema, listed
from feedmill.core.source import Source
from feedmill.core.steps import CastColumn
from feedmill.formats.damage import DamageLog
from feedmill.formats.discovery import Found, discover
from feedmill.formats.file_columns import with_file_columns
from feedmill.formats.opening import open_source
from feedmill.formats.protocol import AnnotatedSplits, Decisions, ReadRequest
from feedmill.formats.split_names import choose_split
from feedmill.storage.places import Paths
from feedmill.storage.remote.urls import StorageOptions, using_options


def check_options(options: Iterable[str], known: Collection[str], format: str) -> None:
    """Refuse options that a format does not take."""
    for name in options:
        if name not in known:
            raise TypeError(f"{format} has no option {name!r}; its own options: {listed(known)}")


def splits(
    path: Paths,
    *,
    format: str | None = None,
    storage_options: StorageOptions = None,
    **options: Any,
) -> list[str]:
    """The names of the splits at `path`; none if the data is not divided.

    `options` are those of `open`, since `pattern=` and `labels=` can decide the splits.
    """
    with using_options(storage_options):
        found = discover(path, format, options)
    check_options(options, found.format.read_options, found.format.name)
    names = [name for name in found.splits if name is not None]
    return sorted(names, key=lambda name: (name != "train", name))


def open(
    path: Paths,
    *,
    split: str | None = None,
    format: str | None = None,
    schema: Mapping[str, Field] | None = None,
    columns: Iterable[str] | None = None,
    decode: bool = True,
    on_error: Literal["raise", "skip"] = "raise",
    storage_options: StorageOptions = None,
    **options: Any,
) -> Dataset:
    """The data in a file, folder, archive, glob, shard spec (`train@8`), URL or a list of them.

    The content tells the format, unless `format` names it. Rows are read when they are asked for.

    - `split` chooses a split, where there are several; `splits` lists them.
    - `columns` chooses columns, and `schema` gives a Field for those that it names.
    - `decode=False` leaves images as the bytes of their files.
    - `on_error="skip"` checks everything now, and leaves out damaged rows with a warning.
    - `storage_options` go to fsspec, for a remote address.
    - `options` are `pattern=`, which takes columns from the files' paths, `encoding=`, and a
      format's own, such as `labels=` and `layout=` for images or `delimiter=` for CSV.
    """
    with using_options(storage_options):
        found = discover(path, format, options)
        return open_found(
            found,
            split,
            schema=schema,
            columns=columns,
            decode=decode,
            on_error=on_error,
            **options,
        )


def open_found(
    found: Found,
    split: str | None,
    decisions: Decisions | None = None,
    /,
    *,
    schema: Mapping[str, Field] | None = None,
    columns: Iterable[str] | None = None,
    decode: bool = True,
    on_error: Literal["raise", "skip"] = "raise",
    **options: Any,
) -> Dataset:
    """`open`, for a caller that takes several splits and would walk a large folder for each."""
    if on_error not in ("raise", "skip"):
        raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    fields = checked_schema(schema)
    names = None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns)
    if names == ():
        raise ValueError("columns= is empty; choose at least one column")
    place, format, by_split = found
    if split is None and isinstance(by_split, AnnotatedSplits):
        by_split = by_split.without_split()
        split = by_split.default
    chosen, damage = choose_split(split, by_split, place.path), DamageLog(on_error)
    request = ReadRequest(
        format, place, by_split, chosen, fields, names, damage, decisions or Decisions()
    )
    source = read_source(request, options)
    damage.warn_of_skipping(place.path, source)
    dataset = dataset_of(source, decode)
    for name, field in fields.items():
        if source.schema.get(name) != field and (names is None or name in names):
            dataset = with_step(dataset, CastColumn(name, {name: field}))
    is_selected = names is None or names == tuple(source.schema)
    return dataset if is_selected else dataset.select_columns(names or ())


def read_source(request: ReadRequest, options: Mapping[str, Any]) -> Source:
    format = request.format
    check_options(options, format.read_options, format.name)
    own = {name: value for name, value in options.items() if name in format.own_read_options}
    read = functools.partial(format.read or open_source, **own)
    # A format with a file for each row takes its columns from the paths itself.
    return (
        read(request) if "pattern" in format.own_read_options else with_file_columns(request, read)
    )
