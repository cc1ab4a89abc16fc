"""The formats. A new one is a module that defines `FORMAT`, and its name here."""

import functools
import importlib

from feedmill.formats.protocol import Format

# A single file goes to the first format that claims it. So those that look at an archive as a
# whole stand before those that look inside, and those that are plain text come last.
FORMAT_NAMES = (
    "webdataset",
    "cifar",
    "arrayrecord",
    "tfrecord",
    "idx",
    "numpy",
    "images",
    "parquet",
    "arrow",
    "jsonl",
    "csv",
    "text",
)


def format_named(name: str) -> Format:
    if name not in FORMAT_NAMES:
        raise ValueError(f"format is {name!r}; use one of {', '.join(FORMAT_NAMES)}")
    format: Format = importlib.import_module(f"feedmill.formats.{name}").FORMAT
    return format


@functools.cache
def all_formats() -> tuple[Format, ...]:
    return tuple(map(format_named, FORMAT_NAMES))


def format_by_suffix(file_name: str) -> Format | None:
    """The format that a file's name speaks of."""
    return next((format for format in all_formats() if format.suffix_in(file_name)), None)
