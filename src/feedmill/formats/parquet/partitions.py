"""Hive's partitions: a folder `KEY=VALUE` gives a column that the files inside it lack."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from feedmill.core.field import Field, Schema, is_text
from feedmill.storage.files import File
from feedmill.storage.names import shared_depth
from feedmill.storage.places import Place

Values: TypeAlias = dict[str, str | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # Not `007`, which a number would change.
_DIGITS = re.compile(r"-?[0-9]{1,18}")
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_DTYPES: dict[type, Any] = {int: "int64", float: "float64", str: str}


class Partition(NamedTuple):
    """A column that has one value in all the rows of a file."""

    field: Field
    value: int | float | str | None


def folders_of(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")[:-1]


def on_server(part: str, file: File) -> str:
    """A part of a file's path as it is stored: in a web address, `%` has an escape of its own."""
    is_on_web = file.path.lower().startswith(("http://", "https://"))
    return part.replace("%25", "%") if is_on_web else part


def values_in_paths(files: Sequence[File], place: Place) -> dict[File, Values]:
    """From the folders below the place. For a glob or a list, those that its path does not fix."""
    above = shared_depth(map(folders_of, (place.path, *(file.path for file in files))))
    values: dict[File, Values] = {}
    for file in files:
        folders = place.parts(file)[:-1] if place.is_tree else folders_of(file.path)[above:]
        pairs = (on_server(folder, file).partition("=") for folder in folders)
        values[file] = {
            unquote(key): None if value == _NULL else unquote(value, errors="backslashreplace")
            for key, is_pair, value in pairs
            if key and is_pair
        }
    return values


def partition_columns(
    values: Mapping[File, Values], text_columns: Collection[str], asked: Schema
) -> dict[File, dict[str, Partition]]:
    """Each file's columns. One is int64 if all its values are integers, and otherwise text.

    A Field that is `asked` for makes text of integers, or numbers of `01` and `1.5`.
    """
    columns: dict[File, dict[str, Partition]] = {file: {} for file in values}
    for name in dict.fromkeys(name for own in values.values() for name in own):
        texts = {own.get(name) for own in values.values()}
        are_integers = all(text is None or _INTEGER.fullmatch(text) for text in texts)
        kind: type = int if are_integers and name not in text_columns else str
        if name in asked and is_text(asked[name]):
            kind = str
        elif name in asked and all(text is None or _NUMBER.fullmatch(text) for text in texts):
            kind = int if all(text is None or _DIGITS.fullmatch(text) for text in texts) else float
        field = Field(_DTYPES[kind], (None,) if None in texts else ())
        for file, own in values.items():
            text = own.get(name)
            columns[file][name] = Partition(field, None if text is None else kind(text))
    return columns
