"""`open` and `splits`: from a path to a format, a split and a Dataset."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from feedmill.core.dataset import (
    Dataset,
    dataset_of,
    with_step,
)
from feedmill.core.field import Field, checked_schema, listed
from feedmill.core.steps import CastColumn
from feedmill.errors import FormatError
from feedmill.formats.diagnosis import describe
from feedmill.formats.protocol import ReadRequest, Splits
from feedmill.formats.registry import FORMATS, Entry, entry_named
from feedmill.formats.split_names import choose_split
from feedmill.storage.compression import peek
from feedmill.storage.places import SIDECAR_SUFFIX, Paths, Place, locate
from feedmill.storage.remote.urls import StorageOptions, using_options

_STRAY_FILES = 10  # So many pictures or tables may lie beside other data without being meant.


class Found(NamedTuple):
    place: Place
    entry: Entry
    splits: Splits

    @property
    def file_count(self) -> int:
        return sum(map(len, self.splits.values()))


def discover(path: Paths, format: str | None = None) -> Found:
    """The format of the data at `path`, told by content, and its files by split."""
    entries: tuple[Entry, ...] = FORMATS if format is None else (entry_named(format),)
    place = locate(path)
    if format is None and not all(file.is_local for file in place.stored):
        # Each look into a remote file is a request, so a format may claim it without one.
        sure = [e for e in entries if getattr(e.module, "claims_unseen", lambda _: False)(place)]
        entries = tuple(sure) or entries
    claims = []
    for entry in entries:
        if splits := entry.module.find(place):
            claims.append(Found(place, entry, splits))
            # Only a tree can hold several formats, and asking on may unpack an archive.
            if place.kind == "file":
                break
    if claims:
        return _likeliest(claims)
    if format is not None and not place.is_tree:
        return Found(place, entries[0], {None: list(place.files)})  # Its reader says what is wrong.
    raise _nothing_found(place, format)


def _likeliest(claims: list[Found]) -> Found:
    special = [claim for claim in claims if not claim.entry.is_everyday]
    everyday = sorted((c for c in claims if c.entry.is_everyday), key=lambda c: -c.file_count)
    if len(special) == 1 and all(claim.file_count <= _STRAY_FILES for claim in everyday):
        return special[0]
    if not special and all(claim.file_count < everyday[0].file_count for claim in everyday[1:]):
        return everyday[0]
    raise ValueError(
        f"{claims[0].place.path} holds data in several formats, "
        f"{listed(claim.entry.name for claim in claims)}; choose one with format= (--format), "
        "or name the files"
    )


def _nothing_found(place: Place, format: str | None) -> FormatError:
    files = [file for file in place.files if not file.name.endswith(SIDECAR_SUFFIX)]
    if not files:
        unfinished = ", only the sidecar of a set that is unfinished or gone" * bool(place.files)
        return FormatError(f"there are no data files here{unfinished}.", place.path)
    first = "" if files[0].path == place.path else f" The first file is {files[0].path}."
    kind = (
        f"{format} data" if format else f"in a known format ({', '.join(e.name for e in FORMATS)})"
    )
    found = describe(peek(files[0])[1])
    remedy = " An archive is read only if it is named by itself." * bool(
        first and "archive" in found
    )
    return FormatError(
        f"this is not {kind}.{first} {found}{remedy}",
        place.path,
        *((0, 0) if not first else ()),
    )


def options_of(function: Callable[..., object]) -> list[str]:
    """The options of a format's `read` or `write`."""
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def check_options(function: Callable[..., object], options: Iterable[str], format: str) -> None:
    """Refuse options that a format's `read` or `write` does not take."""
    known = options_of(function)
    for name in options:
        if name not in known:
            raise TypeError(f"{format} has no option {name!r}; its own options: {listed(known)}")


def splits(
    path: Paths, *, format: str | None = None, storage_options: StorageOptions = None
) -> list[str]:
    """The names of the splits at `path`; none if the data is not divided."""
    with using_options(storage_options):
        names = [name for name in discover(path, format).splits if name is not None]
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

    The content tells the format. A place with several splits needs `split`. `schema` overrides
    the columns that it names, and `columns` selects. With `decode=False`, images stay encoded
    bytes. `on_error="skip"` checks everything now and leaves out damaged rows, with a warning.
    `storage_options` go to fsspec. `options` are the format's own, such as `labels=` for IDX.
    """
    with using_options(storage_options):
        found = discover(path, format)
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
    discovered: Found,
    split: str | None,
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
    place, entry, by_split = discovered
    check_options(entry.module.read, options, entry.name)
    chosen = choose_split(split, by_split, place.path)
    source = entry.module.read(
        ReadRequest(place, by_split, chosen, fields, names, on_error), **options
    )
    dataset = dataset_of(source, decode)
    for name, field in fields.items():
        if source.schema.get(name) != field and (names is None or name in names):
            dataset = with_step(dataset, CastColumn(name, {name: field}))
    is_selected = names is None or names == tuple(source.schema)
    return dataset if is_selected else dataset.select_columns(names or ())
